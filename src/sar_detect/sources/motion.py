"""How the ground moves through the picture, measured from the picture itself."""

from __future__ import annotations

from typing import Any

import cv2
import numpy as np

_GRID = 12  # points along each side; a grid costs nothing to choose, and weighs all of the ground alike
_FEWEST_INLIERS = 12
_COARSER = 4
_FLOW: dict[str, Any] = {
    "winSize": (16, 11),  # OpenCV is quickest on rows of a multiple of 8
    "maxLevel": 3,
    "criteria": (cv2.TERM_CRITERIA_COUNT | cv2.TERM_CRITERIA_EPS, 10, 0.03),
}
_MOST_ZOOM = 2  # between two frames; a fit beyond it is a false one


def ground_motion(before: np.ndarray, after: np.ndarray, size_wh: tuple[int, int]) -> np.ndarray | None:
    """The homography from one frame to the next, in pixels of a `size_wh` frame, given their grey thumbnails.

    None where the two show nothing in common: a cut, a violent turn, or fog.
    """
    if before.shape != after.shape:
        return None
    homography = _fit(before, after, np.zeros(2))
    if homography is None:  # optical flow follows only small steps
        homography = _fit(before, after, _rough_shift(before, after))
    if homography is None:
        return np.eye(3) if cv2.norm(before, after, cv2.NORM_INF) <= 1 else None
    enlarge = np.diag([size_wh[0] / after.shape[1], size_wh[1] / after.shape[0], 1])
    return enlarge @ homography @ np.linalg.inv(enlarge)


def move_points(homography: np.ndarray, xy: np.ndarray) -> np.ndarray:
    """Points as (..., 2). One that passes behind the camera goes far outside the picture."""
    moved = xy @ homography[:, :2].T + homography[:, 2]
    return moved[..., :2] / np.maximum(moved[..., 2:], 1e-6)


def _rough_shift(before: np.ndarray, after: np.ndarray) -> np.ndarray:
    """On pictures so coarse that a slight turn or zoom between them does not matter."""
    coarse_wh = max(before.shape[1] // _COARSER, 2), max(before.shape[0] // _COARSER, 2)
    coarse = [
        cv2.resize(grey, coarse_wh, interpolation=cv2.INTER_AREA).astype(np.float32)
        for grey in (before, after)
    ]
    return np.multiply(cv2.phaseCorrelate(coarse[0], coarse[1])[0], _COARSER)


def _fit(before: np.ndarray, after: np.ndarray, guess_xy: np.ndarray) -> np.ndarray | None:
    steps = (np.arange(_GRID) + 0.5) / _GRID
    starts = np.stack(np.meshgrid(steps * before.shape[1], steps * before.shape[0]), -1)
    starts = starts.reshape(-1, 2).astype(np.float32)
    guesses = starts + guess_xy.astype(np.float32)
    ends, followed, _ = cv2.calcOpticalFlowPyrLK(
        before, after, starts, guesses, flags=cv2.OPTFLOW_USE_INITIAL_FLOW, **_FLOW
    )
    is_followed = followed.ravel() > 0
    if is_followed.sum() < _FEWEST_INLIERS:
        return None
    homography, inliers = cv2.findHomography(
        starts[is_followed], ends[is_followed], cv2.RANSAC, 1.0, maxIters=200
    )
    if homography is None or inliers.sum() < max(_FEWEST_INLIERS, is_followed.sum() / 3):
        return None
    return homography if _MOST_ZOOM**-2 < np.linalg.det(homography[:2, :2]) < _MOST_ZOOM**2 else None
