"""What TensorRT's ONNX parser refuses, from `docs/operators.md` and the importers of onnx/onnx-tensorrt."""

import re

from onnx import TensorProto, helper, numpy_helper

MAX_OPSET = {"8.2": 13, "8.5": 17, "10": 20, "11": 24}

# The operators of the parser's table for opset 13 that a detector might use. The table has no HardSwish,
# Mod, NonZero, GridSample, Reciprocal or QLinearConv.
OPERATORS_8_2 = re.findall(
    r"\w+",
    """Add AveragePool BatchNormalization Cast Clip Concat Constant ConstantOfShape Conv DequantizeLinear Div
    Equal Erf Exp Expand Flatten Floor Gather GlobalAveragePool HardSigmoid Identity LeakyRelu MatMul MaxPool
    Mul Pad Pow QuantizeLinear Range ReduceMax ReduceMean Relu Reshape Resize Shape Sigmoid Slice Softmax
    Split Sqrt Squeeze Sub Transpose Unsqueeze Where""",
)
TYPES_8_2 = {getattr(TensorProto, name) for name in ("FLOAT", "FLOAT16", "INT8", "INT32", "INT64", "BOOL")}


def refusals(model, generation):
    graph = model.graph
    constants = {tensor.name: tensor for tensor in graph.initializer}
    makers = {name: node.op_type for node in graph.node for name in node.output}
    bytes_in = {i.name for i in graph.input if i.type.tensor_type.elem_type == TensorProto.UINT8}
    if max(opset.version for opset in model.opset_import if not opset.domain) > MAX_OPSET[generation]:
        yield "the opset is too new"
    if generation == "8.2":
        types = {end.type.tensor_type.elem_type for end in (*graph.input, *graph.output)}
        types |= {tensor.data_type for tensor in graph.initializer}
        types |= {helper.get_node_attr_value(n, "to") for n in graph.node if n.op_type == "Cast"}
        yield from (f"Unsupported ONNX data type: {TensorProto.DataType.Name(t)}" for t in types - TYPES_8_2)
        yield from (f"Plugin not found: {kind}" for kind in set(makers.values()).difference(OPERATORS_8_2))

    for node in graph.node:
        if bytes_in.intersection(node.input) and node.op_type != "Cast":
            yield f"{node.name}: uint8 must go straight into a Cast"
        if node.op_type == "Conv" and generation.startswith("8"):
            kernel, *bias = node.input[1:]
            if kernel not in constants and makers.get(kernel) != "DequantizeLinear":
                yield f"{node.name}: the weights must be an initializer"
            if bias and bias[0] not in constants:
                yield f"{node.name}: the bias must be an initializer"
        if node.op_type == "Resize" and generation == "8.2":
            modes = {attribute.s for attribute in node.attribute if attribute.name == "mode"}
            if modes - {b"nearest", b"linear"} or (len(node.input) == 3 and node.input[2] not in constants):
                yield f"{node.name}: only nearest and linear, with constant scales"
        if node.op_type in ("QuantizeLinear", "DequantizeLinear"):
            yield from _quantizer_refusals(node, constants, generation)
    if generation.startswith("8"):
        yield from _int8_failures(graph, constants, makers)


def _int8_failures(graph, constants, makers):
    """What NVIDIA's tracker reports of the builder, in its numbers 4008, 3385 and 4060."""
    readers = [name for node in graph.node for name in node.input]
    for node in graph.node:
        is_int8 = bool(node.input) and makers.get(node.input[0]) == "DequantizeLinear"
        if is_int8 and node.op_type == "MaxPool" and readers.count(node.output[0]) > 1:
            yield f"{node.name}: Assertion numScales == mGlobRefs.scale.count() failed"
        if node.op_type == "Conv" and makers.get(node.input[1]) == "DequantizeLinear":
            groups = max(
                (attribute.i for attribute in node.attribute if attribute.name == "group"), default=1
            )
            scales = next(each.input[1] for each in graph.node if each.output[0] == node.input[1])
            if 1 < groups == constants[scales].dims[0]:
                yield f"{node.name}: Could not find any implementation for an int8 depthwise convolution"


def _quantizer_refusals(node, constants, generation):
    if len(node.input) != 3 or not all(name in constants for name in node.input[1:]):
        yield f"{node.name}: needs a constant scale and zero point"
        return
    scale, zero = (numpy_helper.to_array(constants[name]) for name in node.input[1:])
    if zero.dtype != "int8" or zero.any() or not (scale.astype("float16") > 0).all():
        yield f"{node.name}: only symmetric int8 with positive scales"
    if scale.size > 1 and [attribute.i for attribute in node.attribute if attribute.name == "axis"] != [0]:
        yield f"{node.name}: scales for each channel only on axis 0"
    if node.op_type == "DequantizeLinear" and node.input[0] in constants and generation.startswith("8"):
        yield f"{node.name}: weights must be floats behind a Quantize"
