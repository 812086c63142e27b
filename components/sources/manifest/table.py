"""What every kind of label file is read into, before its columns have a meaning."""

import dataclasses
import json
import re
from collections.abc import Iterable, Mapping
from typing import Any

from components.images import file_kinds
from components.io import storage


class Unreadable(ValueError):
    """The message ends a sentence that starts with the file's name."""


@dataclasses.dataclass(frozen=True)
class Table:
    # In words, such as "a CSV file".
    kind: str
    # Without a header row, the columns are called 1, 2 and so on.
    header: list[str]
    # Numbered as the user's editor numbers them. A row may end early.
    rows: list[tuple[int, list[str]]]
    # The columns that the format itself marks as labels.
    marked_labels: tuple[str, ...] = ()

    def column(self, place: int) -> list[str]:
        return [cells[place].strip() if place < len(cells) else "" for _, cells in self.rows]


def plain(name: str) -> str:
    """A header without case, spaces or punctuation."""
    return re.sub(r"[\W_]", "", name.casefold())


def looks_like_path(cell: str) -> bool:
    return file_kinds.has_image_name(cell.strip()) or cell.startswith(storage.SCHEMES)


def as_cell(value: Any) -> str:
    if isinstance(value, list) and len(value) <= 1:
        return "".join(map(as_cell, value))
    if isinstance(value, bool | list | dict):
        return json.dumps(value, ensure_ascii=False, default=str)
    return "" if value is None else str(value)


def from_objects(
    kind: str, objects: Iterable[tuple[int, Mapping[str, Any]]], marked_labels: Iterable[str] = ()
) -> Table:
    """Keys that differ only in spelling share a column."""
    places: dict[str, int] = {}
    header: list[str] = []
    rows = []
    for number, fields in objects:
        cells = [""] * (len(header) + len(fields))
        for name, value in fields.items():
            if name not in places:
                same = (at for at, other in enumerate(header) if plain(other) == plain(name))
                places[name] = next((at for at in same if header[at] not in fields), len(header))
                header += [name] * (places[name] == len(header))
            cells[places[name]] = as_cell(value)
        rows.append((number, cells[: len(header)]))
    return Table(kind, header, rows, tuple(marked_labels))
