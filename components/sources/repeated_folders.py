"""Finds class folders that may be batches, since the same folders repeat inside them."""

import collections
import posixpath
import re
from collections.abc import Collection, Mapping, Sequence

from components.io.wording import listed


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


def question(
    parent: str, classes: Sequence[str], images: Mapping[str, int], group_pattern: str | None
) -> str:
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
            if level < len(parts):
                inside[parts[0]][parts[level]] += count
        rivals = _repeated_names(inside, sum(below.values()))
        folders = {prefix + "/".join(parts[: level + 1]) for parts in below if level < len(parts)}
        if rivals and not _are_groups(folders, group_pattern):
            depth = prefix.count("/")
            return (
                f"The folders {listed(sorted(inside), 3)} hold the same folders, such as "
                f"{listed(rivals, 3)}, so either could be the classes. "
                f"For the inner ones, set data.label_pattern to '{_pattern(depth + level)}'. "
                f"For the outer ones, set it to '{_pattern(depth)}'."
            )
    return ""
