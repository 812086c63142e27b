"""The `model` and `train` sections of the configuration."""

import difflib
import re
from typing import Annotated, Any, Literal

import pydantic
from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt

from components.model_card import View
from components.section import Auto, Section, absolute
from components.train import catalogue

MANAGED = "managed"
# Any other value of `model.weights` is a file.
WEIGHTS_BY_NAME = ("auto", "imagenet", "none")
Share = Annotated[float, Field(ge=0, le=1)]
Precision = Literal["float32", "bfloat16", "float16"]
ServiceSharding = Literal["dynamic", "parallel_epochs"]
DataFormat = Literal["channels_last", "channels_first"]


def check_service_address(address: str) -> str:
    match = re.fullmatch(r"grpc://(\[[0-9a-fA-F:]+\]|[\w.-]+):(\d{1,5})", address)
    if not match or not 0 < int(match[2]) < 65536:
        raise ValueError("a dispatcher's address looks like grpc://host:5050")
    return address


class ModelSettings(Section):
    name: str = "auto"
    weights: str = "auto"
    image_size: Annotated[int, Field(ge=8, le=4096)] | Auto = "auto"
    warm_start: bool = True
    data_format: DataFormat = "channels_last"

    @pydantic.field_validator("name")
    @classmethod
    def _known_network(cls, name: str) -> str:
        if name in ("auto", *catalogue.BUILT_IN) or re.fullmatch(r"\w+(\.\w+)*:\w+", name):
            return name
        nearest = difflib.get_close_matches(name.lower(), catalogue.BUILT_IN, n=1)
        hint = f"did you mean {nearest[0]}? " if nearest else ""
        raise ValueError(f"{hint}Use auto, {', '.join(catalogue.BUILT_IN)}, or your own module:function")

    @pydantic.field_validator("weights", mode="before")
    @classmethod
    def _word_or_file(cls, weights: Any) -> Any:
        if weights is None:
            return "none"
        return weights if weights in WEIGHTS_BY_NAME else absolute(weights)

    def misfit(self, network: str) -> str | None:
        """Why the other keys do not suit a network, if they do not."""
        if network == catalogue.MNIST and self.image_size not in ("auto", catalogue.MNIST_SIZE):
            return "the mnist network takes 28 px images; remove image_size or choose a ResNet"
        if self.weights == "imagenet" and network not in ("auto", *catalogue.IMAGENET_RESNETS):
            return (
                f"there are no ImageNet weights for {network}; "
                f"set weights to none, or choose one of {', '.join(catalogue.IMAGENET_RESNETS)}"
            )
        return None

    @pydantic.model_validator(mode="after")
    def _fits_the_network(self) -> "ModelSettings":
        if problem := self.misfit(self.name):
            raise ValueError(problem)
        return self


class TrainSettings(Section):
    epochs: PositiveInt | Auto = "auto"
    batch_size: PositiveInt | Auto = "auto"
    batch_per_replica: bool = True
    seed: int = Field(0, ge=0, lt=2**31)
    deterministic: bool = False

    view: View | Auto = "auto"
    flip: bool | Auto = "auto"
    min_crop_area: Annotated[float, Field(gt=0, le=1)] | Auto = "auto"
    randaugment: Share = 0.0
    mixup: NonNegativeFloat = 0.0
    cutmix: Share = 0.0
    mean_subtract: bool = True
    standardize: bool = True
    cache: Literal["auto", "none", "memory", "disk"] = "auto"
    shuffle_buffer: PositiveInt = 10_000
    file_shuffle_buffer: PositiveInt = 1024

    tf_data_service: str | None = None
    service_sharding: ServiceSharding = "dynamic"
    service_workers: PositiveInt = 2

    optimizer: Literal["auto", "sgd", "adamw"] = "auto"
    learning_rate: PositiveFloat | Auto = "auto"
    learning_rate_batch: PositiveInt | Auto = "auto"
    schedule: Literal["cosine", "step", "constant"] = "cosine"
    warmup_epochs: NonNegativeFloat | Auto = "auto"
    weight_decay: NonNegativeFloat | Auto = "auto"
    label_smoothing: Annotated[float, Field(ge=0, lt=1)] | Auto = "auto"
    class_weights: bool | Auto = "auto"
    frozen_stages: Annotated[int, Field(ge=0, le=4)] | Auto = "auto"
    patience: NonNegativeInt | Auto = "auto"
    max_minutes: PositiveFloat | None = None
    max_steps: PositiveInt | None = None

    precision: Precision | Auto = "auto"
    steps_per_execution: PositiveInt | Auto = "auto"
    checkpoint_seconds: NonNegativeFloat = 60.0

    @pydantic.field_validator("tf_data_service")
    @classmethod
    def _address_or_managed(cls, service: str | None) -> str | None:
        return service if service in (None, MANAGED) else check_service_address(str(service))

    @pydantic.model_validator(mode="after")
    def _repeatable(self) -> "TrainSettings":
        if self.deterministic and self.tf_data_service:
            raise ValueError("a tf.data service deals batches in no fixed order; turn off deterministic")
        return self


# Where and how fast training runs, as against what it learns.
OPERATIONAL_KEYS = {
    "tf_data_service",
    "service_workers",
    "cache",
    "checkpoint_seconds",
    "steps_per_execution",
}
