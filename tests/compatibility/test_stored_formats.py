"""What a release stored opens in this one, and what a later one stores is refused."""

import csv
import json

import numpy as np
import pytest
import yaml
from PIL import Image
from scipy.special import softmax

from components.artifacts import ledger
from components.artifacts.ledger_entry import LedgerEntry
from components.artifacts.model_card import ModelCard
from components.artifacts.task import MULTI, SINGLE, Task
from components.io import ownership, storage, tables
from components.io.root import Root
from scripts.old_roots import write_photos
from tests import support
from tests.support.older_roots import RELEASES
from tests.support.owner import Owner
from tests.support.project import encoded
from tests.support.server import serving

both_releases = pytest.mark.parametrize("release", RELEASES)


def splits_today(call, tmp_path, *options):
    assert call("check", "--list", "now.csv", *options, "--json")["outcome"] == "ok"
    with open(tmp_path / "now.csv", newline="", encoding="utf-8-sig") as file:
        return {row["path"].removeprefix(f"{tmp_path}/"): row["split"] for row in csv.DictReader(file)}


def snapshot(folder):
    return {path: path.stat().st_mtime_ns for path in (folder, *folder.rglob("*"))}


def assert_same_answers(answers, recorded_answers):
    assert len(answers) == len(recorded_answers) > 0
    for answer, before in zip(answers, recorded_answers, strict=True):
        assert answer["path"].endswith(before["path"])
        assert answer["probabilities"] == pytest.approx(before["probabilities"], abs=1e-4)
        for field in before.keys() & {"label", "needs_review", "unfamiliar"}:
            assert answer[field] == before[field]


@both_releases
def test_the_history_opens_and_rolls_back(stored, call):
    status = call("status", "--json")
    assert (status["version"], status["last_run"]["outcome"]) == (2, "promoted")
    assert status["classes"] == sorted(support.CLASSES)
    assert [event["version"] for event in call("models", "--json").json] == [1, 2]
    assert call("rollback", "--reason", "older", "--json")["restored"] == 1


@both_releases
def test_check_migrates_and_every_image_keeps_its_split(stored, recorded, call, tmp_path):
    # Other shares would deal the images differently, if the ledger were not read.
    assert splits_today(call, tmp_path, "--set", "data.test_share=0.5") == recorded["splits"]
    assert not ledger.load(Root(str(stored))).entry.needs_migration


@both_releases
def test_the_root_goes_over_to_tags_with_every_split_and_id(stored, recorded, call, tmp_path):
    root = Root(str(stored))
    before = ledger.load(root)
    assert before.entry.task == SINGLE
    assert splits_today(call, tmp_path, "--set", "data.task=multi") == recorded["splits"]
    assert call("check", "--accept", "--set", "data.task=multi", "--json")["outcome"] == "accepted"
    after = ledger.load(root)
    assert (after.entry.ledger, after.entry.class_ids) == (before.entry.ledger, before.entry.class_ids)
    kept = ["id", "split", "label", "live", "added"]
    assert after.pictures.select(kept).equals(before.pictures.select(kept))
    fields = json.loads(max(stored.glob("state/data/*.json")).read_text())
    assert (fields["format"], fields["task"], after.entry.task) == (2, {"name": "multi"}, MULTI)


@both_releases
def test_the_root_goes_over_to_anomalies_with_every_split_and_id(stored, recorded, call, tmp_path):
    root = Root(str(stored))
    before = ledger.load(root).entry
    sound = min(before.class_ids)
    # The recorded configuration has keys that anomalies refuse.
    data = {"source": "photos", "task": "anomaly", "normal": sound}
    (tmp_path / "everlens.yaml").write_text(json.dumps({"data": data}))
    assert splits_today(call, tmp_path) == recorded["splits"]
    assert call("check", "--accept", "--json")["outcome"] == "accepted"
    after = ledger.load(root).entry
    assert (after.ledger, after.class_ids) == (before.ledger, before.class_ids)
    assert after.task == Task(name="anomaly", normal=sound)


@both_releases
def test_what_the_release_left_in_the_store_is_known_as_ours_and_cleaned_away(stored, call):
    store = stored / "store"
    # The second release wrote these for some sources only.
    (store / "bits.txt").write_text("12")
    (store / "view-trial.json").write_text(json.dumps({"format": 1}, indent=1))
    files = {str(path) for path in store.rglob("*") if path.is_file()}
    assert set(ownership.own_files(str(store))) == files
    assert call("check", "--accept", "--json")["outcome"] == "accepted" and call("clean").status == 0
    left = {file for file in files if storage.exists(file) and "/embeddings/" not in file}
    names = {"facts.parquet", "places.parquet", "in-use.json", "latest.json", "predictions.npz", "ties.npz"}
    assert {file.rpartition("/")[2] for file in left} <= {*names, "entry.json"}
    assert not (stored / "damaged").exists()


@both_releases
def test_reading_writes_nothing_even_after_an_interrupted_publication(stored, release, call):
    newest = json.loads(max(stored.glob("state/serving/*.json")).read_text())
    waiting = stored / "serving" / newest["incoming"]
    (stored / "serving/2").rename(waiting)
    before = snapshot(stored)
    status = call("status", "--json")
    assert (status["version"], status["model_dir"]) == (2, str(waiting))
    assert call("models", "--json").json[-1]["model_dir"] == str(waiting)
    assert call("run", "--dry-run", "--json")["model_dir"] == str(waiting)
    assert call("clean", "--dry-run").status == 0
    if release == "first":  # Its model loads sooner, and the history is the same in both.
        assert call("predict", "unseen/top", "--json")[0]["label"] == "top"
    assert snapshot(stored) == before


def assert_predicts_as_recorded(call, recorded):
    """Returns the newest version's predictions."""
    for version, recorded_answers in recorded["predictions"].items():
        predicted = call("predict", "unseen", "--version", version, "--json")
        assert_same_answers(predicted.json, recorded_answers)
    return predicted


def assert_scores_on_the_test_set(call, recorded, *options):
    scored = call("evaluate", "photos", "-o", "scores.html", *options, "--json")
    tested = list(recorded["splits"].values()).count("test")
    assert scored["images"] == tested and scored["seen_in_training"] > tested
    return scored


@pytest.mark.slow
def test_the_first_releases_models_work_on_an_unchanged_root_and_say_what_they_cannot_do(
    stored, recorded, call, tmp_path
):
    before = snapshot(stored)
    predicted = assert_predicts_as_recorded(call, recorded)
    assert {(answer["needs_review"], answer["unfamiliar"]) for answer in predicted.json} == {(False, None)}
    assert "Version 2 cannot tell unfamiliar images" in predicted.stderr
    assert assert_scores_on_the_test_set(call, recorded, "--against", 1)["unfamiliar_share"] is None
    assert call("export", "--format", "litert", "-o", "a.litert", "--json")["agreement"] == 1
    with serving(tmp_path) as client:
        [row] = client.post("/predict", content=(tmp_path / "unseen/top/9-0000.png").read_bytes()).json()
        assert (row["label"], row["unfamiliar"]) == ("top", None) and "cannot tell" in client.get("/").text
    assert snapshot(stored) == before


@pytest.mark.slow
@pytest.mark.parametrize("release", ["second"])
def test_the_second_releases_models_work_on_an_unchanged_root(stored, recorded, call):
    before = snapshot(stored)
    assert_predicts_as_recorded(call, recorded)
    assert assert_scores_on_the_test_set(call, recorded)["unfamiliar_share"] is not None
    assert call("export", "--format", "onnx", "-o", "a.onnx", "--json")["agreement"] == 1
    assert snapshot(stored) == before


@pytest.mark.slow
@both_releases
def test_the_releases_models_get_float_files_as_they_learnt_them(stored, tmp_path):
    from pipeline.inference.edge import graph
    from pipeline.inference.inputs import uploads
    from pipeline.inference.predictor import Predictor

    grey = np.asarray(Image.open(min(tmp_path.glob("unseen/top/*"))).convert("L"), np.float32)
    shares = (grey - grey.min()) / np.ptp(grey)
    masked = 0.2 * shares
    masked.flat[masked.argmin()] = np.nan
    # Those releases stretched each of these from its lowest value to its highest.
    frames = [20 + 60 * shares, 0.15 * shares - 0.005, masked]
    files = [encoded(Image.fromarray(frame), "TIFF") for frame in frames]
    predictor = Predictor(str(stored / "serving/2"))
    expected, *answers = predictor.predict(uploads([np.rint(255 * shares).astype(np.uint8), *files]))
    assert len(answers) == len(frames) and not expected.needs_review
    for answer in answers:
        assert answer.probabilities == pytest.approx(expected.probabilities, abs=1e-3)
        assert (answer.needs_review, answer.unfamiliar) == (expected.needs_review, expected.unfamiliar)
    assert "value_range" not in graph.metadata(predictor.card, 2)


def test_weights_that_were_stored_without_names_give_the_recorded_answers(stored, recorded, tmp_path):
    from components.train.export import exported_network

    card = ModelCard.of(str(stored / "serving/2"))
    answers = recorded["predictions"]["2"]
    pixels = np.stack([Image.open(tmp_path / answer["path"]) for answer in answers])
    images = ((pixels - card.normalisation.mean) / card.normalisation.deviation).astype(np.float32)
    logits = np.asarray(exported_network(str(stored / "serving/2"))(images))
    expected = [[answer["probabilities"][name] for name in card.classes] for answer in answers]
    np.testing.assert_allclose(softmax(logits / card.temperature, axis=1), expected, atol=1e-5)


@pytest.mark.slow
@both_releases
def test_a_run_continues_on_the_same_test_set_and_leaves_the_owners_files(
    stored, recorded, release, call, tmp_path
):
    # The hardest case for the owner's files: the project's folder is the root, and each run cleans.
    for path in stored.iterdir():
        path.rename(tmp_path / path.name)
    root = Root(str(tmp_path))
    settings = yaml.safe_load((tmp_path / "everlens.yaml").read_text())
    settings |= {"root": ".", "operations": {"clean_after_run": True, "keep": 1}}
    if release == "first":
        settings["train"]["epochs"] = 2
    (tmp_path / "everlens.yaml").write_text(yaml.safe_dump(settings))
    write_photos(tmp_path / "photos", per_class=5, seed=5)
    owner = Owner(tmp_path, tmp_path, seed=RELEASES.index(release))
    owner.plant(60)

    answer = support.everlens("run", cwd=tmp_path)
    assert (answer["outcome"], answer["version"]) == ("promoted", 3), answer.stdout
    assert owner.losses() == []
    assert [plan.parent.name for plan in tmp_path.glob("runs/*/plan.json")] == [answer["run"]]
    if release == "first":
        assert "from the served model" in answer.stderr
    old_card, new_card = (ModelCard.of(root.serving(version)) for version in (2, 3))
    assert (new_card.architecture, new_card.method) == (old_card.architecture, old_card.method)

    splits = splits_today(call, tmp_path)
    assert splits.items() > recorded["splits"].items()
    assert answer["test_images"] == list(splits.values()).count("test")
    assert not tables.column(ledger.load(root).pictures, "lacks_appearance").any()
    assert answer["accuracy"] > 0.9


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
        path.write_text(
            json.dumps(json.loads(path.read_text()) | {"format": LedgerEntry.FORMAT + 1}, indent=1)
        )
    before = kept()
    answer = call(*command.split(), "--json")
    assert answer.status == 1 and "Upgrade Everlens" in answer["reason"]
    after = kept()
    assert before.items() <= after.items()
    assert all(path.parent.name == "runs" for path in after.keys() - before.keys())
