"""The spots by which a picture's ground can be known again, and the matches between two pictures' spots.

OpenCV's SIFT spends most of its time on a scale space that it builds at twice the size. Neighbouring photos
differ little in scale, so blobs from three sizes, with SIFT's descriptor, tie as many in a sixth of the time.
"""

from __future__ import annotations

from typing import NamedTuple

import cv2
import numpy as np

_LEVELS = ((240, 130), (340, 260), (480, 460))  # the longer side in pixels, and the most spots taken there
_LEAST_SIDE_PX = 48
_RIM_PX = 5
_BLOB_SIGMA_PX, _TURN_SIGMA_PX, _SPOT_SIZE_PX = 1.1, 2.5, 2.0
_MOST_RATIO = 0.8  # of the squared distances to the best match and the next
_XY_STEPS = 65_535
_ROW = np.dtype([("xy", "<u2", 2), ("look", "u1", 64)])
COARSE_BYTES = _LEVELS[0][1] * _ROW.itemsize  # the start of `Features.pack`, which is enough for `likeness`


class Features(NamedTuple):
    """The coarsest come first."""

    xy: np.ndarray  # (N, 2), in shares of the upright picture's width and height
    looks: np.ndarray  # (N, 128), of unit length

    def pack(self) -> bytes:
        rows = np.empty(len(self.xy), _ROW)
        levels = np.minimum(self.looks * 60 + 0.5, 15).astype(np.uint8)
        rows["xy"], rows["look"] = self.xy * _XY_STEPS + 0.5, levels[:, :64] << 4 | levels[:, 64:]
        return rows.tobytes()

    @classmethod
    def unpack(cls, data: bytes) -> Features:
        rows = np.frombuffer(data, _ROW, len(data) // _ROW.itemsize)
        looks = np.hstack([rows["look"] >> 4, rows["look"] & 15]).astype(np.float32)
        looks /= np.sqrt(np.einsum("ij,ij->i", looks, looks) + 1e-6)[:, None]
        return cls(rows["xy"] / np.float32(_XY_STEPS), looks)


def take_features(rgb: np.ndarray) -> Features:
    """Any thread may call it."""
    sift = cv2.SIFT.create(sigma=0.9, nOctaveLayers=1)
    xy: list[np.ndarray] = [np.empty((0, 2), np.float32)]
    looks: list[np.ndarray] = [np.empty((0, 128), np.float32)]
    if min(rgb.shape[:2]) * min(_LEVELS[0][0] / max(rgb.shape[:2]), 1) >= _LEAST_SIDE_PX:
        # Sampling at twice the size, then averaging, costs a quarter of averaging every pixel.
        grey = cv2.cvtColor(_resized(rgb, 2 * _LEVELS[-1][0], cv2.INTER_LINEAR), cv2.COLOR_RGB2GRAY)
        finest = _levelled(_resized(grey, _LEVELS[-1][0], cv2.INTER_AREA))
        for side_px, count in _LEVELS:
            level = _resized(finest, side_px, cv2.INTER_AREA)
            spots = _blobs(level, count)
            if len(spots):
                keypoints = [cv2.KeyPoint(x, y, _SPOT_SIZE_PX, turn) for x, y, turn in spots.tolist()]
                looks.append(sift.compute(level, keypoints)[1])
                xy.append((spots[:, :2] + 0.5) / level.shape[::-1])
    every = np.vstack(looks)
    return Features(np.vstack(xy), np.sqrt(every / (every.sum(1, keepdims=True) + 1e-6)))  # RootSIFT


def match(a: Features, b: Features) -> np.ndarray:
    """(N, 4): x and y in `a`, then in `b`, the clearest first. Each spot is the other's best match."""
    if min(len(a.xy), len(b.xy)) < 2:
        return np.empty((0, 4))
    alike = a.looks @ b.looks.T
    columns, distances, ratios = _best_two(alike)
    rows = np.flatnonzero(ratios < _MOST_RATIO)
    rows = rows[1 - alike.max(axis=0)[columns[rows]] >= distances[rows]]
    rows = rows[np.argsort(ratios[rows])]
    return np.hstack([a.xy[rows], b.xy[columns[rows]]])


def likeness(a: Features, coarse: Features) -> int:
    """A quick guess at whether two pictures overlap: how many of their coarse spots match clearly."""
    if min(len(a.xy), len(coarse.xy)) < 2:
        return 0
    return int((_best_two(a.looks[: _LEVELS[0][1]] @ coarse.looks.T)[2] < 0.62).sum())


def _best_two(alike: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each row's best column, its distance, and that over the next best's. The best are struck out."""
    rows, columns = np.arange(len(alike)), alike.argmax(axis=1)
    distances = 1 - alike[rows, columns]
    alike[rows, columns] = -1
    return columns, distances, distances / np.maximum(1 - alike.max(axis=1), 1e-6)


def _resized(picture: np.ndarray, side_px: int, method: int) -> np.ndarray:
    scale = side_px / max(picture.shape[:2])
    size_wh = round(picture.shape[1] * scale), round(picture.shape[0] * scale)
    return cv2.resize(picture, size_wh, interpolation=method)


def _levelled(grey: np.ndarray) -> np.ndarray:
    """With the same contrast everywhere, so that a lawn gets as many spots as the trees beside it."""
    detail = grey.astype(np.float32)
    detail -= cv2.blur(detail, (25, 25))
    return np.clip(28 * detail / (cv2.blur(np.abs(detail), (49, 49)) + 1) + 128, 0, 255).astype(np.uint8)


def _blobs(grey: np.ndarray, count: int) -> np.ndarray:
    """(N, 3): x, y and a direction in degrees, at the peaks of the Hessian's determinant."""
    smooth = cv2.GaussianBlur(grey.astype(np.float32), (0, 0), _BLOB_SIGMA_PX)
    strength = cv2.Sobel(smooth, -1, 2, 0) * cv2.Sobel(smooth, -1, 0, 2) - cv2.Sobel(smooth, -1, 1, 1) ** 2
    is_peak = (strength >= cv2.dilate(strength, np.ones((5, 5), np.uint8))) & (strength > 100)
    inner = is_peak[_RIM_PX:-_RIM_PX, _RIM_PX:-_RIM_PX]
    y, x = np.add(np.divmod(np.flatnonzero(inner), inner.shape[1]), _RIM_PX)
    best = np.argsort(-strength[y, x])[:count]
    y, x = y[best], x[best]

    def offset(before: np.ndarray, after: np.ndarray) -> np.ndarray:
        return (after - before) / (4 * strength[y, x] - 2 * (before + after) + 1e-3)

    broad = cv2.GaussianBlur(smooth, (0, 0), _TURN_SIGMA_PX)
    turn = np.arctan2(broad[y + 1, x] - broad[y - 1, x], broad[y, x + 1] - broad[y, x - 1])
    return np.column_stack(
        [
            x + offset(strength[y, x - 1], strength[y, x + 1]),
            y + offset(strength[y - 1, x], strength[y + 1, x]),
            np.degrees(turn) % 360,
        ]
    )
