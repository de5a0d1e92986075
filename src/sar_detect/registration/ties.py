"""Views, and the ties between them: spots of ground that two pictures both show."""

from __future__ import annotations

from typing import NamedTuple

import cv2
import numpy as np
from msgspec.structs import replace

from sar_detect.geo.camera import Lens, Pose
from sar_detect.sources.motion import move_points

FEWEST_SPOTS = 12
_MOST_SPOTS = 160
_PLANE_TOLERANCE = 0.01  # in shares of the picture, as are the next two
_MOST_PARALLAX = 0.06  # by which trees and slopes may stand out from the plane
_STILL = 0.004
_LEAST_SPREAD = 0.012  # of the spots, across their narrowest direction: a row of them fits any turn about it
_MOST_ZOOM = 3.0
GRID = np.stack(np.meshgrid(*[np.linspace(0.08, 0.92, 7)] * 2), -1).reshape(-1, 2)
FROM_OPENCV = np.array([[0.0, 0, 1], [1, 0, 0], [0, 1, 0]])  # its cameras' axes are right, down, forward
_USUAL_LENS = replace(Lens.from_fov(72), focal_sigma=0.3)


class View(NamedTuple):
    """A picture, as its tags describe it. It has a fix."""

    pose: Pose
    lens: Lens | None
    size_wh: tuple[int, int]
    time_s: float | None
    clearance_m: float | None = None  # its height above the ground, where that was given by hand
    video: str = ""  # which, since each has a clock of its own

    @property
    def supposed_lens(self) -> Lens:
        return self.lens or replace(_USUAL_LENS.zoomed(self.pose.zoom), orientation=self.pose.orientation)

    def rays(self, xy: np.ndarray) -> np.ndarray:
        """From shares of the picture's width and height."""
        return self.supposed_lens.rays(xy * self.size_wh, self.size_wh)


class Tie(NamedTuple):
    """Places are in shares of each picture's width and height."""

    spots: np.ndarray  # (N, 4): x and y in the first picture, then in the second. A few may be false
    on_plane: int  # so many, from the start, lie on one plane


def tie_from_matches(matches: np.ndarray, has_moved: bool) -> Tie | None:
    """None unless enough of them agree on a believable view of the same ground."""
    if has_moved:  # then what stays put is a caption, a leg of the aircraft or dirt on the lens
        matches = matches[np.abs(matches[:, :2] - matches[:, 2:]).max(axis=1, initial=0) > _STILL]
    if len(matches) < FEWEST_SPOTS:
        return None
    first, second = np.float32(1000) * matches[:, :2], np.float32(1000) * matches[:, 2:]
    homography = cv2.findHomography(first, second, cv2.USAC_PROSAC, 1000 * _PLANE_TOLERANCE, maxIters=400)[0]
    if homography is None:
        return None
    homography *= np.sign(homography[2] @ [*first[0], 1])
    misses = np.linalg.norm(move_points(homography, first) - second, axis=1) / 1000
    plane = matches[misses < _PLANE_TOLERANCE]
    if len(plane) < FEWEST_SPOTS or not _is_believable(plane):
        return None
    others = matches[(misses >= _PLANE_TOLERANCE) & (misses < _MOST_PARALLAX)]
    step = -(-(len(plane) + len(others)) // _MOST_SPOTS)
    return Tie(np.vstack([plane[::step], others[::step]]).astype(np.float32), len(plane[::step]))


def tie_from_motion(homography: np.ndarray) -> Tie | None:
    """For two frames of video, whose motion is already known."""
    forth = np.hstack([GRID, move_points(homography, GRID)])
    back = np.hstack([move_points(np.linalg.inv(homography), GRID), GRID])
    spots = np.vstack([forth, back])
    spots = spots[((spots >= 0) & (spots <= 1)).all(axis=1)]
    return Tie(spots.astype(np.float32), len(spots)) if len(spots) >= FEWEST_SPOTS else None


def _is_believable(spots: np.ndarray) -> bool:
    covariance = np.cov(spots.T)
    if (
        min(np.linalg.eigvalsh(covariance[:2, :2])[0], np.linalg.eigvalsh(covariance[2:, 2:])[0])
        < _LEAST_SPREAD**2
    ):
        return False
    growth = np.linalg.det(covariance[2:, :2]) / np.linalg.det(covariance[:2, :2])  # negative for a mirror
    return bool(_MOST_ZOOM**-2 < growth < _MOST_ZOOM**2)
