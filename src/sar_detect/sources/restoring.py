"""Gives back the contrast that haze, darkness or a flat video profile took from a picture.

Haze lifts the blacks, darkness lowers the whites, and a log profile does both. So one cure serves for all:
stretch the span from the darkest thing nearby to the lightest.
"""

from __future__ import annotations

import cv2
import numpy as np

from sar_detect.sources.contrast import FLAT_SPAN, Contrast, darkest, large_parts, lightest, quantile, ramp

_FULL_SPAN = 200  # grey levels
_MOST_GAIN = 15
# A part of a picture may be road or sky, in which a high gain makes people of the JPEG's blocks.
_MOST_GAIN_IN_HAZE, _MOST_GAIN_IN_SHADE = 6, 3
# The ends of ramps, so that no seam shows.
_RELIEF, _HAZY_BLACK, _HAZY_SPAN_OVER_WHITE, _SHADED_WHITE = (2, 5), (110, 140), (0.25, 0.4), (30, 45)
_LIFTED_BLACK = (10, 70)  # the models mind a dark picture much less than a pale one
_LEAST_GAIN, _LEAST_SHARE = 1.5, 0.15  # the models need no help with less
_MOST_NOISE = 6  # noise and rounding that the stretch would raise above this is smoothed first
_MARGIN = np.ones((3, 3), np.uint8)  # cells round a person that are stretched no more than the person


def restore_contrast(rgb: np.ndarray, contrast: Contrast) -> np.ndarray:
    """A stretched copy, or the picture itself if it needs none."""
    # Most pictures have no part that is hazy or shaded enough to count.
    is_clear = darkest(contrast.black).max() <= _HAZY_BLACK[0] and contrast.light.min() >= _SHADED_WHITE[1]
    if is_clear and contrast.span >= FLAT_SPAN:
        return rgb
    span_over_white = lightest(contrast.white - contrast.black) / (lightest(contrast.white) + 1)
    # Sky, thick cloud and noise have nothing to give back but false alarms.
    has_relief = ramp(contrast.relief - 2 * contrast.noise, _RELIEF)
    hazy = has_relief * contrast.greyness * ramp(darkest(contrast.black), _HAZY_BLACK)
    hazy *= 1 - ramp(span_over_white, _HAZY_SPAN_OVER_WHITE)
    shaded = has_relief * (1 - ramp(contrast.light, _SHADED_WHITE))
    overall = _overall_gain(contrast) ** quantile(has_relief[::3, ::3], 0.7)
    if overall < _LEAST_GAIN and large_parts(np.maximum(hazy, shaded) > 0.5).mean() < _LEAST_SHARE:
        return rgb

    # Haze has one tint all over. Taking each part's own black by channel would take the ground's colour too.
    tinted = contrast.black[(hazy > 0.5) | (overall > 1)]
    tint = tinted.min(0) - tinted.min() if len(tinted) else np.zeros(3, np.float32)
    black = cv2.erode(darkest(contrast.black - tint), _MARGIN)
    span = cv2.dilate(lightest(contrast.white - tint), _MARGIN) - black + 1
    gain = np.maximum(np.clip(_FULL_SPAN / span, 1, _MOST_GAIN_IN_HAZE) ** hazy, _MOST_GAIN_IN_SHADE**shaded)
    gain = np.maximum(gain, overall)
    # What does not fill the span is put at mid grey, where the models know ground best.
    room = np.clip((_FULL_SPAN - gain * span) / 2, 0, np.maximum(black, 0))
    offset = ((black - room / gain)[..., None] + tint) * (1 - 1 / gain**2)[..., None]
    if np.median((contrast.noise + 1) * gain) > _MOST_NOISE:
        rgb = cv2.GaussianBlur(rgb, (5, 5), 1)
    return _stretched(rgb, offset, gain)


def _overall_gain(contrast: Contrast) -> float:
    if contrast.span >= FLAT_SPAN:
        return 1
    # Bare sand or water spans little too, but its colour shows that the light gets through.
    span = max(contrast.span, float(np.median((1 - contrast.greyness) * lightest(contrast.white))))
    most = np.interp(contrast.black.min(), _LIFTED_BLACK, (_MOST_GAIN_IN_SHADE, _MOST_GAIN))
    return float(np.clip(_FULL_SPAN / (span + 1), 1, most))


def _stretched(rgb: np.ndarray, offset: np.ndarray, gain: np.ndarray) -> np.ndarray:
    """`(rgb - offset) * gain`. Enlarging the maps is most of the work, so a few rows share one of theirs."""
    height, width = rgb.shape[:2]
    rows = max(1, height // len(gain) // 4)
    # Blending the gain itself, and not its inverse, would put white halos round each stretched part.
    offset, inverse = (
        cv2.resize(cv2.convertScaleAbs(cv2.blur(cells, _MARGIN.shape)), (width, -(-height // rows)))
        for cells in (np.maximum(offset, 0), cv2.merge([255 / gain] * 3))
    )
    stretched = np.empty_like(rgb)
    for row in range(rows):
        part = stretched[row::rows]
        cv2.subtract(rgb[row::rows], offset[: len(part)], part)
        cv2.divide(part, inverse[: len(part)], part, 255)
    return stretched
