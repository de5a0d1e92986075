"""Colours as codes of 15 bits, so that any question about a pixel's colour is one look-up in a table."""

from __future__ import annotations

from functools import lru_cache

import cv2
import numpy as np

from sar_detect.colour.names import colour_of

CODES = 1 << 15
_SOFT_HUE_DEG, _SOFT_SATURATION, _SOFT_VALUE = 7.0, 0.16, 0.08  # how far outside its ranges a match fades
_CHROMAS = (10, 34)  # in levels: from noise, to a hue that can be trusted
LIGHTNESS_WEIGHT = 0.3  # light and shade change it, so it tells less than hue
_NOISY_LIGHTNESS = 35  # in CIELAB; it keeps the noise in deep shade from counting as vivid colour


def encode(rgb: np.ndarray) -> np.ndarray:
    """(H, W) codes for (H, W, 3) pixels."""
    return cv2.cvtColor(rgb, cv2.COLOR_RGB2BGR555).view(np.uint16)[..., 0]


@lru_cache(maxsize=None)
def code_rgb() -> np.ndarray:
    """The middle of each code's colours, as (CODES, 3) float32."""
    return (((np.arange(CODES)[:, None] >> [10, 5, 0]) & 31) * 8 + 3.5).astype(np.float32)


@lru_cache(maxsize=None)
def code_points() -> np.ndarray:
    return points(code_rgb())


@lru_cache(maxsize=None)
def code_bytes() -> np.ndarray:
    """`code_points` as uint8, for OpenCV."""
    return (code_points() + 128).clip(0, 255).astype(np.uint8)


@lru_cache(maxsize=64)
def code_matches(name: str) -> np.ndarray:
    return matches(code_rgb(), name)


def points(rgb: np.ndarray) -> np.ndarray:
    """Colours (..., 3) in a space where distance tells one material from another, and shade counts little."""
    lab: np.ndarray = cv2.cvtColor(rgb.reshape(1, -1, 3).astype(np.float32) / 255, cv2.COLOR_RGB2Lab)
    lab[..., 1:] *= (50 + _NOISY_LIGHTNESS) / (lab[..., :1] + _NOISY_LIGHTNESS)
    lab[..., 0] *= LIGHTNESS_WEIGHT
    return lab.reshape(rgb.shape)


def matches(rgb: np.ndarray, name: str) -> np.ndarray:
    """How well each of the colours (N, 3) could be the one named, in sun or shade: 0 to 1."""
    colour = colour_of(name)
    hue, saturation, value = cv2.cvtColor(rgb[None].astype(np.float32) / 255, cv2.COLOR_RGB2HSV)[0].T
    misfit = (_outside(saturation, *colour.saturations) / _SOFT_SATURATION) ** 2
    misfit += (_outside(value, *colour.values) / _SOFT_VALUE) ** 2
    if colour.hues:
        first, last = colour.hues
        turned = (hue - (first + last) / 2 + 180) % 360 - 180
        misfit += (_outside(turned, (first - last) / 2, (last - first) / 2) / _SOFT_HUE_DEG) ** 2
    trust = np.interp(255 * saturation * value, _CHROMAS, (0, 1)) if colour.has_hue else 1
    return (np.exp(-misfit) * trust).astype(np.float32)


def _outside(values: np.ndarray, least: float, most: float) -> np.ndarray:
    return values - np.clip(values, least, most)
