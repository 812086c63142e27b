"""Converts to ONNX, and runs the result in ONNX Runtime."""

import os
from collections.abc import Mapping

import onnx
import onnxruntime
import tf2onnx

from components.io.processes import usable_cores
from pipeline.inference.edge.graph import INPUT, OUTPUTS, Portable, Runtime, portable_module
from pipeline.inference.edge.onnx_fusion import fuse_hard_activations

_OPSET = 17


def save(model: onnx.ModelProto, metadata: Mapping[str, str], file: str) -> None:
    model.graph.output.sort(key=lambda output: OUTPUTS.index(output.name))
    onnx.helper.set_model_props(model, dict(metadata))
    onnx.save(model, file)


def write(portable: Portable, metadata: Mapping[str, str], file: str) -> None:
    # Otherwise the converter copies all the weights before each of its passes, which takes gigabytes.
    os.environ.setdefault(tf2onnx.constants.ENV_TF2ONNX_CATCH_ERRORS, "false")
    module = portable_module(portable)
    model, _ = tf2onnx.convert.from_function(module.classify, module.classify.input_signature, opset=_OPSET)
    fuse_hard_activations(model.graph)
    save(model, metadata, file)


def runtime(file: str) -> Runtime:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = usable_cores()
    session = onnxruntime.InferenceSession(file, options, providers=["CPUExecutionProvider"])
    names = [output.name for output in session.get_outputs()]
    return lambda pixels: dict(zip(names, session.run(names, {INPUT: pixels}), strict=True))
