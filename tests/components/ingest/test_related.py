import collections
import csv
import dataclasses
import itertools
import math
import pathlib
import shutil

import numpy as np
import pytest
from PIL import Image, ImageOps

from benchmarks import variations
from benchmarks.grouping import groups_of_one_thing
from components.artifacts import catalog, store
from components.artifacts.dataset import Dataset
from components.errors import InvalidError
from components.images import edge_embeddings
from components.ingest import outputs
from components.ingest.splits import candidates, neighbours, related, repeated_shots
from components.ingest.splits.linking import NO_PAIRS
from components.io import block_cache
from components.io.block_cache import BlockCache
from components.sources import idx
from tests.support.older_roots import store_as
from tests.support.project import encoded
from tests.support.shots import add_shots, search_input, spread, textured


def group_sizes(run):
    return collections.Counter(row["cluster"] for row in run.files.values()).values()


def put_all(project, shots):
    """Adds the images as BMP files, which are quick to write. Returns each path's part."""
    parts = {}
    for number, (part, image) in enumerate(shots):
        path = f"{'ab'[part % 2]}/{number}.bmp"
        project.put(path, encoded(image, "BMP"))
        parts[path] = part
    return parts


def as_the_first_release_left_it(project):
    """Returns a run whose splits ignore related images, and leaves a ledger that knows nothing of them."""
    project.data["group_related"] = False
    run = project.run()
    del project.data["group_related"]
    store_as(project, "first")
    return run


@pytest.mark.parametrize("changes", [{}, {"turn": True}, {"tilt": 4}], ids=str)
def test_the_shots_of_a_part_are_one_group_in_one_split(project, changes):
    parts = add_shots(project, range(30), range(4), **changes)
    run = project.run()
    assert list(group_sizes(run)) == [4] * 30
    assert all(len(values) == 1 for field in ("cluster", "split") for values in spread(run, parts, field))


def test_grouping_can_be_turned_off(project):
    project.data["group_related"] = False
    parts = add_shots(project, range(30), range(4), turn=True)
    assert sum(len(splits) > 1 for splits in spread(project.run(), parts, "split")) > 10


def test_later_shots_follow_their_part_even_after_it_was_deleted(project):
    parts = add_shots(project, range(100), [0])
    first = project.run()
    shutil.rmtree(project.photos / "a")
    later = add_shots(project, range(100), [1], turn=True)
    run = project.run()
    assert [run.files[path]["split"] for path in later] == [first.files[path]["split"] for path in parts]
    assert not run.ingested.account.retired


def test_a_long_run_of_frames_is_one_group(project):
    photos = [textured(15 * video) for video in range(21)]
    frames = list(variations.videos(photos, np.random.default_rng(0), step=1))[1::2]
    parts = put_all(project, frames)
    run = project.run()
    assert list(group_sizes(run)) == [30] * 21
    assert all(len(splits) == 1 for splits in spread(run, parts, "split"))


@pytest.mark.parametrize("batches", [1, 4])
def test_different_parts_under_a_fixed_camera_are_not_chained(project, batches):
    shots = list(variations.fixed_camera([textured(seed) for seed in range(240)], np.random.default_rng(0)))
    for batch in range(1, batches + 1):
        put_all(project, shots[: batch * len(shots) // batches])
        run = project.run()
    assert max(group_sizes(run)) <= 2 and len(group_sizes(run)) > 0.97 * len(shots)


def test_second_frames_in_which_nothing_moved_count_as_repeated_shots(project, real_data, monkeypatch):
    # The spectra would find these shots too, and hide a fault in the search by thumbnails.
    monkeypatch.setattr(repeated_shots, "search", lambda *_, **__: NO_PAIRS)
    files = sorted(real_data.glob("flowers/*/*.jpg"))
    rng = np.random.default_rng(0)
    photos = [Image.open(files[row]).convert("L") for row in rng.permutation(len(files))[:600]]
    shots = list(variations.fixed_camera(photos, rng, shots=2))
    for part, first in shots[::2]:
        if part % 5:
            noisy = np.asarray(first) + rng.normal(0, 2, first.size)
            shots[2 * part + 1] = part, Image.fromarray(noisy.clip(0, 255).astype(np.uint8))
    parts = put_all(project, shots)
    scattered = sum(len(groups) > 1 for groups in spread(project.run(), parts, "cluster"))
    assert scattered <= 0.03 * len(photos)


@pytest.mark.parametrize(("copied_later", "mirrored"), [(False, 0), (True, 0), (True, 2)])
def test_saving_every_image_again_does_not_group_unrelated_ones(project, real_data, copied_later, mirrored):
    digits = idx.read_images(str(real_data / "mnist/t10k-images-idx3-ubyte.gz"))
    images = [Image.frombytes("L", *digit) for digit in itertools.islice(digits, 600)]
    put_all(project, enumerate(images))
    if copied_later:
        project.run()
    for number, image in enumerate(images):
        project.put(f"{'ab'[number % 2]}/{number}.jpg", encoded(image, "JPEG", quality=95))
    for number, image in enumerate(images[:mirrored]):
        project.put(f"{'ab'[number % 2]}/mirrored-{number}.png", ImageOps.mirror(image))
    run = project.run()
    assert sum(size == 2 for size in group_sizes(run)) >= 0.99 * len(images)
    assert not run.ingested.account.retired


def test_a_class_that_is_shots_of_one_part_stops(project):
    add_shots(project, range(0, 200, 2), [0])
    add_shots(project, [1], range(20))
    with pytest.raises(InvalidError, match="20 images look like .* one object.*leaves 'b' out of a split"):
        project.run()


def test_a_test_image_that_the_source_gives_is_not_scored_if_its_part_is_trained_on(project):
    add_shots(project, range(80), [0], "train/{label}/{part}.png")
    leaked = add_shots(project, range(10), [1], "test/{label}/{part}.png")
    clean = add_shots(project, range(80, 100), [0], "test/{label}/{part}.png")
    run = project.run()
    assert set(run.paths(split="test")) == set(clean)
    assert f"training images: {len(leaked)}." in run.warnings


def test_an_older_ledger_retires_the_leaked_test_images_once_and_moves_no_other(project):
    parts = add_shots(project, range(20), range(3)) | add_shots(project, range(20, 160), [0])
    old = as_the_first_release_left_it(project)
    learnt = {parts[path] for path, row in old.files.items() if row["split"] != "test"}
    leaked = {path for path in old.paths(split="test") if parts[path] in learnt}
    run = project.run()
    assert leaked and set(run.paths(status="ignored")) == leaked and not run.stops
    assert all(run.files[path]["split"] == old.files[path]["split"] for path in parts.keys() - leaked)
    assert run.dataset.changes.retired_from_test == len(leaked)
    assert "lower than earlier runs reported" in run.warnings and "validation accuracy" in run.warnings
    again = project.run()
    assert again.files == run.files and not again.warnings


def test_an_older_ledger_whose_whole_test_set_leaks_stops_and_gives_a_way_out(project):
    parts = add_shots(project, range(20), range(6))
    as_the_first_release_left_it(project)
    with pytest.raises(InvalidError, match="No image is left for test.*Add new, unrelated images.*new root"):
        project.run()

    fresh = add_shots(project, range(20, 40), range(2))
    assert "new root" in project.run(accept=True).stops["test-set-retired"]
    tested = set(project.run().paths(split="test"))
    assert tested and tested <= fresh.keys()

    shutil.rmtree(project.root.state())
    assert all(len(splits) == 1 for splits in spread(project.run(), parts | fresh, "split"))


def test_an_older_ledger_says_which_images_it_cannot_check_against(project):
    add_shots(project, range(40), [0])
    for path in as_the_first_release_left_it(project).paths(split="train")[:3]:
        (project.photos / path).unlink()
    shutil.rmtree(project.root.store())
    assert "were looked for: 3." in project.run(accept=True).warnings
    assert not project.run().warnings


def test_a_search_is_kept_until_something_changes(project, monkeypatch):
    add_shots(project, range(30), range(3))
    searches = []
    search = related.search
    monkeypatch.setattr(related, "search", lambda *given: searches.append(1) or search(*given))

    def unaccepted_run():
        files = project.run().files
        shutil.rmtree(project.root.state())
        return files

    first = unaccepted_run()
    assert unaccepted_run() == first and len(searches) == 1
    pathlib.Path(project.root.store(store.TIES_FILE)).write_bytes(b"torn")
    assert unaccepted_run() == first and len(searches) == 2
    project.data["group_pattern"] = r"part\d"
    assert unaccepted_run() != first


def test_the_catalog_names_each_test_images_nearest_training_image(project, tmp_path):
    project.data["group_related"] = False
    parts = add_shots(project, range(40), [0], "train/{label}/{part}.png")
    parts |= add_shots(project, range(30, 50), [1], "test/{label}/{part}.png", turn=True)
    parts |= add_shots(project, [0, 1, 50, 51], [1], "val/{label}/{part}.png")
    run = project.run()
    outputs.write_examples(run.ingested, run.dataset, str(tmp_path / "examples"))
    dataset = Dataset.from_artifact(str(tmp_path / "examples"))
    part_of = {row["id"]: parts[path] for path, row in run.files.items()}
    training = {entry.id: entry for entry in catalog.examples(dataset, "train")}
    tested = list(catalog.examples(dataset, "test"))
    assert len(tested) == 20
    for entry in tested:
        is_seen = part_of[entry.id] < 40
        assert entry.nearest_training in training and entry.cluster == str(entry.id)
        assert (part_of[entry.nearest_training] == part_of[entry.id]) == is_seen == (entry.similarity > 0.6)
    assert all(entry.nearest_training == -1 and math.isnan(entry.similarity) for entry in training.values())


def test_the_shortcuts_for_large_data_still_find_the_relatives(monkeypatch):
    monkeypatch.setattr(neighbours, "_EXACT_UP_TO", 100)
    monkeypatch.setattr(neighbours, "_CELL_SIZE", 100)
    monkeypatch.setattr(candidates, "_MANY_QUERIES", 100)
    monkeypatch.setattr(related, "_FIRST_ROUND", 100)
    rng = np.random.default_rng(0)
    photos = [textured(seed) for seed in range(1200)]
    photos += [variations.shot(photo, rng, zoom=0.08, turn=True) for photo in photos[:150]]
    images = search_input(photos)
    rows = np.arange(len(photos))
    first = related.search(images, rows, rows)
    second = related.search(images, rows, rows)
    assert np.array_equal(first.pairs, second.pairs)
    assert (np.ptp(first.pairs, axis=1) == 1200).all() and len(first.pairs) > 135
    assert first.passed_over > 400


def test_a_later_search_embeds_and_places_only_the_newest_images_and_finds_the_same(monkeypatch, tmp_path):
    monkeypatch.setattr(neighbours, "_EXACT_UP_TO", 100)
    monkeypatch.setattr(neighbours, "_CELL_SIZE", 50)
    monkeypatch.setattr(block_cache, "ROWS_A_BLOCK", 100)
    monkeypatch.setattr(edge_embeddings, "ROWS_A_BLOCK", 100)
    photos = [textured(seed) for seed in range(420)]
    rng = np.random.default_rng(0)
    photos += [variations.shot(photo, rng, zoom=0.08, turn=True) for photo in photos[:30]]
    rows = np.arange(len(photos))
    cache = BlockCache(str(tmp_path))
    related.search(dataclasses.replace(search_input(photos[:420]), cache=cache), rows[:420], rows[:420])
    kept = {file: file.stat().st_mtime_ns for file in tmp_path.rglob("*.npz")}

    images = search_input(photos)
    found = related.search(dataclasses.replace(images, cache=cache), rows[420:], rows)
    assert len(kept) == 8 and kept == {file: file.stat().st_mtime_ns for file in tmp_path.rglob("*.npz")}
    assert len(found.pairs) > 25 and np.array_equal(
        found.pairs, related.search(images, rows[420:], rows).pairs
    )


def test_twins_are_found_in_a_late_batch_that_looks_unlike_all_before_it():
    rng = np.random.default_rng(0)
    old = rng.normal(0, 10, (32_768, 16))
    originals = rng.normal(10, 4, (8000, 16))
    vectors = np.concatenate(
        [old, originals, originals + rng.normal(0, 0.02, originals.shape)], dtype="float32"
    )
    index = neighbours.Neighbours(vectors, np.arange(len(vectors)), 128_000, block_cache.NO_CACHE)
    asked = len(old) + np.arange(0, 8000, 20)
    _, found = index.nearest(vectors[asked], 2)
    assert (found == asked[:, None] + 8000).any(axis=1).mean() > 0.99


def test_real_tiles_are_grouped_by_part(project, real_data):
    parts = {}
    with open(real_data / "tiles-by-part.csv", newline="") as file:
        rows = list(csv.DictReader(file))
    for number, row in enumerate(rows):
        path = f"{row['label']}/{number}.jpg"
        project.put(path, (real_data / row["path"]).read_bytes())
        parts[path] = row["group"]
    run = project.run()
    assert max(group_sizes(run)) <= 0.05 * len(parts)
    # Each tile was shot once at each exposure, so a group of that file in which one repeats holds two tiles.
    tiles = groups_of_one_thing(rows, r"exp\d")
    groups = collections.defaultdict(set)
    for path in run.paths(status="used"):
        groups[parts[path]].add(run.files[path]["cluster"])
    assert len(tiles) > 200
    assert np.mean([len(groups[tile]) > 1 for tile in tiles]) <= 0.02
