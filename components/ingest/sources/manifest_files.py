"""Finds the files that a manifest names."""

import os
import posixpath
import unicodedata
from collections.abc import Iterator

from components import storage
from components.ingest import file_kinds
from components.ingest.sources import walk
from components.ingest.sources.entry import IGNORED, REJECTED, Entry, readable
from components.ingest.sources.manifest import Row
from components.ingest.sources.walk import File


def _spellings(folder: str, path: str) -> Iterator[str]:
    """Where the file may lie, likeliest first. Accents may be composed or not."""
    slashed = path.replace("\\", "/").removeprefix("file://")
    for form in (slashed, unicodedata.normalize("NFC", slashed), unicodedata.normalize("NFD", slashed), path):
        scheme, separator, rest = walk.locate(folder, form).rpartition("gs://")
        yield scheme + separator + posixpath.normpath(rest)


def _bucket_files(locations: Iterator[str]) -> dict[str, File]:
    """Lists whole folders, which takes one request for a thousand files."""
    folders = {storage.join(posixpath.dirname(place), "") for place in locations if storage.is_remote(place)}
    files: dict[str, File] = {}
    listed = None
    for folder in sorted(folders):
        if listed is None or not folder.startswith(listed):
            listed = folder
            files |= {
                folder + file.path: file._replace(path=folder + file.path) for file in walk.walk(folder)
            }
    return files


def _find(folder: str, path: str, in_buckets: dict[str, File]) -> File:
    for location in _spellings(folder, path):
        if location in in_buckets:
            return in_buckets[location]
        if not storage.is_remote(location) and os.path.lexists(location):
            return walk.describe(location, location)
    return File(readable(next(_spellings(folder, path))), problem="no such file")


def entries(manifest: str, rows: list[Row]) -> Iterator[Entry]:
    folder = posixpath.dirname(manifest)
    in_buckets = _bucket_files(next(_spellings(folder, row.path)) for row in rows if row.path)
    for row in rows:
        file = (
            _find(folder, readable(row.path), in_buckets) if row.path else File(manifest, problem="no path")
        )
        entry = Entry(file, row.label, row.split, row.group, row=row.number)
        if ignored := file_kinds.why_ignored(posixpath.basename(file.path)):
            yield entry._replace(status=IGNORED, reason=ignored)
        elif file.problem or not row.label:
            yield entry._replace(status=REJECTED, reason=file.problem or "no label")
        else:
            yield entry
