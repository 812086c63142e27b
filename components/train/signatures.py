"""The functions of an exported model: from image files, pixels or records to its answers."""

import functools
from collections.abc import Callable
from typing import Any

import keras
import tensorflow as tf

from components.artifacts import records
from components.artifacts.decisions import Calibration, DecisionRule, unit_length
from components.artifacts.model_card import Architecture, ModelCard
from components.artifacts.tags import NO_COLUMN, TagRule
from components.config import networks
from components.images.in_graph import decode_file
from components.images.in_graph_checks import checked_file, each_or_name_one
from components.images.in_graph_limits import clipped_files, flagged, out_of_range
from components.train import anomaly_graph, textures
from components.train.class_activation import heat_maps, tag_heat_maps
from components.train.input import views
from components.train.models.heads import LandmarkDense
from components.train.models.outputs import Outputs, with_embeddings

# Each may be a whole photo in memory.
_DECODED_AT_ONCE = 4
_FILE = tf.TensorSpec([], tf.string)
_FILES = tf.TensorSpec([None], tf.string)


def _distances(embeddings: tf.Tensor, references: tf.Variable, neighbours: int) -> tf.Tensor:
    """Returns what `Calibration.distances_of` does in NumPy."""
    vectors = tf.math.l2_normalize(embeddings, -1)
    similarities = tf.matmul(vectors, references, transpose_b=True)
    nearest = tf.math.top_k(similarities, neighbours).indices
    total = tf.reduce_sum(tf.gather(references, nearest), 1)
    return 1 - tf.reduce_sum(vectors * tf.math.l2_normalize(total, -1), -1)


def _colourfulness(pixels: tf.Tensor) -> tf.Tensor:
    """Returns what `colours.colourfulness` does in NumPy."""
    # A reduction over an axis of three is slow.
    channels = tf.unstack(pixels, axis=-1)
    spread = functools.reduce(tf.maximum, channels) - functools.reduce(tf.minimum, channels)
    return tf.sqrt(tf.reduce_mean(tf.square(spread), (1, 2)))


def _unfamiliar(
    outputs: Outputs, card: ModelCard, calibration: Calibration | None, module: tf.Module
) -> tf.Tensor:
    """Flags each image that cannot be shown to lie within the card's limits."""
    is_familiar = tf.ones_like(outputs["colourfulness"], tf.bool)
    if calibration and card.decisions.largest_distance is not None:
        distances = _distances(outputs["mean"], module.references, calibration.neighbours)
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


def tag_outputs(logits: tf.Tensor, card: ModelCard) -> Outputs:
    """Returns the `probabilities` and the `tags`, which is all that an edge file gives."""
    probabilities = tf.sigmoid(logits / card.temperature)
    return {"probabilities": probabilities, "tags": probabilities >= TagRule.of(card).thresholds}


def _decide_tags(outputs: Outputs, card: ModelCard, unfamiliar: tf.Tensor) -> Outputs:
    """Returns the answers, as `TagRule` does in NumPy."""
    answers = tag_outputs(outputs["logits"], card)
    probabilities = answers["probabilities"]
    tags = answers["tags"]
    likeliest = tf.argmax(tf.where(tags, probabilities, -1.0), -1)
    classes = tf.where(tf.reduce_any(tags, -1), likeliest, NO_COLUMN)
    certainty = tf.reduce_prod(tf.where(tags, probabilities, 1 - probabilities), -1)
    # NaN reaches no threshold and falls below no certainty, so it would pass for a sure "no tags".
    unfamiliar |= ~tf.reduce_all(tf.math.is_finite(outputs["logits"]), -1)
    return answers | {
        "labels": tf.gather(["", *card.classes], classes - NO_COLUMN),
        "classes": classes,
        "needs_review": unfamiliar | (certainty < card.decisions.least_certainty),
        "unfamiliar": unfamiliar,
    }


def _traced(*specs: tf.TensorSpec) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Returns a decorator for a function that is traced once, however many others call it."""
    return tf.function(input_signature=specs, autograph=False)


# Tracing these takes longer than tracing a small network, so all signatures and all exports share them.
_checked_file = _traced(_FILE, tf.TensorSpec([], tf.int32))(checked_file)


@functools.cache
def _file_decoder(bits: int) -> Callable[[tf.Tensor], tf.Tensor]:
    @_traced(_FILE)
    def decode(content: tf.Tensor) -> tf.Tensor:
        return decode_file(content, bits)

    return decode


def _viewed(
    files: tf.Tensor, decoder: Callable[[tf.Tensor], tf.Tensor], architecture: Architecture
) -> tf.Tensor:
    """Returns the float32 pixels that the network is shown of each file."""

    def decode(number: tf.Tensor) -> tf.Tensor:
        return decoder(_checked_file(tf.gather(files, number), number))

    numbers = tf.range(tf.size(files))
    return tf.cast(views.evaluation_views(numbers, decode, architecture, _DECODED_AT_ONCE), tf.float32)


def _viewed_for_clients(
    files: tf.Tensor, decoder: Callable[[tf.Tensor], tf.Tensor], architecture: Architecture
) -> tf.Tensor:
    """Returns what `_viewed` does, but its error also names an image whose damage only the decoder finds.

    Everlens itself takes the quicker way, and asks about each file of a batch that fails.
    """
    count = tf.size(files)

    def check(number: tf.Tensor) -> tf.Tensor:
        return _checked_file(tf.gather(files, number), number)

    def view(number: tf.Tensor) -> tf.Tensor:
        return views.evaluation_view(decoder(check(number)), architecture)

    def several() -> tf.Tensor:
        return tf.cast(each_or_name_one(view, check, count, _DECODED_AT_ONCE), tf.float32)

    return tf.cond(count > 1, several, lambda: _viewed(files, decoder, architecture))


def _without(outputs: Outputs, name: str) -> Outputs:
    return {other: values for other, values in outputs.items() if other != name}


def _classify_shape(architecture: Architecture) -> list[int | None]:
    """Returns the shape of one image that `classify` takes."""
    if architecture.name == networks.MNIST:
        return [*architecture.shape]
    if architecture.aspect == 1:
        return [*architecture.shape, architecture.channels]
    # Its callers may send squares to any model.
    return [None, None, 3]


def add_functions(
    module: tf.Module, network: keras.Model, card: ModelCard, calibration: Calibration | None = None
) -> dict[str, Callable[..., Outputs]]:
    """Returns the signatures. The module gets `embed`, `answer_and_embed` and, if built in, `explain`."""
    architecture = card.architecture
    outputs_of = with_embeddings(network)
    if card.task.finds_anomalies:
        # Its head is slow, so only `decide` runs that.
        outputs_of = functools.partial(anomaly_graph.embeddings, network)
    shape = [*architecture.shape, architecture.channels]
    if calibration:
        with tf.device("CPU"):
            module.references = tf.Variable(unit_length(calibration.references), trainable=False)

    def normalised(pixels: tf.Tensor) -> tf.Tensor:
        return (pixels - card.normalisation.mean) / card.normalisation.deviation

    @_traced(tf.TensorSpec([None, *shape], tf.float32))
    def forward(pixels: tf.Tensor) -> Outputs:
        outputs = outputs_of(normalised(pixels))
        outputs["colourfulness"] = _colourfulness(pixels)
        if calibration and calibration.textures:
            outputs["textures"] = textures.statistics(pixels)
        return outputs

    def decide(outputs: Outputs) -> Outputs:
        unfamiliar = _unfamiliar(outputs, card, calibration, module)
        if card.task.finds_anomalies:
            logits = anomaly_graph.head_logits(network, outputs["peak"])
            return anomaly_graph.decide(logits, card, unfamiliar)
        rule = _decide_tags if card.task.has_tags else _decide_label
        return rule(outputs, card, unfamiliar)

    @_traced(_FILES)
    def embed(encoded: tf.Tensor) -> Outputs:
        return _without(forward(_viewed(encoded, views.decode, architecture)), "features")

    def with_features(pixels: tf.Tensor) -> Outputs:
        return {"features": normalised(pixels), **forward(pixels)}

    @_traced(_FILES, tf.TensorSpec([None, *shape], tf.float32))
    def answer(files: tf.Tensor, pixels: tf.Tensor) -> Outputs:
        outputs = with_features(pixels)
        # It decodes some files again, and must not be the first to meet a damaged one.
        with tf.control_dependencies([pixels]):
            is_clipped = clipped_files(tf.identity(files), card.bits)
        return flagged(decide(outputs), is_clipped) | {"embeddings": outputs["mean"]}

    @_traced(_FILES)
    def answer_and_embed(files: tf.Tensor) -> Outputs:
        return answer(files, _viewed(files, _file_decoder(card.bits), architecture))

    @_traced(_FILES)
    def explain(files: tf.Tensor) -> Outputs:
        outputs = with_features(_viewed(files, _file_decoder(card.bits), architecture))
        if card.task.finds_anomalies:
            heat = anomaly_graph.defect_maps(network, card, outputs["peak"])
        elif card.task.has_tags:
            heat = tag_heat_maps(network, architecture, outputs["features"])
        else:
            heat = heat_maps(network, architecture, outputs["features"], decide(outputs)["classes"])
        return {"heat": heat, "embeddings": outputs["mean"]}

    @_traced(tf.TensorSpec([None], tf.string, "image_bytes"))
    def serving_default(image_bytes: tf.Tensor) -> Outputs:
        pixels = _viewed_for_clients(image_bytes, _file_decoder(card.bits), architecture)
        return _without(answer(image_bytes, pixels), "embeddings")

    @_traced(tf.TensorSpec([None], tf.string, "examples"))
    def from_examples(examples: tf.Tensor) -> Outputs:
        features = tf.io.parse_example(examples, {records.ENCODED: tf.io.FixedLenFeature([], tf.string)})
        pixels = _viewed_for_clients(features[records.ENCODED], views.decode, architecture)
        return decide(_without(forward(pixels), "features"))

    @_traced(tf.TensorSpec([None, *_classify_shape(architecture)], tf.float32, "image"))
    def classify(image: tf.Tensor) -> Outputs:
        is_out_of_range = out_of_range(image)
        if architecture.aspect != 1:
            image = tf.image.resize(image, architecture.shape, method="bicubic", antialias=True)
        pixels = tf.clip_by_value(tf.reshape(image, [-1, *shape]), 0.0, 1.0) * 255.0
        return flagged(decide(forward(pixels)), is_out_of_range)

    module.embed = embed
    module.answer_and_embed = answer_and_embed
    has_head = isinstance(network.layers[-1], keras.layers.Dense | LandmarkDense)
    if architecture.name in networks.BUILT_IN and (has_head or card.task.finds_anomalies):
        module.explain = explain
    return {"serving_default": serving_default, "classify": classify, "examples": from_examples}
