import csv
import json
import pathlib
import shutil

import numpy as np
import pytest
from PIL import Image

import everlens
from components.registry.loading import LoadedModel
from pipeline.inference.predictor import open_model
from tests import support

pytestmark = pytest.mark.slow
CLASSES = (*support.CLASSES, "upper")


def listed(project, tmp_path):
    project.check(list_file=tmp_path / "files.csv")
    with open(tmp_path / "files.csv", newline="") as file:
        return {row["path"]: row for row in csv.DictReader(file)}


def test_picks_go_to_a_spreadsheet_and_come_back_as_training_images(bands, call, tmp_path, monkeypatch):
    pool = support.write_class_folders(tmp_path / "pool", classes=CLASSES, per_class=40, seed=3)
    (pool / "broken.png").write_text("<html>")
    answer = call("suggest", "pool", "--count", 8, "-o", "picks.csv", "--json")
    *picks, drawn = answer.json
    assert [set(it) for it in picks] == [{"path", "label", "reason"}] * 7 and "1 file" in answer.stderr
    assert (drawn["random"], drawn["label"]) == (True, None)
    assert "/upper/" in answer[0]["path"] and answer[0]["reason"] == "Unlike any labelled image."
    assert (tmp_path / "picks.html").read_text().count("data:image/jpeg") == 8

    call("clean")
    monkeypatch.setattr(LoadedModel, "embed", None)
    assert call("suggest", "pool", "--count", 8, "--json").json == answer.json
    monkeypatch.undo()

    with open(tmp_path / "picks.csv", newline="") as file:
        rows = list(csv.DictReader(file))
    assert {row["label"] for row in rows} == {""}
    truth = {row["path"]: row["path"].split("/")[-2] for row in rows}
    (tmp_path / "picks.csv").write_text(
        "path,label\n" + "".join(f"{it},{label}\n" for it, label in truth.items())
    )
    with pytest.raises(everlens.InvalidError, match="has changed since"):
        bands.suggest(pool, 8, output=tmp_path / "picks.csv")
    grown = everlens.Project(tmp_path / "everlens.yaml", data={"labels": tmp_path / "picks.csv"})
    files = listed(grown, tmp_path)
    assert {path: files[path]["label"] for path in truth} == truth
    assert truth.pop(drawn["path"]) == "upper" or files[drawn["path"]]["split"] == "test"
    assert {files[path]["split"] for path in truth if truth[path] != "upper"} <= {"train"}


def test_no_pick_repeats_a_labelled_image_or_another_pick(bands, tmp_path):
    (pool := tmp_path / "pool").mkdir()
    sources = [*sorted(tmp_path.glob("photos/*/*"))[::60], *sorted(tmp_path.glob("new/*/*"))[::6]]
    for number, path in enumerate(sources):
        for suffix in ("png", "bmp", "jpg"):
            Image.open(path).save(pool / f"{'old' if number < 10 else 'new'}{number}.{suffix}", quality=98)
    with pytest.warns(UserWarning, match="Only 5 of the 20"):
        picks = bands.suggest(pool, 20)
    assert sorted(pathlib.Path(it.path).stem for it in picks) == [f"new{number}" for number in range(10, 15)]


def test_it_works_before_there_is_a_model_or_a_label(call, tmp_path):
    support.write_class_folders(tmp_path / "pool", per_class=8, size=48, colour=True)
    picks = call("suggest", "pool", "--count", 3, "--json").json
    assert {(it["path"].split("/")[-2], it["label"]) for it in picks} == {
        (name, None) for name in support.CLASSES
    }
    assert not (tmp_path / "everlens-out/state").exists()
    for arguments in (
        ["nowhere", "--count", 3],
        ["pool", "--count", 0],
        ["pool", "--count", 3, "-o", "a.txt"],
    ):
        assert call("suggest", *arguments).status == 2


def misfile(path, label):
    return str(
        pathlib.Path(path).rename(
            pathlib.Path(path).parent.parent / label / f"misfiled-{pathlib.Path(path).name}"
        )
    )


def test_review_finds_wrong_training_labels_and_label_studio_corrects_them(bands, call, tmp_path):
    from label_studio_sdk.converter import Converter
    from label_studio_sdk.label_interface import LabelInterface

    files = listed(bands, tmp_path)
    tops = {
        split: [path for path, row in files.items() if (row["label"], row["split"]) == ("top", split)]
        for split in ("train", "test")
    }
    wrong = [misfile(path, "middle") for path in tops["train"][:3]]
    _ = misfile(tops["test"][0], "middle")
    found = call("review", "-o", "tasks.json", "--json").json
    assert sorted((it["path"], it["label"], it["suggested"]) for it in found) == [
        (path, "middle", "top") for path in sorted(wrong)
    ]
    assert min(it["score"] for it in found) > 0.5 > bands.review(count=4)[3].score

    config = (tmp_path / "tasks.xml").read_text()
    tasks = json.loads((tmp_path / "tasks.json").read_text())
    (interface := LabelInterface(config)).validate()
    for number, task in enumerate(tasks):
        [prediction] = task["predictions"]
        # The SDK's check of a whole task raises TypeError on any prediction.
        assert interface.validate_task({"data": task["data"]})
        assert interface.validate_prediction({**prediction, "task": number}) is True
        task |= {
            "id": number,
            "annotations": [{"id": number, "result": prediction["result"], "completed_by": 1}],
        }
    (exported := tmp_path / "export.json").write_text(json.dumps(tasks))
    for kind in ("CSV", "JSON_MIN"):
        Converter(config, project_dir=None).convert(str(exported), str(tmp_path / kind), kind, is_dir=False)
    for labels in (exported, tmp_path / "CSV", tmp_path / "JSON_MIN"):
        corrected = listed(everlens.Project(tmp_path / "everlens.yaml", data={"labels": labels}), tmp_path)
        assert [corrected[path]["label"] for path in wrong] == ["top"] * 3


def test_a_batch_that_the_data_check_stops_is_listed_first_and_whole(bands, tmp_path):
    old = misfile(
        next(
            it
            for it, row in listed(bands, tmp_path).items()
            if (row["label"], row["split"]) == ("bottom", "train")
        ),
        "top",
    )
    assert bands.check(accept=True).outcome == "accepted"
    batch = support.write_class_folders(
        tmp_path / "batch", classes=["middle", "top", "bottom"], per_class=25, seed=7
    )
    shutil.copytree(batch, tmp_path / "photos", dirs_exist_ok=True)
    assert "`everlens review`" in bands.check().reason
    *first, last = bands.review()
    assert len(first) == 50 and last.path == old
    assert {(it.label, it.suggested, pathlib.Path(it.path).name[:2]) for it in first} == {
        ("top", "middle", "7-"),
        ("middle", "top", "7-"),
    }


def test_an_explanation_points_at_the_band_and_names_training_images_of_its_class(bands, call, tmp_path):
    files = listed(bands, tmp_path)
    bands_rows = {"top": 1 / 8, "middle": 5 / 8, "bottom": 7 / 8}
    rows = call("predict", "new", "missing.png", "--explain", "why", "--json").json[:-1]
    assert np.mean([abs(row["heat_peak"][1] - bands_rows[row["label"]]) < 0.2 for row in rows]) > 0.9
    for row in rows:
        assert Image.open(row["heat_map"]).size == (448, 448) and len(row["nearest"]) == 3
        assert {
            (it["label"], files[it["path"]]["label"], files[it["path"]]["split"]) for it in row["nearest"]
        } == {(row["label"], row["label"], "train")}
    assert (tmp_path / "why/index.html").read_text().count("<img") == 30 * 5
    assert [call("predict", "new", "--explain", folder).status for folder in ("new/why", "photos/why")] == [
        2,
        2,
    ]

    misfile(tmp_path / "new/top/9-0000.png", "middle")
    page = pathlib.Path(bands.evaluate(tmp_path / "new").report).read_text()
    assert page.count("Evidence for top") == page.count("Nearest in training: <b>top</b>") == 1


def test_an_export_without_heat_maps_gets_them_from_its_weights(bands, tmp_path):
    model, older = (open_model(bands.status().model_dir) for _ in range(2))
    del older._saved_model.explain, older._saved_model.answer_and_embed
    files = [(tmp_path / "new/top/9-0000.png").read_bytes()]
    np.testing.assert_allclose(older.explain(files)["heat"], model.explain(files)["heat"], atol=1e-4)
