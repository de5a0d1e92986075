import gc
import os
import sys
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest

from sar_detect.boxes import centres
from sar_detect.engines import check
from sar_detect.engines.plan import make_plan
from sar_detect.engines.profiles import profiles_for
from sar_detect.files import write_atomically
from sar_detect.models.graphs import load_model
from sar_detect.runtime.backends.tensorrt import cache
from sar_detect.runtime.backends.tensorrt.engine_file import EngineCard, card_path, encode_card
from sar_detect.runtime.backends.tensorrt.versions import load_tensorrt
from tests.engines.doubles.bindings import VERSIONS, make_tensorrt
from tests.engines.doubles.driver import Machine, as_module, make_driver
from tests.models import picture_with

GENERATIONS = list(VERSIONS)
GPUS = {
    "8.2": ("NVIDIA Tegra X2", (6, 2)),
    "8.5": ("Xavier", (7, 2)),
    "10": ("Orin", (8, 7)),
    "11": ("Orin", (8, 7)),
}
CROWD = [(x, y, x + 26, y + 30) for x in range(30, 380, 76) for y in range(30, 380, 76)]


@contextmanager
def install_doubles(generation, cache_folder):
    """Stand in for TensorRT and pycuda, and fail at the end on any fault or leak."""
    machine = Machine(*GPUS[generation])
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(sys.modules, "pycuda", as_module("pycuda"))
        patch.setitem(sys.modules, "pycuda.driver", make_driver(machine))
        patch.setitem(sys.modules, "tensorrt", make_tensorrt(machine, generation))
        patch.setattr(cache, "_root", lambda: cache_folder)
        yield machine
    if machine.live:
        gc.collect()
    assert machine.faults == []
    assert machine.depth == 0, "a context left pushed aborts the process at exit"
    assert machine.broken or not machine.live, f"leaked {sorted(machine.live.values())}"


@pytest.fixture
def generation():
    return "8.5"


@pytest.fixture
def machine(generation, tmp_path, monkeypatch):
    with install_doubles(generation, tmp_path / "cache") as machine:
        yield machine
        monkeypatch.undo()  # later, it would put a double back in place of what a test replaced


@pytest.fixture
def red_people(monkeypatch):
    """The test models see red rectangles, not drawn figures."""
    monkeypatch.setattr(check, "drawn_pictures", lambda sensor="colour": [picture_with(CROWD, (400, 400))])
    monkeypatch.setattr(check, "DRAWN_PEOPLE_XY", centres(np.array(CROWD)))


def unchecked_engine(path, precision="fp16", with_card=True, profiles=None):
    model, engine = load_model(path), path.with_suffix(".engine")
    timings = path.with_suffix(".timings")
    plan = make_plan(
        load_tensorrt(), model, precision, profiles or profiles_for(model), 1 << 28, timings, lambda _: None
    )
    write_atomically(engine, plan)
    if with_card:
        metadata = {entry.key: entry.value for entry in model.metadata_props}
        write_atomically(card_path(engine), encode_card(EngineCard(metadata, precision=precision)))
    return engine


@pytest.fixture(scope="session")
def python_3_8():
    """A Python 3.8 with ONNX Runtime 1.11 and real bindings, which takes some setting up."""
    if "EVIDENCE_PYTHON" not in os.environ:
        pytest.skip("runs in .ci/tensorrt-evidence")
    return Path(os.environ["EVIDENCE_PYTHON"])
