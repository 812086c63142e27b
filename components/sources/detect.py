"""Recognises the kind of a source, and lists its files."""

import dataclasses
import hashlib
import posixpath
from collections.abc import Iterator
from typing import Literal

from components.artifacts.dataset import IGNORED
from components.config.data import DataSettings
from components.errors import InvalidError
from components.images import file_kinds
from components.io import storage
from components.io.storage import disk
from components.io.storage.backend import File
from components.io.text import TextDecoder
from components.io.wording import printable
from components.sources import (
    exclusion,
    formats,
    idx,
    manifest,
    page_labels,
    source_table,
    tag_signs,
    tfds,
    tfrecords,
    visa,
)
from components.sources.entry import Entry
from components.sources.formats.headers import Chosen
from components.sources.manifest import Manifest, paths
from components.sources.reading import Reading

Kind = Literal["folders", "manifest", "idx", "tfrecords", "tfds", "parquet"]
# A few previews may lie beside files that hold the images.
_PREVIEWS = 20
_SAMPLE = 10_000


@dataclasses.dataclass(frozen=True)
class Source:
    kind: Kind
    # What relative paths start from.
    folder: str
    files: list[File]
    decoder: TextDecoder
    # If the source is a manifest: that, and an entry for each of its rows.
    manifest: Manifest | None = None
    entries: list[Entry] = dataclasses.field(default_factory=list)
    reading: Reading = dataclasses.field(default_factory=Reading)
    # Files below a folder that `data.exclude` names.
    excluded: list[File] = dataclasses.field(default_factory=list)
    # The rows of `data.labels`.
    labels: list[Entry] = dataclasses.field(default_factory=list)

    def _texts(self, files: list[File]) -> Iterator[str]:
        yield ascii((self.kind, self.folder, self.reading, sorted(self.decoder.used)))
        for file in files:
            yield f"{file.path}\0{file.size} {file.stamp} {file.problem}"
        if self.manifest:
            for number, cells in self.manifest.table.rows:
                yield "\1".join([str(number), *cells])
            yield ascii(self.manifest.header)
        for entry in self.labels:
            yield ascii(entry[1:])

    def stamp(self) -> str | None:
        """Returns a digest of all that was listed, or None if a file changed too lately for that to tell."""
        files = [*self.files, *self.excluded, *(entry.file for entry in self.labels)]
        if any(file.stamp == disk.UNSETTLED for file in files):
            return None
        digest = hashlib.sha256()
        for text in self._texts(files):
            digest.update(f"{text}\0".encode(errors="surrogatepass"))
        return digest.hexdigest()


def _has_images_inside(location: str) -> bool:
    from components.sources.formats import parquet  # It loads Arrow.

    return parquet.holds_images(location)


def _has_parquet_images(folder: str, names: list[str], *, is_mostly_images: bool) -> bool:
    tables = (storage.join(folder, name) for name in names if name.lower().endswith(".parquet"))
    try:
        return any(map(_has_images_inside, tables))
    except InvalidError:
        # Beside images, a damaged table is only clutter.
        if is_mostly_images:
            return False
        raise


def _folder_kind(folder: str, files: list[File]) -> Kind:
    sample = files[:_SAMPLE]
    images = sum(file_kinds.has_image_name(file.path) and "/" in file.path for file in sample)
    is_mostly_images = images > len(sample) / 2
    if is_mostly_images and images > _PREVIEWS:
        return "folders"
    names = [file.path for file in files if not file_kinds.why_ignored(file.path)]
    if images <= _PREVIEWS and _has_parquet_images(folder, names, is_mostly_images=is_mostly_images):
        return "parquet"
    if is_mostly_images:
        return "folders"
    if tfds.FEATURES_FILE in names and "dataset_info.json" in names:
        return "tfds"
    if any(map(idx.is_images_file, names)):
        return "idx"
    return "tfrecords" if any(map(tfrecords.is_records_file, names)) else "folders"


def _keys_for_manifest(location: str, data: DataSettings) -> Chosen:
    """Returns `data.columns` as the manifest calls them. Its groups may come from its paths instead."""
    chosen = source_table.keys_in_file(data.role_keys, location)
    if source_table.is_built_in(chosen.get("group") or ""):
        chosen["group"] = None
    if data.is_for_another_source:
        return {role: key for role, key in chosen.items() if not source_table.is_built_in(key or "")}
    return chosen


def _images_below(folder: str, data: DataSettings, root: str) -> Iterator[File]:
    is_excluded = exclusion.matcher(data.exclude)
    for file in storage.walk(folder, skip=root):
        is_left_out = file_kinds.why_ignored(file.path) or is_excluded(file.path)
        if file_kinds.has_image_name(file.path) and not is_left_out:
            yield file


def _files_of(
    label_file: Manifest, folder: str, data: DataSettings, root: str, reading: Reading
) -> list[File]:
    """Returns each row's file. If most are not where the rows say, they are sought by name."""

    def by_name(written: list[File]) -> list[File]:
        index = paths.NameIndex(paths.in_full(folder, _images_below(folder, data, root)))
        return paths.by_name(label_file, written, index)

    remark = f"and the images found by name below {printable(folder)}"
    # A labelling service names the images in its bucket, and its download holds copies of them.
    is_download = bool(label_file.table.marked_labels) and not storage.is_remote(folder)
    if is_download and all(storage.has_scheme(row.path) for row in label_file.rows):
        copies = by_name(paths.as_written(label_file, folder, among={}))
        if not paths.mostly_missing(copies):
            reading.remarks.append(remark)
            return copies
    files = paths.as_written(label_file, folder)
    if paths.mostly_missing(files):
        reading.remarks.append(remark)
        return by_name(files)
    return files


def _from_manifest(location: str, data: DataSettings, root: str, decoder: TextDecoder) -> Source:
    label_file = manifest.probe(location, decoder, _keys_for_manifest(location, data), data)
    is_visa = visa.notice((row.path for row in label_file.rows), data)
    warnings = [*label_file.table.notes, *tag_signs.in_files([label_file], data)]
    manifest.require_clear(label_file)
    folder = data.images or posixpath.dirname(location)
    if is_visa and not data.images and not storage.exists(storage.locate(folder, label_file.rows[0].path)):
        # Its tables lie one folder below the one from which their paths start.
        folder = posixpath.dirname(folder)
    if not storage.is_folder(folder):
        raise InvalidError(f"data.images: there is no folder {folder}. Name the one that holds the images.")
    reading = Reading(label_file.words, label_file.ignored_columns, warnings=warnings)
    files = _files_of(label_file, folder, data, root, reading)
    is_excluded = exclusion.matcher(data.exclude)
    entries = []
    for row, file in zip(label_file.rows, files, strict=True):
        entry = paths.entry_of(row, file)
        if is_excluded(file.path.removeprefix(f"{folder}/")):
            entry = entry._replace(status=IGNORED, reason=exclusion.REASON)
        entries.append(entry)
    return Source("manifest", folder, files, decoder, label_file, entries, reading)


def _single_file(location: str, data: DataSettings, root: str, decoder: TextDecoder) -> Source:
    folder, name = posixpath.split(location)
    is_parquet = name.lower().endswith(".parquet")
    if name.lower().endswith(formats.EXTENSIONS) or (is_parquet and not _has_images_inside(location)):
        return _from_manifest(location, data, root, decoder)
    if is_parquet or tfrecords.is_records_file(name):
        beside = storage.walk(folder) if storage.is_remote(folder) else [disk.describe(name, location)]
        files = [file for file in beside if file.path == name]
        return Source("parquet" if is_parquet else "tfrecords", folder, files, decoder)
    raise InvalidError(
        f"data.source: {location} is a file, but no manifest (CSV, TSV, JSON, CVAT's XML), Parquet or "
        "TFRecord file. For images or IDX files, name their folder. "
        "Unpack an archive, and save a workbook as CSV."
    )


def _folder(location: str, data: DataSettings, root: str, decoder: TextDecoder) -> Source:
    if location == root:
        raise InvalidError(f"data.source and root are both {location}. Give root a folder of its own.")
    # These are read with the files of `data.labels`.
    from_page = set(map(posixpath.basename, page_labels.tables_in(location)))
    is_excluded = exclusion.matcher(data.exclude)
    files = []
    excluded = []
    for file in storage.walk(location, skip=root):
        if is_excluded(file.path):
            excluded.append(file)
        elif file.path not in from_page:
            files.append(file)
    return Source(_folder_kind(location, files), location, files, decoder, excluded=excluded)


def find_source(data: DataSettings, root: str) -> Source:
    if data.source.startswith(tfds.SCHEME):
        location = tfds.folder_of(data.source)
    else:
        location = formats.folder_of(data.source, data.encoding)
    if not storage.exists(location):
        raise InvalidError(
            f"data.source: {location} does not exist. Name a folder of class folders, or a manifest."
        )
    read = _folder if storage.is_folder(location) else _single_file
    source = read(location, data, root, TextDecoder(data.encoding))
    if data.images and source.kind != "manifest":
        raise InvalidError(
            "data.images goes with a manifest. Set data.source to that file, or remove the key."
        )
    if data.label_pattern and source.kind != "folders":
        raise InvalidError("data.label_pattern goes with a folder of images. Name one, or remove the key.")
    return source
