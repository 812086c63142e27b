"""Makes a whole model of what a training job has left beside itself."""

import dataclasses
import itertools
import math

import keras
import tensorflow as tf

from components.artifacts import records
from components.artifacts.dataset import Split
from components.artifacts.decisions import Calibration
from components.artifacts.model_card import ModelCard
from components.artifacts.records import StoredImage
from components.config.decide import DecideSettings
from components.io import storage
from components.train.held_out import HeldOut
from components.train.job_spec import HELD_OUT_FILE, beside
from components.train.models.build import network_for, precision_policy
from components.train.models.weights import Weights, assign_weights
from components.train.search.examples import Examples
from components.train.textures import textures_of
from components.train.thresholds import with_colour_range, with_decisions

# These many training images show which colours and textures are familiar.
_SAMPLE_IMAGES = 500


def sample_of(split: Split) -> list[StoredImage]:
    """Returns the first images of each shard, whose order is random."""
    sample: list[StoredImage] = []
    for shard in split.shards:
        count = math.ceil(_SAMPLE_IMAGES * shard.count / split.count)
        sample += map(StoredImage.parse, itertools.islice(records.read_shard(shard.location), count))
    return sample


def _calibration(
    held_out_file: str, examples: Examples, card: ModelCard, sample: list[StoredImage]
) -> Calibration | None:
    if not storage.exists(held_out_file):
        return None
    ids = examples.ids.tolist()
    group_of = dict(zip(ids, examples.groups.tolist(), strict=True))
    stratum_of = dict(zip(ids, examples.strata.tolist(), strict=True))
    calibration = HeldOut.load(held_out_file).calibration(group_of, stratum_of)
    if card.is_frozen:
        return calibration
    return dataclasses.replace(calibration, textures=textures_of(sample, group_of, card))


def calibrated(
    location: str, card: ModelCard, decide: DecideSettings, examples: Examples, train: Split
) -> tuple[ModelCard, Calibration | None]:
    """Returns the card with thresholds that are set on the job's held-out answers, and what they rest on."""
    sample = sample_of(train)
    card = with_colour_range(card, sample)
    calibration = _calibration(beside(location, HELD_OUT_FILE), examples, card, sample)
    return with_decisions(card, decide, calibration), calibration


def network_with(card: ModelCard, weights: Weights) -> keras.Model:
    """Returns the card's network with these weights, on the CPU in float32."""
    with tf.device("CPU"), precision_policy("float32"):
        network = network_for(card)
        assign_weights(network, weights)
    return network
