"""The usual optimizer, epochs and rates for each kind of network and start."""

import dataclasses
from typing import Literal

from components.config import networks
from components.config.backbones import BACKBONES
from components.config.train import TrainSettings
from components.train.job_spec import Start, TrainingJob

# A head on whitened patches weighs faint directions heavily, so steps of the usual size undo it.
_PEAK_RATE_FACTOR = 0.25


@dataclasses.dataclass(frozen=True)
class Defaults:
    """For one kind of network and start. The rates hold at a batch of `batch`."""

    optimizer: Literal["sgd", "adamw"]
    batch: int
    epochs: int
    # A small data set gets more epochs, to reach this many steps.
    min_steps: int
    label_smoothing: float
    sgd_rate: float
    adamw_rate: float
    sgd_decay: float = 5e-4
    adamw_decay: float = 0.01
    # A retrain takes the epochs divided by this.
    retrain_divisor: int = 2
    # Whether the rate follows how many stages learn, and a crop view keeps its epochs on stored activations.
    is_resnet_recipe: bool = False


_MNIST = Defaults(
    "adamw",
    batch=128,
    epochs=6,
    min_steps=150,
    label_smoothing=0.05,
    sgd_rate=0.05,
    adamw_rate=2e-3,
    adamw_decay=0,
)
_FROM_SCRATCH = Defaults(
    "sgd",
    batch=128,
    epochs=30,
    min_steps=300,
    label_smoothing=0.1,
    sgd_rate=0.1,
    adamw_rate=2e-3,
    adamw_decay=0.05,
)
_FINE_TUNING = Defaults(
    "adamw",
    batch=32,
    epochs=6,
    min_steps=60,
    label_smoothing=0.05,
    sgd_rate=0.01,
    adamw_rate=2e-3,
    sgd_decay=1e-4,
)
# Pretrained networks of the user's own get this too.
_RESNET_FINE_TUNING = dataclasses.replace(
    _FINE_TUNING, label_smoothing=0.1, retrain_divisor=3, is_resnet_recipe=True
)
# The teacher's probabilities are smooth already.
_STUDENT = dataclasses.replace(_FINE_TUNING, epochs=8, min_steps=600, label_smoothing=0)
# Of the rate for fine-tuning. Under fixed statistics, nothing brings a layer back in scale.
_STUDENT_RATE_FACTOR = 0.15
# It learns in fewer steps than a MobileNet, and each takes longer.
_TRANSFORMER_EPOCH_FACTOR = 0.5
_STUDENT_EPOCHS_BY_EFFORT = {"fast": 0.25, "auto": 1, "thorough": 4}


def _student_defaults(settings: TrainSettings, start: Start) -> Defaults:
    backbone = BACKBONES[start.architecture.name]
    factor = _STUDENT_EPOCHS_BY_EFFORT[settings.effort]
    rate = backbone.fine_tuning_rate
    if backbone.is_transformer:
        factor *= _TRANSFORMER_EPOCH_FACTOR
    else:
        rate *= _STUDENT_RATE_FACTOR
    return dataclasses.replace(
        _STUDENT,
        epochs=round(factor * _STUDENT.epochs),
        min_steps=round(factor * _STUDENT.min_steps),
        adamw_rate=rate,
    )


def _network_defaults(start: Start) -> Defaults:
    name = start.architecture.name
    backbone = BACKBONES.get(name)
    is_resnet = name in networks.SMALL_RESNETS or (backbone is not None and backbone.family == "resnet")
    if name == networks.MNIST:
        return _MNIST
    if start.pretrained and backbone:
        rate = backbone.fine_tuning_rate
        if start.architecture.pooling == "peak":
            rate *= _PEAK_RATE_FACTOR
        defaults = _RESNET_FINE_TUNING if is_resnet else _FINE_TUNING
        return dataclasses.replace(defaults, sgd_rate=5 * rate, adamw_rate=rate)
    if start.pretrained:
        return _RESNET_FINE_TUNING
    if is_resnet:
        return _FROM_SCRATCH
    if backbone:
        return dataclasses.replace(_FROM_SCRATCH, optimizer="adamw", adamw_rate=5e-4)
    # Adam forgives a network that we know nothing about.
    return dataclasses.replace(_FROM_SCRATCH, optimizer="adamw")


def defaults_for(job: TrainingJob, start: Start) -> Defaults:
    return _student_defaults(job.settings, start) if job.lesson else _network_defaults(start)
