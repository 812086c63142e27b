"""Layers that know the names of their weights in timm's files."""

import math
from typing import Any

import keras
import numpy as np
from keras import ops

from components.train.models.kernels import Kernels, Tensor

Shape = tuple[Any, ...]


class TimmLayer(keras.layers.Layer):
    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.kernels = Kernels()

    def timm_variables(self) -> dict[str, Any]:
        return {}

    def from_timm(self, name: str, value: np.ndarray) -> np.ndarray:
        """Returns a tensor in Keras's layout. PyTorch puts a kernel's outputs first."""
        return value.transpose(2, 3, 1, 0) if value.ndim == 4 else value.T

    def new_weight(self, name: str, start: Any, *shape: int, trainable: bool = True) -> Any:
        return self.add_weight(shape, start, name=name, autocast=False, trainable=trainable)

    def in_compute_dtype(self, *values: Tensor) -> tuple[Tensor, ...]:
        return tuple(ops.cast(value, self.compute_dtype) for value in values)

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return input_shape


def timm_layers(network: keras.layers.Layer) -> list[TimmLayer]:
    """Returns those at any depth, in the order in which they were made."""
    layers = [network] if isinstance(network, TimmLayer) else []
    parts = network.layers if isinstance(network, keras.Model) else vars(network).values()
    for part in parts:
        if isinstance(part, keras.layers.Layer):
            layers += timm_layers(part)
    return layers


def strided_length(length: int | None, stride: int) -> int | None:
    """Returns how many positions a padded convolution leaves of a side, if its length is known."""
    return None if length is None else math.ceil(length / stride)


def as_rows(features: Tensor) -> Tensor:
    """Returns a row for each position. Only in two dimensions is a product fused with what follows."""
    return ops.reshape(features, (-1, features.shape[-1]))


class Linear(TimmLayer):
    """Takes rows. `scale` names a layer scale on its outputs, which is folded into the kernel."""

    def __init__(self, inputs: int, outputs: int, *, scale: str | None = None, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.scale_name = scale
        self.kernel = self.new_weight("kernel", keras.initializers.RandomNormal(0, 0.02), inputs, outputs)
        self.bias = self.new_weight("bias", "zeros", outputs)
        self.scale = self.new_weight("scale", keras.initializers.Constant(0.1), outputs) if scale else None
        self.built = True

    def timm_variables(self) -> dict[str, Any]:
        scale = {self.scale_name: self.scale} if self.scale_name else {}
        return {f"{self.name}.weight": self.kernel, f"{self.name}.bias": self.bias, **scale}

    def _folded(self) -> tuple[Tensor, ...]:
        if self.scale is None:
            return self.in_compute_dtype(self.kernel, self.bias)
        return self.in_compute_dtype(self.kernel * self.scale, self.bias * self.scale)

    def call(self, rows: Tensor) -> Tensor:
        kernel, bias = self.kernels.prepared(self._folded)
        return self.kernels.add_bias(ops.matmul(rows, kernel), bias)

    def at_each_position(self, images: Tensor) -> Tensor:
        """Returns the same as a convolution, so that a converter need not change the layout around it."""
        kernel, bias = self.kernels.prepared(self._folded)
        return self.kernels.add_bias(ops.conv(images, ops.reshape(kernel, (1, 1, *kernel.shape))), bias)


class LayerNorm(TimmLayer):
    def __init__(self, width: int, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.gamma = self.new_weight("gamma", "ones", width)
        self.beta = self.new_weight("beta", "zeros", width)
        self.built = True

    def timm_variables(self) -> dict[str, Any]:
        return {f"{self.name}.weight": self.gamma, f"{self.name}.bias": self.beta}

    def call(self, features: Tensor) -> Tensor:
        gamma, beta = self.kernels.prepared(lambda: self.in_compute_dtype(self.gamma, self.beta))
        if len(features.shape) == 2:
            return self.kernels.layer_norm(features, gamma, beta)
        return ops.reshape(self.kernels.layer_norm(as_rows(features), gamma, beta), ops.shape(features))


class Conv(TimmLayer):
    """A convolution with a bias. It cuts out patches, or else is depthwise. Padding keeps an odd edge."""

    def __init__(
        self, inputs: int, outputs: int, size: int, *, depthwise: bool = False, **kwargs: Any
    ) -> None:
        super().__init__(**kwargs)
        self.stride = 1 if depthwise else size
        self.kernel = self.new_weight("kernel", "he_normal", size, size, inputs, 1 if depthwise else outputs)
        self.bias = self.new_weight("bias", "zeros", outputs)
        self.built = True

    def timm_variables(self) -> dict[str, Any]:
        return {f"{self.name}.weight": self.kernel, f"{self.name}.bias": self.bias}

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        lengths = [strided_length(length, self.stride) for length in input_shape[1:3]]
        return input_shape[0], *lengths, self.bias.shape[0]

    def call(self, images: Tensor) -> Tensor:
        kernel, bias = self.kernels.prepared(lambda: self.in_compute_dtype(self.kernel, self.bias))
        convolution = ops.depthwise_conv if self.stride == 1 else ops.conv
        return self.kernels.add_bias(convolution(images, kernel, self.stride, "same"), bias)


class FeedForward(TimmLayer):
    """Takes rows: normalises each, widens it fourfold, and narrows it again."""

    def __init__(self, width: int, block: str, norm: str, scale: str | None) -> None:
        super().__init__()
        self.norm = LayerNorm(width, name=f"{block}.{norm}")
        self.widen = Linear(width, 4 * width, name=f"{block}.mlp.fc1")
        self.narrow = Linear(4 * width, width, scale=scale and f"{block}.{scale}", name=f"{block}.mlp.fc2")
        self.built = True

    def call(self, rows: Tensor) -> Tensor:
        return self.narrow(self.kernels.gelu(self.widen(self.norm(rows))))


def stage(name: str, input_shape: Shape, stack: list[Any]) -> keras.Model:
    """Returns a part of a backbone that can be frozen."""
    # Its input has the policy's dtype, so that nothing is cast.
    inputs = keras.Input(input_shape, dtype=keras.config.dtype_policy().compute_dtype)
    features = inputs
    for layer in stack:
        features = layer(features)
    return keras.Model(inputs, features, name=name)


def chained_stages(stacks: list[list[Any]]) -> list[keras.Model]:
    """Returns a stage for each stack. The first takes colour images of any size."""
    stages = []
    channels = 3
    for number, stack in enumerate(stacks, 1):
        stages.append(stage(f"stage{number}", (None, None, channels), stack))
        channels = stages[-1].output_shape[-1]
    return stages
