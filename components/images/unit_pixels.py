"""What the `classify` signature takes: pixels from 0 to 1, with room for a resize that overshoots."""

import numpy as np

# A bicubic resize rings beside sharp edges. It goes less far than this, and only here and there.
FARTHEST_OVERSHOOT = 0.45
MEAN_OVERSHOOT = 0.04


def is_out_of_range(images: np.ndarray) -> np.ndarray:
    """Returns, for each image, whether its values are on another scale. NaN is."""
    pixels = images.reshape(len(images), -1)
    overshoot = np.maximum(np.abs(pixels - 0.5) - 0.5, 0)
    return ~((overshoot.max(axis=1) <= FARTHEST_OVERSHOOT) & (overshoot.mean(axis=1) <= MEAN_OVERSHOOT))
