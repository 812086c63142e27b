"""The catalog: what became of each file, and so which file each example came from."""

from collections.abc import Iterator
from typing import NamedTuple

from components.artifacts.dataset import USED, Dataset
from components.io import tables

CATALOG_FILE = "catalog.parquet"


class CatalogEntry(NamedTuple):
    id: int
    label: str
    path: str
    # Whether `path` can be opened. An image inside a file of records has `#` and its number after the name.
    is_file: bool
    # The generation of the data that first had it. Higher is newer.
    added: int
    cluster: str = ""
    nearest_training: int = -1
    similarity: float = 0.0


def examples(dataset: Dataset, split: str) -> Iterator[CatalogEntry]:
    """One entry for each example of a split."""
    table = tables.read(dataset.catalog)
    chosen = table.filter(tables.equals(table, "status", USED) & tables.equals(table, "split", split))
    return (CatalogEntry(*row) for row in tables.rows(chosen, *CatalogEntry._fields[:5]))
