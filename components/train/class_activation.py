"""Where in an image a built-in network finds the evidence for its label."""

import keras
import tensorflow as tf

from components.artifacts.model_card import Architecture
from components.config import networks
from components.config.backbones import BACKBONES


def _by_gradient(network: keras.Model, inputs: tf.Tensor, direction: tf.Tensor) -> tf.Tensor:
    """For dense layers after the last feature map: each position's activations times their gradient."""
    cut = next(place for place, layer in enumerate(network.layers) if isinstance(layer, keras.layers.Flatten))
    for layer in network.layers[:cut]:
        inputs = layer(inputs)
    with tf.GradientTape(watch_accessed_variables=False) as tape:
        tape.watch(outputs := inputs)
        for layer in network.layers[cut:]:
            outputs = layer(outputs)
    return tf.reduce_sum(inputs * tape.gradient(outputs, inputs, direction), -1)


def heat_maps(
    network: keras.Model, shown: Architecture, features: tf.Tensor, classes: tf.Tensor
) -> tf.Tensor:
    """[images, rows, columns]: how much each position favours its image's class over the average one.

    `features` are a backbone's last, or the normalised pixels of the MNIST network.
    """
    *_, neck, head = network.layers
    direction = tf.one_hot(classes, head.units) - 1 / head.units
    if shown.name == networks.MNIST:
        return _by_gradient(network, features, direction)
    positions = neck.patches(features) if shown.pooling == "peak" else neck.embedding_by_position(features)
    scores = tf.linalg.matvec(positions, tf.matmul(direction, head.kernel, transpose_b=True))
    if features.shape.rank == 4:
        return tf.reshape(scores, tf.shape(features)[:3])
    _, patch = BACKBONES[shown.name].stages[-1]
    return tf.reshape(scores, [-1, *(-(-length // patch) for length in shown.shape)])
