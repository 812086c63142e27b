"""Logistic regression on each class's strongest patches. As in `regression`, images pass in blocks."""

import numpy as np

from components.artifacts.head import Head
from components.artifacts.tags import are_tags
from components.config.networks import PEAK_PATCHES
from components.io.arrays import large_zeros, row_blocks
from components.train.regression import first_biases, logit_errors

# For the patches of tags. It is divided by the number of images.
TAG_PEAK_PENALTY = 0.3
_PEAK_ROUNDS = 10
_STEPS_A_ROUND = 4
_PEAK_RATE = 0.25
# Each takes about as much memory as the images' embeddings.
_PEAK_TAGS_AT_ONCE = 32
_WHITENING_ROWS = 20_000
# Up to this many, patches are converted to float32 once, and not in every round.
_MOST_VALUES_CONVERTED = 100_000_000
_ADAM_BETAS = 0.8, 0.95


def _whitening_axes(rows: np.ndarray) -> np.ndarray:
    """Returns the axes along which the rows, once centred, have about unit length.

    Half way to whitening, what all patches vary in counts for less, and noise is not blown up.
    """
    sample = rows[:: len(rows) // _WHITENING_ROWS + 1].astype(np.float32)
    # Without a floor, the rounding errors of rows that are all alike would be blown up.
    floor = 1e-8 * np.mean(sample**2) + 1e-9
    sample -= sample.mean(axis=0)
    variances, axes = np.linalg.eigh(sample.T @ sample / len(sample))
    variances = variances.clip(floor)
    gains = (variances + 1e-3 * variances.mean()) ** -0.25
    return axes * (gains / np.sqrt(variances @ gains**2))


def _strongest(features: np.ndarray, kernels: np.ndarray) -> np.ndarray:
    """Returns the places of the patches that score highest, as [rank, head, class, image]."""
    images, patch_count, width = features.shape
    heads, classes, _ = kernels.shape
    places = np.empty((PEAK_PATCHES, heads, classes, images), np.uint16)
    for block in row_blocks(images, patch_count * max(heads * classes, width)):
        patches = features[block].reshape(-1, width).astype(np.float32, copy=False)
        scores = (kernels.reshape(-1, width) @ patches.T).reshape(heads, classes, -1, patch_count)
        for rank in range(PEAK_PATCHES):
            highest = scores.argmax(axis=-1)
            np.put_along_axis(scores, highest[..., None], -np.inf, axis=-1)
            places[rank, ..., block] = highest
    return places


def _pick(features: np.ndarray, places: np.ndarray, picked: np.ndarray) -> None:
    """Fills `picked`, [class, image, width], with the mean of the patches at places [rank, class, image]."""
    classes, images, width = picked.shape
    for block in row_blocks(images, PEAK_PATCHES * classes * width):
        patches = features[block]
        picked[:, block] = patches[np.arange(len(patches)), places[..., block]].mean(axis=0, dtype=np.float32)


def _peak_gradient(
    weights: np.ndarray, axes: np.ndarray, picked: np.ndarray, labels: np.ndarray, shares: np.ndarray
) -> np.ndarray:
    """Returns the loss's gradient by one head's weights. Turning those, and not the patches, saves a copy."""
    kernels = weights[:, :-1] @ axes.T
    logits = (picked @ kernels[..., None])[..., 0] + weights[:, -1:]
    [errors] = logit_errors(logits[None], labels, shares[None])
    return np.hstack([(errors[:, None] @ picked)[:, 0] @ axes, errors.sum(axis=1, keepdims=True)])


def _adam(gradient: np.ndarray, moments: np.ndarray, step: int) -> np.ndarray:
    """Updates both moments in place, and returns the direction of this step, which counts from 1."""
    first, second = _ADAM_BETAS
    moments[0] += (1 - first) * (gradient - moments[0])
    moments[1] += (1 - second) * (gradient**2 - moments[1])
    return moments[0] / (1 - first**step) / (np.sqrt(moments[1] / (1 - second**step)) + 1e-8)


def _fit_peak_in_turns(
    features: np.ndarray, present: np.ndarray, shares: np.ndarray, penalties: np.ndarray, leading: int | None
) -> list[Head]:
    """Fits some of the tags at a time, since none depends on another."""
    turns = []
    for first in range(0, present.shape[1], _PEAK_TAGS_AT_ONCE):
        some = present[:, first : first + _PEAK_TAGS_AT_ONCE]
        turns.append(fit_peak(features, some, some.shape[1], shares, penalties, leading))
    return [
        Head(np.hstack([part.kernel for part in parts]), np.hstack([part.bias for part in parts]))
        for parts in zip(*turns, strict=True)
    ]


def fit_peak(
    features: np.ndarray,
    labels: np.ndarray,
    classes: int,
    shares: np.ndarray,
    penalties: np.ndarray,
    leading: int | None = None,
) -> list[Head]:
    """Returns what `fit_linear` does, for patches. Each round picks a class's strongest, and learns those.

    The first round learns the mean of each image's `leading` patches, or else of all.
    """
    if are_tags(labels) and classes > _PEAK_TAGS_AT_ONCE:
        return _fit_peak_in_turns(features, labels, shares, penalties, leading)
    images, _, width = features.shape
    if features.size <= _MOST_VALUES_CONVERTED:
        features = features.astype(np.float32, copy=False)
    axes = _whitening_axes(features.reshape(-1, width))
    # For each head and class: the kernel along those axes, and then the bias.
    weights = np.zeros((len(shares), classes, width + 1), np.float32)
    weights[..., -1] = first_biases(labels, shares)
    moments = np.zeros((len(shares), 2, *weights.shape[1:]), np.float32)
    decay = penalties[:, None] * np.append(np.ones(width, np.float32), np.float32(0))
    picked = large_zeros((classes, images, width), np.float32)
    picked_centres = np.zeros_like(weights[..., :-1])
    means = features[:, :leading].mean(axis=1, dtype=np.float32, out=large_zeros((images, width), np.float32))
    steps = _PEAK_ROUNDS * _STEPS_A_ROUND
    for first_step in range(0, steps, _STEPS_A_ROUND):
        strongest = _strongest(features, weights[..., :-1] @ axes.T) if first_step else None
        for head, head_weights in enumerate(weights):
            if strongest is None:
                picked[:] = means
            else:
                _pick(features, strongest[:, head], picked)
            picked_centres[head] = shares[head] @ picked
            picked -= picked_centres[head, :, None]
            for step in range(first_step, first_step + _STEPS_A_ROUND):
                gradient = _peak_gradient(head_weights, axes, picked, labels, shares[head])
                gradient += decay[head] * head_weights
                head_weights -= _PEAK_RATE * (1 - step / steps) * _adam(gradient, moments[head], step + 1)

    heads = []
    for head_weights, picked_centre in zip(weights, picked_centres, strict=True):
        kernel = axes @ head_weights[:, :-1].T
        heads.append(Head(kernel, head_weights[:, -1] - (kernel.T * picked_centre).sum(axis=1)))
    return heads
