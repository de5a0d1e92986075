import sys
from dataclasses import replace

import pytest

from sar_detect import detector
from sar_detect.cli.main import sar_detect
from sar_detect.doctor import gpu_tests, report
from sar_detect.doctor import machine as checks
from sar_detect.engines import check
from sar_detect.hardware import Board
from sar_detect.models import bundle
from sar_detect.runtime.presets import DETECTORS, PRESETS
from tests.models import blob_model, judge_model

TX2 = Board("quill", "tx2", "32.7.6", "4", "MAXP_CORE_ARM", 114.75, 1122.0, False)
ORIN = Board("Jetson AGX Orin", "orin", "36.4.0", "6", "MAXN", 1300.5, 1300.5, True)


@pytest.fixture
def blob_bundle(tmp_path, monkeypatch, red_people):
    judge_model(tmp_path / "judge.onnx")
    judge_model(tmp_path / "sieve.onnx", role="sieve")
    blob_model(tmp_path / "thermal.onnx")
    for name in DETECTORS:
        blob_model(tmp_path / f"{name}.onnx", name.partition("_")[0])
    for module in (bundle, checks):
        monkeypatch.setattr(module, "BUNDLED", tmp_path)
    monkeypatch.setattr(gpu_tests, "drawn_pictures", lambda: [check.drawn_pictures()[0]])
    monkeypatch.setattr(gpu_tests, "DRAWN_PEOPLE_XY", check.DRAWN_PEOPLE_XY)


@pytest.fixture
def doctor(machine, monkeypatch, capsys, blob_bundle):
    def run(*arguments, board=ORIN, card=None, packages=()):
        monkeypatch.setattr(checks, "read_board", lambda: board)
        monkeypatch.setattr(checks, "desktop_gpu", lambda: card)
        monkeypatch.setattr(checks, "_version", lambda name: dict(packages).get(name, ""))
        monkeypatch.setattr(checks, "_check_import", lambda subject, *_: checks.Check(subject, "1.0"))
        return sar_detect(["doctor", *arguments]), capsys.readouterr().out

    return run


def test_a_healthy_board_is_named_and_told_to_build(doctor):
    status, said = doctor()
    assert status == 0
    for words in (
        "AGX Orin, JetPack 6",
        "Power mode: MAXN",
        "TensorRT: 8.5.2.2",
        "cure it: sar-detect build",
    ):
        assert words in said
    assert sar_detect(["build"]) == 0
    assert "ok       Engine of scout: fp16, verified" in doctor()[1]
    with detector.Detector() as default:
        assert {model.backend.name for model in default.models} == {"tensorrt"}


def test_the_trtexec_recipe_names_every_model_of_the_presets(blob_bundle, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    assert sar_detect(["build", "--for-trtexec"]) == 0
    commands, advice = capsys.readouterr()
    engines = sorted(f"{name}.engine" for name in (*PRESETS["balanced"].models, "thermal"))
    assert commands.count("--saveEngine") == len(engines)
    assert [word for word in advice.split() if word.endswith(".engine")] == engines


@pytest.mark.parametrize(("board", "cure"), [(TX2, "unofficial"), (ORIN, "--system-site-packages")])
def test_missing_bindings_get_the_cure_for_the_board(doctor, monkeypatch, board, cure):
    monkeypatch.setitem(sys.modules, "tensorrt", None)
    status, said = doctor(board=board)
    assert status == 1
    assert cure in said
    assert ("sudo jetson_clocks" in said) == ("nvpmodel -m" in said) == (board is TX2)


@pytest.mark.parametrize("generation", ["11"])
def test_packages_that_are_too_new_or_in_the_way(doctor, machine):
    machine.compute_capability = (7, 0)
    packages = {"pycuda": "2026.1", "onnxruntime": "1.32.0", "onnxruntime-gpu": "1.27.0"}
    status, said = doctor(board=None, card="Tesla V100-SXM2-16GB", packages=packages)
    assert status == 1
    for cure in ("tensorrt-cu12==10.3.0", "onnxruntime-gpu<1.27", "onnxruntime-gpu alone"):
        assert cure in said


def test_tensorrt_from_pip_on_a_jetson(doctor):
    assert "hides JetPack's" in doctor(packages={"tensorrt-cu12": "10.3.0"})[1]


@pytest.mark.skipif(sys.platform == "win32", reason="it has no signals")
def test_an_import_that_kills_python_is_survived(tmp_path, monkeypatch):
    (tmp_path / "deadly.py").write_text("import os; os.kill(os.getpid(), 4)")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    assert "OPENBLAS_CORETYPE" in checks._check_import("OpenCV", "deadly", "opencv").cure
    assert checks._check_import("NumPy", "numpy", "numpy").status == "ok"


@pytest.mark.parametrize("generation", ["8.2"])
def test_the_report_holds_the_set_up_the_tests_and_the_benchmark(doctor, tmp_path, monkeypatch):
    monkeypatch.setattr(report, "_BENCH", "print('timed rows')")
    monkeypatch.setattr(gpu_tests, "_SHAPES", ((3, 96, 96), (1, 160, 192)))
    monkeypatch.setitem(PRESETS, "paper", replace(PRESETS["paper"], frame_px=400))
    status, _ = doctor("--report", str(tmp_path / "report.txt"), board=TX2)
    text = (tmp_path / "report.txt").read_text()
    assert status == 0, text
    for words in (
        "Build scout in fp16: verified",
        "threads on expert",
        "Preset paper",
        "timed rows",
    ):
        assert words in text
    assert "in int8" not in text


def test_the_gpu_tests_can_fail(machine, blob_bundle):
    machine.distort = lambda logits: logits - 8
    passed = [check.subject for check in gpu_tests.run_gpu_tests() if check.status != "problem"]
    assert passed == []
