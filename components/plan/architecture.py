"""Settles an `auto` network, image size and view."""

from components.artifacts.model_card import Architecture
from components.config import networks
from components.config.networks import View
from components.errors import InvalidError
from components.settings import Settings

_SMALL_IMAGE_SIZE = 64
_PHOTO_SIZE = 224


def _network_for(settings: Settings, typical_short_side: int, greyscale: bool) -> str:
    size = settings.model.image_size
    short_side = typical_short_side if size == "auto" else size
    if short_side > _SMALL_IMAGE_SIZE or settings.model.weights == "imagenet":
        return "resnet18"
    if greyscale and short_side <= 32 and size in ("auto", networks.MNIST_SIZE):
        return networks.MNIST
    return "resnet20"


def _size_for(name: str, typical_short_side: int) -> int:
    if name == networks.MNIST:
        return networks.MNIST_SIZE
    if name in networks.SMALL_RESNETS:
        return min(max(typical_short_side, 16), _SMALL_IMAGE_SIZE)
    # A ResNet halves its input five times. Pretrained features fade below 128 px.
    smallest = 128 if name in networks.IMAGENET_RESNETS else 32
    return min(max(round(typical_short_side / 32) * 32, smallest), _PHOTO_SIZE)


def choose_architecture(
    settings: Settings, served: Architecture | None, typical_short_side: int, greyscale: bool
) -> Architecture:
    """Whatever is `auto` follows the served model, so that growing data never switches networks."""
    name = settings.model.name
    if name == "auto":
        name = served.name if served else _network_for(settings, typical_short_side, greyscale)
    if served and served.name != name:
        served = None
    if problem := settings.model.conflict_with(name):
        raise InvalidError(f"model: {problem}. (model.name is auto, which keeps the served network.)")

    size = settings.model.image_size
    if size == "auto":
        size = served.image_size if served else _size_for(name, typical_short_side)

    view: View
    if settings.train.view != "auto":
        view = settings.train.view
    elif served:
        view = served.view
    else:
        view = "shift" if min(size, typical_short_side) <= _SMALL_IMAGE_SIZE else "crop"

    architecture = Architecture(name=name, image_size=size, view=view)
    if name == networks.MNIST:
        architecture.channels = 1
    if name in networks.IMAGENET_RESNETS and settings.model.weights != "none":
        architecture.crop_fraction = networks.IMAGENET_CROP_FRACTION
    return architecture
