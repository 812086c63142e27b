"""The catalog: what became of each file, and so which file each example came from."""

import functools
import itertools
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from components.artifacts.dataset import USED, Dataset
from components.io import tables

CATALOG_FILE = "catalog.parquet"
# The listing and the catalog have a text column, such as `slice:site`, for each column to give scores by.
SLICE_PREFIX = "slice:"


class CatalogEntry(NamedTuple):
    id: int
    label: str
    path: str
    # Whether `path` can be opened. An image inside a file of records has `#` and its number after the name.
    is_file: bool
    # The generation of the data in which it last came into use. Higher is newer.
    added: int
    # Names the image's group: those that must share a split. An image that stands alone has its own.
    cluster: str = ""
    # For a test image, the id of the most similar training image. Otherwise -1.
    nearest_training: int = -1
    # The correlation of those two images' fine detail, once aligned. At most 1, and NaN if there is no pair.
    similarity: float = math.nan
    # Its value in each column to give scores by, or "" where that is unknown.
    slices: Mapping[str, str] = {}


def examples(dataset: Dataset, split: str) -> Iterator[CatalogEntry]:
    """Returns one entry for each example of a split."""
    return entries_in(tables.read(dataset.catalog), split)


def entries_in(table: pa.Table, split: str) -> Iterator[CatalogEntry]:
    chosen = table.filter(tables.equals(table, "status", USED) & tables.equals(table, "split", split))
    rows = tables.rows(chosen, *CatalogEntry._fields[:-1])
    for row, slices in zip(rows, slices_of(chosen), strict=True):
        yield CatalogEntry._make((*row, slices))


def slice_columns(table: pa.Table) -> list[str]:
    """Returns the names of the columns to give scores by, as the user knows them."""
    return [name.removeprefix(SLICE_PREFIX) for name in table.column_names if name.startswith(SLICE_PREFIX)]


def slices_of(table: pa.Table) -> Iterator[Mapping[str, str]]:
    """Returns each row's `CatalogEntry.slices`. Equal rows share one mapping, which saves memory."""
    columns = slice_columns(table)
    if not columns:
        return itertools.repeat({}, len(table))

    @functools.cache
    def by_column(values: tuple[str, ...]) -> Mapping[str, str]:
        return dict(zip(columns, values, strict=True))

    return map(by_column, tables.rows(table, *(SLICE_PREFIX + column for column in columns)))


def slice_arrays(entries: Sequence[CatalogEntry]) -> dict[str, np.ndarray]:
    """Returns for each column to give scores by the entries' values in it."""
    columns: Iterable[str] = entries[0].slices if entries else ()
    return {column: np.array([entry.slices[column] for entry in entries]) for column in columns}
