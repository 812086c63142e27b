"""MobileNetV3-large (Howard et al., 2019), for small devices."""

import functools
from collections.abc import Callable
from typing import Any

from keras import ops

from components.artifacts.model_card import Architecture
from components.config.networks import Pooling
from components.train.models.conv_norm import ConvNorm
from components.train.models.heads import Neck
from components.train.models.kernels import Tensor
from components.train.models.layers import Linear, TimmLayer, chained_stages

# The paper's table 1, in timm's groups: kernel, stride, inner, outer and squeezed channels.
_GROUPS = {
    1: [(3, 2, 64, 24, 0), (3, 1, 72, 24, 0)],
    2: [(5, 2, 72, 40, 24), (5, 1, 120, 40, 32), (5, 1, 120, 40, 32)],
    3: [(3, 2, 240, 80, 0), (3, 1, 200, 80, 0), (3, 1, 184, 80, 0), (3, 1, 184, 80, 0)],
    4: [(3, 1, 480, 112, 120), (3, 1, 672, 112, 168)],
    5: [(5, 2, 672, 160, 168), (5, 1, 960, 160, 240), (5, 1, 960, 160, 240)],
}
_LAST_WIDTH = 960
_EMBEDDING_WIDTH = 1280


def _hard_sigmoid(features: Tensor) -> Tensor:
    return ops.relu6(features + 3) * (1 / 6)


def _hard_swish(features: Tensor) -> Tensor:
    return features * _hard_sigmoid(features)


class _SqueezeExcite(TimmLayer):
    def __init__(self, width: int, squeezed: int, name: str) -> None:
        super().__init__(name=name)
        self.squeeze = Linear(width, squeezed, name=f"{name}.conv_reduce")
        self.excite = Linear(squeezed, width, name=f"{name}.conv_expand")
        self.built = True

    def call(self, features: Tensor) -> Tensor:
        means = ops.mean(features, axis=(1, 2), keepdims=True)
        squeezed = ops.relu(self.squeeze.at_each_position(means))
        return features * _hard_sigmoid(self.excite.at_each_position(squeezed))


def _stem(images: Tensor) -> Tensor:
    features = _hard_swish(ConvNorm(16, 3, 2, name="conv_stem", norm="bn1")(images))
    branch = ops.relu(
        ConvNorm(16, 3, depthwise=True, name="blocks.0.0.conv_dw", norm="blocks.0.0.bn1")(features)
    )
    return features + ConvNorm(16, 1, name="blocks.0.0.conv_pw", norm="blocks.0.0.bn2")(branch)


def _group(number: int, features: Tensor) -> Tensor:
    activation: Callable[[Tensor], Tensor] = ops.relu if number < 3 else _hard_swish
    for position, (size, stride, inner, outer, squeezed) in enumerate(_GROUPS[number]):
        name = f"blocks.{number}.{position}"
        branch = activation(ConvNorm(inner, 1, name=f"{name}.conv_pw", norm=f"{name}.bn1")(features))
        depthwise = ConvNorm(inner, size, stride, depthwise=True, name=f"{name}.conv_dw", norm=f"{name}.bn2")
        branch = activation(depthwise(branch))
        if squeezed:
            branch = _SqueezeExcite(inner, squeezed, f"{name}.se")(branch)
        branch = ConvNorm(outer, 1, name=f"{name}.conv_pwl", norm=f"{name}.bn3")(branch)
        features = branch + features if position else branch
    return features


def _widen(features: Tensor) -> Tensor:
    return _hard_swish(ConvNorm(_LAST_WIDTH, 1, name="blocks.6.0.conv", norm="blocks.6.0.bn1")(features))


class _MobileNetNeck(Neck):
    def __init__(self, pooling: Pooling) -> None:
        super().__init__(pooling, _EMBEDDING_WIDTH)
        self.project = Linear(_LAST_WIDTH, _EMBEDDING_WIDTH, name="conv_head", dtype="float32")

    def embedding(self, features: Tensor) -> Tensor:
        return _hard_swish(self.project(super().embedding(features)))


def body(architecture: Architecture) -> list[Any]:
    first, second, third, fourth, fifth = (functools.partial(_group, number) for number in _GROUPS)
    stacks: list[list[Any]] = [[_stem, first], [second], [third, fourth], [fifth, _widen]]
    return [*chained_stages(stacks), _MobileNetNeck(architecture.pooling)]
