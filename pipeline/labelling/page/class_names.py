"""Checks a name that a person has typed, so that the next run takes it for the class that they meant."""

from collections.abc import Sequence

from components.artifacts.task import NO_TAGS, TAG_SEPARATOR, Task
from components.config.data import DataSettings
from components.errors import InvalidError
from components.io.text import class_name
from components.io.wording import printable
from components.sources import cells, placeholders
from components.sources.labels import bare_name

_LONGEST = 100


def spelt(text: str, classes: Sequence[str], task: Task, data: DataSettings) -> str:
    """Returns the class that the text names, or else its spelling as a new one. Raises InvalidError."""
    if text in classes:
        return text
    name = class_name(text)
    if not 0 < len(name) <= _LONGEST or printable(name) != name:
        raise InvalidError(f"A name is one line of up to {_LONGEST} characters. Type another.")
    for known in classes:
        if bare_name(known) == bare_name(name):
            return known
    is_reserved = name.casefold() in (NO_TAGS, *placeholders.IN_WORDS) or cells.has_none(name)
    if is_reserved:
        raise InvalidError(f"{name!r} would be read as no label. Type another name.")
    if TAG_SEPARATOR in name or cells.members(name) is not None or cells.has_several(name, classes):
        raise InvalidError(f"{name!r} would be read as several labels. Type one name.")
    if task.renamed(name, data).casefold() != name.casefold():
        raise InvalidError(f"data.rename or data.retire does away with {name!r}. Type another name.")
    return name
