"""Rewrites a float ONNX model with int8 Quantize/Dequantize (Q/DQ) pairs.

The form is the one that every TensorRT takes, and OpenVINO and ONNX Runtime too: signed int8 with a zero
point of 0, one scale for each activation and for each output channel of a weight, weights kept as floats
behind their pair, and biases left in float.
"""

from __future__ import annotations

import copy
import json
from collections import Counter
from dataclasses import dataclass, field
from typing import Any, Collection, Iterable, Mapping, Sequence

import numpy as np
import onnx
from onnx import helper, numpy_helper

from sar_detect.models.graphs import (
    drop_unused_initializers,
    feeding_convolutions,
    replace_nodes,
    softmax_outputs,
)

INT8_MAX = 127
# These only move values about, so runtimes keep them in int8 when all their inputs have one scale.
REARRANGING = {"Concat", "MaxPool", "Resize", "Slice", "Split"}
_FLOAT_BIAS = "float bias: "  # kept in a convolution's doc string, so that the float model can be had back


@dataclass(frozen=True)
class Calibration:
    """All that calibration learns. A layer is known by the name of its convolution's output."""

    limits: Mapping[str, float]  # for each activation, the magnitude that becomes 127
    float_layers: Collection[str] = ()
    input_means: Mapping[str, Sequence[float]] = field(default_factory=dict)  # by layer, for each channel


def quantizable_layers(graph: onnx.GraphProto) -> dict[str, onnx.NodeProto]:
    """The convolutions of a graph with folded constants, but for those whose inputs int8 cannot hold."""
    weights = {tensor.name for tensor in graph.initializer}
    in_float = softmax_outputs(graph) | _unbounded_sums(graph)
    return {
        node.output[0]: node
        for node in graph.node
        if node.op_type == "Conv" and node.input[1] in weights and node.input[0] not in in_float
    }


def scale_groups(graph: onnx.GraphProto, float_layers: Collection[str] = ()) -> list[set[str]]:
    """The activations to quantize, in groups that share a scale."""
    layers = {name: node for name, node in quantizable_layers(graph).items() if name not in float_layers}
    groups: list[set[str]] = []
    for group in _origins(graph, [layer.input[0] for layer in layers.values()] + _shortcuts(graph, layers)):
        groups = [*(g for g in groups if not g & group), group.union(*(g for g in groups if g & group))]
    return groups


def layers_by_input(graph: onnx.GraphProto) -> list[set[str]]:
    """The layers, in groups that read one group of activations."""
    layers = quantizable_layers(graph)
    origins = dict(zip(layers, _origins(graph, [layer.input[0] for layer in layers.values()])))
    units = ({name for name in layers if origins[name] & group} for group in scale_groups(graph))
    return [unit for unit in units if unit]


def quantize(model: onnx.ModelProto, calibration: Calibration) -> onnx.ModelProto:
    """A Q/DQ copy of a float model whose constants are folded."""
    result = copy.deepcopy(model)
    graph = result.graph
    weights = {tensor.name: tensor for tensor in model.graph.initializer}
    layers = quantizable_layers(graph).keys() - set(calibration.float_layers)
    scales = {
        name: np.array(max(calibration.limits[member] for member in group) / INT8_MAX)
        for group in scale_groups(graph, calibration.float_layers)
        for name in group
    }
    nodes, rounded = [], {}
    for node in graph.node:
        if node.output[0] in layers:
            weight = numpy_helper.to_array(weights[node.input[1]])
            scales[node.input[1]] = np.abs(weight).reshape(len(weight), -1).max(1).clip(1e-6) / INT8_MAX
            if node.output[0] in calibration.input_means:
                means = np.array(calibration.input_means[node.output[0]])
                _offset_rounding(graph, node, weights, scales[node.input[1]], means)
        for name in node.input:
            if name in scales and name not in rounded:
                nodes += _pair(graph, name, scales[name])
                rounded[name] = nodes[-1].output[0]
        node.input[:] = [rounded.get(name, name) for name in node.input]
        nodes.append(node)
    replace_nodes(graph, nodes)
    drop_unused_initializers(graph)
    return result


def restore_float_biases(graph: onnx.GraphProto, nodes: Iterable[onnx.NodeProto] | None = None) -> None:
    """Undo, in place, the corrections that suit only rounded weights: of these nodes, or of all."""
    for node in graph.node if nodes is None else nodes:
        if node.doc_string.startswith(_FLOAT_BIAS):
            bias = np.array(json.loads(node.doc_string[len(_FLOAT_BIAS) :]))
            _set_bias(graph, node, bias, "float_bias")
            node.doc_string = ""
    drop_unused_initializers(graph)


def _offset_rounding(
    graph: onnx.GraphProto,
    conv: onnx.NodeProto,
    constants: Mapping[str, onnx.TensorProto],
    scales: np.ndarray,
    input_means: np.ndarray,
) -> None:
    """Make the errors of rounding a convolution's weights cancel, within each kernel and then in the bias."""
    weight = numpy_helper.to_array(constants[conv.input[1]])
    steps = weight.reshape(*weight.shape[:2], -1) / scales[:, None, None]
    rounded = _round_keeping_sums(steps)
    # A weight that is to round the other way moves just past the half step: the float model barely changes.
    nudged = steps.clip(rounded - 0.499, rounded + 0.499) * scales[:, None, None]
    stored = next(tensor for tensor in graph.initializer if tensor.name == conv.input[1])
    stored.CopyFrom(numpy_helper.from_array(nudged.reshape(weight.shape).astype(np.float32), stored.name))

    # Inputs are mostly positive, so the errors that remain shift each output channel by a steady amount.
    means_by_group = input_means.reshape(-1, 1, weight.shape[1])
    errors = (rounded - steps).sum(2).reshape(len(means_by_group), -1, weight.shape[1])
    shifts = (errors * means_by_group).sum(2).ravel() * scales
    bias = numpy_helper.to_array(constants[conv.input[2]]) if conv.input[2:] else np.zeros(len(weight))
    conv.doc_string = _FLOAT_BIAS + json.dumps(bias.tolist())
    _set_bias(graph, conv, bias - shifts, "corrected_bias")


def _round_keeping_sums(kernels: np.ndarray) -> np.ndarray:
    """Neighbouring pixels are alike, so a kernel's sum matters more than any one of its weights."""
    rounded = np.round(kernels)
    errors = rounded - kernels
    excess = np.round(errors.sum(-1, keepdims=True))
    ranks = np.argsort(np.argsort(-errors * np.sign(excess)))
    return rounded - np.sign(excess) * (ranks < np.abs(excess))


def _set_bias(graph: onnx.GraphProto, conv: onnx.NodeProto, bias: np.ndarray, label: str) -> None:
    name = f"{conv.output[0]}/{label}"
    conv.input[2:] = [name]
    graph.initializer.append(numpy_helper.from_array(bias.astype(np.float32), name))


def _origins(graph: onnx.GraphProto, names: list[str]) -> list[set[str]]:
    """For each tensor, those in which its values were last computed."""
    origins: dict[str, set[str]] = {}
    for node in graph.node:
        if node.op_type in REARRANGING:
            sources = node.input if node.op_type == "Concat" else node.input[:1]
            found = {o for s in sources for o in origins.get(s, [s])}
            origins.update(dict.fromkeys(node.output, found))
    return [origins.get(name, {name}) for name in names]


def _layer_norm_inputs(graph: onnx.GraphProto) -> set[str]:
    squared = {node.input[0] for node in graph.node if node.op_type == "Pow"}
    return {node.input[0] for node in graph.node if node.op_type == "Sub" and node.output[0] in squared}


def _unbounded_sums(graph: onnx.GraphProto) -> set[str]:
    """A ConvNeXt normalises only its branches. A few channels of their sum grow a thousandfold."""
    normalised = _layer_norm_inputs(graph)
    sums = {node.input[0] for node in graph.node if node.op_type == "Conv" and node.output[0] in normalised}
    return sums | {n.output[0] for n in graph.node if n.op_type == "Add" and sums.intersection(n.input)}


def _shortcuts(graph: onnx.GraphProto, int8_layers: Collection[str]) -> list[str]:
    """Runtimes fuse a residual sum into the int8 layer that makes one term, if only the other is int8."""
    readers = Counter(name for node in graph.node for name in node.input)
    # A transformer's running sum is read by its norms, and rounding it at each block would pile up.
    features = feeding_convolutions(graph) - _unbounded_sums(graph) - _layer_norm_inputs(graph)
    makers = {name: name for name in quantizable_layers(graph)}  # of a tensor, before or after its activation
    computed = set()
    shortcuts = []
    for node in graph.node:
        computed.update(node.output)
        if node.op_type in ("Relu", "LeakyRelu", "Clip", "Mul") and node.input[0] in makers:
            makers[node.output[0]] = makers[node.input[0]]
        if node.op_type == "Add" and node.output[0] in features and computed.issuperset(node.input):
            own = [name for name in node.input if name in makers and readers[name] == 1]
            if own and makers[own[0]] in int8_layers:
                shortcuts += [name for name in node.input if name != own[0]]
    return shortcuts


def _pair(graph: onnx.GraphProto, name: str, scale: np.ndarray) -> list[onnx.NodeProto]:
    scales = np.asarray(scale, np.float32)
    operands = [f"{name}/scale", f"{name}/zero_point"]
    graph.initializer.append(numpy_helper.from_array(scales, operands[0]))
    graph.initializer.append(numpy_helper.from_array(np.zeros_like(scales, np.int8), operands[1]))
    axis: dict[str, Any] = {"axis": 0} if scales.ndim else {}
    return [
        helper.make_node("QuantizeLinear", [name, *operands], [f"{name}/int8"], f"{name}/Q", **axis),
        helper.make_node(
            "DequantizeLinear", [f"{name}/int8", *operands], [f"{name}/rounded"], f"{name}/DQ", **axis
        ),
    ]
