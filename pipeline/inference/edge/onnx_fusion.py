"""Puts ONNX's own operators in place of the arithmetic that TensorFlow spells them in.

That arithmetic takes a third of a MobileNetV3's time.
"""

import collections
from collections.abc import Iterator

import numpy as np
import onnx

from components.train.models.kernels import LAYER_NORM_EPSILON
from pipeline.inference.edge.graph import LAYER_NORM_SCOPE

_ROOT_OF_TWO = "root of two"


class _Wiring:
    def __init__(self, graph: onnx.GraphProto) -> None:
        self.source = {name: node for node in graph.node for name in node.output}
        self.readers = collections.Counter(name for node in graph.node for name in node.input)
        self.readers.update(output.name for output in graph.output)
        single = (tensor for tensor in graph.initializer if np.prod(tensor.dims) == 1)
        self._numbers = {tensor.name: onnx.numpy_helper.to_array(tensor).item() for tensor in single}

    def is_step(self, node: onnx.NodeProto | None, kind: str, *numbers: float) -> bool:
        """Returns whether the node does that to its first input, with those constants."""
        if node is None or node.op_type != kind or len(node.input) != 1 + len(numbers):
            return False
        return np.allclose([self._numbers.get(name, np.nan) for name in node.input[1:]], numbers)

    def feeding_only(self, node: onnx.NodeProto | None, place: int = 0) -> onnx.NodeProto | None:
        """Returns the node that gives this input, if nothing else reads it."""
        if node is None or len(node.input) <= place or self.readers[node.input[place]] != 1:
            return None
        return self.source.get(node.input[place])

    def chain(self, node: onnx.NodeProto | None, *kinds: str) -> list[onnx.NodeProto]:
        """Returns this node and those that lead to its first input, if they are of these kinds."""
        nodes = []
        for kind in kinds:
            if node is None or node.op_type != kind:
                return []
            nodes.append(node)
            node = self.feeding_only(node)
        return nodes


def _become(node: onnx.NodeProto, kind: str, *inputs: str, **attributes: float) -> None:
    node.CopyFrom(onnx.helper.make_node(kind, inputs, list(node.output), node.name, **attributes))


def _fuse_hard_sigmoid(node: onnx.NodeProto, wiring: _Wiring) -> None:
    steps = wiring.chain(node, "Mul", "Clip", "Add")
    if not steps:
        return
    _, clip, shift = steps
    if (
        wiring.is_step(node, "Mul", 1 / 6)
        and wiring.is_step(clip, "Clip", 0, 6)
        and wiring.is_step(shift, "Add", 3)
    ):
        _become(node, "HardSigmoid", shift.input[0], alpha=1 / 6, beta=0.5)


def _fuse_hard_swish(node: onnx.NodeProto, wiring: _Wiring) -> None:
    gate = wiring.feeding_only(node, 1)
    if node.op_type == "Mul" and gate and gate.op_type == "HardSigmoid" and gate.input[0] == node.input[0]:
        _become(node, "HardSwish", node.input[0])


def _respell_gelu(node: onnx.NodeProto, wiring: _Wiring) -> None:
    """This opset has no GELU, but ONNX Runtime recognises one that divides."""
    scaling = wiring.feeding_only(node)
    if node.op_type == "Erf" and scaling and wiring.is_step(scaling, "Mul", 2**-0.5):
        _become(scaling, "Div", scaling.input[0], _ROOT_OF_TWO)


def _fuse_layer_norm(node: onnx.NodeProto, wiring: _Wiring) -> None:
    """The converter leaves one as (rows - mean) * (1 / deviation * gamma) + beta."""
    if LAYER_NORM_SCOPE not in node.name or not wiring.chain(node, "Add", "Mul"):
        return
    product = wiring.source[node.input[0]]
    centring = wiring.source.get(product.input[0])
    scaling = wiring.source.get(product.input[1])
    if centring and scaling and centring.op_type == "Sub" and wiring.chain(scaling, "Mul", "Reciprocal"):
        inputs = (centring.input[0], scaling.input[1], node.input[1])
        _become(node, "LayerNormalization", *inputs, epsilon=LAYER_NORM_EPSILON)


def _read_by(node: onnx.NodeProto) -> Iterator[str]:
    """Yields its inputs, and all that its loops and branches read."""
    yield from node.input
    for attribute in node.attribute:
        for inner in attribute.g.node:
            yield from _read_by(inner)


def _drop_unused(graph: onnx.GraphProto) -> None:
    needed = {output.name for output in graph.output}
    for place in reversed(range(len(graph.node))):
        if needed.isdisjoint(graph.node[place].output):
            del graph.node[place]
        else:
            needed.update(_read_by(graph.node[place]))
    for place in reversed(range(len(graph.initializer))):
        if graph.initializer[place].name not in needed:
            del graph.initializer[place]


def fuse_operators(graph: onnx.GraphProto) -> None:
    graph.initializer.append(onnx.numpy_helper.from_array(np.array(2**0.5, np.float32), _ROOT_OF_TWO))
    wiring = _Wiring(graph)
    for node in graph.node:
        for fuse in (_fuse_hard_sigmoid, _fuse_hard_swish, _respell_gelu, _fuse_layer_norm):
            fuse(node, wiring)
    _drop_unused(graph)
