"""Writes a network, with its preprocessing, as a SavedModel, and reads its weights back."""

import tempfile
from collections.abc import Callable

import keras
import numpy as np
import tensorflow as tf

from components import records, storage
from components.file_decoding import decode_file
from components.model_card import ModelCard
from components.train import catalogue
from components.train.fused_kernels import use_fused_kernels
from components.train.input import views

SERVING_FOLDER = "Format-Serving"
Outputs = dict[str, tf.Tensor]


def _signatures(network: keras.Model, card: ModelCard) -> dict[str, Callable[..., Outputs]]:
    shown = card.architecture
    size = shown.image_size
    square = [size, size, shown.channels]

    @tf.function(input_signature=[tf.TensorSpec([None, *square], tf.float32)], autograph=False)
    def predict(pixels: tf.Tensor) -> Outputs:
        images = (pixels - card.normalisation.mean) / card.normalisation.deviation
        logits = tf.cast(network(images, training=False), tf.float32)
        classes = tf.argmax(logits, -1)
        return {
            "labels": tf.gather(card.classes, classes),
            "classes": classes,
            "probabilities": tf.nn.softmax(logits / card.temperature),
        }

    def from_encoded(encoded: tf.Tensor, decode: Callable[[tf.Tensor], tf.Tensor]) -> Outputs:
        pixels = tf.map_fn(
            lambda image: views.evaluation_view(
                decode(image), size, shown.channels, shown.view, shown.crop_fraction
            ),
            encoded,
            fn_output_signature=tf.TensorSpec(square, tf.uint8),
            # Each may be a whole photo in memory.
            parallel_iterations=4,
        )
        return predict(tf.cast(pixels, tf.float32))

    @tf.function(input_signature=[tf.TensorSpec([None], tf.string, "image_bytes")], autograph=False)
    def serving_default(image_bytes: tf.Tensor) -> Outputs:
        return from_encoded(image_bytes, decode_file)

    @tf.function(input_signature=[tf.TensorSpec([None], tf.string, "examples")], autograph=False)
    def from_examples(examples: tf.Tensor) -> Outputs:
        features = tf.io.parse_example(examples, {records.ENCODED: tf.io.FixedLenFeature([], tf.string)})
        return from_encoded(features[records.ENCODED], views.decode)

    image_shape = square[:2] if shown.name == catalogue.MNIST else square

    @tf.function(input_signature=[tf.TensorSpec([None, *image_shape], tf.float32, "image")], autograph=False)
    def classify(image: tf.Tensor) -> Outputs:
        return predict(tf.reshape(image, [-1, *square]) * 255.0)

    return {"serving_default": serving_default, "classify": classify, "examples": from_examples}


def export_model(network: keras.Model, card: ModelCard, folder: str) -> None:
    """`network` maps normalised float32 images to logits."""
    use_fused_kernels(network)
    # Only the variables are tracked. Keras's layers would add nothing but time to save and load.
    module = tf.Module()
    module.weights = [weight.value for weight in network.weights]
    module.state = [variable.value for variable in network.variables]
    options = tf.saved_model.SaveOptions(experimental_custom_gradients=False)
    with tempfile.TemporaryDirectory(prefix="everlens-") as local:
        tf.saved_model.save(module, local, signatures=_signatures(network, card), options=options)
        card.save(ModelCard.location(local))
        storage.copy_folder(local, folder)


def exported_weights(model_dir: str) -> list[np.ndarray]:
    """The weights of an export, in the order of its network's `weights`."""
    with storage.local_folder(model_dir) as local:
        reader = tf.compat.v1.train.NewCheckpointReader(storage.join(local, "variables", "variables"))
        weights: list[np.ndarray] = []
        while reader.has_tensor(name := f"weights/{len(weights)}/.ATTRIBUTES/VARIABLE_VALUE"):
            weights.append(reader.get_tensor(name))
        return weights
