"""Writes a network, with its preprocessing, as a SavedModel, and reads its weights back."""

import tempfile
from collections.abc import Callable, Mapping

import keras
import tensorflow as tf

from components.artifacts import records
from components.artifacts.head import Head
from components.artifacts.model_card import ModelCard
from components.config import networks
from components.images.in_graph import decode_file
from components.io import storage
from components.train.fit.fused_kernels import use_fused_kernels
from components.train.input import views
from components.train.models.weights import Weights, by_name

Outputs = dict[str, tf.Tensor]


def _add_functions(
    module: tf.Module, network: keras.Model, card: ModelCard
) -> dict[str, Callable[..., Outputs]]:
    """Gives the signatures. A frozen backbone also gets `embed`, which the data check calls."""
    shown = card.architecture
    shape = [*shown.shape, shown.channels]

    @tf.function(input_signature=[tf.TensorSpec([None, *shape], tf.float32)], autograph=False)
    def forward(pixels: tf.Tensor) -> Outputs:
        features = (pixels - card.normalisation.mean) / card.normalisation.deviation
        if not card.embeddings:
            return {"logits": tf.cast(network(features, training=False), tf.float32)}
        *stages, neck, head = network.layers
        for stage in stages:
            features = stage(features, training=False)
        pooled = {"mean": neck.embedding(features), "peak": neck.patches(features)}
        return {
            "logits": head(pooled[shown.pooling]),
            "mean": pooled["mean"],
            shown.pooling: pooled[shown.pooling],
        }

    def predict(pixels: tf.Tensor) -> Outputs:
        logits = forward(pixels)["logits"]
        classes = tf.argmax(logits, -1)
        return {
            "labels": tf.gather(card.classes, classes),
            "classes": classes,
            "probabilities": tf.nn.softmax(logits / card.temperature),
        }

    def viewed(encoded: tf.Tensor, decode: Callable[[tf.Tensor], tf.Tensor]) -> tf.Tensor:
        # Each may be a whole photo in memory.
        return tf.cast(views.evaluation_views(encoded, decode, shown, parallel_images=4), tf.float32)

    @tf.function(input_signature=[tf.TensorSpec([None], tf.string)], autograph=False)
    def stored_view(encoded: tf.Tensor) -> tf.Tensor:
        return viewed(encoded, views.decode)

    if card.embeddings:
        module.embed = tf.function(
            lambda encoded: forward(stored_view(encoded)), stored_view.input_signature, autograph=False
        )

    @tf.function(input_signature=[tf.TensorSpec([None], tf.string, "image_bytes")], autograph=False)
    def serving_default(image_bytes: tf.Tensor) -> Outputs:
        return predict(viewed(image_bytes, decode_file))

    @tf.function(input_signature=[tf.TensorSpec([None], tf.string, "examples")], autograph=False)
    def from_examples(examples: tf.Tensor) -> Outputs:
        features = tf.io.parse_example(examples, {records.ENCODED: tf.io.FixedLenFeature([], tf.string)})
        return predict(stored_view(features[records.ENCODED]))

    # Callers of `classify` may send squares to any model.
    given = shape[:2] if shown.name == networks.MNIST else shape if shown.aspect == 1 else [None, None, 3]

    @tf.function(input_signature=[tf.TensorSpec([None, *given], tf.float32, "image")], autograph=False)
    def classify(image: tf.Tensor) -> Outputs:
        if shown.aspect != 1:
            image = tf.image.resize(image, shown.shape, method="bicubic", antialias=True)
        return predict(tf.reshape(image, [-1, *shape]) * 255.0)

    return {"serving_default": serving_default, "classify": classify, "examples": from_examples}


def export_model(network: keras.Model, card: ModelCard, folder: str) -> None:
    """`network` maps normalised float32 images to logits."""
    use_fused_kernels(network)
    # Only the variables are tracked. Keras's layers would add nothing but time to save and load.
    module = tf.Module()
    module.weights = {name: weight.value for name, weight in by_name(network.weights).items()}
    module.state = [variable.value for variable in network.variables]
    options = tf.saved_model.SaveOptions(experimental_custom_gradients=False)
    with tempfile.TemporaryDirectory(prefix="everlens-") as local:
        tf.saved_model.save(module, local, signatures=_add_functions(module, network, card), options=options)
        card.save(ModelCard.location(local))
        if card.embeddings:
            Head(*network.layers[-1].get_weights()).save(local)
        storage.copy_folder(local, folder)


def exported_weights(model_dir: str, network: keras.Model) -> Weights:
    """The weights of an export, by name.

    The first release stored a list with no names. Its order is taken for that of `network`.
    """
    with storage.local_folder(model_dir) as local:
        stored = tf.saved_model.load(local).weights
    if not isinstance(stored, Mapping):
        names = by_name(network.weights)
        stored = dict(zip(names, stored, strict=True)) if len(names) == len(stored) else {}
    return {name: variable.numpy() for name, variable in stored.items()}
