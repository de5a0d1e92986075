"""Timing one detector. A search returns only once its boxes are in host memory, so the device is in step."""

from __future__ import annotations

import math
import time
from dataclasses import dataclass
from itertools import cycle, islice
from typing import Sequence

import numpy as np
import psutil

from sar_detect.detector import Detector
from sar_detect.hardware import PowerMeter, gpu_memory_mb, read_board
from sar_detect.runtime.outcome import Search
from sar_detect.runtime.workers import WORKERS

LEAST_RUNS = 2


@dataclass(frozen=True)
class Percentiles:
    median: float
    p95: float
    p99: float

    @classmethod
    def from_samples(cls, samples: Sequence[float]) -> Percentiles:
        return cls(*np.percentile(samples, [50, 95, 99]).round(3).tolist())


@dataclass(frozen=True)
class Timing:
    """Times are for one frame, which is a batch's time over its length. What has no sensor is None."""

    runs: int
    ms: dict[str, Percentiles]  # preprocess, inference, fusion and total
    frames_per_s: float
    memory_mb: float  # resident in this process, at the end of the runs
    gpu_memory_mb: float | None
    gpu_mhz: float | None
    joules_per_frame: float | None
    max_temperature_c: float | None


def time_detector(
    detector: Detector, frames: Sequence[np.ndarray], batch: int | None, seconds: float
) -> tuple[Timing, list[Search]]:
    """After a warm-up, search one batch of whole frames at a time, for about `seconds`.

    Without `batch`, half of that time goes to a frame rate with several photos in hand, as in `run`.
    """
    supply, process = cycle(frames), psutil.Process()

    def run(count: int) -> list[Search]:
        return [search for _, search in detector.search_many(islice(supply, count))]

    # Runtimes prepare each of their threads anew for each shape of input.
    for frame in {frame.shape: frame for frame in frames}.values():
        list(detector.search_many([frame] * (batch or WORKERS)))

    searches: list[Search] = []
    # A cascade's work depends on the photo.
    least_runs = LEAST_RUNS if batch else max(LEAST_RUNS, len(frames))
    with PowerMeter() as meter:
        start = time.perf_counter()
        while len(searches) < least_runs or time.perf_counter() - start < (seconds if batch else seconds / 2):
            searches.append(run(batch or 1)[0])
        frame_s = (time.perf_counter() - start) / (len(searches) * (batch or 1))
        board = read_board()  # while the GPU's clock is still up
    joules_per_frame = meter.mean_power_w and meter.mean_power_w * frame_s
    if not batch:
        start = time.perf_counter()
        count = len(run(WORKERS * math.ceil(len(searches) / WORKERS)))
        frame_s = (time.perf_counter() - start) / count

    samples = {stage: [search.timings_ms[stage] for search in searches] for stage in searches[0].timings_ms}
    samples["total"] = [sum(search.timings_ms.values()) for search in searches]
    timing = Timing(
        runs=len(searches),
        ms={stage: Percentiles.from_samples(values) for stage, values in samples.items()},
        frames_per_s=1 / frame_s,
        memory_mb=process.memory_info().rss / 2**20,
        gpu_memory_mb=gpu_memory_mb() if detector.models[0].backend.on_gpu else None,
        gpu_mhz=board.gpu_mhz if board else None,
        joules_per_frame=joules_per_frame,
        max_temperature_c=meter.max_temperature_c,
    )
    return timing, searches
