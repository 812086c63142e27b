"""Cells of a label column that hold no label, or several."""

import ast
import contextlib
import re
import warnings
from collections.abc import Collection

from components.io.text import class_name

# Spreadsheets' errors in several languages, and what programs write for an empty cell. `NA` may be a class.
_NO_LABEL = re.compile(r"#(N/[ABD]|NV|Н/Д|\w[\w/ ]*[!?]|[¡¿].+|#+)|Err:\d+|nan|null|<na>|n/a", re.IGNORECASE)


def has_none(label: str) -> bool:
    return _NO_LABEL.fullmatch(label) is not None or members(label) == []


def members(label: str) -> list[str] | None:
    """The members of a list as JSON, Python or Label Studio spells it."""
    if label.startswith(("[", "(", "{")) and len(label) < 10_000:
        with (
            contextlib.suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError),
            warnings.catch_warnings(),
        ):
            warnings.simplefilter("ignore")
            value = ast.literal_eval(label)
            value = value.get("choices") if isinstance(value, dict) else value
            return (
                [class_name(str(member)) for member in value]
                if isinstance(value, list | tuple | set)
                else None
            )
    return None


def has_several(label: str, known: Collection[str] = ()) -> bool:
    """`tench, Tinca tinca` is one class, since its parts are not among the `known` labels."""
    if (found := members(label)) is not None:
        return len(found) > 1
    if re.search(r"\S *\| *\S", label):
        return True
    for separator, enough in ((";", any), (r",|\+|&|/| and ", all), (" ", all)):
        parts = [part.strip() for part in re.split(separator, label)]
        if len(parts) > 1 and all(parts) and enough(part in known for part in parts):
            return True
    return False
