"""Weighs each plausible thing by all the measured photos that show its spot.

A photo with a box there has already given its word. In one without, the scout may have passed a faint person
by, so the experts look at the spot itself. That takes decoding the photo again, so there is an allowance,
and the likeliest things come first. Past it, the first search's silence counts as the answer.
"""

from __future__ import annotations

from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from typing import Collection, Iterator, Sequence

import numpy as np
import shapely

from sar_detect.boxes import centres, from_centres, sizes_px
from sar_detect.detector import Detector
from sar_detect.errors import SarError
from sar_detect.geo.projection import PERSON_M
from sar_detect.mission.association import group
from sar_detect.mission.evidence import NOTHING_SEEN, weighed
from sar_detect.mission.finds import Observation
from sar_detect.mission.locating import projection_of
from sar_detect.mission.mission import Mission
from sar_detect.mission.repeats import join_moved, parts_of
from sar_detect.runtime.workers import WORKERS, map_ahead
from sar_detect.search.placing import rewrite
from sar_detect.store.folder import Writer
from sar_detect.store.pictures import save_pictures, whole_rgb
from sar_detect.store.records import PhotoRecord, Sighting

_PLAUSIBLE, _CONVINCING = 0.15, 0.95
_MOST_WEAK = 12  # of a photo's candidates
_CLEAR_SHARE = 0.6  # of the thing's size in its best photo: a smaller view's silence says little
_FEWEST_DECODED, _SHARE_DECODED, _MOST_SPOTS = 4, 0.08, 6
_SAME_VISIT = timedelta(minutes=30)
_REACH_SIZES = 1.5  # from the spot, for a box that the second look finds


@dataclass(eq=False)
class _Thing:
    members: list[Observation]  # the best first
    ids: list[str]  # of their sightings, and of those that are parts of them
    # The photos that show its spot clearly, with no box: where it would be, and what a second look scored.
    spots: dict[str, np.ndarray] = field(default_factory=dict)
    scores: dict[str, float] = field(default_factory=dict)

    @property
    def best(self) -> Sighting:
        return self.members[0].seen[0][1]

    @property
    def keys(self) -> list[str]:
        return [each.seen[0][0].key for each in self.members]

    def was_seen_about(self, taken_at: str | None) -> bool:
        """True if unknown. What another flight's photos lack has come or gone since, as no stone does."""
        times = [each.seen[0][0].taken_at for each in self.members]
        return any(
            not (taken_at and own) or abs(_clock(taken_at) - _clock(own)) <= _SAME_VISIT for own in times
        )

    @property
    def others(self) -> list[float]:
        return [each.score for each in self.members[1:]] + [
            self.scores.get(key, NOTHING_SEEN) for key in self.spots
        ]

    @property
    def evidence(self) -> float:
        return weighed(self.best.score, self.others)


def _clock(taken_at: str) -> datetime:
    return datetime.fromisoformat(taken_at).replace(tzinfo=None)


def look_again(
    mission: Mission, writer: Writer, keys: Collection[str], detector: Detector | None, min_score: float
) -> None:
    """At whatever the pictures with these keys bear on. Without a detector, the first search must do."""
    changed = set(keys)
    photos = [r for r in mission.pictures if isinstance(r, PhotoRecord) and r.measured and r.was_searched]
    things = []
    for sensor in {record.sensor for record in photos if record.key in changed}:
        own = [record for record in photos if record.sensor == sensor]
        found = list(_things(mission, own))
        _find_spots(found, own)
        found = [thing for thing in found if not changed.isdisjoint([*thing.keys, *thing.spots])]
        if found and sensor == "colour" and detector and detector.can_look:
            _look(mission, detector, found, round(_FEWEST_DECODED + _SHARE_DECODED * len(changed)))
        things += found
    _store(mission, writer, things, changed, min_score)


def _things(mission: Mission, photos: Sequence[PhotoRecord]) -> Iterator[_Thing]:
    every, parts = [], defaultdict(list)
    for record in photos:
        whole = mission.whole(record)
        people, weak = (
            [each for each in sightings if each.finder in ("person", "thermal") and each.lat is not None]
            for sightings in (whole.detections, whole.weak)
        )
        wholes = parts_of(people + weak[:_MOST_WEAK])
        every += [Observation((record, each)) for each in people + weak[:_MOST_WEAK] if each.id not in wholes]
        for part, its_whole in wholes.items():
            parts[its_whole.id].append(part)
    groups = group(every, [])
    join_moved(groups)  # or each place that a walker left would speak against them
    for members in filter(None, groups):
        members.sort(key=lambda each: -each.score)
        if members[0].score >= _PLAUSIBLE:
            ids = [each.seen[0][1].id for each in members]
            yield _Thing(members, ids + [part for id_ in ids for part in parts.get(id_, ())])


def _find_spots(things: Sequence[_Thing], photos: Sequence[PhotoRecord]) -> None:
    """A footprint leaves out what cloud hides, and what is too far away."""
    lonlat = np.reshape([(thing.best.lon, thing.best.lat) for thing in things], (-1, 2))
    footprints = shapely.from_wkt(
        np.array([record.footprint for record in photos], object), on_invalid="ignore"
    )
    shown = defaultdict(list)
    for photo, at in shapely.STRtree(shapely.points(lonlat)).query(footprints, "contains").T.tolist():
        if photos[photo].key not in things[at].keys and things[at].was_seen_about(photos[photo].taken_at):
            shown[photo].append(at)
    for photo, ats in shown.items():
        record, projection = photos[photo], projection_of(photos[photo])
        xy = projection.pixels(lonlat[ats])
        sizes = [things[at].best.size_m or PERSON_M for at in ats] / projection.metres_a_pixel(
            np.nan_to_num(xy)
        )
        least = _CLEAR_SHARE * sizes_px(np.array([things[at].best.box for at in ats]))
        is_clear = (sizes >= np.maximum(least, record.person_px[0] if record.person_px else 0)) & (
            np.minimum(xy, projection.size_wh - xy).min(axis=1) > sizes
        )
        for at, box in zip(
            np.array(ats)[is_clear], from_centres(xy, np.column_stack([sizes, sizes]))[is_clear]
        ):
            things[at].spots[record.key] = box


def _look(mission: Mission, detector: Detector, things: Sequence[_Thing], allowance: int) -> None:
    asked: dict[str, list[_Thing]] = {}
    for thing in sorted(things, key=lambda thing: -thing.best.score):
        for key in thing.spots if thing.evidence < _CONVINCING else ():
            if key in asked or len(asked) < allowance:
                asked.setdefault(key, []).append(thing)

    def look(key: str) -> None:
        record, some = mission.records[key], asked[key][:_MOST_SPOTS]
        assert isinstance(record, PhotoRecord) and record.person_px
        spots = np.array([thing.spots[key] for thing in some], np.float32)
        with suppress(SarError):  # the card may have gone
            found = detector.look(whole_rgb(mission.folder, record), spots, record.person_px).detections
            # What the first search boxed there is something else, or it would be a member.
            is_new = ~_is_near(found.xyxy, np.reshape([each.box for each in record.detections], (-1, 4))).any(
                axis=1
            )
            for thing, scores in zip(some, _is_near(spots, found.xyxy) * found.scores * is_new):
                thing.scores[key] = float(scores.max(initial=NOTHING_SEEN))

    list(map_ahead(look, asked, WORKERS))


def _is_near(spots: np.ndarray, boxes: np.ndarray) -> np.ndarray:
    apart = np.linalg.norm(centres(spots)[:, None] - centres(boxes), axis=2)
    return apart < _REACH_SIZES * sizes_px(spots)[:, None]


def _store(
    mission: Mission, writer: Writer, things: Sequence[_Thing], changed: set[str], min_score: float
) -> None:
    """A thing whose every box is weak becomes a find, if together they reach the minimum score."""
    weights: dict[str, tuple[float | None, int]] = {}
    promoted = set()
    for thing in things:
        evidence, looks = thing.evidence, len(thing.others)
        weights.update(dict.fromkeys(thing.ids if looks else (), (evidence, looks)))
        if evidence >= min_score and not any(each.seen[0][1].find for each in thing.members):
            promoted.add(thing.best.id)
    for key in dict.fromkeys([*sorted(changed), *(key for thing in things for key in thing.keys)]):
        if not isinstance(record := mission.records[key], PhotoRecord):
            continue
        whole, is_stale = mission.whole(record), False
        for sighting in (risen := [each for each in whole.weak if each.id in promoted]):
            sighting.score = max(sighting.score, min_score)  # or readers' thresholds would hide it
            whole.promote(sighting)
        for sighting in whole.detections:
            old = sighting.evidence, sighting.looks
            sighting.evidence, sighting.looks = weights.get(sighting.id, (None, 0) if key in changed else old)
            is_stale |= old != (sighting.evidence, sighting.looks)
        if risen:
            with suppress(SarError):
                save_pictures(mission.folder, whole, whole_rgb(mission.folder, whole), risen)
            mission.add(whole)  # which numbers them
        if is_stale or risen:
            rewrite(writer, whole)
    mission.refresh()
