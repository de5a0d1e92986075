import json
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from itertools import groupby

import numpy as np
import pytest

from sar_detect import Detector
from sar_detect.engines.profiles import profiles_for
from sar_detect.errors import SarError, UsageError
from sar_detect.models.bundle import bundled_model
from sar_detect.models.graphs import load_model
from sar_detect.runtime.backends.tensorrt.backend import TensorRTBackend
from sar_detect.runtime.backends.tensorrt.engine_file import card_path
from sar_detect.runtime.backends.tensorrt.routing import Router
from sar_detect.runtime.presets import PRESETS
from tests.engines.conftest import GENERATIONS, unchecked_engine
from tests.engines.doubles.bindings import make_tensorrt
from tests.engines.graphs import decoding_model
from tests.models import blob_cascade, blob_model, picture_with
from tests.runtime.backend_contract import random_batches, random_model

PEOPLE = [(20, 30, 46, 60), (150, 100, 180, 124), (230, 20, 254, 52)]
every_generation = pytest.mark.parametrize("generation", GENERATIONS)


def left_to_right(found):
    return found.xyxy[np.argsort(found.xyxy[:, 0])]


@pytest.fixture
def engine(machine, tmp_path):
    return unchecked_engine(random_model(tmp_path / "model.onnx"))


@every_generation
def test_every_preset_with_tta_and_an_ensemble_finds_what_the_cpu_finds(machine, tmp_path):
    models = [*blob_cascade(tmp_path), blob_model(tmp_path / "second.onnx", "expert", score=0.7)]
    engines = [unchecked_engine(model, "fp32") for model in models]
    picture = picture_with(PEOPLE, (288, 160))
    for preset in PRESETS:
        options = {"frame_px": 288} if preset == "paper" else {"person_px": (20, 40)}
        with Detector(engines, preset, tta=True, **options) as gpu:
            found = gpu.detect(picture)
        with Detector(models, preset, tta=True, backend="onnxruntime", **options) as cpu:
            expected = cpu.detect(picture)
        assert len(found) == len(PEOPLE)
        np.testing.assert_allclose(left_to_right(found), left_to_right(expected), atol=0.01)


@every_generation
def test_bytes_go_up_where_they_can_and_half_floats_come_back(engine, machine, generation):
    with closing(TensorRTBackend(engine)) as backend:
        (outputs,) = backend.infer(random_batches([(1, 64, 64)]))
        _scratch, sent, *received = (block.filled for block in machine.memory.values() if block.filled)
    assert sent == 64 * 64 * 3 * (4 if generation == "8.2" else 1)
    assert received == [2 * output.size for output in outputs]


def test_the_next_batch_is_on_its_way_before_the_last_is_waited_for(engine, machine):
    with closing(TensorRTBackend(engine)) as backend:
        list(backend.infer(random_batches([(1, 64, 64)])))
        allocations = machine.allocations
        machine.history.clear()
        list(backend.infer(random_batches([(1, 64, 64)] * 3)))
        steps = [step for step in machine.history if step != "download"]
        steps = [step for step, _ in groupby(steps)]
        assert steps == [
            "upload",
            "compute",
            "upload",
            "compute",
            "wait",
            "upload",
            "compute",
            "wait",
        ]
        list(backend.infer(random_batches([(7, 32, 96), (1, 512, 512)])))
        assert machine.allocations == allocations


@every_generation
def test_a_steady_flight_changes_no_shape(machine, tmp_path):
    models = blob_cascade(tmp_path)
    crowds = [
        [(x, y, x + 26, y + 30) for x in range(20, 100 * n, 100) for y in (50, 300)] for n in (1, 6, 3, 7)
    ]
    frames = [picture_with(people, (1100, 400)) for people in crowds]
    with Detector([unchecked_engine(model) for model in models], "live", person_px=(16, 200)) as detector:
        for frame in frames[:2]:
            detector.detect(frame)
        machine.history.clear()
        assert [len(detector.detect(frame)) for frame in frames] == [len(people) for people in crowds]
    assert "compute" in machine.history
    assert "reshape" not in machine.history


def test_each_scale_of_tile_keeps_a_context_and_windows_come_in_two_lengths():
    def router(name):
        return Router(profiles_for(load_model(bundled_model(name))))

    scout, tiles = router("scout"), [(992, 1024, 3), (560, 992, 3), (176, 320, 3)]
    frames = [[list(scout.split(1, tile)) for tile in tiles] for _ in range(3)]
    assert frames == [[[(0, 1)], [(1, 1)], [(2, 1)]]] * 3
    expert = router("expert")
    assert list(expert.split(3, (80, 80, 3))) == [(0, 3)]
    assert list(expert.split(42, (80, 80, 3))) == [(1, 32), (0, 8), (0, 2)]
    assert list(expert.split(2, (80, 400, 3))) == [(2, 1)] * 2


def test_another_frame_can_queue_its_batch_while_one_is_waited_for(engine, machine):
    with closing(TensorRTBackend(engine)) as backend, ThreadPoolExecutor(1) as pool:
        batches, others = random_batches([(1, 64, 64)]), []
        list(backend.infer(batches))

        def search_another():
            machine.while_waiting = lambda: None
            others.extend(pool.submit(lambda: list(backend.infer(batches))).result(10))

        machine.while_waiting = search_another
        (outputs,) = backend.infer(batches)
    np.testing.assert_array_equal(outputs[0], others[0][0])


def test_closing_frees_everything_even_in_mid_search(engine, machine):
    backend = TensorRTBackend(engine)
    results = backend.infer(random_batches([(1, 64, 64)] * 4))
    next(results)
    backend.close()
    assert not machine.live
    with pytest.raises(UsageError, match="closed"):
        next(results)


def test_a_backend_that_is_dropped_is_freed(engine, machine):
    TensorRTBackend(engine)
    assert not machine.live


@pytest.mark.parametrize(
    "batch", [np.zeros((1, 64, 1600, 3), np.uint8), np.zeros((1, 64, 64, 3), np.float32)]
)
def test_a_batch_that_does_not_fit_is_named(engine, batch):
    with closing(TensorRTBackend(engine)) as backend, pytest.raises(
        UsageError, match="uint8 pictures of 16x16x3"
    ):
        list(backend.infer([batch]))


def test_a_gpu_that_fails_in_mid_search_is_an_error(engine, machine):
    with closing(TensorRTBackend(engine)) as backend:
        machine.broken = True
        with pytest.raises(SarError, match=r"the GPU failed .*launch failure"):
            list(backend.infer(random_batches([(1, 64, 64)])))


def test_running_out_of_memory_leaves_nothing_behind(engine, machine):
    machine.memory_bytes = 10 << 20
    with pytest.raises(SarError, match="out of memory"):
        TensorRTBackend(engine)
    assert not machine.live


def test_an_engine_from_another_gpu_or_version_says_what_to_do(engine, machine, monkeypatch):
    machine.compute_capability = (8, 7)
    with pytest.raises(SarError, match=r"sar-detect build.*incompatible device"):
        Detector(engine)
    monkeypatch.setitem(sys.modules, "tensorrt", make_tensorrt(machine, "10"))
    with pytest.raises(SarError, match=r"TensorRT 10.3.0 .*sar-detect build.*Version tag"):
        Detector(engine)


def test_a_missing_driver_or_package_says_what_to_do(engine, machine, monkeypatch):
    machine.has_driver = False
    with pytest.raises(SarError, match=r"no CUDA-capable device.*nvidia-smi"):
        Detector(engine)
    machine.has_driver = True
    for module, cure in [("tensorrt", "--system-site-packages"), ("pycuda.driver", "pip install pycuda")]:
        monkeypatch.setitem(sys.modules, module, None)
        with pytest.raises(SarError, match=cure):
            Detector(engine)


@every_generation
def test_an_ultralytics_engine_of_fixed_batch_takes_a_short_last_batch(machine, tmp_path):
    engine = unchecked_engine(decoding_model(tmp_path / "best.onnx", 4, 128), "fp32", with_card=False)
    prefix = json.dumps({"task": "detect", "stride": 32, "names": {"0": "person", "1": "car"}}).encode()
    engine.write_bytes(len(prefix).to_bytes(4, "little") + prefix + engine.read_bytes())
    with Detector(engine, tta=False, person_px=(20, 40)) as detector:
        found = detector.detect(picture_with(PEOPLE, (288, 160)))  # six tiles
    np.testing.assert_allclose(left_to_right(found), PEOPLE, atol=2)


def test_a_profile_of_one_shape_makes_a_free_graph_fixed(machine, tmp_path):
    engine = unchecked_engine(blob_model(tmp_path / "model.onnx"), profiles=[[(3, 128, 192, 3)] * 3])
    with Detector(engine, person_px=(20, 40)) as detector:
        found = detector.detect(picture_with(PEOPLE, (288, 160)))
    np.testing.assert_allclose(left_to_right(found), PEOPLE, atol=2)


def test_no_tile_is_smaller_than_the_engine_takes(machine, tmp_path):
    profile = [(1, 200, 320, 3), (1, 320, 320, 3), (2, 640, 640, 3)]
    engine = unchecked_engine(blob_model(tmp_path / "model.onnx"), profiles=[profile])
    with Detector(engine, person_px=(20, 40)) as detector:
        found = detector.detect(picture_with(PEOPLE, (288, 160)))
    np.testing.assert_allclose(left_to_right(found), PEOPLE, atol=2)


def test_a_batch_shorter_than_the_engine_takes_is_padded(machine, tmp_path):
    engine = unchecked_engine(blob_model(tmp_path / "fixed.onnx", shape=(4, 32, 32)))
    with closing(TensorRTBackend(engine)) as backend:
        results = backend.infer(random_batches([(1, 32, 32), (6, 32, 32)]))
        assert [len(outputs[0]) for outputs in results] == [1, 6]


def test_an_engine_of_free_batch_length_from_an_earlier_build_still_runs(machine, tmp_path):
    profiles = [
        [(1, 16, 16, 3), (n, side, side, 3), (n, side, side, 3)] for n, side in [(64, 128), (2, 1536)]
    ]
    engine = unchecked_engine(blob_model(tmp_path / "model.onnx", "expert"), profiles=profiles)
    with closing(TensorRTBackend(engine)) as backend:
        results = backend.infer(random_batches([(70, 32, 32), (3, 160, 32), (1, 32, 32)]))
        assert [len(outputs[0]) for outputs in results] == [70, 3, 1]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_user_may_name_the_classes_of_a_bare_engine(machine, tmp_path, encoding):
    engine = unchecked_engine(decoding_model(tmp_path / "bare.onnx", 1, 64), with_card=False)
    card_path(engine).write_text('{"names": ["swimmer", "boat"]}\r\n', encoding)
    with closing(TensorRTBackend(engine)) as backend:
        assert backend.metadata == {"names": "['swimmer', 'boat']"}


@pytest.mark.parametrize(
    ("card", "message"),
    [
        ("{", "is not the JSON"),
        ('{"metadata": 3}', "is not the JSON"),
        ('{"format_version": 2}', "later sar-detect"),
        ('{"engine_sha256": "0"}', "not the engine that"),
    ],
)
def test_a_wrong_file_beside_the_engine_is_named(engine, card, message):
    card_path(engine).write_text(card)
    with pytest.raises(UsageError, match=message):
        TensorRTBackend(engine)


@pytest.mark.parametrize("content", [b"", b"\x02\0\0\0{x", b"\xff" * 64])
def test_a_file_that_is_no_engine_is_refused(machine, tmp_path, content):
    (tmp_path / "junk.engine").write_bytes(content)
    with pytest.raises(SarError, match=r"cannot load .*junk\.engine"):
        Detector(tmp_path / "junk.engine")
