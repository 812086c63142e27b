"""Finds class folders that may be batches, since the same folders repeat inside them."""

import collections
import posixpath
import re
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from components.io.text import class_name
from components.io.wording import listed

_GAP = "[-_. /]?"
_YEAR = "(19|20)[0-9]{2}"
_DAY = "(0[1-9]|[12][0-9]|3[01])"
_MONTH_NAME = (
    "(jan(uary)?|feb(ruary)?|mar(ch)?|apr(il)?|may|june?|july?|aug(ust)?|sep(t|tember)?|oct(ober)?"
    "|nov(ember)?|dec(ember)?)"
)
_MONTH = f"(0[1-9]|1[0-2]|{_MONTH_NAME})"
_TIME = "([-_ t][0-9][-_.:0-9]+)?"
_DATE = (
    f"{_YEAR}({_GAP}({_MONTH}({_GAP}{_DAY}{_TIME})?|[qw][0-9]{{1,2}}))?"
    f"|({_DAY}{_GAP})?({_MONTH}|{_MONTH_NAME}{_GAP}{_DAY}|{_MONTH}[-_.]{_DAY}){_GAP}{_YEAR}"
)
# A number alone may be a class, and so may one after a word such as `grade` or `type`.
_NUMBERED = "(batch|lot|run|session|shift|upload|import|delivery|day|week|month)[-_. #]?[0-9][-_.0-9]*"
# It matches a path's end, since a date may take several folders, as in `2025/01`.
_BATCH = re.compile(f"(^|/)({_DATE}|{_NUMBERED})$", re.IGNORECASE)


class Hints(NamedTuple):
    """What is known about the folders, apart from their names."""

    group_pattern: str | None
    # The classes of the root's accepted data, as the source names them.
    accepted_classes: frozenset[str]


def _pattern(depth: int) -> str:
    """Returns the `data.label_pattern` that takes the folder with `depth` others above it."""
    above = f"(?:[^/]+/){{{depth}}}" if depth else ""
    return f"^{above}([^/]+)/"


def _repeated_names(inside: Mapping[str, Mapping[str, int]], total: int) -> list[str]:
    """Returns the names that would do as classes. `inside` counts each class folder's images by name."""
    holders = collections.Counter(name for counts in inside.values() for name in counts)
    repeated = {name for name, count in holders.items() if count > 1}
    explained = sum(counts[name] for counts in inside.values() for name in repeated & counts.keys())
    # One folder in each class, such as `Imgs`, tells no images apart.
    divides = any(len(counts) > 1 and repeated & counts.keys() for counts in inside.values())
    return sorted(holders) if divides and 2 * explained > total else []


def _are_groups(folders: Collection[str], group_pattern: str | None) -> bool:
    """Says whether the pattern captures something in each folder's own name."""
    if not group_pattern:
        return False
    for folder in folders:
        match = re.search(group_pattern, f"{folder}/")
        if not match or match.end(match.lastindex or 0) <= len(posixpath.dirname(folder)) + 1:
            return False
    return True


def _was_settled(outer: Collection[str], inner: Collection[str], accepted: frozenset[str]) -> bool:
    """Says whether the root has taken outer folders for classes, and never an inner one."""
    known_outer = accepted.intersection(map(class_name, outer))
    return len(known_outer) > 1 and accepted.isdisjoint(map(class_name, inner))


def question(parent: str, classes: Sequence[str], images: Mapping[str, int], hints: Hints) -> str:
    """Returns what to ask if folders inside the `classes` fit as well as those do, and otherwise "".

    The classes lie in the folder `parent`. `images` counts the images by folder.
    """
    prefix = posixpath.join(parent, "")
    below = {
        tuple(folder.removeprefix(prefix).split("/")): count
        for folder, count in images.items()
        if folder.startswith(prefix)
    }
    names = set(classes)
    below = {parts: count for parts, count in below.items() if parts[0] in names}
    for level in range(1, max(map(len, below), default=0)):
        inside: dict[str, collections.Counter[str]] = collections.defaultdict(collections.Counter)
        for parts, count in below.items():
            if level < len(parts) and not _BATCH.search("/".join(parts[1 : level + 1])):
                inside[parts[0]][parts[level]] += count
        rivals = _repeated_names(inside, sum(below.values()))
        folders = {prefix + "/".join(parts[: level + 1]) for parts in below if level < len(parts)}
        if not rivals or _was_settled(names, rivals, hints.accepted_classes):
            continue
        if not _are_groups(folders, hints.group_pattern):
            depth = prefix.count("/")
            return (
                f"The folders {listed(sorted(inside), 3)} hold the same folders, such as "
                f"{listed(rivals, 3)}, so either could be the classes. "
                f"For the inner ones, set data.label_pattern to '{_pattern(depth + level)}'. "
                f"For the outer ones, set it to '{_pattern(depth)}'."
            )
    return ""
