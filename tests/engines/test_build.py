import json
import shlex
import sys
from collections import defaultdict

import numpy as np
import onnx
import pytest
from PIL import Image

from sar_detect import Detector
from sar_detect.cli.main import sar_detect
from sar_detect.detections import Detections
from sar_detect.engines.build import build_engine
from sar_detect.errors import SarError
from sar_detect.evaluation.comparison import Comparison
from sar_detect.models.folders import describe_folder
from sar_detect.models.graphs import fold_constants, load_model
from sar_detect.models.quantization import Calibration, quantize
from sar_detect.runtime.backends.tensorrt import cache
from sar_detect.runtime.backends.tensorrt.engine_file import read_engine
from tests.engines.conftest import CROWD, GENERATIONS, unchecked_engine
from tests.engines.doubles.bindings import make_tensorrt
from tests.engines.doubles.parser_rules import refusals
from tests.engines.graphs import decoding_model
from tests.models import blob_cascade, blob_model, picture_with
from tests.runtime.backend_contract import random_model

pytestmark = pytest.mark.usefixtures("red_people")


@pytest.fixture
def model(machine, tmp_path):
    return blob_model(tmp_path / "modèle.onnx", "scout")


def backend_of(*arguments, **options):
    with Detector(*arguments, **options) as detector:
        return detector.models[0].backend.name, detector.models[0].backend.precision


@pytest.mark.parametrize("generation", GENERATIONS)
def test_build_then_run(machine, tmp_path, capsys):
    model = blob_model(tmp_path / "model.onnx", "expert")
    Image.fromarray(picture_with(CROWD[:2], (200, 200))).save(tmp_path / "photo.png")
    assert sar_detect(["build", str(model)]) == 0
    said = capsys.readouterr().out
    assert "fp16 engine is verified" in said
    assert "On tiles, of the fp32 model's 25 people it lost 0" in said
    assert "On windows, of the fp32 model's 25 people it lost 0" in said

    engine, out = str(tmp_path / "model.engine"), tmp_path / "results"
    options = ["--engine", engine, "--person-px", "20-40", "--out", str(out)]
    sar_detect(["run", str(tmp_path / "photo.png"), *options])
    boxes = [found["box"] for found in json.loads((out / "detections.jsonl").read_text())["detections"]]
    np.testing.assert_allclose(sorted(boxes, key=lambda box: box[1]), CROWD[:2], atol=2)


@pytest.mark.parametrize("generation", GENERATIONS)
def test_boxes_that_the_graph_decodes_stay_fp32(machine, tmp_path):
    model = decoding_model(tmp_path / "foreign.onnx", 1, 640)
    picture = picture_with([(570, 590, 601, 617)], (640, 640))
    with Detector(unchecked_engine(model), tta=False) as gpu, Detector(
        model, backend="onnxruntime", tta=False
    ) as cpu:
        found, expected = gpu.detect(picture), cpu.detect(picture)
    assert len(found) == 1
    np.testing.assert_allclose(found.xyxy, expected.xyxy, atol=0.06)  # fp16's step here is 0.5


@pytest.mark.parametrize(
    "fault",
    [np.zeros_like, lambda logits: logits - 4, lambda logits: logits * np.nan],
    ids=["blank", "faint", "nan"],
)
def test_an_engine_that_loses_people_is_refused_and_replaces_nothing(model, machine, capsys, fault):
    model.with_suffix(".engine").write_bytes(b"the one before")
    machine.distort = fault
    assert sar_detect(["build", str(model)]) == 2  # nor is a file that we did not make replaced unasked
    assert sar_detect(["build", str(model), "--out", str(model.with_suffix(".engine"))]) == 1
    assert "--precision fp32" in capsys.readouterr().err
    assert model.with_suffix(".engine").read_bytes() == b"the one before"
    assert cache.cached_engine(model) is None


def test_too_few_people_leave_an_engine_unverified(model, tmp_path, capsys, caplog):
    Image.fromarray(picture_with(CROWD[:3], (128, 256))).save(tmp_path / "few.png")
    assert sar_detect(["build", str(model), "--check", str(tmp_path / "few.png")]) == 0
    assert "engine is unverified" in capsys.readouterr().out
    Detector(model.with_suffix(".engine")).close()
    assert "is unverified" in caplog.text


@pytest.mark.parametrize(
    ("precision", "scores", "shift_px", "refused"),
    [
        ("fp16", {}, 0, False),
        ("fp16", {0: 0.28}, 0, False),  # was only just above the threshold
        ("fp16", {1: 0.2}, 0, True),
        ("int8", {1: 0.2}, 0, False),
        ("int8", {1: 0.2, 2: 0.2, 3: 0.2}, 0, True),
        ("fp16", {}, 4, True),
        ("fp16", dict.fromkeys(range(200, 230), 0.9), 0, True),
    ],
)
def test_what_counts_as_losing_people(precision, scores, shift_px, refused):
    xyxy = np.array([(50 * index, 0, 50 * index + 20, 20) for index in range(230)])
    expected = np.array([0.32] + [0.9] * 199 + [0.05] * 30)
    got = np.array([scores.get(index, score) for index, score in enumerate(expected)])
    comparison = Comparison(precision)
    comparison.add(Detections(xyxy, expected), Detections(xyxy + shift_px, got), 0.3)
    assert (comparison.people, comparison.refused) == (200, refused)


def test_to_drop_a_duplicate_box_loses_nobody_but_to_drop_a_neighbour_does():
    first, duplicate, neighbour = (32, 36, 58, 66), (39, 34, 62, 57), (56, 36, 82, 66)
    for second, lost in [(duplicate, 0), (neighbour, 1)]:
        comparison = Comparison("fp16")
        comparison.add(Detections([first, second], [0.7, 0.5]), Detections([first, second], [0.7, 0.15]), 0.3)
        assert comparison.lost == lost


def test_a_false_alarm_that_fades_is_no_lost_person_where_everyones_place_is_known():
    boxes, people_xy = [(300, 300, 336, 337), (377, 697, 399, 735)], np.array([(320, 320)])
    for scores, lost in [([0.9, 0.3], 0), ([0.3, 0.43], 1)]:
        comparison = Comparison("int8")
        comparison.add(Detections(boxes, [0.9, 0.43]), Detections(boxes, scores), 0.4, people_xy)
        assert (comparison.people, comparison.lost, comparison.invented) == (1, lost, 0)


def test_the_engine_built_last_is_the_default(model):
    assert backend_of(model)[0] != "tensorrt"
    with pytest.raises(SarError, match="sar-detect build"):
        Detector(model, backend="tensorrt")
    for precision in ("fp16", "fp32"):
        sar_detect(["build", str(model), "--precision", precision])
        assert backend_of(model) == ("tensorrt", precision)
    default = cache.cached_engine(model).read_bytes()
    build_engine(model, "fp32", largest_batch=(1, 64, 64), checked=False)
    build_engine(model, "fp32", checked=False)
    assert read_engine(cache.cached_engine(model))[1].verified
    assert cache.cached_engine(model).read_bytes() == default
    assert backend_of(model, precision="fp16") == ("tensorrt", "fp16")
    assert backend_of(model, backend="onnxruntime") == ("onnxruntime", "fp32")
    assert backend_of(blob_model(model, "scout", score=0.8))[0] != "tensorrt"


def test_the_cpu_never_silently_replaces_a_cached_engine(model, machine, monkeypatch):
    build_engine(model).make_default()
    monkeypatch.setitem(sys.modules, "tensorrt", make_tensorrt(machine, "10"))
    with pytest.raises(SarError, match=r"no fp16 engine for tensorrt-10.3.0-xavier-sm72, only tensorrt-8.5"):
        Detector(model)
    monkeypatch.setitem(sys.modules, "pycuda.driver", None)
    with pytest.raises(SarError, match=r"pycuda.*--backend onnxruntime"):
        Detector(model)


@pytest.mark.parametrize("name", ["fp16.engine", "fp16.engine.json", cache.DEFAULT_FILE])
@pytest.mark.parametrize("content", [b"", b"\0\xff" * 8])
def test_a_damaged_engine_cache_is_refused_with_a_cure_that_works(model, name, content):
    build_engine(model, checked=False).make_default()
    cache.cached_engine(model).with_name(name).write_bytes(content)
    with pytest.raises(SarError, match="run `sar-detect build` again"):
        Detector(model)
    build_engine(model, checked=False).make_default()
    with Detector(model) as detector:
        assert detector.models[0].backend.name == "tensorrt"


def test_a_cached_engine_is_not_used_without_its_card(model):
    build_engine(model, checked=False).make_default()
    cache.cached_engine(model).with_name("fp16.engine.json").unlink()
    with pytest.raises(SarError, match="sar-detect build"):
        Detector(model)


def test_a_jetson_without_engines_is_told_so(model, monkeypatch, caplog):
    monkeypatch.setattr("platform.release", lambda: "5.10.216-tegra")
    assert cache.cached_engine(model) is None
    assert "run `sar-detect build`" in caplog.text


def test_new_weights_do_not_leave_a_desktop_gpu_in_silence(model, caplog):
    assert cache.cached_engine(model) is None
    assert caplog.text == ""
    build_engine(model, checked=False).make_default()
    assert cache.cached_engine(blob_model(model, "scout", score=0.8)) is None
    assert "run `sar-detect build`" in caplog.text


def test_photos_that_cannot_serve_are_refused_before_the_build(model, tmp_path, capsys):
    (photos := tmp_path / "photos").mkdir()
    assert sar_detect(["build", str(model), "--check", str(photos)]) == 2
    assert "no photos" in capsys.readouterr().err
    (photos / "torn.jpg").write_bytes(b"\xff\xd8\xff")
    assert sar_detect(["build", str(model), "--check", str(photos)]) != 0
    assert "torn.jpg" in capsys.readouterr().err
    assert not cache.timing_cache_path().exists()


def test_timings_are_kept_and_damaged_ones_replaced(model):
    cache.timing_cache_path().parent.mkdir()
    cache.timing_cache_path().write_bytes(b"torn")
    build_engine(model)
    engine = build_engine(model, largest_batch=(4, 250, 500))
    assert cache.timing_cache_path().read_bytes() == b"timed" * 2
    with Detector(engine.path) as detector:
        assert detector.models[0].backend.max_wh == (512, 256)


@pytest.mark.parametrize(
    ("generation", "needed", "loaded"),
    [
        ("8.2", set(), []),
        ("8.2", {"CUBLAS"}, ["CUBLAS", "CUBLAS_LT"]),
        ("8.5", {"CUDNN"}, ["CUBLAS", "CUBLAS_LT", "CUDNN"]),
        ("10", set(), []),
    ],
)
def test_cudnn_and_cublas_are_left_out_unless_a_layer_needs_them(model, machine, needed, loaded):
    machine.needed_libraries = needed
    header = build_engine(model, checked=False).path.read_bytes()[4:].partition(b"\n")[0]
    assert json.loads(header)["libraries"] == loaded


def test_a_trained_folder_is_built_whole(machine, tmp_path, capsys):
    describe_folder(tmp_path, blob_cascade(tmp_path))
    assert sar_detect(["build", str(tmp_path), "--precision", "int8"]) == 2
    assert f'sar-detect calibrate "{tmp_path}"' in capsys.readouterr().err
    assert sar_detect(["build", str(tmp_path)]) == 0
    with Detector(tmp_path) as detector:
        assert [model.backend.name for model in detector.models] == ["tensorrt"] * 2


def test_an_engine_remembers_its_classes(machine, tmp_path, capsys):
    graph = onnx.load(decoding_model(path := tmp_path / "best.onnx", 1, 256))
    onnx.helper.set_model_props(graph, {"task": "detect", "names": "{0: 'persona'}", "stride": "32"})
    onnx.save(graph, path)
    assert sar_detect(["build", str(path)]) == 2
    assert "--class, by name or number: 0 persona" in capsys.readouterr().err
    assert sar_detect(["build", str(path), "--class", "persona"]) == 0
    with Detector(path.with_suffix(".engine"), tta=False) as detector:
        assert len(detector.detect(picture_with(CROWD[:2], (256, 256)))) == 2


def test_an_operator_that_the_version_lacks_is_named(tmp_path, model, monkeypatch, machine):
    graph = onnx.load(model)
    next(node for node in graph.graph.node if node.op_type == "Relu").op_type = "Reciprocal"
    onnx.save(graph, model)
    monkeypatch.setitem(sys.modules, "tensorrt", make_tensorrt(machine, "8.2"))
    with pytest.raises(SarError, match=r"modèle.onnx: .*opset 13.*Reciprocal"):
        build_engine(model)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--precision", "int8"], "sar-detect calibrate"),
        (["--out", "model.onnx"], "ends in .engine"),
        (["--check", "no-such-folder"], "no-such-folder"),
    ],
)
def test_wrong_calls(model, capsys, arguments, message):
    assert sar_detect(["build", str(model), *arguments]) == 2
    assert message in capsys.readouterr().err


@pytest.mark.parametrize("name", ["best.pt", "model.engine"])
def test_only_onnx_is_built(capsys, name):
    assert sar_detect(["build", name]) == 2
    assert "is not an .onnx file" in capsys.readouterr().err


@pytest.mark.parametrize("generation", ["8.2"])
def test_what_is_prepared_for_trtexec_loads_once_built(model, capsys):
    assert sar_detect(["build", str(model), "--for-trtexec"]) == 0
    options = dict(word.partition("=")[::2] for word in shlex.split(capsys.readouterr().out))
    assert options["--maxShapes"] == "images:1x1024x1024x3"
    assert "--fp16" in options
    graph = type(model)(options["--onnx"])
    assert list(refusals(onnx.load(graph), "8.2")) == []
    unchecked_engine(graph, with_card=False).replace(options["--saveEngine"])
    with Detector(options["--saveEngine"], person_px=(20, 40)) as detector:
        assert len(detector.detect(picture_with(CROWD[:2], (200, 200)))) == 2


@pytest.mark.parametrize("generation", GENERATIONS)
def test_an_int8_model_is_built_in_int8_but_not_on_a_tx2(machine, tmp_path, capsys, generation):
    model = load_model(random_model(tmp_path / "model.onnx"))
    fold_constants(model)
    path = tmp_path / "int8.onnx"
    onnx.save(quantize(model, Calibration(defaultdict(lambda: 255.0))), path)
    assert sar_detect(["build", str(path), "--precision", "fp16"]) == 2
    if generation == "8.2":
        assert sar_detect(["build", str(path)]) == 2
        assert "no int8 arithmetic. Build the float model with `--precision fp16`" in capsys.readouterr().err
    else:
        assert backend_of(build_engine(path, checked=False).path) == ("tensorrt", "int8")
        with pytest.raises(SarError, match=r"int8 engine is refused.*--precision fp16"):
            build_engine(path)  # one range for every layer ruins it, which only the fp32 original can show
