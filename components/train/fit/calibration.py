"""Makes a model's probabilities true on held-out images, whichever way it was trained."""

import math
from typing import NamedTuple

import numpy as np

from components.artifacts.head import Head
from components.artifacts.tags import are_tags
from components.train.class_weights import ClassWeights, weighted_shares
from components.train.fit import tag_calibration
from components.train.tag_scores import relative_losses

_TEMPERATURES = (0.1, 20.0)
_BISECTIONS = 16
_MOST_VALUES = 2_000_000
_OFFSET_PENALTY = 0.02
_OFFSET_STEPS = 50
_SETTLED = 1e-4
# Offsets and temperature are fitted in turns. A few heavily weighted images must not set them alone.
_ROUNDS = 5
_BALANCED_ROUNDS = 2
# A round that changes the temperature by more than this factor has fitted its offsets on the wrong scale.
_STEADY_FACTOR = 1.1
_MOST_ROUNDS = 10


class Scaling(NamedTuple):
    """An offset for each class, which goes in the head's bias, and a temperature, which goes in the card."""

    offsets: np.ndarray
    temperature: float
    # Each tag has its own, which goes in the head too.
    scales: np.ndarray | float = 1.0

    @classmethod
    def neutral(cls, classes: int) -> "Scaling":
        return cls(np.zeros(classes, np.float32), 1.0)

    def apply(self, logits: np.ndarray) -> np.ndarray:
        return (logits * self.scales + self.offsets) / self.temperature

    def in_last_layer(self, head: Head) -> Head:
        """Returns a head whose logits are calibrated once they are divided by the temperature."""
        return Head(head.kernel * self.scales, head.bias * self.scales + self.offsets)

    def folded_into(self, head: Head) -> Head:
        """Returns a head whose logits are calibrated as they are."""
        return Head(head.kernel * self.scales / self.temperature, self.apply(head.bias))


def log_softmax(logits: np.ndarray) -> np.ndarray:
    """Returns log probabilities. It is written out, since the TPU image has no SciPy."""
    shifted = logits - logits.max(axis=1, keepdims=True)
    return shifted - np.log(np.exp(shifted).sum(axis=1, keepdims=True))


def _at_smoothed_labels(values: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Returns each row's value at its label, blended with a little of the row's mean.

    After Platt: n images, all of them right, do not justify more confidence than (n + 1) / (n + 2).
    """
    smoothing = 1 / (len(labels) + 2)
    return (1 - smoothing) * values[np.arange(len(labels)), labels] + smoothing * values.mean(axis=1)


def image_losses(logits: np.ndarray, labels: np.ndarray) -> np.ndarray:
    if are_tags(labels):
        return relative_losses(logits, labels)
    return -_at_smoothed_labels(log_softmax(logits), labels)


def fit_temperature(logits: np.ndarray, labels: np.ndarray, weights: np.ndarray | None = None) -> float:
    if are_tags(labels):
        return tag_calibration.common_temperature(logits, labels)
    stride = math.ceil(logits.size / _MOST_VALUES)
    logits = logits[::stride].astype(np.float64)
    labels = labels[::stride]
    weights = None if weights is None else weights[::stride]
    target = np.average(_at_smoothed_labels(logits, labels), weights=weights)
    # The loss is least where the expected logit equals the labels' own, and that falls as temperature rises.
    low, high = _TEMPERATURES
    for _ in range(_BISECTIONS):
        middle = math.sqrt(low * high)
        probabilities = np.exp(log_softmax(logits / middle))
        expected = np.average((probabilities * logits).sum(axis=1), weights=weights)
        if expected > target:
            low = middle
        else:
            high = middle
    return math.sqrt(low * high)


def calibrated_loss(logits: np.ndarray, labels: np.ndarray, weights: np.ndarray) -> float:
    """Returns the loss at the best temperature. It is steadier than accuracy on a small split."""
    if are_tags(labels):
        return float(image_losses(calibrate(logits, labels, None).apply(logits), labels).mean())
    temperature = fit_temperature(logits, labels, weights)
    return float(np.average(image_losses(logits / temperature, labels), weights=weights))


def _class_offsets(logits: np.ndarray, labels: np.ndarray, shares: np.ndarray) -> np.ndarray:
    """Returns offsets with which each class is named as often as its share says.

    A model learns a rare class's few images by heart, and then names it too seldom on new ones.
    """
    present, positions = np.unique(labels, return_inverse=True)
    present_logits = logits[:, present]
    wanted = np.bincount(positions, shares)
    offsets = np.zeros(len(present), np.float32)
    for _ in range(_OFFSET_STEPS):
        given = shares @ np.exp(log_softmax(present_logits + offsets))
        step = (given - wanted + _OFFSET_PENALTY * offsets) / (np.maximum(given, wanted) + _OFFSET_PENALTY)
        offsets -= step
        if np.abs(step).max() < _SETTLED:
            break
    # A class that could not be held out is rarer still.
    all_offsets = np.full(logits.shape[1], offsets.max())
    all_offsets[present] = offsets
    return all_offsets


def _by_class_size(offsets: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """Returns the part of the offsets that goes with the classes' sizes. The rest is mostly luck."""
    sizes = np.log(counts.clip(1))
    sizes -= sizes.mean()
    return (sizes * (sizes @ offsets) / (sizes @ sizes + 1e-6)).astype(np.float32)


def calibrate(
    logits: np.ndarray, labels: np.ndarray, weights: ClassWeights, sampled_from: np.ndarray | None = None
) -> Scaling:
    """Returns the scaling that suits these held-out answers.

    `weights` must be those that the model learnt with, since its decisions later divide by them.
    Tags have none, and keep their real frequencies.
    `sampled_from` are the labels of all the held-out images, if these are a sample that favours rare classes.
    """
    if are_tags(labels):
        scales, offsets = tag_calibration.scales_and_offsets(logits, labels)
        return Scaling(offsets, 1.0, scales)
    balanced = weights is not None
    counts = np.bincount(labels, minlength=logits.shape[1])
    if sampled_from is not None:
        sampled = counts
        counts = np.bincount(sampled_from, minlength=len(sampled))
        weights = counts / sampled.clip(1) * (1 if weights is None else np.asarray(weights))
    shares = weighted_shares(labels, weights)
    scaling = Scaling.neutral(logits.shape[1])
    least_rounds = _BALANCED_ROUNDS if balanced else _ROUNDS
    for rounds in range(1, _MOST_ROUNDS + 1):
        calibrated = scaling.apply(logits)
        offsets = _class_offsets(calibrated, labels, shares)
        if not balanced:
            offsets = _by_class_size(offsets, counts)
        temperature = fit_temperature(calibrated + offsets, labels, shares)
        scaling = Scaling(scaling.offsets + offsets * scaling.temperature, scaling.temperature * temperature)
        if rounds >= least_rounds and 1 / _STEADY_FACTOR < temperature < _STEADY_FACTOR:
            break
    return scaling
