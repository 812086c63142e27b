"""Facts about the built-in networks, for code that must not import Keras."""

from typing import Literal

MNIST = "mnist"
IMAGENET_RESNETS = ("resnet18", "resnet34", "resnet50", "resnet101", "resnet152")
SMALL_RESNETS = ("resnet20", "resnet56")
BUILT_IN = (MNIST, *IMAGENET_RESNETS, *SMALL_RESNETS)

MNIST_SIZE = 28
IMAGENET_MEAN = [123.675, 116.28, 103.53]
IMAGENET_DEVIATION = [58.395, 57.12, 57.375]
# The evaluation crop that timm's a1_in1k weights were published with.
IMAGENET_CROP_FRACTION = 0.95
# The shares of red, green and blue in grey (ITU-R BT.601).
LUMINANCE = [0.299, 0.587, 0.114]

View = Literal["crop", "whole", "shift"]


def input_shape(image_size: int, aspect: float) -> tuple[int, int]:
    """The height and width that have about the area of a square of `image_size`."""
    return round(image_size / aspect**0.5), round(image_size * aspect**0.5)
