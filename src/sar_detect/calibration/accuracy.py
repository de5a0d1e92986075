"""What int8 changes in whole searches."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Sequence

import onnx
from tqdm import tqdm

from sar_detect.calibration.samples import search_readable
from sar_detect.detections import Detections
from sar_detect.detector import Detector
from sar_detect.evaluation.comparison import ENOUGH_PEOPLE, Comparison
from sar_detect.evaluation.labels import LabelledPhoto
from sar_detect.evaluation.metrics import Scores, evaluate
from sar_detect.models.graphs import save_model
from sar_detect.runtime.backends.choice import fastest_cpu_backend

TARGET_AP50_LOSS = 0.01
# A model that loses more than this is broken, not merely rounded.
MOST_AP50_LOSS = 0.05
MOST_LOST_SHARE = 0.1


@dataclass(frozen=True)
class AccuracyChange:
    photos: list[Path]
    comparison: Comparison  # with the float model's own finds, which needs no labels
    scores: tuple[Scores, Scores] | None  # fp32 and int8, against labels

    @property
    def ap50_loss(self) -> float:
        return self.scores[0].ap50 - self.scores[1].ap50 if self.scores else 0.0

    @property
    def is_broken(self) -> bool:
        allowed = MOST_LOST_SHARE * max(self.comparison.people, ENOUGH_PEOPLE)
        return self.comparison.lost > allowed or self.ap50_loss > MOST_AP50_LOSS


def compare(
    float_model: Path, int8_model: onnx.ModelProto, photos: Sequence[Path], labels: Sequence[LabelledPhoto]
) -> AccuracyChange:
    """Search with both models on the CPU: the labelled photos if there are any, or else `photos`."""
    photos = [photo.path for photo in labels] or photos
    before, min_score = _search(float_model, "fp32", photos)
    with TemporaryDirectory() as folder:
        save_model(int8_model, Path(folder, "int8.onnx"))
        after, _ = _search(Path(folder, "int8.onnx"), "int8", list(before))

    comparison = Comparison("int8")
    for path, expected in before.items():
        comparison.add(expected, after[path], min_score)
    labels = [photo for photo in labels if photo.path in before]
    if not labels:
        return AccuracyChange(list(before), comparison, None)
    fp32, int8 = (evaluate(labels, [found[photo.path] for photo in labels]) for found in (before, after))
    return AccuracyChange(list(before), comparison, (fp32, int8))


def _search(model: Path, precision: str, photos: Sequence[Path]) -> tuple[dict[Path, Detections], float]:
    with Detector(model, tta=False, backend=fastest_cpu_backend(), precision=precision) as detector:
        searches = search_readable(detector, photos)
        progress = tqdm(searches, f"Searching in {precision}", len(photos), leave=False, disable=None)
        return {path: search.by_models for path, _, search in progress}, detector.min_score
