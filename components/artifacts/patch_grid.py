"""Where a built-in network's patches lie in the picture that it is shown."""

import math

from components.artifacts.model_card import Architecture
from components.config.backbones import BACKBONES

_SMALL_RESNET_STRIDE = 4
# These families first cut the picture into squares, and pad it evenly to a whole number of them.
_CUTTING_FAMILIES = ("vit", "convnext")


def _stride(architecture: Architecture) -> int:
    backbone = BACKBONES.get(architecture.name)
    return backbone.stages[-1][1] if backbone else _SMALL_RESNET_STRIDE


def grid_shape(architecture: Architecture) -> tuple[int, int]:
    """Returns the rows and columns of patches."""
    rows, columns = (math.ceil(length / _stride(architecture)) for length in architecture.shape)
    return rows, columns


def _margin(architecture: Architecture, length: int) -> float:
    """Returns how many pixels of the first patch lie before a side of the picture begins."""
    backbone = BACKBONES.get(architecture.name)
    if backbone and backbone.family in _CUTTING_FAMILIES:
        _, square = backbone.stages[0]
        return (-length % square) // 2
    # The others centre their first window on the first pixel.
    return (_stride(architecture) - 1) / 2


def picture_box(architecture: Architecture) -> tuple[float, float, float, float]:
    """Returns the picture's left, top, right and bottom, in patches from the grid's corner."""
    stride = _stride(architecture)
    height, width = architecture.shape
    left = _margin(architecture, width)
    top = _margin(architecture, height)
    return left / stride, top / stride, (left + width) / stride, (top + height) / stride
