"""What `everlens label` lists for each task, and what the next run makes of its answers."""

import json
import os
import pathlib

import httpx
import pytest

import everlens
from benchmarks.loop.keys import leave_killed_sitting
from benchmarks.loop.processes import label_all
from components.artifacts import ledger, sampled
from components.artifacts.sampled import DrawnImage
from components.artifacts.task import MULTI, SINGLE
from components.config.data import DataSettings
from components.images import appearance
from components.io.root import Root
from components.sources import page_labels
from pipeline.inference.capture import folder as layout
from pipeline.labelling.drawing import turn_of
from pipeline.labelling.page import class_names
from pipeline.labelling.page.desk import AnswerChange, Desk
from pipeline.labelling.page.sitting import ListedImage, resume
from tests import support
from tests.pipeline.labelling.test_anomaly_commands import Factory
from tests.pipeline.labelling.test_tag_commands import OLD, project_of, serve
from tests.support import tagged
from tests.support.captures import capture, keeper, served
from tests.support.project import encoded
from tests.support.tag_model import export_tag_model

pytestmark = pytest.mark.slow


def sit(project, label_of, *arguments, look=lambda page, listed: None, **options):
    """Returns what the page listed, having given every image its answer."""
    listed = {}

    def on_open(address):
        with httpx.Client(base_url=address, timeout=120, trust_env=False) as page:
            listed.update(page.get("list").json())
            look(page, listed)
            label_all(page, label_of)

    project.label(*arguments, port=0, on_open=on_open, **options)
    return listed


def folder_of(image):
    return pathlib.Path(image["path"]).parent.name


def explains(page, listed):
    image = listed["images"][-1]
    nearest = page.get(f"images/{image['key']}/nearest").json()
    assert nearest and {near["label"] for near in nearest[:3]} == {image["guess"]}
    assert page.get(f"images/{image['key']}/heat").json()["picture"].startswith("data:image/jpeg")


def test_after_a_stop_it_shows_that_batch_and_the_corrections_let_the_next_run_go_on(bands, tmp_path):
    with pytest.raises(everlens.InvalidError, match="stops no batch"):
        bands.label(port=0)
    support.write_class_folders(
        tmp_path / "photos", classes=["middle", "top", "bottom"], per_class=15, seed=6
    )
    assert bands.check().outcome == "bad-data"
    listed = sit(bands, lambda image: image["guess"], look=explains)
    assert "look like" in listed["stop"] and {image["kind"] for image in listed["images"]} == {"stopped"}
    assert [image["guess"] != image["filed_as"] for image in listed["images"]] == [True] * 30 + [False] * 15
    assert bands.check().outcome == "ok"


def test_a_review_does_not_ask_twice(bands, tmp_path):
    bands.check(list_file=tmp_path / "files.csv")
    rows = [line.split(",") for line in (tmp_path / "files.csv").read_text().splitlines()]
    misfiled = [pathlib.Path(row[0]) for row in rows if row[2:4] == ["top", "train"]][:2]
    for file in misfiled:
        file.rename(tmp_path / "photos/bottom" / f"odd-{file.name}")
    listed = sit(bands, lambda image: image["filed_as"], review=True)
    assert [(image["filed_as"], image["guess"]) for image in listed["images"]] == [("bottom", "top")] * 2
    with pytest.raises(everlens.InvalidError, match="No label looks wrong"):
        bands.label(review=True, port=0)


def test_tags_go_from_a_capture_folder_to_the_next_run_and_to_status(tmp_path):
    project = project_of(tmp_path, OLD)
    serve(project, tmp_path, export_tag_model(tmp_path / "export"))
    images = {encoded(image.picture): image.label for image in tagged.tagged_images(40, seed=1)}
    of_root = {"task": MULTI, "ledger": ledger.load(Root(project.root)).entry.ledger}
    # The served model never saw rust.
    answers = {content: label.replace("rust", "dent") for content, label in images.items()}
    captures = [capture(content, "random", served(answer, **of_root)) for content, answer in answers.items()]
    list(keeper(tmp_path / "captured").keep(captures))

    def label_of(image):
        return images[pathlib.Path(image["path"]).read_bytes()]

    listed = sit(project, label_of, tmp_path / "captured", count=20, random_share=0.5, look=explains)[
        "images"
    ]
    assert [image["guess"] is None for image in listed] == [True] * 10 + [False] * 10
    right = ["rust" not in label_of(image) for image in listed[:10]]
    assert project.status().production.accuracy == sum(right) / 10 < 1

    list(keeper(tmp_path / "captured", files=1).keep([]))
    assert len(layout.notes_in(str(tmp_path / "captured"))) == 21
    assert project.check(accept=True).used == len(OLD) + 20
    assert project.status().production.accuracy == sum(right) / 10


@pytest.mark.usefixtures("colours")
def test_anomalies_offer_the_sound_class_and_take_a_new_kind(tmp_path, monkeypatch):
    factory = Factory(tmp_path, monkeypatch)
    factory.splits()
    listed = sit(factory.project(), folder_of, tmp_path / "pool", count=10)
    assert listed["classes"] == ["good", "anomalous"]
    assert [image["guess"] for image in listed["images"][:3]] == [None, None, "anomalous"]
    splits = factory.splits()
    assert all(splits[image["path"]] for image in listed["images"])
    assert "stain" in factory.project().check().classes


@pytest.mark.usefixtures("colours")
@pytest.mark.parametrize(
    ("task", "labels"), [("multi", ["crack", "crack|dent"]), ("anomaly", ["good", "crack"])]
)
def test_a_project_starts_from_nothing_but_a_folder(call, tmp_path, monkeypatch, task, labels):
    # Its subfolders are no classes, and one name is not UTF-8.
    support.write_class_folders(tmp_path / "pool", classes=["may", "june"], per_class=15)
    (tmp_path / "pool/may/0-0000.png").rename(tmp_path / "pool/may" / os.fsdecode(b"caf\xe9.png"))
    label = everlens.Project.label

    def answer_all(address):
        with httpx.Client(base_url=address, trust_env=False) as page:
            label_all(page, lambda image: labels[folder_of(image) == "june"])

    monkeypatch.setattr(
        everlens.Project,
        "label",
        lambda *given, **options: label(*given, **options | {"on_open": answer_all}),
    )
    assert (
        call("label", "pool", "--count", 30, "--port", 0, "--set", f"data.task={task}", "--json")["labelled"]
        == 29
    )
    checked = call("check", "--json")
    assert (checked["outcome"], checked["task"], checked["used"]) == ("ok", task, 29)
    assert "june" not in checked["classes"] and "crack" in checked["classes"]


def test_picks_leave_the_images_alone_that_later_draws_take(bands, tmp_path):
    support.write_class_folders(tmp_path / "pool", per_class=40, seed=3)
    in_turn = sorted(map(str, (tmp_path / "pool").glob("*/*")), key=turn_of)
    picks = {pick.path for pick in bands.suggest(tmp_path / "pool", 50) if not pick.random}
    assert len(picks) == 40 and picks.isdisjoint(in_turn[:24])


def test_a_killed_sitting_that_does_not_go_on_releases_its_unlabelled_images(tmp_path):
    folder = page_labels.folder_in(str(tmp_path / "root"))
    images = [ListedImage(path=str(tmp_path / name), kind="pick") for name in ("a.png", "b.png")]
    layout.pin(str(tmp_path), "own", [image.path for image in images])
    killed = leave_killed_sitting(tmp_path / "root", tmp_path, classes=["cat"], images=images, pin="own")
    desk = Desk(killed, folder, DataSettings(source="."))
    desk.apply([AnswerChange(image=images[0].key, label="cat", was=None)])
    assert resume(folder, killed.request.model_copy(update={"count": 1})) is None
    assert json.loads((tmp_path / layout.PINS / "own.json").read_text())["images"] == ["a.png"]


def test_a_review_shows_no_image_that_was_drawn_at_random(bands, tmp_path):
    bands.check(list_file=tmp_path / "files.csv")
    rows = [line.split(",") for line in (tmp_path / "files.csv").read_text().splitlines()]
    drawn, other = [pathlib.Path(row[0]) for row in rows if row[2:4] == ["top", "train"]][:2]
    image_id = appearance.of_file(drawn.read_bytes(), 256, None, None).id
    sampled.record(Root(bands.root), [DrawnImage(id=image_id, name=drawn.name, turn=0)])
    for file in (drawn, other):
        file.rename(tmp_path / "photos/bottom" / f"odd-{file.name}")
    [image] = sit(bands, lambda image: image["filed_as"], review=True)["images"]
    assert image["path"].endswith(other.name)


def test_a_root_in_a_bucket_keeps_answers_and_only_one_process_takes_a_sitting_over(gcs):
    root = f"{gcs.url}/root"
    folder = page_labels.folder_in(root)
    image = ListedImage(path=f"{gcs.url}/pool/a.png", kind="pick")
    killed = leave_killed_sitting(root, "pool", classes=["cat"], images=[image])
    data = DataSettings(source=".")
    Desk(killed, folder, data).apply([AnswerChange(image=image.key, label="Fox", was=None)])
    resumed = resume(folder, killed.request)
    assert Desk(resumed, folder, data).state()["classes"] == ["cat", "Fox"]
    assert resume(folder, killed.request) is None
    assert page_labels.answers(root, SINGLE) == {image.path: "Fox"}


@pytest.mark.parametrize(
    ("text", "expected"),
    [(" CAT", "cat"), ("hot_dog", "hot dog"), ("e\u0301", "é"), ("=1+1", "=1+1")]
    + [
        (text, None)
        for text in ("", "a\nb", "a|b", "cat, dog", '["a"]', "N/A", "(No tags)", "old", "x" * 101)
    ],
)
def test_a_typed_name_is_a_known_class_or_one_that_a_run_reads_as_it_is(text, expected):
    arguments = (["cat", "dog", "hot dog"], SINGLE, DataSettings(source=".", retire=["old"]))
    if expected:
        assert class_names.spelt(text, *arguments) == expected
    else:
        with pytest.raises(everlens.InvalidError):
            class_names.spelt(text, *arguments)


def test_bad_options_are_explained_before_any_work(call, workdir):
    for options, words in (
        (["nowhere"], "no folder"),
        (["photos", "--count", 0], "count"),
        (["photos", "--random-share", 20], "from 0 to 1"),
    ):
        answer = call("label", *options, "--port", 0)
        assert answer.status == 2 and words in answer.stderr
    assert not (workdir / "everlens-out").exists()
