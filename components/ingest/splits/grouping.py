"""Finds the groups, whose images share a split: given groups, near-duplicates and related images together."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from components.artifacts import ledger
from components.artifacts.miniatures import Miniatures
from components.artifacts.task import MULTI
from components.images import alignment
from components.ingest.splits import gaps, linking, near_duplicates, related, repeated_shots
from components.ingest.splits.membership import Membership
from components.ingest.splits.search_input import SearchInput
from components.io import tables
from components.io.block_cache import NO_CACHE, BlockCache


class GroupingInput(NamedTuple):
    """What the source and the settings say today."""

    # Each picture's stored label as a number, or -1 if it cannot be used.
    classes: np.ndarray
    # For each file, in the source's order: its picture's row, and its given group or 0.
    file_pictures: np.ndarray
    file_groups: np.ndarray
    find_related: bool
    # Only for tags: the stored labels that those numbers stand for.
    tag_sets: Sequence[str] = ()
    # Only for anomalies: the number of the sound class.
    sound: int | None = None


class Grouping(NamedTuple):
    # For each picture, the ledger row of the first picture in its group.
    groups: np.ndarray
    # As in `related.RelatedLinks`.
    passed_over: int = 0
    crowded: int = 0
    filmed: int = 0
    # Pictures that models learnt from, and that were deleted before the ledger kept thumbnails.
    unsearchable: int = 0


FindGroups = Callable[[pa.Table, Miniatures, GroupingInput], tuple[pa.Table, Grouping]]


def _given_links(pictures: pa.Table, source: GroupingInput) -> np.ndarray:
    """Returns pairs that link the members of each group that the source gives or once gave."""
    rows = np.append(np.arange(len(pictures)), source.file_pictures)
    keys = np.append(tables.column(pictures, "group"), source.file_groups)
    return linking.equal_pairs(rows[keys != 0], keys[keys != 0])


def _stored_links(pictures: pa.Table, column: str) -> np.ndarray:
    return linking.equal_pairs(np.arange(len(pictures)), tables.column(pictures, column))


def stored_groups(pictures: pa.Table) -> np.ndarray:
    """Returns for each picture the row of the first in its group, by the links that the ledger holds."""
    groups = tables.column(pictures, "group")
    given = linking.equal_pairs(np.flatnonzero(groups), groups[groups != 0])
    found = [_stored_links(pictures, column) for column in ("family", "related")]
    return linking.first_rows(len(pictures), [given, *found])


def _is_copy(pictures: pa.Table, may_be_original: np.ndarray) -> np.ndarray:
    """Flags the pictures whose origin is not that of the first of their near-duplicates.

    A near-duplicate of the same origin may be the camera's next frame, with nothing moved.
    """
    rows = np.flatnonzero(may_be_original)
    origins = tables.column(pictures, "origin")
    members, originals = linking.equal_pairs(rows, tables.column(pictures, "family")[rows]).T
    is_copy = np.ones(len(pictures), bool)
    is_copy[members] = origins[members] != origins[originals]
    return is_copy


def _search_input(
    pictures: pa.Table, miniatures: Miniatures, source: GroupingInput, cache: BlockCache
) -> SearchInput:
    places = np.full(len(pictures), -1)
    places[source.file_pictures] = np.arange(len(source.file_pictures))
    has_given_group = np.zeros(len(pictures), bool)
    has_given_group[source.file_pictures[source.file_groups != 0]] = True
    classes = source.classes
    if source.tag_sets:
        classes = Membership.of(classes, source.tag_sets, MULTI).broad_classes(classes >= 0)
    thumbnails, spectra = miniatures.of(tables.column(pictures, "id"), "thumbnail", "spectrum")
    return SearchInput(
        thumbnails=thumbnails,
        spectra=spectra,
        classes=classes,
        labels=source.classes,
        small_group=gaps.small_group(has_tags=bool(source.tag_sets)),
        is_copy=_is_copy(pictures, tables.column(pictures, "searched") | (source.classes >= 0)),
        places=places,
        has_given_group=has_given_group,
        sound=source.sound,
        cache=cache,
    )


def _is_unsearchable(pictures: pa.Table, miniatures: Miniatures) -> np.ndarray:
    """Flags the learnt pictures that are gone without leaving a thumbnail, unless an earlier run did."""
    was_learnt = np.isin(tables.column(pictures, "split"), (ledger.TRAIN, ledger.VALIDATION))
    flags = was_learnt & tables.column(pictures, "lacks_appearance") & ~tables.column(pictures, "searched")
    [thumbnails] = miniatures.of(tables.column(pictures, "id")[flags], "thumbnail")
    flags[flags] = ~thumbnails.any(axis=(1, 2))
    return flags


def _searched_links(
    images: SearchInput, new: np.ndarray, found: list[np.ndarray], given: np.ndarray, align: related.Align
) -> related.RelatedLinks:
    """Returns the links of both searches. `found` are those that pixels have shown so far."""
    count = len(images.classes)
    by_thumbnail = related.search(images, new, linking.first_rows(count, [given, *found]), align)
    found = [*found, by_thumbnail.pairs]
    by_spectrum = repeated_shots.search(
        images,
        new,
        groups=linking.first_rows(count, [given, *found]),
        found_groups=linking.first_rows(count, found),
    )
    return dataclasses.replace(by_thumbnail, pairs=np.concatenate([by_thumbnail.pairs, by_spectrum]))


def find_groups(
    pictures: pa.Table,
    miniatures: Miniatures,
    source: GroupingInput,
    align: related.Align = alignment.similarities,
    cache: BlockCache = NO_CACHE,
) -> tuple[pa.Table, Grouping]:
    """Returns the ledger with its new links, and the groups. Links hold through deleted pictures too."""
    count = len(pictures)
    is_usable = source.classes >= 0
    is_new = is_usable & tables.equals(pictures, "split", ledger.NONE)
    families = near_duplicates.families(pictures, miniatures, is_new, cache)
    pictures = tables.with_columns(pictures, family=families)
    given = _given_links(pictures, source)
    copies = _stored_links(pictures, "family")
    if not source.find_related:
        return pictures, Grouping(linking.first_rows(count, [copies, given]))

    is_searched = tables.column(pictures, "searched")
    unsearched = np.flatnonzero(is_usable & ~is_searched)
    known = _stored_links(pictures, "related")
    new = related.RelatedLinks(linking.NO_PAIRS)
    if len(unsearched):
        images = _search_input(pictures, miniatures, source, cache)
        new = _searched_links(images, unsearched, [copies, known], given, align)
    links = [known, new.pairs]

    is_unsearchable = _is_unsearchable(pictures, miniatures)
    pictures = tables.with_columns(
        pictures,
        related=tables.column(pictures, "id")[linking.first_rows(count, links)],
        searched=is_searched | is_usable | is_unsearchable,
    )
    return pictures, Grouping(
        groups=linking.first_rows(count, [copies, given, *links]),
        passed_over=new.passed_over,
        crowded=new.crowded,
        filmed=new.filmed,
        unsearchable=int(is_unsearchable.sum()),
    )
