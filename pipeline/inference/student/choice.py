"""Chooses the student's network and size, by timing each in the runtime that its file is for."""

import math
import os
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from components.artifacts.decisions import Calibration, TextureModel
from components.artifacts.model_card import Architecture, ModelCard, Normalisation
from components.errors import InvalidError
from components.train.anomaly.bank import BANK_PATCHES
from components.train.held_out import STUDENT_REFERENCES
from components.train.models.build import network_for
from components.train.textures import STATISTICS
from pipeline.inference.edge.conversion import Converter
from pipeline.inference.edge.graph import Portable
from pipeline.inference.edge.latency import best_in_turns

MOST_BYTES = 20_000_000
# Without a limit, a student is this many times as fast as its teacher.
SPEED_UP = 10
# Timings vary, and the finished file must keep the limit too. A ratio of two varies less.
_HEADROOM = 0.9
_HEADROOM_OF_A_RATIO = 0.95
# In each, the most accurate comes first.
_TRANSFORMERS = tuple(("vit_tiny", size) for size in (224, 208, 192, 176, 160, 144, 128))
_MOBILENETS = (
    *(("mobilenetv3_large", size) for size in (256, 224, 192, 160, 128)),
    *(("mobilenetv4_small", size) for size in (256, 224, 192, 160, 128, 96, 64)),
)
_FOR_ANOMALIES = tuple(("mobilenetv3_large", size) for size in (448, 320, 224, 160, 128))
# Smaller ones lose too much to be chosen unasked.
_LEAST_DEFAULT_SIZE = 128


class TimedChoice(NamedTuple):
    architecture: Architecture
    latency_ms: float
    # Measured in turns with it.
    teacher_ms: float
    bytes: int

    def limit(self, max_latency_ms: float | None) -> float:
        if max_latency_ms:
            return _HEADROOM * max_latency_ms
        return _HEADROOM_OF_A_RATIO * self.teacher_ms / SPEED_UP


def _candidates(teacher: ModelCard, *, for_accelerator: bool) -> list[Architecture]:
    """Returns the students in the teacher's view, up to the first size beyond its own."""
    finds_anomalies = teacher.task.finds_anomalies
    students = _FOR_ANOMALIES if finds_anomalies else _MOBILENETS
    enough = (size for _, size in students if size > teacher.architecture.image_size)
    largest = min(enough, default=students[0][1])
    if finds_anomalies:
        # A record that is enlarged, or hardly shrunk, scores below its original, and so would the threshold.
        largest = min(
            largest, max(teacher.architecture.image_size, teacher.stored_size // 2, students[-1][1])
        )
    # A teacher that pools its strongest patches looks for small marks, which convolutions learn better.
    elif not for_accelerator and teacher.architecture.pooling != "peak":
        students = _TRANSFORMERS + students
    fields = {
        "channels": 3,
        "view": "crop" if teacher.architecture.view == "crop" else "whole",
        "pooling": "peak" if finds_anomalies else "mean",
    }
    return [
        teacher.architecture.model_copy(update=fields | {"name": name, "image_size": size})
        for name, size in students
        if size <= largest
    ]


def _untrained(architecture: Architecture, teacher: ModelCard) -> Portable:
    """Returns a model that does all the work of a finished student."""
    changes = {
        "architecture": architecture,
        "normalisation": Normalisation.published(architecture.name),
        "landmarks": 0,
        "bank_patches": BANK_PATCHES if teacher.task.finds_anomalies else 0,
        "decisions": teacher.decisions.model_copy(
            update={"largest_distance": 0.5, "colour_range": (1.0, 255.0)}
        ),
    }
    card = teacher.model_copy(update=changes)
    network = network_for(card)
    random = np.random.default_rng(0)
    # A converter drops what only adds zeros, or multiplies by ones.
    for weight in network.weights:
        if weight.ndim and not np.ptp(weight):
            weight.assign(weight + random.uniform(0, 0.1, weight.shape))
    none = np.zeros(0)
    textures = TextureModel(*(random.random(shape, np.float32) for shape in (STATISTICS, (STATISTICS,) * 2)))
    references = random.random((STUDENT_REFERENCES, network.layers[-2].embedding_width))
    return Portable(network, card, Calibration(references, none, none, none, none, none, textures=textures))


def _timed(
    architecture: Architecture, teacher: ModelCard, time_teacher: Callable[[], float], converter: Converter
) -> TimedChoice:
    portable = _untrained(architecture, teacher)
    file = converter.student_file(portable)
    file_ms, teacher_ms = best_in_turns(lambda: converter.latency_ms(file, portable.card), time_teacher)
    return TimedChoice(architecture, file_ms, teacher_ms, os.path.getsize(file))


def _may_fit(
    architecture: Architecture, larger: TimedChoice | None, max_latency_ms: float | None, most_bytes: float
) -> bool:
    """Returns whether it is worth timing, given the same network at a larger size."""
    if larger is None:
        return True
    at_best = larger.latency_ms * (architecture.image_size / larger.architecture.image_size) ** 2
    return at_best <= larger.limit(max_latency_ms) and larger.bytes <= most_bytes


def choose(
    teacher: ModelCard, time_teacher: Callable[[], float], max_latency_ms: float | None, converter: Converter
) -> TimedChoice:
    """Returns the best student that is small and fast enough, or the quickest. A given limit must be kept."""
    candidates = _candidates(teacher, for_accelerator=converter.is_for_accelerator)
    if max_latency_ms is None:
        least = min(max(each.image_size for each in candidates), _LEAST_DEFAULT_SIZE)
        candidates = [architecture for architecture in candidates if architecture.image_size >= least]
    # A bank is larger than that at any size, and an int8 file far smaller than the one that is timed.
    most_bytes = math.inf if teacher.task.finds_anomalies or converter.int8 else MOST_BYTES
    timed: dict[str, TimedChoice] = {}
    for architecture in candidates:
        if architecture is candidates[-1] or _may_fit(
            architecture, timed.get(architecture.name), max_latency_ms, most_bytes
        ):
            choice = _timed(architecture, teacher, time_teacher, converter)
            timed[architecture.name] = choice
            if choice.latency_ms <= choice.limit(max_latency_ms) and choice.bytes <= most_bytes:
                return choice
    if max_latency_ms and choice.latency_ms > max_latency_ms:
        raise InvalidError(
            f"--max-latency-ms: no student takes under {max_latency_ms:g} ms here. The quickest, "
            f"{choice.architecture.describe()}, takes {choice.latency_ms:.2g} ms. Raise the limit."
        )
    return choice
