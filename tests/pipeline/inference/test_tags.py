"""All that asks a published model of tags. Its names are ones that a page or a sheet might take for code."""

import concurrent.futures
import csv
import itertools
import json
import shutil
import threading

import numpy as np
import onnxruntime
import pytest
import tensorflow as tf
from ai_edge_litert.interpreter import Interpreter

import everlens
from components.artifacts.decisions import Calibration
from components.artifacts.model_card import Decisions
from components.artifacts.task import NO_TAGS
from components.registry import publishing
from components.train.export import export_model
from components.train.models.outputs import with_embeddings
from pipeline.inference.edge import graph
from pipeline.inference.edge.client import EdgeModel
from pipeline.inference.student import export as student_export
from tests.support import tagged
from tests.support.made_up import card
from tests.support.processes import wait_for
from tests.support.project import Project, encoded
from tests.support.server import b64, figures, page_of, serving
from tests.support.tag_model import export_tag_model, publish, tag_network

pytestmark = pytest.mark.slow
CRACK, DENT, RUST = "<b>crack", "=dent", "rust/é"
NAMES = {"rust": RUST, "crack": CRACK, "dent": DENT}
THRESHOLDS = {RUST: 0.6, CRACK: 0.5, DENT: 0.3}
PICTURES = {
    name: tagged.draw(tags, np.random.default_rng(1))
    for name, tags in {"both": ["crack", "dent"], "none": [], "rust": ["rust"], "stain": ["stain"]}.items()
}
# A small crack, or both probabilities would round to 1, and neither tag would be the likelier.
PICTURES["both"].paste("black", (0, 0, 14, 14))
PICTURES["both"].paste((125, 125, 125), (3, 3, 8, 8))
FILES = {name: encoded(picture) for name, picture in PICTURES.items()}
V1 = "/v1/models/everlens"


def _calibration(run, images):
    learnt = [image for image in images if run.files[f"images/{image.name}"]["split"] == "train"]
    pixels = np.array([image.picture.convert("L") for image in learnt], np.float32)[..., None]
    references = np.asarray(with_embeddings(tag_network())(pixels)["mean"])
    ids = np.array([run.files[f"images/{image.name}"]["id"] for image in learnt])
    return Calibration(references, *[np.zeros(0)] * 4, reference_ids=ids)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """A root of tags. Version 1 is a single-label model, and version 2 gives tags."""
    folder = tmp_path_factory.mktemp("tags")
    images = [image._replace(tags=tuple(map(NAMES.get, image.tags))) for image in tagged.tagged_images(150)]
    project = Project(
        tagged.write_table(folder / "photos", images, list(THRESHOLDS)), folder / "everlens-out"
    )
    run = project.run()
    (folder / "everlens.yaml").write_text("data: {source: photos}\n")
    (folder / "new").mkdir()
    for name, content in FILES.items():
        (folder / f"new/{name}.png").write_bytes(content)
    export_model(tag_network(list(NAMES)), card(THRESHOLDS), str(folder / "single"))
    publish(project.root, str(folder / "single"))
    model_dir = export_tag_model(
        folder / "multi",
        list(THRESHOLDS),
        sees={name: tag for tag, name in NAMES.items()},
        calibration=_calibration(run, images),
        decisions=Decisions(thresholds=list(THRESHOLDS.values()), least_certainty=0.8, largest_distance=0.1),
        ledger=run.dataset.ledger,
        ledger_rows=run.dataset.ledger_rows,
    )
    publish(project.root, model_dir)
    return folder


@pytest.fixture(scope="module")
def project(folder):
    return everlens.Project(folder / "everlens.yaml")


@pytest.fixture
def command(folder, call, monkeypatch):
    monkeypatch.chdir(folder)
    return call


def test_python_gives_each_images_tags_and_the_likeliest_as_its_label(project):
    model = project.model()
    both, none, rust, stain = model.predict(PICTURES.values())
    assert (model.task, model.thresholds) == ("multi", THRESHOLDS)
    assert (both.tags, both.label, both.confidence) == ([CRACK, DENT], DENT, both.probabilities[DENT])
    assert (none.tags, none.label, none.confidence, none.error) == ([], None, None, None)
    assert none.certainty == pytest.approx(np.prod([1 - chance for chance in none.probabilities.values()]))
    assert [answer.needs_review for answer in (both, none, rust, stain)] == [False, False, False, True]
    assert (rust.tags, stain.tags, stain.unfamiliar) == ([RUST], [], True)


def test_an_image_with_no_tag_is_an_answer_in_the_terminal(command):
    answer = command("predict", "new/none.png", "new/stain.png", "new/both.png")
    lines = [line.split("\t") for line in answer.stdout.splitlines()]
    assert [line[1:] for line in lines[:2]] == [[NO_TAGS, "98.0%"], [NO_TAGS, "98.0%", "unfamiliar"]]
    assert (answer.status, lines[2][1]) == (0, f"{CRACK}|{DENT}")


@pytest.fixture(scope="module")
def explained(folder):
    """The rows of one `predict`, which also wrote `answers.csv` and the folder `why`."""
    from pipeline.cli import execute

    arguments = ["predict", "new", "gone.png", "-o", "answers.csv", "--explain", "why", "--json"]
    with pytest.MonkeyPatch.context() as patch, open(folder / "answers.json", "w") as output:
        patch.chdir(folder)
        patch.setattr("sys.stdout", output)
        assert execute(arguments) == 0
    return json.loads((folder / "answers.json").read_text())


def test_the_csv_spells_a_set_as_a_stored_label_does_and_holds_no_formula(folder, explained):
    with open(folder / "answers.csv", newline="", encoding="utf-8") as file:
        rows = list(csv.DictReader(file))
    assert [row.get("tags") for row in explained] == [[CRACK, DENT], [], [RUST], [], None]
    assert [row["tags"] for row in rows] == [f"{CRACK}|{DENT}", NO_TAGS, RUST, NO_TAGS, ""]
    assert [row["label"] for row in rows] == [f"'{DENT}", "", RUST, "", ""]
    assert [bool(row["error"]) for row in rows] == [False] * 4 + [True]
    assert float(rows[0]["certainty"]) == explained[0]["certainty"]


@pytest.mark.parametrize("name", ["answers.csv", "answers.json"])
def test_predictions_are_refused_as_labels(folder, explained, command, name):
    answer = command("check", "--set", f"data.labels=[{name}]", "--json")
    assert answer.status == 2 and "a model's guesses" in answer["reason"] and "`tags`" in answer["reason"]


def test_each_given_tag_has_a_heat_map_on_its_own_square(folder, explained):
    both, none, *_ = explained
    quarters = {
        heat["tag"]: (heat["given"], *np.round(heat["heat_peak"]).tolist()) for heat in both["heat_maps"]
    }
    assert list(quarters.items()) == [(DENT, (True, 1, 0)), (CRACK, (True, 0, 0))]
    assert both["heat_map"] == both["heat_maps"][0]["heat_map"]
    assert [(heat["tag"], heat["given"]) for heat in none["heat_maps"]] == [(DENT, False)]
    files = {heat["heat_map"] for row in explained[:4] for heat in row["heat_maps"]}
    assert files == set(map(str, (folder / "why").glob("*.png"))) and len(files) == 5
    assert [DENT in neighbour["tags"] for neighbour in both["nearest"]] == [True] * 3
    for row in explained[1:3]:
        assert [neighbour["tags"] for neighbour in row["nearest"]] == [row["tags"]] * 3
    page = (folder / "why/index.html").read_text()
    assert "Evidence for &lt;b&gt;crack" in page and CRACK not in page
    assert "closest: =dent (1%, and it takes 30%)" in page


@pytest.mark.parametrize("format", ["onnx", "litert"])
def test_an_edge_file_gives_the_same_tags(project, tmp_path, format):
    result = project.export(file := tmp_path / "model", format=format, int8=format == "litert")
    assert (result.task, result.agreement, result.tag_agreement, result.accuracy) == ("multi", 1, 1, 1)
    pixels = np.array([picture.convert("L") for picture in PICTURES.values()])[..., None]
    if format == "onnx":
        session = onnxruntime.InferenceSession(file)
        # A client of a single-label file takes the first output.
        probabilities, tags, *_ = session.run(None, {"image": pixels})
        metadata = session.get_modelmeta().custom_metadata_map
        assert (metadata["task"], json.loads(metadata["labels"])) == ("multi", list(THRESHOLDS))
        np.testing.assert_array_equal(probabilities >= np.array(json.loads(metadata["thresholds"])), tags)
    else:
        tags = Interpreter(str(file)).get_signature_runner()(image=pixels)["tags"]
    expected = [answer.tags for answer in project.predict(PICTURES.values())]
    assert tags.dtype == bool and [sorted(itertools.compress(THRESHOLDS, row)) for row in tags] == expected


def test_a_student_learns_the_tags(folder, tmp_path, monkeypatch):
    monkeypatch.setattr(student_export, "_LARGEST_OWN_MODEL", 0)
    monkeypatch.setattr("pipeline.inference.edge.latency._TURNS", 1)
    # A small and quick teacher would otherwise get no transformer.
    monkeypatch.setattr(student_export.choice, "_TRANSFORMERS", (("vit_tiny", 64),))
    monkeypatch.setattr(student_export.choice, "SPEED_UP", 0.001)
    project = everlens.Project(folder / "everlens.yaml", train={"effort": "fast"})
    result = project.export(tmp_path / "small.onnx", small=True, accept_loss=True)
    assert (result.student.metric, result.student.teacher_score) == ("mean_average_precision", 1)
    assert result.student.network == "vit_tiny"
    assert result.student.score > 0.9 and result.student.classes.keys() == THRESHOLDS.keys()
    assert EdgeModel(result.file).predict(FILES["rust"])["tags"] == [RUST]


def test_a_file_that_loses_a_tag_is_not_written(project, tmp_path, monkeypatch):
    monkeypatch.setattr(graph, "exported_network", lambda _: tag_network(list(NAMES), {"rust": None}))
    with pytest.raises(everlens.EverlensError, match="Nothing was written.*probabilities differ"):
        project.export(tmp_path / "model.onnx", format="onnx")
    assert not list(tmp_path.iterdir())


@pytest.fixture(scope="module")
def client(folder):
    with serving(folder) as client:
        yield client


def test_the_server_gives_tags_and_counts_each(client):
    before = figures(client)
    assert before["everlens_tags_total", RUST] == 0
    files = [("image", (name, FILES[name])) for name in ("both", "none", "both")]
    rows = client.post("/predict", files=files).json()
    assert [(row["label"], row["tags"]) for row in rows[:2]] == [(DENT, [CRACK, DENT]), (None, [])]
    assert client.post("/predict", content=FILES["none"]).status_code == 200
    growth = {key: value - before.get(key, 0) for key, value in figures(client).items()}
    assert [growth["everlens_tags_total", tag] for tag in (CRACK, DENT, RUST, NO_TAGS)] == [2, 2, 0, 2]
    assert [growth["everlens_predictions_total", label] for label in (DENT, NO_TAGS)] == [2, 2]
    assert growth["everlens_unreadable_total",] == 0


def test_tf_servings_protocol_gives_the_signatures_own_outputs(client, project):
    signature = project.model()._predictor.model._saved_model.signatures["serving_default"]
    own = {name: values.numpy() for name, values in signature(tf.constant(list(FILES.values()))).items()}
    columns = client.post(f"{V1}:predict", json={"inputs": list(map(b64, FILES.values()))}).json()["outputs"]
    assert columns.keys() == own.keys()
    assert columns.pop("labels") == [label.decode() for label in own["labels"]] == [DENT, "", RUST, ""]
    for name, values in columns.items():
        np.testing.assert_allclose(np.array(values, float), own[name], atol=1e-5)
    blank = {"signature_name": "classify", "instances": [np.zeros((28, 28)).tolist()]}
    [row] = client.post(f"{V1}:predict", json=blank).json()["predictions"]
    assert (row["classes"], row["tags"]) == (-1, [False] * 3)
    signatures = client.get(f"{V1}/metadata").json()["metadata"]["signature_def"]["signature_def"]
    assert signatures["examples"]["outputs"]["tags"]["dtype"] == "DT_BOOL"


@pytest.mark.skipif(not shutil.which("chromium"), reason="Chromium is missing")
def test_the_page_shows_tags_as_text(client):
    with page_of(client) as page:
        files = [{"name": name, "mimeType": "image/png", "buffer": FILES[name]} for name in ("both", "none")]
        page.set_input_files("input", files)
        wait_for(lambda: page.locator(".answer tr").count() == 6)
        assert page.locator(".answer h2").all_inner_texts() == ["No tags", f"{CRACK} | {DENT}"]
        assert page.locator("tr.given td:first-child").all_inner_texts() == [DENT, CRACK]


def test_no_request_fails_as_the_server_follows_the_root_to_one_label_and_back(client, project):
    stop = threading.Event()

    def ask():
        return client.post("/predict", content=FILES["both"])

    def keep_asking(_):
        replies = []
        while not stop.wait(0.1):
            replies.append(ask())
        return replies

    def follows(event):
        wait_for(lambda: ask().headers["everlens-version"] == str(event.version))
        return ask()

    root = project._root
    with concurrent.futures.ThreadPoolExecutor(3) as pool:
        asked = pool.map(keep_asking, range(3))
        try:
            replies = [ask(), follows(publishing.rollback(root, None, "back"))]
            replies.append(follows(publishing.override(root, root.serving(2), "forth")))
        finally:
            stop.set()
        replies += itertools.chain(*asked)
    answers = {
        (reply.headers["everlens-version"], row["label"], *row.get("tags", ()))
        for reply in replies
        for row in reply.json()
    }
    assert answers == {("2", DENT, CRACK, DENT), ("3", DENT), ("4", DENT, CRACK, DENT)}
    assert [entry.task for entry in project.models()] == ["single", "multi", "single", "multi"]
