"""Tiny hand-built ONNX models in our format, which box rectangles of one pure colour to within a pixel or so.

    path = blob_model(tmp_path / "model.onnx")
    Detector([path]).detect(picture_with([(100, 80, 130, 120)]))

They hold only Cast, Transpose, Conv, Relu and Add. They see rectangles with sides of 6 to 120 input pixels.
"""

import numpy as np
import pytest

from sar_detect.models.spec import METADATA_KEY, ModelSpec

COLOURS = {"red": (220, 30, 30), "green": (30, 220, 30), "blue": (30, 30, 220)}
GROUND = (96, 108, 72)  # plain grey would be taken for cloud, or thermal
KNOWN_PX = {"scout": (8, 80), "expert": (16, 64), None: None}
STRIDE = 4
ANCHOR_PX = 256
REACH_PX = 64
JUDGE_PX = 48


def picture_with(boxes, size_wh=(640, 480), colour="red"):
    """A dull green RGB picture with a rectangle at each x1, y1, x2, y2."""
    picture = np.full((size_wh[1], size_wh[0], 3), GROUND, np.uint8)
    for x1, y1, x2, y2 in np.round(boxes).astype(int).reshape(-1, 4):
        picture[max(y1, 0) : y2, max(x1, 0) : x2] = COLOURS[colour]
    return picture


def blob_model(path, role=None, *, colour="red", score=0.9, person_px=None, shape=(None, None, None)):
    """Write a model that gives `score` to each rectangle of `colour`. `shape` fixes any of N, H and W."""
    onnx = pytest.importorskip("onnx")
    from onnx import TensorProto, helper, numpy_helper

    nodes = [
        helper.make_node("Cast", ["images"], ["floats"], to=TensorProto.FLOAT),
        helper.make_node("Transpose", ["floats"], ["planes"], perm=[0, 3, 1, 2]),
    ]
    weights = []

    def conv(source, name, weight, bias=0.0, relu=True, **attributes):
        weight = np.asarray(weight, np.float32)
        weight = weight.reshape(weight.shape + (1,) * (4 - weight.ndim))
        weights.append(numpy_helper.from_array(weight, f"{name}.weight"))
        weights.append(numpy_helper.from_array(np.full(len(weight), bias, np.float32), f"{name}.bias"))
        inputs = [source, f"{name}.weight", f"{name}.bias"]
        output = f"{name}.sum" if relu else name
        nodes.append(helper.make_node("Conv", inputs, [output], kernel_shape=weight.shape[2:], **attributes))
        if relu:
            nodes.append(helper.make_node("Relu", [output], [name]))
        return name

    others = conv("planes", "others", [np.where(np.array(COLOURS[colour]) > 100, -1, 1)], 31)
    mask = conv(others, "mask", [[-1]], 1)
    halves = [_measure(conv, mask, axis, score) for axis in "xy"]
    nodes.append(helper.make_node("Add", halves, ["p2"]))

    dims = [size or name for size, name in zip(shape, "NHW")]
    cells = [size // STRIDE if size else name for size, name in zip(shape[1:], ("rows", "columns"))]
    graph = helper.make_graph(
        nodes,
        "blobs",
        [helper.make_tensor_value_info("images", TensorProto.UINT8, [*dims, 3])],
        [helper.make_tensor_value_info("p2", TensorProto.FLOAT, [dims[0], 6, *cells])],
        weights,
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 13)], ir_version=7)
    spec = ModelSpec((STRIDE,), (((ANCHOR_PX, ANCHOR_PX),),), person_px or KNOWN_PX[role], role)
    helper.set_model_props(model, {METADATA_KEY: spec.to_json()})
    onnx.save(model, str(path))
    return path


def blob_cascade(folder, **options):
    """A scout and an expert, for `Detector(engines=...)`."""
    return [blob_model(folder / f"{role}.onnx", role, **options) for role in ("scout", "expert")]


def judge_model(path, for_it=2.0, against=-6.0, batch="N", role="judge"):
    """It is against any box on black ground. Its embedding is the colour in the corner of its window."""
    onnx = pytest.importorskip("onnx")
    from onnx import TensorProto, helper, numpy_helper

    weight = np.zeros((4, 3, JUDGE_PX, JUDGE_PX), np.float32)
    weight[0, :, 2, 2] = (for_it - against) / sum(GROUND)
    weight[1:, :, 2, 2] = np.eye(3)
    graph = helper.make_graph(
        [
            helper.make_node("Cast", ["images"], ["floats"], to=TensorProto.FLOAT),
            helper.make_node("Transpose", ["floats"], ["planes"], perm=[0, 3, 1, 2]),
            helper.make_node("Conv", ["planes", "weight", "bias"], ["out"]),
        ],
        "judge",
        [helper.make_tensor_value_info("images", TensorProto.UINT8, [batch, JUDGE_PX, JUDGE_PX, 3])],
        [helper.make_tensor_value_info("out", TensorProto.FLOAT, [batch, 4, 1, 1])],
        [
            numpy_helper.from_array(weight, "weight"),
            numpy_helper.from_array(np.array([against, 0, 0, 1], np.float32), "bias"),
        ],
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 13)], ir_version=7)
    helper.set_model_props(model, {METADATA_KEY: ModelSpec((JUDGE_PX,), (((24, 24),),), role=role).to_json()})
    onnx.save(model, str(path))
    return path


def _logit(probability):
    return np.log(probability / (1 - probability))


def _measure(conv, mask, axis, score):
    """One axis's share of the logits, from how far the colour runs before and after each cell's centre."""

    def along(name, source, weight, bias, strides, pads):
        if axis == "y":
            weight, strides, pads = weight.swapaxes(2, 3), strides[::-1], pads[::-1]
        return conv(source, f"{axis}.{name}", weight, bias, strides=strides, pads=pads * 2)

    line = along("line", mask, np.reshape([0, 0, 1], (1, 1, 3, 1)), 0, [STRIDE, 1], [0, 0])
    # Channel k is 1 where the k + 1 pixels on one side of the centre all have the colour.
    ramp, blank = np.tri(REACH_PX), np.zeros((REACH_PX, REACH_PX))
    sides = np.block([[ramp[:, ::-1], blank], [blank, ramp]])[:, None, None]
    runs = along("runs", line, sides, np.tile(-np.arange(REACH_PX), 2), [1, STRIDE], [0, REACH_PX - 2])

    # The size's logit is a curve in the run's length, drawn with one hinge at each knot.
    length, lean = np.ones(2 * REACH_PX), np.repeat([-1, 1], REACH_PX)
    knots = np.array([4, 6, 8, 10, 13, 16, 20, 25, 32, 40, 50, 64, 80, 100, 128])
    curve = _logit(np.sqrt(knots / ANCHOR_PX) / 2)
    slopes = np.diff(curve) / np.diff(knots)
    hinges = conv(
        runs,
        f"{axis}.hinges",
        [lean, -lean, lean, -lean, -length, length, *[-length] * len(slopes)],
        [0, 0, -STRIDE, -STRIDE, 6, -120, *knots[1:]],
    )
    index = "xy".index(axis)
    weight, bias = np.zeros((6, 6 + len(slopes))), np.zeros(6)
    weight[index, :2] = 0.27, -0.27
    weight[2 + index, 6:], bias[2 + index] = np.diff([*slopes, 0]), curve[-1]
    weight[4, 2:6], bias[4] = -12, _logit(score) / 2  # only the cell at the rectangle's centre is sure
    bias[5] = 6
    return conv(hinges, f"{axis}.logits", weight, bias, relu=False)
