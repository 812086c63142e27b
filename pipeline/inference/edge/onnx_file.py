"""Converts to ONNX, and runs the result in ONNX Runtime."""

import os
from collections.abc import Mapping

import onnx
import onnxruntime
import tensorflow as tf
import tf2onnx

from components.io.processes import usable_cores
from pipeline.inference.edge.graph import INPUT, OUTPUTS, Portable, Runtime, portable_module
from pipeline.inference.edge.onnx_fusion import fuse_hard_activations

_OPSET = 17


def save(model: onnx.ModelProto, metadata: Mapping[str, str], file: str) -> None:
    model.graph.output.sort(key=lambda output: OUTPUTS.index(output.name))
    onnx.helper.set_model_props(model, dict(metadata))
    onnx.save(model, file)


def _converted(module: tf.Module, *, skips_failed_passes: bool) -> onnx.ModelProto:
    # The converter takes any value for false.
    os.environ[tf2onnx.constants.ENV_TF2ONNX_CATCH_ERRORS] = "false"
    if skips_failed_passes:
        del os.environ[tf2onnx.constants.ENV_TF2ONNX_CATCH_ERRORS]
    model, _ = tf2onnx.convert.from_function(module.classify, module.classify.input_signature, opset=_OPSET)
    return model


def write(portable: Portable, metadata: Mapping[str, str], file: str) -> None:
    module = portable_module(portable)
    try:
        model = _converted(module, skips_failed_passes=False)
    except Exception:  # noqa: BLE001
        # To be able to skip a pass, the converter copies all the weights before each, which takes gigabytes.
        model = _converted(module, skips_failed_passes=True)
    fuse_hard_activations(model.graph)
    save(model, metadata, file)


def runtime(file: str) -> Runtime:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = usable_cores()
    session = onnxruntime.InferenceSession(file, options, providers=["CPUExecutionProvider"])
    names = [output.name for output in session.get_outputs()]
    return lambda pixels: dict(zip(names, session.run(names, {INPUT: pixels}), strict=True))
