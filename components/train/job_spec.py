"""The one JSON file that a training job reads, and the files that lie beside it."""

from collections.abc import Mapping, Sequence
from typing import Literal

import numpy as np
import pydantic

from components import storage
from components.dataset import Split
from components.documents import Document
from components.model_card import Architecture, Normalisation
from components.train.settings import DataFormat, TrainSettings

FILE_NAME = "job.json"
WEIGHTS_FILE = "weights.npz"
ERROR_FILE = "error.txt"


class Start(pydantic.BaseModel):
    """Where the weights come from."""

    kind: Literal["scratch", "imagenet", "file", "served"] = "scratch"
    # An .npz of arrays: under timm's names, or numbered in the order of the network's `weights`.
    weights: str | None = None
    # The classes of the head's columns, for a served model.
    classes: list[str] = []
    # Whether the weights descend from ones that were trained on other data.
    pretrained: bool = False


class TrainingJob(Document):
    run: str
    # A checkpoint is resumed only under the same identity.
    identity: str
    architecture: Architecture
    data_format: DataFormat = "channels_last"
    normalisation: Normalisation
    start: Start = Start()
    settings: TrainSettings = TrainSettings()
    class_ids: dict[str, int]
    # Training images in each class, in the order of `class_ids`.
    class_counts: list[int]
    train: Split
    validation: Split
    stored_size: int
    checkpoints: str
    tensorboard: str
    # A local folder in which frozen activations outlast the job.
    activations: str | None = None
    # Other code may make other activations of the same image.
    code_version: str = ""


def beside(job_location: str, name: str) -> str:
    return storage.join(job_location.rpartition("/")[0] or ".", name)


def numbered(arrays: Sequence[np.ndarray], prefix: str = "") -> dict[str, np.ndarray]:
    return {f"{prefix}{index}": array for index, array in enumerate(arrays)}


def in_order(arrays: Mapping[str, np.ndarray], prefix: str = "") -> list[np.ndarray]:
    """Undoes `numbered`."""
    found: list[np.ndarray] = []
    while (name := f"{prefix}{len(found)}") in arrays:
        found.append(arrays[name])
    return found
