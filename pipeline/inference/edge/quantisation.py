"""What both formats share in making an int8 file: which layers stay in float."""

import math
from collections.abc import Iterator, Mapping

import numpy as np

CALIBRATION_IMAGES = 100
# On these many, every layer's output is held at once.
RANKING_IMAGES = 8
# Of the network's layers. Each try keeps more of them in float, until the file agrees with the model.
_FLOAT_SHARES = (0.0, 0.1, 0.3)


def coarseness(values: np.ndarray) -> float:
    """Returns how large a step of 8 bits is beside the spread of the usual channel, which is the last axis.

    All channels share one scale, so a single wide one leaves the others a few levels each.
    """
    spreads = values.reshape(-1, values.shape[-1]).std(axis=0)
    live = spreads[spreads > 0]
    return float(np.ptp(values) / 255 / np.median(live)) if len(live) else 0.0


def float_layer_choices(coarseness_by_layer: Mapping[str, float]) -> Iterator[list[str]]:
    """Yields ever longer lists of the layers that lose most by rounding."""
    worst_first = sorted(coarseness_by_layer, key=lambda layer: -coarseness_by_layer[layer])
    for count in sorted({math.floor(share * len(worst_first)) for share in _FLOAT_SHARES}):
        yield worst_first[:count]
