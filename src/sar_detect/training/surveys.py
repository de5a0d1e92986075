"""Searches of whole training photos, by models that are trained already."""

from __future__ import annotations

import math
from itertools import product
from pathlib import Path
from typing import Any, Sequence

import numpy as np
import torch
from tqdm import tqdm

from sar_detect.boxes import centres, intersections, sizes_px
from sar_detect.detections import Detections
from sar_detect.detector import Detector, Picture
from sar_detect.training.photo_set import TrainingPhoto

# The same ground fools a model in other places at each scale.
SURVEYED_PERSON_PX = ((6, 60), (10, 100), (16, 160))
LEAST_SURVEYED_SCORE = 0.03
MOST_SURVEYED_PIXELS = 1_000_000_000


def search_photos(
    models: Sequence[Path],
    photos: Sequence[TrainingPhoto],
    title: str,
    smallest_px: float | None = None,
    **options: Any,
) -> list[Detections]:
    extra_px = None if smallest_px is None else (smallest_px, smallest_px)
    with Detector(models, backend="torch-cuda" if torch.cuda.is_available() else None, **options) as detector:
        searches = detector.search_many(
            photos, lambda photo: Picture(photo.level(), extra_px, sensor=detector.first_sensor)
        )
        return [s.by_models for _, s in tqdm(searches, title, len(photos), leave=False, disable=None)]


def survey_false_alarms(models: Sequence[Path], photos: Sequence[TrainingPhoto]) -> np.ndarray:
    """Each box, at each stage of the cascade, that touches no label: its photo's index, x, y, size and score.

    A scout covers ground some hundred times faster than training does, so finds what a short run never meets.
    """
    step = math.ceil(sum(math.prod(photo.labels.size_wh) for photo in photos) / MOST_SURVEYED_PIXELS)
    rows = []
    for person_px, stages in product(SURVEYED_PERSON_PX, range(1, len(models) + 1)):
        options: dict[str, Any] = {"person_px": person_px, "min_score": LEAST_SURVEYED_SCORE, "tta": False}
        for number, found in enumerate(
            search_photos(models[:stages], photos[::step], "surveying", **options)
        ):
            labels = photos[number * step].labels
            found = found[~intersections(found.xyxy, np.vstack([labels.xyxy, labels.ignore_xyxy])).any(1)]
            owners = np.full(len(found), number * step)
            rows.append(np.column_stack([owners, centres(found.xyxy), sizes_px(found.xyxy), found.scores]))
    return np.concatenate(rows)
