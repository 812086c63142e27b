"""The cache of embeddings, and what an embedder must offer to fill it. Any stage may use it.

A key's folder has a part for each pooling: in `mean` an image has one vector, and in `peak` one for each
patch. Each pool of unlabelled images has a part of its own. Files are only added, so a killed run keeps what
it had, and two runs never clash. Reading removes nothing: cleaning asks `dead_files` and `folders_in_use`.
"""

import errno
import hashlib
import os
import zipfile
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple, Protocol, get_args

import numpy as np

from components.artifacts import store
from components.artifacts.embedding_key import EmbeddingKey
from components.artifacts.model_card import Architecture, ModelCard, Normalisation
from components.artifacts.records import ImageReader, StoredImage
from components.artifacts.rows_by_id import RowsById
from components.config.networks import Pooling
from components.errors import EverlensError
from components.io import ownership, storage
from components.io.arrays import load_arrays, save_arrays
from components.io.root import Root

FOLDER = store.EMBEDDINGS

# For each pooling, the ids of the images that lack it.
Missing = dict[Pooling, set[int]]


class EmbeddedImages(NamedTuple):
    ids: np.ndarray
    # For each pooling, a row for each id.
    values: dict[Pooling, np.ndarray]


class Embedder(Protocol):
    """Turns images into embeddings. It loads its network only once it is given an image."""

    @property
    def key(self) -> str:
        """Returns the `name` of its `EmbeddingKey`."""

    def embed(self, images: Iterable[StoredImage], poolings: Sequence[Pooling]) -> Iterator[EmbeddedImages]:
        """Yields some hundred images at a time. Each lot is stored at once, so a killed run loses one."""


def embedding_key(
    architecture: Architecture, normalisation: Normalisation, weights: str, stored_size: int
) -> EmbeddingKey:
    return EmbeddingKey(
        network=architecture.name,
        weights=weights,
        image_size=architecture.image_size,
        channels=architecture.channels,
        view=architecture.view,
        crop_fraction=float(architecture.crop_fraction),
        aspect=float(architecture.aspect),
        mean=tuple(normalisation.mean),
        deviation=tuple(normalisation.deviation),
        stored_size=stored_size,
    )


def _is_among(ids: np.ndarray, wanted: Collection[int]) -> np.ndarray:
    return np.array([image_id in wanted for image_id in ids.tolist()], bool)


class EmbeddingCache:
    def __init__(self, root: Root, pool: str | None = None) -> None:
        """`pool` is a folder of unlabelled images, whose `mean` embeddings are kept apart from the data's."""
        self._root = root
        self._pool = pool

    def _folder(self, key: str, pooling: Pooling) -> str:
        if self._pool is None:
            return self._root.store(FOLDER, key, pooling)
        assert pooling == "mean"
        digest = hashlib.sha256(os.fsencode(self._pool)).hexdigest()[:16]
        return self._root.store(FOLDER, key, f"pool-{digest}")

    def _files(self, key: str, pooling: Pooling) -> list[str]:
        folder = self._folder(key, pooling)
        names = [name for name in storage.list_names(folder) if store.is_new_name(name, ".npz")]
        return [storage.join(folder, name) for name in names]

    def read(self, key: str, pooling: Pooling, ids: Iterable[int]) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Yields the ids that are stored and their embeddings, a file at a time. A damaged file has none.

        Of a file that holds none of the ids, only its ids are read.
        """
        wanted = set(ids)
        if not wanted:
            return
        files = self._files(key, pooling)
        for location, held in zip(files, storage.for_each(_ids_in, files), strict=True):
            is_wanted = _is_among(held, wanted)
            if not is_wanted.any():
                continue
            try:
                values = load_arrays(location)["features"]
            except (FileNotFoundError, ValueError, KeyError):
                continue
            yield held[is_wanted], values[is_wanted]

    def add(
        self, embedder: Embedder, images: Iterable[StoredImage], missing: Mapping[Pooling, Collection[int]]
    ) -> Iterator[tuple[Pooling, np.ndarray, np.ndarray]]:
        """Embeds the images and stores what is missing. Yields each file's pooling, ids and embeddings."""
        for embedded in embedder.embed(images, list(missing)):
            for pooling, missing_ids in missing.items():
                is_new = _is_among(embedded.ids, missing_ids)
                if not is_new.any():
                    continue
                ids = embedded.ids[is_new]
                values = embedded.values[pooling][is_new].astype(np.float16, copy=False)
                location = storage.join(self._folder(embedder.key, pooling), f"{store.new_name()}.npz")
                save_arrays(location, {"ids": ids, "features": values})
                yield pooling, ids, values

    def get_readable(
        self,
        embedder: Embedder,
        ids: np.ndarray,
        read_images: ImageReader,
        poolings: Sequence[Pooling] = ("mean",),
        *,
        also_store: Iterable[int] = (),
        embed_elsewhere: Callable[[Missing], bool] | None = None,
    ) -> EmbeddedImages:
        """Reads what is stored, computes the rest and adds it. Leaves out what `read_images` does not give.

        `ids` are distinct. `mean` is always among the poolings, since all stages but the head go by it.
        `embed_elsewhere` may have the missing embeddings stored by other means, and returns whether it did.
        """
        rows: dict[Pooling, RowsById] = {
            pooling: RowsById(ids, np.float16) for pooling in ("mean", *poolings)
        }
        wanted = {*ids.tolist(), *also_store}
        missing: Missing = {pooling: set(wanted) for pooling in rows}

        def take(pooling: Pooling, new_ids: np.ndarray, values: np.ndarray) -> None:
            rows[pooling].fill(new_ids, values)
            missing[pooling].difference_update(new_ids.tolist())

        def take_stored() -> None:
            for pooling in rows:
                for stored_ids, values in self.read(embedder.key, pooling, missing[pooling]):
                    take(pooling, stored_ids, values)

        take_stored()
        if embed_elsewhere and any(missing.values()) and embed_elsewhere(missing):
            take_stored()
        if any(missing.values()):
            images = read_images(set().union(*missing.values()))
            for pooling, new_ids, values in self.add(embedder, images, missing):
                take(pooling, new_ids, values)
        is_known = np.logical_and.reduce([part.is_filled for part in rows.values()])
        by_pooling = {pooling: part.finish(is_known) for pooling, part in rows.items()}
        return EmbeddedImages(ids[is_known], by_pooling)

    def get(
        self,
        embedder: Embedder,
        ids: np.ndarray,
        read_images: ImageReader,
        poolings: Sequence[Pooling] = ("mean",),
        *,
        also_store: Iterable[int] = (),
        embed_elsewhere: Callable[[Missing], bool] | None = None,
    ) -> dict[Pooling, np.ndarray]:
        """Returns for each pooling a row for each id, as `get_readable` does, or raises EverlensError."""
        embedded = self.get_readable(
            embedder, ids, read_images, poolings, also_store=also_store, embed_elsewhere=embed_elsewhere
        )
        lost = len(ids) - len(embedded.ids)
        if lost:
            raise EverlensError(f"The records lack {lost:,} images. Delete the root's store/, and run again.")
        return embedded.values

    def dead_files(self, key: str, pooling: Pooling, live_ids: Collection[int]) -> list[str]:
        """Returns the files that hold none of these images."""
        files = self._files(key, pooling)
        held = storage.for_each(_ids_in, files)
        return [file for file, ids in zip(files, held, strict=True) if not _is_among(ids, live_ids).any()]

    def remove(self, key: str, pooling: Pooling) -> None:
        ownership.remove(self._folder(key, pooling))


def _ids_in(location: str) -> np.ndarray:
    """Returns a file's ids without reading its embeddings. A file that is torn or gone has none."""
    try:
        with storage.open_binary(location) as file, np.load(file) as archive:
            return archive["ids"]
    except (FileNotFoundError, ValueError, KeyError, EOFError, RuntimeError, zipfile.BadZipFile):
        return np.zeros(0, np.int64)
    except OSError as error:
        # A damaged header can lead to a place before the file's start.
        if error.errno != errno.EINVAL:
            raise
        return np.zeros(0, np.int64)


def dead_files(root: Root, key: str) -> list[str]:
    """Returns the files of the data's embeddings under this key that hold no image of the latest records."""
    # It loads Arrow, which `import everlens` must not.
    from components.artifacts.record_index import ids_in_use

    live_ids = ids_in_use(root)
    if live_ids is None:
        return []
    cache = EmbeddingCache(root)
    files = []
    for pooling in get_args(Pooling):
        files += cache.dead_files(key, pooling, live_ids)
    return files


def note_labelling_key(root: Root, key: str) -> None:
    """Records which key `suggest` and `review` use, so that cleaning keeps its embeddings."""
    storage.write_bytes(root.store(store.LABELLING_KEY_FILE), key.encode())


def folders_in_use(root: Root, served: ModelCard | None) -> list[str]:
    """Returns the served model's folder and labelling's. Until one is served, a search may need any."""
    if served is None:
        return [root.store(FOLDER)]
    keys = []
    if served.is_frozen:
        keys.append(served.embeddings)
    note = root.store(store.LABELLING_KEY_FILE)
    if storage.exists(note):
        keys.append(os.fsdecode(storage.read_bytes(note)))
    # A crash may leave the note empty.
    return [root.store(FOLDER, key) for key in keys if key]
