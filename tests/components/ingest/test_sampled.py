"""Where the images go that were drawn at random."""

import shutil

import numpy as np
import pytest

from components.artifacts import sampled, suggested
from components.artifacts.sampled import DrawnImage
from components.artifacts.task import SINGLE
from components.images import appearance
from components.sources import page_labels
from tests import support
from tests.support.project import encoded, photo

TASKS = {"single": {}, "multi": {"task": "multi"}, "anomaly": {"normal": "cat"}}


def ids_of(project, paths):
    return [appearance.of_file((project.photos / path).read_bytes(), 256, None, None).id for path in paths]


def draw(project, paths):
    sampled.record(project.root, [DrawnImage(id=image, name="", turn=0) for image in ids_of(project, paths)])


def splits(run, paths):
    return {run.files[path]["split"] for path in paths}


@pytest.mark.parametrize("task", TASKS)
def test_random_images_are_tested_on_and_picks_are_not(project, task):
    project.data |= TASKS[task]
    project.fill("cat", "dog", count=30)
    project.run()
    picks = project.fill("cat", "dog", count=8)
    drawn = project.fill("cat", "dog", count=6)
    suggested.record(project.root, ids_of(project, picks))
    draw(project, drawn)
    run = project.run()
    assert splits(run, drawn) == {"test"} and "test" not in splits(run, picks)


def test_none_is_tested_on_that_was_picked_or_shares_a_group_with_a_pick_or_with_training(project):
    project.data["group_pattern"] = r"(part\d)"
    project.fill("cat", "dog", count=30)
    for number in range(4):
        project.put(f"cat/part0-{number}.png", photo(900 + number))
    suggested.record(project.root, ids_of(project, ["cat/part0-0.png"]))
    project.run()
    names = [
        "cat/part0-new.png",
        "cat/part1-drawn.png",
        "cat/part1-picked.png",
        "cat/both.png",
        "cat/free.png",
    ]
    for number, name in enumerate(names):
        project.put(name, photo(950 + number))
    suggested.record(project.root, ids_of(project, names[2:4]))
    draw(project, [*names[:2], *names[3:]])
    run = project.run()
    assert [run.files[name]["split"] for name in names] == ["train"] * 4 + ["test"]


def test_a_class_that_only_random_images_have_can_be_learnt(project):
    project.fill("cat", "dog", count=30)
    project.run()
    drawn = project.fill("bird", count=2)
    draw(project, drawn)
    run = project.run()
    assert splits(run, drawn) == {"train"} and not run.stops


CAT = 0
DOG = 2


def add_bands(project, folder, band, count, *, picked=False):
    random = np.random.default_rng([band, count, picked])
    paths = [f"{folder}/{band}-{count}-{number}.png" for number in range(count)]
    for path in paths:
        project.put(path, support.draw(band, random))
    suggested.record(project.root, ids_of(project, paths) if picked else [])


@pytest.mark.parametrize(
    ("band", "picked", "stops"), [(DOG, True, False), (DOG, False, True), (CAT, True, True)]
)
def test_picks_may_fill_up_a_rare_class_if_the_model_sees_it_in_them(project, band, picked, stops):
    add_bands(project, "cat", CAT, 50)
    add_bands(project, "dog", DOG, 12)
    project.run()
    add_bands(project, "dog", band, 40, picked=picked)
    assert ("class-mix-shifted" in project.run().stops) == stops


def test_picks_that_keep_the_mix_stop_nothing(project):
    add_bands(project, "cat", CAT, 30)
    add_bands(project, "dog", DOG, 10)
    project.run()
    add_bands(project, "cat", CAT, 90)
    add_bands(project, "dog", DOG, 30, picked=True)
    assert not project.run().stops


def test_labels_from_the_page_need_no_key_and_move_with_the_project(project, tmp_path, tmp_path_factory):
    project.fill("cat", "dog", count=10)
    (tmp_path / "new.png").write_bytes(encoded(photo(99)))
    table = f"{page_labels.folder_in(project.root.location)}/20260101-000000-abcdef-picks.csv"
    (tmp_path / "root/page-labels").mkdir(parents=True)
    with open(table, "wb") as file:
        file.write(page_labels.table_bytes(table, [(str(tmp_path / "new.png"), "dog")], SINGLE))
    assert project.run().files[str(tmp_path / "new.png")]["label"] == "dog"

    moved = tmp_path_factory.mktemp("moved") / "project"
    shutil.move(tmp_path, moved)
    elsewhere = type(project)(moved / "photos", moved / "root")
    run = elsewhere.run()
    assert run.files[str(moved / "new.png")]["label"] == "dog" and not run.stops

    shutil.rmtree(moved / "root/page-labels")
    assert "the file is gone" in elsewhere.run().stops["labels-vanished"]
