"""Makes int8 files of a float ONNX file."""

import os
from collections.abc import Iterator, Mapping

import numpy as np
import onnx
import onnxruntime
from onnxruntime import quantization

from components.train.graph_decisions import NEAREST_SCOPE
from pipeline.inference.edge import onnx_file
from pipeline.inference.edge.graph import INPUT, NETWORK_SCOPE, Portable
from pipeline.inference.edge.quantisation import RANKING_IMAGES, coarseness, float_layer_choices

_LAYERS = ("Conv", "MatMul", "Gemm")
# Between two integer layers, these spare the way through floats.
_LINKS = ("Relu", "Clip", "Add")
# In a few layers of a transformer, one token's values are far above all others, which share its scale.
_DYNAMIC_FLOAT_LAYERS = 3


class _Images(quantization.CalibrationDataReader):
    def __init__(self, pixels: np.ndarray) -> None:
        self._feeds = iter({INPUT: image[None]} for image in pixels)

    def get_next(self) -> dict[str, np.ndarray] | None:
        return next(self._feeds, None)


def _layers(model: onnx.ModelProto) -> list[onnx.NodeProto]:
    """Returns the network's nodes that have weights. Attention multiplies two activations, and is none."""
    weights = {initializer.name for initializer in model.graph.initializer}
    of_network = (node for node in model.graph.node if NETWORK_SCOPE in node.name)
    return [node for node in of_network if node.op_type in _LAYERS and node.input[1] in weights]


def _coarseness_by_layer(model: onnx.ModelProto, pixels: np.ndarray) -> dict[str, float]:
    layers = _layers(model)
    tensors = sorted({name for node in layers for name in (node.input[0], node.output[0])})
    tapped = onnx.ModelProto()
    tapped.CopyFrom(model)
    tapped.graph.output.extend(map(onnx.helper.make_empty_tensor_value_info, tensors))
    session = onnxruntime.InferenceSession(tapped.SerializeToString(), providers=["CPUExecutionProvider"])
    values = dict(zip(tensors, session.run(tensors, {INPUT: pixels}), strict=True))

    def of_layer(node: onnx.NodeProto) -> float:
        channels = 1 if node.op_type == "Conv" else -1
        return max(
            coarseness(np.moveaxis(values[name], channels, -1)) for name in (node.input[0], node.output[0])
        )

    return {node.name: of_layer(node) for node in layers}


def _integer_nodes(model: onnx.ModelProto, float_layers: list[str]) -> list[str]:
    layers = {node.name for node in _layers(model)}.difference(float_layers)
    names = []
    integer_tensors: set[str] = set()
    for node in model.graph.node:
        inputs = node.input if node.op_type == "Add" else node.input[:1]
        is_link = node.op_type in _LINKS and integer_tensors.issuperset(inputs)
        if node.name in layers or is_link:
            integer_tensors.update(node.output)
            names.append(node.name)
    return names


def _halve_references(graph: onnx.GraphProto) -> None:
    """Stores them in float16. In 8 bits, the nearest of very alike images could not be told apart."""
    read = {name for node in graph.node if NEAREST_SCOPE in node.name for name in node.input}
    for tensor in graph.initializer:
        if tensor.name in read and tensor.data_type == onnx.TensorProto.FLOAT:
            name = tensor.name
            halves = onnx.numpy_helper.to_array(tensor).astype(np.float16)
            tensor.CopyFrom(onnx.numpy_helper.from_array(halves, f"{name} in float16"))
            graph.node.insert(
                0, onnx.helper.make_node("Cast", [tensor.name], [name], to=onnx.TensorProto.FLOAT)
            )


def _finish(file: str, metadata: Mapping[str, str]) -> None:
    model = onnx.load(file)
    _halve_references(model.graph)
    onnx_file.save(model, metadata, file)


def _is_depthwise(node: onnx.NodeProto) -> bool:
    return any(attribute.name == "group" and attribute.i > 1 for attribute in node.attribute)


def _round_weights(model: onnx.ModelProto, float_file: str, file: str) -> None:
    # A depthwise kernel is a small part of the weights, and does not bear one scale for all its channels.
    layers = [node.name for node in _layers(model) if not _is_depthwise(node)]
    quantization.quantize_dynamic(
        float_file,
        file,
        weight_type=quantization.QuantType.QUInt8,
        per_channel=True,
        nodes_to_quantize=layers,
    )


def write_dynamic(
    portable: Portable, metadata: Mapping[str, str], float_file: str, pixels: np.ndarray, file: str
) -> None:
    """Writes a transformer whose matrix products are in int8, at scales that each call finds for itself."""
    model = onnx.load(float_file)
    ranking = _coarseness_by_layer(model, pixels[:RANKING_IMAGES])
    products = [node.name for node in _layers(model) if node.op_type == "MatMul"]
    products.sort(key=lambda name: -ranking[name])
    # Signed weights have the fastest kernels, and must keep to 7 bits on x86 without VNNI.
    quantization.quantize_dynamic(
        float_file,
        file,
        weight_type=quantization.QuantType.QInt8,
        per_channel=True,
        reduce_range=True,
        nodes_to_quantize=products[_DYNAMIC_FLOAT_LAYERS:],
    )
    _finish(file, metadata)


def int8_files(
    portable: Portable, metadata: Mapping[str, str], float_file: str, pixels: np.ndarray, file: str
) -> Iterator[int | None]:
    """Writes `file` again and again, the fastest first, and yields how many layers each keeps in float.

    The last rounds only the weights, and yields None. `pixels` are the training images to calibrate on.
    """
    prepared = os.path.join(os.path.dirname(file), "prepared.onnx")
    quantization.quant_pre_process(float_file, prepared, skip_symbolic_shape=True)
    model = onnx.load(prepared)
    for float_layers in float_layer_choices(_coarseness_by_layer(model, pixels[:RANKING_IMAGES])):
        quantization.quantize_static(
            prepared,
            file,
            _Images(pixels),
            op_types_to_quantize=[*_LAYERS, *_LINKS],
            nodes_to_quantize=_integer_nodes(model, float_layers),
            per_channel=True,
            # On x86 without VNNI, the products of full 8-bit weights overflow.
            reduce_range=True,
            activation_type=quantization.QuantType.QUInt8,
        )
        _finish(file, metadata)
        yield len(float_layers)
    _round_weights(onnx.load(float_file), float_file, file)
    _finish(file, metadata)
    yield None
