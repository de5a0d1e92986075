"""Tests that only a real GPU can answer. They come with the package, so that any user can run them."""

from __future__ import annotations

import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import Callable, Iterator

import numpy as np

from sar_detect.checks import Check
from sar_detect.detector import Detector
from sar_detect.engines.build import build_engine
from sar_detect.engines.check import DRAWN_PEOPLE_XY, DRAWN_PERSON_PX, drawn_pictures
from sar_detect.errors import SarError
from sar_detect.evaluation.comparison import Comparison
from sar_detect.models.bundle import THERMAL_MODELS, bundled_model
from sar_detect.models.int8 import int8_form
from sar_detect.runtime.backends.choice import open_backend
from sar_detect.runtime.backends.tensorrt.gpu import open_gpu
from sar_detect.runtime.backends.tensorrt.versions import load_tensorrt
from sar_detect.runtime.presets import PRESETS

# Both profiles, short and overlong batches, and a change of shape at every call.
_SHAPES = ((64, 96, 96), (1, 96, 96), (1, 256, 320), (70, 64, 64), (3, 320, 192), (5, 128, 128))
_LOGIT_TOLERANCE = 0.03  # as a share of the largest


def run_gpu_tests() -> Iterator[Check]:
    """It builds engines of its own, and leaves those that searches use as they are."""
    try:
        gpu, _ = open_gpu(), load_tensorrt()
    except SarError as error:
        yield Check("GPU tests", f"skipped: {error}", "warning")
        return
    engines: dict[str, Path] = {}

    def build(name: str, precision: str) -> str:
        built = build_engine(bundled_model(name), precision)
        if precision == "fp16":
            engines[name] = built.path
        return built.card.check

    names = sorted({name for preset in PRESETS.values() for name in (*preset.models, *THERMAL_MODELS)})
    for name in names:
        for precision in ("fp16", "int8") if gpu.has_int8 and int8_form(bundled_model(name)) else ("fp16",):
            yield _attempt(f"Build {name} in {precision}", partial(build, name, precision))
    for name, engine in engines.items():
        yield _attempt(
            f"Batches and threads on {name}", partial(_compare_logits, bundled_model(name), engine)
        )
    for preset, settings in PRESETS.items():
        if set(settings.models) <= set(engines):
            files = [engines[name] for name in settings.models]
            yield _attempt(f"Preset {preset}", partial(_compare_searches, preset, files))


def _attempt(subject: str, test: Callable[[], str]) -> Check:
    start = time.perf_counter()
    try:
        return Check(subject, f"{test()} ({time.perf_counter() - start:.1f} s)")
    except Exception as error:  # whatever goes wrong on a new board is what the report is for
        return Check(subject, f"{type(error).__name__}: {error}", "problem")


def _compare_logits(model: Path, engine: Path) -> str:
    picture = drawn_pictures()[0]
    with closing(open_backend(model, "onnxruntime")) as cpu:
        side = cpu.input.shape[1]  # a judge's is fixed
        batches = [
            np.stack([picture[5 * at :, 3 * at :][: side or height, : side or width] for at in range(count)])
            for count, height, width in _SHAPES
        ]
        expected = [output.copy() for outputs in cpu.infer(batches) for output in outputs]
    with closing(open_backend(engine)) as gpu, ThreadPoolExecutor(4) as pool:
        runs = pool.map(lambda _: [output for outputs in gpu.infer(batches) for output in outputs], range(4))
        errors = [np.abs(a - b).max() / np.abs(b).max() for run in runs for a, b in zip(run, expected)]
    outcome = f"logits differ from ONNX Runtime's by up to {np.max(errors):.2%} of the largest"
    if not np.max(errors) <= _LOGIT_TOLERANCE:
        raise SarError(outcome)
    return outcome


def _compare_searches(preset: str, engines: list[Path]) -> str:
    comparison = Comparison("fp16")
    sizes = None if PRESETS[preset].frame_px else DRAWN_PERSON_PX
    cpu = Detector(preset=preset, person_px=sizes, backend="onnxruntime", precision="fp32")
    with cpu, Detector(engines, preset, person_px=sizes) as gpu:
        picture = drawn_pictures()[0]
        expected, found = cpu.search(picture).detections, gpu.search(picture).detections
        comparison.add(expected, found, cpu.min_score, DRAWN_PEOPLE_XY)
    if comparison.refused:
        raise SarError(str(comparison))
    return str(comparison)
