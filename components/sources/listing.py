"""The listing: one row for each file or record of a source, with its digest, label, split and group."""

import collections
import os
from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from components.artifacts.catalog import SLICE_PREFIX
from components.artifacts.dataset import IGNORED, REJECTED
from components.config.data import DataSettings
from components.errors import InvalidError
from components.images import file_kinds
from components.io import storage, tables
from components.io.text import readable
from components.sources import (
    containers,
    corrections,
    exclusion,
    file_rows,
    idx,
    loose_files,
    parquet,
    preview,
    products,
    tag_listing,
    task_choice,
)
from components.sources.detect import Source
from components.sources.entry import Entry
from components.sources.file_rows import SCHEMA
from components.sources.manifest import Manifest, columns
from components.sources.roles import groups as group_role
from components.sources.roles import keys, slices, tags
from components.sources.source_table import EXIF_CAMERA, EXIF_TIME, LABEL, PATH, SPLIT, Cells, SourceTable
from components.sources.surveyed import TablePreview


def read_cached(location: str) -> pa.Table:
    """Returns a stored listing without its slices. It is empty if gone, damaged or of another layout."""
    try:
        stored = tables.read(location)
    except (OSError, pa.ArrowException):
        return SCHEMA.empty_table()
    listing = stored.drop_columns(slice_columns(stored))
    return listing if listing.schema.equals(SCHEMA, check_metadata=True) else SCHEMA.empty_table()


def slice_columns(listing: pa.Table) -> list[str]:
    return [name for name in listing.column_names if name.startswith(SLICE_PREFIX)]


def _record_rows(source: Source, data: DataSettings, previous: pa.Table) -> Iterator[pa.Table]:
    """Yields the rows of each file that holds images."""
    container = containers.Containers(source.kind, source.folder, data.role_keys)
    runs = np.unique(tables.column(previous, "stamp"), return_index=True, return_counts=True)
    known = {stamp: previous.slice(start, count) for stamp, start, count in zip(*runs, strict=True) if stamp}
    for file in source.files:
        ignored = file_kinds.why_ignored(file.path)
        stamp = file_rows.stamp_of(source.folder, file)
        if ignored or not container.is_one(file.path):
            reason = ignored or f"no {containers.KINDS[source.kind]} file"
            yield file_rows.of_entries(source.folder, [Entry(file, status=IGNORED, reason=reason)])
        elif file.problem or not file.size:
            reason = file.problem or "the file is empty"
            yield file_rows.of_entries(source.folder, [Entry(file, status=REJECTED, reason=reason)])
        elif stamp in known:
            yield known[stamp]
        else:
            yield file_rows.of_entries(source.folder, container.entries(file, source.decoder, data))


def _parquet_table(source: Source, data: DataSettings, rows: pa.Table) -> SourceTable:
    paths = [os.fsdecode(path) for (path,) in tables.rows(rows, "path")]
    table = SourceTable(paths, has_folders=False)
    starts = np.flatnonzero(tables.column(rows, "record") == 0).tolist()
    for start in starts:
        location = storage.locate(source.folder, paths[start])
        file_table, used = parquet.table_with_roles(location, data)
        roles = columns.roles_by_place(used)
        table.add_file(paths[start], file_table, roles, range(start, start + len(file_table.rows)))
        if start == starts[0]:
            source.reading.words = columns.describe(file_table, used)
            source.reading.warnings += used["label"].notes
            header = enumerate(file_table.header)
            source.reading.ignored_columns = [name for place, name in header if place not in roles]
    return table


def _manifest_table(source: Source, manifest: Manifest) -> SourceTable:
    prefix = storage.join(source.folder, "")
    table = SourceTable([file.path.removeprefix(prefix) for file in source.files])
    table.add_file(manifest.location, manifest.table, manifest.roles, range(len(manifest.rows)))
    return table


def _refuse_several_in_records(rows: pa.Table, data: DataSettings) -> None:
    """Raises HasTags or InvalidError if a record has a list of labels."""
    counts = tables.counts(rows["given"])
    lists = collections.Counter({cell: count for cell, count in counts.items() if cell.startswith('["')})
    if lists:
        share = f"{lists.total():,} of {len(rows):,}"
        claim = f"The records give {share} images several labels, such as {min(lists)!r}"
        task_choice.weigh(claim, lists.total(), len(rows), task_choice.DELIBERATE_TAGS, data)
        raise InvalidError(f"{claim}. {task_choice.WAY_TO_TAGS} Otherwise write one label to each record.")


def _read(source: Source, data: DataSettings, previous: pa.Table) -> tuple[pa.Table, SourceTable]:
    """Returns the source's rows with their labels and splits, and its table, which has the first of them."""
    if source.manifest:
        rows = file_rows.with_contents(source.folder, source.entries, previous)
        return rows, _manifest_table(source, source.manifest)
    if source.kind == "folders":
        entries, table = loose_files.read(source, data)
        return file_rows.with_contents(source.folder, entries, previous), table
    if source.kind == "idx":
        source.reading.words = "IDX files"
        return file_rows.of_entries(source.folder, idx.entries(source.folder, source.files)), SourceTable([])
    rows = pa.concat_tables(_record_rows(source, data, previous))
    if source.kind == "parquet":
        return rows, _parquet_table(source, data, rows)
    if data.task != "multi":
        _refuse_several_in_records(rows, data)
    source.reading.words = "a data set of TensorFlow Datasets" if source.kind == "tfds" else "TFRecord files"
    return rows, SourceTable([])


def _cells(rows: pa.Table, name: str, is_wanted: np.ndarray) -> Cells:
    numbers = np.flatnonzero(is_wanted & ~tables.equals(rows, name, ""))
    texts = rows[name].take(numbers).to_numpy()
    return dict(zip(numbers.tolist(), texts.tolist(), strict=True))


def _as_column(cells: Cells, length: int) -> pa.Array:
    if not cells:
        return pa.repeat("", length)
    return pa.array([cells.get(row, "") for row in range(length)], pa.string())


def _with_groups_and_slices(
    rows: pa.Table, table: SourceTable, source: Source, data: DataSettings
) -> tuple[pa.Table, TablePreview]:
    is_in_table = np.arange(len(rows)) < len(table.paths)
    if source.kind in ("folders", "manifest"):
        for name in (EXIF_TIME, EXIF_CAMERA):
            table.add(name, _cells(rows, name, is_in_table).items())
    # In Parquet, the key `path` names the column that holds the images.
    keys.refuse_unused(table, data, (LABEL, SPLIT) if source.kind == "parquet" else (PATH, LABEL, SPLIT))
    labels = _cells(rows, "given", is_in_table & tables.equals(rows, "status", ""))
    splits = rows["split"].slice(0, len(table.paths)).to_numpy().tolist()
    if data.task == "anomaly":
        products.refuse_several(table, labels, data, source.reading.names_of_sound(data))
    classes = labels
    if data.task == "multi":
        tags.mark_repetitions(table, labels, data.slice_keys or ())
        classes = tags.main_tags(table, labels)
    cells = {"group": group_role.choose(table, classes, splits, data, source.reading)}
    for name, values in slices.choose(table, classes, data).items():
        cells[SLICE_PREFIX + readable(name)] = values
    with_role = {column.name for column in table.columns if column.role}
    source.reading.ignored_columns = [
        name for name in source.reading.ignored_columns if name not in with_role
    ]
    rows = tables.with_columns(
        rows, **{name: _as_column(values, len(rows)) for name, values in cells.items()}
    )
    return rows, preview.of(table, labels, splits, has_tags=data.task == "multi")


def build(source: Source, data: DataSettings, previous: pa.Table) -> tuple[pa.Table, TablePreview]:
    """Lists a source. What `previous` says about an untouched file is not read again."""
    rows, table = _read(source, data, previous)
    if data.task == "multi":
        rows = tag_listing.with_sets(rows, data, source.reading)
    elif source.kind == "folders":
        tag_listing.question_doubly_filed(rows, data, source.reading)
    excluded = (Entry(file, status=IGNORED, reason=exclusion.REASON) for file in source.excluded)
    rows = pa.concat_tables([rows, file_rows.of_entries(source.folder, excluded)])
    listing, first_rows = _with_groups_and_slices(rows, table, source, data)
    if source.labels:
        if not tables.equals(listing, "status", "").any():
            source.reading.words = "the rows of label files"
        listing = corrections.apply(source, data, listing, previous)
    return listing, first_rows


def groups(listing: pa.Table, folder: str, data: DataSettings) -> np.ndarray:
    """Returns a number for each row's group, or 0. A manifest's column wins over the pattern."""
    names = listing["group"]
    if data.group_pattern:
        group_of = group_role.pattern_matcher(data.group_pattern, data.encoding)
        prefix = os.fsencode(storage.join(folder, ""))
        matched = (group_of(path.removeprefix(prefix)) for (path,) in tables.rows(listing, "path"))
        names = pc.if_else(pc.equal(names, ""), pa.array(matched, pa.string()), names)
    return np.where(np.asarray(pc.equal(names, ""), dtype=bool), 0, tables.keys(names))


def with_group_numbers(listing: pa.Table, folder: str, data: DataSettings) -> pa.Table:
    return listing.drop_columns("group").append_column("group", pa.array(groups(listing, folder, data)))
