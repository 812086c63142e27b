"""Asks the teacher which changes to an image leave its answer as it is. Only those augment the lesson.

A mirrored letter may be another class, and a crop may lose the defect.
"""

import functools
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageOps

from components.images import decoding
from components.train.input.config import MIN_CROP_AREA_FOR_TAGS
from pipeline.inference.edge.agreement import mean_shift
from pipeline.inference.student.teacher import Teacher

SAMPLE_IMAGES = 80
# The share of the probability that may move, on average.
_MOST_SHIFT = 0.12
# The same for the images of one class, if it has this many in the sample.
_MOST_CLASS_SHIFT = 0.5
_FEWEST_OF_A_CLASS = 3
# The least areas of a random crop that are tried.
_CROP_AREAS = (0.35, MIN_CROP_AREA_FOR_TAGS)


class Invariance(NamedTuple):
    flip: bool
    # None if no crop is safe.
    min_crop_area: float | None

    def describe(self) -> str:
        changes = ["mirrored"] if self.flip else []
        if self.min_crop_area:
            changes.append(f"cropped to as little as {self.min_crop_area:.0%}")
        return f"images are {' and '.join(changes)}" if changes else "images are only shifted"


def is_kept(before: np.ndarray, after: np.ndarray) -> bool:
    """Returns whether the probabilities of changed images are about those of the originals."""
    if mean_shift(before, after) > _MOST_SHIFT:
        return False
    is_of_class = before > 0.5
    counts = is_of_class.sum(axis=0)
    losses = ((before - after) * is_of_class).sum(axis=0) / counts.clip(1)
    return not (losses[counts >= _FEWEST_OF_A_CLASS] > _MOST_CLASS_SHIFT).any()


def _window(min_area: float, random: np.random.Generator, image: Image.Image) -> Image.Image:
    side = np.sqrt(random.uniform(min_area, 1))
    left, top = random.uniform(0, 1 - side, 2)
    box = np.array([left, top, left + side, top + side]) * [*image.size, *image.size]
    return image.resize(image.size, Image.Resampling.BICUBIC, tuple(box))


def invariance_of(teacher: Teacher, sample: Sequence[bytes], probabilities: np.ndarray) -> Invariance:
    """Returns what is safe, given some stored training images and the teacher's probabilities for them."""
    images = [decoding.read(content).image for content in sample]

    def tolerates(change: Callable[[Image.Image], Image.Image]) -> bool:
        changed = (decoding.encode(change(image), "PNG", compress_level=0) for image in images)
        return is_kept(probabilities, teacher.of_files(changed, len(images)).probabilities)

    areas: tuple[float, ...] = _CROP_AREAS[1:] if teacher.card.task.has_tags else _CROP_AREAS
    if teacher.card.architecture.aspect != 1:
        # A random crop is a square.
        areas = ()
    random = np.random.default_rng(0)
    safe_areas = (area for area in areas if tolerates(functools.partial(_window, area, random)))
    return Invariance(flip=tolerates(ImageOps.mirror), min_crop_area=next(safe_areas, None))
