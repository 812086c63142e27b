"""Writes the records and the job from which a student learns."""

import itertools
import os
from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

import numpy as np
from more_itertools import ichunked
from PIL import Image

from components.artifacts import records
from components.artifacts.dataset import Shard, Split
from components.artifacts.decisions import softmax, unit_length
from components.artifacts.model_card import ModelCard
from components.artifacts.records import StoredImage
from components.artifacts.tags import TagRule
from components.artifacts.task import NO_TAGS
from components.images import decoding
from components.io import record_files
from components.registry import own_scale
from components.train.search.examples import Examples
from pipeline.inference.student.invariance import SAMPLE_IMAGES, Invariance, invariance_of
from pipeline.inference.student.pool import ClearPool
from pipeline.inference.student.root_images import RootImages
from pipeline.inference.student.teacher import Teacher, TeacherAnswers

# More would not be seen even once on a CPU.
MOST_IMAGES = 100_000
_MOST_VALIDATION_IMAGES = 5_000
_IMAGES_A_SHARD = 256
# It brings out which other classes the teacher finds an image close to.
_TEMPERATURE = 2.0
_MOST_EMBEDDING_WIDTH = 256
_MOST_IMAGES_FOR_AXES = 10_000
_QUALITY = 95


class WrittenLesson(NamedTuple):
    train: Split
    validation: Split
    # The images of both. The training images have the teacher's labels.
    examples: Examples
    embedding_width: int
    invariance: Invariance


def _class_targets(probabilities: np.ndarray, card: ModelCard) -> np.ndarray:
    if card.task.has_tags:
        return probabilities
    return softmax(np.log(probabilities.clip(1e-30)) / _TEMPERATURE)


def _embedding_targets(embeddings: np.ndarray) -> np.ndarray:
    """Returns the embeddings along their main axes, with a variance of 1 in all."""
    if not embeddings.shape[1]:
        return embeddings
    vectors = unit_length(np.nan_to_num(embeddings))
    vectors -= vectors.mean(axis=0)
    sample = vectors[:: len(vectors) // _MOST_IMAGES_FOR_AXES + 1]
    _, axes = np.linalg.eigh(sample.T @ sample)
    projected = vectors @ axes[:, -_MOST_EMBEDDING_WIDTH:]
    return projected / np.sqrt(projected.var(axis=0).sum()).clip(1e-6)


def _squeezed(content: bytes) -> bytes:
    """Returns the frame as a square, as the `whole` view has it. A crop of that has the same proportions."""
    image = decoding.read(content).image
    if image.width == image.height:
        return content
    side = min(image.size)
    return decoding.encode(image.resize((side, side), Image.Resampling.BICUBIC), "JPEG", quality=_QUALITY)


def write_split(
    name: str,
    images: Iterable[StoredImage],
    examples: Examples,
    card: ModelCard,
    folder: str,
    targets: np.ndarray | None = None,
    *,
    as_squares: bool = False,
) -> Split:
    """Writes these examples' images as the teacher sees them. A class's id is its position, from 1."""
    row_of: Mapping[int, int] = {image_id: row for row, image_id in enumerate(examples.ids.tolist())}

    def framed(image: StoredImage) -> bytes:
        row = row_of[image.id]
        columns = np.flatnonzero(examples.labels[row]) if examples.has_tags else examples.labels[row]
        content = own_scale.image_for(card, image).content
        features = {
            records.ID: image.id,
            records.ENCODED: _squeezed(content) if as_squares else content,
            records.TARGETS: None if targets is None else targets[row].tolist(),
            **records.label_features(image.label or NO_TAGS, (columns + 1).tolist()),
        }
        return record_files.frame(record_files.example(features))

    shards = []
    for number, part in enumerate(ichunked(images, _IMAGES_A_SHARD)):
        location = os.path.join(folder, f"{name}-{number}.tfrecord")
        frames = list(map(framed, part))
        with open(location, "wb") as file:
            file.writelines(frames)
        shards.append(Shard(location=location, count=len(frames)))
    flags = examples.labels if examples.has_tags else examples.labels[:, None] == np.arange(len(card.classes))
    return Split(shards=shards, class_counts=dict(zip(card.classes, flags.sum(axis=0).tolist(), strict=True)))


def _invariance(
    teacher: Teacher, images: RootImages, taught: Examples, answers: TeacherAnswers
) -> Invariance:
    rows = taught.sample(SAMPLE_IMAGES)
    by_id = {image.id: own_scale.image_for(teacher.card, image) for image in images.read(taught.ids[rows])}
    contents = [by_id[image_id].content for image_id in taught.ids[rows].tolist()]
    return invariance_of(teacher, contents, answers.probabilities[rows])


def _with_teachers_labels(
    ids: np.ndarray, groups: np.ndarray, answers: TeacherAnswers, card: ModelCard
) -> Examples:
    probabilities = answers.probabilities
    labels = TagRule.of(card).tags(probabilities) if card.task.has_tags else probabilities.argmax(axis=1)
    return Examples(ids, labels, groups, np.zeros(len(ids), bool))


def _sampled(examples: Examples, most: int) -> Examples:
    return examples.where(examples.sample(most))


def write_lesson(
    teacher: Teacher, images: RootImages, pool: ClearPool | None, folder: str, *, with_embeddings: bool = True
) -> WrittenLesson:
    """Writes the training images and the pool with the teacher's answers, and the validation images."""
    card = teacher.card
    training = _sampled(images.training, MOST_IMAGES)
    validation = _sampled(images.examples.where(images.examples.is_validation), _MOST_VALIDATION_IMAGES)
    answers = teacher.of_root(training.ids, images.read)
    invariance = _invariance(teacher, images, training, answers)
    ids = training.ids
    groups = training.groups
    stored: Iterator[StoredImage] = images.read(training.ids)
    if pool:
        answers = TeacherAnswers.joined([answers, pool.answers])
        ids = np.append(ids, [image.id for image in pool.images])
        groups = np.append(groups, pool.groups)
        stored = itertools.chain(stored, pool.images)
    taught = _with_teachers_labels(ids, groups, answers, card)
    embeddings = _embedding_targets(answers.embeddings if with_embeddings else answers.embeddings[:, :0])
    targets = np.hstack([_class_targets(answers.probabilities, card), embeddings], dtype=np.float32)
    crops_whole_frames = card.architecture.view != "crop" and invariance.min_crop_area is not None
    return WrittenLesson(
        train=write_split(
            records.TRAIN, stored, taught, card, folder, targets, as_squares=crops_whole_frames
        ),
        validation=write_split(records.VALIDATION, images.read(validation.ids), validation, card, folder),
        examples=Examples.joined([taught, validation]),
        embedding_width=embeddings.shape[1],
        invariance=invariance,
    )
