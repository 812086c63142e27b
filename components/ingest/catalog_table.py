"""Turns an account into the catalog, which says what became of each listed file."""

import os
from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from components.artifacts.catalog import SLICE_PREFIX
from components.images.scale import DEEP, MEASURED, Scale
from components.ingest.accounting import Account
from components.ingest.store.index import EXTENT_COLUMNS
from components.io import storage, tables
from components.sources.entry import WHOLE_FILE, display_path

_PATHS = pa.schema({"path": pa.string(), "is_file": pa.bool_()})


def is_clipped(files: pa.Table, scale: Scale) -> np.ndarray:
    """Returns, for each of an account's files, whether it holds values beyond the scale."""
    clipped = np.zeros(len(files), bool)
    for kind in (DEEP, MEASURED):
        low, high = scale.tolerated(kind)
        is_beyond = (tables.column(files, "low") < low) | (tables.column(files, "high") > high)
        clipped |= tables.equals(files, "kind", kind) & is_beyond
    return clipped


def _full_paths(files: pa.Table, folder: str) -> Iterator[tuple[str, bool]]:
    """Yields each file's path for people, and whether that path can be opened."""
    start = display_path(os.fsencode(folder))
    previous = None
    full_path = ""
    is_exact = False
    for path, record in tables.rows(files, "path", "record"):
        if path != previous:
            previous = path
            name = display_path(path)
            full_path = storage.locate(start, name)
            # A name that is not UTF-8 is shown under another spelling.
            is_exact = start == folder and name.encode() == path
        yield (full_path, is_exact) if record == WHOLE_FILE else (f"{full_path}#{record}", False)


def _reasons_with_rows(files: pa.Table) -> pa.Array:
    """Returns each file's reason, with its row in the manifest if it has one."""
    has_row = (tables.column(files, "row") > 0) & ~tables.equals(files, "reason", "")
    numbered = [f"row {row}: {reason}" for row, reason in tables.rows(files.filter(has_row), "row", "reason")]
    return tables.replaced(files["reason"], has_row, numbered)


def build_catalog(account: Account, folder: str) -> pa.Table:
    """Returns a row for each listed file, for people and for later stages."""
    files = account.files
    pictures = account.proposed.pictures
    rows = tables.column(files, "picture")
    is_picture = rows >= 0
    ids = tables.column(pictures, "id")
    groups = pa.array(ids[account.grouping.groups[rows]]).cast(pa.string())
    paths = tables.from_rows(_full_paths(files, folder), _PATHS)
    slices = [name for name in files.column_names if name.startswith(SLICE_PREFIX)]
    return tables.with_columns(
        files.select(["status", "label", "split", "picture", *EXTENT_COLUMNS, *slices]),
        clipped=is_clipped(files, Scale.of(account.proposed.entry)),
        path=paths["path"],
        reason=_reasons_with_rows(files),
        is_file=paths["is_file"],
        id=np.where(is_picture, ids[rows], -1),
        added=np.where(is_picture, tables.column(pictures, "added")[rows], 0),
        cluster=pc.if_else(is_picture, groups, ""),
    )
