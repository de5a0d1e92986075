"""Compares an engine's boxes and scores with the fp32 model's, through the whole of the runtime."""

from __future__ import annotations

from contextlib import ExitStack, closing
from itertools import product
from pathlib import Path
from typing import Any, Iterable, Sequence

import numpy as np
from tqdm import tqdm

from sar_detect.boxes import centres, sizes_px
from sar_detect.detections import Detections
from sar_detect.detector import Detector
from sar_detect.evaluation.comparison import Comparison
from sar_detect.models.bundle import bundled_model
from sar_detect.models.graphs import load_model, metadata_of
from sar_detect.models.spec import SCORING_ROLES, ModelSpec, Sensor
from sar_detect.runtime.backends.choice import open_backend
from sar_detect.runtime.model import Model
from sar_detect.runtime.scoring import logit, score_boxes, sigmoid
from sar_detect.runtime.windows import cut
from sar_detect.sources.photos import read_photo
from sar_detect.synthetic.figures import draw_figure
from sar_detect.synthetic.sprites import paste
from sar_detect.synthetic.terrain import draw_terrain
from sar_detect.synthetic.thermal_ground import draw_thermal_scene

DRAWN_PERSON_PX = (24, 48)
DRAWN_PEOPLE_XY = np.array(list(product(range(64, 768, 128), repeat=2)))  # in each drawn picture
_WINDOW_PX, _WINDOW_PEOPLE, _MOST_WINDOWS = 96, 3, 256


def check_engine(
    engine: Path, fp32_model: Path, precision: str, photos: Sequence[Path]
) -> dict[str, Comparison]:
    """By use: on tiles and, for an expert, also on windows, which run other kernels."""
    on_tiles, on_windows = Comparison(precision), Comparison(precision)
    spec = ModelSpec.from_metadata(metadata_of(load_model(fp32_model)))
    sensor = spec.sensor if spec else "colour"
    pictures: Iterable[np.ndarray] = map(read_photo, photos) if photos else drawn_pictures(sensor)
    if spec and spec.role in SCORING_ROLES:
        return {"windows": _check_scorer(engine, fp32_model, on_windows, pictures)}
    windows: list[np.ndarray] = []
    options: dict[str, Any] = {"tta": False, "sensor": sensor}
    options["person_px"] = None if photos or sensor == "thermal" else DRAWN_PERSON_PX
    with Detector(fp32_model, backend="onnxruntime", **options) as fp32, Detector(engine, **options) as built:
        for rgb in tqdm(pictures, "Comparing with fp32", len(photos) or None, leave=False, disable=None):
            expected, found = fp32.search(rgb).by_models, built.search(rgb).by_models
            people = on_tiles.add(expected, found, fp32.min_score, None if photos else DRAWN_PEOPLE_XY)
            windows += _windows(rgb, people[: _MOST_WINDOWS - len(windows)])
        if fp32.models[0].role != "expert":
            return {"tiles": on_tiles}
    options = {"tta": False, "frame_px": _WINDOW_PX, "batch": 32, "sensor": sensor}
    with Detector(fp32_model, backend="onnxruntime", **options) as fp32, Detector(engine, **options) as built:
        for (_, wanted), (_, got) in zip(list(fp32.search_many(windows)), list(built.search_many(windows))):
            on_windows.add(wanted.by_models, got.by_models, fp32.min_score)
    return {"tiles": on_tiles, "windows": on_windows}


def _check_scorer(
    engine: Path, fp32_model: Path, comparison: Comparison, pictures: Iterable[np.ndarray]
) -> Comparison:
    """Both score the same boxes, which the bundled scout finds."""
    with ExitStack() as stack:
        scout = stack.enter_context(Detector(bundled_model("scout"), backend="onnxruntime", sensor="colour"))
        backends = open_backend(fp32_model, "onnxruntime"), open_backend(engine)
        scorers = [Model(stack.enter_context(closing(backend))) for backend in backends]
        for rgb in pictures:
            found = scout.detect(rgb)[:_MOST_WINDOWS]
            if len(found):
                logits = (
                    logit(found.scores) + score_boxes(each, rgb, found.xyxy, None)[0] for each in scorers
                )
                expected, got = (Detections(found.xyxy, sigmoid(each)) for each in logits)
                comparison.add(expected, got, scout.min_score)
    return comparison


def drawn_pictures(sensor: Sensor = "colour") -> list[np.ndarray]:
    """The demo's ground and figures, but with 72 people, since its flight has too few to judge by."""
    rng = np.random.default_rng(0)
    if sensor == "thermal":
        return [draw_thermal_scene(rng, (768, 768), DRAWN_PEOPLE_XY.tolist()) for _ in range(2)]
    pictures = [draw_terrain(rng, (768, 768), 34.0) for _ in range(2)]
    for picture, (x, y) in product(pictures, DRAWN_PEOPLE_XY.tolist()):
        paste(picture, draw_figure(rng, rng.uniform(28, 44)), x, y)
    return pictures


def _windows(rgb: np.ndarray, people: Detections) -> list[np.ndarray]:
    windows = list(np.empty((len(people), _WINDOW_PX, _WINDOW_PX, 3), np.uint8))
    for window, centre, side in zip(windows, centres(people.xyxy), sizes_px(people.xyxy) * _WINDOW_PEOPLE):
        corner = np.maximum(centre - side / 2, 0)
        cut(rgb, np.hstack([corner, corner + side]).round().astype(int), window)
    return windows
