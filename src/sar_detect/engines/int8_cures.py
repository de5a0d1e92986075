"""Takes out of a Q/DQ graph the forms that TensorRT is known not to build. The model's file keeps them."""

from __future__ import annotations

import numpy as np
import onnx
from onnx import helper, numpy_helper

from sar_detect.models.graphs import drop_unused_initializers, replace_nodes
from sar_detect.models.quantization import restore_float_biases

_LEAST_HALF = 2.0**-24
_PAIR = ("QuantizeLinear", "DequantizeLinear")


def cure_int8(graph: onnx.GraphProto, keeps_depthwise: bool) -> None:
    """In place."""
    _round_after_pooling(graph)
    if not keeps_depthwise:
        _leave_depthwise_in_float(graph)
    _drop_unread_pairs(graph)
    _raise_vanishing_scales(graph)


def _round_after_pooling(graph: onnx.GraphProto) -> None:
    """Version 8 fails on a pair before a MaxPool that has two readers. Rounding after it gives the same."""
    quantizers, nodes = _quantizers(graph), []
    for node in graph.node:
        nodes.append(node)
        if node.op_type == "MaxPool" and node.input[0] in quantizers:
            source, *operands = quantizers[node.input[0]].input
            name = node.output[0]
            pooled, rounded = f"{name}/float", f"{name}/pooled_int8"
            node.input[0], node.output[0] = source, pooled
            quantizers[name] = helper.make_node(_PAIR[0], [pooled, *operands], [rounded], f"{rounded}/Q")
            nodes += [
                quantizers[name],
                helper.make_node(_PAIR[1], [rounded, *operands], [name], f"{rounded}/DQ"),
            ]
    replace_nodes(graph, nodes)


def _leave_depthwise_in_float(graph: onnx.GraphProto) -> None:
    """Version 8 has int8 kernels for only some of what may follow a depthwise convolution."""
    quantizers, shapes = _quantizers(graph), {tensor.name: tensor.dims for tensor in graph.initializer}
    layers = [
        node
        for node in graph.node
        if node.op_type == "Conv"
        and node.input[1] in quantizers
        and any(attribute.name == "group" and attribute.i > 1 for attribute in node.attribute)
        and shapes.get(quantizers[node.input[1]].input[0], (0, 0))[1] == 1
    ]
    for node in layers:
        node.input[:2] = [
            quantizers[name].input[0] if name in quantizers else name for name in node.input[:2]
        ]
    restore_float_biases(graph, layers)


def _raise_vanishing_scales(graph: onnx.GraphProto) -> None:
    """A scale that is zero in fp16 is divided by. Only a channel whose weights are all but zero has one."""
    scales = {node.input[1] for node in graph.node if node.op_type == _PAIR[0]}
    for tensor in graph.initializer:
        if tensor.name in scales:
            raised = np.maximum(numpy_helper.to_array(tensor), np.float32(_LEAST_HALF))
            tensor.CopyFrom(numpy_helper.from_array(np.asarray(raised, np.float32), tensor.name))


def _drop_unread_pairs(graph: onnx.GraphProto) -> None:
    read, kept = {output.name for output in graph.output}, []
    for node in reversed(graph.node):
        if node.op_type not in _PAIR or node.output[0] in read:
            read.update(node.input)
            kept.append(node)
    replace_nodes(graph, kept[::-1])
    drop_unused_initializers(graph)


def _quantizers(graph: onnx.GraphProto) -> dict[str, onnx.NodeProto]:
    """For the output of each pair, its first node."""
    firsts = {node.output[0]: node for node in graph.node if node.op_type == _PAIR[0]}
    return {
        n.output[0]: firsts[n.input[0]] for n in graph.node if n.op_type == _PAIR[1] and n.input[0] in firsts
    }
