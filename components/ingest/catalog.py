"""The catalog: what became of each file, and so which file each example came from."""

import os
from collections.abc import Iterator
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import pyarrow as pa

from components.dataset import Dataset
from components.ingest import tables
from components.ingest.sources.entry import USED, WHOLE_FILE, shown
from components.ingest.sources.walk import locate

if TYPE_CHECKING:
    from components.ingest.accounting import Account

FILE_NAME = "catalog.parquet"


class CatalogEntry(NamedTuple):
    id: int
    label: str
    path: str
    # Whether `path` can be opened. An image inside a file of records has `#` and its number after the name.
    is_file: bool
    # The generation of the data that first had it. Higher is newer.
    added: int


def build(account: "Account", folder: str) -> pa.Table:
    files, pictures = account.files, account.proposed.pictures
    start, paths, is_file = shown(os.fsencode(folder)), [], []
    last, full, is_exact = None, "", False
    for path, record in tables.rows(files, "path", "record"):
        if path != last:
            last, name = path, shown(path)
            # A name that is not UTF-8 is shown under another spelling.
            full, is_exact = locate(start, name), start == folder and name.encode() == path
        paths.append(full if record == WHOLE_FILE else f"{full}#{record}")
        is_file.append(is_exact and record == WHOLE_FILE)
    picture = tables.column(files, "picture")
    has_row = (tables.column(files, "row") > 0) & ~tables.equals(files, "reason", "")
    numbered = [f"row {row}: {reason}" for row, reason in tables.rows(files.filter(has_row), "row", "reason")]
    return tables.with_columns(
        files.select(["status", "label", "split", "picture"]),
        path=paths,
        reason=tables.replaced(files["reason"], has_row, numbered),
        is_file=is_file,
        id=np.where(picture >= 0, tables.column(pictures, "id")[picture], -1),
        added=np.where(picture >= 0, tables.column(pictures, "added")[picture], 0),
    )


def examples(dataset: Dataset, split: str) -> Iterator[CatalogEntry]:
    """One entry for each example of a split."""
    table = tables.read(dataset.catalog)
    chosen = table.filter(tables.equals(table, "status", USED) & tables.equals(table, "split", split))
    return map(CatalogEntry._make, tables.rows(chosen, *CatalogEntry._fields))
