"""Stored embeddings, by image and by all else that they depend on. Any stage may read them or add more."""

import hashlib
from collections.abc import Iterable, Iterator, Set

import numpy as np

from components.artifacts import store
from components.artifacts.model_card import Architecture, Normalisation
from components.io import ownership, storage
from components.io.arrays import load_arrays, save_arrays
from components.io.root import Root


def embedding_key(
    shown: Architecture, weights: str, normalisation: Normalisation, stored_size: int, training_version: int
) -> str:
    """Precision is left out: embeddings in bfloat16 and in float32 serve the same head."""
    parts = (shown.framing(), weights, normalisation, stored_size, training_version)
    return f"{shown.name}-{shown.image_size}-{hashlib.sha256(repr(parts).encode()).hexdigest()[:16]}"


class EmbeddingStore:
    """`key` stands for the backbone, its weights and the picture that it is shown, as in a model's card.

    In the `part` called `mean` an image has one vector, and in `peak` one for each patch. Each pool of
    unlabelled images has a part of its own.
    """

    def __init__(self, root: Root, key: str, part: str) -> None:
        self._folder = root.store(store.EMBEDDINGS, key, part)

    def add(self, ids: np.ndarray, features: np.ndarray) -> None:
        """Each call writes a file of its own, so a killed run keeps what it had, and two runs never clash."""
        location = storage.join(self._folder, f"{store.new_name()}.npz")
        save_arrays(location, {"ids": ids, "features": features.astype(np.float16, copy=False)})

    def read(
        self, ids: Iterable[int], live: Set[int] | None = None
    ) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Ids and features, a file at a time. A damaged file holds nothing.

        With `live`, the files that hold none of those images are removed.
        """
        wanted = set(ids)
        for name in storage.list_names(self._folder):
            location = storage.join(self._folder, name)
            if not store.is_new_name(name, ".npz"):
                continue
            try:
                arrays = load_arrays(location)
            except FileNotFoundError:
                continue
            except ValueError:
                arrays = {"ids": np.zeros(0, np.int64)}
            held = arrays["ids"].tolist()
            if live is not None and live.isdisjoint(held):
                ownership.remove(location)
            elif rows := [row for row, image in enumerate(held) if image in wanted]:
                yield arrays["ids"][rows], arrays["features"][rows]

    def remove(self) -> None:
        ownership.remove(self._folder)
