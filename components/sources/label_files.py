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
from components.io.wording import listed, printable
from components.sources import cells, manifest
from components.sources.entry import Entry
from components.sources.manifest import paths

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


def _entries(location: str, decoder: TextDecoder) -> Iterator[Entry]:
    found = manifest.read(location, decoder)
    rows = [row._replace(label=as_typed(row.label)) for row in found.rows if row.label]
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


def entries(given: Sequence[str], decoder: TextDecoder) -> list[Entry]:
    """In order, so that a later one can overrule an earlier one. A row without a label is yet to be done."""
    return [entry for location in locations(given) for entry in _entries(location, decoder)]
