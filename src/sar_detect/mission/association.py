"""The one rule for "the same thing" in photos and tracks: the same place, and the same look."""

from __future__ import annotations

from collections import defaultdict
from itertools import groupby, product
from typing import Callable, Iterable, Mapping, Sequence

import lap
import numpy as np

from sar_detect.geo.plane import Plane
from sar_detect.mission.appearance import MOST_ALIKE, unlikeness
from sar_detect.mission.finds import FindKey, Observation
from sar_detect.store.records import Sighting

# A person split in two costs one more glance, whereas two people merged hide one. So the gate is tight.
GATE = 6.0  # chi-squared; it passes 95% of true pairs
WEAK_GATE = 3.0  # weak candidates are many, so they must fit better
_FARTHEST_M = 30.0
SAME_SPOT_M, _SAME_SPOT_SHARE = 0.4, 0.9
COMPARED = 3  # of a find's sightings, for their look
_MOVEMENT_SIGMA_M, _SCALED_MOVEMENT_SIGMA_M = 1.0, 0.6  # the second where places are close enough to tell
CLEAR_SCORE = 0.7  # two clear detections go together before either is paired with a doubtful one
_RADIUS_SIGMAS = 2.146  # a round error's 90% radius
_AROUND = list(product((-1, 0, 1), repeat=2))


class Anchors:
    """Where each find was last seen clearly and placed well, by which new sightings are matched to it."""

    def __init__(self, gate: float = GATE) -> None:
        self._gate = gate
        self._plane: Plane | None = None
        self._anchors: dict[FindKey, tuple[list[Sighting], bytes]] = {}  # the best few, and a row
        self._cells: dict[tuple[int, int], list[FindKey]] = defaultdict(list)

    def note(self, keys: Sequence[FindKey], sightings: Sequence[Sighting]) -> None:
        placed = [(key, sighting) for key, sighting in zip(keys, sightings) if sighting.error_m is not None]
        rows = self._rows([sighting for _, sighting in placed])
        for (key, sighting), row, cell in zip(placed, rows, _cells_of(rows)):
            best, place = self._anchors.get(key, ([], row.tobytes()))
            best = sorted([*best, sighting], key=lambda each: -each.score)[:COMPARED]
            if sighting.score >= best[0].score / 2 and _doubt(row) <= 2 * _doubt(np.frombuffer(place)):
                place = row.tobytes()
                if key not in self._cells[cell]:
                    self._cells[cell].append(key)
            self._anchors[key] = best, place

    def drop(self, key: FindKey) -> None:
        self._anchors.pop(key, None)

    def match(
        self, sightings: Sequence[Sighting], may_join: Callable[[int, FindKey], bool]
    ) -> list[FindKey | None]:
        """For each sighting of one picture, the find that it joins. No two join the same."""
        matches: list[FindKey | None] = [None] * len(sightings)
        placed = [index for index, sighting in enumerate(sightings) if sighting.error_m is not None]
        rows = self._rows([sightings[index] for index in placed])
        cells = dict.fromkeys((x + dx, y + dy) for x, y in _cells_of(rows) for dx, dy in _AROUND)
        near = list(
            dict.fromkeys(key for cell in cells for key in self._cells.get(cell, ()) if key in self._anchors)
        )
        if not near:
            return matches
        anchors = np.frombuffer(b"".join(self._anchors[key][1] for key in near)).reshape(len(near), -1)
        distances = _distances(rows.T[:, :, None], anchors.T[:, None])
        worths = np.zeros(distances.shape)
        for row, column in np.argwhere(distances < self._gate + MOST_ALIKE).tolist():
            index, key, own, anchor = placed[row], near[column], rows[row], anchors[column]
            if may_join(index, key):
                unlike = unlikeness(sightings[index], self._anchors[key][0], own[2] + anchor[2])
                if unlike < np.inf and _is_same_spot(own, anchor):  # two things have no room there
                    unlike = min(unlike, _SAME_SPOT_SHARE * self._gate)
                misfit = distances[row, column] + unlike
                worths[row, column] = max(self._gate - misfit, 0) * min(own[5], anchor[5])
        for row, column in best_pairs(worths).items():
            matches[placed[row]] = near[column]
        return matches

    def are_apart(self, a: Sighting, b: Sighting) -> bool:
        """By their places alone. False where either has none."""
        if a.error_m is None or b.error_m is None:
            return False
        rows = self._rows([a, b])
        return bool(_distances(rows[0], rows[1]) >= self._gate)

    def misfit(self, sighting: Sighting, others: Sequence[Sighting]) -> float:
        """By place and look, as a chi-squared. All are placed, and the best of `others` comes first."""
        rows = self._rows([sighting, *others])
        distances = _distances(rows[:1].T, rows[1:].T)
        return float(np.median(distances)) + unlikeness(sighting, others[:COMPARED], 1.0)

    def _rows(self, sightings: Sequence[Sighting]) -> np.ndarray:
        """(N, 6): metres east and north, the scatter's variance, the two shifts by height, and clarity."""
        if not sightings:
            return np.empty((0, 6))
        rows = np.array(
            [
                (s.lon, s.lat, *(s.spread_m or ((s.error_m or 0) / _RADIUS_SIGMAS, 0, 0)), s.score)
                for s in sightings
            ],
            float,
        )
        self._plane = self._plane or Plane(rows[0, 1], rows[0, 0])
        rows[:, :2] = self._plane.to_metres(rows[:, :2])
        movement = np.where([bool(s.size_m) for s in sightings], _SCALED_MOVEMENT_SIGMA_M, _MOVEMENT_SIGMA_M)
        rows[:, 2] = rows[:, 2] ** 2 + movement**2 / 2
        rows[:, 5] = np.clip(rows[:, 5] / CLEAR_SCORE, 0.01, 1) ** 2
        return rows


def group(
    free: Iterable[Observation],
    fixed: Iterable[list[Observation]],
    followers: Mapping[Observation, Sequence[Observation]] | None = None,
) -> list[list[Observation]]:
    """Picture by picture, each of `free` joins the group that it fits best, or starts one.

    The `fixed` groups stay whole and apart. They come first in the result. An observation's `followers` will
    join its group afterwards, so their pictures count as its own.
    """
    anchors, groups = Anchors(), list(fixed)
    anchors.note(range(len(groups)), [members[0].shown[1] for members in groups])

    def views_of(members: Iterable[Observation]) -> set[str]:
        every = [one for each in members for one in (each, *(followers or {}).get(each, ()))]
        return {record.view for each in every for record, _ in each.seen}

    views = [views_of(members) for members in groups]
    for _, together in groupby(free, lambda each: id(each.seen[0][0])):
        new = list(together)
        sightings = [each.shown[1] for each in new]

        def is_apart_in_time(index: int, key: FindKey, new: list[Observation] = new) -> bool:
            return views[int(key)].isdisjoint(views_of([new[index]]))

        keys = []
        for each, key in zip(new, anchors.match(sightings, is_apart_in_time)):
            if key is None:
                key = len(groups)
                groups.append([])
                views.append(set())
            views[int(key)] |= views_of([each])
            groups[int(key)].append(each)
            keys.append(key)
        anchors.note(keys, sightings)
    return groups


def best_pairs(worths: np.ndarray) -> dict[int, int]:
    """The column for each row that makes the greatest sum. A worth of 0 forbids a pair."""
    columns = np.flatnonzero(worths.any(axis=0))
    if not len(columns):
        return {}
    chosen = lap.lapjv(-worths[:, columns], extend_cost=True, return_cost=False)[0].tolist()
    return {row: int(columns[at]) for row, at in enumerate(chosen) if at >= 0 and worths[row, columns[at]]}


def _cells_of(rows: np.ndarray) -> list[tuple[int, int]]:
    return [(x, y) for x, y in (rows[:, :2] // _FARTHEST_M).astype(int).tolist()]


def _is_same_spot(a: np.ndarray, b: np.ndarray) -> bool:
    """Only measured pictures place things that closely."""
    scatter = a[2] + b[2] - _SCALED_MOVEMENT_SIGMA_M**2
    if scatter > SAME_SPOT_M**2:
        return False
    return bool(_distances(np.array([*a[:2], SAME_SPOT_M**2, *a[3:]]), b * [1, 1, 0, 1, 1, 1]) < 1)


def _doubt(row: np.ndarray) -> float:
    return row[2] + (row[3] ** 2 + row[4] ** 2) / 4


def _distances(new: np.ndarray, anchors: np.ndarray) -> np.ndarray:
    """Squared Mahalanobis distances.

    A wrong ground height moves two views of one point apart along one line only, and not at all if they were
    taken from the same side. That is why people who stand well within each other's radius stay apart.
    """
    east, north, _, shift_east, shift_north = new[:5] - anchors[:5]
    variance = new[2] + anchors[2]
    squared_m = east * east + north * north
    along = east * shift_east + north * shift_north
    distances = (squared_m - along * along / (variance + shift_east**2 + shift_north**2)) / variance
    return np.where(squared_m <= _FARTHEST_M**2, distances, np.inf)
