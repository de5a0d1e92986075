"""What int8 changes in whole searches."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Mapping, Sequence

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
    models: Sequence[Path],
    int8_forms: Mapping[Path, onnx.ModelProto],
    photos: Sequence[Path],
    labels: Sequence[LabelledPhoto],
    classes: Sequence[str] = (),
) -> AccuracyChange:
    """Search the labelled photos, or else `photos`, on the CPU: in fp32, and again with the int8 forms."""
    photos = [photo.path for photo in labels] or photos
    before, min_score = _search(models, "fp32", photos, classes)
    with TemporaryDirectory() as folder:
        rounded = {path: Path(folder, f"{number}.onnx") for number, path in enumerate(int8_forms)}
        for path, form in int8_forms.items():
            save_model(form, rounded[path])
        after, _ = _search([rounded.get(path, path) for path in models], None, list(before), classes)

    comparison = Comparison("int8")
    for path, expected in before.items():
        comparison.add(expected, after[path], min_score)
    labels = [photo for photo in labels if photo.path in before]
    if not labels:
        return AccuracyChange(list(before), comparison, None)
    fp32, int8 = (evaluate(labels, [found[photo.path] for photo in labels]) for found in (before, after))
    return AccuracyChange(list(before), comparison, (fp32, int8))


def _search(
    models: Sequence[Path], precision: str | None, photos: Sequence[Path], classes: Sequence[str]
) -> tuple[dict[Path, Detections], float]:
    backend = fastest_cpu_backend()
    with Detector(models, tta=False, backend=backend, precision=precision, classes=classes) as detector:
        searches = search_readable(detector, photos)
        progress = tqdm(
            searches, f"Searching in {precision or 'int8'}", len(photos), leave=False, disable=None
        )
        return {path: search.by_models for path, _, search in progress}, detector.min_score
