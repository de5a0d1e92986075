"""Exports a checkpoint file of either kind."""

from __future__ import annotations

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Sequence

from sar_detect.errors import UsageError
from sar_detect.export.onnx_model import export_network
from sar_detect.export.yolov5 import load_yolov5
from sar_detect.models.spec import ModelSpec, Sensor
from sar_detect.networks.checkpoint import load_checkpoint


@dataclass(frozen=True)
class Export:
    spec: ModelSpec
    classes: list[str]
    largest_error: float  # in any logit, against PyTorch


def export_checkpoint(
    checkpoint: Path, out: Path, classes: Sequence[str] = (), sensor: Sensor | None = None
) -> Export:
    """Write our `.safetensors` checkpoint, or a YOLOv5 `.pt` file, as an ONNX model with fp32 weights.

    `classes` are the names or numbers of the people among a YOLOv5 file's, where their names do not show it.
    `sensor` is what such a file was trained on, if that was not colour.
    """
    if checkpoint.is_dir():
        raise UsageError(
            f"{checkpoint} is a folder: name a checkpoint. --engine takes a trained folder as it is"
        )
    if not checkpoint.is_file():
        raise UsageError(f"{checkpoint}: no such file")
    if checkpoint.suffix.lower() == ".safetensors":
        if classes:
            raise UsageError(f"{checkpoint} has only one class: leave out --class")
        network, spec = load_checkpoint(checkpoint)
        if sensor not in (None, spec.sensor):
            raise UsageError(f"{checkpoint} was trained for {spec.sensor} pictures: leave out --sensor")
        return Export(spec, ["person"], export_network(network, spec, out, fp16_weights=False))
    if checkpoint.suffix.lower() in (".pt", ".pth"):
        layers, spec, names = load_yolov5(checkpoint, classes)
        spec = replace(spec, sensor=sensor or "colour")
        return Export(spec, names, export_network(layers, spec, out, fp16_weights=False))
    raise UsageError(f"{checkpoint} is neither a .safetensors checkpoint of sar-train nor a YOLOv5 .pt file")
