"""Platt's scaling for each tag. A tag with few held-out images keeps close to what suits all the tags."""

import math

import numpy as np

from components.artifacts.tags import frequency_logits, sigmoid

_MOST_VALUES = 500_000
_NEWTON_STEPS = 25
_HALVINGS = 12
_SETTLED = 1e-3
# A scale below zero would turn a tag's ranking round.
_SCALES = (0.05, 10.0)
# How far, in standard deviations of a normal prior, the common scaling may lie from none at all.
_COMMON_SPREAD = 3.0
# And a tag's own scale and offset from the common ones.
_OWN_SPREADS = np.array([0.25, 0.7])


def _logistic_fit(inputs: np.ndarray, targets: np.ndarray, spreads: np.ndarray | float) -> np.ndarray:
    """Returns a coefficient for each row of `inputs`. The prior holds the first at 1 and the others at 0."""
    inputs = inputs.astype(np.float64)
    prior = np.eye(len(inputs))[0]
    precisions = np.ones(len(inputs)) / spreads**2

    def loss(coefficients: np.ndarray) -> float:
        logits = coefficients @ inputs
        misfit = np.sum(np.logaddexp(0, logits) - targets * logits)
        return misfit + precisions @ (coefficients - prior) ** 2 / 2

    coefficients = prior
    for _ in range(_NEWTON_STEPS):
        probabilities = sigmoid(coefficients @ inputs)
        gradient = inputs @ (probabilities - targets) + precisions * (coefficients - prior)
        curvature = (inputs * (probabilities * (1 - probabilities))) @ inputs.T
        step = np.linalg.solve(curvature + np.diag(precisions), gradient)
        if np.abs(step).max() < _SETTLED:
            break
        # Where the logits are far too sure there is next to no curvature, and a whole step overshoots.
        before = loss(coefficients)
        for _ in range(_HALVINGS):
            if loss(coefficients - step) <= before:
                break
            step /= 2
        coefficients = coefficients - step
    return coefficients


def _smoothed(present: np.ndarray) -> np.ndarray:
    """Returns the targets. After Platt, n answers, all right, justify no more than (n + 1) / (n + 2)."""
    doubt = 1 / (present.size + 2)
    return np.where(present, 1 - doubt, doubt)


def _common_fit(inputs: list[np.ndarray], present: np.ndarray) -> np.ndarray:
    """Returns one coefficient, for all the tags, for each of `inputs`. These broadcast to [images, tags]."""
    stride = math.ceil(present.size / _MOST_VALUES)

    def flat(values: np.ndarray) -> np.ndarray:
        return np.broadcast_to(values, present.shape)[::stride].ravel()

    rows = np.stack([flat(values) for values in inputs])
    return _logistic_fit(rows, flat(_smoothed(present)), _COMMON_SPREAD)


def _own_fit(logits: np.ndarray, targets: np.ndarray) -> tuple[float, float]:
    """Returns one tag's scale and offset. The prior gives way where the images plainly contradict it."""
    inputs = np.stack([logits, np.ones(len(logits))])
    scale, offset = _logistic_fit(inputs, targets, _OWN_SPREADS)
    half_way = np.abs([scale - 1, offset]) / 2
    if (half_way > _OWN_SPREADS).any():
        scale, offset = _logistic_fit(inputs, targets, np.maximum(_OWN_SPREADS, half_way))
    return np.clip(scale, *_SCALES), offset


def common_temperature(logits: np.ndarray, present: np.ndarray) -> float:
    [scale] = _common_fit([logits], present)
    return float(1 / np.clip(scale, *_SCALES))


def scales_and_offsets(logits: np.ndarray, present: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Returns a scale and an offset for each tag."""
    # A penalty draws a tag's logits towards that of its frequency, so they are spread out again from there.
    centres = frequency_logits(present)
    scale, lean, shift = _common_fit([logits - centres, centres, np.ones(1)], present)
    scale = np.clip(scale, *_SCALES)
    common_offsets = (lean - scale) * centres + shift
    targets = _smoothed(present)
    scales = []
    offsets = []
    for column, common_offset in enumerate(common_offsets):
        common = scale * logits[:, column] + common_offset
        own_scale, own_offset = _own_fit(common, targets[:, column])
        scales.append(own_scale * scale)
        offsets.append(own_scale * common_offset + own_offset)
    return np.array(scales, np.float32), np.array(offsets, np.float32)
