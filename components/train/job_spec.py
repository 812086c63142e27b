"""The one JSON file that a training job reads, and the files that lie beside it."""

from typing import Literal

import pydantic

from components.artifacts.dataset import Split
from components.artifacts.model_card import Architecture, Normalisation
from components.artifacts.plan import SearchSpace
from components.artifacts.task import SINGLE, Task
from components.config.networks import View
from components.config.train import DataFormat, TrainSettings
from components.io import storage
from components.io.documents import Document
from components.train.class_weights import weighs_classes

JOB_MODULE = "components.train.job"
JOB_FILE = "job.json"
# What the job leaves, with its summary.
WEIGHTS_FILE = "weights.npz"
CARD_FILE = "model.json"
HELD_OUT_FILE = "held-out.npz"
ERROR_FILE = "error.txt"
# What the chief hands to all the hosts, when the loop is to follow the search.
HANDED_JOB_FILE = "deeper-job.json"
HANDED_START_FILE = "head-start.npz"


class Start(pydantic.BaseModel):
    """A network for the loop to train, and where its first weights come from."""

    architecture: Architecture
    normalisation: Normalisation
    kind: Literal["scratch", "imagenet", "file", "served"] = "scratch"
    # An .npz of the network's weights by name, and the classes of its head's columns.
    weights: str | None = None
    classes: list[str] = []
    # Whether the weights descend from ones that were trained on other data.
    pretrained: bool = False
    # Whether they were learnt for another task, so that the head does not carry over.
    changes_task: bool = False


class SearchJob(pydantic.BaseModel):
    """What a job needs to fit heads on frozen backbones."""

    space: SearchSpace
    max_latency_ms: float | None = None
    # A file under timm's names and its digest, and how it was normalised. By default, the published ones.
    weights: str | None = None
    weights_digest: str = ""
    normalisation: Normalisation | None = None
    # The root whose store holds the embeddings.
    root: str
    served_embeddings: str = ""
    # A file of the test images' ids, without their labels.
    test_ids: str
    test: Split
    # A file of the other images' sites, cameras or periods.
    slices: str | None = None
    # Beam's flags, if workers on other machines are to embed the images.
    beam_args: list[str] = []
    # What the loop trains if pretrained features do not suit the images.
    from_scratch: Start | None = None


class Lesson(pydantic.BaseModel):
    """How a student learns. Each training record has its teacher's probabilities, and then its embedding."""

    embedding_width: int
    # How the training images are shown, which may differ from the network's own view and size.
    view: View
    image_size: int


class TrainingJob(Document):
    run: str
    # A checkpoint is resumed only under the same identity.
    identity: str
    settings: TrainSettings = TrainSettings()
    data_format: DataFormat = "channels_last"

    # The backbones to fit a head on. What the loop then trains, if anything, follows from the best head.
    search: SearchJob | None = None
    # The network for the loop, where that is known beforehand.
    start: Start | None = None
    # If that network learns from a teacher, and not from the labels.
    lesson: Lesson | None = None

    task: Task = SINGLE
    class_ids: dict[str, int]
    # Training images in each class, in the order of `class_ids`.
    class_counts: list[int]
    train: Split
    validation: Split
    # A file of those images' labels and groups. Folds and the choice among several models need it.
    examples: str = ""
    # For anomalies: by the id of each pick of `suggest`, the share of its pool that was picked.
    picks: dict[int, float] = {}
    stored_size: int

    # This run's own folder, and one above it in which other runs' checkpoints may be found too.
    checkpoints: str
    all_checkpoints: str = ""
    tensorboard: str
    # A local folder in which frozen activations outlast the job.
    activations: str | None = None

    @property
    def is_balanced(self) -> bool:
        """Whether all classes count alike, in the loss, the calibration and the scores."""
        if self.task.has_tags:
            # Tags do not compete. Each keeps its real frequency, and has a threshold to suit that.
            return False
        return weighs_classes(self.settings.class_weights, self.class_counts)

    @property
    def all_shards(self) -> list[str]:
        shards = [*self.train.shards, *self.validation.shards]
        if self.search:
            shards += self.search.test.shards
        return [shard.location for shard in shards]


def loop_may_follow(settings: TrainSettings, space: SearchSpace) -> bool:
    """Returns whether the settings and the search leave room for the loop after a head."""
    if settings.frozen_stages == 4:
        return False
    return settings.asks_for_the_loop or space.may_go_deeper


def beside(job_location: str, name: str) -> str:
    folder = job_location.rpartition("/")[0] or "."
    return storage.join(folder, name)
