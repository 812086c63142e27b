"""The images that a search learns from: their labels and groups, samples of them, and folds."""

import dataclasses
from collections.abc import Iterable, Mapping

import numpy as np

from components.artifacts import catalog, records
from components.artifacts.dataset import Dataset
from components.io.arrays import load_arrays, save_arrays
from components.sampling import ranks

FOLDS = 5
# Below this many images a class gains no more weight, or a stray label would steer the head.
_RAREST = 10


@dataclasses.dataclass(frozen=True)
class Examples:
    """The training and validation images, one element each, in the order of their ids."""

    ids: np.ndarray
    labels: np.ndarray
    # Equal for images that must share a fold.
    groups: np.ndarray
    is_validation: np.ndarray

    @classmethod
    def of(cls, dataset: Dataset) -> "Examples":
        by_split = {split: catalog.examples(dataset, split) for split in (records.TRAIN, records.VALIDATION)}
        return cls.from_entries(by_split, list(dataset.class_ids))

    @classmethod
    def from_entries(
        cls, by_split: Mapping[str, Iterable[catalog.CatalogEntry]], classes: list[str]
    ) -> "Examples":
        places = {name: place for place, name in enumerate(classes)}
        rows = sorted(
            (entry.id, places[entry.label], entry.cluster or str(entry.id), split == records.VALIDATION)
            for split, entries in by_split.items()
            for entry in entries
            if entry.label in places
        )
        ids, labels, clusters, is_validation = map(np.array, zip(*rows, strict=True))
        _, first, groups = np.unique(clusters, return_index=True, return_inverse=True)
        return cls(ids, labels, first[groups], is_validation)

    def save(self, location: str) -> None:
        save_arrays(location, vars(self))

    @classmethod
    def load(cls, location: str) -> "Examples":
        return cls(**load_arrays(location))

    def __len__(self) -> int:
        return len(self.ids)

    def where(self, chosen: np.ndarray) -> "Examples":
        return Examples(*(column[chosen] for column in vars(self).values()))

    def sample(self, count: int) -> np.ndarray:
        """The rows of that many. Classes take turns, and within a class its groups do."""
        within_group = ranks(self.groups * (self.labels.max() + 1) + self.labels)
        turn = ranks(self.labels, np.argsort(within_group, kind="stable"))
        return np.sort(np.argsort(turn, kind="stable")[:count])

    def folds(self, seed: int) -> np.ndarray:
        """Whole groups, dealt in turn, class by class. -1 where no other fold has the class."""
        _, groups = np.unique(self.groups, return_inverse=True)
        sizes = np.bincount(self.labels)
        # A group of several classes counts for its rarest.
        rarity = np.full(groups.max() + 1, np.inf)
        np.minimum.at(rarity, groups, sizes[self.labels] + self.labels / len(sizes))
        order = np.lexsort((np.random.default_rng(seed).random(len(rarity)), rarity))
        folds = (np.argsort(order) % FOLDS)[groups]
        cells = self.labels * FOLDS + folds
        holds_whole_class = np.bincount(cells)[cells] == sizes[self.labels]
        return np.where(np.isin(groups, groups[holds_whole_class]), -1, folds)

    def weights(self, balanced: bool) -> np.ndarray:
        """They sum to 1. If `balanced`, every class has the same share."""
        weights = 1 / np.bincount(self.labels).clip(_RAREST)[self.labels] if balanced else np.ones(len(self))
        return (weights / weights.sum()).astype(np.float32)
