"""Surveys a source whose files have changed, reading only the new ones."""

import contextlib
import hashlib
import os
import statistics
from collections.abc import Iterator
from itertools import islice

import numpy as np
import pyarrow as pa

from components.artifacts import ledger, records
from components.artifacts.dataset import IGNORED, REJECTED
from components.config.data import DataSettings
from components.errors import InvalidError
from components.images import decoding
from components.io import storage, tables
from components.io.root import Root
from components.io.text import readable
from components.sources import idx, listing, manifest, tfrecords
from components.sources.detect import Source
from components.sources.survey import Survey

_SAMPLE = 48
_SMALL_IMAGE_SIZE = 64


def _fingerprint(table: pa.Table, groups: np.ndarray) -> str:
    parts = [tables.column(table, "digest"), tables.keys(table["label"]), tables.keys(table["split"]), groups]
    rows = np.stack(parts, axis=1)[~tables.equals(table, "status", IGNORED)]
    return hashlib.sha256(rows[np.lexsort(rows.T)].astype("<i8").tobytes()).hexdigest()[:32]


def _sample_files(source: Source, usable: pa.Table) -> Iterator[bytes]:
    if source.kind in ("tfrecords", "tfds"):
        location = storage.locate(source.folder, os.fsdecode(usable["path"][0].as_py()))
        found = tfrecords.read_images(location, listing.records_layout(source.kind, source.folder))
        yield from (content for content, _ in islice(found, _SAMPLE))
        return
    # By digest, so that a copy of the source gives the same sample.
    chosen = usable.take(np.argsort(tables.column(usable, "digest"))[:_SAMPLE])
    for path, size in tables.rows(chosen, "path", "size"):
        with (
            contextlib.suppress(OSError),
            storage.open_binary(storage.locate(source.folder, os.fsdecode(path))) as file,
        ):
            # A JPEG states its size near its start. Other formats may do so at their end.
            head = file.read(1 << 19)
            yield head if head.startswith(b"\xff\xd8") else head + file.read(min(size, 1 << 27))


def _shape_and_colour(source: Source, usable: pa.Table) -> tuple[int, float, bool]:
    if source.kind == "idx":
        size, _ = next(idx.read_images(storage.locate(source.folder, os.fsdecode(usable["path"][0].as_py()))))
        return min(size), size[0] / size[1], True
    sizes, grey = [], []
    for content in _sample_files(source, usable):
        with contextlib.suppress(decoding.UnreadableImage), decoding.opened(content) as image:
            is_grey = image.mode[0] in "1LIF"
            if not is_grey and max(image.size) <= _SMALL_IMAGE_SIZE:
                is_grey = np.ptp(np.atleast_3d(np.asarray(decoding.read(content).image)), axis=2).max() <= 2
            sizes.append(image.size)
            grey.append(is_grey)
    if not sizes:
        return 224, 1.0, False
    elongation = statistics.median_low(max(size) / min(size) for size in sizes)
    lies_flat = 2 * sum(width >= height for width, height in sizes) >= len(sizes)
    return statistics.median_low(map(min, sizes)), elongation if lies_flat else 1 / elongation, all(grey)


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
        where = readable(storage.locate(source.folder, os.fsdecode(path)))
        hint += (
            f" The first of {len(rejected):,} rejected is {f'row {row}, ' if row else ''}{where}: {reason}."
        )
    return f"data.source: {location} holds no labelled images. {hint}"


def rescan(
    source: Source, data: DataSettings, root: Root, previous: Survey | None, location: str
) -> tuple[Survey, pa.Table]:
    """The survey that belongs at `location`, and its table of files. It writes nothing."""
    known = listing.SCHEMA.empty_table()
    # Labels inside records that were not known to be UTF-8 are decoded again.
    is_utf8 = previous and "encodings" in previous.model_fields_set and not previous.encodings
    # A record's own label is lost where `data.labels` had corrected it.
    is_corrected = previous and previous.has_labels and source.kind in ("tfrecords", "tfds")
    if previous and (is_utf8 or source.kind != "tfrecords") and not is_corrected:
        known = tables.read_cache(previous.table, listing.SCHEMA)
    raw = listing.build(source, known)
    table = listing.labelled(raw, data)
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

    typical_short_side, typical_aspect, greyscale = _shape_and_colour(source, usable)
    found = Survey(
        fingerprint=_fingerprint(table, listing.groups(table, source.folder, data)),
        images=len(usable),
        class_counts=class_counts,
        typical_short_side=typical_short_side,
        typical_aspect=typical_aspect,
        greyscale=greyscale,
        listing=location,
        given_test_counts=tables.counts(usable["label"].filter(tables.equals(usable, "split", records.TEST))),
        kind=source.kind,
        folder=source.folder,
        has_labels=bool(source.labels),
        encodings=sorted(source.decoder.used),
    )
    return found, raw
