"""What the data check looks at, and what it says."""

import collections
import dataclasses
import functools

import numpy as np
import pyarrow as pa

from components.artifacts.changes import LabelChanges
from components.artifacts.evaluation import ReportImage
from components.artifacts.ledger import Ledger
from components.artifacts.task import MULTI, NO_TAGS
from components.io import tables


@dataclasses.dataclass(frozen=True)
class DataFinding:
    rule: str
    text: str
    # Whether it ends a run as `bad-data`. Otherwise it is a warning.
    stops: bool = True
    # Images that show it.
    pictures: tuple[ReportImage, ...] = ()


@dataclasses.dataclass(frozen=True)
class DataChange:
    accepted: Ledger
    proposed: Ledger
    catalog: pa.Table
    comparison: LabelChanges

    @property
    def turns_to_tags(self) -> bool:
        return turns_to_tags(self.accepted, self.proposed)

    @functools.cached_property
    def groups(self) -> np.ndarray:
        """Returns each picture's group. One that is no longer listed has its own."""
        pictures = tables.column(self.catalog, "picture")
        clusters, names = tables.codes(self.catalog["cluster"])
        groups = len(names) + np.arange(len(self.comparison.after))
        groups[pictures[pictures >= 0]] = clusters[pictures >= 0]
        return groups

    def class_counts(self, labels: np.ndarray) -> dict[str, int]:
        """Returns how many of these labels, which are places in the comparison's names, have each class."""
        sizes = zip(self.comparison.classes, self.comparison.class_sizes(labels).tolist(), strict=True)
        return {name: size for name, size in sizes if size}

    def kind_counts(self, labels: np.ndarray) -> collections.Counter[str]:
        """Returns `class_counts`, with the images that have no tags as a kind of their own."""
        sizes = collections.Counter(self.class_counts(labels))
        if self.comparison.task.has_tags and NO_TAGS in self.comparison.names:
            sizes[NO_TAGS] = int(np.sum(labels == self.comparison.names.index(NO_TAGS)))
        return sizes

    def is_established(self, labels: np.ndarray, least: int) -> np.ndarray:
        """Flags the comparison's names of which every kind has at least so many of these labels."""
        sizes = self.kind_counts(labels)
        kinds = (self.comparison.task.members(name) or (name,) for name in self.comparison.names)
        return np.array([min(sizes[kind] for kind in own) >= least for own in kinds], bool)


def turns_to_tags(accepted: Ledger, proposed: Ledger) -> bool:
    """Returns whether the old labels named one class, and said nothing about the other tags."""
    return proposed.entry.task.has_tags and not accepted.entry.task.has_tags


def keeps_its_tags(old_label: str, new_label: str) -> bool:
    return set(MULTI.members(old_label)) <= set(MULTI.members(new_label))


def loses_a_tag(names: list[str], before: np.ndarray, after: np.ndarray) -> np.ndarray:
    """Flags the pictures that are in use both times, and lose a tag. Labels are places in `names`."""
    loses = np.zeros(len(before), bool)
    for row in np.flatnonzero((before >= 0) & (after >= 0) & (before != after)):
        loses[row] = not keeps_its_tags(names[before[row]], names[after[row]])
    return loses


def some_paths(catalog: pa.Table, rows: np.ndarray) -> str:
    """Returns the paths of the catalog's first few `rows`, as words for a message."""
    return "for example " + ", ".join(path for (path,) in tables.rows(catalog.take(rows[:3]), "path"))
