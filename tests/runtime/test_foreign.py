"""Models laid out as YOLOv5 and Ultralytics export them, which give the same rows for any picture."""

from functools import partial

import numpy as np
import pytest

import sar_detect
from sar_detect import SarError, UsageError
from sar_detect.runtime.heads import _above
from tests.models import blob_model
from tests.runtime.checks import assert_boxes, skip_without

onnx = pytest.importorskip("onnx")

Detector = partial(sar_detect.Detector, sensor="colour")  # a small white picture might be thermal too
SIDE = 256
CELLS = 32**2 + 16**2 + 8**2
VISDRONE = {"names": "{0: 'car', 1: 'pedestrian', 2: 'people'}", "stride": "32"}
BOXES = np.array(
    [[10, 20, 50, 40], [100, 110, 120, 150], [200, 60, 230, 90]], np.float32
)  # one of each class
XYWH = np.hstack([(BOXES[:, :2] + BOXES[:, 2:]) / 2, BOXES[:, 2:] - BOXES[:, :2]])
WHITE = np.full((SIDE, SIDE, 3), 255, np.uint8)


def padded(rows, count):
    return np.pad(np.asarray(rows, np.float32), [(0, count - len(rows)), (0, 0)])


YOLOV5 = padded(np.hstack([XYWH, np.full((3, 1), 0.8), np.eye(3)]), 3 * CELLS)
ULTRALYTICS = padded(np.hstack([XYWH, 0.8 * np.eye(3)]), CELLS).T
POSE = np.vstack([ULTRALYTICS, np.full((51, CELLS), 99)])
END_TO_END = padded(np.column_stack([BOXES, [0.8] * 3, range(3)]), 300)


def export(path, table, metadata, dtype=np.float32, shape=(1, 3, SIDE, SIDE)):
    """The output is the table times the brightest input, and so is the table if white arrives as 1."""
    helper = onnx.helper
    element = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
    graph = helper.make_graph(
        [
            helper.make_node("ReduceMax", ["images"], ["white"], keepdims=0),
            helper.make_node("Mul", ["table", "white"], ["output0"]),
        ],
        "foreign",
        [helper.make_tensor_value_info("images", element, shape)],
        [helper.make_tensor_value_info("output0", element, (1, *table.shape))],
        [onnx.numpy_helper.from_array(table[None].astype(dtype), "table")],
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 13)], ir_version=7)
    helper.set_model_props(model, metadata)
    onnx.save(model, str(path))
    return path


@pytest.mark.parametrize("backend", ["openvino", "onnxruntime"])
@pytest.mark.parametrize("form", [{}, {"dtype": np.float16}, {"shape": (1, 3, "height", "width")}])
@pytest.mark.parametrize(
    "table, metadata",
    [
        (YOLOV5, VISDRONE),
        (YOLOV5, {"names": "['car', 'Person', 'human']"}),
        (ULTRALYTICS, {**VISDRONE, "task": "detect"}),
        (POSE, {**VISDRONE, "task": "pose"}),
        (END_TO_END, {**VISDRONE, "task": "detect", "args": "{'nms': True}"}),
    ],
)
def test_only_the_person_classes_are_kept(tmp_path, backend, form, table, metadata):
    skip_without(backend)
    search = Detector(export(tmp_path / "m.onnx", table, metadata, **form), backend=backend).search(WHITE)
    assert_boxes(search.detections, BOXES[1:], 0.99)
    assert search.detections.scores == pytest.approx(0.8, abs=0.01)
    assert search.shortfall is None


@pytest.mark.parametrize("metadata", [{}, {"names": "{0: 'item'}"}])
@pytest.mark.parametrize("table", [YOLOV5[:, :6], ULTRALYTICS[:5]])
def test_a_lone_class_without_a_name_is_a_person(tmp_path, table, metadata):
    assert_boxes(Detector(export(tmp_path / "m.onnx", table, metadata)).detect(WHITE), BOXES[:1], 0.99)


SPANISH = {"names": "{0: 'coche', 1: 'persona', 2: 'Niño'}"}


@pytest.mark.parametrize("table", [YOLOV5, ULTRALYTICS, END_TO_END])
@pytest.mark.parametrize(
    "metadata, classes, kept",
    [
        (SPANISH, "persona", [1]),
        (SPANISH, ["niño", 1], [1, 2]),
        (VISDRONE, 0, [0]),
        ({}, ["2"], [2]),
        ({"names": "[2, 1, 0]"}, ["2"], [0]),  # a name goes before a place
    ],
)
def test_the_user_chooses_the_person_classes(tmp_path, table, metadata, classes, kept):
    with Detector(
        export(tmp_path / "m.onnx", table, metadata), backend="onnxruntime", classes=classes
    ) as found:
        assert_boxes(found.detect(WHITE), BOXES[kept], 0.99)
        assert len(found.settings["classes"]) == len(kept)


@pytest.mark.parametrize(
    "metadata, classes, message",
    [
        (SPANISH, ["persona", "nino"], "no class 'nino'.*0 coche, 1 persona"),
        (SPANISH, [3], "none of its classes is '3'"),
        (SPANISH, [-1], "none of its classes is '-1'"),
        ({}, ["persona"], "by number"),
        ({}, [3], "give --class 0 to 2"),
    ],
)
def test_a_class_that_it_lacks_is_refused(tmp_path, metadata, classes, message):
    with pytest.raises(UsageError, match=message):
        Detector(export(tmp_path / "m.onnx", YOLOV5, metadata), classes=classes)


def test_our_own_models_take_no_class(tmp_path):
    with pytest.raises(UsageError, match="sar-detect export --class"):
        Detector(blob_model(tmp_path / "m.onnx"), classes="car")


@pytest.mark.parametrize("floor", [0.001, 0.04, 0.15, 0.4999, 0.5, 0.9])
def test_no_half_float_that_reaches_the_floor_is_passed_over(floor):
    halves, threshold = np.arange(1 << 16, dtype=np.uint16).view(np.float16), np.log(floor / (1 - floor))
    with np.errstate(invalid="ignore"):
        wanted = set(np.flatnonzero(~(halves.astype(float) < threshold)))
        passed = set(_above(halves, threshold)[0])
    assert wanted <= passed and len(passed - wanted) <= 2


def test_a_full_list_of_boxes_is_reported(tmp_path):
    cars = np.tile(END_TO_END[:1], (300, 1))
    path = export(tmp_path / "m.onnx", cars, {**VISDRONE, "task": "detect"})
    assert "limit on boxes" in Detector(path).search(WHITE).shortfall


@pytest.mark.parametrize(
    "table, metadata, message",
    [
        (
            ULTRALYTICS,
            {"names": "{0: 'car', 1: 'van', 2: 'bus'}"},
            "--class, by name or number: 0 car, 1 van",
        ),
        (ULTRALYTICS, {}, "by number, as in --class 0"),
        (ULTRALYTICS, {"names": "open("}, "cannot be read"),
        (ULTRALYTICS[:5], VISDRONE, "names more classes"),
        (ULTRALYTICS, {**VISDRONE, "task": "obb"}, "no upright boxes"),
        (np.zeros((100, 9)), VISDRONE, "no layout"),
        (YOLOV5.T, {**VISDRONE, "task": "detect"}, "no layout"),
        (np.zeros(1000), VISDRONE, "JSON file"),
    ],
)
def test_a_model_that_cannot_find_people_is_refused(tmp_path, table, metadata, message):
    with pytest.raises(UsageError, match=rf"m\.onnx.*{message}"):
        Detector(export(tmp_path / "m.onnx", table, metadata)).detect(WHITE)


@pytest.mark.parametrize("rows", [slice(0, 4), slice(4, None)])
def test_overflow_is_a_failure_not_an_empty_scene(tmp_path, rows):
    table = ULTRALYTICS.copy()
    table[rows] = np.nan
    with pytest.raises(SarError, match="not numbers"):
        Detector(export(tmp_path / "m.onnx", table, VISDRONE)).detect(WHITE)
