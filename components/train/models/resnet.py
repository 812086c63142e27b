"""ResNet v1.5 for photos, and the thin ResNets of He et al. for small images.

A network is a sequence of stages, so that the early ones can be frozen. Layers carry timm's names.
"""

import functools
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import keras
import numpy as np
from keras import layers, ops

from components.config.networks import input_shape
from components.errors import EverlensError
from components.train.models.conv_norm import ConvNorm, Tensor, conv_norms

_NORM_TENSORS = {"gamma": "weight", "beta": "bias", "mean": "running_mean", "variance": "running_var"}


def _projection(features: Tensor, filters: int, stride: int, name: str) -> Tensor:
    if stride == 1 and features.shape[-1] == filters:
        return features
    return ConvNorm(filters, 1, stride, name=f"{name}.downsample")(features)


def _zero_padding(features: Tensor, filters: int, stride: int, name: str) -> Tensor:
    """The shortcut with no weights that the paper uses for CIFAR-10."""
    if stride == 1:
        return features
    extra = (filters - features.shape[-1]) // 2
    return ops.pad(layers.AveragePooling2D(1, stride)(features), [(0, 0), (0, 0), (0, 0), (extra, extra)])


def _basic(features: Tensor, width: int, stride: int, name: str, thin: bool = False) -> Tensor:
    branch = ops.relu(ConvNorm(width, 3, stride, name=f"{name}.conv1")(features))
    branch = ConvNorm(width, 3, zero_gamma=not thin, name=f"{name}.conv2")(branch)
    return ops.relu(branch + (_zero_padding if thin else _projection)(features, width, stride, name))


def _bottleneck(features: Tensor, width: int, stride: int, name: str) -> Tensor:
    branch = ops.relu(ConvNorm(width, 1, name=f"{name}.conv1")(features))
    branch = ops.relu(ConvNorm(width, 3, stride, name=f"{name}.conv2")(branch))
    branch = ConvNorm(4 * width, 1, zero_gamma=True, name=f"{name}.conv3")(branch)
    return ops.relu(branch + _projection(features, 4 * width, stride, name))


def _photo_stem(images: Tensor) -> Tensor:
    features = ops.relu(ConvNorm(64, 7, 2, name="conv1")(images))
    return layers.MaxPooling2D(3, 2)(layers.ZeroPadding2D(1)(features))


def _small_stem(images: Tensor) -> Tensor:
    return ops.relu(ConvNorm(16, 3, name="conv1")(images))


_thin = functools.partial(_basic, thin=True)
_LAYOUTS: dict[str, tuple[Callable[[Tensor], Tensor], Callable[..., Tensor], int, tuple[int, ...]]] = {
    "resnet18": (_photo_stem, _basic, 64, (2, 2, 2, 2)),
    "resnet34": (_photo_stem, _basic, 64, (3, 4, 6, 3)),
    "resnet50": (_photo_stem, _bottleneck, 64, (3, 4, 6, 3)),
    "resnet101": (_photo_stem, _bottleneck, 64, (3, 4, 23, 3)),
    "resnet152": (_photo_stem, _bottleneck, 64, (3, 8, 36, 3)),
    "resnet20": (_small_stem, _thin, 16, (3, 3, 3)),
    "resnet56": (_small_stem, _thin, 16, (9, 9, 9)),
}


def resnet(name: str, image_size: int, classes: int, aspect: float = 1.0) -> keras.Sequential:
    stem, block, width, depths = _LAYOUTS[name]
    stack = [keras.Input((*input_shape(image_size, aspect), 3))]
    # A stage takes any size, so that training can show it a window of the activations.
    channels = 3
    for index, depth in enumerate(depths):
        # The policy's dtype, so that a stage's input is not cast to float32 and back.
        inputs = keras.Input((None, None, channels), dtype=keras.config.dtype_policy().compute_dtype)
        features = stem(inputs) if index == 0 else inputs
        for position in range(depth):
            stride = 2 if index > 0 and position == 0 else 1
            features = block(features, width << index, stride, f"layer{index + 1}.{position}")
        stack.append(keras.Model(inputs, features, name=f"layer{index + 1}"))
        channels = features.shape[-1]
    stack += [
        layers.GlobalAveragePooling2D(dtype="float32"),
        layers.Dense(classes, dtype="float32", name="fc"),
    ]
    return keras.Sequential(stack, name=name)


def _body_variables(network: keras.Model) -> Iterator[tuple[str, Any]]:
    for layer in conv_norms(network):
        if layer.name.endswith("downsample"):
            convolution, norm = f"{layer.name}.0", f"{layer.name}.1"
        else:
            convolution, norm = layer.name, layer.name.replace("conv", "bn")
        yield f"{convolution}.weight", layer.kernel
        for ours, theirs in _NORM_TENSORS.items():
            yield f"{norm}.{theirs}", getattr(layer, ours)


def load_timm_weights(network: keras.Model, tensors: Mapping[str, np.ndarray], *, head: bool = False) -> None:
    """The head is ImageNet's, so it is loaded only on request."""
    variables = dict(_body_variables(network))
    # A deeper ResNet holds every tensor of a shallower one, in the same shapes.
    for name in tensors:
        if name.startswith("layer") and name.endswith("weight") and name not in variables:
            raise EverlensError(f"The weights are not those of {network.name}, which has no {name}.")
    if head:
        variables |= {"fc.weight": network.layers[-1].kernel, "fc.bias": network.layers[-1].bias}
    for name, variable in variables.items():
        value = tensors.get(name)
        if value is not None:
            value = value.transpose(2, 3, 1, 0) if value.ndim == 4 else value.T
        if value is None or value.shape != tuple(variable.shape):
            raise EverlensError(f"The weights are not those of {network.name}: {name} does not fit.")
        variable.assign(value.astype("float32"))
