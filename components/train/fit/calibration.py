"""Temperature scaling, and the validation score that picks the best epoch."""

import math

import numpy as np

_TEMPERATURES = (0.1, 20.0)
_MOST_VALUES = 2_000_000


def log_softmax(logits: np.ndarray) -> np.ndarray:
    shifted = logits - logits.max(axis=1, keepdims=True)
    return shifted - np.log(np.exp(shifted).sum(axis=1, keepdims=True))


def _losses(logits: np.ndarray, labels: np.ndarray, smoothing: float) -> np.ndarray:
    logs = log_softmax(logits)
    return -((1 - smoothing) * logs[np.arange(len(labels)), labels] + smoothing * logs.mean(axis=1))


def _label_smoothing(labels: np.ndarray) -> float:
    """After Platt: n images, all of them right, do not justify more confidence than (n + 1) / (n + 2)."""
    return 1 / (len(labels) + 2)


def fit_temperature(logits: np.ndarray, labels: np.ndarray) -> float:
    stride = math.ceil(logits.size / _MOST_VALUES)
    logits, labels = logits[::stride].astype(np.float64), labels[::stride]
    smoothing = _label_smoothing(labels)
    target = np.mean(
        (1 - smoothing) * logits[np.arange(len(labels)), labels] + smoothing * logits.mean(axis=1)
    )
    # The loss is least where the expected logit equals the labels' own, and that falls as temperature rises.
    low, high = _TEMPERATURES
    for _ in range(16):
        middle = math.sqrt(low * high)
        expected = (np.exp(log_softmax(logits / middle)) * logits).sum(axis=1).mean()
        low, high = (middle, high) if expected > target else (low, middle)
    return math.sqrt(low * high)


def calibrated_loss(
    logits: np.ndarray, labels: np.ndarray, temperature: float, class_weights: list[float] | None = None
) -> float:
    """Steadier than accuracy on a small split, and blind to mere over-confidence."""
    weights = np.array(class_weights)[labels] if class_weights else None
    return float(np.average(_losses(logits / temperature, labels, _label_smoothing(labels)), weights=weights))
