"""One thing that is boxed twice in a photo, or that took a few steps between photos.

Only measured places and sizes tell those from two things.
"""

from __future__ import annotations

from collections import Counter
from typing import Iterator, Sequence

import numpy as np
import shapely

from sar_detect.boxes import centres, iou, sizes_px
from sar_detect.geo.plane import Plane
from sar_detect.mission.appearance import MOST_ALIKE, unlikeness
from sar_detect.mission.association import CLEAR_SCORE, COMPARED, SAME_SPOT_M, Anchors
from sar_detect.mission.finds import Observation
from sar_detect.store.records import PhotoRecord, Sighting, boxes_of

_PART_SHARES = 0.7, 0.5  # of the smaller box that two share: if they are rivals in score, and if not
_PART_APART_M, _RIVAL_SHARE, _MOST_COMPARED = 0.9, 0.7, 200
_STRAY_APART_M, _STRAY_SHARE = 0.7, 0.25  # from a thing, and of the photos in which that was boxed
_PART_APART_SHARE = 0.55  # of the larger box's size, where that is more: a long shadow moves its middle far
_SIDE_BY_SIDE_M, _MOST_ASKED = 3.0, 7
_BETTER, _DOUBLED = 1.0, 3.0  # chi-squared: worth a change; and against a thing's second box in one photo
_STEPS_M = 4.0  # less than any radius without RTK, so one position still leads to all that is joined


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
    sizes = np.sqrt(np.maximum(areas[:, None], areas))
    is_near = (apart_m < _PART_APART_M) | (apart_px < _PART_APART_SHARE * sizes)
    is_part = np.triu((shared > np.where(is_rival, *_PART_SHARES)) & is_near, 1)
    wholes: dict[str, Sighting] = {}
    for at in np.flatnonzero(is_part.any(axis=1)).tolist():
        clear = np.flatnonzero(is_part[at] & is_rival[at])
        if people[at].id not in wholes and shared[np.ix_(clear, clear)].all():
            for part in np.flatnonzero(is_part[at]).tolist():
                wholes.setdefault(people[part].id, people[at])
    return wholes


def join_repeats(groups: Sequence[list[Observation]], fixed: int) -> None:
    """Empty each group that repeats another into that one. The first `fixed` groups stay as they are."""
    while _join_parts(groups, fixed):  # a part may have parts of its own
        pass
    _join_strays(groups, fixed)
    _join_same_spot(groups, fixed)
    join_moved(groups, fixed)
    _sort_out(groups, fixed)


def join_moved(groups: Sequence[list[Observation]], fixed: int = 0) -> None:
    """What looks the same as a clear thing a few steps away, where no photo shows the two together."""
    for lesser, greater in _neighbours(groups, fixed, _STEPS_M):
        if not (0 < len(lesser) <= len(greater) and _is_clear(greater) and _are_photos(lesser + greater)):
            continue
        is_alike = unlikeness(_best(lesser)[0], _best(greater), 1.0) <= -MOST_ALIKE
        if is_alike and _views(lesser).isdisjoint(_views(greater)):
            greater.extend(lesser)
            lesser.clear()


def _join_same_spot(groups: Sequence[list[Observation]], fixed: int) -> None:
    """Two things have no room there, however unlike a cut or hidden view of one may look."""
    for lesser, greater in _neighbours(groups, fixed, SAME_SPOT_M):
        is_mostly_apart = 2 * len(_views(lesser) & _views(greater)) < len(lesser) <= len(greater)
        if is_mostly_apart and _are_photos(lesser + greater):
            a, b = _best(lesser)[0], _best(greater)[0]
            if a.finder == b.finder and all(s.spread_m and s.spread_m[0] <= SAME_SPOT_M for s in (a, b)):
                greater.extend(lesser)
                lesser.clear()


def _sort_out(groups: Sequence[list[Observation]], fixed: int) -> None:
    """Neighbours are first matched while little is known of either. Now all their other views have a say."""
    anchors = Anchors()
    for a, b in _neighbours(groups, fixed, _SIDE_BY_SIDE_M):
        are_two = len(a) <= len(b) and not _views(a).isdisjoint(_views(b))
        if not (are_two and _is_clear(a) and _is_clear(b) and _are_photos(a + b)):
            continue
        for view in sorted(_views(a + b)):
            own = [[each for each in members if each.seen[0][0].key == view] for members in (a, b)]
            rests = [[each for each in members if each.seen[0][0].key != view] for members in (a, b)]
            if all(rests) and all(each.shown[1].error_m is not None for each in a + b):
                a[:], b[:] = (rest + some for rest, some in zip(rests, _shared_out(own, rests, anchors)))


def _shared_out(
    own: list[list[Observation]], rests: list[list[Observation]], anchors: Anchors
) -> list[list[Observation]]:
    """One photo's boxes of two things, as best fits the `rests`. A thing's best box speaks for its parts."""
    (aa, ab), (ba, bb) = (
        [anchors.misfit(_best(some)[0], _best(rest, _MOST_ASKED)) if some else 0.0 for rest in rests]
        for some in own
    )
    ways = [(aa + bb - _BETTER, own), (ab + ba, own[::-1])]
    if all(own) and not all(map(_is_clear, own)):  # a faint box may be a second one of the neighbour
        ways += [(aa + ba + _DOUBLED, [own[0] + own[1], []]), (ab + bb + _DOUBLED, [[], own[0] + own[1]])]
    return min(ways, key=lambda way: way[0])[1]


def _join_parts(groups: Sequence[list[Observation]], fixed: int) -> bool:
    """By most of the photos that have both, since in a few, two neighbours overlap too. False if none was."""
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
    views = {at: _views(groups[at]) for pair in votes for at in pair}
    joined: set[int] = set()
    for pair, count in votes.most_common():
        lesser, *greater = sorted(pair, key=lambda at: sum(each.score for each in groups[at]))
        if greater and joined.isdisjoint(pair) and 2 * count >= len(views[lesser] & views[greater[0]]):
            groups[greater[0]].extend(groups[lesser])
            groups[lesser].clear()
            joined.add(lesser)
    return bool(joined)


def _join_strays(groups: Sequence[list[Observation]], fixed: int) -> None:
    """A faint box or two right beside a thing that many photos show alone."""
    for stray, main in _neighbours(groups, fixed, _STRAY_APART_M):
        if stray and len(_views(stray)) <= _STRAY_SHARE * len(_views(main)):
            faint, clear = _best(stray)[0], _best(main)[0]
            if faint.score < _RIVAL_SHARE * clear.score and faint.finder == clear.finder:
                main.extend(stray)
                stray.clear()


def _neighbours(
    groups: Sequence[list[Observation]], fixed: int, reach_m: float
) -> Iterator[tuple[list[Observation], list[Observation]]]:
    """Each two groups whose best sightings are measured to be that near, both ways round."""
    bests = (
        (members, max(members, key=lambda each: each.score).seen[0]) for members in groups[fixed:] if members
    )
    things = [(members, s) for members, (record, s) in bests if record.measured and s.size_m]
    if not things:
        return
    lonlat = np.array([(sighting.lon, sighting.lat) for _, sighting in things], float)
    places = shapely.points(Plane(lonlat[0, 1], lonlat[0, 0]).to_metres(lonlat))
    around = shapely.buffer(places, reach_m, quad_segs=4)
    for a, b in shapely.STRtree(places).query(around, "contains").T.tolist():
        if a != b:
            yield things[a][0], things[b][0]


def _views(members: Sequence[Observation]) -> set[str]:
    return {each.seen[0][0].key for each in members}


def _best(members: Sequence[Observation], count: int = COMPARED) -> list[Sighting]:
    """The best first, and only one from each picture."""
    bests = {each.seen[0][0].key: each.shown[1] for each in sorted(members, key=lambda each: each.score)}
    return sorted(bests.values(), key=lambda each: -each.score)[:count]


def _is_clear(members: Sequence[Observation]) -> bool:
    return any(each.score >= CLEAR_SCORE for each in members)


def _are_photos(members: Sequence[Observation]) -> bool:
    """Video has tracks, which follow whoever moves and keep neighbours apart."""
    return all(isinstance(each.seen[0][0], PhotoRecord) for each in members)
