"""Surveys a source that has changed."""

import contextlib
import hashlib
import os
import statistics
from collections.abc import Iterator
from itertools import islice

import numpy as np
import pyarrow as pa

from components import records, storage
from components.errors import InvalidError
from components.ingest import images, labels, ledger, listing, tables
from components.ingest.settings import DataSettings
from components.ingest.sources import idx, manifest, tfrecords, walk
from components.ingest.sources.detect import Source
from components.ingest.sources.entry import IGNORED, REJECTED, readable
from components.ingest.store import new_name
from components.ingest.survey import Survey
from components.root import Root

_SAMPLE = 48
_SMALL_SIDE = 64


def _fingerprint(table: pa.Table, groups: np.ndarray) -> str:
    parts = [tables.column(table, "digest"), tables.keys(table["label"]), tables.keys(table["split"]), groups]
    rows = np.stack(parts, axis=1)[~tables.equals(table, "status", IGNORED)]
    return hashlib.sha256(rows[np.lexsort(rows.T)].astype("<i8").tobytes()).hexdigest()[:32]


def _sample_files(source: Source, usable: pa.Table) -> Iterator[bytes]:
    if source.kind in ("tfrecords", "tfds"):
        location = walk.locate(source.folder, os.fsdecode(usable["path"][0].as_py()))
        found = tfrecords.read_images(location, listing.records_layout(source.kind, source.folder))
        yield from (content for content, _ in islice(found, _SAMPLE))
        return
    # By digest, so that a copy of the source gives the same sample.
    chosen = usable.take(np.argsort(tables.column(usable, "digest"))[:_SAMPLE])
    for path, size in tables.rows(chosen, "path", "size"):
        with (
            contextlib.suppress(OSError),
            storage.open_binary(walk.locate(source.folder, os.fsdecode(path))) as file,
        ):
            # A JPEG states its size near its start. Other formats may do so at their end.
            head = file.read(1 << 19)
            yield head if head.startswith(b"\xff\xd8") else head + file.read(min(size, 1 << 27))


def _look(source: Source, usable: pa.Table) -> tuple[int, bool]:
    if source.kind == "idx":
        size, _ = next(idx.read_images(walk.locate(source.folder, os.fsdecode(usable["path"][0].as_py()))))
        return min(size), True
    sides, grey = [], []
    for content in _sample_files(source, usable):
        with contextlib.suppress(images.UnreadableImage), images.opened(content) as image:
            is_grey = image.mode[0] in "1LIF"
            if not is_grey and max(image.size) <= _SMALL_SIDE:
                is_grey = np.ptp(np.atleast_3d(np.asarray(images.read(content).image)), axis=2).max() <= 2
            sides.append(min(image.size))
            grey.append(is_grey)
    return (statistics.median_low(sides), all(grey)) if sides else (224, False)


def _why_empty(source: Source, table: pa.Table, location: str) -> str:
    manifests = [file.path for file in source.files if file.path.endswith(manifest.EXTENSIONS[:2])]
    if source.kind == "folders" and manifests:
        hint = f"If {readable(manifests[0])} gives the labels, set data.source to that file."
    elif source.kind == "manifest":
        hint = "Each row needs a label, and a path that starts from the manifest's folder."
    elif source.kind == "tfds":
        hint = "Prepare it with file_format='tfrecord'."
    else:
        hint = "Put the images in one folder for each class."
    rejected = table.filter(tables.equals(table, "status", REJECTED))
    for path, row, reason in tables.rows(rejected.slice(0, 1), "path", "row", "reason"):
        where = readable(walk.locate(source.folder, os.fsdecode(path)))
        hint += (
            f" The first of {len(rejected):,} rejected is {f'row {row}, ' if row else ''}{where}: {reason}."
        )
    return f"data.source: {location} holds no labelled images. {hint}"


def survey_afresh(
    source: Source, data: DataSettings, root: Root, previous: Survey | None
) -> tuple[Survey, str, bool]:
    """Saves the survey. Gives it, its name, and whether this listing would give it again."""
    known = tables.read_cache(previous.table, listing.SCHEMA) if previous else listing.SCHEMA.empty_table()
    raw = listing.build(source, known)
    table = labels.labelled(raw, data)
    usable = table.filter(tables.equals(table, "status", ""))
    class_counts = tables.counts(usable["label"])
    if not class_counts:
        raise InvalidError(_why_empty(source, table, data.source))
    # With accepted data to compare with, the data check can say which class went missing.
    if len(class_counts) == 1 and not ledger.exists(root):
        raise InvalidError(
            f"data.source: {data.source} holds a single class, {next(iter(class_counts))!r}, and a "
            "classifier needs two or more. Add a class, or name the folder just above the class folders."
        )

    name = new_name()
    typical_side, greyscale = _look(source, usable)
    found = Survey(
        fingerprint=_fingerprint(table, listing.groups(table, source.folder, data)),
        images=len(usable),
        class_counts=class_counts,
        typical_side=typical_side,
        greyscale=greyscale,
        listing=root.store("listings", f"{name}.json"),
        given_test_counts=tables.counts(usable["label"].filter(tables.equals(usable, "split", records.TEST))),
        kind=source.kind,
        folder=source.folder,
    )
    tables.write(raw, found.table)
    found.save(found.listing)
    return found, name, listing.is_settled(raw)
