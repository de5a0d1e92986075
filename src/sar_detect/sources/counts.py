"""From a thermal sensor's counts, or from temperatures, to a grey picture."""

from __future__ import annotations

import cv2
import numpy as np

_GROUND_SHARE = 0.06  # of the picture's width: the scale above which warmth is the ground's own
_MOST_CLUTTER = 8.0  # grey levels of fine detail, on average
_GROUND_LEVELS = 100  # that the ground's own warmth may take up
_KNEE = 110  # grey levels of detail, towards which the hottest things are eased


def grey_from_counts(counts: np.ndarray) -> np.ndarray:
    """White hot, uint8. Detail has a gain of its own, so that sky or a fire does not flatten a person."""
    is_number = np.isfinite(counts)
    heat = np.where(is_number, counts, np.median(counts[is_number]) if is_number.any() else 0).astype(
        np.float32
    )
    low, middle, high = np.quantile(heat[::3, ::3], (0.01, 0.5, 0.99)).astype(np.float32)
    span = max(high - low, np.ptp(heat) / 255, np.float32(1e-6))
    side = int(_GROUND_SHARE * max(heat.shape)) | 1
    ground = cv2.blur(cv2.blur(heat.clip(low, high) - middle, (side, side)), (side, side))
    detail = heat - middle - ground
    ground_gain = _GROUND_LEVELS / span
    clutter = np.quantile(np.abs(detail[::3, ::3]), 0.6)
    gain = np.clip(_MOST_CLUTTER / max(clutter, 1e-9), ground_gain, 12 * ground_gain)
    if counts.dtype.kind in "iu":  # one count is noise
        gain = min(gain, 4)
    level = (
        60
        + (middle - low + ground) * min(gain, ground_gain)
        + _KNEE * np.tanh(detail * np.float32(gain / _KNEE))
    )
    return level.clip(0, 255).astype(np.uint8)
