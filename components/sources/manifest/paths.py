"""Finds the files that a manifest's rows name."""

import collections
import math
import os
import posixpath
import re
import unicodedata
from collections.abc import Iterable, Iterator, Sequence

from components.artifacts.dataset import IGNORED, REJECTED
from components.errors import InvalidError
from components.images import file_kinds
from components.io import storage
from components.io.storage import bucket, disk
from components.io.storage.backend import File
from components.io.text import readable
from components.io.wording import listed, printable
from components.sources.entry import Entry
from components.sources.formats import label_studio
from components.sources.manifest import Manifest, ManifestRow
from components.sources.split_names import split_in, split_named

MISSING = "no such file"
NO_LABEL = "no label"


class AmbiguousPathError(InvalidError):
    """A row could mean several images."""


def _spellings(folder: str, path: str) -> Iterator[str]:
    """Yields where the file may lie, likeliest first. Accents may be composed or not."""
    slashed = path.replace("\\", "/").removeprefix("file://")
    forms = (slashed, unicodedata.normalize("NFC", slashed), unicodedata.normalize("NFD", slashed), path)
    for form in dict.fromkeys(forms):
        location = storage.locate(folder, form)
        scheme = next(filter(location.startswith, storage.SCHEMES), "")
        key = location.removeprefix(scheme)
        shortened = posixpath.normpath(key)
        # In a bucket, two slashes may be part of an object's name.
        if scheme and key != shortened and re.sub("/+", "/", key) == shortened:
            yield location
        yield scheme + shortened


def in_full(folder: str, files: Iterable[File]) -> list[File]:
    return [file._replace(path=storage.join(folder, file.path)) for file in files]


def _bucket_files(locations: Iterator[str]) -> dict[str, File]:
    """Lists whole folders, which takes one request for a thousand files."""
    folders = {storage.join(posixpath.dirname(place), "") for place in locations if storage.is_remote(place)}
    files: dict[str, File] = {}
    walked = None
    for folder in sorted(folders):
        if walked is None or not folder.startswith(walked):
            walked = folder
            files |= {file.path: file for file in in_full(folder, storage.walk(folder))}
    # A whole address is never taken for a local path, so its slashes do no harm.
    doubled = [file for file in files.values() if file.problem == bucket.DOUBLED_SLASH]
    return files | {file.path: file._replace(problem="") for file in doubled}


def _at_path(folder: str, path: str, known: dict[str, File], *, looks_on_disk: bool) -> File:
    for location in _spellings(folder, path):
        if location in known:
            return known[location]
        if looks_on_disk and not storage.is_remote(location) and os.path.lexists(location):
            return disk.describe(location, location)
    return File(readable(next(_spellings(folder, path))), problem=MISSING)


def as_written(manifest: Manifest, folder: str, among: dict[str, File] | None = None) -> list[File]:
    """Returns each row's file, for paths that start from `folder`. Without `among`, it may lie anywhere."""
    known = among
    if known is None:
        written = (row.path for row in manifest.rows if row.path)
        known = _bucket_files(place for path in written for place in _spellings(folder, path))
    files = []
    for row in manifest.rows:
        if row.path:
            files.append(_at_path(folder, row.path, known, looks_on_disk=among is None))
        else:
            files.append(File(manifest.location, problem="no path"))
    return files


def mostly_missing(files: Sequence[File]) -> bool:
    return 2 * sum(bool(file.problem) for file in files) > len(files)


def _parts(path: str) -> list[str]:
    return unicodedata.normalize("NFC", path).casefold().replace("\\", "/").split("/")


class NameIndex:
    """Images by their names, for rows with another machine's folders, or with no folder or extension."""

    def __init__(self, images: Iterable[File]) -> None:
        self._files = collections.defaultdict(list)
        # Only those whose names an upload to Label Studio changes.
        self._uploaded = collections.defaultdict(list)
        for file in images:
            name = _parts(posixpath.basename(file.path))[0]
            for key in {name, posixpath.splitext(name)[0]}:
                self._files[key].append(file)
            if (uploaded := label_studio.name_after_upload(name)) != name:
                self._uploaded[uploaded].append(file)

    def named(self, path: str) -> list[File]:
        """Returns the files that have the path's name, or had it before an upload to Label Studio."""
        name = _parts(path)[-1]
        before = label_studio.name_before_upload(name)
        if name in self._files or before == name:
            return self._files.get(name, [])
        return [*self._files.get(before, []), *self._uploaded.get(before, [])]

    def closest(self, path: str) -> tuple[list[File], int]:
        """Returns the files of that name whose folders end most like the path's, and in how many they do."""
        folders = _parts(path)[:-1]
        files = self.named(path)
        if not folders:
            return files, 0
        shared = [len(os.path.commonprefix([folders[::-1], _parts(file.path)[-2::-1]])) for file in files]
        most = max(shared, default=0)
        return [file for file, count in zip(files, shared, strict=True) if count == most], most


def _folders(file: File) -> list[str]:
    return file.path.split("/")[:-1]


def _narrowed(manifest: Manifest, row: ManifestRow, files: list[File]) -> File:
    """Returns the one file that the row means. In `train.csv`, that is `train/1.jpg` and not `test/1.jpg`."""
    if len(files) == 1:
        return files[0]
    split = row.split or split_in(posixpath.basename(manifest.location))
    beside = posixpath.dirname(manifest.location)
    files = [file for file in files if file.path.startswith(f"{beside}/")] or files
    files = [file for file in files if split and split in map(split_named, _folders(file))] or files
    files = [file for file in files if row.label and row.label in _folders(file)] or files
    if len(files) > 1:
        raise AmbiguousPathError(
            f"Row {row.number} of {printable(manifest.location)} names {row.path!r}, which could be any of "
            f"{listed(file.path for file in files)}. Set data.source to the manifest and data.images to "
            "the right folder, or leave the others out with data.exclude."
        )
    return files[0]


def by_name(manifest: Manifest, written: Sequence[File], index: NameIndex) -> list[File]:
    """Returns the rows' files, with the missing ones found by name. A file goes to the best-fitting path."""
    claims: dict[File, list[tuple[float, str]]] = collections.defaultdict(list)
    closest = []
    for row, file in zip(manifest.rows, written, strict=True):
        fit = math.inf
        if file.problem and row.path:
            candidates, fit = index.closest(row.path)
            file = _narrowed(manifest, row, candidates) if candidates else file
        closest.append(file)
        claims[file].append((fit, row.path))

    def is_owner(row: ManifestRow, file: File) -> bool:
        best, _ = max(claims[file])
        return {path for fit, path in claims[file] if fit == best} == {row.path}

    rows = zip(manifest.rows, closest, written, strict=True)
    return [new if new is old or is_owner(row, new) else old for row, new, old in rows]


def entry_of(row: ManifestRow, file: File) -> Entry:
    entry = Entry(file, row.label, row.split, row.group, row=row.number)
    if ignored := file_kinds.why_ignored(posixpath.basename(file.path)):
        return entry._replace(status=IGNORED, reason=ignored)
    if file.problem or not row.label:
        return entry._replace(status=REJECTED, reason=file.problem or NO_LABEL)
    return entry
