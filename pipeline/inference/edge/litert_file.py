"""Converts to LiteRT's flatbuffer, and runs the result in LiteRT."""

import pathlib
from collections.abc import Mapping

import flatbuffers
import numpy as np
import tensorflow as tf
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter

from components.io.processes import usable_cores
from pipeline.inference.edge.graph import INPUT, OUTPUTS, Portable, Runtime
from pipeline.inference.edge.large_weights import with_weights_as_variables


def converter_of(module: tf.Module) -> tf.lite.TFLiteConverter:
    return tf.lite.TFLiteConverter.from_concrete_functions([module.classify.get_concrete_function()], module)


def parsed(content: bytes) -> schema.ModelT:
    return schema.ModelT.InitFromPackedBuf(content, 0)


def save(model: schema.ModelT, metadata: Mapping[str, str], file: str) -> None:
    in_order = sorted(model.signatureDefs[0].outputs, key=lambda output: OUTPUTS.index(output.name.decode()))
    model.subgraphs[0].outputs = [output.tensorIndex for output in in_order]
    for name, value in metadata.items():
        entry = schema.MetadataT()
        buffer = schema.BufferT()
        entry.name = name
        entry.buffer = len(model.buffers)
        buffer.data = np.frombuffer(value.encode(), np.uint8)
        model.metadata.append(entry)
        model.buffers.append(buffer)
    builder = flatbuffers.Builder()
    builder.Finish(model.Pack(builder), file_identifier=b"TFL3")
    pathlib.Path(file).write_bytes(builder.Output())


def write(portable: Portable, metadata: Mapping[str, str], file: str) -> None:
    save(parsed(converter_of(with_weights_as_variables(portable)).convert()), metadata, file)


def runtime(file: str) -> Runtime:
    # Given a path, the interpreter would map the file, which the next try overwrites.
    interpreter = Interpreter(model_content=pathlib.Path(file).read_bytes(), num_threads=usable_cores())
    signature = interpreter.get_signature_runner()
    return lambda pixels: signature(**{INPUT: pixels})
