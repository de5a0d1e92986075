"""Where a place on the ground lies in a picture: the reverse of how the Mission places its boxes."""

from __future__ import annotations

import math
from typing import NamedTuple

import cv2
import numpy as np

from sar_detect.mission.locating import locate_mark
from sar_detect.reports.mercator import to_world, world_m
from sar_detect.store.records import PictureRecord, Sighting

_STEPS = 3
_OUTSIDE = -9.0


class Drape(NamedTuple):
    """A homography, and a mesh of what it leaves unexplained, which comes of the lens and the terrain."""

    origin: np.ndarray  # in the world
    homography: np.ndarray  # from metres east and south of it to shares of the picture's width and height
    misfits: np.ndarray  # (rows, columns, 2), in shares, at even places from edge to edge

    @classmethod
    def of(cls, record: PictureRecord, mesh: int = 9) -> Drape | None:
        """None if too little of the picture has a position."""
        shares = np.dstack(np.meshgrid(*[np.linspace(0, 1, mesh)] * 2)).reshape(-1, 2)
        xy = (shares * (record.width or 1, record.height or 1)).tolist()
        points = [Sighting((x, y, x, y), 0) for x, y in xy]
        locate_mark(record, *points)
        lonlat = np.array([(point.lon, point.lat) for point in points], float)
        is_placed = np.isfinite(lonlat[:, 0])
        if is_placed.sum() < mesh + 2:  # one row would not fix a plane
            return None
        lonlat, shares = lonlat[is_placed], shares[is_placed]
        origin = to_world(lonlat[len(lonlat) // 2][None])[0]
        metres = (to_world(lonlat, origin[0]) - origin) * world_m(origin[1])
        homography = cv2.findHomography(metres, shares)[0]
        if homography is None:
            return None
        misfits = np.zeros((mesh**2, 2), np.float32)
        misfits[is_placed] = cv2.perspectiveTransform(metres[None], homography)[0] - shares
        return cls(origin, homography, misfits.reshape(mesh, mesh, 2))

    def shares(self, x: np.ndarray, y: np.ndarray) -> np.ndarray:
        """(M, N, 2) shares of the picture, for the places of a grid of N `x` and M `y` of the world."""
        unit_m = world_m(self.origin[1])
        east = ((x - self.origin[0] - math.floor(x[0] - self.origin[0] + 0.5)) * unit_m).astype(np.float32)
        south = ((y - self.origin[1]) * unit_m).astype(np.float32)[:, None]
        u, v, depth = (a * east + (b * south + c) for a, b, c in self.homography.tolist())
        is_behind = depth < 1e-3
        depth[is_behind] = 1
        shares = flat = cv2.merge([u / depth, v / depth])
        flat[is_behind] = _OUTSIDE
        for _ in range(_STEPS):
            at = shares * (len(self.misfits) - 1)
            shares = flat - cv2.remap(
                self.misfits, at, None, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE
            )  # type: ignore[call-overload]
        return shares
