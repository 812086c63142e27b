"""Gives each new picture its split, once and for good. The pictures of a group go together."""

import dataclasses
import itertools
import math
import operator
from collections.abc import Iterator

import numpy as np
from scipy.sparse import csr_array

from components.artifacts.ledger import ENOUGH_IMAGES, NONE, RETIRED, TEST, TRAIN, VALIDATION
from components.config.data import DataSettings
from components.ingest.splits import anomaly_dealing, linking, shares, stratification
from components.ingest.splits.membership import Membership


@dataclasses.dataclass(frozen=True)
class Pictures:
    """Every picture that the ledger has ever seen, one element each."""

    ids: np.ndarray
    splits: np.ndarray
    # The stored label, counted from 0; -1 unless the picture can be used now.
    classes: np.ndarray
    membership: Membership
    # Equal for pictures that must share a split.
    groups: np.ndarray
    # Equal for near-duplicates, which are in one group too.
    families: np.ndarray
    # [pictures, splits]: whether the source puts one of the picture's files in that split.
    declared: np.ndarray
    # Whether `everlens suggest` picked it.
    is_suggested: np.ndarray | bool = False
    # Whether it was drawn at random to be labelled.
    is_sampled: np.ndarray | bool = False


# A group's images, as pairs of a class and a count.
Members = list[tuple[int, int]]
_HELD_OUT = (VALIDATION, TEST)


def _held_out_shares(pictures: Pictures, data: DataSettings) -> Iterator[tuple[int, np.ndarray, float]]:
    """Yields each held-out split, flags for the pictures of which it is a share, and that share."""
    is_usable = pictures.classes >= 0
    yield TEST, is_usable, shares.share_of_test(int(is_usable.sum()), data)
    is_not_for_test = is_usable & ~pictures.declared[:, TEST]
    yield VALIDATION, is_not_for_test, shares.share_of_validation(int(is_not_for_test.sum()), data)


class _Quotas:
    """How many more images each class should hold out, as groups are dealt one by one."""

    def __init__(self, pictures: Pictures, splits: np.ndarray, data: DataSettings) -> None:
        is_usable = pictures.classes >= 0
        class_count = pictures.classes.max() + 1

        def by_class(is_counted: np.ndarray) -> list[int]:
            return np.bincount(pictures.classes[is_usable & is_counted], minlength=class_count).tolist()

        self.sizes = by_class(is_usable)
        self.have = {split: by_class(splits == split) for split in (TRAIN, VALIDATION, TEST)}
        self.room: dict[int, list[int]] = {}
        new_counts = by_class(splits == NONE)
        for split, pool, share in _held_out_shares(pictures, data):
            self.room[split] = []
            for size, have, new in zip(by_class(pool), self.have[split], new_counts, strict=True):
                # Making up for lost held-out images must not take all that is new.
                self.room[split].append(min(shares.target(size, share) - have, math.ceil(new / 2)))

    def _suits(self, split: int, members: Members) -> bool:
        """Says whether the group is a class's first in the split, or brings the split nearer its size."""
        room = self.room[split]
        have = self.have[split]
        gain = 0
        for label, count in members:
            if room[label] > 0 and not have[label] and count <= self.sizes[label] / 2:
                return True
            gain += abs(room[label]) - abs(room[label] - count)
        return gain > 0

    def best_split(self, members: Members, allowed: dict[int, bool]) -> int:
        # A class that has test images and none to validate with is served first.
        lacks_validation = any(
            self.have[TEST][label] and not self.have[VALIDATION][label] for label, _ in members
        )
        for split in (VALIDATION, TEST) if lacks_validation else (TEST, VALIDATION):
            if allowed[split] and self._suits(split, members):
                return split
        return TRAIN

    def add(self, split: int, members: Members) -> None:
        for label, count in members:
            self.have[split][label] += count
            if split != TRAIN:
                self.room[split][label] -= count


def _turns(ids: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """Returns, for each picture, its group's place in an order that looks random and that pixels decide."""
    names, numbers = np.unique(groups, return_inverse=True)
    draws = np.zeros(len(names), np.uint64)
    np.add.at(draws, numbers, ids.astype(np.uint64) << np.uint64(1))
    return np.argsort(np.argsort(draws))[numbers]


def _deal(pictures: Pictures, splits: np.ndarray, barred: np.ndarray, data: DataSettings) -> None:
    """Fills in `splits` for the groups that nothing binds, so that each class is held out at its share."""
    free = np.flatnonzero((splits == NONE) & (pictures.classes >= 0))
    quotas = _Quotas(pictures, splits, data)
    turns = _turns(pictures.ids[free], pictures.groups[free])
    barred_turns = {split: set(turns[barred[free, split]].tolist()) for split in _HELD_OUT}
    # One entry for each class in each group, in the order of the turns.
    keys, counts = np.unique(turns * len(quotas.sizes) + pictures.classes[free], return_counts=True)
    entry_turns, labels = np.divmod(keys, len(quotas.sizes))
    entries = zip(entry_turns.tolist(), labels.tolist(), counts.tolist(), strict=True)
    groups_left = np.bincount(labels).tolist()

    dealt = []
    for turn, group_entries in itertools.groupby(entries, key=operator.itemgetter(0)):
        members = [(label, count) for _, label, count in group_entries]
        is_needed_for_training = False
        for label, _ in members:
            groups_left[label] -= 1
            is_needed_for_training |= not groups_left[label] and not quotas.have[TRAIN][label]
        allowed = {split: turn not in barred_turns[split] for split in _HELD_OUT}
        split = TRAIN if is_needed_for_training else quotas.best_split(members, allowed)
        quotas.add(split, members)
        dealt.append(split)
    splits[free] = np.array(dealt, splits.dtype)[turns]


def _deal_tagged(pictures: Pictures, splits: np.ndarray, barred: np.ndarray, data: DataSettings) -> None:
    """Does what `_deal` does, for pictures with tags."""
    is_usable = pictures.classes >= 0
    free = np.flatnonzero((splits == NONE) & is_usable)
    strata = stratification.strata(pictures.membership.matrix, is_usable)
    targets = {}
    for split, pool, share in _held_out_shares(pictures, data):
        targets[split] = np.array([shares.target(size, share) for size in (pool @ strata).tolist()])
    counts = {split: (splits == split) @ strata for split in (TRAIN, VALIDATION, TEST)}
    if (pictures.splits != NONE).any():
        # In data that grows, a tag's third picture can complete its splits only if the second is held out.
        targets[VALIDATION][is_usable @ strata == ENOUGH_IMAGES - 1] = 1
    turns = _turns(pictures.ids[free], pictures.groups[free])
    splits[free] = stratification.deal(strata[free], turns, barred[free], counts, targets)


def _deal_for_anomalies(
    pictures: Pictures, splits: np.ndarray, barred: np.ndarray, data: DataSettings
) -> None:
    """Does what `_deal` does, for sound pictures and kinds of defect."""
    membership = pictures.membership
    is_usable = pictures.classes >= 0
    free = np.flatnonzero((splits == NONE) & is_usable)
    turns = _turns(pictures.ids[free], pictures.groups[free])
    members: csr_array = linking.totals(membership.matrix[free], turns)
    sound = membership.names.index(membership.task.normal)
    is_barred = linking.totals(barred[free], turns) > 0
    # Most of the sound pictures are better learnt from.
    is_barred[:, TEST] |= members[:, [sound]].toarray().ravel() > membership.sizes(is_usable)[sound] / 2
    is_picked = linking.totals((is_usable & pictures.is_suggested)[free], turns) > 0

    def count(is_counted: np.ndarray) -> np.ndarray:
        return membership.group_sizes(is_counted, pictures.groups)

    counts = anomaly_dealing.GroupCounts(
        by_split={split: count(splits == split) for split in (NONE, TRAIN, *_HELD_OUT)},
        given_for_test=count(pictures.declared[:, TEST]),
    )
    held_out_shares = {split: share for split, _, share in _held_out_shares(pictures, data)}
    dealt = anomaly_dealing.deal(members, is_barred, is_picked, counts, sound, held_out_shares, data)
    splits[free] = dealt[turns]


def _barred_by_source(pictures: Pictures) -> np.ndarray:
    """Returns [pictures, splits]. A given `train` bars a split where all its classes are also given."""
    membership = pictures.membership
    is_usable = pictures.classes >= 0
    barred = np.zeros_like(pictures.declared)
    for split in _HELD_OUT:
        is_given_class = membership.sizes(pictures.declared[:, split]) > 0
        barred[:, split] = is_usable & pictures.declared[:, TRAIN] & membership.has_only(is_given_class)
    return barred


def _bound_splits(pictures: Pictures, barred: np.ndarray) -> np.ndarray:
    """Returns the splits that the ledger and the source decide, and NONE for the groups that are free."""
    old = pictures.splits
    declared = pictures.declared
    is_usable = pictures.classes >= 0
    is_new = is_usable & (old == NONE)

    def any_in_group(flags: np.ndarray) -> np.ndarray:
        return (np.bincount(pictures.groups, flags) > 0)[pictures.groups]

    must_learn = barred[:, TEST] | (is_usable & declared[:, VALIDATION])
    # A test picture that was merely moved stays. One that now lies in both splits does not.
    must_learn &= is_new | declared[:, TEST]

    was_trained = any_in_group((old == TRAIN) | (old == RETIRED))
    was_validated = any_in_group(old == VALIDATION)
    is_learnt = was_trained | was_validated | any_in_group(must_learn)
    is_for_test = any_in_group(old == TEST) | any_in_group(is_usable & declared[:, TEST])
    is_for_validation = any_in_group(is_new & declared[:, VALIDATION]) & ~any_in_group(
        is_new & declared[:, TRAIN]
    )
    is_disputed = is_learnt & (is_for_test | any_in_group(declared[:, VALIDATION]))
    # The first that holds decides.
    bound = np.select(
        [was_trained, was_validated | is_for_validation, is_disputed, is_for_test],
        [TRAIN, VALIDATION, TRAIN, TEST],
        NONE,
    )
    splits = np.where(is_new, bound, old).astype(np.int8)
    splits[(old == TEST) & is_learnt] = RETIRED
    is_given_to_learn = declared[:, TRAIN] | declared[:, VALIDATION]
    if pictures.membership.task.finds_anomalies:
        # One defect out of a published test split would change a model that is meant to have seen none.
        splits[is_new & is_learnt & declared[:, TEST] & ~is_given_to_learn] = RETIRED
    # No model learns a picture that was once scored. Nor does it learn a copy, unless the source says so.
    is_copy_of_retired = np.isin(pictures.families, pictures.families[splits == RETIRED])
    splits[is_new & is_copy_of_retired & ~is_given_to_learn] = RETIRED
    return splits


def _barred_as_suggested(pictures: Pictures, splits: np.ndarray) -> np.ndarray:
    """Returns [pictures, splits]. Picks are no fair sample, and are held out only for want of others."""
    membership = pictures.membership
    is_ordinary = (splits == NONE) & np.logical_not(pictures.is_suggested)
    is_well_supplied = membership.sizes(is_ordinary) >= ENOUGH_IMAGES
    barred = np.zeros_like(pictures.declared)
    for split in _HELD_OUT:
        has_others = is_well_supplied | (membership.sizes(splits == split) > 0)
        barred[:, split] = pictures.is_suggested & membership.has_only(has_others)
    return barred


def _sampled_for_test(pictures: Pictures, splits: np.ndarray, barred: np.ndarray) -> np.ndarray:
    """Flags the free groups that were drawn at random, and hold no pick and nothing that training needs."""
    membership = pictures.membership
    is_free = (splits == NONE) & (pictures.classes >= 0)

    def any_in_group(flags: np.ndarray) -> np.ndarray:
        return (np.bincount(pictures.groups, is_free & flags) > 0)[pictures.groups]

    is_unfair = barred[:, TEST] | pictures.is_suggested
    is_drawn = is_free & any_in_group(is_free & pictures.is_sampled) & ~any_in_group(is_unfair)
    is_learnt = membership.sizes(splits == TRAIN) > 0
    has_others = membership.group_sizes(is_free & ~is_drawn, pictures.groups) >= ENOUGH_IMAGES
    return is_drawn & ~any_in_group(~membership.has_only(is_learnt | has_others))


def assign_splits(pictures: Pictures, data: DataSettings) -> np.ndarray:
    """Returns every picture's split. The only change to a split once given is from test to retired."""
    barred = _barred_by_source(pictures)
    splits = _bound_splits(pictures, barred)
    task = pictures.membership.task
    if np.any(pictures.is_sampled):
        splits[_sampled_for_test(pictures, splits, barred)] = TEST
    if not ((pictures.classes >= 0) & (splits == NONE)).any():
        return splits
    if task.finds_anomalies:
        _deal_for_anomalies(pictures, splits, barred, data)
    else:
        deal = _deal_tagged if task.has_tags else _deal
        deal(pictures, splits, barred | _barred_as_suggested(pictures, splits), data)
    return splits
