import argparse
import gc
import json
import subprocess
import sys
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from PIL import Image

from sar_detect import Detector, SarError, UsageError
from sar_detect.cli.detector_options import add_detector_arguments, detector_from
from sar_detect.detector import Picture
from sar_detect.models.spec import ModelSpec
from sar_detect.runtime.backends.choice import open_backend
from sar_detect.runtime.workers import WORKERS
from tests.models import COLOURS, blob_cascade, blob_model, picture_with
from tests.runtime.checks import assert_boxes, skip_without

PERSON = (40, 30, 70, 80)


@pytest.fixture(scope="module")
def pair(tmp_path_factory):
    return blob_cascade(tmp_path_factory.mktemp("naïve 수색"))


@pytest.fixture(scope="module", params=["openvino", "onnxruntime"])
def detector(request, pair):
    skip_without(request.param)
    with Detector(pair, backend=request.param) as detector:
        yield detector


def numbered(number):
    return picture_with([(10 + 3 * number, 30, 40 + 3 * number, 80)], (256, 128))


def test_every_input_route_keeps_red_and_blue_apart(detector, tmp_path):
    rgb = picture_with([PERSON], (256, 128))
    rgb[30:80, 140:170] = COLOURS["blue"]
    image = Image.fromarray(rgb)
    image.save(tmp_path / "a.png")
    image.save(tmp_path / "a.jpg", quality=95)
    strided = np.ascontiguousarray(rgb[..., ::-1])[..., ::-1]
    for route in (rgb, strided, image, image.convert("RGBA"), tmp_path / "a.png", str(tmp_path / "a.jpg")):
        assert_boxes(detector.detect(route), [PERSON])


def test_concurrent_calls_match_serial_calls(detector):
    pictures = [numbered(number) for number in range(40)]
    serial = [detector.detect(picture).xyxy for picture in pictures]
    with ThreadPoolExecutor(8) as pool:
        np.testing.assert_array_equal([found.xyxy for found in pool.map(detector.detect, pictures)], serial)


@pytest.mark.parametrize("options", [{}, {"frame_px": 256, "batch": 4}])
def test_many_pictures_come_in_order_and_few_are_alive(pair, options):
    alive, most_alive, numbers = weakref.WeakValueDictionary(), 0, []

    def load(number):
        picture = alive[number] = Picture(None if number % 7 == 3 else numbered(number))
        return picture

    gc.disable()  # a photo that only the cycle collector frees stays in memory for long
    try:
        for _, search in Detector(pair, **options).search_many(range(66), load):
            most_alive = max(most_alive, len(alive))
            numbers.append(search and round((search.detections.xyxy[0, 0] - 10) / 3))
    finally:
        gc.enable()
    assert numbers == [None if number % 7 == 3 else number for number in range(66)]
    assert most_alive <= (WORKERS + 3) * options.get("batch", 1)


def test_whole_frames_share_a_batch(pair):
    detector, sizes = Detector(pair[0], frame_px=256, batch=4), []
    backend = detector.models[0].backend
    infer = backend.infer
    backend.infer = lambda batches: infer(sizes.append(len(batch)) or batch for batch in batches)
    list(detector.search_many(map(numbered, range(6))))
    assert sorted(sizes) == [2, 4]


def test_an_unreadable_photo_is_an_error_not_an_empty_result(detector, tmp_path):
    (tmp_path / "bad.jpg").write_bytes(b"no picture")
    with pytest.raises(SarError, match=r"bad\.jpg"):
        list(detector.search_many([numbered(0), tmp_path / "bad.jpg"]))


@pytest.mark.parametrize(
    "image",
    [
        np.zeros((9, 9), np.uint8),
        np.zeros((9, 9, 3)),
        np.zeros((3, 9, 9), np.uint8),
        np.zeros((0, 9, 3), "u1"),
        7,
    ],
)
def test_what_is_no_rgb_picture_is_refused(detector, image):
    with pytest.raises(UsageError, match="RGB"):
        detector.detect(image)


@pytest.mark.parametrize(
    "options, message",
    [
        ({"preset": "best"}, "no preset"),
        ({"min_score": 30}, "from 0 to 1"),
        ({"min_score": float("nan")}, "from 0 to 1"),
        ({"person_px": (160, 20)}, "smallest and largest"),
        ({"person_px": (0, 20)}, "smallest and largest"),
        ({"person_px": 20}, "smallest and largest"),
        ({"person_px": (20, 160), "preset": "paper"}, "one or the other"),
        ({"weights": [1]}, "one weight for each"),
        ({"weights": [0, 0]}, "not all zero"),
        ({"weights": [1, -1]}, "zero or more"),
        ({"weights": [1, 0], "dense": True}, "no model is left"),
        ({"tta": "1,x"}, "no view"),
        ({"fusion": "mean"}, "wbf or nms"),
        ({"frame_px": 10**6}, "frame's size"),
        ({"batch": 0}, "batch"),
        ({"backend": "tpu"}, "no backend"),
        ({"backend": "onnxruntime", "precision": "bf16"}, "not in bf16"),
        ({"precision": "int8"}, "calibrate"),
    ],
)
def test_wrong_options_are_named(pair, options, message):
    with pytest.raises(UsageError, match=message):
        Detector(pair, **options)


@pytest.mark.parametrize("backend", ["openvino", "onnxruntime"])
@pytest.mark.parametrize(
    "name, content", [("a.onnx", None), ("b.onnx", b""), ("c.onnx", b"text"), ("d.pt", b"x")]
)
def test_a_file_that_is_no_model_is_named(tmp_path, backend, name, content):
    skip_without(backend)
    if content is not None:
        (tmp_path / name).write_bytes(content)
    with pytest.raises(UsageError, match=name):
        Detector(tmp_path / name, backend=backend)


def test_cuda_that_does_not_start_is_not_replaced_by_the_cpu(pair, monkeypatch):
    from sar_detect.runtime.backends import onnxruntime

    if onnxruntime.has_cuda():
        pytest.skip("needs an ONNX Runtime without CUDA")
    with pytest.raises(UsageError, match="onnxruntime-gpu"):
        open_backend(pair[0], "onnxruntime-cuda")
    monkeypatch.setattr(onnxruntime, "has_cuda", lambda: True)
    with pytest.raises(SarError, match="CUDA"), pytest.warns(UserWarning):
        open_backend(pair[0], "onnxruntime-cuda")


def test_a_closed_detector_says_so(pair):
    with Detector(pair) as detector:
        detector.close()
    with pytest.raises(UsageError, match="closed"):
        detector.detect(numbered(0))


def test_settings_follow_the_models_content_and_the_options(pair, tmp_path):
    settings = Detector(pair).settings
    assert settings == json.loads(json.dumps(settings)) == Detector(blob_cascade(tmp_path), batch=2).settings
    assert settings != Detector([pair[0], blob_model(tmp_path / "e.onnx", "expert", score=0.5)]).settings
    for options in ({"tta": True}, {"dense": True}, {"person_px": (9, 90)}, {"weights": [1, 2]}):
        assert settings != Detector(pair, **options).settings


def test_the_command_line_reaches_every_option(pair):
    parser = argparse.ArgumentParser()
    add_detector_arguments(parser)
    line = "--preset fast --min-score .6 --person-px 12-90 --weight 1 --weight 2 --views 1,v --fusion nms"
    args = parser.parse_args([*line.split(), "--dense", "--engine", str(pair[0]), "--engine", str(pair[1])])
    expected = Detector(
        pair,
        "fast",
        min_score=0.6,
        person_px=(12, 90),
        weights=[1, 2],
        tta=["1", "v"],
        fusion="nms",
        dense=True,
    )
    assert detector_from(args).settings == expected.settings


def test_a_search_loads_neither_torch_nor_telemetry(pair):
    script = (
        "import os, sys; os.environ.pop('ORT_DISABLE_TELEMETRY');"
        "import numpy, sar_detect;"
        "sar_detect.Detector(sys.argv[1]).detect(numpy.zeros((64, 64, 3), 'u1'));"
        "print(os.environ['ORT_DISABLE_TELEMETRY'], {'torch', 'openvino_telemetry'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", script, pair[0]], text=True).strip() == "1 set()"


@pytest.mark.parametrize(
    "change, message",
    [
        ({"format_version": 2}, "upgrade"),
        ({"strides": [8, 16]}, "anchors"),
        ({"person_px": [9, 9]}, "person_px"),
        ({"role": "boss"}, "role"),
        ({"anchors_wh": 3}, "description"),
    ],
)
def test_a_model_description_is_checked(change, message):
    spec = ModelSpec((8,), (((10.0, 20.0),),), (8.0, 80.0), "scout")
    assert ModelSpec.from_json(spec.to_json()) == spec
    with pytest.raises(UsageError, match=message):
        ModelSpec.from_json(json.dumps({**json.loads(spec.to_json()), **change}))


def test_a_program_still_takes_signals_after_another_thread_frees_its_detector(tmp_path):
    skip_without("openvino")
    program = f"""
import signal, threading
from sar_detect import Detector
signal.signal(signal.SIGINT, lambda *_: print("handled"))
detector = Detector({str(blob_model(tmp_path / "blob.onnx"))!r}, backend="openvino")
closing = threading.Thread(target=detector.close)
closing.start()
closing.join()
signal.raise_signal(signal.SIGINT)
"""
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "handled\n"


def test_a_model_that_sees_people_everywhere_is_refused_before_it_fills_the_memory(tmp_path):
    onnx = pytest.importorskip("onnx")
    model = onnx.load(blob_model(tmp_path / "broken.onnx"))
    for tensor in model.graph.initializer:
        if tensor.name.endswith((".weight", ".bias")):
            tensor.raw_data = bytes(len(tensor.raw_data))  # every score is then a half
    onnx.save(model, tmp_path / "broken.onnx")
    with pytest.raises(SarError, match=r"broken\.onnx sees people everywhere"):
        Detector(tmp_path / "broken.onnx").detect(picture_with([], (1920, 1080)))
