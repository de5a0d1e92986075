"""Has TensorRT turn an ONNX model into a plan, which is its word for the bytes of an engine."""

from __future__ import annotations

from pathlib import Path
from typing import Any, Callable, Sequence

import onnx

from sar_detect.engines.variants import decoding_inputs, variant
from sar_detect.errors import SarError
from sar_detect.files import write_atomically
from sar_detect.runtime.backends.tensorrt.versions import Profile, TensorRT


def make_plan(
    tensorrt: TensorRT,
    model: onnx.ModelProto,
    precision: str,
    profiles: Sequence[Profile],
    workspace_bytes: int,
    timing_cache: Path,
    report: Callable[[str], None],
) -> bytes:
    model = variant(
        model, precision, takes_uint8=tensorrt.takes_uint8, strongly_typed=tensorrt.strongly_typed
    )
    builder = _builder(tensorrt)
    network = tensorrt.create_network(builder)
    parser = tensorrt.trt.OnnxParser(network, tensorrt.logger)
    if not parser.parse(model.SerializeToString()):
        reasons = "; ".join(str(parser.get_error(index)) for index in range(parser.num_errors))
        raise SarError(
            f"TensorRT {tensorrt.version} cannot read the model. Export it with opset 13 and without NMS, "
            f"as `sar-detect export` does. TensorRT said: {reasons}"
        )

    config = builder.create_builder_config()
    tensorrt.limit_workspace(config, workspace_bytes)
    tensorrt.set_precision(config, precision, decoding_layers(network, decoding_inputs(model.graph)))
    tensorrt.report_phases(config, report)
    for shapes in profiles:
        profile = builder.create_optimization_profile()
        profile.set_shape(model.graph.input[0].name, *shapes)
        config.add_optimization_profile(profile)
    timings = _load_timings(config, timing_cache)

    # A layer may have no kernel but a library's, so they come back if need be, the largest last.
    for left_out in dict.fromkeys([tensorrt.libraries, tensorrt.libraries[:1], ()]):
        for library in tensorrt.libraries:
            tensorrt.allow_library(config, library, library not in left_out)
        tensorrt.take_errors()  # a stale timing cache leaves some that explain nothing below
        plan = builder.build_serialized_network(network, config)
        if plan is not None:
            break
    if plan is None:
        raise SarError(
            f"TensorRT {tensorrt.version} could not build the engine. If memory ran short, close the desktop "
            f"and other programs. TensorRT said: {tensorrt.take_errors()}"
        )
    if timings is not None:
        write_atomically(timing_cache, bytes(timings.serialize()))
    return bytes(plan)


def decoding_layers(network: Any, logits: set[str]) -> list[Any]:
    """The layers that compute floats from these tensors. In fp16, pixel 1025.5 does not exist."""
    layers, decoded = [], set(logits)
    for layer in map(network.get_layer, range(network.num_layers)):
        inputs = [layer.get_input(index) for index in range(layer.num_inputs)]
        outputs = [layer.get_output(index) for index in range(layer.num_outputs)]
        reads_logits = any(tensor is not None and tensor.name in decoded for tensor in inputs)
        if reads_logits and all(tensor.dtype.name == "FLOAT" for tensor in outputs):
            layers.append(layer)
            decoded.update(tensor.name for tensor in outputs)
    if logits and not layers:
        raise SarError("its box decoding cannot be found, to keep it in fp32: use `sar-detect export`")
    return layers


def _builder(tensorrt: TensorRT) -> Any:
    try:
        return tensorrt.trt.Builder(tensorrt.logger)
    except TypeError as error:  # how the bindings report a null builder
        raise SarError(
            f"TensorRT {tensorrt.version} cannot start. It may not suit this GPU or driver: "
            f"run `sar-detect doctor`. TensorRT said: {tensorrt.take_errors()}"
        ) from error


def _load_timings(config: Any, path: Path) -> Any:
    """The kernel timings of earlier builds, which save most of the time. A damaged file is started afresh."""
    for saved in (path.read_bytes() if path.exists() else b"", b""):
        timings = config.create_timing_cache(saved)
        if timings is not None and config.set_timing_cache(timings, False):
            return timings
    return None
