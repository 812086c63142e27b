"""What an exported model says about itself, in its `assets.extra` folder."""

import math
from collections.abc import Collection, Mapping
from typing import Any

import pydantic

from components.artifacts import older_models
from components.artifacts.task import SINGLE, Task
from components.config.backbones import BACKBONES
from components.config.data import DataSettings
from components.config.networks import Pooling, View, input_shape
from components.io import storage
from components.io.documents import STORED, Document
from components.io.wording import counted, percent

EXTRA_ASSETS = "assets.extra"
# Where TFX's components look for the SavedModel inside a Model artifact.
SERVING_FOLDER = "Format-Serving"
# TF Serving sends the requests in this file to a version before it serves it.
WARM_UP_FILE = f"{EXTRA_ASSETS}/tf_serving_warmup_requests"


class Architecture(pydantic.BaseModel):
    """A network and the picture it is shown."""

    name: str
    image_size: int
    channels: int = 3
    view: View = "crop"
    # The share of the short side that the `crop` view keeps for evaluation.
    crop_fraction: float = 0.875
    # The width over the height of the network's input. It has about the area of a square of `image_size`.
    aspect: float = 1.0
    pooling: Pooling = "mean"

    @property
    def shape(self) -> tuple[int, int]:
        return input_shape(self.image_size, self.aspect)

    def cropped(self) -> "Architecture":
        return self.model_copy(update={"view": "crop", "aspect": 1.0})

    def pooled(self, pooling: Pooling) -> "Architecture":
        return self.model_copy(update={"pooling": pooling})

    def describe(self) -> str:
        height, width = self.shape
        size = f"{width} px" if height == width else f"{width} x {height} px"
        view = "central crop" if self.view == "crop" else "whole frame"
        if self.pooling == "peak":
            view += ", strongest patches"
        return f"{self.name} at {size} ({view})"

    @property
    def needed_short_side(self) -> int:
        """Returns the short side that a stored image needs, so that evaluation never enlarges it."""
        if self.view == "crop":
            return math.ceil(self.image_size / self.crop_fraction)
        return self.image_size


def gigaflops(architecture: Architecture) -> float:
    """Returns the arithmetic for one image. The networks that are no backbones take next to none."""
    backbone = BACKBONES.get(architecture.name)
    return backbone.gigaflops_at(architecture.image_size) if backbone else 0.0


class Normalisation(pydantic.BaseModel):
    """Applied to pixels in 0..255, one value a channel."""

    mean: list[float]
    deviation: list[float]

    @classmethod
    def published(cls, backbone: str) -> "Normalisation":
        return cls(mean=list(BACKBONES[backbone].mean), deviation=list(BACKBONES[backbone].deviation))


class Alarm(pydantic.BaseModel):
    """When an anomaly model flags an image, and what that promises."""

    # An image is flagged if its anomaly score is above this.
    threshold: float
    # `decide.false_alarms`, and the share that the evidence allows. With too few groups that is higher.
    asked: float
    promised: float
    # The held-out sound images that it was set on.
    images: int
    groups: int
    # How many more groups the asked share needs.
    more_groups: int = 0
    # The sound images that look so much like defects that it was set below them. `promised` counts them.
    suspects: int = 0
    # The sound images that `suggest` picked. They are no fair sample, and so not among `images`.
    picks: int = 0
    # Whether the model learnt from a bounded sample of the images, which more of them would not enlarge.
    is_from_sample: bool = False

    def _promise(self) -> str:
        evidence = counted(self.images, "held-out sound image")
        if self.groups < self.images:
            evidence += f" in {counted(self.groups, 'group')}"
        if self.groups == 1:
            return f"No rate of false alarms can be promised from {evidence}."
        return f"False alarms are promised to average at most {percent(self.promised)}, from {evidence}."

    def _what_it_takes(self, rate: str, more_groups: int) -> str:
        if self.is_from_sample and self.groups + more_groups > self.images:
            return f"{rate} needs a larger sample than fits in memory. A smaller model.image_size allows one."
        noun = "more group" if self.groups < self.images else "more sound image"
        return f"{rate} needs {counted(more_groups, noun)}."

    def describe(self) -> str:
        """Returns what is promised, on which evidence, and what a lower rate would take."""
        sentences = [self._promise()]
        if self.more_groups:
            rate = f"The {percent(self.asked)} of decide.false_alarms"
            sentences.append(self._what_it_takes(rate, self.more_groups))
        else:
            # The first of 1%, 0.1% and so on that is out of reach.
            one_in = max(10 ** len(str(self.groups + 1)), 100)
            sentences.append(
                self._what_it_takes(f"A rate of {percent(1 / one_in)}", one_in - 1 - self.groups)
            )
        if self.picks:
            sentences.append(f"That leaves out {counted(self.picks, 'sound image')} that `suggest` picked.")
        if self.suspects:
            sentences.append(
                f"The threshold passes over {counted(self.suspects, 'sound image')} with the score of a "
                "plain defect, which the promise counts as false alarms. See `everlens review`."
            )
        return " ".join(sentences)


class Decisions(pydantic.BaseModel):
    """How probabilities and embeddings become answers. `components.artifacts.decisions` applies it."""

    # `decide.costs` and `decide.target_accuracy`.
    costs: dict[str, float] = {}
    target_accuracy: float | None = None
    # For tags: the probability from which each is given, in the order of the classes.
    thresholds: list[float] = []
    # Only for anomalies.
    alarm: Alarm | None = None
    # An answer that is less likely than this to be right needs review. Above 1, all do.
    least_certainty: float = 0.0
    # Why all do.
    shortfall: str = ""
    # An image is unfamiliar beyond this distance from the training images. None if the model cannot tell.
    largest_distance: float | None = None
    # An image is also unfamiliar if its `colours.colourfulness` lies outside this range.
    colour_range: tuple[float, float] | None = None


class ModelCard(Document):
    architecture: Architecture
    normalisation: Normalisation
    task: Task = SINGLE
    # Class names, in the order of the `probabilities` output.
    classes: list[str]
    # `head` or `anomaly` on a frozen backbone, or from the training loop `fine-tuned` or `scratch`.
    method: str = "scratch"
    # The splits whose labels the weights have learnt.
    learnt_splits: list[str] = ["train"]
    temperature: float = 1.0
    # How many bits of a 16-bit file count.
    bits: int = 16
    # The values that are black and white in a float or 32-bit file. None if the data had no such range.
    value_range: tuple[float, float] | None = None
    # Whether it learnt each such file in that file's own range instead, unless all its values lay in 0..1.
    stretches_files: bool = False
    # Whether the weights descend from pretrained ones.
    pretrained: bool = False
    # What this line of models began from: `none`, `imagenet`, or the digest of a weights file.
    origin: str = "none"
    ledger: str = ""
    # How many pictures that ledger had.
    ledger_rows: int = 0
    # `data.rename` as it was in training.
    renamed: dict[str, str] = {}
    # For a head: the name of its backbone's `EmbeddingKey`.
    embeddings: str = ""
    # For a head that scores the likeness to training images: how many those are.
    landmarks: int = 0
    # For anomalies: how many sound patches an image's own are compared with.
    bank_patches: int = 0
    # Those of the training and validation splits.
    images: int = 0
    # What the search that chose this network had: the records' short side, the images, and `train.effort`.
    stored_size: int = 0
    searched_images: int = 0
    effort: str = "auto"
    # As the search measured it, under `model.max_latency_ms`.
    latency_ms: float | None = None
    # How much an image of each class counted in training, unless all counted alike.
    class_weights: list[float] = []
    decisions: Decisions = Decisions()
    # A digest of the data and the settings that gave these weights.
    training_key: str = ""
    # Whether its export has `embed`. It is not stored, since every new one has.
    gives_embeddings: bool = pydantic.Field(True, exclude=True)

    @pydantic.model_validator(mode="before")
    @classmethod
    def _adapt_when_read(cls, fields: dict[str, Any], info: pydantic.ValidationInfo) -> dict[str, Any]:
        if info.context == STORED:
            return older_models.card_fields(fields)
        return fields

    @property
    def is_frozen(self) -> bool:
        """Returns whether only the head has learnt, so that stored embeddings give this model's answers."""
        return self.method in ("head", "anomaly")

    def classes_today(self, renamed: Mapping[str, str], present: Collection[str]) -> list[str]:
        """Returns the classes' names now. A class outlasts any change to its entry in `data.rename`."""

        def today(name: str) -> str:
            if name in present:
                return name
            labels = [name, *(label for label, given in self.renamed.items() if given == name)]
            successors = {renamed.get(label, label) for label in labels}.intersection(present)
            return successors.pop() if len(successors) == 1 else name

        return list(map(today, self.classes))

    def labels_today(self, task: Task, data: DataSettings, present: Collection[str]) -> list[str]:
        """Returns what each class stands for now, as a stored label. That may be several tags, or none."""
        classes = self.classes_today(data.rename, present)
        if not task.has_tags:
            return classes
        return [name if name in present else task.renamed(name, data) for name in classes]

    @staticmethod
    def location(model_dir: str) -> str:
        return storage.join(model_dir, EXTRA_ASSETS, "model.json")

    @classmethod
    def of(cls, model_dir: str) -> "ModelCard":
        return cls.load(cls.location(model_dir))
