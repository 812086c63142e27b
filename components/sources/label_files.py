"""`data.labels`: manifests that add images to a source, or correct its labels, and leave its files alone."""

import dataclasses
import posixpath
import re
from collections.abc import Iterator, Sequence

from components.errors import InvalidError
from components.images import file_kinds
from components.io import storage
from components.io.spreadsheets import as_typed
from components.io.storage.backend import File
from components.io.text import TextDecoder
from components.io.wording import counted, listed, printable
from components.sources import cells, manifest
from components.sources.entry import WHOLE_FILE, Entry
from components.sources.manifest import paths
from components.sources.manifest.table import plain
from components.sources.reading import Reading

# The column in which `review` keeps the label that it doubted.
FILED_AS = "filed_as"
# As the catalog names an image inside a file of records.
_RECORD = re.compile(r"(.+)#([0-9]{1,15})", re.DOTALL)


def locations(given: Sequence[str]) -> Iterator[str]:
    """A folder stands for the manifests in it, in the order of their names."""
    for location in given:
        if storage.is_folder(location):
            # Excel keeps a lock file beside an open one.
            names = (
                it
                for it in storage.list_names(location)
                if not (file_kinds.why_ignored(it) or it.startswith("~$"))
            )
            for name in names:
                # An XML file here is the labelling configuration that `suggest` wrote beside its tasks.
                if name.lower().endswith((*manifest.EXTENSIONS, *manifest.WORKBOOKS)) and not name.endswith(
                    ".xml"
                ):
                    yield storage.join(location, name)
        elif storage.exists(location):
            yield location
        else:
            raise InvalidError(
                f"data.labels: {printable(location)} does not exist. Restore it, or remove it there."
            )


def typed_rows(found: manifest.Manifest, decoder: TextDecoder) -> list[manifest.Row]:
    """Without the rows that are still as Everlens wrote them: empty, or with the label that was doubted."""
    rows = [row._replace(label=as_typed(row.label)) for row in found.rows]
    if _is_review(found):
        before = manifest.read(found.location, decoder, {"label": FILED_AS}).rows
        rows = [row for row, old in zip(rows, before, strict=True) if row.label != as_typed(old.label)]
    return [row for row in rows if row.label]


def _is_review(found: manifest.Manifest) -> bool:
    return plain(FILED_AS) in map(plain, found.header)


def _entries(found: manifest.Manifest, decoder: TextDecoder) -> Iterator[Entry]:
    location, rows = found.location, typed_rows(found, decoder)
    if found.is_label_inferred and "suggested" in map(plain, found.header):
        raise InvalidError(
            f"data.labels: {printable(location)} has no column called `label`. "
            "Put your answers under that name."
        )
    if several := next((row for row in rows if len(cells.members(row.label) or ()) > 1), None):
        raise InvalidError(
            f"data.labels: row {several.number} of {printable(location)} has several labels: "
            f"{listed(cells.members(several.label) or ())}. Keep one, or mark one as ground truth."
        )
    files = paths.as_written(dataclasses.replace(found, rows=rows), posixpath.dirname(location))
    first: dict[str, Entry] = {}
    for entry in paths.entries(rows, files):
        if (other := first.setdefault(entry.file.path, entry)).label.casefold() != entry.label.casefold():
            raise InvalidError(
                f"data.labels: rows {other.row} and {entry.row} of {printable(location)} "
                f"give one image the labels {other.label!r} and {entry.label!r}. Keep one."
            )
        inside = _RECORD.fullmatch(entry.file.path) if entry.file.problem else None
        yield Entry(File(inside[1]), entry.label, record=int(inside[2]), row=entry.row) if inside else entry


def entries(given: Sequence[str], decoder: TextDecoder, reading: Reading) -> list[Entry]:
    """In order, so that a later one can overrule an earlier one. Corrections from `review` come last."""
    found, newest, overruled = [], dict[str, Entry](), []
    for file in sorted((manifest.read(it, decoder) for it in locations(given)), key=_is_review):
        for entry in _entries(file, decoder):
            if newest.get(entry.file.path, entry).label != entry.label and entry.record == WHOLE_FILE:
                overruled.append(
                    f"{printable(file.location)} makes {printable(entry.file.path)} {entry.label!r}"
                )
            newest[entry.file.path] = entry
            found.append(entry)
    if overruled:
        reading.warnings.append(
            f"Files in data.labels disagree on {counted(len(overruled), 'image')}. For one, {overruled[-1]}."
        )
    return found
