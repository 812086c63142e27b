"""CSV and TSV as spreadsheets save them, with or without a header, and lists of `path label` lines."""

import csv
import io
import re
from collections.abc import Iterator, Mapping, Sequence
from itertools import islice

from components.sources.manifest import columns
from components.sources.manifest.table import Table, Unreadable, as_cell, looks_like_path
from components.sources.split_names import split_named

_DELIMITERS = ",\t;|"
_HEADER_WITHIN = 50
# A path may hold spaces, so it ends at its extension.
_LISTED = re.compile(r'"?(.+?\.[A-Za-z][A-Za-z0-9]{1,3}|\S+)"?(?:\s+(.*))?')
_NUMBER = re.compile(r"-?[0-9][0-9.]*")

Cells = tuple[int, list[str]]


def _cells(text: str, delimiter: str) -> Iterator[Cells]:
    """The rows that hold something, numbered as a spreadsheet numbers them."""
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True)
    for number, cells in enumerate(reader, 1):
        while cells and not cells[-1].strip():
            cells.pop()
        is_comment = len(cells) == 1 and cells[0].startswith("#") and not looks_like_path(cells[0])
        if cells and not is_comment:
            yield number, cells


def _swallows_rows(cell: str, text: str, delimiter: str) -> bool:
    """A note may run over several lines. After a quote that was left open, those lines are other rows."""
    lines = [line.split(delimiter) for line in cell.strip().splitlines()[1:]]
    return bool(lines) and (
        text.endswith(cell) or any(len(line) > 1 and any(map(looks_like_path, line)) for line in lines)
    )


def _numbered(kind: str, rows: list[Cells]) -> Table:
    width = max(len(cells) for _, cells in rows)
    return Table(f"{kind} without a header", [str(number + 1) for number in range(width)], rows)


def _aligned(rows: list[Cells]) -> list[Cells]:
    """In Vertex AutoML's `[split,]path,label`, each row may leave out its split."""
    if any(len(cells) > 1 and columns.is_split(cells[0]) for _, cells in rows):
        return [(number, [""] * (not columns.is_split(cells[0])) + cells) for number, cells in rows]
    return rows


def _below(text: str, delimiter: str, above: int, header: list[str] | None) -> Table:
    rows = []
    for number, cells in _cells(text, delimiter):
        # Joined files repeat their header.
        if number <= above or cells == header:
            continue
        if header and len(cells) > len(header):
            raise Unreadable(
                f"row {number} has {len(cells)} cells under {len(header)} headers. "
                f"Put quotes around a value that holds {delimiter!r}, or give each column a header."
            )
        if any(_swallows_rows(cell, text, delimiter) for cell in cells):
            raise Unreadable(f"row {number} runs over several lines. Close its open quote.")
        rows.append((number, cells))
    if header:
        return Table("a table", [name.strip() for name in header], rows)
    return _numbered("a table", _aligned(rows))


def _listed(text: str, class_names: Sequence[str]) -> Table | None:
    """With `class_names`, the words after a path are their numbers."""
    lines = ((number, line.strip()) for number, line in enumerate(text.splitlines(), 1))
    found = [(number, match) for number, line in lines if (match := _LISTED.fullmatch(line))]
    first = next((at for at, (_, match) in enumerate(found[:_HEADER_WITHIN]) if looks_like_path(match[1])), 0)
    rows = [(number, [match[1], match[2] or ""]) for number, match in found[first:] if match[0][0] != "#"]
    words = [cells[1].split() for _, cells in rows]
    are_numbers = all(word.isdecimal() for some in words for word in some)
    if not any(words) or not (are_numbers or looks_like_path(rows[0][1][0])):
        return None
    # `golden retriever` is one label, and `0.3 mono` is two columns.
    is_table = len({len(some) for some in words}) == 1 and any(
        all(_NUMBER.fullmatch(word) or split_named(word) for word in column)
        for column in zip(*words, strict=True)
    )
    for (number, cells), some in zip(rows, words, strict=True):
        if class_names and are_numbers:
            if any(int(word) >= len(class_names) for word in some):
                raise Unreadable(f"row {number} has a class number that synsets.txt lacks. Export it again.")
            cells[1] = as_cell([class_names[int(word)] for word in some])
        elif is_table:
            cells[1:] = some
    return _numbered("a list", rows)


def _opening(text: str, delimiter: str) -> tuple[list[Cells], list[Cells]]:
    """The first rows, cut before the first one that holds a path."""
    rows = list(islice(_cells(text[:65_536], delimiter), _HEADER_WITHIN))
    cut = next((at for at, (_, cells) in enumerate(rows) if any(map(looks_like_path, cells))), len(rows))
    return rows[:cut], rows[cut:]


def table(text: str, chosen: Mapping[str, str | None], class_names: Sequence[str] = ()) -> Table:
    openings = {delimiter: _opening(text, delimiter) for delimiter in _DELIMITERS}
    # A title above the header may hold a word such as "image" too, so the fullest header wins.
    for roles in ({"path", "label"}, {"path"}):
        for delimiter, (before, _) in openings.items():
            for number, cells in before:
                if len(cells) > 1 and roles <= columns.roles_in(cells, chosen):
                    return _below(text, delimiter, number, cells)
    for delimiter, (before, data) in openings.items():
        if 2 * sum(len(cells) > 1 and any(map(looks_like_path, cells)) for _, cells in data) >= len(data) > 0:
            number, cells = before[-1] if before else (0, [])
            is_header = len(cells) >= max(len(row) for _, row in data)
            return _below(text, delimiter, number, cells if is_header else None)
    if listed := _listed(text, class_names):
        return listed
    raise Unreadable(
        "it has no header row with the columns `path` and `label`. Add one, or name them in data.columns."
    )
