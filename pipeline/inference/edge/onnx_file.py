"""Converts to ONNX, and runs the result in ONNX Runtime."""

import os
from collections.abc import Mapping
from typing import Any

import numpy as np
import onnx
import onnxruntime
import tf2onnx

from components.io.processes import usable_cores
from pipeline.inference.edge.graph import INPUT, OUTPUTS, Portable, Runtime
from pipeline.inference.edge.large_weights import with_weights_as_inputs
from pipeline.inference.edge.onnx_fusion import fuse_operators

_OPSET = 17


def save(model: onnx.ModelProto, metadata: Mapping[str, str], file: str) -> None:
    model.graph.output.sort(key=lambda output: OUTPUTS.index(output.name))
    onnx.helper.set_model_props(model, dict(metadata))
    onnx.save(model, file)


def _converted(classify: Any, *, skips_failed_passes: bool) -> onnx.ModelProto:
    # The converter takes any value for false.
    os.environ[tf2onnx.constants.ENV_TF2ONNX_CATCH_ERRORS] = "false"
    if skips_failed_passes:
        del os.environ[tf2onnx.constants.ENV_TF2ONNX_CATCH_ERRORS]
    model, _ = tf2onnx.convert.from_function(classify, classify.input_signature, opset=_OPSET)
    return model


def _put_back(graph: onnx.GraphProto, weights: Mapping[str, np.ndarray]) -> None:
    """Turns the inputs of those names into constants, in the layout that their layers read."""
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


def write(portable: Portable, metadata: Mapping[str, str], file: str) -> None:
    classify, weights = with_weights_as_inputs(portable)
    try:
        model = _converted(classify, skips_failed_passes=False)
    except Exception:  # noqa: BLE001
        # To be able to skip a pass, the converter copies all the weights before each, which takes gigabytes.
        model = _converted(classify, skips_failed_passes=True)
    fuse_operators(model.graph)
    _put_back(model.graph, weights)
    save(model, metadata, file)


def runtime(file: str) -> Runtime:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = usable_cores()
    session = onnxruntime.InferenceSession(file, options, providers=["CPUExecutionProvider"])
    names = [output.name for output in session.get_outputs()]
    return lambda pixels: dict(zip(names, session.run(names, {INPUT: pixels}), strict=True))
