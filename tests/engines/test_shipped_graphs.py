"""Every graph that we ship or export, in fp16 and int8, before NVIDIA's builder and the oldest runtimes."""

import os
import subprocess
from collections import defaultdict

import numpy as np
import onnx
import onnxruntime
import pytest

from sar_detect.bench.random_networks import SIZES, write_random_network
from sar_detect.engines.check import drawn_pictures
from sar_detect.engines.plan import decoding_layers, make_plan
from sar_detect.engines.profiles import profiles_for
from sar_detect.engines.variants import decoding_inputs, fp32_original, variant
from sar_detect.errors import SarError
from sar_detect.models.bundle import BUNDLED
from sar_detect.models.graphs import fold_constants, load_model
from sar_detect.models.int8 import int8_form
from sar_detect.models.quantization import Calibration, quantize
from sar_detect.runtime.backends.tensorrt.versions import TensorRT
from tests.engines.doubles.parser_rules import refusals
from tests.engines.graphs import decoding_model
from tests.runtime.backend_contract import random_model

EXPORTED = ["yolo-n", "imported-p6", "mobilenetv4_conv_small", "resnet18"]
# The benchmark's larger networks take most of a minute, and so are left to .ci/tensorrt-evidence.
BENCHED = [f"bench-{size}" for size in (SIZES if "EVIDENCE_PYTHON" in os.environ else SIZES[:1])]
GRAPHS = [*sorted(path.stem for path in BUNDLED.glob("*.onnx")), *EXPORTED, *BENCHED]
pytestmark = pytest.mark.filterwarnings("ignore:.*Timing cache operations are no-ops")
RUN_ONCE = """
import sys, numpy, onnxruntime
assert onnxruntime.__version__.startswith("1.11."), onnxruntime.__version__
session = onnxruntime.InferenceSession(sys.stdin.buffer.read(), providers=["CPUExecutionProvider"])
shape = [a if isinstance(a, int) else b for a, b in zip(session.get_inputs()[0].shape, (2, 64, 128, 3))]
outputs = session.run(None, {"images": numpy.full(shape, 99, numpy.uint8)})
assert all(numpy.isfinite(output).all() for output in outputs)
"""


def export(name, path):
    torch = pytest.importorskip("torch")
    from sar_detect.export.checkpoints import export_checkpoint
    from sar_detect.export.onnx_model import export_network
    from sar_detect.networks.detector import Network
    from tests.export.networks import ANCHORS_WH, save_as_yolov5, settled, spec_of, yolo_with_classes

    torch.manual_seed(0)
    if name == "imported-p6":
        checkpoint = save_as_yolov5(yolo_with_classes(2, p6=True), ["car", "person"], path.with_suffix(".pt"))
        export_checkpoint(checkpoint, path)
    else:
        architecture = {"yolo": "n"} if name == "yolo-n" else {"backbone": name}
        network = settled(Network(architecture, [ANCHORS_WH] * (3 if "yolo" in architecture else 1)))
        export_network(network, spec_of(network), path)


def quantized(model):
    fold_constants(model)
    return quantize(model, Calibration(defaultdict(lambda: 8.0)))


@pytest.fixture(scope="module", params=GRAPHS)
def forms(request, tmp_path_factory):
    """One graph's float and int8 models."""
    name, path = request.param, tmp_path_factory.mktemp("graph") / "model.onnx"
    if name in EXPORTED:
        export(name, path)
    elif name.startswith("bench-"):
        write_random_network(name[-1], np.random.default_rng(0).integers(0, 256, (64, 64, 3), np.uint8), path)
    else:
        path = BUNDLED / f"{name}.onnx"
    int8 = int8_form(path)
    return {"fp16": load_model(path), "int8": load_model(int8) if int8 else quantized(load_model(path))}


@pytest.fixture(scope="module")
def rtx():
    """TensorRT-RTX has the parser and builder of TensorRT 11's kind, and needs no GPU to build."""
    return TensorRT(pytest.importorskip("tensorrt_rtx"))


def build(rtx, model, precision, tmp_path):
    phases = []
    workspace = 900 << 20  # what a board with 4 GB gets
    plan = make_plan(
        rtx, model, precision, profiles_for(model), workspace, tmp_path / "timings", phases.append
    )
    assert phases
    return plan


@pytest.mark.parametrize("precision", ["fp16", "int8"])
class TestEveryGraph:
    def test_nvidias_builder_builds_it(self, rtx, forms, precision, tmp_path):
        weights = sum(np.prod(tensor.dims) for tensor in forms["fp16"].graph.initializer)
        assert len(build(rtx, forms[precision], precision, tmp_path)) > weights / 2

    def test_tensorrt_8_takes_its_variant(self, forms, precision):
        for generation, takes_uint8 in [("8.2", False), ("8.5", True)]:
            model = variant(forms[precision], precision, takes_uint8=takes_uint8, strongly_typed=False)
            assert list(refusals(model, generation)) == []
        assert (model.ir_version, model.opset_import[0].version) == (7, 13)

    def test_onnx_runtime_1_11_runs_it(self, python_3_8, forms, precision):
        subprocess.run([python_3_8, "-c", RUN_ONCE], input=forms[precision].SerializeToString(), check=True)


def test_the_rules_of_8_2_refuse_a_model_as_it_is_stored(tmp_path):
    reasons = " ".join(refusals(load_model(random_model(tmp_path / "model.onnx")), "8.2"))
    assert "UINT8" in reasons
    assert "must be an initializer" in reasons


@pytest.mark.parametrize(("name", "failure"), [("expert", "numScales"), ("scout", "depthwise")])
def test_the_int8_forms_that_tensorrt_8_cannot_build_are_cured_at_no_loss(name, failure):
    stored = load_model(int8_form(BUNDLED / f"{name}.onnx"))
    assert failure in " ".join(refusals(stored, "8.5"))
    cured = variant(stored, "int8", takes_uint8=True, strongly_typed=False)
    options, pixels = onnxruntime.SessionOptions(), drawn_pictures()[0][None, :256, :256]
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    exact, before, after = (
        onnxruntime.InferenceSession(model.SerializeToString(), options).run(None, {"images": pixels})[0]
        for model in (fp32_original(stored), stored, cured)
    )
    assert np.abs(after - exact).mean() <= 1.02 * np.abs(before - exact).mean()


def test_the_bundled_engines_buffers_are_small_even_where_pixels_go_up_as_floats():
    pixels = sum(
        max(np.prod(profile.largest) for profile in profiles_for(load_model(path)))
        for path in BUNDLED.glob("*.onnx")
    )
    assert pixels * 4 * 4 < 200e6  # two lanes, each on the host and on the device


def test_a_strongly_typed_engine_really_has_fp16_weights(rtx, tmp_path):
    model = load_model(random_model(tmp_path / "model.onnx"))
    graph = variant(model, "fp16", takes_uint8=True, strongly_typed=True).graph
    assert {t.data_type for t in graph.initializer if t.name != "double"} == {onnx.TensorProto.FLOAT16}
    assert [node.op_type for node in graph.node].count("Cast") == 1


def test_the_decoding_is_found_in_a_real_network(rtx, tmp_path):
    model = load_model(decoding_model(tmp_path / "model.onnx", 1, 64))
    network = rtx.create_network(rtx.trt.Builder(rtx.logger))
    parser = rtx.trt.OnnxParser(network, rtx.logger)
    assert parser.parse(model.SerializeToString())
    layers = decoding_layers(network, decoding_inputs(model.graph))
    assert {"shares", "centre", "end", "output0"} <= {layer.get_output(0).name for layer in layers}
    assert "CONVOLUTION" not in {layer.type.name for layer in layers}
    assert build(rtx, model, "fp16", tmp_path)


def test_an_export_in_fp16_with_its_nodes_out_of_order_builds(rtx, tmp_path):
    model = load_model(decoding_model(tmp_path / "model.onnx", 1, 64))
    half = variant(model, "fp16", takes_uint8=True, strongly_typed=True)
    half.graph.node.append(half.graph.node.pop(0))
    assert build(rtx, half, "fp16", tmp_path)
    assert onnx.TensorProto.FLOAT16 not in {
        tensor.data_type for tensor in fp32_original(half).graph.initializer
    }


def test_the_real_parser_gives_its_reason(rtx, tmp_path):
    model = load_model(random_model(tmp_path / "model.onnx"))
    next(node for node in model.graph.node if node.op_type == "Relu").op_type = "Unheard"
    with pytest.raises(SarError, match="Unheard"):
        build(rtx, model, "fp32", tmp_path)


def test_an_int8_model_is_checked_against_its_float_original(tmp_path):
    model = load_model(random_model(tmp_path / "model.onnx"))
    restored, original = fp32_original(quantized(model)).graph, fp32_original(model).graph
    weights = [sorted(tensor.raw_data for tensor in graph.initializer) for graph in (restored, original)]
    assert weights[0] == weights[1]
    kinds = [
        [node.op_type for node in graph.node if node.op_type != "Identity"] for graph in (restored, original)
    ]
    assert kinds[0] == kinds[1]
