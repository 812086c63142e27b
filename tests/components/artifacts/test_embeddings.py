import dataclasses
import pathlib

import numpy as np
import pytest

from components.artifacts import embeddings, plan
from components.artifacts.embeddings import EmbeddedImages, EmbeddingCache, embedding_key
from components.artifacts.model_card import Architecture, Normalisation
from components.artifacts.records import StoredImage
from components.errors import EverlensError
from components.io.root import Root
from components.train.fit.recipe import Hardware
from components.train.search.embedder import BackboneEmbedder, BackboneWeights
from tests.support.made_up import card

ARCHITECTURE = Architecture(name="convnext_tiny", image_size=160)
NORMALISATION = Normalisation(mean=[1, 2, 3], deviation=[4, 5, 6])


class Remainders:
    """An embedder whose values tell which image and pooling they are of. Each file holds two images."""

    def __init__(self, key="key"):
        self.key = key
        self.embedded = []

    def embed(self, images, poolings):
        ids = np.array([image.id for image in images], np.int64)
        self.embedded += ids.tolist()
        for start in range(0, len(ids), 2):
            lot = ids[start : start + 2]
            values = {"mean": lot[:, None] % 100, "peak": -lot[:, None, None] % 100}
            yield EmbeddedImages(lot, {pooling: values[pooling] for pooling in poolings})


def read_images(ids):
    """The image 13 cannot be read."""
    return [StoredImage(image_id, "", b"") for image_id in sorted(ids - {13})]


@pytest.fixture
def cache(tmp_path):
    return EmbeddingCache(Root(str(tmp_path)))


def get(cache, embedder, ids, *poolings, **options):
    values = cache.get(embedder, np.array(ids), read_images, poolings, **options)
    return {pooling: rows.ravel().tolist() for pooling, rows in values.items()}


def files_in(folder):
    return sorted(map(str, pathlib.Path(folder).rglob("*.npz")))


def test_each_image_is_embedded_once_and_rows_follow_the_ids(cache):
    embedder = Remainders()
    assert get(cache, embedder, [3, 2**62, 1], also_store=[7]) == {"mean": [3, 4, 1]}
    assert get(cache, embedder, [7, 5, 2**62]) == {"mean": [7, 5, 4]}
    assert embedder.embedded == [1, 3, 7, 2**62, 5]

    assert get(cache, embedder, [9, 1], "peak") == {"mean": [9, 1], "peak": [91, 99]}
    assert sorted(np.concatenate([ids for ids, _ in cache.read("key", "mean", [1, 9])])) == [1, 9]
    other = Remainders("other")
    get(cache, other, [1])
    assert other.embedded == [1]


def test_only_the_files_that_hold_the_ids_are_loaded(cache, monkeypatch):
    get(cache, Remainders(), list(range(1, 11)))
    loaded = []
    load = embeddings.load_arrays
    monkeypatch.setattr(embeddings, "load_arrays", lambda location: loaded.append(location) or load(location))
    assert get(cache, Remainders(), [4, 3]) == {"mean": [4, 3]}
    assert len(loaded) == 1


def test_no_flipped_bit_stops_a_reader_or_gives_other_values(cache, tmp_path):
    get(cache, Remainders(), [1, 2])
    [file] = tmp_path.rglob("*.npz")
    content = file.read_bytes()
    for place in range(len(content)):
        file.write_bytes(content[:place] + bytes([content[place] ^ 0x80]) + content[place + 1 :])
        read = [values.ravel().tolist() for _, values in cache.read("key", "mean", [1, 2])]
        assert read in ([], [[1, 2]])


def test_what_was_embedded_elsewhere_is_read_and_the_rest_is_made_here(cache):
    worker = Remainders()
    embedder = Remainders()

    def embed_elsewhere(missing):
        assert missing == {"mean": {1, 2}}
        return bool(list(cache.add(worker, read_images({1}), missing)))

    assert get(cache, embedder, [2, 1], embed_elsewhere=embed_elsewhere) == {"mean": [2, 1]}
    assert (worker.embedded, embedder.embedded) == ([1], [2])


def test_an_image_that_cannot_be_read_is_an_error_but_for_a_pool(cache, tmp_path):
    with pytest.raises(EverlensError, match="lack 1 images"):
        get(cache, Remainders(), [14, 13, 12])
    embedder = Remainders()
    pool = EmbeddingCache(Root(str(tmp_path)), pool="folder")
    embedded = pool.get_readable(embedder, np.array([14, 13, 12]), read_images)
    assert embedded.ids.tolist() == embedded.values["mean"].ravel().tolist() == [14, 12]
    assert embedder.embedded == [12, 14]


def test_a_torn_file_is_passed_over_and_reading_removes_nothing(cache, tmp_path):
    get(cache, Remainders(), [1, 2])
    [torn] = files_in(tmp_path)
    get(cache, Remainders(), [3])
    pathlib.Path(torn).write_bytes(pathlib.Path(torn).read_bytes()[:-40])
    before = files_in(tmp_path)
    embedder = Remainders()
    assert get(cache, embedder, [1]) == {"mean": [1]} and embedder.embedded == [1]
    assert set(before) < set(files_in(tmp_path))
    assert cache.dead_files("key", "mean", {1, 2, 3}) == [torn]


def test_removing_a_part_leaves_the_owners_files(cache, tmp_path):
    get(cache, Remainders(), [1], "peak")
    [file] = tmp_path.rglob("peak/*.npz")
    copy = file.with_name("backup.npz")
    copy.write_bytes(file.read_bytes())
    assert cache.dead_files("key", "peak", ()) == [str(file)]
    cache.remove("key", "peak")
    assert list(tmp_path.rglob("peak/*")) == [copy] and list(tmp_path.rglob("mean/*"))


def test_a_file_is_dead_once_the_index_shows_that_all_of_its_images_have_gone(project):
    project.fill("a", "b", count=15)
    run = project.run()
    gone, kept = (run.files[path]["id"] for path in run.paths(status="used")[:2])
    cache = EmbeddingCache(project.root)
    get(cache, Remainders(), [gone])
    dead = files_in(project.root.store(embeddings.FOLDER))
    get(cache, Remainders(), [kept, 5])
    get(EmbeddingCache(project.root, pool="folder"), Remainders(), [5])
    pathlib.Path(project.root.store(embeddings.FOLDER, "notes.txt")).write_text("mine")
    assert embeddings.dead_files(project.root, "key") == []
    (project.photos / run.paths(id=gone)[0]).unlink()
    project.run()
    assert embeddings.dead_files(project.root, "key") == dead
    pathlib.Path(project.root.store("places.parquet")).unlink()
    assert embeddings.dead_files(project.root, "key") == []


def test_the_folders_in_use_are_the_served_heads_and_labellings(tmp_path):
    root = Root(str(tmp_path))
    folder = root.store(embeddings.FOLDER)
    assert embeddings.folders_in_use(root, None) == [folder]
    assert embeddings.folders_in_use(root, card("ab", method="scratch")) == []
    embeddings.note_labelling_key(root, "labelling")
    head = card("ab", method="head", embeddings="head")
    assert embeddings.folders_in_use(root, head) == [f"{folder}/head", f"{folder}/labelling"]


def key_of(architecture=ARCHITECTURE, normalisation=NORMALISATION, weights="digest", stored_size=256):
    weights = BackboneWeights("file", weights)
    return BackboneEmbedder(architecture, normalisation, weights, stored_size, Hardware()).key


def test_a_new_field_or_a_new_way_of_training_voids_no_embedding(monkeypatch):
    class Later(Architecture):
        task: str = "tags"

    monkeypatch.setattr(plan, "TRAINING_VERSION", plan.TRAINING_VERSION + 1)
    assert key_of(Later(**dict(ARCHITECTURE))) == key_of(ARCHITECTURE.pooled("peak")) == key_of()
    # Cards hold it, so it may change only with EMBEDDING_VERSION.
    assert key_of() == "convnext_tiny-160-ddb3c4583617cbae"


def test_all_that_an_embedding_depends_on_changes_its_key():
    changes = {
        "name": "dinov2_small",
        "image_size": 128,
        "channels": 1,
        "view": "whole",
        "crop_fraction": 0.9,
        "aspect": 2.0,
    }
    # A new field belongs either in `EmbeddingKey` and above, or beside `pooling`.
    assert set(Architecture.model_fields) == {*changes, "pooling"}
    key = embedding_key(ARCHITECTURE, NORMALISATION, "digest", 256)
    keys = [
        key_of(),
        *(key_of(ARCHITECTURE.model_copy(update={name: value})) for name, value in changes.items()),
        key_of(normalisation=NORMALISATION.model_copy(update={"mean": [1, 2, 4]})),
        key_of(normalisation=NORMALISATION.model_copy(update={"deviation": [4, 5, 7]})),
        key_of(weights="other"),
        key_of(weights=""),
        key_of(stored_size=448),
        dataclasses.replace(key, version=key.version + 1).name,
    ]
    digests = {name.rpartition("-")[2] for name in keys}
    assert len(digests) == len(keys) and key.name == keys[0]
