"""The listing: one row for each file or record of a source, with a digest of its content."""

import base64
import os
import re
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from components import storage
from components.ingest import file_kinds, tables
from components.ingest.settings import DataSettings
from components.ingest.sources import entry, folders, idx, tfds, tfrecords, walk
from components.ingest.sources.detect import Source
from components.ingest.sources.entry import IGNORED, NOT_AN_IMAGE, REJECTED, Entry
from components.ingest.tasks import thread_count

SCHEMA = pa.schema(
    {
        "path": pa.binary(),
        "record": pa.int64(),
        "row": pa.int64(),
        "size": pa.int64(),
        # Stands for the path and the file's stamp together. Zero proves nothing.
        "stamp": pa.int64(),
        "digest": pa.int64(),
        # The label and the split as the source gives them.
        "given": pa.string(),
        "split": pa.string(),
        "group": pa.string(),
        "status": pa.string(),
        "reason": pa.string(),
    },
    metadata={"format": "1"},
)
_VANISHED = "it vanished while the source was listed"


def _stamp(folder: str, file: walk.File) -> int:
    if file.stamp in ("", walk.UNSETTLED):
        return 0
    return tables.key(os.fsencode(f"{folder}\0{file.path}\0{file.size} {file.stamp}"))


def _table(folder: str, entries: Iterable[Entry]) -> pa.Table:
    def rows() -> Iterator[tuple[object, ...]]:
        file, path, stamp = None, b"", 0
        for item in entries:
            if item.file is not file:
                file, path, stamp = item.file, os.fsencode(item.file.path), _stamp(folder, item.file)
            size = file.size if item.record == entry.WHOLE_FILE else item.size
            labelling = (item.label, item.split, item.group, item.status, item.reason)
            yield path, item.record, item.row, size, stamp, item.digest, *labelling

    return tables.from_rows(rows(), SCHEMA)


def _inspect(folder: str, file: walk.File) -> tuple[int, str]:
    """A file's digest, or else why it has none."""
    is_named_image = file_kinds.has_image_name(file.path)
    if file_kinds.is_camera_raw(file.path):
        return 0, "a camera's raw file; export it as JPEG or TIFF"
    if is_named_image and file.size > file_kinds.MAX_FILE_BYTES:
        return 0, file_kinds.TOO_LARGE
    if is_named_image and file.md5:
        return entry.digest_from(base64.b64decode(file.md5)), ""
    try:
        with storage.open_binary(walk.locate(folder, file.path)) as reader:
            head = reader.read(file_kinds.HEAD_BYTES)
            if not is_named_image and not file_kinds.starts_like_image(head):
                return 0, NOT_AN_IMAGE
            digest = entry.new_hash(head)
            while block := reader.read(1 << 20):
                digest.update(block)
    except FileNotFoundError:
        return 0, _VANISHED
    except OSError as error:
        if storage.is_remote(folder) and not isinstance(error, PermissionError):
            raise
        return 0, f"{walk.UNREADABLE} ({error.strerror})"
    return entry.digest_from(digest.digest()), ""


def _with_digests(source: Source, table: pa.Table, previous: pa.Table) -> pa.Table:
    """Reads the files whose stamp is new. The table has a row for each of the source's files."""
    previous = previous.filter(
        (tables.column(previous, "stamp") != 0) & (tables.column(previous, "digest") != 0)
    )
    place = tables.positions(table["stamp"], previous["stamp"])
    wanted = tables.equals(table, "status", "")
    digests = np.where(wanted, np.append(tables.column(previous, "digest"), 0)[place], 0)
    problems = {}

    def inspect(rows: np.ndarray) -> None:
        for row in rows.tolist():
            digests[row], problem = _inspect(source.folder, source.files[row])
            if problem:
                problems[row] = problem

    unread = np.flatnonzero(wanted & (place < 0))
    threads = thread_count(source.folder, tables.column(table, "size")[unread])
    with ThreadPoolExecutor(threads) as pool:
        list(pool.map(inspect, np.array_split(unread, threads * 8)))

    failed = np.zeros(len(table), bool)
    failed[list(problems)] = True
    reasons = [problems[row] for row in sorted(problems)]
    # A manifest says that its files are images.
    statuses = [IGNORED if why == NOT_AN_IMAGE and source.kind == "folders" else REJECTED for why in reasons]
    return tables.with_columns(
        table,
        digest=digests,
        status=tables.replaced(table["status"], failed, statuses),
        reason=tables.replaced(table["reason"], failed, reasons),
    )


def is_settled(listing: pa.Table) -> bool:
    """False if a file could not be read, which may pass without a change to its stamp."""
    return not any(why.startswith((walk.UNREADABLE, _VANISHED)) for why in tables.counts(listing["reason"]))


def records_layout(kind: str, folder: str) -> tfrecords.Layout:
    return tfds.layout(folder) if kind == "tfds" else tfrecords.Layout()


def _record_tables(source: Source, previous: pa.Table) -> Iterator[pa.Table]:
    layout = records_layout(source.kind, source.folder)
    stamps, starts, counts = np.unique(
        tables.column(previous, "stamp"), return_index=True, return_counts=True
    )
    known = {
        stamp: previous.slice(*rows) for stamp, *rows in zip(stamps, starts, counts, strict=True) if stamp
    }
    for file in source.files:
        ignored = file_kinds.why_ignored(file.path)
        if ignored or not tfrecords.is_records_file(file.path) or ".array_record" in file.path:
            yield _table(source.folder, [Entry(file, status=IGNORED, reason=ignored or "no TFRecord file")])
        elif file.problem or not file.size:
            yield _table(
                source.folder, [Entry(file, status=REJECTED, reason=file.problem or "the file is empty")]
            )
        elif (stamp := _stamp(source.folder, file)) in known:
            yield known[stamp]
        else:
            yield _table(source.folder, tfrecords.entries(source.folder, file, layout))


def build(source: Source, previous: pa.Table) -> pa.Table:
    """Lists a source. What `previous` says about an untouched file is not read again."""
    if source.kind == "idx":
        return _table(source.folder, idx.entries(source.folder, source.files))
    if source.kind in ("tfrecords", "tfds"):
        return pa.concat_tables(_record_tables(source, previous))
    entries = source.entries if source.kind == "manifest" else folders.entries(source.folder, source.files)
    return _with_digests(source, _table(source.folder, entries), previous)


def groups(listing: pa.Table, folder: str, data: DataSettings) -> np.ndarray:
    """A number for each row's group, or 0. A manifest's column wins over the pattern."""
    names = listing["group"]
    if data.group_pattern:
        pattern, prefix = re.compile(data.group_pattern), storage.join(folder, "")

        def from_path(path: bytes) -> str:
            match = pattern.search(entry.class_name(os.fsdecode(path).removeprefix(prefix)))
            return "/".join(filter(None, match.groups() or [match[0]])) if match else ""

        matched = pa.array((from_path(path) for (path,) in tables.rows(listing, "path")), pa.string())
        names = pc.if_else(pc.equal(names, ""), matched, names)
    return tables.keys(names) * np.asarray(pc.not_equal(names, ""), dtype=bool)
