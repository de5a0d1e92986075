"""Rewrites an ONNX model into the variant that one TensorRT version needs for one precision."""

from __future__ import annotations

import copy

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from sar_detect.engines.int8_cures import cure_int8
from sar_detect.models.graphs import fold_constants, network_body, replace_nodes
from sar_detect.models.quantization import restore_float_biases

FLOAT, HALF = TensorProto.FLOAT, TensorProto.FLOAT16


def variant(
    model: onnx.ModelProto, precision: str, *, takes_uint8: bool, strongly_typed: bool
) -> onnx.ModelProto:
    """Box decoding, where the graph has any, is fp32 in every variant."""
    model = _in_fp32(model)
    if precision == "int8":
        cure_int8(model.graph, keeps_depthwise=strongly_typed)
    if not takes_uint8:
        _take_floats(model.graph)
    if precision == "fp16" and strongly_typed:
        _convolve_in_fp16(model)
    if precision != "fp32":
        _give_logits_in_fp16(model.graph)
    return model


def fp32_original(model: onnx.ModelProto) -> onnx.ModelProto:
    """The model as it was before anything was rounded: int8 models keep their float weights behind Q/DQ."""
    model = _in_fp32(model)
    graph = model.graph
    restore_float_biases(graph)
    floats = {node.output[0]: node.input[0] for node in graph.node if node.op_type == "QuantizeLinear"}
    for node in graph.node:
        if node.op_type == "DequantizeLinear" and node.input[0] in floats:
            node.CopyFrom(helper.make_node("Identity", [floats[node.input[0]]], node.output))
    replace_nodes(graph, [node for node in graph.node if node.op_type != "QuantizeLinear"])
    fold_constants(model)
    return model


def is_quantized(model: onnx.ModelProto) -> bool:
    return any(node.op_type == "DequantizeLinear" for node in model.graph.node)


def decoding_inputs(graph: onnx.GraphProto) -> set[str]:
    """The logits that the graph itself goes on to turn into boxes. Our own graphs end before that."""
    body = network_body(graph)
    ends = {output.name for output in graph.output}
    decoders = (
        node
        for node in graph.node
        if node.output[0] not in body
        and node.op_type != "Shape"
        and not (node.op_type == "Cast" and node.output[0] in ends)
    )
    return {name for node in decoders for name in node.input if name in body}


def _in_fp32(model: onnx.ModelProto) -> onnx.ModelProto:
    """A copy with plain fp32 weights, even of a model that was exported in fp16."""
    model = copy.deepcopy(model)
    _sort_nodes(model.graph)
    fold_constants(model)
    graph = model.graph
    attributes = [attribute for node in graph.node for attribute in node.attribute]
    for tensor in (*graph.initializer, *(attribute.t for attribute in attributes)):
        if tensor.data_type == HALF:
            tensor.CopyFrom(_converted(tensor, np.float32, tensor.name))
    for attribute in attributes:
        if attribute.name == "to" and attribute.i == HALF:
            attribute.i = FLOAT
    for end in (*graph.input, *graph.output):
        if end.type.tensor_type.elem_type == HALF:
            end.type.tensor_type.elem_type = FLOAT
    del graph.value_info[:]
    return model


def _sort_nodes(graph: onnx.GraphProto) -> None:
    """ONNX asks for makers before readers, but Ultralytics' fp16 exports put the input's Cast last."""
    waiting, nodes = list(graph.node), []
    unmade = {name for node in waiting for name in node.output if name}
    while waiting:
        ready = next((index for index, node in enumerate(waiting) if unmade.isdisjoint(node.input)), 0)
        nodes.append(waiting.pop(ready))
        unmade.difference_update(nodes[-1].output)
    replace_nodes(graph, nodes)


def _take_floats(graph: onnx.GraphProto) -> None:
    pixels = graph.input[0]
    if pixels.type.tensor_type.elem_type == TensorProto.UINT8:
        pixels.type.tensor_type.elem_type = FLOAT
        casts = {n.output[0] for n in graph.node if n.op_type == "Cast" and n.input[0] == pixels.name}
        replace_nodes(graph, [node for node in graph.node if node.output[0] not in casts])
        for node in graph.node:
            node.input[:] = [pixels.name if name in casts else name for name in node.input]


def _convolve_in_fp16(model: onnx.ModelProto) -> None:
    graph = model.graph
    body = network_body(graph)
    weights = {tensor.name: tensor for tensor in graph.initializer}
    known = (*onnx.shape_inference.infer_shapes(model).graph.value_info, *graph.input, *graph.output)
    types = {value.name: value.type.tensor_type.elem_type for value in known}
    types.update((name, tensor.data_type) for name, tensor in weights.items())
    nodes = []

    def in_type(name: str, wanted: int) -> str:
        if types.get(name) not in (FLOAT, HALF) or types[name] == wanted:
            return name
        converted = f"{name}/as_{wanted}"
        if converted not in types and name in weights:
            graph.initializer.append(_converted(weights[name], np.float16, converted))
        elif converted not in types:
            nodes.append(helper.make_node("Cast", [name], [converted], converted, to=wanted))
        types[converted] = wanted
        return converted

    for node in graph.node:
        wanted = HALF if node.output[0] in body else FLOAT
        if node.op_type == "Cast" and wanted == HALF and types.get(node.output[0]) == FLOAT:
            node.CopyFrom(helper.make_node("Cast", node.input, node.output, node.name, to=HALF))
        elif node.op_type not in ("Cast", "Shape"):
            typed = 1 if node.op_type == "Resize" else len(node.input)  # its scales are always fp32
            node.input[:typed] = [in_type(name, wanted) for name in node.input[:typed]]
        types.update((name, wanted) for name in node.output if types.get(name) == FLOAT)
        nodes.append(node)
    replace_nodes(graph, nodes)
    for output in graph.output:
        output.type.tensor_type.elem_type = types[output.name]
    fold_constants(model)  # drops the fp32 weights


def _give_logits_in_fp16(graph: onnx.GraphProto) -> None:
    """Halves what is copied back, and still every cell comes back, so no cap can drop anyone."""
    last = {node.output[0]: node for node in graph.node if node.op_type == "Conv"}
    read = {name for node in graph.node for name in node.input}
    for output in graph.output:
        if output.name in last and output.name not in read and output.type.tensor_type.elem_type == FLOAT:
            wide = last[output.name].output[0] = f"{output.name}/fp32"
            graph.node.append(helper.make_node("Cast", [wide], [output.name], f"{wide}/Cast", to=HALF))
            output.type.tensor_type.elem_type = HALF


def _converted(tensor: TensorProto, dtype: type, name: str) -> TensorProto:
    return numpy_helper.from_array(numpy_helper.to_array(tensor).astype(dtype), name)
