"""Builds a network by name: the MNIST network, a ResNet or the user's own."""

import pkgutil

import keras
from keras import layers

from components.artifacts.model_card import Architecture
from components.config import networks
from components.config.networks import MNIST_SIZE
from components.errors import EverlensError
from components.train.models.resnet import resnet


def mnist_network(classes: int, data_format: str = "channels_last") -> keras.Sequential:
    """TensorFlow's official MNIST model. `data_format` is the layout inside, and changes no weight."""
    stack = [keras.Input((MNIST_SIZE, MNIST_SIZE, 1))]
    if data_format == "channels_first":
        stack.append(layers.Permute((3, 1, 2)))
    for filters in (32, 64):
        stack += [
            layers.Conv2D(filters, 5, padding="same", data_format=data_format),
            # The two commute, and pooling first leaves a quarter of the values to rectify.
            layers.MaxPooling2D(2, data_format=data_format),
            layers.ReLU(),
        ]
    stack += [
        layers.Flatten(data_format=data_format),
        layers.Dense(1024, activation="relu"),
        layers.Dropout(0.5),
        layers.Dense(classes, dtype="float32", name="fc"),
    ]
    return keras.Sequential(stack, name="mnist")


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
    if architecture.name == networks.MNIST:
        return mnist_network(classes, data_format)
    if architecture.name in networks.BUILT_IN:
        return resnet(architecture.name, architecture.image_size, classes, architecture.aspect)
    return _own_network(architecture, classes)
