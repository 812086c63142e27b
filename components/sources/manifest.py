"""Manifests in CSV, TSV and JSON Lines, as people and spreadsheets save them, and the files they name."""

import csv
import io
import json
import os
import posixpath
import re
import unicodedata
from collections.abc import Iterator
from itertools import islice
from typing import Any, NamedTuple

from components.artifacts.dataset import IGNORED, REJECTED
from components.errors import InvalidError
from components.images import file_kinds
from components.io import storage
from components.io.storage import disk
from components.io.storage.backend import File
from components.io.text import TextDecoder, UndecodableText, class_name, readable
from components.io.wording import listed
from components.sources import label_studio
from components.sources.entry import SPLIT_NAMES, Entry

EXTENSIONS = (".csv", ".tsv", ".txt", ".jsonl", ".ndjson", ".json")
# Each column's headers, best first, without case, spaces or punctuation.
_HEADERS = {
    "path": "path filepath imagepath imagegcsuri gcsfilepath file filename imagefile image imagename uri",
    "label": "label classname class category labelname labels choice",
    "split": "split mluse subset set",
    "group": "group groupid",
}
_NO_SPLIT = ("", "unassigned")
_DELIMITERS = ",\t;|"
_HEADER_WITHIN = 50


class Row(NamedTuple):
    number: int
    path: str
    label: str
    split: str
    group: str


class _Unreadable(ValueError):
    pass


def _columns(names: list[str]) -> dict[str, int]:
    plain = [re.sub(r"[\W_]", "", name.casefold()) for name in names]
    columns = {}
    for column, headers in _HEADERS.items():
        if header := next((header for header in headers.split() if header in plain), None):
            columns[column] = plain.index(header)
            if plain.count(header) > 1:
                raise _Unreadable(f"two columns are both called {header}. Remove or rename one.")
    return columns


def _row(number: int, path: str = "", label: str = "", split: str = "", group: str = "") -> Row:
    given = split.strip().lower()
    if given not in SPLIT_NAMES and given not in _NO_SPLIT:
        raise _Unreadable(f"row {number} has the split {split!r}. Use train, validation, test or nothing.")
    if label.lstrip().startswith('{"choices"'):
        raise _Unreadable(f"row {number} has several labels. Keep one.")
    return Row(number, path.strip(), class_name(label), SPLIT_NAMES.get(given, ""), class_name(group))


def _cells(text: str, delimiter: str) -> Iterator[tuple[int, list[str]]]:
    """The rows that hold something, numbered as a spreadsheet numbers them."""
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True)
    for number, cells in enumerate(reader, 1):
        while cells and not cells[-1].strip():
            cells.pop()
        if cells:
            yield number, cells


def _looks_like_path(cell: str) -> bool:
    return file_kinds.has_image_name(cell.strip()) or cell.startswith(storage.SCHEMES)


def _without_header(text: str, delimiter: str) -> Iterator[Row]:
    """Vertex AutoML's rows: `[split,]path,label`."""
    for number, cells in _cells(text, delimiter):
        has_split = len(cells) > 1 and cells[0].strip().lower() in (*SPLIT_NAMES, *_NO_SPLIT)
        split = cells.pop(0) if has_split else ""
        if len(cells) > 2:
            raise _Unreadable(
                f"row {number} has more than a path and one label. Keep one label, or add a header row."
            )
        yield _row(number, cells[0], "".join(cells[1:]), split)


def _swallows_rows(cell: str, text: str, delimiter: str, path_column: int) -> bool:
    """A note may run over several lines. After a quote that was left open, those lines are other rows."""
    lines = [line.split(delimiter) for line in cell.strip().splitlines()[1:]]
    if not lines:
        return False
    return text.endswith(cell) or any(
        len(line) > max(path_column, 1) and _looks_like_path(line[path_column]) for line in lines
    )


def _below_header(text: str, delimiter: str, header_number: int, header: list[str]) -> Iterator[Row]:
    columns = _columns(header)
    for number, cells in _cells(text, delimiter):
        is_comment = len(cells) == 1 and cells[0].startswith("#") and not _looks_like_path(cells[0])
        # Joined files repeat their header.
        if number <= header_number or cells == header or is_comment:
            continue
        if len(cells) > len(header):
            raise _Unreadable(
                f"row {number} has {len(cells)} cells under {len(header)} headers. "
                f"Put quotes around a value that holds {delimiter!r}, or give each column a header."
            )
        values = {name: cells[place] for name, place in columns.items() if place < len(cells)}
        is_broken = any(re.search("[\r\n]", values.get(name, "").strip()) for name in ("path", "label"))
        if is_broken or any(_swallows_rows(cell, text, delimiter, columns["path"]) for cell in cells):
            raise _Unreadable(f"row {number} runs over several lines. Close its open quote.")
        yield _row(number, **values)


def _table_rows(text: str) -> Iterator[Row]:
    head = text[:65_536]
    openings = {delimiter: list(islice(_cells(head, delimiter), _HEADER_WITHIN)) for delimiter in _DELIMITERS}
    for delimiter, opening in openings.items():
        for number, cells in opening:
            if any(map(_looks_like_path, cells)):
                break
            if {"path", "label"} <= _columns(cells).keys():
                return _below_header(text, delimiter, number, cells)
    for delimiter, opening in openings.items():
        if (
            opening
            and any(map(_looks_like_path, opening[0][1][:2]))
            and any(len(row) > 1 for _, row in opening)
        ):
            return _without_header(text, delimiter)
    raise _Unreadable("it has no header row with the columns `path` and `label`. Add one, or rename them.")


def _json_row(number: int, item: Any) -> Row:
    if not isinstance(item, dict):
        raise _Unreadable(f"row {number} is no JSON object. Write one object on each line.")
    if "classificationAnnotations" in item:
        raise _Unreadable(f"row {number} has a list of labels. Keep one, as classificationAnnotation.")
    if label_studio.is_task(item):
        try:
            labels = label_studio.chosen_labels(item)
        except (AttributeError, TypeError):
            raise _Unreadable(
                f"row {number} is no task of Label Studio's. Export it again, as JSON."
            ) from None
        if len(labels) > 1:
            raise _Unreadable(
                f"row {number} has the labels {listed(labels)}. Keep one, or mark one as ground truth."
            )
        item = {**item["data"], "label": "".join(labels)}
    names = list(item)
    values = {column: item[names[place]] for column, place in _columns(names).items()}
    if isinstance(annotation := item.get("classificationAnnotation"), dict):
        values["label"] = annotation.get("displayName")
    if isinstance(resource := item.get("dataItemResourceLabels"), dict):
        values["split"] = resource.get("aiplatform.googleapis.com/ml_use")
    if "path" not in values:
        raise _Unreadable(f"row {number} has no `path`. Add it, or rename one of: {', '.join(names)}.")
    for column, value in values.items():
        if isinstance(value, list | dict):
            raise _Unreadable(f"row {number} has several values for its {column}. Keep one.")
    texts = {name: json.dumps(value) if isinstance(value, bool) else value for name, value in values.items()}
    return _row(number, **{name: text for name, text in texts.items() if text is not None})


def _json_rows(text: str) -> Iterator[Row]:
    """Objects one after another, or one array of them. Numbers stay as they are spelled."""
    decoder = json.JSONDecoder(parse_int=str, parse_float=str, parse_constant=lambda _: None)
    gap = re.compile(r"[\s\ufeff,]*")
    position, line = 0, 1
    while (start := gap.match(text, position).end()) < len(text):  # type: ignore[union-attr]
        line += text.count("\n", position, start)
        try:
            item, position = decoder.raw_decode(text, start)
        except json.JSONDecodeError as error:
            raise _Unreadable(f"row {error.lineno} is not valid JSON ({error.msg}). Mend that row.") from None
        if isinstance(item, list):
            yield from (_json_row(number, member) for number, member in enumerate(item, 1))
        else:
            yield _json_row(line, item)
        line += text.count("\n", start, position)


def read(location: str, decoder: TextDecoder) -> list[Row]:
    content = storage.read_bytes(location)
    try:
        if content.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
            raise _Unreadable("it is a workbook. Save it as CSV.")
        text = decoder.decode(content).replace("\ufeff", "").rstrip("\x1a\0")
        if "\0" in text:
            raise _Unreadable("it is not a text file. Save it as CSV.")
        is_json = re.match(r'\s*(\[\s*)?\{\s*["}]', text) or location.lower().endswith((".jsonl", ".ndjson"))
        return list(_json_rows(text) if is_json else _table_rows(text))
    except _Unreadable as error:
        raise InvalidError(f"The manifest {location} cannot be read: {error}") from None
    except UndecodableText as error:
        raise InvalidError(
            f"The manifest {location} cannot be read: {error}. Save it as UTF-8, or set data.encoding."
        ) from None
    except (csv.Error, RecursionError) as error:
        raise InvalidError(
            f"The manifest {location} cannot be read ({error}). Close any open quote."
        ) from None


def _spellings(folder: str, path: str) -> Iterator[str]:
    """Where the file may lie, likeliest first. Accents may be composed or not."""
    slashed = path.replace("\\", "/").removeprefix("file://")
    for form in (slashed, unicodedata.normalize("NFC", slashed), unicodedata.normalize("NFD", slashed), path):
        location = storage.locate(folder, form)
        scheme = next(filter(location.startswith, storage.SCHEMES), "")
        yield scheme + posixpath.normpath(location.removeprefix(scheme))


def _bucket_files(locations: Iterator[str]) -> dict[str, File]:
    """Lists whole folders, which takes one request for a thousand files."""
    folders = {storage.join(posixpath.dirname(place), "") for place in locations if storage.is_remote(place)}
    files: dict[str, File] = {}
    listed = None
    for folder in sorted(folders):
        if listed is None or not folder.startswith(listed):
            listed = folder
            files |= {
                folder + file.path: file._replace(path=folder + file.path) for file in storage.walk(folder)
            }
    return files


def _find(folder: str, path: str, in_buckets: dict[str, File]) -> File:
    for location in _spellings(folder, path):
        if location in in_buckets:
            return in_buckets[location]
        if not storage.is_remote(location) and os.path.lexists(location):
            return disk.describe(location, location)
    return File(readable(next(_spellings(folder, path))), problem="no such file")


def entries(manifest: str, rows: list[Row]) -> Iterator[Entry]:
    folder = posixpath.dirname(manifest)
    in_buckets = _bucket_files(next(_spellings(folder, row.path)) for row in rows if row.path)
    for row in rows:
        file = _find(folder, row.path, in_buckets) if row.path else File(manifest, problem="no path")
        entry = Entry(file, row.label, row.split, row.group, row=row.number)
        if ignored := file_kinds.why_ignored(posixpath.basename(file.path)):
            yield entry._replace(status=IGNORED, reason=ignored)
        elif file.problem or not row.label:
            yield entry._replace(status=REJECTED, reason=file.problem or "no label")
        else:
            yield entry
