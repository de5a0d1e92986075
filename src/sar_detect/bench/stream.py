"""The rate and delay of the whole live search: decoding, detection, tracking and recording."""

from __future__ import annotations

import tempfile
import threading
from pathlib import Path
from typing import Any, Sequence

import numpy as np

from sar_detect.bench.rows import THERMAL_WH
from sar_detect.detector import Detector
from sar_detect.errors import SarError
from sar_detect.mission.locating import Locator
from sar_detect.mission.mission import Mission
from sar_detect.onboard.navigation import Navigation
from sar_detect.onboard.recorder import Recorder
from sar_detect.onboard.search import LiveSearch
from sar_detect.sources.live import Camera
from sar_detect.store.records import FrameRecord, Record
from sar_detect.synthetic.figures import draw_figure
from sar_detect.synthetic.panning import pan, write_video
from sar_detect.synthetic.sprites import paste
from sar_detect.synthetic.terrain import draw_terrain
from sar_detect.synthetic.thermal_ground import draw_thermal_scene

WARM_UP_S = 2.0
STREAM_SIZES_WH = ((1920, 1080), (3840, 2160), THERMAL_WH)
_SHARE_SPENT_TIMING = 0.5  # the rest goes to drawing the flight and warming up
_FPS, _SPEED_M_S, _SWATH_M, _PERSON_M = 30, 5, 50, 0.8


def time_streams(detector: Detector, source: str | None, seconds: float) -> list[dict[str, Any]]:
    sizes_wh = STREAM_SIZES_WH[:1] if source else STREAM_SIZES_WH
    setup = {"preset": detector.settings["preset"], "backend": detector.models[0].backend.name}
    each_s = _SHARE_SPENT_TIMING * seconds / len(sizes_wh)
    return [{**setup, **measure_stream(detector, source, size_wh, each_s)} for size_wh in sizes_wh]


def measure_stream(
    detector: Detector,
    source: str | None = None,
    size_wh: tuple[int, int] = (1920, 1080),
    seconds: float = 10,
) -> dict[str, Any]:
    """With no `source`, a synthetic flight of `size_wh` is played as if live, at 30 frames a second."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        if source is None:
            _write_flight(folder / "flight.mp4", size_wh, WARM_UP_S + seconds)
        camera = Camera(source or str(folder / "flight.mp4"))
        stop = threading.Event()
        timer = threading.Timer(WARM_UP_S + seconds, stop.set)
        timer.daemon = True
        timer.start()
        with Recorder(folder / "results", float("inf")) as recorder:
            LiveSearch(Navigation(camera), Locator()).run(detector, recorder, [], stop)
        timer.cancel()
        return {
            "source": camera.name if source else "synthetic",
            **rate_and_delay(list(Mission(recorder.folder).records.values())),
        }


def rate_and_delay(records: Sequence[Record]) -> dict[str, Any]:
    """Of one live session, after its warm-up."""
    frames = [record for record in records if isinstance(record, FrameRecord) and record.was_searched]
    times_s = np.array([record.time_s for record in frames], float)
    first = int(np.searchsorted(times_s, times_s[0] + WARM_UP_S)) if frames else 0
    if len(frames) - first < 2:
        reasons = "".join(f" ({record.reason})" for record in records[-1:] if record.reason)
        raise SarError(f"too few frames were searched to measure a rate{reasons}")
    frames, times_s = frames[first:], times_s[first:]
    p50, p95, p99 = np.percentile(np.array([record.age_ms for record in frames], float), [50, 95, 99]).round()
    return {
        "size_wh": [frames[-1].width, frames[-1].height],
        "person_px": frames[-1].person_px,
        "searched": len(frames),
        "dropped": sum(record.dropped for record in frames),
        "searched_fps": round(float((len(frames) - 1) / np.ptp(times_s)), 1),
        "latency_p50_ms": float(p50),
        "latency_p95_ms": float(p95),
        "latency_p99_ms": float(p99),
    }


def _write_flight(path: Path, size_wh: tuple[int, int], seconds: float) -> None:
    rng, (width, height) = np.random.default_rng(0), size_wh
    px_per_m = width / _SWATH_M
    length = 16 * int((height + seconds * _SPEED_M_S * px_per_m) / 16 + 1)
    rows = range(height // 2, length, height)
    if size_wh == THERMAL_WH:
        ground = draw_thermal_scene(rng, (width, length), [(rng.uniform(0.1, 0.9) * width, y) for y in rows])
    else:
        ground = draw_terrain(rng, (width, length), px_per_m)
        for y in rows:
            paste(ground, draw_figure(rng, _PERSON_M * px_per_m), int(rng.uniform(0.1, 0.9) * width), y)
    write_video(path, pan(ground, height, _SPEED_M_S * px_per_m / _FPS), _FPS)
