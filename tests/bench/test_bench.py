import json
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image

from sar_detect.bench import devices, estimate, row_setup, rows, suite
from sar_detect.bench.flops import flops_per_pixel
from sar_detect.bench.random_networks import SIZES, is_learned, load_skeleton
from sar_detect.bench.timing import Percentiles
from sar_detect.cli.main import sar_bench
from sar_detect.engines.build import build_engine
from sar_detect.errors import SarError, UsageError
from sar_detect.evaluation.convert import write_coco
from sar_detect.evaluation.labels import LabelledPhoto
from sar_detect.hardware import Board
from sar_detect.models.bundle import bundled_model
from sar_detect.runtime.presets import PRESETS
from tests.engines.conftest import install_doubles, unchecked_engine
from tests.models import blob_cascade, picture_with
from tests.runtime.test_foreign import YOLOV5, export

PERSON = [100, 80, 130, 120]
XAVIER_NX = Board("NVIDIA Jetson Xavier NX", "xavier-nx", "35.6.0", "5", "MODE_20W_6CORE", 1109, 1109, True)


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    """The command, on a machine with no GPU, with the table's frames shrunk to 192 px and less."""
    small = [replace(row, frame_px=row.frame_px // 16) for row in rows.TABLE_7]
    monkeypatch.setattr(rows, "TABLE_7", small)
    monkeypatch.setattr(estimate, "TABLE_7", small)
    monkeypatch.setattr(row_setup, "PAPER_PX", 96)
    monkeypatch.setattr(devices, "read_board", lambda: None)
    monkeypatch.setattr(devices, "desktop_gpu", lambda: None)
    monkeypatch.setattr(suite, "SHARE_SPENT_TIMING", 1e-9)
    photo = tmp_path / "photo.png"
    Image.fromarray(picture_with([PERSON], (320, 240))).save(photo)
    write_coco(
        [LabelledPhoto(photo, (320, 240), np.float32([PERSON]), np.empty((0, 4)))], tmp_path / "set.json"
    )

    def call(*words, status=0):
        assert sar_bench([str(photo), "--out", str(tmp_path / "out"), *map(str, words)]) == status
        printed = capsys.readouterr()
        saved = tmp_path / "out/bench.json"
        return printed.out + printed.err, json.loads(saved.read_text()) if saved.exists() else None

    return call


@pytest.mark.parametrize(("size", "gflops"), [("s", 15.8), ("m", 47.9), ("l", 107.6), ("x", 203.8)])
def test_the_networks_cost_what_the_paper_says(size, gflops):
    assert flops_per_pixel(load_skeleton(size)) * 640**2 / 1e9 == pytest.approx(gflops, rel=0.005)


@pytest.mark.parametrize("size", SIZES)
def test_the_weightless_graphs_are_those_of_the_networks_that_we_train(size):
    torch = pytest.importorskip("torch")
    from sar_detect.networks.detector import Network

    with torch.device("meta"):
        weights = Network({"yolo": size}, [[(1, 1)] * 3] * 3).state_dict()
    shipped = {t.name: tuple(t.dims) for t in load_skeleton(size).graph.initializer if is_learned(t)}
    assert {name: tuple(weight.shape) for name, weight in weights.items() if weight.ndim == 4} == {
        name: shape for name, shape in shipped.items() if len(shape) == 4
    }


def test_percentiles():
    assert Percentiles.from_samples(range(101)) == Percentiles(50, 95, 99)


def test_random_networks_are_timed_marked_and_never_scored(run, tmp_path):
    methods = "--method", "tta", "--method", "batch"
    text, saved = run(*methods, "--seconds", 9999, "--backend", "onnxruntime")
    assert [(row["method"], row["batch"]) for row in saved["rows"]] == [
        *[("TTA", 2)] * 4,
        *[("batch", batch) for batch in (1, 4, 8)],
    ]
    for row in saved["rows"]:
        assert row["random_weights"] and row["ap50"] is None and row["paper_ms"] is None
        assert list(row["timing"]["ms"]) == ["preprocess", "inference", "fusion", "total"]
    assert saved["rows"][-1]["gflops"] == pytest.approx(15.75 * (96 / 640) ** 2, rel=0.01)
    assert "s (random)" in text and "Paper's" not in text
    assert Image.open(tmp_path / "out/bench.png").width > 0


def test_rows_that_do_not_fit_say_so(run):
    text, saved = run("--method", "batch", "--seconds", 1e-9)
    assert [row["timing"] is not None for row in saved["rows"]] == [True, False, False]
    assert "no time for it" in saved["rows"][1]["note"] and "raise --seconds" in text


def test_presets_are_timed_even_when_time_is_up(run, tmp_path):
    scout, _ = blob_cascade(tmp_path)
    _, saved = run("--engine", scout, "--method", "preset", "--seconds", 1e-9)
    assert [row["timing"]["runs"] for row in saved["rows"]] == [2] * len(PRESETS)


def test_a_users_models_are_scored(run, tmp_path):
    scout, expert = blob_cascade(tmp_path)
    engines = "--engine", scout, "--engine", expert
    _, saved = run(*engines, "--labels", tmp_path / "set.json", "--method", "wbf", "--seconds", 9999)
    assert {(row["models"], row["random_weights"]) for row in saved["rows"]} == {("scout+expert", False)}
    assert saved["rows"][-1]["ap50"] == pytest.approx(1)


def test_a_precision_that_is_missing_is_no_failure_and_is_not_faked(run, monkeypatch):
    monkeypatch.setattr(rows, "TABLE_7", [r for r in rows.TABLE_7 if r.precision and r.batch == 1])
    _, saved = run("--method", "precision", "--backend", "onnxruntime", "--seconds", 9999)
    assert [row["precision"] for row in saved["rows"]] == ["fp32", None, "int8"]
    assert "no fp16" in saved["rows"][1]["note"]


def test_a_row_that_fails_spares_the_others_and_sets_the_exit_status(run, monkeypatch):
    open_row = row_setup.RowSetup.open

    def out_of_memory_at_eight(self, row):
        if row.batch == 8:
            raise SarError("out of memory")
        return open_row(self, row)

    monkeypatch.setattr(row_setup.RowSetup, "open", out_of_memory_at_eight)
    _, saved = run("--method", "batch", "--seconds", 9999, status=1)
    assert [row["note"] for row in saved["rows"]] == [None, None, "failed: out of memory"]


def test_another_device_is_refused_or_estimated(run):
    text, saved = run("--device", "tx2", status=2)
    assert "not the tx2" in text and "--estimate" in text and saved is None
    text, saved = run("--device", "orin", "--estimate", "--method", "baseline")
    assert saved["estimate"] and "ESTIMATE" in text and "Method:" in text
    assert "timing" not in saved["rows"][0]


def test_an_estimate_spans_the_papers_times_for_the_papers_network(tmp_path):
    assert sar_bench(["--device", "tx2", "--estimate", "--method", "baseline", "--out", str(tmp_path)]) == 0
    (row,) = json.loads((tmp_path / "bench.json").read_text())["rows"]
    assert row["estimated_ms"] == [171.2, 283.4]


@pytest.mark.parametrize(
    ("board", "gpu", "device", "backend", "expected"),
    [
        (XAVIER_NX, None, "xavier-nx", "onnxruntime-cuda", "onnxruntime-cuda"),
        (XAVIER_NX, None, "xavier-nx", "onnxruntime", UsageError),
        (XAVIER_NX, None, "orin", "tensorrt", UsageError),
        (None, "Tesla V100-SXM2-16GB", "v100", "torch-cuda", "torch-cuda"),
        (None, "NVIDIA H100", "v100", "torch-cuda", UsageError),
        (None, "NVIDIA H100", "cpu", "torch-cuda", UsageError),
    ],
)
def test_only_the_device_itself_passes_for_it(monkeypatch, board, gpu, device, backend, expected):
    monkeypatch.setattr(devices, "read_board", lambda: board)
    monkeypatch.setattr(devices, "desktop_gpu", lambda: gpu)
    if expected is UsageError:
        with pytest.raises(UsageError):
            devices.choose_backend(devices.describe_machine(), device, backend)
    else:
        assert devices.choose_backend(devices.describe_machine(), device, backend) == expected


def test_on_a_jetson_engines_are_built_and_set_beside_the_paper(run, tmp_path, monkeypatch):
    monkeypatch.setattr(devices, "read_board", lambda: XAVIER_NX)
    monkeypatch.setattr(rows, "TABLE_7", [r for r in rows.TABLE_7 if r.models == ("s",) and r.batch < 8])
    with install_doubles("8.5", tmp_path / "cache"):
        methods = "--method", "baseline", "--method", "precision"
        text, saved = run("--device", "xavier-nx", "--backend", "tensorrt", *methods, "--seconds", 9999)
    assert [(row["backend"], row["precision"], row["paper_ms"], row["note"]) for row in saved["rows"]] == [
        ("tensorrt", "fp32", 75.4, None),
        *[("tensorrt", precision, None, None) for precision in ("fp32", "fp16", "int8")],
        ("tensorrt", "fp16", 47.4, None),
    ]
    assert "MODE_20W_6CORE" in text and "Paper's total" in text


def test_on_a_jetson_a_users_engine_runs_in_its_own_precision(run, tmp_path, monkeypatch):
    monkeypatch.setattr(devices, "read_board", lambda: XAVIER_NX)
    with install_doubles("8.5", tmp_path / "cache"):
        engine = unchecked_engine(blob_cascade(tmp_path)[0], "fp16")
        _, saved = run(
            "--device", "xavier-nx", "--backend", "tensorrt", "--engine", engine, "--method", "baseline"
        )
    assert [(row["precision"], row["failed"]) for row in saved["rows"]] == [("fp16", False)]


def test_presets_are_timed_on_the_engines_that_searches_use(run, tmp_path):
    with install_doubles("8.5", tmp_path / "cache"):
        model = blob_cascade(tmp_path)[0]
        build_engine(model, "fp32", checked=False).make_default()
        row = rows.Row("preset", (model,), preset="fast")
        with row_setup.RowSetup(tmp_path, [picture_with([], (64, 64))], "tensorrt", None).open(row) as opened:
            assert opened.models[0].backend.precision == "fp32"


def test_a_run_that_is_stopped_keeps_its_finished_rows(run, tmp_path, monkeypatch):
    measure = suite._measure

    def stop_at_the_second(outcome, *arguments):
        if outcome.row.batch > 1:
            raise KeyboardInterrupt
        measure(outcome, *arguments)

    monkeypatch.setattr(suite, "_measure", stop_at_the_second)
    _, saved = run("--engine", blob_cascade(tmp_path)[0], "--method", "batch", "--seconds", 9999, status=130)
    assert [(row["batch"], bool(row["timing"]), row["note"]) for row in saved["rows"]] == [
        (1, True, None),
        *[(batch, False, "the run stopped before it") for batch in (4, 8)],
    ]


def test_stream_mode_reports_what_the_live_search_measured(tmp_path, monkeypatch, capsys):
    def measured(detector, source, size_wh, seconds):
        latencies = {f"latency_p{rank}_ms": rank for rank in (50, 95, 99)}
        return {
            "source": "x",
            "size_wh": size_wh,
            "searched": 3,
            "dropped": 1,
            "searched_fps": 9,
            **latencies,
        }

    monkeypatch.setattr("sar_detect.bench.stream.measure_stream", measured)
    assert sar_bench(["--stream", "--engine", str(blob_cascade(tmp_path)[0]), "--out", str(tmp_path)]) == 0
    streams = json.loads((tmp_path / "bench.json").read_text())["streams"]
    assert [stream["size_wh"] for stream in streams] == [[1920, 1080], [3840, 2160], [640, 512]]
    assert "50 / 95 / 99" in capsys.readouterr().out


def test_it_needs_no_torch(tmp_path):
    script = (
        "import sys; sys.modules['torch'] = None; import numpy; from pathlib import Path;"
        "import sar_detect.bench.report, sar_detect.bench.random_networks as networks;"
        "networks.write_random_network('s', numpy.zeros((64, 64, 3), 'uint8'), Path(sys.argv[1]))"
    )
    subprocess.run([sys.executable, "-c", script, tmp_path / "s.onnx"], check=True)


def test_another_tools_classes_can_be_chosen_and_a_judge_is_no_part_of_the_papers_rows(run, tmp_path):
    model = export(tmp_path / "m.onnx", YOLOV5, {"names": "['coche', 'persona', 'perro']"})
    engines = "--engine", model, "--engine", bundled_model("judge"), "--class", "persona"
    _, saved = run(*engines, "--method", "baseline", "--method", "wbf")
    assert len(saved["rows"]) == 1 and "judge" not in json.dumps(saved["rows"])
