"""Recognises the tables that Everlens writes, so that a model's guess is never taken for a label.

It goes by columns and values, which outlast a spreadsheet's saving, and never by a file's name.
"""

import re

from components.artifacts.dataset import DUPLICATE, IGNORED, REJECTED, USED
from components.sources.manifest.table import Table, plain

# A probability as `predict` prints it, or as a spreadsheet shows it. People rate in rounder numbers.
_PROBABILITY = re.compile(r"0?[.,][0-9]{3,}|[0-9]{1,3}[.,][0-9]+\s*%|[0-9][.,][0-9]{2,}[eE]-0?1")
_STATUSES = {USED, DUPLICATE, IGNORED, REJECTED}
# A line without a header has its label second. Any column but these is one that a person has added.
_OWN_COLUMNS = {"label", "2", "confidence", "needsreview", "unfamiliar", "error", "status", "reason"}
_KEEP_TWO_COLUMNS = "save them with only the columns `path` and `label`"
_CHECK_FIRST = (
    f"Once a person has checked each row, {_KEEP_TWO_COLUMNS}. Until then, move the file elsewhere."
)


def _holds_probabilities(table: Table, place: int) -> bool:
    """A sure model gives exactly 1, which says nothing either way."""
    cells = [cell for cell in table.column(place) if cell not in ("", "1", "1.0", "1,0")]
    matches = sum(_PROBABILITY.fullmatch(cell) is not None for cell in cells)
    return 2 * matches > len(cells)


def _is_from_predict(table: Table, header: list[str]) -> bool:
    if header[:3] == ["1", "2", "3"]:
        return _holds_probabilities(table, 2)
    if "unfamiliar" in header and "needsreview" in header:
        return True
    if any(name.startswith(("probabilityof", "probabilities")) for name in header):
        return True
    if "confidence" not in header:
        return False
    has_flag = "needsreview" in header or "unfamiliar" in header
    return has_flag or _holds_probabilities(table, header.index("confidence"))


def _is_from_check(table: Table, header: list[str]) -> bool:
    if "status" not in header or "reason" not in header:
        return False
    statuses = [cell.casefold() for cell in table.column(header.index("status"))]
    return USED in statuses and 2 * sum(status in _STATUSES for status in statuses) > len(statuses)


def why_no_labels(table: Table, label_column: str) -> str | None:
    """Returns why the column holds nobody's labels, with the way to use it, or None if it may hold some."""
    header = [plain(name) for name in table.header]
    column = plain(label_column)
    if column == "suggested":
        return "`suggested` holds a model's guesses. Put your answers in a column called `label`."
    if column not in _OWN_COLUMNS:
        return None
    if _is_from_predict(table, header):
        return f"it holds a model's guesses, as `everlens predict` writes them. {_CHECK_FIRST}"
    if table.kind == "JSON" and sorted(header) == ["label", "path", "reason"]:
        return f"it holds a model's guesses, as `everlens suggest --json` prints them. {_CHECK_FIRST}"
    if _is_from_check(table, header):
        return (
            "it is the list that `everlens check --list` writes, and its copy of the labels would undo later "
            f"corrections. If you have corrected rows in it, {_KEEP_TWO_COLUMNS}. Move this file elsewhere."
        )
    return None
