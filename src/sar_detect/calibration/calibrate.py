"""Calibration from start to finish."""

from __future__ import annotations

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Sequence

import numpy as np
import onnx
from onnx import version_converter
from tqdm import tqdm

from sar_detect.calibration.probe import activations
from sar_detect.calibration.ranges import Magnitudes
from sar_detect.calibration.samples import Samples, collect_samples
from sar_detect.calibration.sensitivity import sensitive_layers
from sar_detect.detector import Detector
from sar_detect.errors import UsageError
from sar_detect.models.bundle import BUNDLED
from sar_detect.models.graphs import OPSET, fold_constants, load_model, note_classes, spec_in
from sar_detect.models.quantization import Calibration, quantizable_layers, quantize, scale_groups

# These bound the time for a model whose input is fixed at a large size.
RANGE_PIXELS = 16_000_000
TRIAL_PIXELS = 2_000_000
LEAST_WINDOWS = 8


@dataclass(frozen=True)
class Calibrated:
    model: onnx.ModelProto  # with Q/DQ pairs
    calibration: Calibration
    samples: Samples
    layers: int


def calibrate(
    path: Path, photos: Sequence[Path], scout: Path | None = None, classes: Sequence[str] = ()
) -> Calibrated:
    """Make the int8 form of a float ONNX model, from photos in some of which it finds people.

    An expert finds them many times sooner with a `scout`.
    """
    model = _float_model(path)
    note_classes(model, classes)
    if not photos:
        raise UsageError("there are no photos to calibrate on")
    with Detector([path, scout] if scout else path, tta=False, classes=classes) as detector:
        samples = collect_samples(detector, photos)

    windows = _within(samples.people, RANGE_PIXELS // 2) + _within(samples.ground, RANGE_PIXELS // 2)
    calibration = _measure(model, windows)
    work = _multiplications(model, windows[0])
    float_layers = sensitive_layers(model, calibration, work, _within(samples.people, TRIAL_PIXELS))
    calibration = replace(calibration, float_layers=float_layers)
    return Calibrated(quantize(model, calibration), calibration, samples, len(work))


def calibrate_cascade(models: Sequence[Path], photos: Sequence[Path]) -> dict[Path, Calibrated]:
    """Each of the models but the bundled ones, which are calibrated already."""
    roles = {model: getattr(spec_in(model), "role", None) for model in models}
    scout = next((model for model in models if roles[model] == "scout"), None)
    own = [model for model in models if model.parent != BUNDLED]
    if not own:
        raise UsageError("these are the bundled models, which are calibrated already")
    return {each: calibrate(each, photos, None if roles[each] in (None, "scout") else scout) for each in own}


def _float_model(path: Path) -> onnx.ModelProto:
    model = load_model(path)
    if any(node.op_type.endswith("Linear") or "Integer" in node.op_type for node in model.graph.node):
        raise UsageError(f"{path} is int8 already: give the float model from which it was made")
    fold_constants(model)
    if any(tensor.data_type == onnx.TensorProto.FLOAT16 for tensor in model.graph.initializer):
        raise UsageError(f"{path} computes in fp16: export it again in fp32, without `half`")
    if not quantizable_layers(model.graph):
        raise UsageError(f"{path} has no convolutions to quantize")
    if any(not entry.domain and entry.version < OPSET for entry in model.opset_import):
        model = version_converter.convert_version(model, OPSET)  # the first with a scale for each channel
        fold_constants(model)
    return model


def _within(windows: list[np.ndarray], pixels: int) -> list[np.ndarray]:
    count = min(max(pixels // windows[0][..., 0].size, LEAST_WINDOWS), len(windows))
    return [windows[index] for index in np.linspace(0, len(windows) - 1, count).astype(int)]


def _measure(model: onnx.ModelProto, windows: Sequence[np.ndarray]) -> Calibration:
    magnitudes = {name: Magnitudes() for name in sorted(set().union(*scale_groups(model.graph)))}
    inputs = {name: layer.input[0] for name, layer in quantizable_layers(model.graph).items()}
    means: dict[str, list[np.ndarray]] = {name: [] for name in inputs.values()}
    passes = activations(model, sorted({*magnitudes, *means}), windows)
    for tensors in tqdm(passes, "Measuring ranges", len(windows), leave=False, disable=None):
        for name, histogram in magnitudes.items():
            histogram.add(tensors[name])
        for name, series in means.items():
            series.append(tensors[name][0].reshape(tensors[name].shape[1], -1).mean(1))
    return Calibration(
        limits={name: float(f"{histogram.limit():.4g}") for name, histogram in magnitudes.items()},
        input_means={
            layer: [float(f"{mean:.3g}") for mean in np.mean(means[name], 0)]
            for layer, name in inputs.items()
        },
    )


def _multiplications(model: onnx.ModelProto, window: np.ndarray) -> dict[str, int]:
    layers = quantizable_layers(model.graph)
    fan_in = {tensor.name: int(np.prod(tensor.dims[1:])) for tensor in model.graph.initializer}
    (outputs,) = activations(model, list(layers), [window])
    return {name: outputs[name].size * fan_in[layer.input[1]] for name, layer in layers.items()}
