"""ResNet v1.5 for photos, and the thin ResNets of He et al. for small images.

A network is a sequence of stages, so that the early ones can be frozen. Layers carry timm's names.
"""

import functools
from collections.abc import Callable

import keras
from keras import layers, ops

from components.train.models.conv_norm import ConvNorm, Tensor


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
    branch = ConvNorm(width, 3, starts_silent=not thin, name=f"{name}.conv2")(branch)
    return ops.relu(branch + (_zero_padding if thin else _projection)(features, width, stride, name))


def _bottleneck(features: Tensor, width: int, stride: int, name: str) -> Tensor:
    branch = ops.relu(ConvNorm(width, 1, name=f"{name}.conv1")(features))
    branch = ops.relu(ConvNorm(width, 3, stride, name=f"{name}.conv2")(branch))
    branch = ConvNorm(4 * width, 1, starts_silent=True, name=f"{name}.conv3")(branch)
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


def resnet(name: str, image_size: int, classes: int) -> keras.Sequential:
    stem, block, width, depths = _LAYOUTS[name]
    stack = [keras.Input((image_size, image_size, 3))]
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
