"""Which parts of a picture would not show a person, even with their contrast restored.

The limits aim to keep three quarters of the people who are found in clear air. benchmarks/visibility.py
measures that.
"""

from __future__ import annotations

from typing import NamedTuple

import cv2
import numpy as np

from sar_detect.sources.blur import blur_fault
from sar_detect.sources.contrast import (
    FLAT_SPAN,
    PLAIN_SPAN,
    Contrast,
    darkest,
    large_parts,
    measure_contrast,
)
from sar_detect.sources.restoring import restore_contrast

_MOST_UNSEEN = 0.25
_LEAST_SIDE_PX, _CROP_PX = 192, 480  # too little ground to judge at all, and to tell plain ground from fog
_BLOWN_LEVEL, _MOST_BLOWN = 250, 0.4

# In grey levels, and in standard deviations of the noise on top of those.
_LEAST_LIGHT, _LIGHT_OVER_NOISE = 14, 8.5
_LIFTED_BLACK, _LIGHT_IN_LOG = 12, 70  # a log profile pales shade, and the codec then drops its colour
_RELIEF_IN_FOG, _RELIEF_OVER_NOISE = 11, 1.5
_SIDE_PX, _MORE_LIGHT = (2000, 4000), (1.2, 1)  # a small picture has small people, who are lost sooner
# Ground as dark as water, as light as snow or as warm as sand is plain by nature: any relief shows it.
_LEAST_RELIEF, _FOG_LEVELS, _SAND_RED_OVER_BLUE = 2.5, (70, 100, 212, 222), 1.12
_MOST_GREEN_CAST = 0.08  # scattered light is never green or purple
_WASHED_OUT_BLACK = 90  # a picture with nothing darker has no clear air in it
# Of a whole picture. Bare snow spans as little as fog does, but is paler.
_LEAST_WHITE, _SPAN_IN_FOG, _PALEST_FOG, _LOG_WHITE = 40, 50, 195, 165
_STRICTER = 1.6  # for a picture that is plainly spoiled, and so needs no benefit of the doubt
_GRAINY = 5  # even grass and gravel span little too, and their grain is like noise
_RELIEF_IN_NOISE = 1.2  # the most that noise alone gives a thermal picture, with room to spare
_NOISY = 2  # darkness with more noise than this is put down to the noise


class Visibility(NamedTuple):
    fault: str | None = None  # why too many people would be missed for the picture to count as searched
    unseen: np.ndarray | None = None  # a coarse mask over the picture; None if all of it is seen


def restore_and_judge(rgb: np.ndarray) -> tuple[np.ndarray, Visibility]:
    """The picture to search, which for a good one is `rgb` itself, and what a search of it cannot see."""
    if min(rgb.shape[:2]) < _LEAST_SIDE_PX:
        return rgb, Visibility()
    contrast = measure_contrast(rgb)
    restored = restore_contrast(rgb, contrast)
    return restored, _judge(rgb, restored, contrast)


def quality_fault(rgb: np.ndarray) -> str | None:
    """What is wrong with the picture, or None."""
    return restore_and_judge(rgb)[1].fault


def heat_fault(grey: np.ndarray) -> str | None:
    """For a thermal picture, which darkness and haze do not spoil. A shutter, a lens cap or cloud does."""
    if min(grey.shape) < _LEAST_SIDE_PX:
        return None
    cells = cv2.resize(grey.astype(np.float32), None, fx=0.25, fy=0.25, interpolation=cv2.INTER_AREA)
    relief = np.abs(cells - cv2.blur(cells, (7, 7))).max()
    noise = np.abs(np.diff(grey[::8].astype(np.float32))).mean()
    return (
        "blank, as behind a shutter or in cloud"
        if relief < _LEAST_RELIEF + _RELIEF_IN_NOISE * noise
        else None
    )


def _judge(rgb: np.ndarray, restored: np.ndarray, contrast: Contrast) -> Visibility:
    side_px = max(rgb.shape)
    is_washed_out = side_px >= _CROP_PX and _is_washed_out(contrast)
    causes = _unseen_parts(contrast, side_px, _STRICTER if is_washed_out else 1)
    unseen = np.logical_or.reduce(list(causes.values()))
    is_plain = contrast.span < PLAIN_SPAN and contrast.white.max() > _FOG_LEVELS[0]
    is_plain = is_plain and _may_be_fog(contrast).mean() < 0.5
    if fault := _exposure_fault(rgb) or (blur_fault(restored, is_plain) if unseen.mean() <= 0.5 else None):
        return Visibility(fault, np.ones_like(unseen))
    if is_washed_out and (fault := _flatness_fault(contrast)):
        return Visibility(fault, np.ones_like(unseen))
    if unseen.mean() <= _MOST_UNSEEN:
        return Visibility(None, unseen if unseen.any() else None)
    cause = max(causes, key=lambda name: causes[name].sum())
    unseen = np.logical_or.reduce(list(_unseen_parts(contrast, side_px, _STRICTER).values()))
    if is_washed_out or unseen.mean() > 1 - _MOST_UNSEEN:  # the rest is hardly better
        return Visibility(cause, np.ones_like(unseen))
    # No percentage, so that the frames of a video share a reason.
    return Visibility(f"{'mostly' if unseen.mean() > 0.5 else 'partly'} {cause}", unseen)


def _unseen_parts(contrast: Contrast, side_px: int, strictness: float) -> dict[str, np.ndarray]:
    """Masks of cells, by the words for what hides them."""
    black, noise = darkest(contrast.black), contrast.noise
    least_light = np.interp(side_px, _SIDE_PX, _MORE_LIGHT) * (_LEAST_LIGHT + _LIGHT_OVER_NOISE * noise)
    least_light *= strictness
    if PLAIN_SPAN <= contrast.span < FLAT_SPAN and contrast.black.min() > _LIFTED_BLACK:
        least_light = np.maximum(least_light, _LIGHT_IN_LOG)
    is_dark = large_parts(contrast.light < least_light)
    may_be_fog = _may_be_fog(contrast) * (side_px >= _CROP_PX)
    least_relief = np.maximum(
        strictness * may_be_fog * (_RELIEF_IN_FOG + _RELIEF_OVER_NOISE * noise), _LEAST_RELIEF
    )
    is_blank = large_parts((contrast.relief < least_relief) & (contrast.greyness > 0.5)) & ~is_dark
    is_unlit = is_blank & (black < 3 * _LEAST_LIGHT)
    return {
        "underexposed": is_dark & (noise <= _NOISY) | is_unlit,
        "too noisy to show a person": is_dark & (noise > _NOISY),
        "overexposed": is_blank & (black >= _BLOWN_LEVEL),
        "fog, cloud or sky": is_blank & (black < _BLOWN_LEVEL) & ~is_unlit,
    }


def _is_washed_out(contrast: Contrast) -> bool:
    is_flat = contrast.span < FLAT_SPAN or contrast.black.min() > _WASHED_OUT_BLACK
    return bool(is_flat and contrast.noise.mean() < _GRAINY)


def _flatness_fault(contrast: Contrast) -> str | None:
    """For a washed-out picture in which too little is left for any stretch to give back."""
    black, white = contrast.black.min(), contrast.white.max()
    if white < _LEAST_WHITE:
        return "underexposed" if contrast.noise.mean() <= _NOISY else "too noisy to show a person"
    if contrast.span < _SPAN_IN_FOG and black < _PALEST_FOG and _may_be_fog(contrast).mean() > 0.4:
        return "fog, cloud or sky"
    is_flat = contrast.span >= PLAIN_SPAN and _LIFTED_BLACK < black < _WASHED_OUT_BLACK and white < _LOG_WHITE
    return "dim and flat, as in a log profile" if is_flat and contrast.greyness.mean() > 0.9 else None


def _may_be_fog(contrast: Contrast) -> np.ndarray:
    red, green, blue = contrast.black.transpose(2, 0, 1)
    is_warm = red > _SAND_RED_OVER_BLUE * blue
    is_off_hue = np.abs(green - (red + blue) / 2) > _MOST_GREEN_CAST * green
    is_airlight = (contrast.greyness > 0.5) & ~is_warm & ~is_off_hue
    return np.interp(darkest(contrast.black), _FOG_LEVELS, (0, 1, 1, 0)) * is_airlight


def _exposure_fault(rgb: np.ndarray) -> str | None:
    step = max(1, max(rgb.shape) // 64)
    return "overexposed" if np.mean(darkest(rgb[::step, ::step]) >= _BLOWN_LEVEL) > _MOST_BLOWN else None
