"""The two-convolution network of TensorFlow's official MNIST model."""

import keras
from keras import layers

from components.train.catalogue import MNIST_SIZE


def mnist_network(classes: int, data_format: str = "channels_last") -> keras.Sequential:
    """`data_format` is the layout inside. The input and the weights are the same for both."""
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
