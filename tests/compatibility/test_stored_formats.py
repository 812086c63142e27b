"""What a release stored opens in this one, and what a later one stores is refused."""

import csv
import json

import numpy as np
import pytest

from components.artifacts import ledger
from components.artifacts.model_card import ModelCard
from components.io import storage, tables
from components.io.root import Root
from tests import support
from tests.support.server import serving


def splits(path):
    with open(path, newline="") as file:
        return {row["path"].rpartition("photos/")[2]: row["split"] for row in csv.DictReader(file)}


def test_the_history_opens_and_rolls_back(stored, call):
    status = call("status", "--json")
    assert (status["version"], status["classes"], status["last_run"]["outcome"]) == (
        2,
        sorted(support.CLASSES),
        "promoted",
    )
    assert [event["version"] for event in call("models", "--json").json] == [1, 2]
    assert call("rollback", "--reason", "older", "--json")["restored"] == 1


def test_every_image_keeps_its_split(stored, call, tmp_path):
    # Other shares would deal the images differently, if the ledger were not read.
    answer = call("check", "--list", "now.csv", "--set", "data.test_share=0.5", "--json")
    assert answer["outcome"] == "ok" and splits(tmp_path / "now.csv") == splits(tmp_path / "sides.csv")


def test_reading_writes_nothing_even_after_an_interrupted_publication(stored, call, tmp_path):
    def snapshot():
        return {path: path.stat().st_mtime_ns for path in (stored, *stored.rglob("*"))}

    newest = json.loads(max(stored.glob("state/serving/*.json")).read_text())
    (stored / "serving/2").rename(waiting := stored / "serving" / newest["incoming"])
    before = snapshot()
    status = call("status", "--json")
    assert (status["version"], status["model_dir"]) == (2, str(waiting))
    assert call("models", "--json").json[-1]["model_dir"] == str(waiting)
    assert call("run", "--dry-run", "--json")["model_dir"] == str(waiting)
    assert call("clean", "--dry-run").status == 0
    assert call("predict", next((tmp_path / "photos/top").iterdir()), "--json")[0]["label"] == "top"
    assert snapshot() == before


def test_weights_that_were_stored_without_names_give_the_same_answers(stored, tmp_path):
    import tensorflow as tf

    from components.train.export import export_model, exported_weights
    from components.train.models.build import build_network
    from components.train.models.weights import assign_weights

    card = ModelCard.of(served := str(stored / "serving/2"))
    network = build_network(card.architecture, len(card.classes))
    assign_weights(network, exported_weights(served, network))
    export_model(network, card, again := str(tmp_path / "again"))
    files = tf.constant([path.read_bytes() for path in sorted(tmp_path.glob("photos/*/*"))[::9]])
    old, new = (tf.saved_model.load(folder) for folder in (served, again))
    answers = [
        model.signatures["serving_default"](image_bytes=files)["probabilities"] for model in (old, new)
    ]
    np.testing.assert_allclose(*answers, atol=1e-6)


@pytest.mark.slow
def test_a_run_continues_from_the_stored_model(stored, tmp_path):
    support.write_class_folders(tmp_path / "photos", per_class=5, seed=5, size=16)
    answer = support.everlens("run", cwd=tmp_path)
    assert (answer["outcome"], answer["version"]) == ("promoted", 3), answer.stdout
    assert "from the served model" in answer.stderr
    assert support.everlens("predict", "photos/top/5-0000.png", cwd=tmp_path)[0]["label"] == "top"


@pytest.mark.parametrize(
    ("newer", "command"),
    [
        *(("**/*.json", command) for command in ("status", "models", "check", "run", "release", "clean")),
        ("**/*.json", "rollback --reason=why"),
        ("state/runs/*.json", "run"),
        ("state/serving/*.json", "run"),
        ("state/data/*.json", "check"),
        ("serving/*/assets.extra/model.json", "run"),
        ("serving/*/assets.extra/version.json", "run"),
    ],
)
def test_a_newer_format_is_refused_and_left_as_it_is(stored, call, newer, command):
    def kept():
        files = (path for name in ("state", "serving") for path in (stored / name).rglob("*"))
        return {path: storage.read_bytes(str(path)) for path in files if path.is_file()}

    for path in stored.glob(newer):
        path.write_text(json.dumps(json.loads(path.read_text()) | {"format": 2}, indent=1))
    before = kept()
    answer = call(*command.split(), "--json")
    assert answer.status == 1 and "Upgrade Everlens" in answer["reason"]
    after = kept()
    assert before.items() <= after.items()
    assert all(path.parent.name == "runs" for path in after.keys() - before.keys())


def test_the_ledger_gains_thumbnails_and_its_old_file_keeps_its_columns(stored, call):
    old = ledger.load(Root(str(stored)))
    assert not ledger.thumbnails(old.pictures).any()
    assert call("check", "--accept", "--json")["outcome"] == "accepted"
    new = ledger.load(Root(str(stored)))
    assert ledger.thumbnails(new.pictures).any(axis=(1, 2)).all()
    assert new.pictures["split"].equals(old.pictures["split"])
    before, after = (tables.read(it.entry.file(Root(str(stored)), ledger.TABLE_FILE)) for it in (old, new))
    assert after.schema == before.schema


@pytest.mark.slow
def test_its_model_is_put_to_work_and_says_what_it_cannot_do(stored, call, tmp_path):
    support.write_class_folders(tmp_path / "new", per_class=5, seed=5, size=16)
    predicted = call("predict", "new/top", "--json")
    assert {(it["label"], it["needs_review"], it["unfamiliar"]) for it in predicted.json} == {
        ("top", False, None)
    }
    assert "Version 2 cannot tell unfamiliar images" in predicted.stderr

    # This root's network is its owner's.
    assert "only the built-in" in call("predict", "new/top", "--explain", "why", "--json")["reason"]

    scored = call("evaluate", "photos", "--against", 1, "--json")
    tested = list(splits(tmp_path / "sides.csv").values()).count("test")
    assert (scored["images"], scored["unfamiliar_share"]) == (tested, None) and scored[
        "seen_in_training"
    ] > tested

    assert "everlens check" in call("export", "--format", "onnx", "-o", "a.onnx", "--json")["reason"]
    call("check")
    for format in ("onnx", "litert"):
        assert call("export", "--format", format, "-o", f"a.{format}", "--json")["agreement"] == 1
    with serving(tmp_path) as client:
        [row] = client.post("/predict", content=(tmp_path / "new/top/5-0000.png").read_bytes()).json()
        assert (row["label"], row["unfamiliar"]) == ("top", None) and "cannot tell" in client.get("/").text
