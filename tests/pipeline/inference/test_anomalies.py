"""All that asks a published anomaly model."""

import csv
import json

import numpy as np
import onnxruntime
import pytest
from ai_edge_litert.interpreter import Interpreter
from PIL import Image
from starlette.testclient import TestClient

import everlens
from components.artifacts.anomaly import AnomalyRule
from components.artifacts.head import load_head
from components.artifacts.record_index import RecordReader
from components.images.scale import Scale
from components.registry.loading import LoadedModel
from components.train import anomaly_graph
from pipeline.inference.edge import graph, onnx_file
from pipeline.inference.edge.client import EdgeModel
from pipeline.inference.server.app import Server
from pipeline.inference.server.follower import Follower
from pipeline.inference.server.limits import Limits
from pipeline.inference.student import export as student_export
from tests.support import anomaly_model, parts
from tests.support.anomaly_model import THRESHOLD, calibration_of, export_anomaly_model
from tests.support.project import Project, encoded
from tests.support.server import b64, figures
from tests.support.tag_model import publish

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore:.*cannot tell unfamiliar")]
# Of the model's own size, so that nothing resizes them.
SIZE = anomaly_model.ARCHITECTURE.image_size
PICTURES = {kind: parts.part_and_mask(kind, 500, SIZE)[0] for kind in ("good", "hole", "stain")}
FILES = {kind: encoded(picture) for kind, picture in PICTURES.items()}
V1 = "/v1/models/everlens"


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """A root of sound parts and a few holes, which serves a model that has learnt stains."""
    folder = tmp_path_factory.mktemp("anomalies")
    parts.write_parts(folder / "photos/train/good", "good", range(12))
    parts.write_parts(folder / "photos/test/good", "good", range(100, 112))
    parts.write_parts(folder / "photos/test/hole", "hole", range(200, 204))
    project = Project(folder / "photos", folder / "everlens-out")
    run = project.run()
    (folder / "everlens.yaml").write_text("data: {source: photos}\n")
    (folder / "new").mkdir()
    for kind, content in FILES.items():
        (folder / f"new/{kind}.png").write_bytes(content)
    learnt = {
        row["id"]: Image.open(folder / "photos" / path)
        for path, row in run.files.items()
        if path.startswith("train/")
    }
    model_dir = export_anomaly_model(
        folder / "model",
        ["stain"],
        calibration=calibration_of(learnt),
        ledger=run.dataset.ledger,
        ledger_rows=run.dataset.ledger_rows,
    )
    publish(project.root, model_dir)
    return folder


@pytest.fixture(scope="module")
def project(folder):
    return everlens.Project(folder / "everlens.yaml")


@pytest.fixture(scope="module")
def model(project):
    return project.model()._predictor.model


@pytest.fixture(autouse=True)
def _in_the_project(folder, call, monkeypatch):
    """It asks for `call`, since that changes the folder too."""
    monkeypatch.chdir(folder)


def test_python_gives_the_score_and_asks_for_review_of_what_it_cannot_name(project):
    model = project.model()
    good, hole, stain = model.predict(PICTURES.values())
    assert (model.task, model.threshold, model.classes) == (
        "anomaly",
        THRESHOLD,
        ["good", "stain", "anomalous"],
    )
    assert [answer.label for answer in (good, hole, stain)] == ["good", "anomalous", "stain"]
    assert [answer.needs_review for answer in (good, hole, stain)] == [False, True, False]
    assert good.anomaly_score < THRESHOLD < min(hole.anomaly_score, stain.anomaly_score)


def test_files_and_pixels_get_the_answers_that_their_patches_give_in_numpy(model):
    logits = load_head(model.model_dir).logits(anomaly_model.embedded(PICTURES.values())["peak"])
    rule = AnomalyRule.of(model.card)
    pixels = np.array(list(PICTURES.values()), np.float32) / 255
    for answers in (model.answer_files(list(FILES.values())), model.answer_pixels(pixels)):
        assert answers.anomaly_score.dtype == np.float32
        np.testing.assert_allclose(answers.anomaly_score, logits[:, 0], rtol=1e-3, atol=0.02)
        np.testing.assert_allclose(answers.probabilities, rule.probabilities(logits), atol=0.01)
        np.testing.assert_array_equal(answers.classes, rule.labels(logits))


def test_pixels_that_are_not_numbers_or_out_of_range_are_never_surely_sound(model):
    pixels = np.array([PICTURES["good"]] * 3, np.float32) / 255
    pixels[1, 20, 20] = np.nan
    pixels[2, 1, 1] = 9
    answers = model.answer_pixels(pixels)
    assert answers.needs_review.tolist() == answers.unfamiliar.tolist() == [False, True, True]


def test_a_score_that_is_not_a_number_is_an_error_and_no_label(project, model, monkeypatch):
    answers = model.answer_files([FILES["good"]])
    broken = answers._replace(anomaly_score=np.array([np.nan], np.float32))
    monkeypatch.setattr(model, "answer_files", lambda _: broken)
    [prediction] = project.model().stream(FILES["good"])
    assert prediction.label is None and "not numbers" in prediction.error


def test_stored_patches_give_the_graphs_answers_and_maps_without_the_graph(project, model):
    root = project._root
    reader = RecordReader.of_store(root)
    ids = reader.ids[::-1]
    images = {image.id: image for image in reader(set(ids.tolist()))}
    in_order = [images[image_id] for image_id in ids.tolist()]
    scores = model.answer_records(in_order).anomaly_score
    maps = model.explain_records(root, in_order)["heat"]

    def assert_close(values, expected):
        np.testing.assert_allclose(values, expected, rtol=0.01, atol=0.1)

    # Some are stored first. Under another scale the cache is passed by.
    model.logits_and_embeddings(root, ids[:5], reader, Scale())
    assert_close(model.logits_and_embeddings(root, ids, reader, Scale(bits=12))[0][:, 0], scores)
    assert model.stored_answers(root, ids.tolist()).ids.tolist() == sorted(ids[:5])
    logits, embeddings = model.logits_and_embeddings(root, ids, reader, Scale())
    assert_close(logits[:, 0], scores)
    assert embeddings.shape == (len(ids), 64)

    unloaded = LoadedModel(model.model_dir)
    stored = unloaded.stored_answers(root, ids.tolist())
    assert_close(stored.anomaly_score, scores[np.argsort(ids)])
    assert np.count_nonzero(stored.probabilities.argmax(axis=1)) == 4
    assert_close(unloaded.explain_records(root, in_order)["heat"], maps)
    assert "_saved_model" not in vars(unloaded)


def test_the_raw_map_covers_the_defect_of_a_picture_of_any_shape(project):
    picture, mask = (image.resize((150, 90)) for image in parts.part_and_mask("hole", 3))
    model = project.model()
    scores = model.defect_map(picture)
    is_defect = np.asarray(mask) > 127
    is_hot = scores > scores.max() / 2
    assert scores.shape == (90, 150) and (is_hot & is_defect).sum() > 0.6 * (is_hot | is_defect).sum()
    assert model.defect_map(FILES["good"]).max() < THRESHOLD
    with pytest.raises(everlens.InvalidError, match="one image"):
        model.defect_map(list(FILES.values()))
    with pytest.raises(everlens.EverlensError, match="Cannot read"):
        model.defect_map(b"no image")


def test_the_terminal_shows_the_score_and_its_lines_are_refused_as_labels(folder, call):
    answer = call("predict", "photos/test")
    lines = [line.split("\t") for line in answer.stdout.splitlines()]
    assert {(line[1], line[2][:6], *line[3:]) for line in lines} == {
        ("good", "score "),
        ("anomalous", "score ", "needs review"),
    }
    (folder / "lines.tsv").write_text(answer.stdout)
    refusal = call("check", "--set", "data.labels=[lines.tsv]", "--json")
    assert refusal.status == 2 and "a model's guesses" in refusal["reason"]


def test_predict_writes_scores_and_maps_beside_the_nearest_sound_images(folder, call):
    good, hole, _ = call("predict", "new", "-o", "answers.csv", "--explain", "why", "--json").json
    with open(folder / "answers.csv", newline="", encoding="utf-8") as file:
        scores = [float(row["anomaly_score"]) for row in csv.DictReader(file)]
    assert scores[:2] == [good["anomaly_score"], hole["anomaly_score"]]

    def change(row, kind):
        plain = PICTURES[kind].resize((448, 448), Image.Resampling.BICUBIC)
        return np.abs(np.asarray(Image.open(row["heat_map"]), int) - np.asarray(plain)).max()

    assert change(good, "good") == 0 and change(hole, "hole") > 50
    assert all("/train/good/" in neighbour["path"] for neighbour in hole["nearest"])
    assert len(hole["nearest"]) == 3
    page = (folder / "why/index.html").read_text()
    assert "A score above 6.00 is flagged" in page and page.count("Defect map") == 3


@pytest.mark.parametrize("format", ["onnx", "litert"])
def test_an_edge_file_lets_a_client_get_the_servers_label(project, call, tmp_path, format):
    answer = call("export", "--format", format, "-o", str(file := tmp_path / "model"))
    assert "agrees with the SavedModel on 100%" in answer.stdout, answer
    assert "16 test images, it flags 0% of the sound ones and 100% of the defects" in answer.stdout
    pixels = np.array(list(PICTURES.values()))
    expected = project.predict(PICTURES.values())
    if format == "onnx":
        session = onnxruntime.InferenceSession(file)
        # A client of a single-label file takes the first output.
        probabilities, scores, *_ = session.run(None, {"image": pixels})
        metadata = session.get_modelmeta().custom_metadata_map
        assert (metadata["task"], json.loads(metadata["threshold"])) == ("anomaly", THRESHOLD)
        probabilities *= json.loads(metadata["label_weights"])
    else:
        outputs = Interpreter(str(file)).get_signature_runner()(image=pixels)
        probabilities = outputs["probabilities"]
        scores = outputs["anomaly_score"]
    labels = [project.model().classes[column] for column in probabilities.argmax(axis=1)]
    assert labels == [answer.label for answer in expected] and scores.dtype == np.float32
    np.testing.assert_allclose(scores, [answer.anomaly_score for answer in expected], rtol=1e-3, atol=0.02)


def test_a_student_has_a_bank_and_a_threshold_of_its_own(project, folder, tmp_path, monkeypatch):
    monkeypatch.setattr(student_export, "_LARGEST_OWN_MODEL", 0)
    monkeypatch.setattr("pipeline.inference.edge.latency._TURNS", 1)
    with pytest.raises(everlens.InvalidError, match="known to be sound"):
        project.export(tmp_path / "small.onnx", small=True, pool=folder / "new")
    result = project.export(tmp_path / "small.onnx", small=True, accept_loss=True)
    assert (result.student.metric, result.student.teacher_score) == ("defects_found", 1)
    # Four defects show little, so it was written only because the loss was accepted.
    assert len(result.student.faults) == 1
    client = EdgeModel(result.file)
    good, hole = (client.predict(FILES[kind]) for kind in ("good", "hole"))
    assert hole["anomaly_score"] > good["anomaly_score"] and float(client.metadata["threshold"]) != THRESHOLD


def test_a_model_that_names_no_kind_converts_to_onnx(tmp_path):
    portable = graph.Portable(anomaly_model.anomaly_network(), anomaly_model.anomaly_card())
    onnx_file.write(portable, {}, file := str(tmp_path / "edge"))
    outputs = onnx_file.runtime(file)(np.array(list(PICTURES.values())))
    assert outputs["probabilities"].argmax(axis=1).tolist() == [0, 1, 1]


def test_an_int8_file_that_would_raise_false_alarms_is_not_written(project, tmp_path, monkeypatch):
    decide = anomaly_graph.decide
    # No test image's flag changes.
    monkeypatch.setattr(anomaly_graph, "decide", lambda logits, *others: decide(logits + 1, *others))
    with pytest.raises(everlens.EverlensError, match="false alarms could reach.*Leave out --int8"):
        project.export(tmp_path / "model.tflite", format="litert", int8=True)
    assert not list(tmp_path.iterdir())


@pytest.fixture(scope="module")
def client(project):
    with TestClient(Server(Follower(project._root), "parts", Limits()).app) as client:
        yield client


def test_the_server_gives_scores_and_counts_what_it_flags(client):
    assert figures(client)["everlens_predictions_total", "stain"] == 0
    files = [("image", (kind, FILES[kind])) for kind in ("good", "good", "good", "stain")]
    rows = client.post("/predict", files=files).json()
    assert [row["anomaly_score"] > THRESHOLD for row in rows] == [False, False, False, True]
    counted = figures(client)
    assert (counted["everlens_flagged_total",], counted["everlens_flagged_share",]) == (1, 0.25)
    assert counted["everlens_anomaly_score_bucket", "6.0"] == 3
    assert counted["everlens_anomaly_threshold",] == THRESHOLD
    assert "flags a score above 6.00" in client.get("/").text


def test_tf_servings_protocol_gives_the_signatures_outputs(client, model):
    columns = client.post(f"{V1}:predict", json={"inputs": list(map(b64, FILES.values()))}).json()["outputs"]
    signatures = client.get(f"{V1}/metadata").json()["metadata"]["signature_def"]["signature_def"]
    for name in ("serving_default", "classify", "examples"):
        assert signatures[name]["outputs"].keys() == columns.keys()
    own = model.answer_files(list(FILES.values()))
    assert columns["classes"] == own.classes.tolist()
    np.testing.assert_allclose(columns["anomaly_score"], own.anomaly_score, rtol=1e-3, atol=0.02)
