"""A model's answers on images that it had not learnt. They pick the best model, and set its thresholds."""

import dataclasses
from collections.abc import Mapping

import numpy as np

from components.artifacts.anomaly import SOUND_COLUMN, anomaly_scores
from components.artifacts.decisions import Calibration, distances, unit_length
from components.artifacts.tags import are_tags, sigmoid
from components.io.arrays import load_arrays, save_arrays
from components.sampling import ranks
from components.train.class_weights import image_shares
from components.train.fit.calibration import log_softmax
from components.train.tag_scores import balanced_error, has_every_tag_right

# Each served image is compared with all of them.
REFERENCE_IMAGES = 2048
# In a small file, more would take as much room and time as the network.
STUDENT_REFERENCES = 512
_MOST_IMAGES = 20_000
_MOST_LOGITS = 4_000_000
# This share of each class, the least like the other images, is not compared with.
STRAY_SHARE = 0.04
# Among varied photos, a single one resembles almost anything by chance. The mean of several keeps only what
# they share. They must be a small part of the references, or it is a blend of unlike things.
_MOST_NEIGHBOURS = 15
_REFERENCES_A_NEIGHBOUR = 12


def _looked_up(values: Mapping[int, int], ids: np.ndarray) -> np.ndarray:
    return np.array([values[image] for image in ids.tolist()], np.int64)


def _typical(references: np.ndarray, groups: np.ndarray, labels: np.ndarray, neighbours: int) -> np.ndarray:
    """Flags the references to keep. One stray photo of another product would make all of them familiar."""
    apart = distances(references, references, (groups, groups), neighbours)
    farthest_first = ranks(labels, np.argsort(-apart, kind="stable"))
    return farthest_first >= np.floor(STRAY_SHARE * np.bincount(labels))[labels]


@dataclasses.dataclass(frozen=True)
class HeldOut:
    ids: np.ndarray
    # The position of each image's class, or for tags [images, tags] flags.
    labels: np.ndarray
    # Calibrated.
    logits: np.ndarray
    embeddings: np.ndarray
    # A sample of the images that the model did learn, and their embeddings.
    reference_ids: np.ndarray
    references: np.ndarray
    # Only for anomalies, whose logits start with the score. It flags the sound images that look defective.
    is_suspect: np.ndarray | None = None
    # Also for anomalies. For a pick of `suggest` it is the share of its pool that was picked, and else 1.
    picked_shares: np.ndarray | None = None

    def logits_of(self, ids: np.ndarray) -> np.ndarray:
        order = np.argsort(self.ids)
        return self.logits[order[np.searchsorted(self.ids, ids, sorter=order)]]

    def accuracy(self, balanced: bool) -> float:
        if are_tags(self.labels):
            return float(has_every_tag_right(self.logits, self.labels).mean())
        is_right = self.logits.argmax(axis=1) == self.labels
        return float(np.average(is_right, weights=image_shares(self.labels, balanced)))

    def error(self, balanced: bool) -> float:
        """Returns how much there is left to gain, as `Scored.error` does."""
        if are_tags(self.labels):
            return balanced_error(self.logits, self.labels)
        return 1 - self.accuracy(balanced)

    def save(self, location: str) -> None:
        """Writes a sample, which thresholds are set on."""
        # Ids are digests, so the lowest are a random sample.
        rows = np.argsort(self.ids)
        rows = rows[: min(_MOST_IMAGES, _MOST_LOGITS // self.logits.shape[1])]
        names = ("ids", "labels", "logits", "embeddings", "is_suspect", "picked_shares")
        sample = {name: getattr(self, name)[rows] for name in names if getattr(self, name) is not None}
        save_arrays(location, sample | {"reference_ids": self.reference_ids, "references": self.references})

    @classmethod
    def load(cls, location: str) -> "HeldOut":
        return cls(**load_arrays(location))

    def calibration(self, group_of: Mapping[int, int], stratum_of: Mapping[int, int]) -> Calibration:
        """Returns what the model keeps. The mappings are by id, and hold every image."""
        references = unit_length(self.references).astype(np.float16)
        reference_groups = _looked_up(group_of, self.reference_ids)
        neighbours = int(np.clip(len(references) // _REFERENCES_A_NEIGHBOUR, 1, _MOST_NEIGHBOURS))
        kept = _typical(references, reference_groups, _looked_up(stratum_of, self.reference_ids), neighbours)
        groups = _looked_up(group_of, self.ids)
        probabilities = sigmoid(self.logits) if are_tags(self.labels) else np.exp(log_softmax(self.logits))
        calibration = Calibration(
            references=references[kept],
            reference_ids=self.reference_ids[kept],
            neighbours=neighbours,
            labels=self.labels,
            groups=groups,
            probabilities=probabilities.astype(np.float32),
            distances=distances(
                self.embeddings, references[kept], (groups, reference_groups[kept]), neighbours
            ),
        )
        if self.is_suspect is None:
            return calibration
        trusted_ids = self.ids[(self.labels == SOUND_COLUMN) & ~self.is_suspect]
        return dataclasses.replace(
            calibration,
            # They follow from the threshold, which is yet to be set.
            probabilities=np.zeros((len(self.ids), 0), np.float32),
            scores=anomaly_scores(self.logits),
            is_suspect=self.is_suspect,
            picked_shares=self.picked_shares,
            is_sound_reference=np.isin(calibration.reference_ids, trusted_ids),
        )
