"""Settles every `auto` of the training settings, from the data and the hardware."""

import dataclasses
import math
from typing import Literal, TypeVar

from components.artifacts.model_card import Architecture
from components.config import networks
from components.config.backbones import BACKBONES
from components.config.train import Precision
from components.errors import EverlensError
from components.io.wording import counted
from components.train.class_weights import class_weights
from components.train.fit.defaults import Defaults, defaults_for
from components.train.fit.tag_frequencies import tag_weights
from components.train.input.config import MIN_CROP_AREA_FOR_TAGS
from components.train.job_spec import Start, TrainingJob

Value = TypeVar("Value")
# A head that is fitted again, and the reuse of frozen activations, cover at most this many images.
PROBE_IMAGES = 20_000
_MEMORY_CACHE_BYTES = 512 << 20
_ACTIVATION_BYTES = 4 << 30
_LARGEST_PHOTO_BATCH = {"CPU": 32, "GPU": 64, "TPU": 128}
_WHOLE_MAP_STEPS = 150
# Nearly all of a student's layers keep their activations, and the export needs memory too.
_CPU_STUDENT_BATCH = 16


@dataclasses.dataclass(frozen=True)
class Hardware:
    kind: Literal["CPU", "GPU", "TPU"] = "CPU"
    replicas: int = 1
    hosts: int = 1
    precision: Precision = "float32"


@dataclasses.dataclass(frozen=True)
class Recipe:
    epochs: int
    steps_per_epoch: int
    replica_batch: int
    global_batch: int
    optimizer: Literal["sgd", "adamw"]
    learning_rate: float
    warmup_epochs: float
    weight_decay: float
    label_smoothing: float
    # For tags: how much more an image counts that has the tag than one that lacks it.
    class_weights: list[float] | None
    patience: int
    flip: bool
    min_crop_area: float
    frozen_stages: int
    fixed_statistics: bool
    reuse_activations: bool
    cache: Literal["none", "memory", "disk"]
    precision: Precision
    steps_per_execution: int

    def describe(self) -> str:
        parts = [f"{counted(self.epochs, 'epoch')} at batch {self.global_batch}"]
        parts.append(f"{self.optimizer} at {self.learning_rate:.2g}")
        if self.frozen_stages:
            parts.append(f"{self.frozen_stages} stages frozen")
        if self.class_weights:
            parts.append("class weights")
        return ", ".join([*parts, self.precision])


def _or(setting: Value | Literal["auto"], default: Value) -> Value:
    return default if setting == "auto" else setting


def _replica_batch(job: TrainingJob, image_size: int, hardware: Hardware, defaults: Defaults) -> int:
    settings = job.settings
    if settings.batch_size == "auto":
        largest = defaults.batch
        if image_size > networks.SMALL_IMAGE_SIZE:
            largest = min(largest, _LARGEST_PHOTO_BATCH[hardware.kind])
        if job.lesson and hardware.kind == "CPU":
            largest = _CPU_STUDENT_BATCH
        # At least 25 steps an epoch, where the data allows.
        share = max(job.train.count // (25 * hardware.replicas), 16)
        return min(largest, 2 ** int(math.log2(share)))
    if settings.batch_per_replica:
        return settings.batch_size
    if settings.batch_size % hardware.replicas:
        raise EverlensError(
            f"train.batch_size: a global batch of {settings.batch_size} cannot be split among "
            f"{hardware.replicas} replicas. Make it a multiple of {hardware.replicas}."
        )
    return settings.batch_size // hardware.replicas


def _frozen_stages(job: TrainingJob, start: Start, on_cpu: bool) -> int:
    is_backbone = start.architecture.name in BACKBONES
    # A small network needs nearly all its layers, and its first stage is the slowest to learn.
    on_a_cpu = 1 if job.lesson else 3
    stages = _or(job.settings.frozen_stages, on_a_cpu if start.pretrained and is_backbone and on_cpu else 0)
    if stages and (start.kind == "scratch" or not is_backbone):
        raise EverlensError(
            "train.frozen_stages needs a backbone, such as dinov2_small or resnet18, with trained weights "
            "to start from. Remove the key, or set model.weights."
        )
    return stages


def _can_store_activations(job: TrainingJob, architecture: Architecture, frozen_stages: int) -> bool:
    settings = job.settings
    if not frozen_stages or job.train.count > PROBE_IMAGES:
        return False
    if settings.cache == "none" or settings.tf_data_service or settings.asks_for_augmentation:
        return False
    values = BACKBONES[architecture.name].activation_values(architecture.image_size, frozen_stages)
    # A value takes two bytes.
    return 2 * values * (job.train.count + job.validation.count) <= _ACTIVATION_BYTES


def _is_retrain(start: Start) -> bool:
    return start.kind == "served" and not start.changes_task


def _epochs(
    defaults: Defaults, start: Start, steps_per_epoch: int, *, on_cpu: bool, sees_whole_maps: bool
) -> int:
    epochs = max(defaults.epochs * (1 if on_cpu else 3), defaults.min_steps / steps_per_epoch)
    if sees_whole_maps:
        # Whole maps are the same in every epoch, and take twice the work of the crop view's windows.
        epochs = min(epochs, max(epochs / 2, _WHOLE_MAP_STEPS / steps_per_epoch))
    if _is_retrain(start):
        epochs /= defaults.retrain_divisor
    return math.ceil(epochs)


def _usual_rate(
    defaults: Defaults, start: Start, frozen_stages: int, *, uses_sgd: bool, fixed_statistics: bool
) -> float:
    rate = defaults.sgd_rate if uses_sgd else defaults.adamw_rate
    if _is_retrain(start):
        rate /= 2
    if not defaults.is_resnet_recipe:
        return rate
    if frozen_stages < 2:
        # Early layers that were learnt from a million images should move less than the last ones.
        return rate / 3
    if frozen_stages == 3 and not uses_sgd and not fixed_statistics:
        # The last stage alone gains from moving far, as long as the batch's statistics keep it in scale.
        return rate * 4
    return rate


def _cache(job: TrainingJob, architecture: Architecture) -> Literal["none", "memory"]:
    if architecture.view == "crop":
        # A photo of the usual shape holds half as many pixels again as its square, in three channels.
        image_bytes = 4.5 * job.stored_size**2
    else:
        image_bytes = architecture.channels * architecture.image_size**2
    images = job.train.count + job.validation.count
    return "memory" if images * image_bytes <= _MEMORY_CACHE_BYTES else "none"


def _steps_per_execution(hardware: Hardware, image_size: int) -> int:
    if hardware.kind == "CPU":
        return 8 if image_size <= networks.SMALL_IMAGE_SIZE else 1
    return 20 if hardware.kind == "GPU" else 100


def _class_weights(job: TrainingJob) -> list[float] | None:
    if job.task.has_tags:
        return tag_weights(job).tolist() if job.settings.class_weights else None
    return class_weights(job.class_counts).tolist() if job.is_balanced else None


def _min_crop_area(job: TrainingJob, epochs: int) -> float:
    if job.task.has_tags:
        return MIN_CROP_AREA_FOR_TAGS
    return 0.35 if epochs < 50 else 0.1


def choose_recipe(job: TrainingJob, start: Start, hardware: Hardware) -> Recipe:
    settings = job.settings
    architecture = start.architecture
    defaults = defaults_for(job, start)
    on_cpu = hardware.kind == "CPU"
    replica_batch = _replica_batch(job, architecture.image_size, hardware, defaults)
    global_batch = replica_batch * hardware.replicas
    steps_per_epoch = math.ceil(job.train.count / global_batch)

    frozen_stages = _frozen_stages(job, start, on_cpu)
    reuse_activations = on_cpu and _can_store_activations(job, architecture, frozen_stages)
    sees_windows = defaults.is_resnet_recipe and architecture.view == "crop" and not job.task.has_tags
    sees_whole_maps = reuse_activations and not sees_windows
    usual_epochs = _epochs(defaults, start, steps_per_epoch, on_cpu=on_cpu, sees_whole_maps=sees_whole_maps)
    epochs = _or(settings.epochs, usual_epochs)

    optimizer = _or(settings.optimizer, defaults.optimizer)
    uses_sgd = optimizer == "sgd"
    # A handful of images gives worse statistics than the ones that came with the weights. So do a student's
    # crops, which are smaller than the images that it will be shown.
    fixed_statistics = start.pretrained and (replica_batch < 16 or job.lesson is not None)
    if settings.learning_rate == "auto":
        rate = _usual_rate(
            defaults, start, frozen_stages, uses_sgd=uses_sgd, fixed_statistics=fixed_statistics
        )
        rate_batch = defaults.batch
    else:
        rate = settings.learning_rate
        rate_batch = _or(settings.batch_size, replica_batch)
    growth = global_batch / _or(settings.learning_rate_batch, rate_batch)

    return Recipe(
        epochs=epochs,
        steps_per_epoch=steps_per_epoch,
        replica_batch=replica_batch,
        global_batch=global_batch,
        optimizer=optimizer,
        learning_rate=rate * (growth if uses_sgd else math.sqrt(growth)),
        warmup_epochs=_or(settings.warmup_epochs, min(0.15 * epochs, 5.0)),
        weight_decay=_or(settings.weight_decay, defaults.sgd_decay if uses_sgd else defaults.adamw_decay),
        label_smoothing=_or(settings.label_smoothing, 0.0 if job.task.has_tags else defaults.label_smoothing),
        class_weights=_class_weights(job),
        # Most of a decaying schedule's gain comes late, so patience grows with its length.
        patience=_or(settings.patience, max(5, epochs // 2)),
        # A mirrored digit, letter or part may be another class.
        flip=_or(settings.flip, architecture.view == "crop"),
        min_crop_area=_or(settings.min_crop_area, _min_crop_area(job, epochs)),
        frozen_stages=frozen_stages,
        fixed_statistics=fixed_statistics,
        reuse_activations=reuse_activations,
        cache=_or(settings.cache, "none" if reuse_activations else _cache(job, architecture)),
        precision=_or(settings.precision, hardware.precision),
        steps_per_execution=_or(
            settings.steps_per_execution, _steps_per_execution(hardware, architecture.image_size)
        ),
    )


def rate_factor(schedule: str, progress: float, warmup: float) -> float:
    """Returns the share of the peak learning rate. `progress` and `warmup` are shares of all training."""
    if progress < warmup:
        return progress / warmup
    if schedule == "step":
        # Epochs 30, 60 and 80 of the classic 90.
        return 0.1 ** sum(progress >= point for point in (3 / 9, 6 / 9, 8 / 9))
    if schedule == "cosine":
        decayed = min((progress - warmup) / max(1 - warmup, 1e-9), 1)
        return (1 + math.cos(math.pi * decayed)) / 2
    return 1.0
