"""The functions of an exported model: from image files, pixels or records to its answers."""

import functools
from collections.abc import Callable
from typing import Any

import keras
import tensorflow as tf

from components.artifacts import records
from components.artifacts.decisions import Calibration, unit_length
from components.artifacts.model_card import Architecture, ModelCard
from components.config import networks
from components.images.in_graph import decode_file
from components.images.in_graph_checks import checked_file, each_or_name_one
from components.images.in_graph_limits import clipped_files, flagged, out_of_range
from components.train import anomaly_graph, graph_decisions
from components.train.class_activation import heat_maps, tag_heat_maps
from components.train.input import views
from components.train.models.heads import LandmarkDense
from components.train.models.outputs import Outputs, with_embeddings

# Each may be a whole photo in memory.
_DECODED_AT_ONCE = 4
_FILE = tf.TensorSpec([], tf.string)
_FILES = tf.TensorSpec([None], tf.string)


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
    references = None
    if calibration:
        with tf.device("CPU"):
            references = tf.Variable(unit_length(calibration.references), trainable=False)
        module.references = references

    def normalised(pixels: tf.Tensor) -> tf.Tensor:
        return (pixels - card.normalisation.mean) / card.normalisation.deviation

    @_traced(tf.TensorSpec([None, *shape], tf.float32))
    def forward(pixels: tf.Tensor) -> Outputs:
        return outputs_of(normalised(pixels)) | graph_decisions.appearance(pixels, calibration)

    def decide(outputs: Outputs) -> Outputs:
        if card.task.finds_anomalies:
            outputs = outputs | {"logits": anomaly_graph.head_logits(network, outputs["peak"])}
        return graph_decisions.decide(outputs, card, calibration, references)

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
