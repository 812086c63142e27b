"""Recognises the tables that Everlens writes, so that a model's guess is never taken for a label.

It goes by columns and values, which outlast a spreadsheet's saving, and never by a file's name.
A table that has only some of those columns may be a person's, and its owner is asked.
"""

import re
from collections.abc import Sequence

from components.artifacts.dataset import DUPLICATE, IGNORED, REJECTED, USED
from components.sources.formats.table import Table, plain

# A probability as `predict` prints it, or as a spreadsheet shows it. People rate in rounder numbers.
_PROBABILITY = re.compile(r"0?[.,][0-9]{3,}|[0-9]{1,3}[.,][0-9]+\s*%|[0-9][.,][0-9]{2,}[eE]-0?1")
# The third column of `predict`'s lines: a share, or an anomaly score.
_PRINTED_SHARE = re.compile(r"[0-9]{1,3}\.[0-9]%|score (-?[0-9]+\.[0-9]{2}|nan|inf)")
# How each reason that `suggest` gives begins.
_REASON = re.compile(r"Typical of|Unlike any|Probably|Unsure|Drawn at random")
_SOME_PICKS_KEYS = {"tags", "anomalyscore", "random"}
_STATUSES = {USED, DUPLICATE, IGNORED, REJECTED}
# A line without a header has its label second. Any column but these is one that a person has added.
_OWN_COLUMNS = {"label", "2", "confidence", "needsreview", "unfamiliar", "error", "status", "reason"}
_OWN_COLUMNS |= {"tags", "certainty", "anomalyscore"}
# `review --json` has these for tags.
_GUESSED_COLUMNS = ("suggested", "suggestedtags", "missingtags", "wrongtags")
_KEEP_TWO_COLUMNS = "save them with only the columns `path` and `label`"


def _check_first(header: list[str]) -> str:
    # Beside `tags`, `label` is only the likeliest of them.
    keep = _KEEP_TWO_COLUMNS.replace("`label`", "`tags`") if "tags" in header else _KEEP_TWO_COLUMNS
    return f"Once a person has checked each row, {keep}. Until then, move the file elsewhere."


def _holds_probabilities(table: Table, place: int) -> bool:
    """Says whether most cells are probabilities. A sure model's 1 says nothing either way."""
    cells = [cell for cell in table.column(place) if cell not in ("", "1", "1.0", "1,0")]
    matches = sum(_PROBABILITY.fullmatch(cell) is not None for cell in cells)
    return 2 * matches > len(cells)


def _is_from_predict(table: Table, header: list[str]) -> bool:
    """Says whether it has both flags of `predict`'s CSV and JSON, or the shares of its lines."""
    if header[:3] == ["1", "2", "3"]:
        shares = [cell for cell in table.column(2) if cell]
        return len(header) <= 4 and bool(shares) and all(map(_PRINTED_SHARE.fullmatch, shares))
    if "unfamiliar" in header and "needsreview" in header:
        return True
    return "confidence" in header and any(name.startswith("probabilityof") for name in header)


def _columns_like_predicts(table: Table, header: list[str]) -> list[int]:
    """Returns the places of columns that `predict` writes, and that a person's table may have too."""
    if header[:3] == ["1", "2", "3"]:
        return [2] if _holds_probabilities(table, 2) else []
    places = [
        place for place, name in enumerate(header) if name.startswith(("probabilityof", "probabilities"))
    ]
    if "anomalyscore" in header:
        places.append(header.index("anomalyscore"))
    if "confidence" in header:
        confidence = header.index("confidence")
        if "needsreview" in header or "unfamiliar" in header or _holds_probabilities(table, confidence):
            places.insert(0, confidence)
    return places


def _has_suggests_keys(table: Table, header: list[str]) -> bool:
    return table.kind == "JSON" and set(header) - _SOME_PICKS_KEYS == {"label", "path", "reason"}


def _is_from_suggest(table: Table, header: list[str]) -> bool:
    return _has_suggests_keys(table, header) and all(map(_REASON.match, table.column(header.index("reason"))))


def _has_checks_statuses(table: Table, header: list[str]) -> bool:
    if "status" not in header or "reason" not in header:
        return False
    statuses = [cell.casefold() for cell in table.column(header.index("status"))]
    return USED in statuses and 2 * sum(status in _STATUSES for status in statuses) > len(statuses)


def is_sheet(header: Sequence[str]) -> bool:
    """Says whether the header is that of a CSV file from `suggest` or `review`."""
    return [plain(name) for name in header[:3]] == ["path", "label", "suggested"]


def why_no_labels(table: Table, label_column: str) -> str | None:
    """Returns why the column surely holds nobody's labels, with the way to use it, and otherwise None."""
    header = [plain(name) for name in table.header]
    column = plain(label_column)
    if column in _GUESSED_COLUMNS:
        return f"`{label_column}` holds a model's guesses. Put your answers in a column called `label`."
    if column not in _OWN_COLUMNS:
        return None
    if _is_from_predict(table, header):
        return f"it holds a model's guesses, as `everlens predict` writes them. {_check_first(header)}"
    if _is_from_suggest(table, header):
        return f"it holds a model's guesses, as `everlens suggest --json` prints them. {_check_first(header)}"
    if _has_checks_statuses(table, header) and {"path", "label", "split"} <= set(header):
        return (
            "it is the list that `everlens check --list` writes, and its copy of the labels would undo later "
            f"corrections. If you have corrected rows in it, {_KEEP_TWO_COLUMNS}. Move this file elsewhere."
        )
    return None


def resemblance(table: Table, label_column: str) -> str:
    """Returns why the column may hold Everlens's output as well as a person's labels, and otherwise ""."""
    header = [plain(name) for name in table.header]
    if plain(label_column) not in _OWN_COLUMNS:
        return ""
    if places := _columns_like_predicts(table, header):
        return f"with its column `{table.header[places[0]]}`, it may hold the guesses of `everlens predict`"
    if _has_suggests_keys(table, header):
        return "with its key `reason`, it may hold the guesses of `everlens suggest --json`"
    if _has_checks_statuses(table, header):
        return "with its column `status`, it may be an old list from `everlens check --list`"
    return ""
