"""The contrast and noise of each part of a picture, measured on a grid of samples."""

from __future__ import annotations

from typing import NamedTuple

import cv2
import numpy as np

FLAT_SPAN, PLAIN_SPAN = 135, 60  # as a whole, good photos span more; bare snow, sand and water span less

_CELLS, _SAMPLES = 96, 3  # cells along the longer side, and samples along a cell
_LEAST_CELL_PX = 10
_REACH = np.ones((11, 11), np.uint8)  # in cells: a plain patch smaller than this is taken for plain ground
_NEAR_PX, _FAR_PX, _GROUND_SHARE = 3, 9, 0.85  # JPEG smooths noise away between nearer pixels
_MOST_UNEVEN = 1.5  # noise is nowhere more than this times what it is on the smoothest ground
_LOG_BLACK = 24  # D-Log records no light as this level
_SIGMAS_IN_A_CELL = 3  # the contrast that noise alone gives
_TINT_SATURATION = (0.18, 0.26)  # fog and cloud are greyer than this, and sand and water more coloured
_LARGE_PART = np.ones((15, 15), np.uint8)  # in cells: a road is narrower


class Contrast(NamedTuple):
    """Maps of the picture's cells, (rows, columns) float32, in grey levels."""

    black: np.ndarray  # the darkest nearby, with a third axis for the channels
    white: np.ndarray  # the lightest, likewise
    light: np.ndarray  # the lightest channel of that, above the black of a log profile
    relief: np.ndarray  # the most contrast nearby within a cell (about a person's size), less that of noise
    noise: np.ndarray  # the standard deviation of a pixel
    greyness: np.ndarray  # from 0, for a colour that no fog has, to 1
    span: float  # from the darkest to the lightest in the whole picture


def measure_contrast(rgb: np.ndarray) -> Contrast:
    first = _samples(rgb, 0, 0)
    down, up = _diagonals(rgb, first, _NEAR_PX)
    mean = cv2.addWeighted(down, 0.5, up, 0.5, 0)
    near, far = _roughness(down, up), _roughness(*_diagonals(rgb, first, _FAR_PX))
    cell = np.ones((_SAMPLES, _SAMPLES), np.uint8)
    low, high = (_middles(pool(mean, cell)) for pool in (cv2.erode, cv2.dilate))
    # Opening and closing, unlike a blur, keep the edge of a shadow or a cloud where it is.
    black = cv2.morphologyEx(low, cv2.MORPH_OPEN, _REACH).astype(np.float32)
    white = cv2.morphologyEx(high, cv2.MORPH_CLOSE, _REACH).astype(np.float32)
    detail = cv2.morphologyEx(lightest(high - low), cv2.MORPH_CLOSE, _REACH).astype(np.float32)
    noise = _noise(near, far, is_clipped=(lightest(high) < 5) | (darkest(low) > 240))
    middle = black + white + 1
    greyness = 1 - ramp(1 - darkest(middle) / lightest(middle), _TINT_SATURATION)
    span = max(float(white[..., at].max() - black[..., at].min()) for at in range(3))
    # Plain ground has nothing black in it by which to tell.
    light = lightest(white) - (0 if span < PLAIN_SPAN else min(black.min(), _LOG_BLACK))
    return Contrast(black, white, light, detail - _SIGMAS_IN_A_CELL * noise, noise, greyness, span)


def large_parts(mask: np.ndarray) -> np.ndarray:
    """A mask of cells without its specks and strips."""
    if not mask.any():
        return mask
    return cv2.morphologyEx(mask.astype(np.uint8), cv2.MORPH_OPEN, _LARGE_PART).astype(bool)


def ramp(values: np.ndarray, ends: tuple[float, float]) -> np.ndarray:
    """0 up to the first end, and 1 from the second."""
    return np.minimum(np.maximum((values - ends[0]) / (ends[1] - ends[0]), 0), 1)


def quantile(values: np.ndarray, share: float) -> float:
    """As NumPy's, in a fifth of the time."""
    place = share * (values.size - 1)
    ranks = [int(place), min(int(place) + 1, values.size - 1)]
    below, above = np.sort(values, axis=None)[ranks].tolist()
    return below + (above - below) * (place - ranks[0])


def darkest(rgb: np.ndarray) -> np.ndarray:
    return np.minimum(np.minimum(rgb[..., 0], rgb[..., 1]), rgb[..., 2])


def lightest(rgb: np.ndarray) -> np.ndarray:
    return np.maximum(np.maximum(rgb[..., 0], rgb[..., 1]), rgb[..., 2])


def _noise(near: np.ndarray, far: np.ndarray, is_clipped: np.ndarray) -> np.ndarray:
    """From the roughness at two distances: ground differs more between further pixels, and noise does not."""
    noise = np.sqrt(np.minimum(np.maximum(near**2 - _GROUND_SHARE * (far**2 - near**2), 0), near**2))
    # Foliage can pass that test, but is seldom everywhere.
    smoothest = 0 if is_clipped.all() else quantile(near[~is_clipped], 0.05)
    return np.minimum(noise, _MOST_UNEVEN * smoothest)


def _samples(rgb: np.ndarray, x: int, y: int) -> np.ndarray:
    """The pixels of a grid, moved by x and y."""
    height, width = rgb.shape[:2]
    cell_px = max(width / _CELLS, height / _CELLS, _LEAST_CELL_PX)
    size = [_SAMPLES * max(1, round(side / cell_px)) for side in (width, height)]
    moved = rgb[y : y + height - _FAR_PX, x : x + width - _FAR_PX]
    return cv2.resize(moved, size, interpolation=cv2.INTER_NEAREST)


def _diagonals(rgb: np.ndarray, first: np.ndarray, apart_px: int) -> tuple[np.ndarray, np.ndarray]:
    """The means of the opposite corners of squares, whose first corners are the grid's samples."""
    right, below, last = (_samples(rgb, *xy) for xy in ((apart_px, 0), (0, apart_px), (apart_px, apart_px)))
    return cv2.addWeighted(first, 0.5, last, 0.5, 0), cv2.addWeighted(right, 0.5, below, 0.5, 0)


def _roughness(down: np.ndarray, up: np.ndarray) -> np.ndarray:
    """Of each cell. The diagonals differ by noise and texture, and hardly by edges or slopes."""
    rough = cv2.absdiff(*(cv2.cvtColor(half, cv2.COLOR_RGB2GRAY) for half in (down, up)))
    rough = _middles(cv2.boxFilter(rough, cv2.CV_32F, (9 * _SAMPLES, 9 * _SAMPLES)))
    return rough * (np.pi / 2) ** 0.5  # as a standard deviation


def _middles(samples: np.ndarray) -> np.ndarray:
    """The middle sample of each cell."""
    return samples[1::_SAMPLES].take(np.arange(1, samples.shape[1], _SAMPLES), axis=1)
