"""What a thermal model is shown. Cameras set their own gain, so contrast is measured against the clutter."""

from __future__ import annotations

import cv2
import numpy as np

_GROUND_PX, _CLUTTER_PX = (31, 31), (63, 63)
_LEAST_CLUTTER = 1.0  # in grey levels, so that the rounding of a blank picture is not magnified
_HALF_SCALE = 5.0  # a contrast of this many times the clutter reaches half way to white or black
_FULL_RANGE, _MOST_GAIN = 220, 3.0


def strengthened(rgb: np.ndarray) -> np.ndarray:
    """Sharpened, and spread over the grey scale if it is faint, short of clipping the warmest thing in it."""
    low, high, *_ = cv2.minMaxLoc(cv2.blur(cv2.extractChannel(rgb, 1), (3, 3)))
    gain = min(_FULL_RANGE / (high - low + 1), _MOST_GAIN)
    if gain > 1:
        rgb = cv2.addWeighted(rgb, gain, rgb, 0, 128 - gain * (low + high) / 2)
    return cv2.addWeighted(rgb, 2, cv2.GaussianBlur(rgb, (7, 7), 1), -1, 0)


def heat_planes(grey: np.ndarray) -> np.ndarray:
    """(H, W, 3) uint8: the grey level, its contrast with the ground round it, and that over the clutter."""
    contrast = cv2.subtract(grey, cv2.boxFilter(grey, cv2.CV_32F, _GROUND_PX), dtype=cv2.CV_32F)
    strength = np.abs(contrast)
    clutter = cv2.blur(strength, _CLUTTER_PX) + np.float32(_LEAST_CLUTTER)
    relative = contrast / (strength + np.float32(_HALF_SCALE) * clutter)
    plain = cv2.addWeighted(contrast, 1.0, contrast, 0.0, 128, dtype=cv2.CV_8U)
    return cv2.merge([grey, plain, cv2.convertScaleAbs(relative, alpha=127, beta=128)])
