"""A short vector for each thumbnail that changes little with exposure, small shifts and zooms.

It is a histogram of edge directions on a 4 x 4 grid, reduced to the axes along which this data set varies.
"""

import math

import numpy as np

from components.images import thumbnails
from components.images.thumbnails import ORIENTATIONS, THUMBNAIL_SIZE
from components.io.arrays import large_zeros
from components.io.block_cache import NO_CACHE, ROWS_A_BLOCK, BlockCache, settled_rows

DIMENSIONS = 64
_SIDE = 16
_CELLS = 4
_DIRECTIONS = 8
_SAMPLE = 4096
_CHUNK = 256
_SHRINK = thumbnails.blur(THUMBNAIL_SIZE, _SIDE, 0.7)
# A shift changes the border most, so the border counts least.
_POOL = thumbnails.blur(_SIDE, _CELLS, 1.7) * np.minimum(1, 3 * (1 - np.abs(thumbnails.centres(_SIDE))))
_ANGLES = np.arange(_DIRECTIONS) * 2 * np.pi / _DIRECTIONS


def _unit(vectors: np.ndarray) -> np.ndarray:
    return vectors / (np.linalg.norm(vectors, axis=-1, keepdims=True) + 1e-6)


def _histograms(images: np.ndarray) -> np.ndarray:
    across, down = thumbnails.gradients(thumbnails.filtered(images.astype(np.float32), _SHRINK))
    strength = np.sqrt(across * across + down * down)
    # Faint edges count nearly as much as strong ones, which a change of contrast would reorder.
    scale = 1 / np.sqrt(strength + 0.2 * strength.mean(axis=(1, 2), keepdims=True) + 1e-3)
    parts = np.stack([across * scale, down * scale, strength * scale]).reshape(3, -1)
    # An edge counts for the directions within 60 degrees of its own.
    mix = np.stack([np.cos(_ANGLES), np.sin(_ANGLES), np.full(_DIRECTIONS, -0.5)], axis=1).astype(np.float32)
    shares = np.maximum(mix @ parts, 0).reshape(-1, _SIDE * _SIDE)
    cells = (shares @ np.kron(_POOL, _POOL).T).reshape(_DIRECTIONS, len(images), -1)
    return _unit(np.sqrt(cells).swapaxes(0, 1).reshape(len(images), -1))


def _permutation(orientation: int) -> np.ndarray:
    """Returns how turning an image reorders its histogram."""
    direction = np.arange(_DIRECTIONS)
    for bit, axis in ((4, 2), (2, 0), (1, 4)):
        if orientation & bit:
            direction = direction[(axis - np.arange(_DIRECTIONS)) % _DIRECTIONS]
    places = np.arange(_DIRECTIONS * _CELLS**2).reshape(_DIRECTIONS, _CELLS, _CELLS)
    return thumbnails.turned(places[direction], orientation).ravel()


class EdgeEmbeddings:
    """Unit vectors for a stack of thumbnails, in any of their orientations."""

    def __init__(self, images: np.ndarray, cache: BlockCache = NO_CACHE) -> None:
        settled = settled_rows(len(images))
        sampled = slice(0, settled, math.ceil(settled / _SAMPLE))
        sample = _histograms(images[sampled])
        orders = [_permutation(orientation) for orientation in range(ORIENTATIONS)]
        # Fitted to all orientations, so that a turn is a linear map of the reduced vector too.
        sample = np.concatenate([sample[:, order] for order in orders]).astype(np.float64)
        mean = sample.mean(axis=0)
        variances, axes = np.linalg.eigh(np.cov(sample, rowvar=False))
        # Half way to whitening: what all images share counts less, and noise is not blown up.
        weights = (variances[-DIMENSIONS:] + 0.3 * variances.mean() + 1e-9) ** -0.3
        axes = axes[:, -DIMENSIONS:]
        turns = [(axes / weights)[order].T @ (axes * weights) for order in orders]
        self._turns = np.array(turns, np.float32)
        self._mean = mean
        self._projection = axes * weights
        self._vectors = cache.map(self._embed, [self._mean, self._projection], images)
        self._upright = self._typical(self._vectors[sampled].astype(np.float32))

    def __len__(self) -> int:
        return len(self._vectors)

    def _embed(self, images: np.ndarray) -> np.ndarray:
        vectors = np.empty((len(images), DIMENSIONS), np.float16)
        for start in range(0, len(images), _CHUNK):
            part = slice(start, start + _CHUNK)
            vectors[part] = _unit((_histograms(images[part]) - self._mean) @ self._projection)
        return vectors

    def _typical(self, sample: np.ndarray) -> np.ndarray:
        """Returns the mean of the vectors, once each is turned to agree with it."""
        versions = sample @ self._turns
        typical = sample[0]
        for _ in range(8):
            best_orientations = (versions @ typical).argmax(axis=0)
            typical = versions[best_orientations, np.arange(len(sample))].mean(axis=0)
        return typical

    def orientations(self, rows: np.ndarray) -> np.ndarray:
        """Returns [rows, 8], the most upright first. A turned copy is upright when its original is."""
        result = np.empty((len(rows), ORIENTATIONS), np.int8)
        for start in range(0, len(rows), ROWS_A_BLOCK):
            part = slice(start, start + ROWS_A_BLOCK)
            agreements = self._vectors[rows[part]].astype(np.float32) @ (self._turns @ self._upright).T
            result[part] = np.argsort(-agreements, axis=1)
        return result

    def vectors(self, rows: np.ndarray, orientations: np.ndarray) -> np.ndarray:
        result = large_zeros((len(rows), DIMENSIONS), np.float32)
        for start in range(0, len(rows), ROWS_A_BLOCK):
            part = slice(start, start + ROWS_A_BLOCK)
            for orientation, turn in enumerate(self._turns):
                chosen = orientations[part] == orientation
                result[part][chosen] = self._vectors[rows[part][chosen]].astype(np.float32) @ turn
        return result
