"""Tells unfamiliar images by their colours and textures, whatever the network has learnt.

Training teaches a network to ignore all that does not tell its classes apart. The embedding of one that began
from nothing puts another product right among the known images.
"""

from collections.abc import Iterable, Mapping, Sequence

import numpy as np
import tensorflow as tf

from components.artifacts.colours import has_unfamiliar_colour, viewed
from components.artifacts.decisions import TextureModel
from components.artifacts.model_card import Architecture, ModelCard
from components.artifacts.records import StoredImage
from components.config.networks import LUMINANCE
from components.train.held_out import STRAY_SHARE
from components.train.thresholds import UNFAMILIAR_SHARE, largest_distance

# Finer detail depends on how a file was shrunk and compressed.
_SIDE = 32
_SCALES = 3
# For each of three planes: the mean, the contrast, and three directions of edges at each scale.
STATISTICS = 3 * (2 + 3 * _SCALES)
# From red, green and blue to brightness, red against green, and yellow against blue.
_OPPONENTS = np.array([LUMINANCE, [1, -1, 0], [0.5, 0.5, -1]], np.float32).T
# Every statistic is taken to vary at least this much, which is a change of 3% in contrast.
_LEAST_DEVIATION = 0.03
# In deviations. Without it, a slight change of light would be unfamiliar where all images look the same.
_LEAST_LIMIT = 8.0
_FOLDS = 5


def _area_weights(length: int) -> np.ndarray:
    """Returns the share that each of so many pixels has in each of the `_SIDE` that they shrink to."""
    edges = np.linspace(0, length, _SIDE + 1)[:, None]
    starts = np.arange(length)
    overlaps = np.minimum(edges[1:], starts + 1) - np.maximum(edges[:-1], starts)
    return (overlaps.clip(0) * _SIDE / length).astype(np.float32)


def _shrunk(pixels: tf.Tensor) -> tf.Tensor:
    """Returns what `tf.image.resize` does by area, which neither ONNX nor LiteRT has."""
    height, width, channels = pixels.shape[1:]
    rows = tf.matmul(_area_weights(height), tf.reshape(pixels, (-1, height, width * channels)))
    cells = tf.matmul(_area_weights(width), tf.reshape(rows, (-1, width, channels)))
    return tf.reshape(cells, (-1, _SIDE, _SIDE, channels))


def statistics(pixels: tf.Tensor) -> tf.Tensor:
    """Returns each channel's mean, its contrast, and the strength of its edges by scale and direction."""
    small = _shrunk(pixels)
    channels = small.shape[-1]
    opponents = _OPPONENTS if channels == 3 else _OPPONENTS.sum(axis=0, keepdims=True)
    planes = tf.reshape(tf.matmul(tf.reshape(small, (-1, channels)), opponents), (-1, _SIDE, _SIDE, 3))
    means = tf.reduce_mean(planes, (1, 2))
    strengths = [tf.math.reduce_std(planes, (1, 2))]
    for _ in range(_SCALES):
        # The corners of each square of four pixels, as in a Haar transform: a and b above c and d.
        a = planes[:, 0::2, 0::2]
        b = planes[:, 0::2, 1::2]
        c = planes[:, 1::2, 0::2]
        d = planes[:, 1::2, 1::2]
        for edges in (a + b - c - d, a - b + c - d, a - b - c + d):
            strengths.append(tf.reduce_mean(tf.abs(edges), (1, 2)))
        planes = (a + b + c + d) / 4
    return tf.concat([means / 128, tf.math.log(1 + tf.concat(strengths, -1))], -1)


def statistics_of(contents: Iterable[bytes], architecture: Architecture) -> np.ndarray:
    """Returns the `statistics` of what the network is shown of each stored image."""
    views = (np.atleast_3d(np.asarray(viewed(content, architecture), np.float32)) for content in contents)
    with tf.device("CPU"):
        return statistics(tf.concat([_shrunk(view[None]) for view in views], 0)).numpy()


def _gaussian(values: np.ndarray) -> TextureModel:
    centre = values.mean(axis=0)
    covariance = (values - centre).T @ (values - centre) / len(values)
    variances, axes = np.linalg.eigh(covariance)
    return TextureModel(centre, axes / np.sqrt(variances + _LEAST_DEVIATION**2))


def _without_strays(values: np.ndarray) -> TextureModel:
    nearest_first = np.argsort(_gaussian(values).distances(values))
    return _gaussian(values[nearest_first[: len(values) - int(STRAY_SHARE * len(values))]])


def textures_of(
    sample: Sequence[StoredImage], group_of: Mapping[int, int], card: ModelCard
) -> TextureModel | None:
    """Returns the model of these training images, scaled so that its limit is 1. It takes two groups."""
    is_marked = has_unfamiliar_colour(card, [image.content for image in sample])
    sample = [image for image, marked in zip(sample, is_marked, strict=True) if not marked]
    groups = np.array([group_of[image.id] for image in sample])
    folds = np.unique(groups, return_inverse=True)[1] % _FOLDS
    if not folds.any():
        return None
    values = statistics_of((image.content for image in sample), card.architecture).astype(np.float64)
    held_out = np.empty(len(values))
    for fold in np.unique(folds):
        held_out[folds == fold] = _without_strays(values[folds != fold]).distances(values[folds == fold])
    # The embedding's limit has the other half.
    limit = max(largest_distance(held_out, groups, UNFAMILIAR_SHARE / 2) or 0.0, _LEAST_LIMIT)
    centre, whitening = _without_strays(values)
    return TextureModel(centre.astype(np.float32), (whitening / limit).astype(np.float32))
