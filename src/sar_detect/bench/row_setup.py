"""From a row to a detector: the frames, random networks and engines that it needs."""

from __future__ import annotations

import time
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import Sequence

import cv2
import numpy as np

from sar_detect.bench.flops import flops_per_pixel
from sar_detect.bench.random_networks import load_skeleton, write_int8_form, write_random_network
from sar_detect.bench.rows import PAPER_PX, THERMAL_WH, Row
from sar_detect.detector import Detector
from sar_detect.errors import SarError
from sar_detect.models.graphs import load_model, spec_in
from sar_detect.models.spec import SCORING_ROLES, Sensor
from sar_detect.runtime.backends.tensorrt.cache import cached_engine
from sar_detect.runtime.presets import PAPER_VIEWS, View
from sar_detect.sources.thermal import recognise_sensor
from sar_detect.synthetic.figures import draw_figure
from sar_detect.synthetic.sprites import paste
from sar_detect.synthetic.terrain import draw_terrain
from sar_detect.synthetic.thermal_ground import draw_thermal_scene


def drawn_photo() -> np.ndarray:
    """12 MP of drawn ground, with eight people."""
    rng = np.random.default_rng(0)
    photo = np.tile(draw_terrain(rng, (2000, 1500), px_per_m=50), (2, 2, 1))
    for x, y in rng.uniform(200, (3800, 2800), (8, 2)):
        paste(photo, draw_figure(rng, 55), x, y)
    return photo


def is_onnx(path: Path) -> bool:
    return path.suffix.lower() == ".onnx"


def finds_boxes(path: Path) -> bool:
    """A judge or a sieve never sees a whole frame, so it has no place in the paper's rows."""
    return not is_onnx(path) or getattr(spec_in(path), "role", None) not in SCORING_ROLES


def gflops_of(row: Row, model_pixels: Sequence[float]) -> float | None:
    """The cost of so many input pixels for each of the row's models. None if one is an engine."""
    if not all(isinstance(model, str) or is_onnx(model) for model in row.models):
        return None
    return sum(_flops_per_pixel(model) * pixels for model, pixels in zip(row.models, model_pixels)) / 1e9


def expected_gflops(row: Row) -> float | None:
    """For a square frame, without running it. None for a preset, whose work depends on the photo."""
    if row.frame_px is None:
        return None
    zooms = [View.parse(view).zoom for view in PAPER_VIEWS] if row.has_tta else [1.0]
    return gflops_of(row, [sum((row.frame_px * zoom) ** 2 for zoom in zooms)] * len(row.models))


@lru_cache(maxsize=None)
def _flops_per_pixel(model: str | Path) -> float:
    return flops_per_pixel(load_skeleton(model) if isinstance(model, str) else load_model(model))


class RowSetup:
    """Keeps what it makes in `folder`. `precision` is for the paper's rows that do not name their own."""

    def __init__(
        self,
        folder: Path,
        photos: Sequence[np.ndarray],
        backend: str | None,
        precision: str | None,
        classes: Sequence[str] = (),
    ) -> None:
        self._classes = classes
        self._folder, self._photos, self._backend, self._precision = folder, photos, backend, precision
        side = min(*photos[0].shape[:2], PAPER_PX)
        self._square = cv2.resize(photos[0][:side, :side], (PAPER_PX, PAPER_PX))
        self._engines: dict[tuple, Path] = {}
        self.building_s = 0.0
        self.has_thermal_photos = recognise_sensor(photos[0]) != "colour"

    def frames(self, row: Row, sensor: Sensor | None) -> Sequence[np.ndarray]:
        """The paper timed its networks on square cuts of its photos."""
        if sensor == "thermal" and not self.has_thermal_photos:
            return [draw_thermal_scene(np.random.default_rng(0), THERMAL_WH, [(160, 128), (400, 300)])]
        return [self._square] if row.has_random_weights else self._photos

    def open(self, row: Row) -> Detector:
        """The row's own models search every frame, whatever its sensor."""
        detector = self._open(row)
        detector.sensor = detector.first_sensor
        return detector

    def _open(self, row: Row) -> Detector:
        precision = row.precision or (self._precision if row.has_random_weights else None)
        paths = [m if isinstance(m, Path) else self._random_network(m, precision) for m in row.models]
        if self._backend == "tensorrt":
            paths = [self._engine(path, precision, row) if is_onnx(path) else path for path in paths]
        if row.method == "preset":
            return Detector(paths, row.preset, backend=self._backend, classes=self._classes)
        return Detector(
            paths,
            row.preset,
            backend=self._backend,
            precision=precision,
            tta=row.has_tta,
            fusion="wbf" if row.method == "wbf" else "nms",
            frame_px=row.frame_px,
            batch=row.batch,
            classes=self._classes,
        )

    def _random_network(self, size: str, precision: str | None) -> Path:
        path, int8 = self._folder / f"{size}.onnx", self._folder / f"{size}-int8.onnx"
        if not path.exists():
            write_random_network(size, self._square, path)
        if precision != "int8":
            return path
        write_int8_form(path, self._square, int8)
        return int8

    def _engine(self, path: Path, precision: str | None, row: Row) -> Path:
        """A preset runs the engines that searches do. New ones go unchecked, as random weights must."""
        from sar_detect.engines.build import build_engine

        if row.method == "preset":
            with suppress(SarError):  # there are none yet
                return cached_engine(path, required=True) or path
        shape = (row.batch, row.frame_px, row.frame_px) if row.batch and row.frame_px else None
        if (key := (path, precision, shape)) not in self._engines:
            start = time.perf_counter()
            built = build_engine(path, precision, largest_batch=shape, checked=False)
            self._engines[key] = self._folder / f"{len(self._engines)}.engine"
            built.copy_to(self._engines[key])
            built.path.unlink()  # a run's engines would fill the cache with gigabytes
            self.building_s += time.perf_counter() - start
        return self._engines[key]
