"""A convolution with its batch norm, as one layer, so that the two can be folded together."""

from typing import Any

import keras
from keras import ops

Tensor = Any
EPSILON = 1e-5
_MOMENTUM = 0.9


class Kernels:
    """The operations that ConvNorm is made of. A backend may override them with fused ones."""

    def convolve(self, images: Tensor, kernel: Tensor, stride: int) -> Tensor:
        if stride == 1:
            return ops.conv(images, kernel, padding="same")
        # At stride 2, "same" pads only the bottom and right. Pretrained weights expect all sides.
        margin = kernel.shape[0] // 2
        if margin:
            images = ops.pad(images, [(0, 0), (margin, margin), (margin, margin), (0, 0)])
        return ops.conv(images, kernel, strides=stride, padding="valid")

    def convolve_to_learn(self, images: Tensor, kernel: Tensor, stride: int) -> Tensor:
        """`convolve`, where the kernel's gradient will be needed."""
        return self.convolve(images, kernel, stride)

    def add_bias(self, features: Tensor, bias: Tensor) -> Tensor:
        return features + bias

    def batch_norm(self, features: Tensor, gamma: Tensor, beta: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The normalised features, with the batch's mean and variance."""
        precise = ops.cast(features, "float32")
        mean, variance = ops.moments(precise, axes=[0, 1, 2])
        normalised = ops.batch_normalization(precise, mean, variance, -1, beta, gamma, EPSILON)
        return ops.cast(normalised, features.dtype), mean, variance


class ConvNorm(keras.layers.Layer):
    """Uses each batch's statistics in training, unless `fixed_statistics` is set.

    With fixed statistics the norm is folded into the kernel, which saves a pass over the
    activations in each direction. Its scale and shift still learn.
    """

    def __init__(
        self, filters: int, size: int, stride: int = 1, *, zero_gamma: bool = False, **kwargs: Any
    ) -> None:
        super().__init__(**kwargs)
        self.filters, self.size, self.stride = filters, size, stride
        self.zero_gamma = zero_gamma
        self.fixed_statistics = False
        self.kernels = Kernels()

    def build(self, input_shape: tuple[int, ...]) -> None:
        def weight(name: str, start: str, shape: tuple[int, ...] = (self.filters,), **options: Any) -> Any:
            return self.add_weight(name=name, shape=shape, initializer=start, autocast=False, **options)

        self.kernel = weight("kernel", "he_normal", (self.size, self.size, input_shape[-1], self.filters))
        self.gamma = weight("gamma", "zeros" if self.zero_gamma else "ones")
        self.beta = weight("beta", "zeros")
        self.mean = weight("mean", "zeros", trainable=False)
        self.variance = weight("variance", "ones", trainable=False)

    def compute_output_shape(self, input_shape: tuple[int, ...]) -> tuple[int, ...]:
        lengths = (length and -(-length // self.stride) for length in input_shape[1:3])
        return input_shape[0], *lengths, self.filters

    def call(self, images: Tensor, training: bool = False) -> Tensor:
        learns = training and self.trainable
        convolve = self.kernels.convolve_to_learn if learns else self.kernels.convolve
        if learns and not self.fixed_statistics:
            features = convolve(images, ops.cast(self.kernel, images.dtype), self.stride)
            features, mean, variance = self.kernels.batch_norm(
                features, ops.convert_to_tensor(self.gamma), ops.convert_to_tensor(self.beta)
            )
            for average, value in ((self.mean, mean), (self.variance, variance)):
                average.assign(average * _MOMENTUM + ops.stop_gradient(value) * (1 - _MOMENTUM))
            return features
        scale = self.gamma * ops.rsqrt(self.variance + EPSILON)
        features = convolve(images, ops.cast(self.kernel * scale, images.dtype), self.stride)
        return self.kernels.add_bias(features, ops.cast(self.beta - self.mean * scale, images.dtype))


def conv_norms(network: keras.Model) -> list[ConvNorm]:
    found = []
    for layer in network.layers:
        if isinstance(layer, ConvNorm):
            found.append(layer)
        elif isinstance(layer, keras.Model):
            found += conv_norms(layer)
    return found
