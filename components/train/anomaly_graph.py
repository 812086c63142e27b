"""An anomaly model's part of the signatures: from pixels to patches, and from those to answers and maps."""

from collections.abc import Callable
from typing import Any

import keras
import tensorflow as tf

from components.artifacts.anomaly import SOUND_COLUMN, AnomalyRule
from components.artifacts.model_card import ModelCard
from components.artifacts.patch_grid import grid_shape
from components.train.models.outputs import Outputs

# While one image is in a step that uses one core, the other fills the rest.
_IMAGES_AT_ONCE = 2


def _image_by_image(function: Callable[[tf.Tensor], Any], batch: tf.Tensor, dtypes: Any = tf.float32) -> Any:
    """Returns what the function gives for a batch, in the memory that it takes for one image.

    Attention and the comparison with the bank each take tens of megabytes an image.
    """

    def of_one(image: tf.Tensor) -> Any:
        return tf.nest.map_structure(lambda values: values[0], function(image[None]))

    return tf.map_fn(of_one, batch, fn_output_signature=dtypes, parallel_iterations=_IMAGES_AT_ONCE)


def embeddings(network: keras.Model, features: tf.Tensor) -> Outputs:
    """Returns the embedding of normalised images as `mean`, and their patches as `peak`."""
    *stages, neck, _ = network.layers

    def embed(image: tf.Tensor) -> Outputs:
        for stage in stages:
            image = stage(image, training=False)
        image = tf.cast(image, tf.float32)
        return {"mean": neck.embedding(image), "peak": neck.patches(image)}

    return _image_by_image(embed, features, {"mean": tf.float32, "peak": tf.float32})


def defect_maps(network: keras.Model, card: ModelCard, patches: tf.Tensor) -> tf.Tensor:
    """Returns [images, rows, columns]: how strange each patch is, in the units of the anomaly score."""
    maps = _image_by_image(network.layers[-1].maps, patches)
    return tf.reshape(maps, [-1, *grid_shape(card.architecture)])


def _scores_and_probabilities(logits: tf.Tensor, card: ModelCard) -> Outputs:
    scores = logits[:, SOUND_COLUMN]
    sound = AnomalyRule.of(card).threshold - scores[:, None]
    kinds = logits[:, 1:] - tf.reduce_max(logits[:, 1:], -1, keepdims=True)
    return {"probabilities": tf.nn.softmax(tf.concat([sound, kinds], -1)), "anomaly_score": scores}


def decide(logits: tf.Tensor, card: ModelCard, unfamiliar: tf.Tensor) -> Outputs:
    """Returns the answers, as `AnomalyRule` does in NumPy."""
    answers = _scores_and_probabilities(logits, card)
    unnamed = tf.constant(len(card.classes) - 1, tf.int64)
    is_sound = answers["anomaly_score"] <= AnomalyRule.of(card).threshold
    classes = tf.where(is_sound, tf.constant(SOUND_COLUMN, tf.int64), 1 + tf.argmax(logits[:, 1:], -1))
    classes = tf.where(tf.reduce_any(tf.math.is_nan(logits), -1), unnamed, classes)
    unfamiliar |= ~tf.reduce_all(tf.math.is_finite(logits), -1)
    return answers | {
        "labels": tf.gather(card.classes, classes),
        "classes": classes,
        "needs_review": unfamiliar | tf.equal(classes, unnamed),
        "unfamiliar": unfamiliar,
    }


def head_logits(network: keras.Model, patches: tf.Tensor) -> tf.Tensor:
    """Returns the head's outputs. They are NaN for an image with a patch that is not a number."""
    values = _image_by_image(network.layers[-1], patches)
    # Picking the strangest patches would pass over such a one.
    is_finite = tf.math.is_finite(tf.reduce_sum(patches, (1, 2)))
    return tf.where(is_finite[:, None], values, float("nan"))
