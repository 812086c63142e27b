"""Follows the guide, page by page, with the commands and the keys that stand in it."""

import csv
import json
import pathlib
import shutil

import pytest
from PIL import Image

from tests import support
from tests.support.gcs import Emulator
from tests.support.guide import GUIDE, following
from tests.support.made_up import LOSING
from tests.support.server import serving

# Shells, TensorFlow and Beam would read these names as patterns.
FOLDER = "mes photos [2024], 100% *rayé* {划痕}? %s"
CLASSES = ["crack", "a [b]", "划痕", "50%, *"]


def add_photos(folder, per_class, seed, classes=CLASSES):
    return support.write_class_folders(folder, classes=classes, per_class=per_class, seed=seed)


def first_model(page):
    add_photos("photos", 80, seed=0)
    new_photos = add_photos("new-photos", 2, seed=1)
    Image.open(new_photos / "划痕/1-0000.png").save("photo.jpg", quality=95)
    Image.open(new_photos / "crack/1-0000.png").save("scan.tif")
    root = pathlib.Path("everlens-out").absolute()

    page.run("doctor")
    page.run("init")
    assert page.run("check")["used"] == 320
    first = page.run("run")
    assert (first["outcome"], first["model_dir"]) == ("promoted", str(root / "serving/1"))
    assert page.run("report")["report"] == first["report"] and first["report"].startswith(str(root))
    answers = page.run("predict").json
    assert [answer["label"] for answer in answers] == [answer["path"].split("/")[-2] for answer in answers]
    assert len(answers) == 8


def asking_the_server(first_page, page, address):
    [answer] = json.loads(first_page.request("curl", address))
    assert answer["label"] == "划痕"
    assert [answer["label"] for answer in json.loads(page.request("curl", address))] == ["划痕", "crack"]
    assert "everlens_unfamiliar_share" in page.request("curl", address)
    assert json.loads(page.request("printf", address))["predictions"][0]["labels"] == "划痕"


def other_ways_to_serve(page, capsys):
    page.run("predict")
    assert len(pathlib.Path("answers.csv").read_text().splitlines()) == 9
    [program] = page.blocks("python")
    exec(program, {})
    *answers, version = capsys.readouterr().out.splitlines()
    assert (len(answers), version) == (8, "1")
    assert page.run("export")["agreement"] == 1


def retraining(page):
    # The reference says that these may be deleted between runs.
    for name in ("tfx", "store", "work", "runs"):
        shutil.rmtree(f"everlens-out/{name}", ignore_errors=True)
    add_photos("photos", 10, seed=2)
    second = page.run("run")
    assert (second["outcome"], second["version"]) == ("promoted", 2)
    add_photos("last-week", 5, seed=3)
    evaluation = page.run("evaluate")
    assert (evaluation["images"], evaluation["version"], evaluation["against"]) == (20, 2, 1)
    assert "0 3 * * 1" in page.run("schedule").stdout
    assert page.run("status")["stale"] is False
    assert len(page.run("models").json) == 2
    page.run("clean")
    page.run("clean")


def tuning(page):
    page.configure()
    decided = page.run("run")
    assert (decided["outcome"], decided["version"]) == ("promoted", 3) and decided["cost"] is not None
    assert page.run("run --dry-run")["architecture"]["name"] == "mnist"
    add_photos("must-pass", 1, seed=4)
    assert page.configure().gate.min_recall == {"crack": 0.8}
    assert page.run("bench input")["examples_per_sec"] > 0


def fill_in(sheet):
    """Labels each image by the folder that it was drawn into."""
    with open(sheet, encoding="utf-8-sig") as file:
        rows = [row | {"label": row["path"].split("/")[-2]} for row in csv.DictReader(file)]
    with open(sheet, "w", encoding="utf-8") as file:
        writer = csv.DictWriter(file, list(rows[0]))
        writer.writeheader()
        writer.writerows(rows)


def labelling(page):
    add_photos("unlabelled", 15, seed=5)
    assert len(page.run("suggest").json) == 20
    fill_in("labels/week-12.csv")
    page.configure()
    assert page.run("check")["used"] == 380
    assert len(page.run("review").json) == 10
    page.run("suggest")
    assert pathlib.Path("studio/tasks.xml").exists()
    page.run("predict")
    assert pathlib.Path("why/index.html").exists()


def bad_data(page):
    swapped = [CLASSES[1], CLASSES[0]]
    add_photos("photos", 15, seed=6, classes=swapped)
    assert "look like" in page.run("check", status=3)["reason"]
    doubtful = page.run("review").json
    assert len(doubtful) == 30
    for label in doubtful:
        file = pathlib.Path(label["path"])
        file.rename(f"photos/{label['suggested']}/mended-{file.name}")
    assert page.run("check")["outcome"] == "ok"
    shutil.rmtree(f"photos/{CLASSES[3]}")
    assert page.run("check --accept")["outcome"] == "accepted"


def operations(page, deployment):
    deployment.run()
    refused = deployment.run(LOSING)
    in_that_root = ("--set", f"root={deployment.root.location}")
    run_id = ("20260412-030000-9f2c1a", refused.run)
    assert page.run("promote", *in_that_root, replace=run_id)["version"] == 2
    assert page.run("rollback")["restored"] == 2
    page.run("release")
    pathlib.Path("everlens-out/serving/4/saved_model.pb").write_text("torn")
    repair = page.run("doctor --repair")
    assert repair["repaired"] and not repair["problems"]


@pytest.mark.slow
def test_a_project_lives_as_the_guide_says(tmp_path, monkeypatch, capsys, deployment):
    folder = tmp_path / FOLDER
    folder.mkdir()
    monkeypatch.chdir(folder)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    with following("first-model", capsys) as first_page, following("serving", capsys) as page:
        first_model(first_page)
        assert first_page.take("everlens") == page.take("everlens") == "everlens serve"
        with serving(folder) as client:
            asking_the_server(first_page, page, client.base_url)
        other_ways_to_serve(page, capsys)
    for name, steps in (("retraining", retraining), ("tuning", tuning), ("labelling", labelling)):
        with following(name, capsys) as page:
            steps(page)
    with following("when-a-run-stops", capsys) as page:
        bad_data(page)
        operations(page, deployment)


def test_a_table_is_read_as_the_guide_says(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    drawn = add_photos("drawn", 60, seed=0, classes=["crack", "good"])
    pathlib.Path("study/images").mkdir(parents=True)
    rows = ["image_id,label,class,patient_id,site,ear_tag"]
    for number, file in enumerate(sorted(drawn.glob("*/*"))):
        file.rename(f"study/images/img_{number:03}.png")
        kind = ["benign", "malignant"][number // 3 % 2]
        site = ["north", "south"][number // 4 % 2]
        rows.append(f"img_{number:03},{file.parent.name},{kind},P{number // 4:03},{site},E{number // 8}")
    pathlib.Path("study/metadata.csv").write_text("\n".join(rows))

    with following("your-data", capsys) as page:
        page.run("init")
        first = page.run("check")
        *_, printed = page.blocks("")
        names, roles, _ = (line.removeprefix("Table").split() for line in printed.splitlines())
        assert [column["name"] for column in first["table"]["columns"]] == names
        assert [f"({column['role'] or 'ignored'})" for column in first["table"]["columns"]] == roles
        assert first["groups"]["count"] == 30
        page.configure()
        second = page.run("check")
        assert (second["groups"]["count"], second["slices"]) == (15, ["site"])


def test_a_cluster_gets_a_run_and_a_schedule_as_the_guide_says(server, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    stand_ins = ["--set", f"cloud.endpoint={server.url}"]
    if server.engine == "vertex":
        stand_ins += ["--set", f"root={Emulator.url}/root", "--set", f"data.source={Emulator.url}/photos"]
    received = []
    server.on_run = lambda *job: received.append(job)
    with following(server.engine, capsys) as page:
        while page.configurations:
            page.configure()
        page.run("run", *stand_ins)
        assert not received
        assert page.run("run", *stand_ins)["outcome"] == "submitted" and len(received) == 1
        page.run("schedule apply", *stand_ins)
        assert "0 3 * * 1" in page.run("schedule list", *stand_ins).stdout


def test_no_page_of_the_guide_is_left_out():
    followed = "first-model serving retraining tuning labelling when-a-run-stops your-data kubeflow vertex"
    followed_in_their_own_files = {"tags", "anomalies", "loop", "small-models"}
    assert {page.stem for page in GUIDE.glob("*.md")} == set(followed.split()) | followed_in_their_own_files
