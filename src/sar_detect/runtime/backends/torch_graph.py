"""Runs an ONNX graph's operators in PyTorch: those of our own models, and those that Ultralytics exports."""

from __future__ import annotations

from collections import Counter
from typing import Any, Callable, Mapping, Sequence

import onnx
import torch
from onnx import TensorProto, helper, numpy_helper
from torch import Tensor
from torch.nn import functional

from sar_detect.errors import UsageError
from sar_detect.models.graphs import feeding_convolutions, fold_constants

DTYPES = {
    TensorProto.FLOAT: torch.float32,
    TensorProto.FLOAT16: torch.float16,
    TensorProto.INT32: torch.int32,
    TensorProto.INT64: torch.int64,
    TensorProto.BOOL: torch.bool,
}
RESIZE_MODES = {(b"nearest", b"asymmetric"): "nearest", (b"linear", b"half_pixel"): "bilinear"}


class TorchGraph:
    """Computes in `dtype` up to the last convolutions, and in fp32 after them, where boxes are decoded."""

    def __init__(self, model: onnx.ModelProto, device: torch.device, dtype: torch.dtype) -> None:
        fold_constants(model)
        graph = model.graph
        nodes = _with_silu(graph.node)
        unknown = sorted({node.op_type for node in nodes} - OPERATORS.keys())
        if unknown:
            raise UsageError(
                f"the torch backend lacks the operators {', '.join(unknown)}: use another backend"
            )

        self._device, self._dtype = device, dtype
        self._constants = {t.name: torch.tensor(numpy_helper.to_array(t)) for t in graph.initializer}
        self._input = next(tensor.name for tensor in graph.input if tensor.name not in self._constants)
        self._outputs = [tensor.name for tensor in graph.output]
        for node in nodes:
            self._place_constants(node)

        features = feeding_convolutions(graph)
        last_reader = {name: index for index, node in enumerate(nodes) for name in node.input}
        self._steps = [
            (
                self._bind(node, is_feature=node.output[0] in features),
                list(node.input),
                list(node.output),
                {name for name in node.input if last_reader[name] == index} - set(self._outputs),
            )
            for index, node in enumerate(nodes)
        ]

    @torch.inference_mode()
    def __call__(self, batch: Tensor) -> list[Tensor]:
        values: dict[str, Any] = {**self._constants, "": None, self._input: batch}
        for operator, inputs, outputs, spent in self._steps:
            result = operator(*(values[name] for name in inputs))
            values.update(zip(outputs, result if isinstance(result, tuple) else (result,)))
            for name in spent:
                del values[name]
        return [values[name] for name in self._outputs]

    def _place_constants(self, node: onnx.NodeProto) -> None:
        """Weights go to the device once. Shapes and scales stay on the host, where reading them is free."""
        for name in self._constants.keys() & node.input:
            constant = self._constants[name]
            if node.op_type == "Conv":
                layout = torch.channels_last if constant.ndim == 4 else torch.contiguous_format
                self._constants[name] = constant.to(self._device, self._dtype, memory_format=layout)
            elif node.op_type in MIXING and constant.is_floating_point() and constant.ndim > 1:
                self._constants[name] = constant.to(self._device)

    def _bind(self, node: onnx.NodeProto, is_feature: bool) -> Callable[..., Any]:
        operator = OPERATORS[node.op_type]
        options = {attribute.name: helper.get_attribute_value(attribute) for attribute in node.attribute}
        if node.op_type == "Split":
            options["num_outputs"] = len(node.output)
        if node.op_type == "Cast" and is_feature and node.input[0] == self._input:
            return lambda pixels: pixels.to(self._dtype)
        if node.op_type == "Conv" and not is_feature:
            return lambda *inputs: operator(*inputs, **options).float()
        if node.op_type in MIXING:
            return lambda *inputs: operator(*_on_one_device(inputs), **options)
        return lambda *inputs: operator(*inputs, **options)


def _with_silu(nodes: Sequence[onnx.NodeProto]) -> list[onnx.NodeProto]:
    """Joins each `x * sigmoid(x)` into one operator, which halves a YOLO's passes over its activations."""
    readers = Counter(name for node in nodes for name in node.input)
    gates = {n.output[0]: n.input[0] for n in nodes if n.op_type == "Sigmoid" and readers[n.output[0]] == 1}
    joined = {n.input[1] for n in nodes if n.op_type == "Mul" and gates.get(n.input[1]) == n.input[0]}
    return [
        helper.make_node("Silu", node.input[:1], node.output) if joined.intersection(node.input) else node
        for node in nodes
        if node.output[0] not in joined
    ]


def _on_one_device(tensors: Sequence[Tensor]) -> Sequence[Tensor]:
    device = next((tensor.device for tensor in tensors if tensor.is_cuda), None)
    return tensors if device is None else [t.to(device) if t.ndim else t for t in tensors]


def _padding(options: Mapping[str, Any]) -> list[int]:
    pads = options.get("pads", [0] * 4)
    if pads[:2] != pads[2:] or options.get("auto_pad", b"NOTSET") != b"NOTSET":
        raise UsageError("the torch backend takes only even padding: use another backend")
    return pads[:2]


def _conv(x: Tensor, weight: Tensor, bias: Tensor | None = None, **options: Any) -> Tensor:
    x = x.to(weight.dtype, memory_format=torch.channels_last)
    strides, dilations = options.get("strides", 1), options.get("dilations", 1)
    return functional.conv2d(x, weight, bias, strides, _padding(options), dilations, options.get("group", 1))


def _max_pool(x: Tensor, kernel_shape: list[int], ceil_mode: int = 0, **options: Any) -> Tensor:
    strides, dilations = options.get("strides", 1), options.get("dilations", 1)
    return functional.max_pool2d(x, kernel_shape, strides, _padding(options), dilations, bool(ceil_mode))


def _average_pool(x: Tensor, kernel_shape: list[int], ceil_mode: int = 0, **options: Any) -> Tensor:
    strides, counts_padding = options.get("strides", 1), bool(options.get("count_include_pad"))
    return functional.avg_pool2d(x, kernel_shape, strides, _padding(options), bool(ceil_mode), counts_padding)


def _resize(x: Tensor, _: Any, scales: Any, sizes: Any = None, **options: Any) -> Tensor:
    mode = RESIZE_MODES.get((options.get("mode", b""), options.get("coordinate_transformation_mode", b"")))
    if mode is None:
        raise UsageError("the torch backend resizes only as PyTorch's own layers do: use another backend")
    if sizes is not None:
        return functional.interpolate(x, size=sizes.tolist()[2:], mode=mode)
    return functional.interpolate(x, scale_factor=scales.tolist()[2:], mode=mode)


def _slice(x: Tensor, starts: Tensor, ends: Tensor, axes: Any = None, steps: Any = None) -> Tensor:
    index = [slice(None)] * x.ndim
    for at, axis in enumerate(range(len(starts)) if axes is None else axes.tolist()):
        index[axis] = slice(int(starts[at]), int(ends[at]), None if steps is None else int(steps[at]))
    return x[tuple(index)]


def _split(x: Tensor, split: Any = None, *, num_outputs: int, axis: int = 0) -> tuple[Tensor, ...]:
    return tuple(x.chunk(num_outputs, axis) if split is None else x.split(_integers(split), axis))


def _unsqueeze(x: Tensor, axes: Any) -> Tensor:
    rank = x.ndim + len(axes)
    for axis in sorted(axis % rank for axis in _integers(axes)):
        x = x.unsqueeze(axis)
    return x


def _reshape(x: Tensor, shape: Tensor, allowzero: int = 0) -> Tensor:
    return x.reshape([size if size or allowzero else x.shape[at] for at, size in enumerate(shape.tolist())])


def _filled(shape: Tensor, value: TensorProto) -> Tensor:
    return torch.tensor(numpy_helper.to_array(value)).reshape(()).expand(shape.tolist())


def _integers(values: Any) -> list[int]:
    """An operand that older opsets give as an attribute."""
    return values.tolist() if isinstance(values, Tensor) else values


OPERATORS: dict[str, Callable[..., Any]] = {
    "Add": torch.add,
    "AveragePool": _average_pool,
    "Cast": lambda x, to, **_: x.to(DTYPES[to]),
    "Clip": lambda x, low, high: x.clamp(float(low), float(high)),
    "Concat": lambda *parts, axis: torch.cat(parts, axis),
    "ConstantOfShape": _filled,
    "Conv": _conv,
    "Div": lambda a, b: torch.div(a, b, rounding_mode=None if a.is_floating_point() else "trunc"),
    "Equal": torch.eq,
    "Erf": torch.erf,
    "Expand": lambda x, shape: x.expand(torch.broadcast_shapes(x.shape, shape.tolist())),
    "Gather": lambda x, indices, axis=0: x[(slice(None),) * (axis % x.ndim) + (indices,)],
    "HardSigmoid": lambda x, alpha=0.2, beta=0.5: (x * alpha + beta).clamp_(0, 1),
    "Identity": lambda x: x,
    "LeakyRelu": lambda x, alpha=0.01: functional.leaky_relu(x, alpha),
    "MatMul": torch.matmul,
    "MaxPool": _max_pool,
    "Mul": torch.mul,
    "Pow": torch.pow,
    "Range": lambda start, end, step: torch.arange(start.item(), end.item(), step.item(), dtype=start.dtype),
    "ReduceMean": lambda x, axes, keepdims=1, **_: x.mean(_integers(axes), bool(keepdims)),
    "Relu": torch.relu,
    "Reshape": _reshape,
    "Resize": _resize,
    "Shape": lambda x, start=0, end=None: torch.tensor(x.shape[start:end]),
    "Sigmoid": torch.sigmoid,
    "Silu": functional.silu,
    "Slice": _slice,
    "Softmax": lambda x, axis=-1: x.softmax(axis),
    "Split": _split,
    "Sqrt": torch.sqrt,
    "Sub": torch.sub,
    "Transpose": lambda x, perm: x.permute(perm),
    "Unsqueeze": _unsqueeze,
    "Where": torch.where,
}
# The operators whose operands must share a device.
MIXING = {"Add", "Concat", "Div", "MatMul", "Mul", "Pow", "Sub", "Where"}
