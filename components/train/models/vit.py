"""Vision transformers (Dosovitskiy et al., 2020), DINOv2's among them, as four stages of three blocks."""

from typing import Any

import keras
import numpy as np
from keras import ops
from PIL import Image

from components.artifacts.model_card import Architecture
from components.artifacts.patch_grid import grid_shape
from components.config.backbones import BACKBONES
from components.config.networks import Pooling
from components.train.models.heads import Neck
from components.train.models.kernels import Tensor
from components.train.models.layers import (
    Conv,
    FeedForward,
    LayerNorm,
    Linear,
    Shape,
    TimmLayer,
    as_rows,
    stage,
)
from components.train.models.weights import Weights

_HEAD_WIDTH = 64
_BLOCKS_A_STAGE = 3
_POSITIONS = "tokens/positions#0"


def _resampling(length: int, new_length: int) -> np.ndarray:
    """Returns the matrix of Pillow's antialiased bicubic filter, which timm resamples positions with."""
    identity = Image.fromarray(np.eye(length, dtype=np.float32))
    return np.asarray(identity.resize((length, new_length), Image.Resampling.BICUBIC))


def _on_grid(positions: np.ndarray, grid: tuple[int, ...], new_grid: tuple[int, ...]) -> np.ndarray:
    """Returns the positions for another grid of patches. The first row is the class token's."""
    width = positions.shape[1]
    down, across = map(_resampling, grid, new_grid)
    patches = across @ (down @ positions[1:].reshape(grid[0], -1)).reshape(-1, grid[1], width)
    return np.vstack([positions[:1], patches.reshape(-1, width)])


def resized_weights(weights: Weights, architecture: Architecture, new: Architecture) -> Weights:
    """Returns a transformer's weights for images of another size."""
    positions = _on_grid(weights[_POSITIONS], grid_shape(architecture), grid_shape(new))
    return weights | {_POSITIONS: positions}


class _Tokens(TimmLayer):
    """Puts the class token before the patches, and adds each one's position."""

    def __init__(self, grid: tuple[int, ...], width: int) -> None:
        super().__init__(name="tokens")
        self.grid = grid
        start = keras.initializers.RandomNormal(0, 0.02)
        self.class_token = self.new_weight("class_token", start, width)
        self.positions = self.new_weight("positions", start, 1 + grid[0] * grid[1], width)
        self.built = True

    def timm_variables(self) -> dict[str, Any]:
        return {"cls_token": self.class_token, "pos_embed": self.positions}

    def from_timm(self, name: str, value: np.ndarray) -> np.ndarray:
        if name != "pos_embed":
            return value
        side = round(value.shape[1] ** 0.5)
        return _on_grid(value[0], (side, side), self.grid)

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return input_shape[0], *self.positions.shape

    def _offsets(self) -> tuple[Tensor, ...]:
        count = self.positions.shape[0]
        return self.in_compute_dtype(
            self.positions + ops.pad(self.class_token[None], [(0, count - 1), (0, 0)])
        )

    def call(self, features: Tensor) -> Tensor:
        [offsets] = self.kernels.prepared(self._offsets)
        patches = ops.reshape(features, (-1, offsets.shape[0] - 1, offsets.shape[1]))
        return ops.pad(patches, [(0, 0), (1, 0), (0, 0)]) + offsets


class _QueryKeyValue(Linear):
    """Attention's scale is folded into the queries' weights, which saves a pass over its scores."""

    def _folded(self) -> tuple[Tensor, ...]:
        scale = np.repeat(np.array([_HEAD_WIDTH**-0.5, 1, 1], np.float32), self.kernel.shape[0])
        return self.in_compute_dtype(self.kernel * scale, self.bias * scale)


class _TransformerBlock(TimmLayer):
    def __init__(self, width: int, name: str, *, has_layer_scale: bool) -> None:
        super().__init__(name=name)
        first_scale = f"{name}.ls1.gamma" if has_layer_scale else None
        second_scale = "ls2.gamma" if has_layer_scale else None
        self.norm = LayerNorm(width, name=f"{name}.norm1")
        self.project_in = _QueryKeyValue(width, 3 * width, name=f"{name}.attn.qkv")
        self.project_out = Linear(width, width, scale=first_scale, name=f"{name}.attn.proj")
        self.feed_forward = FeedForward(width, name, norm="norm2", scale=second_scale)
        self.built = True

    def call(self, tokens: Tensor) -> Tensor:
        _, count, width = tokens.shape
        rows = as_rows(tokens)
        by_head = ops.reshape(
            self.project_in(self.norm(rows)), (-1, count, 3, width // _HEAD_WIDTH, _HEAD_WIDTH)
        )
        queries, keys, values = ops.unstack(ops.transpose(by_head, (2, 0, 3, 1, 4)), 3)
        mixed = ops.transpose(self.kernels.attend(queries, keys, values), (0, 2, 1, 3))
        rows = self.project_out(ops.reshape(mixed, (-1, width))) + rows
        return ops.reshape(self.feed_forward(rows) + rows, (-1, count, width))


class _TokenNeck(Neck):
    """The embedding is the class token beside the mean patch, as in DINOv2's linear probe."""

    def __init__(self, pooling: Pooling, width: int) -> None:
        super().__init__(pooling, 2 * width)
        self.norm = LayerNorm(width, name="norm", dtype="float32")

    def patches(self, features: Tensor) -> Tensor:
        return self.norm(features)[:, 1:]

    def embedding(self, features: Tensor) -> Tensor:
        tokens = self.norm(features)
        return ops.concatenate([tokens[:, 0], ops.mean(tokens[:, 1:], axis=1)], axis=-1)

    def embedding_by_position(self, features: Tensor) -> Tensor:
        patches = self.patches(features)
        # The class token belongs to no position.
        return ops.concatenate([ops.zeros_like(patches), patches], axis=-1)


def body(architecture: Architecture) -> list[Any]:
    backbone = BACKBONES[architecture.name]
    width, patch = backbone.stages[0]
    stack = [Conv(3, width, patch, name="patch_embed.proj"), _Tokens(grid_shape(architecture), width)]
    stages = []
    shape: Shape = (*architecture.shape, 3)
    for index in range(4):
        blocks = range(_BLOCKS_A_STAGE * index, _BLOCKS_A_STAGE * (index + 1))
        for block in blocks:
            stack.append(
                _TransformerBlock(width, f"blocks.{block}", has_layer_scale=backbone.has_layer_scale)
            )
        stages.append(stage(f"stage{index + 1}", shape, stack))
        stack = []
        shape = stages[-1].output_shape[1:]
    return [*stages, _TokenNeck(architecture.pooling, width)]
