"""Whether training did harm: its models against those that it started from, on photos that it never saw."""

from __future__ import annotations

import math
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Sequence

import numpy as np
from tqdm import tqdm

from sar_detect.boxes import iou, sizes_px
from sar_detect.detections import Detections
from sar_detect.detector import Detector
from sar_detect.evaluation.judged import REVIEW
from sar_detect.evaluation.labels import LabelledPhoto
from sar_detect.evaluation.matching import FALSE_ALARM, match_photo
from sar_detect.evaluation.scoring import load_picture
from sar_detect.training.recipe import Paste
from sar_detect.training.stand_ins import StandIns

MOST_PHOTOS, STAND_INS, USUAL_PERSON_PX = 60, 100, 36
MIN_IOU = 0.25
# Changes within these are chance, as a score that slips over the threshold: shares of what was there before.
PEOPLE_SLACK, DRAWN_SLACK, ALARM_SLACK = 0.02, 0.05, 0.2
LEAST_CHANGE = 3  # of drawn people, or of false alarms
ENOUGH_PEOPLE = 20


@dataclass
class Tally:
    """What one set of models reported at the default score."""

    people: int = 0
    drawn: int = 0
    false_alarms: int = 0


@dataclass
class Comparison:
    photos: int = 0
    people: int = 0
    drawn: int = 0
    before: Tally = field(default_factory=Tally)
    after: Tally = field(default_factory=Tally)

    @property
    def faults(self) -> list[str]:
        before, after = self.before, self.after
        loses_people = before.people - after.people > PEOPLE_SLACK * before.people
        checks = {
            "find fewer people": loses_people,
            "find fewer drawn people": _exceeds(before.drawn - after.drawn, DRAWN_SLACK * before.drawn),
            "raise more false alarms": _exceeds(
                after.false_alarms - before.false_alarms, ALARM_SLACK * before.false_alarms
            ),
        }
        return [fault for fault, holds in checks.items() if holds]

    def __str__(self) -> str:
        if not self.photos:
            return (
                "CANNOT TELL whether the new models are worse than those that they started from: no photo "
                "was held out. Give more photos, or compare with `sar-detect eval` on others."
            )
        before, after = self.before, self.after
        rows = [
            (f"On {self.photos:,} held-out photo{'s' * (self.photos > 1)}", "before", "after"),
            *[(f"People found, of {self.people:,}", before.people, after.people)] * bool(self.people),
            *[(f"Drawn people found, of {self.drawn:,}", before.drawn, after.drawn)] * bool(self.drawn),
            ("False alarms", before.false_alarms, after.false_alarms),
        ]
        return "\n".join([*("{:<32}{:>8}{:>8}".format(*row) for row in rows), *self._conclusion()])

    def _conclusion(self) -> list[str]:
        before, after = self.before, self.after
        checks = {
            "find more people": after.people - before.people > PEOPLE_SLACK * before.people,
            "raise fewer false alarms": _exceeds(
                before.false_alarms - after.false_alarms, ALARM_SLACK * before.false_alarms
            ),
        }
        gains = " and ".join(gain for gain, holds in checks.items() if holds)
        if self.faults:
            though = f", though they {gains}" * bool(gains)
            return [f"WORSE: the new models {' and '.join(self.faults)}{though}. Keep the old ones."]
        if not before.people and not after.people:
            why = "neither set finds any in" if self.people else "there are none in"
            return [
                f"The new models {gains or 'raise about as many false alarms'}.",
                f"CANNOT TELL whether they miss more real people: {why} the held-out photos.",
            ]
        few = f" {self.people} sightings of people are few to judge by." * (self.people < ENOUGH_PEOPLE)
        return [
            f"BETTER: the new models {gains}."
            if gains
            else "NO CLEAR DIFFERENCE: the old models do as well.",
            f"This holds for ground like that of these photos, and no other was tried.{few}",
        ]


def compare(before: Sequence[Path], after: Sequence[Path], photos: Sequence[LabelledPhoto]) -> Comparison:
    """Each set of models searches as `sar-detect run` would with it."""
    photos = sorted(photos, key=lambda photo: not len(photo.xyxy))
    half = MOST_PHOTOS // 2  # with people first, and with nobody last
    photos = photos if len(photos) <= MOST_PHOTOS else [*photos[:half], *photos[-half:]]
    result = Comparison(len(photos), sum(len(photo.xyxy) for photo in photos))
    if not photos:
        return result
    rng = np.random.default_rng(list(b"no training has this seed"))
    stand_ins, sizes = StandIns(rng, Paste()), np.concatenate([sizes_px(photo.xyxy) for photo in photos])
    size_px = float(np.median(sizes)) if len(sizes) else USUAL_PERSON_PX
    with Detector(before) as old, Detector(after) as new:
        for photo in tqdm(photos, "comparing", leave=False, disable=None):
            picture = load_picture(photo.path, old.first_sensor)
            assert picture.rgb is not None
            places = rng.random((math.ceil(STAND_INS / len(photos)) * (old.first_sensor == "colour"), 2))
            crops = [
                crop for xy in places * photo.size_wh if (crop := stand_ins.near(picture.rgb, xy, size_px))
            ]
            result.drawn += len(crops)
            pictures = [picture, *(replace(picture, rgb=crop.rgb, extra_person_px=None) for crop in crops)]
            for detector, tally in (old, result.before), (new, result.after):
                searches = detector.search_many(pictures, lambda each: each)
                found, *others = (
                    search.detections.with_min_score(detector.min_score) for _, search in searches
                )
                _count(tally, photo, found)
                tally.drawn += sum(
                    bool((iou(c.xyxy, f.xyxy) >= MIN_IOU).any()) for c, f in zip(crops, others)
                )
    return result


def _count(tally: Tally, photo: LabelledPhoto, found: Detections) -> None:
    outcomes = match_photo(photo, found, MIN_IOU)
    tally.people += int((outcomes >= 0).sum())
    # A review's ignore regions are mostly the weak candidates, which is just where new false alarms appear.
    tally.false_alarms += int((outcomes < 0 if photo.source == REVIEW else outcomes == FALSE_ALARM).sum())


def _exceeds(change: int, slack: float) -> bool:
    return change >= LEAST_CHANGE and change > slack
