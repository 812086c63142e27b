"""A model's decisions in NumPy. Its export makes the same ones in TensorFlow."""

import dataclasses
from typing import NamedTuple

import numpy as np

from components.artifacts.model_card import EXTRA_ASSETS, ModelCard
from components.io import storage
from components.io.arrays import load_arrays, save_arrays

_ROWS_AT_ONCE = 2048


class DecisionRule(NamedTuple):
    # Probabilities times these are in proportion to the chances at the classes' real frequencies.
    frequency_weights: np.ndarray
    # The label is the class whose probability times its weight is highest.
    label_weights: np.ndarray
    least_certainty: float

    @classmethod
    def of(cls, card: ModelCard) -> "DecisionRule":
        alike, costs = np.ones(len(card.classes), np.float32), card.decisions.costs
        frequency = alike / np.array(card.class_weights or alike, np.float32)
        # To name a class saves the cost of missing it, as often as the image is of that class.
        by_cost = frequency * np.array([costs.get(name, 1) for name in card.classes], np.float32)
        return cls(frequency, by_cost if costs else alike, card.decisions.least_certainty)

    def labels(self, probabilities: np.ndarray) -> np.ndarray:
        return (probabilities * self.label_weights).argmax(axis=1)

    def certainty(self, probabilities: np.ndarray) -> np.ndarray:
        """The chance that each image's label is right."""
        chances = probabilities * self.frequency_weights
        return chances[np.arange(len(chances)), self.labels(probabilities)] / chances.sum(axis=1).clip(1e-30)


def unit_length(embeddings: np.ndarray) -> np.ndarray:
    embeddings = embeddings.astype(np.float32)
    return embeddings / np.linalg.norm(embeddings, axis=1, keepdims=True).clip(1e-6)


def distances(
    embeddings: np.ndarray, references: np.ndarray, groups: tuple[np.ndarray, np.ndarray] | None = None
) -> np.ndarray:
    """The cosine distance to the nearest reference. Given both sides' `groups`, the nearest unrelated one."""
    found, references = np.empty(len(embeddings), np.float32), unit_length(references)
    for start in range(0, len(embeddings), _ROWS_AT_ONCE):
        rows = slice(start, start + _ROWS_AT_ONCE)
        similarities = unit_length(embeddings[rows]) @ references.T
        if groups:
            similarities[groups[0][rows, None] == groups[1]] = -np.inf
        found[rows] = 1 - similarities.max(axis=1)
    return found


@dataclasses.dataclass(frozen=True)
class Calibration:
    """What a model's thresholds are set on. The model keeps it, so new ones need no training."""

    # The embeddings of a sample of the training images.
    references: np.ndarray
    # These have a row for each held-out image.
    labels: np.ndarray
    groups: np.ndarray
    probabilities: np.ndarray
    distances: np.ndarray
    # The images that the references are of.
    reference_ids: np.ndarray = dataclasses.field(default_factory=lambda: np.zeros(0, np.int64))

    def save(self, model_dir: str) -> None:
        save_arrays(_location(model_dir), vars(self))

    @classmethod
    def of(cls, model_dir: str) -> "Calibration":
        return cls(**load_arrays(_location(model_dir)))


def _location(model_dir: str) -> str:
    return storage.join(model_dir, EXTRA_ASSETS, "calibration.npz")
