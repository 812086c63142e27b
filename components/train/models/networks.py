"""Builds a network by name."""

import pkgutil

import keras

from components.errors import EverlensError
from components.model_card import Architecture
from components.train import catalogue
from components.train.models.mnist import mnist_network
from components.train.models.resnet import resnet


def _own_network(architecture: Architecture, classes: int) -> keras.Model:
    name, size, channels = architecture.name, architecture.image_size, architecture.channels
    contract = (
        f"model.name: {name} must be a function of image_size, channels and classes "
        "that returns a Keras 3 model, which gives one logit a class"
    )
    try:
        network = pkgutil.resolve_name(name)(image_size=size, channels=channels, classes=classes)
    except (ImportError, AttributeError, TypeError) as error:
        raise EverlensError(f"{contract}. ({error})") from error
    if not isinstance(network, keras.Model):
        raise EverlensError(f"{contract}. It returned a {type(network).__name__}.")
    shape = tuple(network(keras.ops.zeros((1, size, size, channels))).shape[1:])
    if shape != (classes,):
        raise EverlensError(f"{contract}. Its output has the shape {shape} for {classes} classes.")
    last = network.layers[-1]
    if (
        isinstance(last, keras.layers.Softmax)
        or getattr(last, "activation", None) is keras.activations.softmax
    ):
        raise EverlensError(f"{contract}. Remove its final softmax.")
    return network


def build_network(
    architecture: Architecture, classes: int, data_format: str = "channels_last"
) -> keras.Model:
    if architecture.name == catalogue.MNIST:
        return mnist_network(classes, data_format)
    if architecture.name in catalogue.BUILT_IN:
        return resnet(architecture.name, architecture.image_size, classes)
    return _own_network(architecture, classes)


def head_of(network: keras.Model) -> keras.layers.Dense | None:
    """The final Dense layer, which has one column a class."""
    last = network.layers[-1]
    return last if isinstance(last, keras.layers.Dense) else None
