"""TensorFlow's fused operations for the ResNets, in place of Keras's portable ones."""

import keras
import tensorflow as tf

from components.train.models.conv_norm import EPSILON, Kernels, conv_norms


class FusedKernels(Kernels):
    def add_bias(self, features: tf.Tensor, bias: tf.Tensor) -> tf.Tensor:
        return tf.nn.bias_add(features, bias)

    def batch_norm(
        self, features: tf.Tensor, gamma: tf.Tensor, beta: tf.Tensor
    ) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
        return tf.compat.v1.nn.fused_batch_norm(features, gamma, beta, epsilon=EPSILON, is_training=True)


def use_fused_kernels(network: keras.Model) -> None:
    for layer in conv_norms(network):
        layer.kernels = FusedKernels()
