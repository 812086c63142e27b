"""Keeps a network's large weights out of its graph, of which a converter holds some forty copies."""

import itertools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from components.train.models.outputs import Outputs
from pipeline.inference.edge.graph import Portable, portable_module

_LARGE = 250_000


def _large_weights(portable: Portable) -> tuple[tf.TensorSpec, list[np.ndarray]]:
    """Returns the image's spec, and the weights in the order in which the network asks for them."""
    weights = []

    def noted(values: np.ndarray) -> tf.Tensor:
        if values.size < _LARGE:
            return tf.constant(values)
        weights.append(values)
        return tf.zeros(values.shape, values.dtype)

    classify = portable_module(portable, as_tensor=noted).classify
    classify.get_concrete_function()
    return classify.input_signature[0], weights


def _taking(stand_ins: Sequence[Any]) -> Callable[[np.ndarray], tf.Tensor]:
    # A function may be traced more than once.
    in_turn = itertools.cycle(stand_ins)
    return lambda values: tf.convert_to_tensor(values if values.size < _LARGE else next(in_turn))


def with_weights_as_variables(portable: Portable, *, to_quantise: bool = False) -> tf.Module:
    """Returns what `portable_module` does. LiteRT's converter makes constants of them by itself."""
    variables = [tf.Variable(values, trainable=False) for values in _large_weights(portable)[1]]
    module = portable_module(portable, to_quantise=to_quantise, as_tensor=_taking(variables))
    module.large_weights = variables
    return module


def with_weights_as_inputs(portable: Portable) -> tuple[Callable[..., Outputs], dict[str, np.ndarray]]:
    """Returns a function of the image and the large weights, and those by the names of their inputs."""
    image_spec, weights = _large_weights(portable)
    by_name = {f"weight_{number}": values for number, values in enumerate(weights)}
    specs = [tf.TensorSpec(values.shape, values.dtype, name) for name, values in by_name.items()]

    @tf.function(input_signature=[image_spec, *specs], autograph=False)
    def classify(image: tf.Tensor, *inputs: tf.Tensor) -> Outputs:
        return portable_module(portable, as_tensor=_taking(inputs)).classify.python_function(image)

    return classify, by_name
