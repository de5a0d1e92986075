"""People, not boxes: sightings in overlapping pictures merge into finds, which are ranked."""

from __future__ import annotations

import math
from typing import Iterable, List, Mapping, NamedTuple, Sequence, Tuple

import lap
import numpy as np

from sar_detect.geo.plane import Plane
from sar_detect.mission.records import Record, Sighting
from sar_detect.mission.verdicts import Verdict

Seen = Tuple[Record, Sighting]

# A person split in two costs one more look, whereas two people merged hide one. So the gate is tight.
_GATE = 6.0  # chi-squared; it passes 95% of true pairs
_FARTHEST_M = 30.0
_MOVEMENT_SIGMA_M = 1.0
_WEAK_GATE = 3.0  # weak candidates are many, so they must fit better
_CLEAR_SCORE = 0.7  # two clear detections go together before either is paired with a doubtful one
_MOST_WEAK = 32  # a picture's other weak candidates stay single finds: in such clutter a fit means nothing
_STRETCH = 16  # pictures for which the finds nearby are picked out at once, so that long flights stay quick
_RADIUS_SIGMAS = 2.146  # a round error's 90% radius


class Look(NamedTuple):
    """One independent look at a person: a sighting in a photo, or a whole track in a video."""

    seen: List[Seen]  # noqa: UP006
    best: Sighting
    position: Sighting | None
    picture: int  # the number of the record that holds `position`
    is_weak: bool


class Find(NamedTuple):
    """One supposed person. It never has two sightings in one picture."""

    sightings: List[Seen]  # noqa: UP006  (the best first)
    score: float  # that of the best sighting
    rank_score: float  # the score, raised by the sightings that agree
    position: Sighting | None  # the sighting whose lat, lon and error_m stand for the find
    id: str  # that of its earliest sighting, so it lasts while more come in
    looks: List[Look]  # noqa: UP006  (joined by place alone, so whoever judges the find must see each)

    @property
    def sighting_ids(self) -> list[str]:
        return [sighting.id for _, sighting in self.sightings]

    @property
    def is_weak(self) -> bool:
        """None of its sightings reached the search's minimum score."""
        return self.looks[0].is_weak


def group_finds(records: Sequence[Record], with_weak: bool = True) -> list[Find]:
    """Every sighting in exactly one find, the likeliest first.

    Weak finds come last, so leaving them out, which is far quicker, changes neither the rest nor their ranks.
    """
    looks, single = _looks(records, with_weak)
    # A weak candidate never joins a detection: a faint person must not vanish with a rejected rock.
    groups = _merged([look for look in looks if look.position and not look.is_weak], _GATE)
    groups += _merged([look for look in looks if look.position and look.is_weak], _WEAK_GATE)
    groups += [[look] for look in looks if not look.position] + [[look] for look in single]
    return _ranked(map(_find, groups))


def split_finds(finds: Sequence[Find], verdicts: Mapping[str, Verdict]) -> list[Find]:
    """Part what reviewers have told apart: looks that they split off, and rejected ones from kept ones."""
    parted: list[Find] = []
    for find in finds:
        is_judged = verdicts and len(find.looks) > 1 and not verdicts.keys().isdisjoint(find.sighting_ids)
        parted += map(_find, _parts(find.looks, verdicts)) if is_judged else [find]
    return _ranked(parted)


def _ranked(finds: Iterable[Find]) -> list[Find]:
    return sorted(finds, key=lambda find: (find.is_weak, -find.rank_score))


def _parts(looks: list[Look], verdicts: Mapping[str, Verdict]) -> list[list[Look]]:
    judged = [(look, [verdicts.get(sighting.id, Verdict()) for _, sighting in look.seen]) for look in looks]
    apart = [[look] for look, given in judged if any(verdict.apart for verdict in given)]
    rest = [(look, {verdict.label for verdict in given}) for look, given in judged if [look] not in apart]
    is_kept = any(labels - {"not", None} for _, labels in rest)
    rejected = [look for look, labels in rest if is_kept and labels == {"not"}]
    return [part for part in ([look for look, _ in rest if look not in rejected], rejected, *apart) if part]


def _looks(records: Sequence[Record], with_weak: bool) -> tuple[list[Look], list[Look]]:
    """Those that may merge, in the order of their pictures, and those that may not."""
    looks: list[Look] = []
    single: list[Look] = []
    tracks: dict[tuple[str, int], list[Look]] = {}
    for number, record in enumerate(records):
        for is_weak, sightings in ((False, record.detections), (True, record.weak)):
            for place, sighting in enumerate(sightings):
                if is_weak and not with_weak and sighting.track is None:
                    continue
                position = sighting if sighting.lat is not None and sighting.error_m is not None else None
                look = Look([(record, sighting)], sighting, position, number, is_weak)
                if sighting.track is None:
                    (single if is_weak and place >= _MOST_WEAK else looks).append(look)
                else:
                    tracks.setdefault((record.id or record.source, sighting.track), []).append(look)
    for track in tracks.values():
        best = max(track, key=lambda look: look.best.score)
        placed = _best_placed(track, best.best.score)
        seen = [look.seen[0] for look in track]
        if with_weak or not best.is_weak:
            looks.append(Look(seen, best.best, placed.position, placed.picture, best.is_weak))
    return sorted(looks, key=lambda look: look.picture), single


def _best_placed(looks: list[Look], best_score: float) -> Look:
    """The one with the smallest error, among those that are clearly the same thing as the best.

    Positions are not averaged: their errors are mostly shared, so a smaller radius would be untrue.
    """

    def doubt(look: Look) -> tuple[bool, bool, float]:
        error_m = look.position.error_m if look.position else None
        return error_m is None, look.best.score < best_score / 2, error_m or 0

    return min(looks, key=doubt)


def _find(looks: list[Look]) -> Find:
    first = looks[0]
    if len(looks) == 1 and len(first.seen) == 1:
        return Find(first.seen, first.best.score, first.best.score, first.position, first.best.id, looks)
    seen = sorted((pair for look in looks for pair in look.seen), key=lambda pair: -pair[1].score)
    *others, score = sorted(look.best.score for look in looks)
    # A rock looks like a person from every side, so all the others together count as one more look at most.
    agreement = 1 - math.prod(1 - other for other in others)
    rank_score = 1 - max(1 - score, 0) ** (1 + agreement)
    return Find(seen, score, rank_score, _best_placed(looks, score).position, first.seen[0][1].id, looks)


def _merged(looks: list[Look], gate: float) -> list[list[Look]]:
    """Picture by picture, each look joins the find that it fits best, or starts one."""
    if not looks:
        return []
    points = _points(looks)
    starts = np.flatnonzero(np.diff([look.picture for look in looks], prepend=-1))
    spans = list(zip(starts.tolist(), [*starts[1:].tolist(), len(looks)]))
    lows = np.minimum.reduceat(points[:2], starts, axis=1) - _FARTHEST_M
    highs = np.maximum.reduceat(points[:2], starts, axis=1) + _FARTHEST_M
    anchors = np.empty(len(looks), np.intp)  # for each find, the number of its latest good look
    groups: list[list[Look]] = []
    best_scores: list[float] = []
    frames: dict[int, set[int]] = {}  # for finds in video, the pictures that they are in
    for number, (start, end) in enumerate(spans):
        if number % _STRETCH == 0:
            ahead, known = slice(number, number + _STRETCH), len(groups)
            low, high = lows[:, ahead].min(axis=1), highs[:, ahead].max(axis=1)
            around = np.flatnonzero(_is_within(points[:2].take(anchors[:known], axis=1), low, high))
        near = np.concatenate([around, np.arange(known, len(groups))])
        near = near[_is_within(points[:2].take(anchors[near], axis=1), lows[:, number], highs[:, number])]
        worths = _worths(points[:, start:end, None], points.take(anchors[near], axis=1)[:, None], gate)
        is_video = looks[start].seen[0][0].frame is not None
        if is_video:  # a track spans pictures, so it can meet a find with which it shares one
            pictures = [{id(record) for record, _ in look.seen} for look in looks[start:end]]
            for row, column in np.argwhere(worths).tolist():
                if not pictures[row].isdisjoint(frames.get(near[column], ())):
                    worths[row, column] = 0
        for index, find in enumerate(_assigned(worths, near), start):
            if find is None:
                find = len(groups)
                groups.append([])
                best_scores.append(0)
            score = looks[index].best.score
            best_scores[find] = max(best_scores[find], score)
            if score >= best_scores[find] / 2:
                anchors[find] = index
            groups[find].append(looks[index])
            if is_video:
                frames.setdefault(find, set()).update(pictures[index - start])
    return groups


def _is_within(points: np.ndarray, low: np.ndarray, high: np.ndarray) -> np.ndarray:
    east, north = points
    return (east > low[0]) & (east < high[0]) & (north > low[1]) & (north < high[1])


def _points(looks: list[Look]) -> np.ndarray:
    """(6, N): metres east and north, the scatter's variance, the two shifts by height, and clarity."""
    rows = np.array(
        [
            (p.lon, p.lat, *(p.spread_m or ((p.error_m or 0) / _RADIUS_SIGMAS, 0, 0)), look.best.score)
            for look in looks
            if (p := look.position)
        ],
        float,
    )
    rows[:, :2] = Plane(rows[0, 1], rows[0, 0]).to_metres(rows[:, :2])
    rows[:, 2] = rows[:, 2] ** 2 + _MOVEMENT_SIGMA_M**2 / 2
    rows[:, 5] = np.clip(rows[:, 5] / _CLEAR_SCORE, 0.01, 1) ** 2
    return np.ascontiguousarray(rows.T)


def _worths(looks: np.ndarray, anchors: np.ndarray, gate: float) -> np.ndarray:
    """What each pairing is worth: how far its squared Mahalanobis distance is inside the gate, or 0.

    A wrong ground height moves two views of one point apart along one line only, and not at all if they were
    taken from the same side. That is why people who stand well within each other's radius stay apart.
    """
    east, north, _, shift_east, shift_north = looks[:5] - anchors[:5]
    variance = looks[2] + anchors[2]
    squared_m = east * east + north * north
    along = east * shift_east + north * shift_north
    distances = (squared_m - along * along / (variance + shift_east**2 + shift_north**2)) / variance
    return np.maximum(gate - distances, 0) * np.minimum(looks[5], anchors[5]) * (squared_m <= _FARTHEST_M**2)


def _assigned(worths: np.ndarray, finds: np.ndarray) -> list[int | None]:
    """For each row, the find of its column. The least sum of squares keeps a group's members in order."""
    is_wanted = worths.any(axis=0)
    worths, numbers = worths.compress(is_wanted, axis=1), finds[is_wanted].tolist()
    if not numbers:
        return [None] * len(worths)
    chosen = lap.lapjv(-worths, extend_cost=True, return_cost=False)[0].tolist()
    return [numbers[at] if at >= 0 and row[at] else None for row, at in zip(worths.tolist(), chosen)]
