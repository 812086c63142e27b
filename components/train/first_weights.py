"""Gives a network its starting weights: pretrained ones, the served model's, and a fitted head."""

import keras
import numpy as np

from components.array_files import load_arrays
from components.errors import EverlensError
from components.train.calibration import log_softmax
from components.train.job_spec import Start, in_order
from components.train.models.networks import head_of
from components.train.models.timm import load_timm_weights

_PROBE_STEPS = 200
_PROBE_PENALTY = 10.0


def carry_over(
    network: keras.Model, weights: list[np.ndarray], old_classes: list[str], classes: list[str]
) -> list[np.ndarray] | None:
    """Another model's weights, with the head's columns moved by class name. None if they do not fit."""
    if len(weights) != len(network.weights):
        return None
    head = head_of(network)
    if head is None and old_classes != classes:
        return None
    carried = []
    for variable, old in zip(network.weights, weights, strict=True):
        if head and any(variable is own for own in head.weights) and old.shape[-1] == len(old_classes):
            # Merged classes start as their average. A new one, as the average of all, is not favoured.
            names = np.array(old_classes)
            sources = (names == name if name in old_classes else slice(None) for name in classes)
            old = np.stack([old[..., columns].mean(axis=-1) for columns in sources], axis=-1)
        if old.shape != tuple(variable.shape):
            return None
        carried.append(old)
    return carried


def load_start(network: keras.Model, start: Start, classes: list[str]) -> None:
    if start.weights is None:
        return
    arrays = load_arrays(start.weights)
    if "conv1.weight" in arrays:
        load_timm_weights(network, arrays)
        return
    weights = carry_over(network, in_order(arrays), start.classes or classes, classes)
    if weights is None:
        raise EverlensError(
            f"The starting weights do not fit {network.name}. Check model.name and model.weights."
        )
    network.set_weights(weights)


def fit_head(
    features: np.ndarray,
    labels: np.ndarray,
    kernel: np.ndarray,
    bias: np.ndarray,
    class_weights: list[float] | None = None,
) -> list[np.ndarray]:
    """Logistic regression from, and held near, the given head. A random head would wreck the layers below."""
    centre = features.mean(axis=0)
    inputs = np.hstack([features - centre, np.ones((len(features), 1), features.dtype)])
    targets = np.eye(len(bias), dtype=np.float32)[labels]
    shares = np.array(class_weights or [1.0] * len(bias), np.float32)[labels, None]
    shares /= shares.sum()
    penalty = _PROBE_PENALTY / len(features)
    # Böhning's bound on the curvature makes each step a safe Newton step, whatever the features' scale.
    inverse = np.linalg.inv((inputs * shares).T @ inputs / 2 + penalty * np.eye(inputs.shape[1])).astype(
        np.float32
    )
    first = np.vstack([kernel, bias + centre @ kernel])
    head = previous = first
    for step in range(_PROBE_STEPS):
        ahead = head + step / (step + 3) * (head - previous)
        errors = (np.exp(log_softmax(inputs @ ahead)) - targets) * shares
        previous, head = head, ahead - inverse @ (inputs.T @ errors + penalty * (ahead - first))
    return [head[:-1], head[-1] - centre @ head[:-1]]
