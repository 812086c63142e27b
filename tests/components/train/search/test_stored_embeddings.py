import pathlib

import numpy as np

from components.artifacts.embeddings import EmbeddingStore
from components.io.root import Root


def held(store, ids, live=None):
    return {
        int(image): row.tolist() for part in store.read(ids, live) for image, row in zip(*part, strict=True)
    }


def test_a_store_gives_what_was_added_under_its_key_and_survives_a_torn_file(tmp_path):
    root = Root(str(tmp_path))
    store = EmbeddingStore(root, "key", "mean")
    store.add(np.array([1, 2**62]), np.array([[0.5], [1.5]]))
    [torn] = pathlib.Path(root.store()).rglob("*.npz")
    store.add(np.array([3]), np.array([[2.5]]))
    assert held(store, [2**62, 3, 4]) == {2**62: [1.5], 3: [2.5]}
    assert (
        held(EmbeddingStore(root, "other", "mean"), [3])
        == held(EmbeddingStore(root, "key", "peak"), [3])
        == {}
    )

    torn.write_bytes(torn.read_bytes()[:-40])
    assert held(store, [1, 3]) == {3: [2.5]} and torn.exists()


def test_files_of_deleted_images_go_only_when_the_live_ones_are_named(tmp_path):
    store = EmbeddingStore(Root(str(tmp_path)), "key", "mean")
    for ids in ([1, 2], [3]):
        store.add(np.array(ids), np.ones((len(ids), 1)))
    assert held(store, [], live={2}) == {}
    assert set(held(store, [1, 2, 3])) == {1, 2}

    [file] = tmp_path.rglob("*.npz")
    copy = file.with_name("backup.npz")
    copy.write_bytes(file.read_bytes())
    held(store, [], live=set())
    store.remove()
    assert list(tmp_path.rglob("*.npz")) == [copy]
