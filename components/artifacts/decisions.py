"""A model's decisions in NumPy. Its export makes the same ones in TensorFlow."""

import dataclasses
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from components.artifacts import older_models
from components.artifacts.model_card import EXTRA_ASSETS, ModelCard
from components.io import storage
from components.io.arrays import load_arrays, save_arrays

_ROWS_AT_ONCE = 2048


def softmax(logits: np.ndarray) -> np.ndarray:
    shares = np.exp(logits - logits.max(axis=-1, keepdims=True))
    return shares / shares.sum(axis=-1, keepdims=True)


class DecisionRule(NamedTuple):
    # Probabilities times these are in proportion to the chances at the classes' real frequencies.
    frequency_weights: np.ndarray
    # The label is the class whose probability times its weight is highest.
    label_weights: np.ndarray
    least_certainty: float

    @classmethod
    def of(cls, card: ModelCard) -> "DecisionRule":
        alike = np.ones(len(card.classes), np.float32)
        costs = card.decisions.costs
        frequency = alike / np.array(card.class_weights or alike, np.float32)
        # To name a class saves the cost of missing it, as often as the image is of that class.
        by_cost = frequency * np.array([costs.get(name, 1) for name in card.classes], np.float32)
        label_weights = by_cost if costs else alike
        return cls(frequency, label_weights, card.decisions.least_certainty)

    def labels(self, probabilities: np.ndarray) -> np.ndarray:
        return (probabilities * self.label_weights).argmax(axis=1)

    def certainty(self, probabilities: np.ndarray) -> np.ndarray:
        """Returns the chance that each image's label is right."""
        chances = probabilities * self.frequency_weights
        of_label = chances[np.arange(len(chances)), self.labels(probabilities)]
        return of_label / chances.sum(axis=1).clip(1e-30)


def unit_length(embeddings: np.ndarray) -> np.ndarray:
    embeddings = embeddings.astype(np.float32)
    return embeddings / np.linalg.norm(embeddings, axis=1, keepdims=True).clip(1e-6)


def _mean_of_nearest(similarities: np.ndarray, references: np.ndarray, count: int) -> np.ndarray:
    """Returns, for each row, the direction of that many of the most similar references together."""
    columns = np.argpartition(similarities, -count, axis=1)[:, -count:]
    is_neighbour = np.zeros(similarities.shape, bool)
    np.put_along_axis(is_neighbour, columns, True, axis=1)
    is_neighbour &= np.isfinite(similarities)
    return unit_length(is_neighbour.astype(np.float32) @ references)


def distances(
    embeddings: np.ndarray,
    references: np.ndarray,
    groups: tuple[np.ndarray, np.ndarray] | None = None,
    neighbours: int = 1,
) -> np.ndarray:
    """Returns each embedding's cosine distance to the mean of its nearest references.

    Given both sides' `groups`, related references are left out. If that leaves none, it is infinite.
    """
    result = np.empty(len(embeddings), np.float32)
    references = unit_length(references)
    for start in range(0, len(embeddings), _ROWS_AT_ONCE):
        rows = slice(start, start + _ROWS_AT_ONCE)
        vectors = unit_length(embeddings[rows])
        similarities = vectors @ references.T
        if groups:
            similarities[groups[0][rows, None] == groups[1]] = -np.inf
        likeness = similarities.max(axis=1)
        if neighbours > 1:
            means = _mean_of_nearest(similarities, references, neighbours)
            likeness = np.where(np.isfinite(likeness), np.sum(vectors * means, axis=1), likeness)
        result[rows] = 1 - likeness
    return result


class TextureModel(NamedTuple):
    """A normal distribution of the training images' statistics. `components.train.textures` fits it."""

    centre: np.ndarray
    whitening: np.ndarray

    def distances(self, statistics: np.ndarray) -> np.ndarray:
        """Returns the Mahalanobis distances. A model's own are scaled so that its limit is 1."""
        return np.linalg.norm((statistics - self.centre) @ self.whitening, axis=1)


@dataclasses.dataclass(frozen=True)
class Calibration:
    """What a model's thresholds are set on. The model keeps it, so new ones need no training."""

    # The embeddings of a sample of the training images.
    references: np.ndarray
    # These have a row for each held-out image. The labels of tags are [images, tags] flags.
    labels: np.ndarray
    groups: np.ndarray
    probabilities: np.ndarray
    distances: np.ndarray
    # The images that the references are of.
    reference_ids: np.ndarray
    # How many references an image is compared with.
    neighbours: int = 1
    # A frozen backbone has none, since its embedding tells products apart.
    textures: TextureModel | None = None
    # Only for anomalies: each held-out image's score, and whether it is filed as sound and looks defective.
    scores: np.ndarray | None = None
    is_suspect: np.ndarray | None = None
    # For a pick of `suggest` the share of its pool that was picked, and else 1.
    picked_shares: np.ndarray | None = None
    # Which references are of sound images that are no suspects.
    is_sound_reference: np.ndarray | None = None

    def distances_of(self, embeddings: np.ndarray) -> np.ndarray:
        """Returns the distances that the model compares with its limit."""
        return distances(embeddings, self.references, neighbours=self.neighbours)

    def arrays(self) -> dict[str, np.ndarray]:
        arrays = {name: values for name, values in vars(self).items() if values is not None}
        arrays.pop("textures", None)
        if self.textures:
            arrays["texture_centre"] = self.textures.centre
            arrays["texture_whitening"] = self.textures.whitening
        return arrays

    def save(self, model_dir: str) -> None:
        save_arrays(_location(model_dir), self.arrays())

    @classmethod
    def of(cls, model_dir: str) -> "Calibration":
        return cls.from_arrays(load_arrays(_location(model_dir)))

    @classmethod
    def from_arrays(cls, stored: Mapping[str, np.ndarray]) -> "Calibration":
        arrays = older_models.calibration_arrays(stored)
        neighbours = int(arrays.pop("neighbours"))
        textures = None
        if "texture_centre" in arrays:
            textures = TextureModel(arrays.pop("texture_centre"), arrays.pop("texture_whitening"))
        return cls(**arrays, neighbours=neighbours, textures=textures)


def _location(model_dir: str) -> str:
    return storage.join(model_dir, EXTRA_ASSETS, "calibration.npz")
