"""Work on ONNX graphs that needs no PyTorch, and so also runs on the aircraft."""

from __future__ import annotations

import json
from pathlib import Path
from typing import Sequence

import numpy as np
import onnx
from google.protobuf.message import DecodeError
from onnx import helper, numpy_helper

from sar_detect.errors import UsageError
from sar_detect.files import write_atomically
from sar_detect.models.classes import CHOICE_KEY
from sar_detect.models.spec import ModelSpec

# The newest that TensorRT 8.2 and ONNX Runtime 1.8 read.
OPSET = 13
IR_VERSION = 7


def load_model(path: Path) -> onnx.ModelProto:
    if not path.is_file():
        raise UsageError(f"{path}: no such file")
    try:
        model = onnx.load(path, format="protobuf")
    except DecodeError:
        model = onnx.ModelProto()
    if not model.graph.output:
        raise UsageError(f"{path} is not an ONNX model, or it ends early")
    return model


def metadata_of(model: onnx.ModelProto) -> dict[str, str]:
    return {entry.key: entry.value for entry in model.metadata_props}


def spec_in(path: Path) -> ModelSpec | None:
    """None for another tool's model."""
    return ModelSpec.from_metadata(metadata_of(load_model(path)))


def note_classes(model: onnx.ModelProto, classes: Sequence[str]) -> None:
    """So that what is made of the model needs no --class."""
    if classes:
        helper.set_model_props(model, {**metadata_of(model), CHOICE_KEY: json.dumps(list(classes))})


def replace_nodes(graph: onnx.GraphProto, nodes: list[onnx.NodeProto]) -> None:
    del graph.node[:]
    graph.node.extend(nodes)


def softmax_outputs(graph: onnx.GraphProto) -> set[str]:
    """A convolution of these decodes boxes: it is how Ultralytics averages a softmax into a distance."""
    shares: set[str] = set()
    for node in graph.node:
        if node.op_type == "Softmax" or (node.op_type == "Transpose" and node.input[0] in shares):
            shares.update(node.output)
    return shares


def feeding_convolutions(graph: onnx.GraphProto) -> set[str]:
    """The tensors on which some convolution depends. The rest are a detector's logits and their decoding."""
    feeding: set[str] = set()
    for node in reversed(graph.node):
        if node.op_type == "Conv" or feeding.intersection(node.output):
            feeding.update(node.input)
    return feeding


def network_body(graph: onnx.GraphProto) -> set[str]:
    """The tensors from the pixels to the last convolutions' logits."""
    from_pixels = {graph.input[0].name}
    for node in graph.node:
        if node.op_type != "Shape" and from_pixels.intersection(node.input):
            from_pixels.update(node.output)
    from_softmax = softmax_outputs(graph)
    to_logits: set[str] = set()
    for node in reversed(graph.node):
        if (node.op_type == "Conv" and node.input[0] not in from_softmax) or to_logits & set(node.output):
            to_logits.update(node.input, node.output)
    return from_pixels & to_logits


def fold_constants(model: onnx.ModelProto) -> None:
    """Make initializers of Constant nodes, and of Casts and products of initializers, in place.

    Weights stored in fp16 or int8 become plain fp32 ones, which TensorRT 8 needs for a convolution.
    """
    graph = model.graph
    constants = {tensor.name: tensor for tensor in graph.initializer}
    kept = []
    for node in graph.node:
        if node.op_type == "Constant" and node.attribute[0].name == "value":
            values = numpy_helper.to_array(node.attribute[0].t)
        elif node.op_type in ("Cast", "Identity") and node.input[0] in constants:
            values = numpy_helper.to_array(constants[node.input[0]])
            if node.op_type == "Cast":
                values = values.astype(
                    helper.tensor_dtype_to_np_dtype(helper.get_node_attr_value(node, "to"))
                )
        elif node.op_type == "Mul" and all(name in constants for name in node.input):
            values = np.multiply(*(numpy_helper.to_array(constants[name]) for name in node.input))
        else:
            kept.append(node)
            continue
        constants[node.output[0]] = numpy_helper.from_array(values, node.output[0])

    replace_nodes(graph, kept)
    del graph.initializer[:]
    graph.initializer.extend(constants.values())
    drop_unused_initializers(graph)


def drop_unused_initializers(graph: onnx.GraphProto) -> None:
    if any(attribute.HasField("g") for node in graph.node for attribute in node.attribute):
        return  # the body of an If or a Loop may read any of them
    used = {name for node in graph.node for name in node.input}
    used.update(end.name for end in (*graph.input, *graph.output))
    for index in reversed(range(len(graph.initializer))):
        if graph.initializer[index].name not in used:
            del graph.initializer[index]


def save_model(model: onnx.ModelProto, path: Path) -> None:
    """Write the whole file or leave `path` as it was."""
    write_atomically(path, model.SerializeToString())
