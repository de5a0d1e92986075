import contextlib
import json
import os
import subprocess
import zipfile
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
from PIL import Image

pytest.importorskip("torch")
pytest.importorskip("timm")

import torch

from sar_detect import Detector
from sar_detect.cli.main import sar_detect
from sar_detect.errors import UsageError
from sar_detect.export.checkpoints import export_checkpoint
from sar_detect.export.onnx_model import export_network
from sar_detect.export.yolov5 import load_yolov5
from sar_detect.networks.checkpoint import save_checkpoint
from sar_detect.networks.detector import Network
from tests.export.networks import ANCHORS_WH, save_as_yolov5, settled, spec_of, yolo_with_classes

NAMES = ["car", "Pedestrian", "dog", "people"]


@pytest.fixture(scope="module")
def network():
    return yolo_with_classes(len(NAMES))


@pytest.fixture(scope="module")
def checkpoint(network, tmp_path_factory):
    return save_as_yolov5(network, NAMES, tmp_path_factory.mktemp("weights") / "best.pt")


@pytest.mark.parametrize(
    ("p6", "names", "options"),
    [
        (False, NAMES, {}),
        (True, dict(enumerate(NAMES)), {"key": "ema", "model": "stale", "best_fitness": np.array([0.4])}),
        (False, NAMES, {"fused": True, "opt": {"data": Path("heridal.yaml")}}),
    ],
    ids=["v6", "v7 P6 while training", "fused"],
)
def test_a_yolov5_file_keeps_its_boxes_and_person_classes(p6, names, options, tmp_path):
    network = yolo_with_classes(len(names), p6)
    export = export_checkpoint(
        save_as_yolov5(network, names, tmp_path / "a.pt", **options), tmp_path / "a.onnx"
    )
    assert export.classes == ["Pedestrian", "people"]
    assert export.spec.strides == network[0].strides
    assert export.spec.anchors_wh == (ANCHORS_WH,) * (3 + p6)

    pictures = np.random.default_rng(0).integers(0, 256, (2, 64, 128, 3), np.uint8)
    outputs = onnxruntime.InferenceSession(tmp_path / "a.onnx").run(None, {"images": pictures})
    for got, raw in zip(outputs, network(torch.tensor(pictures).permute(0, 3, 1, 2) / 255)):
        wanted = raw.detach().unflatten(1, (3, -1))[:, :, [0, 1, 2, 3, 4, 6, 8]].flatten(1, 2)
        np.testing.assert_allclose(got, wanted, atol=2e-3)


def test_classes_can_be_chosen_by_name_or_number(checkpoint):
    assert load_yolov5(checkpoint, ["DOG", "0", "car"])[2] == ["car", "dog"]
    with pytest.raises(UsageError, match=r"best\.pt: there is no class 'cat'.*: 0 car, "):
        load_yolov5(checkpoint, ["cat"])


def test_a_model_that_knows_no_people_or_is_no_detector_is_refused(network, tmp_path):
    with pytest.raises(UsageError, match="--class"):
        load_yolov5(save_as_yolov5(network, ["car", "bus", "dog", "cat"], tmp_path / "a.pt"))
    with pytest.raises(UsageError, match="Segment"):
        load_yolov5(save_as_yolov5(network, NAMES, tmp_path / "a.pt", head="Segment"))


class Call:
    def __init__(self, function, *arguments):
        self.call = (function, arguments)

    def __reduce__(self):
        return self.call


@pytest.mark.parametrize("function", [os.mkdir, os.makedirs, subprocess.getoutput, exec, eval])
def test_no_code_in_a_checkpoint_runs(function, network, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    code = "open('ran', 'w').close()"
    argument = {subprocess.getoutput: "mkdir ran", exec: code, eval: code}.get(function, "ran")
    path = save_as_yolov5(network, NAMES, tmp_path / "a.pt", extra=Call(function, argument))
    with contextlib.suppress(UsageError):
        load_yolov5(path)
    assert not Path("ran").exists()


@pytest.mark.parametrize(
    ("write", "message"),
    [
        (lambda path, whole: path.write_bytes(whole[: len(whole) // 2]), "ends early"),
        (lambda path, whole: path.write_bytes(b""), "not a PyTorch checkpoint"),
        (lambda path, whole: zipfile.ZipFile(path, "w").close(), "cannot be read"),
        (lambda path, whole: torch.save({"weight": torch.ones(3)}, path), "YOLOv5"),
        (lambda path, whole: torch.save([1, 2], path), "YOLOv5"),
        (lambda path, whole: None, "no such file"),
    ],
)
def test_a_bad_file_is_named_and_nothing_is_written(write, message, checkpoint, tmp_path, capsys):
    write(tmp_path / "bad.pt", checkpoint.read_bytes())
    assert sar_detect(["export", str(tmp_path / "bad.pt"), "--out", str(tmp_path / "out.onnx")]) == 2
    error = capsys.readouterr().err
    assert "bad.pt" in error and message in error
    assert not (tmp_path / "out.onnx").exists()


def test_the_command_exports_our_checkpoint_and_replaces_nothing_unasked(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    network = settled(Network({"backbone": "mobilenetv4_conv_small", "width": 16}, [ANCHORS_WH]))
    save_checkpoint(network, spec_of(network), Path("my scout.safetensors"))
    assert sar_detect(["export", "my scout.safetensors"]) == 0
    assert [output.name for output in onnx.load("my scout.onnx").graph.output] == ["p3"]

    Path("my scout.onnx").write_text("mine")
    assert sar_detect(["export", "my scout.safetensors"]) == 2
    assert sar_detect(["export", "my scout.safetensors", "--out", "my scout.safetensors"]) == 2
    assert Path("my scout.onnx").read_text() == "mine"
    assert sar_detect(["export", "my scout.safetensors", "--out", "my scout.onnx"]) == 0


@pytest.fixture(scope="module")
def stock(shared, tmp_path_factory):
    path = tmp_path_factory.mktemp("stock") / "stock.onnx"
    return path, export_checkpoint(shared / "foreign" / "yolov5n.pt", path).spec


def test_a_yolov5_file_may_be_declared_thermal(shared, tmp_path):
    checkpoint, out = shared / "foreign" / "yolov5n.pt", tmp_path / "thermal.onnx"
    assert sar_detect(["export", str(checkpoint), "--sensor", "thermal", "--out", str(out)]) == 0
    with Detector(out, backend="onnxruntime") as detector:
        assert detector.first_sensor == "thermal" and not detector.models[0].takes_heat


def test_the_stock_yolov5n_gives_its_recorded_rows(stock, shared):
    path, spec = stock
    tile = np.asarray(Image.open(shared / "foreign" / "tile.png").convert("RGB"))
    outputs = onnxruntime.InferenceSession(path).run(None, {"images": np.stack([tile[::-1], tile])})
    levels = []
    for raw, stride, anchors in zip(outputs, spec.strides, spec.anchors_wh):
        rows = 1 / (1 + np.exp(-raw[1].reshape(3, 6, *raw.shape[2:]).transpose(0, 2, 3, 1)))
        cells = np.stack(np.indices(raw.shape[2:])[::-1], -1)
        rows[..., :2] = (rows[..., :2] * 2 - 0.5 + cells) * stride
        rows[..., 2:4] = (rows[..., 2:4] * 2) ** 2 * np.reshape(anchors, (3, 1, 1, 2))
        levels.append(rows.reshape(-1, 6))
    rows = np.concatenate(levels)
    for expected in json.loads((shared / "foreign" / "tile.expected.json").read_text()):
        assert rows[expected["row"], :4] == pytest.approx(expected["xywh"], abs=2e-3)
        assert rows[expected["row"], 4:] == pytest.approx(
            [expected["objectness"], expected["person"]], abs=2e-5
        )


def test_our_size_n_is_the_stock_network_layer_for_layer(stock, tmp_path):
    ours = yolo_with_classes(1)
    export_network(ours, stock[1], tmp_path / "ours.onnx", fp16_weights=False)

    def outline(path):
        graph = onnx.load(path).graph
        shapes = {tensor.name: list(tensor.dims) for tensor in graph.initializer}
        shapes.update((node.output[0], position) for position, node in enumerate(graph.node))
        return [
            (node.op_type, list(node.attribute), list(map(shapes.get, node.input))) for node in graph.node
        ]

    assert outline(tmp_path / "ours.onnx") == outline(stock[0])
