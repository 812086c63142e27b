"""MobileNetV4-Conv-Small (Qin et al., 2024). It has only convolutions and ReLU, which suit any runtime."""

import functools
from typing import Any

from keras import ops

from components.artifacts.model_card import Architecture
from components.config.networks import Pooling
from components.train.models.conv_norm import ConvNorm
from components.train.models.heads import Neck
from components.train.models.kernels import Tensor
from components.train.models.layers import chained_stages

# By timm's group: the inner and outer channels.
_PLAIN_GROUPS = {0: (32, 32), 1: (96, 64)}
# By timm's group: the outer channels, and for each block the sizes of its two depthwise kernels and its
# inner channels. A size of 0 leaves that kernel out.
_BOTTLENECK_GROUPS = {
    2: (96, [(5, 5, 192), (0, 3, 192), (0, 3, 192), (0, 3, 192), (0, 3, 192), (3, 0, 384)]),
    3: (128, [(3, 3, 576), (5, 5, 512), (0, 5, 512), (0, 5, 384), (0, 3, 512), (0, 3, 512)]),
}
_LAST_WIDTH = 960
_EMBEDDING_WIDTH = 1280


def _stem(images: Tensor) -> Tensor:
    return ops.relu(ConvNorm(32, 3, 2, name="conv_stem", norm="bn1")(images))


def _plain(name: str, features: Tensor, filters: int, size: int = 1, stride: int = 1) -> Tensor:
    return ops.relu(ConvNorm(filters, size, stride, name=f"{name}.conv", norm=f"{name}.bn1")(features))


def _plain_group(number: int, features: Tensor) -> Tensor:
    inner, outer = _PLAIN_GROUPS[number]
    features = _plain(f"blocks.{number}.0", features, inner, size=3, stride=2)
    return _plain(f"blocks.{number}.1", features, outer)


def _pointwise(name: str, features: Tensor, filters: int) -> Tensor:
    return ConvNorm(filters, 1, name=f"{name}.conv")(features)


def _depthwise(name: str, features: Tensor, size: int, stride: int = 1) -> Tensor:
    return ConvNorm(features.shape[-1], size, stride, depthwise=True, name=f"{name}.conv")(features)


def _bottleneck_group(number: int, features: Tensor) -> Tensor:
    outer, blocks = _BOTTLENECK_GROUPS[number]
    for position, (first_size, middle_size, inner) in enumerate(blocks):
        name = f"blocks.{number}.{position}"
        branch = _depthwise(f"{name}.dw_start", features, first_size) if first_size else features
        branch = ops.relu(_pointwise(f"{name}.pw_exp", branch, inner))
        if middle_size:
            branch = ops.relu(_depthwise(f"{name}.dw_mid", branch, middle_size, 1 if position else 2))
        branch = _pointwise(f"{name}.pw_proj", branch, outer)
        features = branch + features if position else branch
    return features


def _widen(features: Tensor) -> Tensor:
    return _plain("blocks.4.0", features, _LAST_WIDTH)


class _MobileNetV4Neck(Neck):
    def __init__(self, pooling: Pooling) -> None:
        super().__init__(pooling, _EMBEDDING_WIDTH)
        self.project = ConvNorm(_EMBEDDING_WIDTH, 1, name="conv_head", norm="norm_head", dtype="float32")
        self.project.build((None, 1, 1, _LAST_WIDTH))

    def embedding(self, features: Tensor) -> Tensor:
        projected = self.project(ops.mean(features, axis=(1, 2), keepdims=True))
        return ops.relu(ops.reshape(projected, (-1, _EMBEDDING_WIDTH)))


def body(architecture: Architecture) -> list[Any]:
    first, second = (functools.partial(_plain_group, number) for number in _PLAIN_GROUPS)
    third, fourth = (functools.partial(_bottleneck_group, number) for number in _BOTTLENECK_GROUPS)
    stacks: list[list[Any]] = [[_stem, first], [second], [third], [fourth, _widen]]
    return [*chained_stages(stacks), _MobileNetV4Neck(architecture.pooling)]
