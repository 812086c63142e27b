"""Finds near-duplicates, such as re-saved and resized images, by 16 x 16 sketches.

Looking alike is not enough: a fixed camera's frames all do. But those have one origin (size and encoder
settings), which a near-duplicate seldom shares with its original.
So among many look-alikes only a best match counts. A *family* is an image with its near-duplicates.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from more_itertools import chunked

from components.artifacts.miniatures import Miniatures
from components.images.appearance import SKETCH_SIZE
from components.ingest.splits.linking import GrowingGroups
from components.ingest.splits.neighbours import Neighbours
from components.io import tables
from components.io.block_cache import BlockCache

# Distances are root mean squares over the sketch, in grey levels.
_ALIKE = 3.0
_ALIKE_PER_CONTRAST = 0.09
_SAME_ORIGIN = 0.8
_COLOUR_SHIFT = 5.0
_MANY_LOOK_ALIKES = 8
_MOST_ORIGINS = 48
_MOST_NEIGHBOURS = 1024
_LARGEST_FAMILY = 64
_QUERIES_AT_ONCE = 4096
_WIDE_QUERIES_AT_ONCE = 256

# A distance and two rows.
Link = tuple[float, int, int]


class _LookAlikes(NamedTuple):
    query: int
    # The nearest first.
    rows: np.ndarray
    distances: np.ndarray
    may_be_more: bool


def _coarse(sketches: np.ndarray) -> np.ndarray:
    """Returns 4 x 4 block means, scaled so that their distance never exceeds that of the sketches."""
    cell = SKETCH_SIZE // 4
    sums = sketches.reshape(-1, 4, cell, 4, cell).sum(axis=2, dtype=np.uint16).sum(axis=3, dtype=np.uint16)
    # Centred, since a search in single precision loses digits on long vectors.
    return sums.reshape(-1, 16) / np.float32(4 * cell * cell) - 32


class _SketchSearch:
    def __init__(
        self, pictures: pa.Table, miniatures: Miniatures, query_count: int, cache: BlockCache
    ) -> None:
        [self._sketches] = miniatures.of(tables.column(pictures, "id"), "sketch")
        self._colours = tables.matrix(pictures, "moments", np.float32)[:, :3]
        self._origins = tables.column(pictures, "origin")
        self._has_one_origin = not np.ptp(self._origins)
        self._coarse = _coarse(self._sketches)
        self.index = Neighbours(
            self._coarse, np.arange(len(pictures)), query_count, cache.below("sketch-cells")
        )

    def _distances(self, rows: np.ndarray, other: int) -> np.ndarray:
        difference = self._sketches[rows].astype(np.float32) - self._sketches[other]
        return np.sqrt(np.einsum("...i,...i", difference, difference) / SKETCH_SIZE**2)

    def _limits(self, queries: np.ndarray) -> np.ndarray:
        """Returns how far each query's look-alikes may lie."""
        if self._has_one_origin:
            return np.full(len(queries), 2 * _SAME_ORIGIN, np.float32)
        # Resizing moves sharp edges, and takes two origins.
        return _ALIKE + _ALIKE_PER_CONTRAST * self._sketches[queries].std(axis=1, dtype=np.float32)

    def _look_alikes(self, queries: np.ndarray, most: int) -> Iterator[_LookAlikes]:
        limits = self._limits(queries)
        # Block means cancel most of what re-saving does, so a match lies well within the limit.
        reach = np.minimum(limits, _ALIKE + 1)
        coarse_distances, neighbours = self.index.nearest(self._coarse[queries], most + 1)
        is_near = (coarse_distances <= reach[:, None]) & (neighbours != queries[:, None])
        for number in np.flatnonzero(is_near.any(axis=1)):
            query = queries[number]
            near = neighbours[number, is_near[number]]
            distances = self._distances(near, query)
            colour_shifts = np.abs(self._colours[near] - self._colours[query]).max(axis=1)
            alike = np.flatnonzero((distances <= limits[number]) & (colour_shifts <= _COLOUR_SHIFT))
            alike = alike[np.argsort(distances[alike], kind="stable")]
            yield _LookAlikes(query, near[alike], distances[alike], may_be_more=len(near) >= most)

    def _links(self, look_alikes: _LookAlikes) -> Iterator[Link]:
        query, rows, distances, _ = look_alikes
        origins = self._origins[rows]
        if len(set(origins.tolist())) > _MOST_ORIGINS:
            # A camera that varies its settings from frame to frame.
            origins = np.full_like(origins, self._origins[query])
        is_own = origins == self._origins[query]
        own_rows = rows[is_own]
        yield from _links_within_origin(query, own_rows, distances[is_own])

        for origin in np.unique(origins[~is_own]):
            for match in _best_matches(np.flatnonzero(origins == origin), distances):
                # Among a camera's many frames, a copy belongs to the one that it is nearest to.
                is_few = len(own_rows) < _MANY_LOOK_ALIKES
                if is_few or distances[match] <= self._distances(own_rows, rows[match]).min():
                    yield distances[match], query, rows[match]

    def links_from(self, queries: np.ndarray) -> Iterator[Link]:
        unfinished = []
        for look_alikes in self._look_alikes(queries, _MANY_LOOK_ALIKES):
            if look_alikes.may_be_more:
                unfinished.append(look_alikes.query)
            else:
                yield from self._links(look_alikes)
        for batch in chunked(unfinished, _WIDE_QUERIES_AT_ONCE):
            for look_alikes in self._look_alikes(np.array(batch), _MOST_NEIGHBOURS):
                yield from self._links(look_alikes)


def _links_within_origin(query: int, rows: np.ndarray, distances: np.ndarray) -> Iterator[Link]:
    count = len(rows)
    if count >= _MANY_LOOK_ALIKES:
        nearest_stands_out = 2 * distances[0] + 0.05 < distances[1]
        count = 1 if nearest_stands_out else 0
    for row, distance in zip(rows[:count], distances[:count], strict=True):
        if distance <= _SAME_ORIGIN:
            yield distance, query, row


def _best_matches(members: np.ndarray, distances: np.ndarray) -> np.ndarray:
    """Returns those of one origin's look-alikes that are about as near as the first, or of many the first."""
    if len(members) > _MANY_LOOK_ALIKES:
        return members[:1]
    return members[distances[members] <= 2 * distances[members[0]] + _SAME_ORIGIN]


def families(pictures: pa.Table, miniatures: Miniatures, is_new: np.ndarray, cache: BlockCache) -> np.ndarray:
    """Returns the `family` column, with each new picture joined to its near-duplicates."""
    family = tables.column(pictures, "family")
    new = np.flatnonzero(is_new)
    if not len(new):
        return family
    search = _SketchSearch(pictures, miniatures, len(new), cache)
    new = new[search.index.order(new)]
    links: list[Link] = []
    for start in range(0, len(new), _QUERIES_AT_ONCE):
        links.extend(search.links_from(new[start : start + _QUERIES_AT_ONCE]))

    names, numbers, sizes = np.unique(family, return_inverse=True, return_counts=True)
    growing = GrowingGroups(sizes)
    # The closest links come first, and the limit cuts any chain of slowly changing frames.
    for _, query, match in sorted(links):
        first = growing.current(numbers[query])
        second = growing.current(numbers[match])
        if first != second and growing.sizes[first] + growing.sizes[second] <= _LARGEST_FAMILY:
            growing.join(first, second)
    return names[growing.all_current()[numbers]]
