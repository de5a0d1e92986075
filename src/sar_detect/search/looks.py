"""What someone wears, for telling people apart within seconds of video.

The judge's embeddings say what a thing is and not who, and shares of colours lose which is the top.
"""

from __future__ import annotations

import math

import cv2
import numpy as np

_BANDS, _SAMPLES = 5, 4
LOOK_SIZE = 3 * _BANDS
# Distances between looks: the RMS over the bands, in CIELAB with lightness at half weight.
ALIKE, UNLIKE = 8.0, 13.0
_DIM_LIGHTNESS = (10, 22)


def measure_looks(rgb: np.ndarray, xyxy: np.ndarray) -> np.ndarray:
    """For each box, the colours of a few bands down its middle: head, top, trousers."""
    if not len(xyxy):
        return np.empty((0, LOOK_SIZE), np.float32)
    steps = np.linspace(0.3, 0.7, _SAMPLES), np.linspace(0.08, 0.85, _BANDS * _SAMPLES)
    x, y = (
        np.clip(xyxy[:, [at]] + (xyxy[:, [at + 2]] - xyxy[:, [at]]) * steps[at], 0, rgb.shape[1 - at] - 1)
        for at in (0, 1)
    )
    samples = rgb[y.astype(int)[:, :, None], x.astype(int)[:, None]].reshape(len(xyxy), -1, 3)
    lab = cv2.cvtColor(samples, cv2.COLOR_RGB2LAB) * np.array([50 / 255, 1, 1], np.float32)
    return lab.reshape(len(xyxy), _BANDS, -1, 3).mean(2).reshape(len(xyxy), -1) / math.sqrt(_BANDS)


def look_distances(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """Shade and dusk bring all colours together, so there a small difference counts for more."""
    lightness = np.maximum(a[..., ::3].sum(-1), b[..., ::3].sum(-1)) * 2 / math.sqrt(_BANDS)
    return np.linalg.norm(a - b, axis=-1) * _DIM_LIGHTNESS[1] / lightness.clip(*_DIM_LIGHTNESS)
