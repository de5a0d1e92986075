"""Boxes that show one thing twice in one photo. Only a measured scale tells them from two things."""

from __future__ import annotations

from collections import Counter
from typing import Sequence

import numpy as np
import shapely

from sar_detect.boxes import centres, iou, sizes_px
from sar_detect.geo.plane import Plane
from sar_detect.mission.finds import Observation
from sar_detect.store.records import PhotoRecord, Sighting, boxes_of

_PART_SHARES = 0.7, 0.5  # of the smaller box that two share: if they are rivals in score, and if not
_PART_APART_M, _RIVAL_SHARE, _MOST_COMPARED = 0.9, 0.7, 200
_STRAY_APART_M, _STRAY_SHARE = 0.7, 0.25  # from a thing, and of the photos in which that was boxed


def parts_of(sightings: Sequence[Sighting]) -> dict[str, Sighting]:
    """By their ids, the boxes of one measured photo that show a better box's thing again, with that box.

    Detectors often box a person, and again with their shadow, or their jacket alone. A box over two that
    stand apart is no such whole: they may be two people.
    """
    people = sorted((s for s in sightings if s.size_m and not s.is_clue), key=lambda s: -s.score)[
        :_MOST_COMPARED
    ]
    if len(people) < 2:
        return {}
    boxes, scores = boxes_of(people), np.array([each.score for each in people])
    areas, overlaps = sizes_px(boxes) ** 2, iou(boxes, boxes)
    shared = overlaps * (areas[:, None] + areas) / (1 + overlaps) / np.minimum(areas[:, None], areas)
    apart_px = np.linalg.norm(centres(boxes)[:, None] - centres(boxes), axis=2)
    apart_m = apart_px * [each.size_m for each in people] / np.sqrt(areas)
    is_rival = scores > _RIVAL_SHARE * scores[:, None]
    is_part = np.triu((shared > np.where(is_rival, *_PART_SHARES)) & (apart_m < _PART_APART_M), 1)
    wholes: dict[str, Sighting] = {}
    for at in np.flatnonzero(is_part.any(axis=1)).tolist():
        clear = np.flatnonzero(is_part[at] & is_rival[at])
        if people[at].id not in wholes and shared[np.ix_(clear, clear)].all():
            for part in np.flatnonzero(is_part[at]).tolist():
                wholes.setdefault(people[part].id, people[at])
    return wholes


def join_repeats(groups: Sequence[list[Observation]], fixed: int) -> None:
    """Empty each group that repeats another into that one. The first `fixed` groups stay as they are."""
    _join_parts(groups, fixed)
    _join_strays(groups, fixed)


def _join_parts(groups: Sequence[list[Observation]], fixed: int) -> None:
    """By most of the photos that have both, since in a few, two people side by side overlap too."""
    seen = [(at, *each.seen[0]) for at in range(fixed, len(groups)) for each in groups[at]]
    group_of = {sighting.id: at for at, _, sighting in seen}
    photos = {
        record.key: record for _, record, _ in seen if isinstance(record, PhotoRecord) and record.measured
    }
    votes = Counter(
        frozenset((group_of[part], group_of[whole.id]))
        for record in photos.values()
        for part, whole in parts_of(record.detections).items()
        if part in group_of and whole.id in group_of
    )
    views = {at: {each.seen[0][0].key for each in groups[at]} for pair in votes for at in pair}
    for pair, count in votes.most_common():
        lesser, *greater = sorted(pair, key=lambda at: sum(each.score for each in groups[at]))
        if greater and groups[lesser] and 2 * count >= len(views[lesser] & views[greater[0]]):
            groups[greater[0]].extend(groups[lesser])
            groups[lesser].clear()


def _join_strays(groups: Sequence[list[Observation]], fixed: int) -> None:
    """A faint box or two right beside a thing that many photos show alone."""
    bests = {
        at: max(members, key=lambda each: each.score).seen[0] for at, members in enumerate(groups) if members
    }
    things = [(at, s) for at, (record, s) in bests.items() if at >= fixed and record.measured and s.size_m]
    if not things:
        return
    lonlat = np.array([(sighting.lon, sighting.lat) for _, sighting in things], float)
    places = shapely.points(Plane(lonlat[0, 1], lonlat[0, 0]).to_metres(lonlat))
    counts = [len({each.seen[0][0].key for each in groups[at]}) for at, _ in things]
    around = shapely.buffer(places, _STRAY_APART_M, quad_segs=4)
    for stray, main in shapely.STRtree(places).query(around, "contains").T.tolist():
        (at, faint), (into, clear) = things[stray], things[main]
        is_stray = counts[stray] <= _STRAY_SHARE * counts[main] and faint.score < _RIVAL_SHARE * clear.score
        if is_stray and groups[into] and faint.finder == clear.finder:
            groups[into].extend(groups[at])
            groups[at].clear()
