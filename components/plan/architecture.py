"""Settles an `auto` network, image size and view."""

from components.errors import InvalidError
from components.model_card import Architecture, View
from components.settings import Settings
from components.train import catalogue

_SMALL_IMAGE_SIDE = 64
_PHOTO_SIZE = 224


def _network_for(settings: Settings, typical_side: int, greyscale: bool) -> str:
    size = settings.model.image_size
    side = typical_side if size == "auto" else size
    if side > _SMALL_IMAGE_SIDE or settings.model.weights == "imagenet":
        return "resnet18"
    if greyscale and side <= 32 and size in ("auto", catalogue.MNIST_SIZE):
        return catalogue.MNIST
    return "resnet20"


def _size_for(name: str, typical_side: int) -> int:
    if name == catalogue.MNIST:
        return catalogue.MNIST_SIZE
    if name in catalogue.SMALL_RESNETS:
        return min(max(typical_side, 16), _SMALL_IMAGE_SIDE)
    # A ResNet halves its input five times. Pretrained features fade below 128 px.
    smallest = 128 if name in catalogue.IMAGENET_RESNETS else 32
    return min(max(round(typical_side / 32) * 32, smallest), _PHOTO_SIZE)


def choose_architecture(
    settings: Settings, served: Architecture | None, typical_side: int, greyscale: bool
) -> Architecture:
    """Whatever is `auto` follows the served model, so that growing data never switches networks."""
    name = settings.model.name
    if name == "auto":
        name = served.name if served else _network_for(settings, typical_side, greyscale)
    if served and served.name != name:
        served = None
    if problem := settings.model.misfit(name):
        raise InvalidError(f"model: {problem}. (model.name is auto, which keeps the served network.)")

    size = settings.model.image_size
    if size == "auto":
        size = served.image_size if served else _size_for(name, typical_side)

    view: View
    if settings.train.view != "auto":
        view = settings.train.view
    elif served:
        view = served.view
    else:
        view = "shift" if min(size, typical_side) <= _SMALL_IMAGE_SIDE else "crop"

    architecture = Architecture(name=name, image_size=size, view=view)
    if name == catalogue.MNIST:
        architecture.channels = 1
    if name in catalogue.IMAGENET_RESNETS and settings.model.weights != "none":
        architecture.crop_fraction = catalogue.IMAGENET_CROP_FRACTION
    return architecture
