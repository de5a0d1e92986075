"""Saves a network as one of our ONNX model files, and reads its weights back."""

from __future__ import annotations

import copy
from pathlib import Path

import cv2
import numpy as np
import onnx
import onnxruntime
import torch
from onnx import TensorProto, helper, numpy_helper
from torch import nn

from sar_detect.errors import SarError
from sar_detect.export.tracing import INPUT_NAME, GraphWriter
from sar_detect.models.graphs import IR_VERSION, OPSET, save_model
from sar_detect.models.spec import METADATA_KEY, SCORING_ROLES, ModelSpec

# The largest error in any logit, as a share of how far the logits vary over the test pictures.
FP32_TOLERANCE = 0.002
FP16_TOLERANCE = 0.05


def export_network(network: nn.Module, spec: ModelSpec, path: Path | str, fp16_weights: bool = True) -> float:
    """Write `path` if ONNX Runtime agrees with PyTorch on it, and return the largest error in any logit.

    The network takes float NCHW RGB from 0 to 1, returns one raw map for each stride, and is left as it is.
    `fp16_weights` halves the file; the arithmetic is fp32 either way.
    """
    network = copy.deepcopy(network).to("cpu", torch.float32).eval()
    only_scores, stride = spec.role in SCORING_ROLES, max(32, *spec.strides)
    pictures = _test_pictures((stride, stride) if only_scores else (6 * stride, 4 * stride))
    with torch.no_grad():
        expected = [raw.numpy() for raw in network(torch.from_numpy(pictures).permute(0, 3, 1, 2) / 255)]

    names = [f"p{stride.bit_length() - 1}" for stride in spec.strides]
    writer = GraphWriter(network, names, fp16_weights)

    def declared(name: str, kind: int, example: np.ndarray, free: list[str | int]) -> onnx.ValueInfoProto:
        return helper.make_tensor_value_info(
            name, kind, ["batch", *(example.shape[1:] if only_scores else free)]
        )

    images = declared(INPUT_NAME, TensorProto.UINT8, pictures, ["height", "width", 3])
    outputs = [
        declared(name, TensorProto.FLOAT, raw, [raw.shape[1], f"{name}_rows", f"{name}_columns"])
        for name, raw in zip(names, expected)
    ]
    graph = helper.make_graph(writer.nodes, "detector", [images], outputs, list(writer.initializers.values()))
    model = helper.make_model(
        graph,
        ir_version=IR_VERSION,
        opset_imports=[helper.make_opsetid("", OPSET)],
        producer_name="sar-detect",
    )
    helper.set_model_props(model, {METADATA_KEY: spec.to_json()})

    error = _check_parity(model, pictures, expected, FP16_TOLERANCE if fp16_weights else FP32_TOLERANCE)
    save_model(model, Path(path))
    return error


def read_weights(path: Path | str) -> dict[str, torch.Tensor]:
    """The convolutions of an exported file by their state_dict names, with batch norm folded in."""
    graph = onnx.load(path).graph
    weights = {
        tensor.name: torch.tensor(numpy_helper.to_array(tensor), dtype=torch.float32)
        for tensor in graph.initializer
        if tensor.name.endswith((".weight", ".bias"))
    }
    pixels = next(node.output[0] for node in graph.node if node.op_type == "Transpose")
    for node in graph.node:
        if node.op_type == "Conv" and node.input[0] == pixels:
            weights[node.input[1]] *= 255
    return weights


def _test_pictures(size_wh: tuple[int, int]) -> np.ndarray:
    """Three different pictures, from coarse blots to fine noise."""
    rng = np.random.default_rng(0)
    noise = (rng.integers(0, 256, (cells, cells, 3), np.uint8) for cells in (4, 16, 64))
    return np.stack([cv2.resize(cells, size_wh) for cells in noise])


def _check_parity(
    model: onnx.ModelProto, pictures: np.ndarray, expected: list[np.ndarray], tolerance: float
) -> float:
    if not all(np.isfinite(raw).all() for raw in expected):
        raise SarError("the network's outputs are not finite: its weights are damaged, or training diverged")
    session = onnxruntime.InferenceSession(model.SerializeToString(), providers=["CPUExecutionProvider"])
    outputs = session.run(None, {INPUT_NAME: pictures})
    error = float(np.max([np.abs(got - wanted).max() for got, wanted in zip(outputs, expected)]))
    spread = max(np.ptp(raw, axis=(0, 2, 3)).max() for raw in expected)
    if not error <= tolerance * spread + 1e-4:
        raise SarError(
            f"the exported model differs from PyTorch by {error:.3g} in logits that vary by {spread:.3g}, "
            "so it was not written"
        )
    return error
