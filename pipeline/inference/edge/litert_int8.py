"""Makes int8 files for LiteRT, whose network works in integers from the image to the `logits`."""

import copy
from collections.abc import Iterator, Mapping

import numpy as np
import tensorflow as tf
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter

from components.train.graph_decisions import NEAREST_SCOPE
from pipeline.inference.edge.graph import NETWORK_SCOPE, Portable
from pipeline.inference.edge.large_weights import with_weights_as_variables
from pipeline.inference.edge.litert_file import converter_of, parsed, save
from pipeline.inference.edge.quantisation import RANKING_IMAGES, coarseness, float_layer_choices

_Operation = schema.BuiltinOperator
_LAYERS = (_Operation.CONV_2D, _Operation.DEPTHWISE_CONV_2D, _Operation.FULLY_CONNECTED)


def _kind(model: schema.ModelT, operator: schema.OperatorT) -> int:
    return int(model.operatorCodes[operator.opcodeIndex].builtinCode)


def _name(model: schema.ModelT, operator: schema.OperatorT) -> str:
    """Returns that of its output, by which the quantiser knows it."""
    return str(model.subgraphs[0].tensors[operator.outputs[0]].name.decode())


def _network_operators(model: schema.ModelT) -> list[schema.OperatorT]:
    """Returns those that lead to a layer of the network. The converter names some after what it fused."""
    logits = next(output for output in model.signatureDefs[0].outputs if output.name == b"logits")
    needed: set[int] = set()
    operators = []
    for operator in reversed(model.subgraphs[0].operators):
        is_head = logits.tensorIndex in operator.outputs and _kind(model, operator) in _LAYERS
        if is_head or NETWORK_SCOPE in _name(model, operator) or needed.intersection(operator.outputs):
            needed.update(operator.inputs)
            operators.append(operator)
    return operators


def _coarseness_by_layer(content: bytes, pixels: np.ndarray) -> dict[str, float]:
    model = parsed(content)
    interpreter = Interpreter(model_content=content, experimental_preserve_all_tensors=True)
    [image] = model.subgraphs[0].inputs
    interpreter.resize_tensor_input(image, pixels.shape)
    interpreter.allocate_tensors()
    interpreter.set_tensor(image, pixels.astype(np.float32))
    interpreter.invoke()

    def of_layer(operator: schema.OperatorT) -> float:
        return max(
            coarseness(interpreter.get_tensor(index)) for index in (operator.inputs[0], operator.outputs[0])
        )

    layers = (operator for operator in _network_operators(model) if _kind(model, operator) in _LAYERS)
    return {_name(model, operator): of_layer(operator) for operator in layers}


def _decision_names(model: schema.ModelT) -> list[str]:
    of_network = {_name(model, operator) for operator in _network_operators(model)}
    names = (_name(model, operator) for operator in model.subgraphs[0].operators)
    return [name for name in names if name not in of_network]


def _dequantiser(model: schema.ModelT, source: int, target: int) -> schema.OperatorT:
    code = schema.OperatorCodeT()
    code.builtinCode = _Operation.DEQUANTIZE
    code.deprecatedBuiltinCode = _Operation.DEQUANTIZE
    model.operatorCodes.append(code)
    operator = schema.OperatorT()
    operator.opcodeIndex = len(model.operatorCodes) - 1
    operator.inputs = [source]
    operator.outputs = [target]
    return operator


def _take_bytes(model: schema.ModelT) -> None:
    """Makes the input uint8 at a scale of 1, so that it is the image itself, as in every other file."""
    graph = model.subgraphs[0]
    [floats] = graph.inputs
    image = copy.copy(graph.tensors[floats])
    graph.tensors[floats].name = b"image as floats"
    image.type = schema.TensorType.UINT8
    image.quantization = schema.QuantizationParametersT()
    image.quantization.scale = [1.0]
    image.quantization.zeroPoint = [0]
    graph.inputs = [len(graph.tensors)]
    graph.tensors.append(image)
    model.signatureDefs[0].inputs[0].tensorIndex = graph.inputs[0]
    for operator in graph.operators:
        if _kind(model, operator) == _Operation.QUANTIZE and operator.inputs[0] == floats:
            operator.inputs = graph.inputs
    readers = [place for place, operator in enumerate(graph.operators) if floats in operator.inputs]
    if readers:
        graph.operators.insert(readers[0], _dequantiser(model, graph.inputs[0], floats))


def _halve_references(model: schema.ModelT) -> None:
    """Does what the function of this name does for ONNX."""
    graph = model.subgraphs[0]
    readers = (operator for operator in graph.operators if NEAREST_SCOPE in _name(model, operator))
    for index in {int(index) for operator in readers for index in operator.inputs if index >= 0}:
        floats = graph.tensors[index]
        buffer = model.buffers[floats.buffer]
        if buffer.data is None or floats.type != schema.TensorType.FLOAT32:
            continue
        buffer.data = buffer.data.view(np.float32).astype(np.float16).view(np.uint8)
        halves = copy.copy(floats)
        halves.name += b" in float16"
        halves.type = schema.TensorType.FLOAT16
        # The first buffer is the empty one.
        floats.buffer = 0
        graph.tensors.append(halves)
        first = next(place for place, operator in enumerate(graph.operators) if index in operator.inputs)
        graph.operators.insert(first, _dequantiser(model, len(graph.tensors) - 1, index))


def _give_integer_logits(model: schema.ModelT) -> None:
    logits = next(output for output in model.signatureDefs[0].outputs if output.name == b"logits")
    for operator in model.subgraphs[0].operators:
        if _kind(model, operator) == _Operation.DEQUANTIZE and operator.outputs[0] == logits.tensorIndex:
            logits.tensorIndex = int(operator.inputs[0])
            return


def write_dynamic(
    portable: Portable, metadata: Mapping[str, str], float_file: str, pixels: np.ndarray, file: str
) -> None:
    """Writes a file whose weights are in int8, and which finds the scales of its values in each call."""
    converter = converter_of(with_weights_as_variables(portable))
    converter.optimizations = [tf.lite.Optimize.DEFAULT]
    save(parsed(converter.convert()), metadata, file)


def int8_files(
    portable: Portable, metadata: Mapping[str, str], float_file: str, pixels: np.ndarray, file: str
) -> Iterator[int | None]:
    """Does what the function of this name does for ONNX."""

    def images() -> Iterator[list[np.ndarray]]:
        return ([image[None].astype(np.float32)] for image in pixels)

    converter = converter_of(with_weights_as_variables(portable, to_quantise=True))
    converter.optimizations = [tf.lite.Optimize.DEFAULT]
    converter.representative_dataset = images
    quantiser = tf.lite.experimental.QuantizationDebugger(converter=converter, debug_dataset=images)
    decisions = _decision_names(parsed(quantiser.calibrated_model))
    ranking = _coarseness_by_layer(quantiser.calibrated_model, pixels[:RANKING_IMAGES])
    for float_layers in float_layer_choices(ranking):
        quantiser.options.denylisted_nodes = [*decisions, *float_layers]
        model = parsed(quantiser.get_nondebug_quantized_model())
        _take_bytes(model)
        _halve_references(model)
        _give_integer_logits(model)
        save(model, metadata, file)
        yield len(float_layers)
    write_dynamic(portable, metadata, float_file, pixels, file)
    yield None
