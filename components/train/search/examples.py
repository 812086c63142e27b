"""The images that a search learns from: their labels and groups, samples of them, and folds."""

import dataclasses
from collections.abc import Iterable, Mapping

import numpy as np

from components.artifacts import catalog, records, tags
from components.artifacts.dataset import Dataset
from components.artifacts.task import SINGLE, Task
from components.io.arrays import load_arrays, save_arrays
from components.sampling import ranks
from components.train.class_weights import image_shares

FOLDS = 5


@dataclasses.dataclass(frozen=True)
class Examples:
    """The training and validation images, one element each, in the order of their ids."""

    ids: np.ndarray
    # The position of each image's class, or for tags [images, tags] flags.
    labels: np.ndarray
    # Equal for images that must share a fold.
    groups: np.ndarray
    is_validation: np.ndarray

    @classmethod
    def of(cls, dataset: Dataset) -> "Examples":
        by_split = {split: catalog.examples(dataset, split) for split in (records.TRAIN, records.VALIDATION)}
        return cls.from_entries(by_split, list(dataset.class_ids), dataset.task)

    @classmethod
    def from_entries(
        cls, by_split: Mapping[str, Iterable[catalog.CatalogEntry]], classes: list[str], task: Task = SINGLE
    ) -> "Examples":
        positions = {name: position for position, name in enumerate(classes)}
        rows = []
        for split, entries in by_split.items():
            for entry in entries:
                if entry.label in positions or (task.has_tags and entry.label):
                    rows.append((entry.id, entry.label, entry.cluster, split == records.VALIDATION))
        ids, stored, group_names, is_validation = zip(*sorted(rows), strict=True)
        if task.has_tags:
            labels = tags.presence(stored, classes)
        else:
            labels = np.array([positions[label] for label in stored])
        # A group is numbered by its first image.
        _, first_rows, groups = np.unique(group_names, return_index=True, return_inverse=True)
        return cls(np.array(ids), labels, first_rows[groups], np.array(is_validation))

    @classmethod
    def joined(cls, parts: Iterable["Examples"]) -> "Examples":
        """Returns one after the other, and so not in the order of their ids."""
        columns = zip(*(vars(part).values() for part in parts), strict=True)
        return cls(*map(np.concatenate, columns))

    def save(self, location: str) -> None:
        save_arrays(location, vars(self))

    @classmethod
    def load(cls, location: str) -> "Examples":
        return cls(**load_arrays(location))

    def __len__(self) -> int:
        return len(self.ids)

    @property
    def has_tags(self) -> bool:
        return tags.are_tags(self.labels)

    @property
    def strata(self) -> np.ndarray:
        """Returns each image's class, or else what is rarest about its tags: one that it has, or lacks."""
        return tags.strata(self._rarer_sides()) if self.has_tags else self.labels

    def _rarer_sides(self) -> np.ndarray:
        """Returns the tags' flags, turned round for each tag that most images have."""
        return self.labels ^ (self.labels.mean(axis=0) > 0.5)

    def where(self, chosen: np.ndarray) -> "Examples":
        return Examples(*(column[chosen] for column in vars(self).values()))

    def sample(self, count: int) -> np.ndarray:
        """Returns the rows of that many images. Strata take turns, and within each its groups do."""
        strata = self.strata
        within_group = ranks(self.groups * (strata.max() + 1) + strata)
        turn = ranks(strata, np.argsort(within_group, kind="stable"))
        return np.sort(np.argsort(turn, kind="stable")[:count])

    def dealt_folds(self, seed: int) -> np.ndarray:
        """Returns each image's fold. Whole groups are dealt in turn, stratum by stratum."""
        _, groups = np.unique(self.groups, return_inverse=True)
        strata = self.strata
        sizes = np.bincount(strata)
        # A group of several strata counts for its rarest.
        rarity = np.full(groups.max() + 1, np.inf)
        np.minimum.at(rarity, groups, sizes[strata] + strata / len(sizes))
        order = np.lexsort((np.random.default_rng(seed).random(len(rarity)), rarity))
        return (np.argsort(order) % FOLDS)[groups]

    def folds(self, seed: int) -> np.ndarray:
        """Returns each image's fold, or -1 where no other fold would have its class, or one of its tags."""
        folds = self.dealt_folds(seed)
        is_needed = self._holds_a_whole_tag(folds) if self.has_tags else self._holds_a_whole_class(folds)
        return np.where(is_needed, -1, folds)

    def _holds_a_whole_class(self, folds: np.ndarray) -> np.ndarray:
        """Flags the images of the groups with a class that lies in one fold alone."""
        cells = self.labels * FOLDS + folds
        is_whole = np.bincount(cells)[cells] == np.bincount(self.labels)[self.labels]
        return np.isin(self.groups, self.groups[is_whole])

    def _holds_a_whole_tag(self, folds: np.ndarray) -> np.ndarray:
        """Flags the images of the groups with a tag that lies in one fold alone, unless those are most."""
        flags = self._rarer_sides()
        folds_with_tag = np.sum([flags[folds == fold].any(axis=0) for fold in range(FOLDS)], axis=0)
        is_needed = np.isin(self.groups, self.groups[flags[:, folds_with_tag == 1].any(axis=1)])
        # Each large group may have some rare tag of its own. The other tags must still be calibrated.
        if is_needed.mean() > 0.5 and (folds_with_tag > 1).any():
            return np.zeros(len(self), bool)
        return is_needed

    def weights(self, balanced: bool) -> np.ndarray:
        """Returns each image's share. If `balanced`, all classes count alike."""
        return image_shares(self.labels, balanced)
