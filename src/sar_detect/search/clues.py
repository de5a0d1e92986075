"""Puts the colour finder's patches in a picture's record: on the person who wears them, or as clues."""

from __future__ import annotations

from typing import Callable, Mapping

import numpy as np

from sar_detect.boxes import areas, intersections
from sar_detect.colour.finder import worn
from sar_detect.colour.names import UNUSUAL
from sar_detect.detections import Detections
from sar_detect.mission.finds import raised
from sar_detect.store.records import PictureRecord, Sighting, boxes_of

_MOST_WEAK = 8  # for each colour
_LEAST_MATCH = 0.35  # of a person
_ON_IT = 0.5  # the share of a box that lies in another
_SAME_PATCH_PX = 4  # boxes so near are one thing


def add_clues(
    record: PictureRecord,
    rgb: np.ndarray,
    ranked: Mapping[str, Detections],
    min_score: float,
    keeps: Callable[[Sighting], bool] | None = None,
) -> list[Sighting]:
    """Returns the new sightings. What the record has from earlier searches can only rise."""
    record.colours = tuple(dict.fromkeys([*record.colours, *ranked]))
    added = []
    for name, patches in ranked.items():
        if keeps:
            sightings = map(Sighting, map(tuple, patches.xyxy.tolist()), patches.scores.tolist())
            patches = patches[np.array(list(map(keeps, sightings)), bool)]
        patches = patches[: np.sum(patches.scores >= min_score) + _MOST_WEAK]
        added += _add_patches(record, name, _dress(record, rgb, name, patches, min_score), min_score)
    return added


def _dress(
    record: PictureRecord, rgb: np.ndarray, name: str, patches: Detections, min_score: float
) -> Detections:
    """Note who is of the colour. Returns the patches that are on no detected person."""
    people = [each for each in record.sightings if not each.is_clue]
    boxes = boxes_of(people)
    is_on = intersections(boxes, patches.xyxy) >= _ON_IT * areas(patches.xyxy)
    matches = np.maximum(worn(rgb, boxes, name), (is_on * patches.scores).max(1, initial=0))
    # Most people wear something unusual, but so does much of what is mistaken for them.
    for person, match in zip(people, (matches * (0.6 if name == UNUSUAL else 1)).tolist()):
        if match >= _LEAST_MATCH:
            _note_match(person, name, match)
            if 2 * person.score >= min_score and raised(person.score, match) >= min_score:
                person.score = max(person.score, min_score)  # or readers' thresholds would hide it
                record.promote(person)
    detected = {each.id for each in record.detections}
    return patches[~is_on[[person.id in detected for person in people]].any(0)] if people else patches


def _add_patches(record: PictureRecord, name: str, patches: Detections, min_score: float) -> list[Sighting]:
    clues = [each for each in record.sightings if each.is_clue]
    added: list[Sighting] = []
    ids = {each.id for each in record.sightings}
    for box, score in zip(map(tuple, patches.xyxy.tolist()), patches.scores.tolist()):
        clue = next((each for each in clues if _are_one(box, each.box)), None)
        if clue is None:
            if (id_ := record.sighting_id(box)) in ids:  # a weak person's very box
                continue
            clue = Sighting(box, 0, id=id_, finder="colour")
            for sightings in record.weak, clues, added:
                sightings.append(clue)
        _note_match(clue, name, score)
        clue.score = max(clue.score, round(score, 4))
        if clue.score >= min_score:
            record.promote(clue)
    return added


def _are_one(a: tuple[float, ...], b: tuple[float, ...]) -> bool:
    return max(a[0] - b[2], b[0] - a[2], a[1] - b[3], b[1] - a[3]) <= _SAME_PATCH_PX


def _note_match(sighting: Sighting, name: str, match: float) -> None:
    matches = sighting.matches or {}
    sighting.matches = {**matches, name: max(matches.get(name, 0), round(match, 2))}
