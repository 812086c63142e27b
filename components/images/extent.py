"""The lowest and highest values of a picture, leaving out a sensor's hot and dead pixels."""

from typing import NamedTuple

import numpy as np

from components.images.scale import PLAIN, Scale

# Faulty pixels are few and scattered: at most this share of a picture, and never a whole square of this side.
FAULTY_SHARE = 0.01
PATCH = 3


class Extent(NamedTuple):
    # One of the kinds in `scale`. A plain file's values are not looked at.
    kind: int = PLAIN
    low: float = 0.0
    high: float = 0.0

    def exceeds(self, scale: Scale) -> bool:
        """Returns whether the scale loses values of this file."""
        low, high = scale.tolerated(self.kind)
        return self.kind != PLAIN and (self.low < low or self.high > high)


def _brightest_patch(plane: np.ndarray) -> float:
    """Returns the highest value that all pixels of some square reach."""
    if min(plane.shape) < PATCH:
        return -np.inf
    for _ in range(PATCH - 1):
        plane = np.minimum(plane[1:], plane[:-1])
        plane = np.minimum(plane[:, 1:], plane[:, :-1])
    return float(plane.max())


def highest(values: np.ndarray) -> float:
    """Returns the highest value that is no hot pixel. `values` has no NaN, and may have channels."""
    plane = values.max(axis=2) if values.ndim == 3 else values
    rank = plane.size - 1 - int(FAULTY_SHARE * plane.size)
    common = float(np.partition(plane, rank, axis=None)[rank])
    return max(common, _brightest_patch(plane))
