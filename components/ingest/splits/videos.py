"""Tells a long video from a fixed camera's crowd of different things. Both are large sets of look-alikes.

A video's frames must share a split however many they are. A fixed camera's images must not, or they would
all lie in one.
"""

import dataclasses
from collections.abc import Sequence

import numpy as np

from components.images import alignment
from components.ingest.splits import gaps

_SAMPLE = 256
# In a video, the next file is this many times closer than a file taken at random.
_ORDER = 7
# A set is of one class from this share on. Its label may then be read off the scene.
_ONE_CLASS = 0.98
# A set of one class shows one thing if it is within both numbers of a pair: the distance of two of its images
# once aligned, and its degrees of freedom. The pairs are a still camera, a shaking one and a moving one.
# Sound parts of one product are as close as the second and vary in more ways. Written ones are farther apart.
_ONE_THING = ((0.03, np.inf), (0.15, 5), (np.inf, 3))
# A set of which this share is a known video is that video with its outlying frames.
_MOSTLY_VIDEO = 0.75
_FEWEST_PAIRS = 5


@dataclasses.dataclass(frozen=True)
class Clues:
    """What the source says about each image, beside its class."""

    # Its place among the source's files, or -1.
    places: np.ndarray
    # Whether the source or `data.group_pattern` gives it a group, which then settles the matter.
    has_group: np.ndarray


def _evenly(values: np.ndarray) -> np.ndarray:
    return values[np.linspace(0, len(values) - 1, min(len(values), _SAMPLE)).astype(int)]


def _unit_vectors(thumbnails: np.ndarray) -> np.ndarray:
    """Returns vectors whose products are correlations, so that exposure and contrast count for nothing."""
    vectors = thumbnails.reshape(len(thumbnails), -1).astype(np.float32)
    vectors -= vectors.mean(axis=1, keepdims=True)
    return vectors / (np.linalg.norm(vectors, axis=1, keepdims=True) + 1e-6)


def _distances(thumbnails: np.ndarray, pairs: np.ndarray) -> np.ndarray:
    first = _unit_vectors(thumbnails[pairs[:, 0]])
    second = _unit_vectors(thumbnails[pairs[:, 1]])
    return 1 - np.einsum("ij,ij->i", first, second)


def _dimensions(thumbnails: np.ndarray, members: np.ndarray, clusters: np.ndarray, typical: float) -> float:
    """Among n points in d dimensions, the nearest is about n ** (2 / d) times closer than a typical one."""
    sample = _evenly(members)
    vectors = _unit_vectors(thumbnails[sample])
    is_tied = clusters[sample][:, None] == clusters[sample]
    nearest = np.median(np.where(is_tied, np.inf, 1 - vectors @ vectors.T).min(axis=1))
    if nearest >= typical:
        return np.inf
    return float(2 * np.log(len(sample)) / np.log(typical / max(nearest, 1e-6)))


def _is_drawn(thumbnails: np.ndarray) -> bool:
    """Says whether most of each image is one exact grey. Such shapes and letters agree without being one."""
    pixels = thumbnails.reshape(len(thumbnails), -1)
    is_background = pixels == np.median(pixels, axis=1, keepdims=True)
    return bool(np.median(is_background.mean(axis=1)) > 0.5)


def _is_video(
    thumbnails: np.ndarray, members: np.ndarray, clusters: np.ndarray, classes: np.ndarray, clues: Clues
) -> bool:
    """Pairs that are tied already are left out, or repeated shots of each part would pass for a video."""

    def untied(pairs: np.ndarray) -> np.ndarray:
        return _evenly(pairs[clusters[pairs[:, 0]] != clusters[pairs[:, 1]]])

    in_order = members[np.argsort(clues.places[members])]
    successive = untied(np.stack([in_order[:-1], in_order[1:]], axis=1))
    at_random = untied(np.random.default_rng(0).choice(members, (_SAMPLE, 2)))
    if len(at_random) < _FEWEST_PAIRS:
        return False
    typical = float(np.median(_distances(thumbnails, at_random)))
    if len(successive) >= _FEWEST_PAIRS and _ORDER * np.median(_distances(thumbnails, successive)) < typical:
        return True
    # The files' names may hide the order. Where labels differ within one view, the things in it do too.
    if np.bincount(classes[members]).max() < _ONE_CLASS * len(members):
        return False
    if _is_drawn(thumbnails[_evenly(members)]):
        return False
    aligned = 1 - alignment.similarities(thumbnails, at_random, np.zeros_like(at_random))
    distance = np.median(aligned)
    dimensions = _dimensions(thumbnails, members, clusters, typical)
    return any(distance < farthest and dimensions <= most for farthest, most in _ONE_THING)


def links(
    thumbnails: np.ndarray,
    crowds: Sequence[np.ndarray],
    clusters: np.ndarray,
    classes: np.ndarray,
    clues: Clues,
) -> np.ndarray:
    """Returns pairs of rows that join the frames of each crowd which is a video.

    `crowds` are rows, and one that lies inside another comes first. `clusters` numbers what is tied already.
    """
    clusters = clusters.copy()
    videos: set[int] = set()
    pairs = [np.zeros((0, 2), np.int32)]
    for members in crowds:
        if clues.has_group[members].mean() > 0.5:
            continue
        names, counts = np.unique(clusters[members], return_counts=True)
        largest = int(names[counts.argmax()])
        if largest in videos:
            is_continued = counts.max() >= _MOSTLY_VIDEO * len(members)
        else:
            # A run of frames may have been tied while it was still small enough.
            is_continued = counts.max() > max(gaps.BURST, len(members) / 2)
        if is_continued or _is_video(thumbnails, members, clusters, classes, clues):
            clusters[np.isin(clusters, names)] = largest
            videos.add(largest)
            pairs.append(np.stack([members[:-1], members[1:]], axis=1))
    return np.concatenate(pairs)


def clusters_of(sets: np.ndarray, pairs: np.ndarray) -> np.ndarray:
    """Returns `sets`, with those joined that the pairs of rows link."""
    return gaps.connected(sets[pairs], len(sets))[sets]
