"""Where a model looks: tiles that cover a picture, or small windows round candidates."""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Iterable

import cv2
import numpy as np

from sar_detect.boxes import centres, points_within
from sar_detect.runtime.fusion import survivors

PADDING_GREY = 114  # what YOLO models are trained to see beyond a picture


@dataclass(frozen=True)
class InputSizes:
    """The widths and heights that a model takes: the multiples of `step` from `least_wh` to `most_wh`."""

    step: int
    least_wh: tuple[int, int]
    most_wh: tuple[int, int]

    def holding(self, length: float, axis: int) -> int:
        """The least size that holds `length`, or else the largest."""
        size = math.ceil(length / self.step - 1e-6) * self.step
        return min(max(size, self.least_wh[axis]), self.most_wh[axis])


@dataclass(frozen=True)
class Windows:
    """Rects of a picture, each of which is resized to `input_wh` for the model.

    `rects` is int (N, 4). A rect passes the right or bottom edge only when it is larger than the picture.
    """

    rects: np.ndarray
    input_wh: tuple[int, int]
    tiled: bool  # whether they cover the whole picture
    _interiors: dict[tuple, np.ndarray] = field(default_factory=dict, repr=False, compare=False)

    @property
    def input_pixels(self) -> int:
        return len(self.rects) * self.input_wh[0] * self.input_wh[1]

    @property
    def magnification_xy(self) -> np.ndarray:
        """(N, 2)"""
        return (self.input_wh / (self.rects[:, 2:] - self.rects[:, :2])).astype(np.float32)

    def interiors(self, picture_wh: tuple[int, int], margin_px: float) -> np.ndarray:
        """The rects drawn in by a margin of input pixels, but not from the picture's own edges."""
        if (picture_wh, margin_px) not in self._interiors:
            margin = margin_px / self.magnification_xy
            starts, ends = self.rects[:, :2], self.rects[:, 2:]
            sides = (
                np.where(starts > 0, starts + margin, -1),
                np.where(ends < picture_wh, ends - margin, ends + 1),
            )
            self._interiors[picture_wh, margin_px] = np.concatenate(sides, axis=1)
        return self._interiors[picture_wh, margin_px]


@lru_cache(maxsize=256)  # a flight asks for the same few, many times a frame
def tiles(
    picture_wh: tuple[int, int], scale: float, overlap_px: float, sizes: InputSizes, side: int
) -> Windows:
    """The fewest equal tiles of at most `side` input pixels, each as small as it can be.

    Neighbours share at least `overlap_px` of the picture, or half a tile if that is less.
    """
    starts, spans, input_wh = [], [], []
    for axis, length in enumerate(picture_wh):
        longest = _tile_span(sizes.holding(side, axis), scale)
        overlap = min(math.ceil(overlap_px), longest // 2)
        count = max(math.ceil((length - overlap) / (longest - overlap)), 1)
        wanted = math.ceil((length + (count - 1) * overlap) / count) * scale
        input_wh.append(sizes.holding(min(wanted, side), axis))
        spans.append(_tile_span(input_wh[-1], scale))
        starts.append(np.linspace(0, max(length - spans[-1], 0), count).round().astype(int))
    corners = np.stack(np.meshgrid(*starts), axis=-1).reshape(-1, 2)
    return Windows(np.hstack([corners, corners + spans]), (input_wh[0], input_wh[1]), tiled=True)


def windows_round(
    xyxy: np.ndarray, picture_wh: tuple[int, int], scale: float | np.ndarray, sizes: InputSizes, side: int
) -> Windows:
    """A window on each box, best first, but for those that a better box's window shows with room to spare.

    Each box may have its own scale, and then shares a window only with those that have the same.
    """
    input_wh = (sizes.holding(side, 0), sizes.holding(side, 1))
    scales = np.full(len(xyxy), scale)
    spans = np.maximum(np.ceil(input_wh / scales[:, None] - 1e-6), 2).astype(int)
    corners = np.rint(np.maximum(np.minimum(centres(xyxy) - spans / 2, picture_wh - spans), 0)).astype(int)
    windows = Windows(np.concatenate([corners, corners + spans], axis=1), input_wh, tiled=False)
    if len(xyxy) == 1:
        return windows
    host, guest = boxes_within(windows.interiors(picture_wh, side / 6), xyxy)
    shares = (host < guest) & (scales[host] == scales[guest])
    return Windows(windows.rects[survivors(len(xyxy), host[shares], guest[shares])], input_wh, tiled=False)


def boxes_within(rects: np.ndarray, xyxy: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Indices (rect, box) of each box that lies whole in each rect."""
    rect, box = points_within(rects, xyxy[:, :2])
    whole = (xyxy[box, 2:] <= rects[rect, 2:]).all(1)
    return rect[whole], box[whole]


def cut(rgb: np.ndarray, rect: Iterable[int], out: np.ndarray) -> None:
    """Fill `out`, an (H, W, 3) uint8 array, with that rect of the picture."""
    x1, y1, x2, y2 = map(int, rect)
    crop = rgb[y1:y2, x1:x2]
    height = max(round(out.shape[0] * crop.shape[0] / (y2 - y1)), 1)
    width = max(round(out.shape[1] * crop.shape[1] / (x2 - x1)), 1)
    # Bilinear resizing skips pixels beyond 2:1, and OpenCV's area resizing is quick only at exactly 2:1.
    while crop.shape[0] > 2 * height + 1 and crop.shape[1] > 2 * width + 1:
        crop = cv2.resize(crop, ((crop.shape[1] + 1) // 2, (crop.shape[0] + 1) // 2))
    if (height, width) == out.shape[:2]:
        cv2.resize(crop, (width, height), dst=out)
    else:
        out[:] = PADDING_GREY
        out[:height, :width] = cv2.resize(crop, (width, height))


def padded_square(rgb: np.ndarray, x: int, y: int, side: int, grey: int) -> np.ndarray:
    """The square from the corner x, y, filled with `grey` where it passes the picture's edges, or a view."""
    inside = rgb[max(y, 0) : y + side, max(x, 0) : x + side]
    if inside.shape[:2] == (side, side):
        return inside
    above, before = max(-y, 0), max(-x, 0)
    below, after = side - above - inside.shape[0], side - before - inside.shape[1]
    return cv2.copyMakeBorder(inside, above, below, before, after, cv2.BORDER_CONSTANT, value=(grey,) * 3)


def _tile_span(input_px: int, scale: float) -> int:
    """Even where `cut` will halve it, which then takes half the time."""
    span = max(math.ceil(input_px / scale - 1e-6), 2)
    return span + span % 2 if span > 2 * input_px else span
