"""Finds related images: one object or scene at another exposure, shifted, zoomed, mirrored or turned.

Embeddings propose pairs, aligning their thumbnails measures them, and `gaps` decides.
"""

import dataclasses
from collections.abc import Callable, Iterator

import numpy as np

from components.images import alignment
from components.ingest.splits import candidates, gaps, linking, videos
from components.ingest.splits.search_input import SearchInput

# The nearest neighbours, then a few farther ones, which show whether a long run of frames ends anywhere.
_RANKS = [0, 1, 2, 3, 4, 5, 6, 7, 10, 14, 20, 30, 45, 63]
# Aligning is the costly step. It starts with this many images, and doubles while it still finds relatives.
_FIRST_ROUND = 2048
# It goes on if this share of the latest images have a relative by a wide gap, or that share by a narrow one.
_CLEAR_YIELD = 0.15
_LIKELY_YIELD = 0.7
# Where this share of a class's new images have a likely relative, things in it are shot several times.
_REPEATED_SHARE = 0.5

# `alignment.similarities`, wherever it runs.
Align = Callable[[np.ndarray, np.ndarray, np.ndarray], np.ndarray]


@dataclasses.dataclass(frozen=True)
class RelatedLinks:
    # [links, 2]: images that belong together.
    pairs: np.ndarray
    # New images that were aligned with no neighbour, as those with closer ones had shown too few relatives.
    passed_over: int = 0
    # New images in large sets of look-alikes that are no videos, and so are no groups.
    crowded: int = 0
    # Images that were grouped as the frames of long videos.
    filmed: int = 0


def _in_repeating_classes(
    images: SearchInput, pairs: np.ndarray, new: np.ndarray, groups: np.ndarray
) -> np.ndarray:
    """Returns the pairs in classes whose new images mostly have a relative. Elsewhere they are chance."""
    # A copy is no further shot. If it counted, saving a folder again would make chance links hold.
    shots = new[~images.is_copy[new]]
    has_several_shots = np.bincount(groups, ~images.is_copy) > 1
    has_relative = has_several_shots[groups] | np.isin(groups, groups[pairs])
    class_sizes = np.bincount(images.classes[shots])
    with_relative = np.bincount(images.classes[shots], has_relative[shots])
    repeating = np.flatnonzero(with_relative > _REPEATED_SHARE * class_sizes)
    is_in_repeating = np.isin(images.classes[pairs], repeating).any(axis=1)
    has_new_shot = np.isin(groups[pairs], groups[shots]).any(axis=1)
    return pairs[is_in_repeating & has_new_shot]


def _likeliest_first(distances: np.ndarray, is_open: np.ndarray) -> np.ndarray:
    """Returns the queries that have an open pair. Those whose nearest neighbour stands out come first."""
    farthest = np.where(np.isfinite(distances), distances, 0).max(axis=1)
    nearest = np.where(is_open, distances, np.inf).min(axis=1)
    order = np.argsort(nearest / (farthest + 1e-6), kind="stable")
    return order[: is_open.any(axis=1).sum()]


def _rounds(queries: np.ndarray) -> Iterator[np.ndarray]:
    """Yields parts that double the count done so far. The last takes all that is left."""
    start = 0
    end = _FIRST_ROUND
    while len(queries) > 2 * end:
        yield queries[start:end]
        start = end
        end *= 2
    yield queries[start:]


def _linked_share(rows: np.ndarray, groups: np.ndarray, links: list[np.ndarray]) -> float:
    return np.isin(groups[rows], groups[np.concatenate(links)]).mean()


def search(
    images: SearchInput, new: np.ndarray, groups: np.ndarray, align: Align = alignment.similarities
) -> RelatedLinks:
    """Returns pairs that link the rows `new` to their relatives. `groups` are the groups so far."""
    has_thumbnail = images.thumbnails.max(axis=(1, 2)) > 0
    new = new[has_thumbnail[new]]
    if not len(new) or has_thumbnail.sum() < 2:
        return RelatedLinks(linking.NO_PAIRS)
    proposed = candidates.find(images.thumbnails, new, np.flatnonzero(has_thumbnail), _RANKS, images.cache)
    is_open = np.isfinite(proposed.distances)
    for rank in range(len(_RANKS)):
        is_open[:, rank] &= groups[new] != groups[proposed.rows[:, rank, 1]]
    queries = _likeliest_first(proposed.distances, is_open)
    if not len(queries):
        return RelatedLinks(linking.NO_PAIRS)

    pairs = linking.NO_PAIRS
    distances = np.zeros(0, np.float32)
    passed_over = len(queries)
    for batch in _rounds(queries):
        passed_over -= len(batch)
        batch_pairs = proposed.rows[batch][is_open[batch]]
        similarities = align(images.thumbnails, batch_pairs, proposed.orientations[batch][is_open[batch]])
        pairs = np.concatenate([pairs, batch_pairs])
        distances = np.concatenate([distances, 1 - similarities])

        graph = gaps.SimilarityGraph(pairs, distances, groups, images)
        clear = graph.links(gaps.wide)
        likely = graph.links(gaps.narrow)
        linked = np.concatenate([clear.pairs, _in_repeating_classes(images, likely.pairs, new, groups)])
        frames = videos.links(images, clear.look_alikes, linking.merged(groups, linked))

        latest = new[batch[len(batch) // 2 :]]
        clear_yield = _linked_share(latest, groups, [clear.apparent, frames])
        likely_yield = _linked_share(latest, groups, [likely.apparent, frames])
        if clear_yield < _CLEAR_YIELD and likely_yield < _LIKELY_YIELD:
            break

    is_crowded = np.zeros(len(groups), bool)
    for members in clear.look_alikes:
        is_crowded[members] = True
    is_crowded[frames] = False
    return RelatedLinks(
        pairs=np.concatenate([linked, frames]),
        passed_over=passed_over,
        crowded=int(is_crowded[new].sum()),
        filmed=len(np.unique(frames)),
    )
