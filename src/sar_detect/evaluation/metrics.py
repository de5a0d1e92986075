"""How well a detector did on a labelled set."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Sequence

import numpy as np

from sar_detect.boxes import sizes_px
from sar_detect.detections import Detections
from sar_detect.evaluation.coco import CocoScores, score_coco
from sar_detect.evaluation.labels import LabelledPhoto
from sar_detect.evaluation.matching import Matches

# A loose box still leads a searcher to the person.
FOUND_IOU = 0.25
TIGHT_IOU = 0.5
FOUND_FALSE_ALARMS_PER_PHOTO = 2.0
FEW_FALSE_ALARMS_PER_PHOTO = 0.2  # 400 on a card of 2,000 photos
SIZE_BANDS_PX = {
    "under 8": (0, 8),
    "8-16": (8, 16),
    "16-32": (16, 32),
    "32-64": (32, 64),
    "64-128": (64, 128),
    "128 and over": (128, math.inf),
}
Z_95 = 1.959964


@dataclass(frozen=True)
class Share:
    """A count out of a total, such as the people found of all those labelled."""

    count: int
    total: int

    @classmethod
    def from_mask(cls, mask: np.ndarray) -> Share:
        return cls(int(mask.sum()), len(mask))

    @property
    def value(self) -> float:
        return self.count / self.total if self.total else math.nan

    @property
    def interval(self) -> tuple[float, float]:
        """Wilson's 95% interval. It takes people as independent, so is too narrow where they recur."""
        if not self.total:
            return 0.0, 1.0
        centre = self.count + Z_95**2 / 2
        spread = Z_95 * math.sqrt(self.count * (1 - self.value) + Z_95**2 / 4)
        widened = self.total + Z_95**2
        return max(0.0, (centre - spread) / widened), min(1.0, (centre + spread) / widened)

    def __str__(self) -> str:
        if not self.total:
            return "-"
        low, high = self.interval
        return f"{self.count}/{self.total} = {self.value:.2f} ({low:.2f}-{high:.2f})"


@dataclass(frozen=True)
class OperatingPoint:
    """What a searcher sees at one minimum score. People are matched at `FOUND_IOU`."""

    min_score: float
    recall: Share
    precision: Share
    false_alarms: int
    false_alarms_per_photo: float
    recall_by_size_px: dict[str, Share]


@dataclass(frozen=True, eq=False)
class Scores:
    """Each figure is worked out when it is first asked for."""

    photos: Sequence[LabelledPhoto]
    detections: Sequence[Detections]

    @cached_property
    def coco(self) -> CocoScores:
        return score_coco(self.photos, self.detections)

    @cached_property
    def loose_matches(self) -> Matches:
        return Matches.from_photos(self.photos, self.detections, FOUND_IOU)

    @cached_property
    def tight_matches(self) -> Matches:
        return Matches.from_photos(self.photos, self.detections, TIGHT_IOU)

    @property
    def ap50(self) -> float:
        return self.coco.ap50

    @property
    def found(self) -> float:
        """The share of people boxed at IoU 0.25 or more, at the score that gives two false alarms a photo."""
        return self.found_at(FOUND_FALSE_ALARMS_PER_PHOTO).value

    def found_at(self, false_alarms_per_photo: float) -> Share:
        return Share.from_mask(self.loose_matches.is_found(false_alarms_per_photo))

    def at_min_score(self, min_score: float) -> OperatingPoint:
        is_found = self.loose_matches.person_scores >= min_score
        false_alarms = int((self.loose_matches.false_alarm_scores >= min_score).sum())
        recall = Share.from_mask(is_found)
        size_px = np.concatenate([sizes_px(photo.xyxy) for photo in self.photos])
        by_size = {
            band: Share.from_mask(is_found[(size_px >= low) & (size_px < high)])
            for band, (low, high) in SIZE_BANDS_PX.items()
        }
        precision = Share(recall.count, recall.count + false_alarms)
        return OperatingPoint(
            min_score, recall, precision, false_alarms, false_alarms / len(self.photos), by_size
        )

    def by_group(self) -> dict[str, Scores]:
        """Each site or clip as a set of its own, with its own allowance of false alarms."""
        rows: dict[str, list[int]] = {}
        for row, photo in enumerate(self.photos):
            rows.setdefault(photo.group, []).append(row)
        return {
            group: Scores([self.photos[row] for row in members], [self.detections[row] for row in members])
            for group, members in sorted(rows.items())
        }


def evaluate(photos: Sequence[LabelledPhoto], detections: Sequence[Detections]) -> Scores:
    """Score one `Detections` for each photo. Pass weak ones too: AP and "found" choose their own scores."""
    if not photos or len(photos) != len(detections):
        raise ValueError(f"expected detections for each of {len(photos)} photos, and got {len(detections)}")
    return Scores(list(photos), list(detections))
