"""What a training job leaves for setting thresholds: answers on images that the model had not learnt."""

import dataclasses

import numpy as np

from components.artifacts.decisions import Calibration, distances, unit_length
from components.io.arrays import load_arrays, save_arrays
from components.train.fit.calibration import log_softmax

# Each served image is compared with all of them.
REFERENCE_IMAGES = 2048
_MOST_IMAGES, _MOST_LOGITS = 20_000, 4_000_000


@dataclasses.dataclass(frozen=True)
class HeldOut:
    ids: np.ndarray
    labels: np.ndarray
    # Before the temperature.
    logits: np.ndarray
    embeddings: np.ndarray
    # A sample of the images that the model did learn, and their embeddings.
    reference_ids: np.ndarray
    references: np.ndarray

    def save(self, location: str) -> None:
        """Ids are digests, so the lowest are a random sample."""
        rows = np.argsort(self.ids)[: min(_MOST_IMAGES, _MOST_LOGITS // self.logits.shape[1])]
        sampled = {name: getattr(self, name)[rows] for name in ("ids", "labels", "logits", "embeddings")}
        save_arrays(location, vars(self) | sampled)

    @classmethod
    def load(cls, location: str) -> "HeldOut":
        return cls(**load_arrays(location))

    def calibration(self, group_of: dict[int, int], temperature: float) -> Calibration:
        groups, reference_groups = (
            np.array([group_of[image] for image in ids.tolist()], np.int64)
            for ids in (self.ids, self.reference_ids)
        )
        references = unit_length(self.references).astype(np.float16)
        return Calibration(
            references=references,
            reference_ids=self.reference_ids,
            labels=self.labels,
            groups=groups,
            probabilities=np.exp(log_softmax(self.logits / temperature)).astype(np.float32),
            distances=distances(self.embeddings, references, (groups, reference_groups)),
        )
