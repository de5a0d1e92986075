import json
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper
from PIL import Image

from sar_detect import Detector
from sar_detect.calibration import sensitivity
from sar_detect.calibration.calibrate import calibrate
from sar_detect.cli.main import sar_detect
from sar_detect.models.folders import describe_folder
from sar_detect.models.int8 import int8_form
from sar_detect.models.spec import METADATA_KEY, ModelSpec
from tests.models import picture_with

SIZE_WH = (256, 192)
PEOPLE = [(x - 4, y - 4, x + 12, y + 12) for x in (24, 88, 152, 216) for y in (40, 136)]


def square_model(path, glare=0.0, foreign=False, role=None):
    """Finds red squares of 16 px. `glare` adds a huge, useless channel, which ruins the layer after it.

    A `foreign` one is like YOLOv5's: opset 12, planar floats of a fixed shape in, decoded boxes out.
    """
    gain = 255 if foreign else 1
    head = np.zeros((6, 8, 16, 16))
    head[4] = 12 / head[4].size
    layers = {
        "colour": (np.reshape([[1, -0.5, -0.5], [glare] * 3], (2, 3, 1, 1)) * gain / 190, 0, {}),
        "spread": (np.tile([1.0, 0], (8, 1)).reshape(8, 2, 1, 1), 0, {}),
        "wide": (np.pad(np.eye(8)[..., None, None], [(0, 0), (0, 0), (1, 1), (1, 1)]), 0, {"pads": [1] * 4}),
        "logits": (head, [0, 0, 0, 0, -8, 9], {"pads": [4] * 4, "strides": [8, 8]}),
    }
    nodes, constants = [], {}

    def node(kind, *inputs, name=None, **attributes):
        nodes.append(helper.make_node(kind, inputs, [name or f"{kind}{len(nodes)}"], **attributes))
        return nodes[-1].output[0]

    x = "images" if foreign else node("Transpose", node("Cast", "images", to=1), perm=[0, 3, 1, 2])
    for name, (weight, bias, attributes) in layers.items():
        constants.update({f"{name}.w": np.float32(weight), f"{name}.b": np.full(len(weight), bias, "f")})
        x = node("Conv", x, f"{name}.w", f"{name}.b", name=name, **attributes)
        x = x if name == "logits" else node("Relu", x)
    if foreign:
        cells = np.indices((24, 32)).reshape(2, -1)[::-1].T * 8.0
        constants["shape"] = np.array([1, 6, -1])
        constants["sizes"] = np.float32([8, 8, 32, 32, 1, 1])
        constants["cells"] = np.float32(np.pad(cells, [(0, 0), (0, 4)]))
        constants["unused_rows"] = np.zeros((1, 3 * (768 + 192 + 48) - 768, 6), "f")
        rows = node("Transpose", node("Reshape", node("Sigmoid", x), "shape"), perm=[0, 2, 1])
        x = node("Concat", node("Add", node("Mul", rows, "sizes"), "cells"), "unused_rows", axis=1)
        ends = (TensorProto.FLOAT, [1, 3, 192, 256]), (TensorProto.FLOAT, [1, 3024, 6])
    else:
        ends = (TensorProto.UINT8, ["N", "H", "W", 3]), (TensorProto.FLOAT, ["N", 6, "rows", "columns"])
    images, output = (helper.make_tensor_value_info(name, *end) for name, end in zip(("images", x), ends))
    weights = [numpy_helper.from_array(values, name) for name, values in constants.items()]
    graph = helper.make_graph(nodes, "squares", [images], [output], weights)
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 13 - foreign)], ir_version=7)
    if not foreign:
        helper.set_model_props(model, {METADATA_KEY: ModelSpec((8,), (((16, 16),),), role=role).to_json()})
    onnx.save(model, str(path))
    return Path(path)


def write_photos(folder, people_in_each):
    folder.mkdir()
    for number, people in enumerate(people_in_each):
        Image.fromarray(picture_with(people, SIZE_WH)).save(folder / f"{number}.png")
    return sorted(folder.iterdir())


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("foreign", [False, True])
def test_the_command_writes_a_model_that_finds_everyone_and_reports_the_change(foreign, tmp_path, capsys):
    photos = write_photos(tmp_path / "flight", [PEOPLE] * 3)
    labels = {
        "images": [{"id": i, "file_name": f"flight/{photo.name}"} for i, photo in enumerate(photos)],
        "annotations": [
            {"image_id": i, "category_id": 1, "bbox": [*box[:2], 16, 16]} for i in range(3) for box in PEOPLE
        ],
        "categories": [{"id": 1, "name": "person"}],
    }
    Path("labels.json").write_text(json.dumps(labels))
    square_model("squares.onnx", foreign=foreign)
    assert sar_detect(["calibrate", "squares.onnx", "flight", "--labels", "labels.json"]) == 0
    report = capsys.readouterr().out
    assert "4 of 4 layers are int8" in report and "24 people it lost 0" in report
    assert "AP50 1.000 -> 1.000" in report and "UNVERIFIED" not in report
    with Detector("squares-int8.onnx", backend="onnxruntime", precision="int8") as detector:
        assert len(detector.detect(photos[0])) == len(PEOPLE)


def test_one_person_among_many_empty_photos_sets_the_ranges(tmp_path, capsys, caplog):
    photos = write_photos(tmp_path / "flight", [[]] * 60 + [PEOPLE[:1]])
    (tmp_path / "flight" / "cut short.jpg").write_bytes(b"\xff\xd8\xff")
    assert sar_detect(["calibrate", str(square_model("squares.onnx")), "flight"]) == 0
    assert "UNVERIFIED" in capsys.readouterr().out and "cut short.jpg" in caplog.text
    with Detector("squares-int8.onnx") as detector:
        assert len(detector.detect(tmp_path / "flight" / "60.png")) == 1
        assert not len(detector.detect(photos[0]))


def test_a_trained_folder_is_calibrated_whole_and_a_scout_is_never_advised_alone(tmp_path, capsys):
    photos = write_photos(tmp_path / "flight", [PEOPLE])
    Path("fit").mkdir()
    models = [square_model(f"fit/{role}.onnx", role=role) for role in ("scout", "expert")]
    describe_folder(Path("fit"), models)
    assert sar_detect(["calibrate", "fit", "flight"]) == 0
    assert 'run PHOTOS --engine "fit"' in capsys.readouterr().out
    assert all(map(int8_form, models))
    with Detector("fit", backend="onnxruntime", precision="int8") as detector:
        assert len(detector.detect(photos[0])) == len(PEOPLE)

    assert sar_detect(["calibrate", str(models[0]), "flight"]) == 0
    assert f'--engine "scout-int8.onnx" --engine "{models[1]}"' in capsys.readouterr().out
    assert sar_detect(["calibrate", str(square_model("lone.onnx", role="scout")), "flight"]) == 0
    assert '--engine "lone-int8.onnx" --engine EXPERT.onnx' in capsys.readouterr().out


def test_an_int8_model_remembers_its_classes(tmp_path):
    photos = write_photos(tmp_path / "flight", [PEOPLE])
    model = onnx.load(square_model("a.onnx", foreign=True))
    helper.set_model_props(model, {"names": "['persona']"})
    onnx.save(model, "a.onnx")
    assert sar_detect(["calibrate", "a.onnx", "flight"]) == 2
    assert sar_detect(["calibrate", "a.onnx", "flight", "--class", "persona"]) == 0
    with Detector("a-int8.onnx") as detector:
        assert len(detector.detect(photos[0])) == len(PEOPLE)


def test_only_the_sensitive_layer_stays_in_float(tmp_path):
    result = calibrate(square_model("a.onnx", glare=1000), write_photos(tmp_path / "flight", [PEOPLE]))
    assert result.calibration.float_layers == ["spread"]


def test_a_model_that_int8_blinds_is_not_written(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(sensitivity, "MOST_FLOAT_WORK", 0)
    write_photos(tmp_path / "flight", [PEOPLE])
    assert sar_detect(["calibrate", str(square_model("a.onnx", glare=1000)), "flight"]) == 1
    assert "loses too many people" in capsys.readouterr().err
    assert not Path("a-int8.onnx").exists()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["a.onnx", "nobody"], "finds nobody"),
        (["a.onnx", "no photos"], "no photos"),
        (["a.onnx", "a.onnx"], "none of the photos can be read"),
        (["a.onnx", "missing"], "missing: no such file"),
        (["missing.onnx", "flight"], "missing.onnx: no such file"),
        (["flight/0.png", "flight"], "0.png is not an ONNX model"),
        (["int8.onnx", "flight"], "int8 already"),
        (["a.onnx", "flight", "--out", "a.onnx"], "would replace the input"),
    ],
)
def test_wrong_calls_are_refused_with_the_cause(arguments, message, tmp_path, capsys):
    photos = write_photos(tmp_path / "flight", [PEOPLE[:1]])
    write_photos(tmp_path / "nobody", [[]])
    write_photos(tmp_path / "no photos", [])
    square_model("a.onnx")
    if "int8.onnx" in arguments:
        onnx.save(calibrate(Path("a.onnx"), photos).model, "int8.onnx")
    assert sar_detect(["calibrate", *arguments]) == 2
    assert message in capsys.readouterr().err
    assert not list(tmp_path.glob("*-int8.onnx"))
