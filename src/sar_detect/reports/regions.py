"""What a map frames. A photo taken at home, or with a bad fix, must not shrink the search to a dot."""

from __future__ import annotations

import math
from typing import Iterable, NamedTuple

import numpy as np
import shapely

from sar_detect.geo.plane import Plane
from sar_detect.mission.coverage import Coverage
from sar_detect.mission.finds import Find
from sar_detect.mission.mission import Mission
from sar_detect.reports.mercator import to_lonlat, to_world, world_m

_LINK_M = 100  # places up to about twice this far apart belong together
_SPOT_M = 10  # the pictures taken from one spot count once, however long the aircraft stood there
_LEAST_SIDE_M = 60
_MOST_GROWTH = 2.0  # two groups share a frame if its side is at most this many times the sum of theirs


class Region(NamedTuple):
    bounds: tuple[float, float, float, float]  # in the world's units
    pictures: int
    finds: list[Find]
    has_area: bool

    @property
    def middle(self) -> np.ndarray:
        return np.reshape(self.bounds, (2, 2)).mean(0)

    def way_from(self, other: Region) -> str:
        """As in "17 km to the north-east"."""
        here, there = to_lonlat(np.array([other.middle, self.middle]))
        east, north = Plane(here[1], here[0]).to_metres(there[None])[0] / 1000
        points = "north", "north-east", "east", "south-east", "south", "south-west", "west", "north-west"
        km = math.hypot(east, north)
        return f"{km:,.{int(km < 10)}f} km to the {points[round(math.atan2(east, north) * 4 / math.pi) % 8]}"


def regions_of(mission: Mission, coverage: Coverage, finds: Iterable[Find]) -> list[Region]:
    """Groups of pictures and `finds`, too far apart for one map. The search area or the largest is first."""
    placed = [(find, position[1::-1]) for find in finds if (position := find.position)]
    cameras = [place[::-1] for record in mission.pictures if (place := record.place)]
    sectors = shapely.get_parts(coverage.area)
    # Each thing is a box, which for a place is no more than a point.
    points = np.reshape(cameras + [place for _, place in placed], (-1, 2))
    outlines = shapely.bounds(np.concatenate([shapely.get_parts(coverage.scanned), sectors])).reshape(-1, 4)
    lonlat = np.vstack([np.tile(points, 2), outlines[:, [0, 3, 2, 1]]]).reshape(-1, 2)
    if not len(lonlat):
        return []
    x, y = to_world(lonlat[None, np.argsort(lonlat[:, 1])[len(lonlat) // 2]])[0]
    unit_m = world_m(y)
    boxes = ((to_world(lonlat, x) - (x, y)) * unit_m).reshape(-1, 4)

    cells, cell_of = np.unique(boxes // _LINK_M, axis=0, return_inverse=True)
    reaches = shapely.box(*(cells + np.array([-0.25, -0.25, 1.25, 1.25])).T)
    tree = shapely.STRtree(shapely.get_parts(shapely.union_all(reaches)))
    group_of = tree.query(shapely.centroid(reaches), "intersects")[1][cell_of.ravel()]
    weights = np.zeros(len(boxes))
    weights[np.unique(boxes // _SPOT_M, axis=0, return_index=True)[1]] = 1
    weights[len(boxes) - len(sectors) :] = len(boxes)
    groups = [np.flatnonzero(group_of == group) for group in np.argsort(-np.bincount(group_of, weights))]

    regions = []
    for members in _merged(groups, boxes):
        (low, high), at = _corners(boxes[members]), members - len(cameras)
        spare = np.maximum(_LEAST_SIDE_M - (high - low), 0) / 2
        left, top, right, bottom = (np.array([low - spare, high + spare]) / unit_m + (x, y)).ravel().tolist()
        inside = [placed[each][0] for each in np.sort(at[(at >= 0) & (at < len(placed))]).tolist()]
        has_area = bool(members.max() >= len(boxes) - len(sectors))
        regions.append(Region((left, top, right, bottom), int((at < 0).sum()), inside, has_area))
    return regions


def _merged(groups: list[np.ndarray], boxes: np.ndarray) -> Iterable[np.ndarray]:
    corners = np.array([_corners(boxes[group]) for group in groups])
    sides = np.ptp(corners, axis=1).max(1).clip(_LEAST_SIDE_M)
    is_left = np.ones(len(groups), bool)
    while is_left.any():
        taken = [int(is_left.argmax())]
        while True:
            is_left[taken] = False
            low, high = _corners(corners[taken].reshape(-1, 4))
            joint = (np.maximum(corners[:, 1], high) - np.minimum(corners[:, 0], low)).max(1)
            is_near = (joint <= _MOST_GROWTH * (sides[taken].sum() + sides)) | (joint <= (high - low).max())
            if not (is_near := is_near & is_left).any():
                break
            taken += np.flatnonzero(is_near).tolist()
        yield np.concatenate([groups[each] for each in taken])


def _corners(boxes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    return boxes[:, :2].min(0), boxes[:, 2:].max(0)
