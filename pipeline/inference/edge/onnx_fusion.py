"""Puts ONNX's own hard sigmoid and hard swish in place of the arithmetic that TensorFlow spells them in.

They take a third of a MobileNetV3's time otherwise.
"""

import collections

import numpy as np
import onnx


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


def _become(node: onnx.NodeProto, kind: str, source: str, **attributes: float) -> None:
    node.CopyFrom(onnx.helper.make_node(kind, [source], list(node.output), node.name, **attributes))


def fuse_hard_activations(graph: onnx.GraphProto) -> None:
    wiring = _Wiring(graph)
    spare: set[str] = set()
    for node in graph.node:
        clip = wiring.feeding_only(node)
        shift = wiring.feeding_only(clip)
        gate = wiring.feeding_only(node, 1)
        if (
            clip
            and shift
            and all(
                (
                    wiring.is_step(node, "Mul", 1 / 6),
                    wiring.is_step(clip, "Clip", 0, 6),
                    wiring.is_step(shift, "Add", 3),
                )
            )
        ):
            spare.update((clip.name, shift.name))
            _become(node, "HardSigmoid", shift.input[0], alpha=1 / 6, beta=0.5)
        elif (
            node.op_type == "Mul"
            and gate
            and gate.op_type == "HardSigmoid"
            and gate.input[0] == node.input[0]
        ):
            spare.add(gate.name)
            _become(node, "HardSwish", node.input[0])
    for place in reversed(range(len(graph.node))):
        if graph.node[place].name in spare:
            del graph.node[place]
    read = {name for node in graph.node for name in node.input}
    for place in reversed(range(len(graph.initializer))):
        if graph.initializer[place].name not in read:
            del graph.initializer[place]
