"""Exports a job's model with an image's packages: `python -m tests.support.in_image FOLDER`."""

import sys

import numpy as np
import tensorflow as tf

from components.artifacts.model_card import ModelCard
from components.artifacts.records import StoredImage, read_shard
from components.io.arrays import load_arrays
from components.train import job_spec
from components.train.export import export_model
from components.train.models.build import network_for
from components.train.models.weights import assign_weights


def export(folder):
    """Exports the model that a job left there, and returns its accuracy on some validation images."""
    job = job_spec.TrainingJob.load(f"{folder}/{job_spec.JOB_FILE}")
    card = ModelCard.load(f"{folder}/{job_spec.CARD_FILE}")
    network = network_for(card)
    assign_weights(network, load_arrays(f"{folder}/{job_spec.WEIGHTS_FILE}"))
    export_model(network, card, f"{folder}/export")
    images = list(map(StoredImage.parse, read_shard(job.validation.shards[0].location)))
    model = tf.saved_model.load(f"{folder}/export")
    answers = model.signatures["serving_default"](tf.constant([image.content for image in images]))
    return float(np.mean(answers["classes"].numpy() == [image.id % 3 for image in images]))


if __name__ == "__main__":
    print(export(sys.argv[1]))
