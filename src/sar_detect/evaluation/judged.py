"""The boxes that reviewers judged, which our COCO files list with each image for `sar-train` alone.

Other programs would take a rejected box among the annotations for something to find.
"""

from __future__ import annotations

import json
import math
from pathlib import Path
from typing import Any, NamedTuple, Sequence

from sar_detect.errors import UsageError
from sar_detect.evaluation.labels import LabelledPhoto

REVIEW = "review"  # the source of photos that verdicts have labelled


class Judged(NamedTuple):
    xyxy: tuple[float, float, float, float]
    is_person: bool
    find: str  # the same in each photo of one thing


def add_judged(coco: dict[str, Any], boxes: Sequence[Sequence[Judged]]) -> dict[str, Any]:
    images = [
        {**image, "judged": [each._asdict() for each in own]} for image, own in zip(coco["images"], boxes)
    ]
    return {**coco, "images": images}


def read_judged(path: Path, photos: Sequence[LabelledPhoto]) -> dict[Path, list[Judged]]:
    """By photo, for those that have a list. `photos` are what `read_labels` gave for the same path."""
    if not any(photo.source == REVIEW for photo in photos):
        return {}
    path = next(path.rglob("*.json"), path) if path.is_dir() else path
    try:
        return {
            photo.path: [_judged(**each) for each in image["judged"]]
            for photo, image in zip(photos, json.loads(path.read_bytes())["images"])
            if "judged" in image
        }
    except (TypeError, ValueError, KeyError) as error:
        raise UsageError(f"{path} has a damaged list of verdicts ({error}); export it again") from None


def _judged(xyxy: Sequence[float], is_person: bool, find: str) -> Judged:
    x1, y1, x2, y2 = map(float, xyxy)
    if not (x1 < x2 and y1 < y2 and math.isfinite(x1 + y1 + x2 + y2)):
        raise ValueError(f"{xyxy} is no box")
    return Judged((x1, y1, x2, y2), bool(is_person), str(find))
