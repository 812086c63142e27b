"""A model's decisions in TensorFlow, in operations that ONNX and LiteRT have too."""

import functools

import tensorflow as tf

from components.artifacts.decisions import Calibration, DecisionRule
from components.artifacts.model_card import ModelCard
from components.artifacts.tags import NO_COLUMN, TagRule
from components.train import anomaly_graph, textures
from components.train.models.outputs import Outputs

# The name scope of the two operations that read the references, which an int8 file stores in float16.
NEAREST_SCOPE = "nearest_references"


def _distances(embeddings: tf.Tensor, references: tf.Tensor, neighbours: int) -> tf.Tensor:
    """Returns what `Calibration.distances_of` does in NumPy."""
    vectors = tf.math.l2_normalize(embeddings, -1)
    columns = tf.transpose(vectors)
    with tf.name_scope(NEAREST_SCOPE):
        # On the right of the product, a converter would store the references again, transposed.
        similarities = tf.matmul(references, columns)
    nearest = tf.math.top_k(tf.transpose(similarities), neighbours).indices
    with tf.name_scope(NEAREST_SCOPE):
        nearest_references = tf.gather(references, nearest)
    total = tf.reduce_sum(nearest_references, 1)
    return 1 - tf.reduce_sum(vectors * tf.math.l2_normalize(total, -1), -1)


def _colourfulness(pixels: tf.Tensor) -> tf.Tensor:
    """Returns what `colours.colourfulness` does in NumPy."""
    # A reduction over an axis of three is slow.
    channels = tf.unstack(pixels, axis=-1)
    spread = functools.reduce(tf.maximum, channels) - functools.reduce(tf.minimum, channels)
    return tf.sqrt(tf.reduce_mean(tf.square(spread), (1, 2)))


def appearance(pixels: tf.Tensor, calibration: Calibration | None) -> Outputs:
    """Returns what `decide` needs to know about the float32 pixels themselves."""
    outputs = {"colourfulness": _colourfulness(pixels)}
    if calibration and calibration.textures:
        outputs["textures"] = textures.statistics(pixels)
    return outputs


def _unfamiliar(
    outputs: Outputs, card: ModelCard, calibration: Calibration | None, references: tf.Tensor | None
) -> tf.Tensor:
    """Flags each image that cannot be shown to lie within the card's limits."""
    is_familiar = tf.ones_like(outputs["colourfulness"], tf.bool)
    if calibration and card.decisions.largest_distance is not None:
        distances = _distances(outputs["mean"], references, calibration.neighbours)
        is_familiar &= distances <= card.decisions.largest_distance
    if card.decisions.colour_range:
        least, most = card.decisions.colour_range
        is_familiar &= (outputs["colourfulness"] >= least) & (outputs["colourfulness"] <= most)
    if calibration and calibration.textures:
        centre, whitening = calibration.textures
        deviations = tf.matmul(outputs["textures"] - centre, whitening)
        is_familiar &= tf.norm(deviations, axis=-1) <= 1
    return ~is_familiar


def _decide_label(outputs: Outputs, card: ModelCard, unfamiliar: tf.Tensor) -> Outputs:
    """Returns the answers, as `components.artifacts.decisions` does in NumPy."""
    rule = DecisionRule.of(card)
    probabilities = tf.nn.softmax(outputs["logits"] / card.temperature)
    classes = tf.argmax(probabilities * rule.label_weights, -1)
    chances = probabilities * rule.frequency_weights
    certainty = tf.gather(chances, classes, batch_dims=1) / tf.reduce_sum(chances, -1)
    return {
        "labels": tf.gather(card.classes, classes),
        "classes": classes,
        "probabilities": probabilities,
        "needs_review": unfamiliar | (certainty < rule.least_certainty),
        "unfamiliar": unfamiliar,
    }


def _decide_tags(outputs: Outputs, card: ModelCard, unfamiliar: tf.Tensor) -> Outputs:
    """Returns the answers, as `TagRule` does in NumPy."""
    probabilities = tf.sigmoid(outputs["logits"] / card.temperature)
    tags = probabilities >= TagRule.of(card).thresholds
    # Arithmetic, since LiteRT's quantiser fails on a selection between floats that it must leave alone.
    absent = tf.cast(~tags, tf.float32)
    likeliest = tf.argmax(probabilities - 2 * absent, -1)
    classes = tf.where(tf.reduce_any(tags, -1), likeliest, NO_COLUMN)
    certainty = tf.reduce_prod(tf.abs(probabilities - absent), -1)
    # NaN reaches no threshold and falls below no certainty, so it would pass for a sure "no tags".
    unfamiliar |= ~tf.reduce_all(tf.math.is_finite(outputs["logits"]), -1)
    return {
        "probabilities": probabilities,
        "tags": tags,
        "labels": tf.gather(["", *card.classes], classes - NO_COLUMN),
        "classes": classes,
        "needs_review": unfamiliar | (certainty < card.decisions.least_certainty),
        "unfamiliar": unfamiliar,
    }


def decide(
    outputs: Outputs, card: ModelCard, calibration: Calibration | None, references: tf.Tensor | None
) -> Outputs:
    """Returns the answers, from the network's `logits` and `mean`, and from what `appearance` gives."""
    unfamiliar = _unfamiliar(outputs, card, calibration, references)
    if card.task.finds_anomalies:
        return anomaly_graph.decide(outputs["logits"], card, unfamiliar)
    rule = _decide_tags if card.task.has_tags else _decide_label
    return rule(outputs, card, unfamiliar)
