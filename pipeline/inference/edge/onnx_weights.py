"""Keeps a network's large weights out of the ONNX converter, which would hold some forty copies of them."""

from collections.abc import Callable, Mapping

import numpy as np
import onnx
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


def with_weights_as_inputs(portable: Portable) -> tuple[Callable[..., Outputs], dict[str, np.ndarray]]:
    """Returns a function of the image and the large weights, and those by the names of their inputs."""
    image_spec, weights = _large_weights(portable)
    by_name = {f"weight_{number}": values for number, values in enumerate(weights)}
    specs = [tf.TensorSpec(values.shape, values.dtype, name) for name, values in by_name.items()]

    @tf.function(input_signature=[image_spec, *specs], autograph=False)
    def classify(image: tf.Tensor, *inputs: tf.Tensor) -> Outputs:
        given = iter(inputs)

        def as_tensor(values: np.ndarray) -> tf.Tensor:
            return tf.constant(values) if values.size < _LARGE else next(given)

        return portable_module(portable, as_tensor=as_tensor).classify.python_function(image)

    return classify, by_name


def put_back(graph: onnx.GraphProto, weights: Mapping[str, np.ndarray]) -> None:
    """Turns those inputs into constants, in the layout that their layers read."""
    constants = dict(weights)
    for place in reversed(range(len(graph.input))):
        if graph.input[place].name in weights:
            del graph.input[place]
    for node in list(graph.node):
        if node.op_type == "Transpose" and node.input[0] in constants:
            order = onnx.helper.get_node_attr_value(node, "perm")
            constants[node.output[0]] = constants[node.input[0]].transpose(order)
            graph.node.remove(node)
    read = {name for node in graph.node for name in node.input}
    for name, values in constants.items():
        if name in read:
            graph.initializer.append(onnx.numpy_helper.from_array(values, name))
