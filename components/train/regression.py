"""Logistic regression on frozen features, for many folds and penalties at once. Nothing in it is random.

The images pass through in blocks, so their features may lie in a file that is larger than memory.
"""

import numpy as np

from components.artifacts.head import Head
from components.artifacts.tags import are_tags, frequency_logits
from components.io import progress
from components.io.arrays import large_zeros, row_blocks

_STEPS = 60
# Of images times weights. From here on a step takes about a second, and a fit shows its progress.
_LONG_STEP = 20_000_000_000


def logit_errors(logits: np.ndarray, labels: np.ndarray, shares: np.ndarray) -> np.ndarray:
    """Returns the loss's gradient by logits of the shape [heads, classes, images]."""
    if are_tags(labels):
        # This is the sigmoid, in its quickest form.
        return (0.5 + 0.5 * np.tanh(logits / 2) - labels.T) * shares[:, None]
    errors = np.exp(logits - logits.max(axis=1, keepdims=True))
    errors /= errors.sum(axis=1, keepdims=True)
    if labels.ndim == 1:
        errors[:, labels, np.arange(len(labels))] -= 1
    else:
        errors -= labels.T
    return errors * shares[:, None]


def first_biases(labels: np.ndarray, shares: np.ndarray) -> np.ndarray | float:
    """Returns where each head's biases start. From zero, a rare tag's would take most of the steps."""
    if are_tags(labels):
        return np.array([frequency_logits(labels, row) for row in shares])
    return 0.0


def _principal_axes(features: np.ndarray, shares: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Returns the centre, variances, and the axes that project the features to them at about unit length."""
    images, width = features.shape
    centre = features.mean(axis=0, dtype=np.float64).astype(np.float32)
    covariance = np.zeros((width, width), np.float32)
    squared_lengths = 0.0
    for block in row_blocks(images, width):
        centred = features[block].astype(np.float32) - centre
        squared_lengths += float(np.sum(centred**2))
        centred *= np.sqrt(shares[block])[:, None]
        covariance += centred.T @ centred
    # One scale for all, so that penalties mean the same for every backbone.
    scale = np.float32(1 / (np.sqrt(squared_lengths / images) + 1e-6))
    variances, axes = np.linalg.eigh(covariance * scale**2)
    return centre, variances.clip(0), axes * scale


def _projected(features: np.ndarray, centre: np.ndarray, axes: np.ndarray) -> np.ndarray:
    """Returns the features along the axes. The last input is a constant, for the bias."""
    inputs = large_zeros((len(features), len(axes) + 1), np.float32)
    for block in row_blocks(*features.shape):
        inputs[block, :-1] = (features[block].astype(np.float32) - centre) @ axes
        inputs[block, -1] = 1
    return inputs


def _gradient(
    weights: np.ndarray,
    inputs: np.ndarray,
    labels: np.ndarray,
    shares: np.ndarray,
    start_logits: np.ndarray | None,
) -> np.ndarray:
    """Returns the loss's gradient by weights of the shape [heads, classes, inputs]."""
    heads, classes, width = weights.shape
    gradient = np.zeros((heads * classes, width), np.float32)
    for block in row_blocks(len(inputs), max(heads * classes, width)):
        logits = (weights.reshape(-1, width) @ inputs[block].T).reshape(heads, classes, -1)
        if start_logits is not None:
            logits += start_logits[:, block]
        errors = logit_errors(logits, labels[block], shares[:, block])
        gradient += errors.reshape(heads * classes, -1) @ inputs[block]
    return gradient.reshape(weights.shape)


def fit_linear(
    features: np.ndarray,
    labels: np.ndarray,
    classes: int,
    shares: np.ndarray,
    penalties: np.ndarray,
    start: Head | None = None,
) -> list[Head]:
    """Returns a head for each penalty and its row of `shares`, which weighs the images and sums to 1.

    The penalty holds the kernel near that of `start`, or else near zero. The link is the softmax, or for
    tags the sigmoid. A class's label may be a row of probabilities.
    """
    centre, variances, axes = _principal_axes(features, shares.max(axis=0))
    inputs = _projected(features, centre, axes)
    decay = penalties[:, None, None] * np.append(np.ones_like(variances), np.float32(0))
    # Along these axes Böhning's bound on the curvature is diagonal, and makes each step a safe Newton step.
    curvature = 0.25 if are_tags(labels) else 0.5
    rates = 1 / (np.append(variances, np.float32(2)) * curvature + decay)
    start_logits = start.logits(features).T if start else None
    weights = np.zeros((len(shares), classes, inputs.shape[1]), np.float32)
    if start is None:
        weights[..., -1] = first_biases(labels, shares)
    previous = weights
    for step in range(_STEPS):
        ahead = weights + step / (step + 3) * (weights - previous)
        gradient = _gradient(ahead, inputs, labels, shares, start_logits)
        previous = weights
        weights = ahead - rates * (gradient + decay * ahead)
        if len(inputs) * weights.size > _LONG_STEP:
            progress.advance(step + 1, _STEPS)

    heads = []
    for head_weights in weights:
        kernel = axes @ head_weights[:, :-1].T
        bias = head_weights[:, -1] - centre @ kernel
        heads.append(Head(start.kernel + kernel, start.bias + bias) if start else Head(kernel, bias))
    return heads
