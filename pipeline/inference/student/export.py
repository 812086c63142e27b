"""What `export --small` does, from choosing a student to the evidence for its file."""

import contextlib
import dataclasses
import functools
import os
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from components.artifacts.decisions import DecisionRule
from components.artifacts.model_card import ModelCard
from components.artifacts.tags import TagRule
from components.config.backbones import BACKBONES
from components.config.train import TrainSettings
from components.errors import EverlensError, InvalidError
from components.io import progress, storage
from components.registry.loading import LoadedModel
from components.train.finishing import network_with
from components.train.search.examples import Examples
from pipeline.inference.edge.conversion import Converted, Converter
from pipeline.inference.edge.graph import Portable
from pipeline.inference.edge.latency import best_in_turns, latency_ms, noise_image
from pipeline.inference.edge.trial import outputs_on
from pipeline.inference.results import StudentScores, StudentWishes
from pipeline.inference.student import choice, evidence
from pipeline.inference.student.evidence import StudentEvidence
from pipeline.inference.student.following import followed, stage
from pipeline.inference.student.kept import Student
from pipeline.inference.student.pool import clear_pool, read_pool_files, require_known_subjects
from pipeline.inference.student.root_images import RootImages, root_images
from pipeline.inference.student.teacher import Teacher
from pipeline.inference.student.teaching import Course

_MOST_TEST_IMAGES = 5000
_TRAINING_IMAGES_A_CLASS = 4
_FAULTS_SHOWN = 5
# A student that is not this many times as fast as a small teacher is not worth its loss.
_WORTHWHILE_SPEED_UP = 2
_LARGEST_OWN_MODEL = choice.MOST_BYTES


class SmallFile(NamedTuple):
    converted: Converted
    card: ModelCard
    # Those of the result that differ from an ordinary export's.
    fields: dict[str, Any]


def _saved_model_ms(model: LoadedModel) -> float:
    pixels = noise_image(model.card.architecture).astype(np.float32) / 255
    if not model.pixels_shape.is_compatible_with(pixels.shape):
        pixels = pixels[..., 0] if model.pixels_shape.rank == 3 else np.repeat(pixels, 3, axis=-1)
    # The student is timed there too.
    with tf.device("/CPU:0"):
        return latency_ms(model.answer_pixels, pixels)


def _timed_in_turns(
    model: LoadedModel, converted: Converted, card: ModelCard, converter: Converter
) -> tuple[float, Converted]:
    """Returns the teacher's time, and the file with its own."""
    files = [converted.file, converted.float_file] if converted.is_int8 else [converted.file]
    timers = [functools.partial(converter.latency_ms, file, card) for file in files]
    teacher_ms, file_ms, *float_ms = best_in_turns(functools.partial(_saved_model_ms, model), *timers)
    timed = dataclasses.replace(converted, latency_ms=file_ms, float_latency_ms=next(iter(float_ms), None))
    return teacher_ms, timed


def _chosen_for(converter: Converter, limit: float | None) -> str:
    runtime = "an accelerator" if converter.is_for_accelerator else converter.format
    if limit:
        return f"{limit} ms on {runtime}"
    return runtime if converter.is_for_accelerator else ""


def _decisions(card: ModelCard, probabilities: np.ndarray) -> np.ndarray:
    return (
        TagRule.of(card).tags(probabilities)
        if card.task.has_tags
        else DecisionRule.of(card).labels(probabilities)
    )


def _evidence(
    converted: Converted, card: ModelCard, teacher: Teacher, images: RootImages, converter: Converter
) -> StudentEvidence:
    tests = images.tests.where(np.arange(len(images.tests)) < _MOST_TEST_IMAGES)
    classes = len(teacher.card.classes)
    learnt = images.training.where(images.training.sample(_TRAINING_IMAGES_A_CLASS * classes))
    asked = Examples.joined([tests, learnt])
    by_id = {image.id: image for image in images.read(asked.ids)}
    outputs = outputs_on(
        [by_id[image_id] for image_id in asked.ids.tolist()], converted.answer, card, converter.runner
    )
    of_teacher = teacher.of_root(asked.ids, images.read).probabilities
    truth = evidence.truth_of(asked, classes)
    return StudentEvidence(
        card=teacher.card,
        truth=truth,
        groups=asked.groups,
        is_test=np.arange(len(asked)) < len(tests),
        student=evidence.marks(
            card, truth, outputs["probabilities"], outputs.get("tags", outputs["classes"])
        ),
        teacher=evidence.marks(teacher.card, truth, of_teacher, _decisions(teacher.card, of_teacher)),
        promised=card.decisions.alarm.promised if card.decisions.alarm else None,
    )


def _scores(shown: StudentEvidence, student: Student, teacher_ms: float) -> StudentScores:
    architecture = student.record.card.architecture
    estimate = shown.estimate
    return StudentScores(
        network=architecture.name,
        image_size=architecture.image_size,
        images=len(student.learnt_ids),
        pool_images=student.record.pool_images,
        teacher_latency_ms=teacher_ms,
        metric=shown.metric,
        score=estimate.score if estimate else None,
        teacher_score=estimate.teacher_score if estimate else None,
        difference=estimate.difference if estimate else None,
        interval=estimate.interval if estimate else None,
        classes=shown.by_class(),
        faults=shown.faults(),
    )


def _refusal(scores: StudentScores, card: ModelCard, wishes: StudentWishes) -> EverlensError:
    remedies = ["more labelled images"]
    if not card.task.finds_anomalies:
        remedies = ["a --pool of unlabelled images", "`--set train.effort=thorough`"]
    if wishes.max_latency_ms:
        remedies.append("a higher --max-latency-ms")
    faults = "; ".join(scores.faults[:_FAULTS_SHOWN])
    return EverlensError(
        f"Nothing was written, since the student falls short: {faults}. "
        f"Try {' or '.join(remedies)}. To have it all the same, add --accept-loss."
    )


def _warn_of_misses(converted: Converted, card: ModelCard, teacher_ms: float, limit: float | None) -> None:
    if limit and converted.latency_ms > limit:
        progress.warn(
            f"The finished file took {converted.latency_ms:.3g} ms, which is over --max-latency-ms."
        )
    speed_up = teacher_ms / converted.latency_ms
    if not limit and speed_up < choice.SPEED_UP:
        progress.warn(
            f"The file is {speed_up:.1f} times as fast as its teacher, and not {choice.SPEED_UP} times. "
            "--max-latency-ms allows smaller images, which lose more."
        )
    size = os.path.getsize(converted.file)
    if BACKBONES[card.architecture.name].is_transformer and not converted.is_int8:
        progress.warn(
            f"The file is in float and has {size / 1e6:.0f} MB, since int8 changed its answers too much."
        )
    elif size > choice.MOST_BYTES and not card.task.finds_anomalies:
        progress.warn(f"The file has {size / 1e6:.0f} MB, since the classes are so many. --int8 shrinks it.")


def _own_file(model: LoadedModel, converter: Converter) -> Converted | None:
    """Returns the version's own file, if that is small."""
    if storage.total_size(storage.join(model.model_dir, "variables")) > _LARGEST_OWN_MODEL:
        return None
    with contextlib.suppress(EverlensError):
        return converter.convert_published(model)
    return None


def _small_file(
    model: LoadedModel, converter: Converter, settings: TrainSettings, wishes: StudentWishes
) -> SmallFile:
    teacher = Teacher(model, converter.root)
    images = root_images(converter.root, model.card, converter.data)
    pool_files = read_pool_files(wishes.pool, images.accepted, model.card) if wishes.pool else None
    if pool_files and not wishes.unrelated_pool:
        require_known_subjects(pool_files, images.accepted, converter.data)
    stage("Choice")
    limit = wishes.max_latency_ms
    time_teacher = functools.partial(_saved_model_ms, model)
    own = _own_file(model, converter)
    keeps_limit = own and limit and own.latency_ms <= limit
    chosen = None if keeps_limit else choice.choose(model.card, time_teacher, limit, converter)
    if chosen is None or (own and not limit and own.latency_ms < _WORTHWHILE_SPEED_UP * chosen.latency_ms):
        progress.warn(
            f"Version {converter.version} is small and fast already, so the file is that model itself."
        )
        return SmallFile(converter.convert_published(model), model.card, {})
    times = f"{chosen.latency_ms:.2g} ms against {chosen.teacher_ms:.3g}"
    progress.note(f"{chosen.architecture.describe()}, {times}")

    pool = None
    if pool_files:
        stage("Pool")
        pool = clear_pool(pool_files, images, teacher, converter.data)
    chosen_for = _chosen_for(converter, limit)
    course = Course(
        converter.root, converter.version, teacher, images, pool, settings, converter.scratch, chosen_for
    )
    student = course.student(chosen.architecture)

    stage("Evidence")
    card = student.record.card
    converted = converter.convert_student(
        Portable(network_with(card, student.weights), card, student.calibration)
    )
    teacher_ms, converted = _timed_in_turns(model, converted, card, converter)
    scores = _scores(_evidence(converted, card, teacher, images, converter), student, teacher_ms)
    if scores.faults and not wishes.accept_loss:
        raise _refusal(scores, card, wishes)
    _warn_of_misses(converted, card, teacher_ms, limit)
    if card.decisions.shortfall:
        progress.warn(card.decisions.shortfall)
    return SmallFile(converted, card, {"student": scores})


def small_file(
    model: LoadedModel, converter: Converter, settings: TrainSettings, wishes: StudentWishes
) -> SmallFile:
    """Returns a student's file, or raises EverlensError if it is much worse than its teacher."""
    if wishes.pool and model.card.task.finds_anomalies:
        raise InvalidError(
            "--pool: an anomaly model learns only from images that are known to be sound. Leave it out."
        )
    with followed(converter.scratch) as warnings:
        small = _small_file(model, converter, settings, wishes)
    return small._replace(fields=small.fields | {"warnings": warnings})
