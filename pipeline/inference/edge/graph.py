"""The part of a model that other runtimes get: from the pixels of its view to its decisions."""

import json
from collections.abc import Callable
from typing import NamedTuple

import keras
import numpy as np
import tensorflow as tf

from components.artifacts.decisions import Calibration, DecisionRule, unit_length
from components.artifacts.model_card import Architecture, ModelCard
from components.artifacts.tags import TagRule
from components.train import graph_decisions
from components.train.export import exported_network
from components.train.fit.fused_kernels import FusedKernels
from components.train.input import views
from components.train.models.layers import timm_layers
from components.train.models.outputs import Outputs, with_embeddings

INPUT = "image"
# In a file's order. Clients take the first for the probabilities.
OUTPUTS = ("probabilities", "tags", "anomaly_score", "classes", "needs_review", "unfamiliar", "logits")
# The name scope of the layers that an int8 file may round. The decisions stay in float.
NETWORK_SCOPE = "network_layers"
# That of the arithmetic of each layer norm, for which ONNX has one operator.
LAYER_NORM_SCOPE = "norm_of_rows"
# Runs a converted file on a batch of pixels, and gives its outputs by name.
Runtime = Callable[[np.ndarray], dict[str, np.ndarray]]


class Portable(NamedTuple):
    """All that an edge file is made from."""

    network: keras.Model
    card: ModelCard
    calibration: Calibration | None = None

    @classmethod
    def of(cls, model_dir: str) -> "Portable":
        card = ModelCard.of(model_dir)
        has_references = card.decisions.largest_distance is not None
        return cls(exported_network(model_dir), card, Calibration.of(model_dir) if has_references else None)


class _PortableKernels(FusedKernels):
    def __init__(self, as_tensor: Callable[[np.ndarray], tf.Tensor]) -> None:
        super().__init__()
        self._as_tensor = as_tensor

    def prepared(self, derive: Callable[[], tuple[tf.Tensor, ...]]) -> tuple[tf.Tensor, ...]:
        """Returns constants, which spares the converters folding them, and copies of the weights."""
        with tf.init_scope():
            arrays = [np.asarray(values) for values in derive()]
        return tuple(map(self._as_tensor, arrays))

    def layer_norm(self, rows: tf.Tensor, gamma: tf.Tensor, beta: tf.Tensor) -> tf.Tensor:
        with tf.name_scope(LAYER_NORM_SCOPE):
            return super().layer_norm(rows, gamma, beta)

    def gelu(self, features: tf.Tensor) -> tf.Tensor:
        """Returns the form that both converters know and fuse. TensorFlow's own uses erfc."""
        return 0.5 * features * (1 + tf.math.erf(features * 2**-0.5))


def _network_outputs(portable: Portable, pixels: tf.Tensor) -> Outputs:
    card = portable.card
    # Constants for a whole row, since ONNX Runtime would otherwise work on three values at a time.
    mean = np.full(pixels.shape[2:], card.normalisation.mean, np.float32)
    deviation = np.full(pixels.shape[2:], card.normalisation.deviation, np.float32)
    with tf.name_scope(NETWORK_SCOPE):
        features = (pixels - mean) * (1 / deviation)
        outputs = with_embeddings(portable.network)(features)
    if card.landmarks or card.bank_patches:
        # Such a head works on small differences between large numbers, so it is called outside the scope.
        outputs["logits"] = portable.network.layers[-1](outputs[card.architecture.pooling])
    return outputs


def portable_module(
    portable: Portable,
    *,
    to_quantise: bool = False,
    as_tensor: Callable[[np.ndarray], tf.Tensor] = tf.constant,
) -> tf.Module:
    """Returns a module whose one function is `classify`.

    With `to_quantise` it takes floats, and gives the `logits` too. `as_tensor` puts a weight into the graph.
    """
    network, card, calibration = portable
    for layer in timm_layers(network):
        layer.kernels = _PortableKernels(as_tensor)
    architecture = card.architecture
    shape = [None, *architecture.shape, architecture.channels]

    @tf.function(
        input_signature=[tf.TensorSpec(shape, tf.float32 if to_quantise else tf.uint8, INPUT)],
        autograph=False,
    )
    def classify(image: tf.Tensor) -> Outputs:
        pixels = tf.cast(image, tf.float32)
        outputs = _network_outputs(portable, pixels) | graph_decisions.appearance(pixels, calibration)
        references = tf.constant(unit_length(calibration.references)) if calibration else None
        answers = graph_decisions.decide(outputs, card, calibration, references)
        if to_quantise:
            answers["logits"] = outputs["logits"]
        return {name: answers[name] for name in OUTPUTS if name in answers}

    module = tf.Module()
    module.classify = classify
    module.state = [variable.value for variable in network.variables]
    return module


def viewer(architecture: Architecture) -> Callable[[list[bytes]], np.ndarray]:
    """Returns a function from stored images to the pixels that the network is given."""
    view = tf.function(
        lambda encoded: views.evaluation_views(encoded, views.decode, architecture, parallel_images=4),
        input_signature=[tf.TensorSpec([None], tf.string)],
        autograph=False,
    )
    return lambda contents: view(tf.constant(contents)).numpy()


def _decision_metadata(card: ModelCard) -> dict[str, str]:
    label_weights = json.dumps(DecisionRule.of(card).label_weights.tolist())
    if alarm := card.decisions.alarm:
        return {"label_weights": label_weights, "threshold": json.dumps(alarm.threshold)}
    if not card.task.has_tags:
        return {"label_weights": label_weights}
    return {
        # The thresholds hold the costs.
        "label_weights": json.dumps([1.0] * len(card.classes)),
        "thresholds": json.dumps(TagRule.of(card).thresholds.tolist()),
    }


def metadata(card: ModelCard, version: int | None) -> dict[str, str]:
    architecture = card.architecture
    value_range = {} if card.stretches_files else {"value_range": json.dumps(card.value_range)}
    return {
        "labels": json.dumps(card.classes),
        "image_size": str(architecture.image_size),
        "bits": str(card.bits),
        **value_range,
        "view": architecture.view,
        "crop_fraction": str(architecture.crop_fraction if architecture.view == "crop" else 1.0),
        **_decision_metadata(card),
        "version": str(version),
        "task": card.task.name,
    }
