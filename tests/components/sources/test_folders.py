import os
import shutil
import unicodedata

import numpy as np
import pyarrow.parquet as pq
import pytest
from PIL import Image

from components.errors import InvalidError
from components.ingest import ingestion
from components.io import storage
from components.io.storage import bucket
from components.plan.planning import make_plan
from tests.support.project import encoded, photo, run_here


def test_deeper_folders_belong_to_their_class(project):
    project.fill("cat/2024/june", "cat", "dog/a")
    assert project.survey().class_counts == {"cat": 20, "dog": 10}


@pytest.mark.parametrize("validation", ["val", "Valid", "VALIDATION"])
def test_split_folders_in_any_case(project, validation):
    folders = {"Train": "train", validation: "validation", "TEST": "test"}
    for folder in folders:
        project.fill(f"{folder}/cat", f"{folder}/dog", count=4)
    run = project.run()
    assert all(row["split"] == folders[path.split("/")[0]] for path, row in run.files.items())


def test_a_lone_held_out_folder_is_the_test_set(project):
    project.fill("train/cat", "train/dog")
    held_out = project.fill("val/cat", "val/dog", count=7)
    run = project.run()
    assert sorted(run.paths(split="test")) == sorted(held_out)
    assert len(run.paths(split="validation")) == 2


def test_train_beside_a_split_of_an_unknown_name_is_not_taken_for_a_class(project):
    project.fill("train/cat", "train/dog", "holdout/cat", "holdout/dog", count=3)
    with pytest.raises(InvalidError, match="rename holdout to val or test"):
        project.survey()


def test_a_class_may_be_called_train(project):
    project.fill("train/2024", "bus/2024", "car", count=3)
    assert set(project.survey().class_counts) == {"train", "bus", "car"}


def test_splits_are_not_taken_for_classes_because_of_a_stray_folder(project):
    project.fill("train/cat", "train/dog", "unsorted", count=3)
    with pytest.raises(InvalidError, match="train may be a split"):
        project.survey()
    project.fill("test", count=3)
    assert set(project.survey().class_counts) == {"cat", "dog"}


def test_a_test_folder_beside_the_classes(project):
    project.fill("cat", "dog", "test/cat", "test/dog", count=3)
    assert project.survey().given_test_counts == {"cat": 3, "dog": 3}


def test_files_are_read_by_content(project):
    project.fill("cat", "dog", count=3)
    first = photo(100).quantize()
    project.put("cat/gif.jpg", encoded(first, "GIF", save_all=True, append_images=[photo(101)]))
    pictures = {"png.jpg": "PNG", "bmp.jpg": "BMP", "UPPER.JPG": "PNG", "bare": "TIFF", "odd.dat": "PNG"}
    for seed, (name, format) in enumerate(pictures.items(), 102):
        project.put(f"cat/{name}", encoded(photo(seed), format))
    run = project.run()
    assert np.array_equal(run.stored("cat/gif.jpg"), first.convert("RGB"))
    for seed, name in enumerate(pictures, 102):
        assert np.array_equal(run.stored(f"cat/{name}"), photo(seed))


def test_bad_files_are_rejected_by_name_and_the_run_goes_on(project):
    project.fill("cat", "dog")
    jpeg = encoded(photo(100, (300, 300)), "JPEG")
    bad = {
        "empty.jpg": b"",
        "half.jpg": jpeg[: len(jpeg) // 2],
        "page.jpg": b"<html>",
        "shot.nef": encoded(photo(1), "TIFF"),
    }
    for name, content in bad.items():
        project.put(f"cat/{name}", content)
    project.put("loose.png", photo(101))
    (project.photos / "cat/dangling.jpg").symlink_to("nowhere.jpg")
    (project.photos / "cat/itself.jpg").symlink_to("itself.jpg")
    run = project.run()
    reasons = {path: run.files[path]["reason"] for path in run.paths(status="rejected")}
    expected = {
        "cat/empty.jpg": "empty",
        "cat/half.jpg": "cut short",
        "cat/page.jpg": "web page",
        "cat/shot.nef": "raw",
        "cat/dangling.jpg": "link to nothing",
        "cat/itself.jpg": "loops",
        "loose.png": "no label",
    }
    assert reasons.keys() == expected.keys()
    assert all(word in reasons[path] for path, word in expected.items())
    assert "cat/dangling.jpg" in run.warnings and not run.stops
    assert len(run.paths(status="used")) == 20


def test_clutter_is_no_class_no_reject_and_no_change(project):
    project.fill("cat", "dog")
    before = project.survey()
    pictures = [
        "cat/._a.jpg",
        "__MACOSX/cat/a.jpg",
        ".ipynb_checkpoints/a.png",
        "cat/.ipynb_checkpoints/a.png",
    ]
    others = [".DS_Store", "cat/Thumbs.db", "README.txt", "cat/notes.txt", "docs/LICENSE", "cat/a.jpg.part"]
    for path in pictures + others:
        project.put(path, photo(100) if path in pictures else b"text")
    os.mkfifo(project.photos / "cat/pipe.jpg")
    (project.photos / "cat/up").symlink_to(project.photos)
    (project.photos / "cat/here").symlink_to(".")
    after = project.survey()
    assert (after.fingerprint, after.class_counts) == (before.fingerprint, before.class_counts)
    special = ["cat/pipe.jpg", "cat/up", "cat/here"]
    assert sorted(project.run().paths(status="ignored")) == sorted(pictures + others + special)


def test_linked_folders_are_followed_and_the_root_is_not_data(project, tmp_path):
    project.fill("cat", "dog")
    shutil.move(project.photos / "dog", tmp_path / "elsewhere")
    (project.photos / "dog").symlink_to(tmp_path / "elsewhere")
    project.root = type(project.root)(str(project.photos / "everlens-out"))
    project.run()
    assert len(project.run().files) == 20


def test_names_in_any_script_and_with_any_punctuation(project):
    composed, decomposed = (unicodedata.normalize(form, "rayé") for form in ("NFC", "NFD"))
    project.fill(composed, decomposed, os.fsdecode(b"ray\xe9"), "划痕", "a, b [c] (d)/e *", count=4)
    run = project.run()
    assert set(run.dataset.class_ids) == {composed, "划痕", "a, b [c] (d)"}
    assert len(run.ingested.catalog) == 20 and project.survey().class_counts[composed] == 12
    run.assert_records_match_catalog()


def test_classes_that_differ_in_case_stop_until_merged(project):
    project.fill("Scratch", "scratch", "dent")
    with pytest.raises(InvalidError, match=r"'Scratch' and 'scratch'.*data.rename"):
        project.survey()
    project.data["rename"] = {"Scratch": "scratch"}
    assert project.survey().class_counts == {"dent": 10, "scratch": 20}


def test_files_that_vanish_or_grow_during_a_run_are_picked_up_next_time(project):
    vanishing, growing, *_ = project.fill("cat", "dog")
    plan = make_plan(project.settings, "run")
    contents = {path: (project.photos / path).read_bytes() for path in (vanishing, growing)}
    (project.photos / vanishing).unlink()
    project.put(growing, contents[growing][:500])
    ingested = ingestion.ingest(plan, run_here)
    assert sum(split.count for split in ingestion.write_records(ingested, run_here).splits.values()) == 18

    for path, content in contents.items():
        project.put(path, content)
    assert project.survey().fingerprint != plan.data_fingerprint
    run = project.run()
    assert len(run.paths(status="used")) == 20 and run.ingested.decoded == 2
    assert project.survey().fingerprint == run.dataset.fingerprint


def test_nearly_flat_images_warn(project):
    project.fill("cat", "dog")
    project.put("cat/dark.png", Image.fromarray(np.linspace(0, 15, 1024).astype(np.uint8).reshape(32, 32)))
    run = project.run()
    assert "nearly flat" in run.warnings and "cat/dark.png" in run.warnings and not run.stops


@pytest.mark.parametrize(
    ("folders", "message"),
    [
        (None, "does not exist"),
        ([], "no labelled images"),
        (["."], "one folder for each class"),
        (["cat"], "single class, 'cat'"),
        (["train", "test"], "so it has no label"),
    ],
)
def test_sources_that_cannot_work(project, folders, message):
    if folders is not None:
        project.photos.mkdir()
        project.fill(*folders, count=2)
    with pytest.raises(InvalidError, match=message):
        project.survey()


def test_too_few_or_no_readable_images(project):
    project.put("cat/a.jpg", b"one"), project.put("dog/a.jpg", b"two")
    with pytest.raises(InvalidError, match="No image .* can be read.*cat/a.jpg"):
        project.run()
    project.fill("cat", "dog", count=2)
    with pytest.raises(InvalidError, match="No image is left for validation or test"):
        project.run()


def test_the_survey_describes_the_images(project):
    for seed in range(6):
        project.put(f"{seed % 2}/{seed}.png", photo(seed, (40, 28)).convert("L").convert("RGB"))
    found = project.survey()
    assert (found.images, found.typical_short_side, found.greyscale) == (6, 28, True)
    project.fill("0")
    assert (project.survey().typical_short_side, project.survey().greyscale) == (40, False)


@pytest.mark.parametrize("pattern", [None, "([a-z]+)/"])
def test_a_key_with_a_doubled_slash_is_rejected_by_name(project, gcs, pattern):
    for seed, key in enumerate(["cat/0.png", "cat/1.png", "dog/2.png", "/cow/3.png", "/4.png"]):
        storage.write_bytes(f"{gcs.url}/photos/{key}", encoded(photo(seed)))
    project.data = {"source": f"{gcs.url}/photos", "label_pattern": pattern}
    survey = project.survey()
    assert survey.class_counts == {"cat": 2, "dog": 1}
    rows = pq.read_table(survey.table).to_pylist()
    rejected = {row["path"]: row["reason"] for row in rows if row["status"] == "rejected"}
    assert rejected == dict.fromkeys([b"/cow/3.png", b"/4.png"], bucket.DOUBLED_SLASH)
