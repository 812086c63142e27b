"""Recognises the kind of a source, and lists its files."""

import dataclasses
import hashlib
import posixpath
from typing import Literal

from components.errors import InvalidError
from components.images import file_kinds
from components.io import storage
from components.io.storage import disk
from components.io.storage.backend import File
from components.io.text import TextDecoder
from components.sources import idx, manifest, tfds, tfrecords
from components.sources.entry import Entry

Kind = Literal["folders", "manifest", "idx", "tfrecords", "tfds"]


@dataclasses.dataclass(frozen=True)
class Source:
    kind: Kind
    # What relative paths start from.
    folder: str
    files: list[File]
    decoder: TextDecoder
    # A manifest's rows.
    entries: list[Entry] = dataclasses.field(default_factory=list)
    # The rows of `data.labels`.
    labels: list[Entry] = dataclasses.field(default_factory=list)

    def stamp(self) -> str | None:
        """A digest of all that was listed. None if a file changed too lately for its stamp to tell."""
        files = [*self.files, *(entry.file for entry in self.labels)]
        if any(file.stamp == disk.UNSETTLED for file in files):
            return None
        digest = hashlib.sha256(ascii((self.kind, self.folder, sorted(self.decoder.used))).encode())
        for file in files:
            digest.update(
                f"{file.path}\0{file.size} {file.stamp} {file.problem}\0".encode(errors="surrogatepass")
            )
        for entry in (*self.entries, *self.labels):
            digest.update(ascii(entry[1:]).encode())
        return digest.hexdigest()


def _folder_kind(files: list[File]) -> Kind:
    # A preview or two beside files of records do not make class folders.
    images = sum(file_kinds.has_image_name(file.path) and "/" in file.path for file in files[:10_000])
    if images > len(files[:10_000]) / 2:
        return "folders"
    paths = [file.path for file in files if not file_kinds.why_ignored(file.path)]
    if tfds.FEATURES_FILE in paths and "dataset_info.json" in paths:
        return "tfds"
    if any(map(idx.is_images_file, paths)):
        return "idx"
    return "tfrecords" if any(map(tfrecords.is_records_file, paths)) else "folders"


def _single_file(location: str, decoder: TextDecoder) -> Source:
    folder, name = posixpath.split(location)
    if name.lower().endswith(manifest.EXTENSIONS):
        entries = list(manifest.entries(location, manifest.read(location, decoder)))
        return Source("manifest", folder, [entry.file for entry in entries], decoder, entries)
    if tfrecords.is_records_file(name):
        beside = storage.walk(folder) if storage.is_remote(folder) else [disk.describe(name, location)]
        return Source("tfrecords", folder, [file for file in beside if file.path == name], decoder)
    raise InvalidError(
        f"data.source: {location} is a file, but no manifest (CSV, TSV, JSON Lines) or TFRecord file. "
        "For images or IDX files, name their folder. Unpack an archive, and save a workbook as CSV."
    )


def find_source(location: str, root: str, decoder: TextDecoder) -> Source:
    if location.startswith(tfds.SCHEME):
        location = tfds.folder_of(location)
    if not storage.exists(location):
        raise InvalidError(
            f"data.source: {location} does not exist. Name a folder of class folders, or a manifest."
        )
    if not storage.is_folder(location):
        return _single_file(location, decoder)
    if location == root:
        raise InvalidError(f"data.source and root are both {location}. Give root a folder of its own.")
    files = storage.walk(location, skip=root)
    return Source(_folder_kind(files), location, files, decoder)
