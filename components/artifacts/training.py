"""How training went, as the Trainer's `model_run` artifact holds it."""

import pydantic

from components.artifacts.model_card import Architecture, Normalisation
from components.io.documents import Document

SUMMARY_FILE = "training.json"
SCHEDULE_ENDED = "the schedule ended"


class Epoch(pydantic.BaseModel):
    epoch: int
    loss: float
    accuracy: float
    validation_loss: float | None = None
    validation_accuracy: float | None = None
    images_per_second: float


class Suspect(pydantic.BaseModel):
    """A training or validation image that the model kept putting in another class."""

    id: int
    split: str
    label: str
    predicted: str
    confidence: float


class Trial(pydantic.BaseModel):
    """One candidate's scores on images that it had not learnt. One that was too slow has none."""

    model: str
    images: int = 0
    accuracy: float | None = None
    loss: float | None = None
    latency_ms: float | None = None
    kept: bool = False


class Choice(pydantic.BaseModel):
    """What a search settled on. The model's card has these fields too."""

    architecture: Architecture
    normalisation: Normalisation
    pretrained: bool
    embeddings: str = ""
    latency_ms: float | None = None


class TrainingSummary(Document):
    epochs: list[Epoch]
    # The epoch whose weights were kept. 0 is the starting point.
    best_epoch: int
    # The validation accuracy of the starting point, if it was scored.
    start_accuracy: float | None = None
    steps: int
    stopped_because: str
    temperature: float = 1.0
    resumed_from_step: int = 0
    # The most confident first.
    suspects: list[Suspect] = []
    choice: Choice | None = None
    trials: list[Trial] = []
    # Whether every class has the same share in the trials' figures.
    balanced: bool = False
    # How much an image of each class counted, unless all counted alike.
    class_weights: list[float] = []
