"""Each picture's miniatures, by which copies and related images are found, in files that never change.

They are nine tenths of what is known about a picture. So they lie apart from the tables that a run rewrites,
are read only when they are needed, and are never in memory all at once.
"""

import dataclasses
import os
import tempfile
from collections.abc import Callable, Iterator, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from components.artifacts.rows_by_id import RowsById
from components.errors import EverlensError
from components.images.appearance import SKETCH_SIZE, Appearance
from components.images.spectrum import SPECTRUM_BYTES
from components.images.thumbnails import THUMBNAIL_SIZE
from components.io import storage, tables
from components.io.wording import counted

_SHAPES = {
    "sketch": (SKETCH_SIZE**2,),
    "thumbnail": (THUMBNAIL_SIZE, THUMBNAIL_SIZE),
    # All zeros for a picture that is too small or too plain to have one.
    "spectrum": (SPECTRUM_BYTES,),
}
NAMES = tuple(_SHAPES)
SCHEMA = pa.schema(
    {"id": pa.int64(), **{name: pa.binary(int(np.prod(shape))) for name, shape in _SHAPES.items()}}
)
_ROWS_A_GROUP = 8192


def table_of(images: Sequence[Appearance]) -> pa.Table:
    return pa.table({name: [getattr(image, name) for image in images] for name in SCHEMA.names}, SCHEMA)


@dataclasses.dataclass(frozen=True)
class MiniatureFile:
    location: str
    # Returns the error to raise, given the location and what is wrong.
    unreadable: Callable[[str, str], EverlensError]
    # The ids to take from it, if not all.
    only: np.ndarray | None = None

    def parts(self, names: Sequence[str]) -> Iterator[pa.Table]:
        try:
            with storage.open_binary(self.location) as file:
                stored = pq.ParquetFile(file, page_checksum_verification=True)
                # No checksum covers the file's footer.
                if not stored.schema_arrow.equals(SCHEMA):
                    raise ValueError("it has other columns")
                for group in range(stored.num_row_groups):
                    part = stored.read_row_group(group, ["id", *names], use_threads=False)
                    if self.only is not None:
                        part = tables.where(part, np.isin(tables.column(part, "id"), self.only))
                    yield part.select(["id", *names])
        except FileNotFoundError as error:
            raise self.unreadable(self.location, "is missing") from error
        except (OSError, ValueError, KeyError, pa.ArrowException) as error:
            raise self.unreadable(self.location, f"cannot be read ({error})") from error


@dataclasses.dataclass(frozen=True)
class Miniatures:
    """Where several sources have a picture, the last one counts."""

    sources: tuple[MiniatureFile | pa.Table, ...] = ()

    def __add__(self, later: "Miniatures") -> "Miniatures":
        return Miniatures(self.sources + later.sources)

    def _parts(self, names: Sequence[str]) -> Iterator[pa.Table]:
        for source in self.sources:
            if isinstance(source, MiniatureFile):
                yield from source.parts(names)
            else:
                for start in range(0, len(source), _ROWS_A_GROUP):
                    yield source.select(["id", *names]).slice(start, _ROWS_A_GROUP)

    def of(self, ids: np.ndarray, *names: str) -> list[np.ndarray]:
        """Returns for each name an array with a row for each distinct id, or raises EverlensError."""
        gathered = {name: RowsById(ids, np.uint8) for name in names}
        for part in self._parts(names) if len(ids) else ():
            for name, rows in gathered.items():
                rows.fill(tables.column(part, "id"), tables.matrix(part, name, np.uint8))
        is_filled = gathered[names[0]].is_filled
        if not is_filled.all():
            # As zeros they would be related to nothing, and their relatives could be tested on.
            raise EverlensError(
                f"The split ledger lacks the miniatures of {counted(int((~is_filled).sum()), 'picture')}. "
                "Try `everlens doctor --repair`, or restore the root's state/ from a backup."
            )
        return [rows.finish(is_filled).reshape(len(ids), *_SHAPES[name]) for name, rows in gathered.items()]

    def detached(self, ids: np.ndarray) -> "Miniatures":
        """Returns those of these ids, which no longer depend on files that a later run may remove."""
        columns = [tables.from_matrix(array.reshape(len(ids), -1)) for array in self.of(ids, *NAMES)]
        return Miniatures((pa.table([ids, *columns], schema=SCHEMA),))

    def verify(self) -> None:
        """Reads all of them, and raises EverlensError for a file that is damaged."""
        for _ in self._parts(NAMES):
            pass

    def _groups(self) -> Iterator[pa.Table]:
        """Yields the parts, with small ones joined. In a bucket, each group of rows costs a request."""
        group = SCHEMA.empty_table()
        for part in self._parts(NAMES):
            group = pa.concat_tables([group, part.cast(SCHEMA)])
            if len(group) >= _ROWS_A_GROUP:
                yield group
                group = SCHEMA.empty_table()
        if len(group):
            yield group

    def write(self, location: str) -> None:
        """Writes all of them to one file, which appears whole."""
        with tempfile.TemporaryDirectory(prefix="everlens-") as folder:
            draft = os.path.join(folder, "miniatures.parquet")
            with pq.ParquetWriter(
                draft, SCHEMA, use_dictionary=False, write_statistics=False, write_page_checksum=True
            ) as writer:
                for group in self._groups():
                    writer.write_table(group, row_group_size=2 * _ROWS_A_GROUP)
            storage.copy_file(draft, location)
