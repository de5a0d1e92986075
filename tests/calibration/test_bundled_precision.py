"""The bundled models in low precision, on drawn pictures. benchmarks/precision.py gives AP50 on real ones."""

import os
import subprocess
import sys

import numpy as np
import pytest

from sar_detect.boxes import from_centres
from sar_detect.calibration.probe import raw_boxes
from sar_detect.calibration.sensitivity import score_error
from sar_detect.detections import Detections
from sar_detect.engines.check import drawn_pictures
from sar_detect.models import int8
from sar_detect.models.bundle import BUNDLED
from sar_detect.models.graphs import load_model
from sar_detect.runtime.backends import openvino_cache, openvino_int8
from sar_detect.runtime.backends.choice import open_backend
from sar_detect.runtime.model import Model
from sar_detect.runtime.scoring import cut_windows


@pytest.fixture(scope="module")
def picture():
    return np.ascontiguousarray(drawn_pictures()[0][:256, :384])


@pytest.mark.parametrize("name", sorted(path.name for path in BUNDLED.glob("*.onnx")))
@pytest.mark.parametrize(
    ("backend", "precision", "without_vnni", "most_error"),
    [
        ("torch", "fp16", False, 0.01),
        ("openvino", "fp32", False, 0.01),
        ("openvino", None, False, 0.1),
        ("openvino", "int8", False, 0.15),
        ("openvino", "int8", True, 0.2),
        ("onnxruntime", "int8", False, 0.2),
    ],
)
def test_boxes_and_scores_stay_near_fp32(
    name, backend, precision, without_vnni, most_error, picture, tmp_path, monkeypatch
):
    pytest.importorskip(f"sar_detect.runtime.backends.{backend.replace('torch', 'pytorch')}")
    if without_vnni:
        monkeypatch.setattr(openvino_int8, "int8_overflows", lambda: True)
    elif backend == "openvino" and openvino_int8.int8_overflows():
        pytest.skip("needs a CPU with VNNI")
    monkeypatch.setattr(openvino_cache, "user_cache_path", lambda _: tmp_path)
    monkeypatch.setattr(int8, "user_cache_path", lambda _: tmp_path)
    model, windows = Model(open_backend(BUNDLED / name, backend, precision)), [picture]
    if model.only_scores:
        places = np.array([(x, y) for x in range(64, 384, 64) for y in (64, 192)])  # every other has a person
        windows = list(cut_windows(picture, from_centres(places, 36), model.sizes.step, model.window_people))
    if model.sensor == "thermal":
        windows = [drawn_pictures("thermal")[0][:256, :384]]
    expected = raw_boxes(load_model(BUNDLED / name), windows, 0.05)
    got = list(model.find([window[None] for window in windows], windows[0].shape[1::-1], 0.01))
    assert [boxes.scores.max() > 0.5 for boxes in got] == [boxes.scores.max() > 0.5 for boxes in expected]
    assert expected[0].scores.max() > 0.25
    assert score_error(expected, [Detections(boxes.xyxy, boxes.scores) for boxes in got]) < most_error


@pytest.mark.skipif(not openvino_int8.is_x86(), reason="only x86 overflows")
@pytest.mark.parametrize("name", ["scout.onnx", "expert.onnx"])
def test_the_kernels_of_a_cpu_without_vnni_do_not_saturate(name, picture, tmp_path, monkeypatch):
    openvino = pytest.importorskip("sar_detect.runtime.backends.openvino")
    monkeypatch.setattr(int8, "user_cache_path", lambda _: tmp_path)
    monkeypatch.setattr(openvino_int8, "int8_overflows", lambda: True)
    model = int8.int8_form(BUNDLED / name)
    (expected,) = next(openvino.OpenVinoBackend(model, "fp32").infer([picture[None]]))
    np.save(tmp_path / "picture.npy", picture[None])
    script = """
import pathlib, sys, cv2, numpy as np
from sar_detect.runtime.backends.openvino import OpenVinoBackend
cv2.checkHardwareSupport = lambda feature: False
backend = OpenVinoBackend(pathlib.Path(sys.argv[1]), "fp32")  # the variable does not hide this CPU's bf16
np.save("logits.npy", next(backend.infer([np.load("picture.npy")]))[0])
"""
    old_cpu = {**os.environ, "ONEDNN_MAX_CPU_ISA": "AVX2", "PYTHONPATH": os.pathsep.join(sys.path)}
    subprocess.run([sys.executable, "-c", script, model], cwd=tmp_path, env=old_cpu, check=True)
    assert np.abs(np.load(tmp_path / "logits.npy") - expected).mean() < 0.02
