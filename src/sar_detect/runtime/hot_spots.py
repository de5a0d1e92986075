"""Small spots that stand out from the ground, whatever their shape. Under trees, a person is no more."""

from __future__ import annotations

from dataclasses import replace

import cv2
import numpy as np

from sar_detect.boxes import from_centres, intersections
from sar_detect.detections import Detections
from sar_detect.runtime.outcome import Finder, Search, merged

# Just enough to be reported by default, so that whatever the model knows comes first.
SCORES = (0.25, 0.27)
MOST_SPOTS = 3
_RADII_PX = (4, 9)  # of the square rings that a spot must outshine on every side
_CLUTTER_CELL_PX, _CLUTTER_CELLS = 8, (7, 7)
_LEAST_CLUTTER = 1.5  # grey levels
_LEAST_STRENGTH = 5.0  # a spot's contrast over the clutter round it
_RIVAL, _OVER_RIVAL = 8, 1.5  # on a field of warm stones, it must also be this far above the ninth best
_SAME_IOU = 0.1
_TWO_PX = np.ones((2, 2), np.uint8)  # a lone pixel is a fault of the sensor


def with_hot_spots(search: Search, grey: np.ndarray, is_white_hot: bool) -> Search:
    """The search, with the spots that it does not report. Each takes the place of any weaker box on it."""
    found = search.detections
    spots = find_hot_spots(grey, is_white_hot, found.with_min_score(SCORES[0]).xyxy)
    finders: tuple[Finder, ...] = ("hotspot",)
    return merged(search, replace(search, detections=spots, finders=finders * len(spots)), _SAME_IOU)


def find_hot_spots(grey: np.ndarray, is_white_hot: bool, known_xyxy: np.ndarray) -> Detections:
    """The few strongest that touch no known box. Unless the picture is surely white hot, dark ones count."""
    signs = [grey] if is_white_hot else [grey, cv2.bitwise_not(grey)]
    detail = cv2.absdiff(grey, cv2.blur(grey, (15, 15))).astype(np.float32)
    cells_wh = [max(1, side // _CLUTTER_CELL_PX) for side in grey.shape[::-1]]
    clutter = (
        cv2.blur(cv2.resize(detail, cells_wh, interpolation=cv2.INTER_AREA), _CLUTTER_CELLS) + _LEAST_CLUTTER
    )
    x, y, radius, contrast = np.concatenate([_peaks(cv2.erode(sign, _TWO_PX)) for sign in signs]).T
    cells = clutter[y * cells_wh[1] // len(grey), x * cells_wh[0] // grey.shape[1]]
    xyxy = from_centres(np.column_stack([x, y]), np.column_stack([radius, radius]) * 1.5 + 2)
    spots = Detections(xyxy.clip(0, grey.shape[::-1] * 2), contrast / cells)
    spots = spots.with_min_score(_LEAST_STRENGTH / _OVER_RIVAL)
    spots = spots[~intersections(spots.xyxy, known_xyxy).any(1)].best_first()[: 20 * _RIVAL]
    spots = spots[~np.tril(intersections(spots.xyxy, spots.xyxy), -1).any(1)]
    least = max(_LEAST_STRENGTH, _OVER_RIVAL * spots.scores[_RIVAL:].max(initial=0))
    spots = spots.with_min_score(least)[:MOST_SPOTS]
    return Detections(spots.xyxy, np.interp(_LEAST_STRENGTH / spots.scores, (0, 1), SCORES[::-1]))


def _peaks(grey: np.ndarray) -> np.ndarray:
    """Rows of x, y, radius, and contrast with the brightest of the ring. An edge or a line has none."""
    rows = []
    for radius in _RADII_PX:
        side = 2 * radius + 1
        ring = np.ones((side, side), np.uint8)
        ring[1:-1, 1:-1] = 0
        contrast = cv2.subtract(grey, cv2.dilate(grey, ring, borderType=cv2.BORDER_REPLICATE))
        at = np.flatnonzero(contrast > _LEAST_CLUTTER * _LEAST_STRENGTH)
        at = at[contrast.ravel()[at] == cv2.dilate(contrast, np.ones((5, 5), np.uint8)).ravel()[at]]
        y, x = np.divmod(at, grey.shape[1])
        rows.append(np.column_stack([x, y, np.full(len(at), radius), contrast.ravel()[at]]))
    return np.concatenate(rows)
