"""What a sighting looks like, in a few bytes, so that things that look different do not merge."""

from __future__ import annotations

import math
from functools import lru_cache
from typing import Sequence

import cv2
import numpy as np

from sar_detect.store.records import Sighting

_SIDE, _MARGIN = 14, 2  # in samples: the patch that is measured, and the surroundings in it
_STEPS = (np.arange(_SIDE) + 0.5 - _MARGIN) / (_SIDE - 2 * _MARGIN)  # in lengths of the box
_IS_GROUND = np.pad(np.zeros((_SIDE - 2 * _MARGIN,) * 2, bool), _MARGIN, constant_values=True).ravel()
_HUES = np.linspace(0, 2 * np.pi, 8, endpoint=False, dtype=np.float32)
_VIVID = 25.0  # the chroma, in CIELAB, from which a pixel counts as a colour alone
_LEAST_LIKENESS = 0.85  # see benchmarks/appearance.py
# The cosines at which the judge's embeddings, and colours beside them, speak neither way, and their worth.
_EVEN_SHAPE, _SHAPE_SLOPE, _EVEN_COLOUR, _COLOUR_SLOPE = 0.36, 24.0, 0.9, 20.0
_MOST_BY_COLOUR, MOST_ALIKE = 4.0, 5.0


def measure_colours(rgb: np.ndarray, xyxy: np.ndarray) -> list[bytes]:
    """For each box, the shares of eight hues, of light and of dark in what stands out from the ground."""
    if not len(xyxy):
        return []
    xy = xyxy[:, :2, None] + (xyxy[:, 2:] - xyxy[:, :2])[..., None] * _STEPS
    x, y = (np.clip(xy[:, axis], 0, rgb.shape[1 - axis] - 1).astype(int) for axis in (0, 1))
    patches = rgb[y[:, :, None], x[:, None]].reshape(len(xyxy), -1, 3)
    lab = cv2.cvtColor(patches, cv2.COLOR_RGB2LAB) * np.array([100 / 255, 1, 1], np.float32)
    lab[..., 1:] -= 128
    inside = lab[:, ~_IS_GROUND]
    contrast = inside - np.median(lab[:, _IS_GROUND], axis=1, keepdims=True)
    a, b = inside[..., 1:2], inside[..., 2:]
    vivid = np.minimum((a * a + b * b) / _VIVID**2, 1)
    hues = np.exp(3 * np.cos(np.arctan2(b, a) - _HUES))
    light = np.clip(0.5 + contrast[..., :1] / 40, 0, 1)
    shares = [vivid * hues / hues.sum(2, keepdims=True), (1 - vivid) * light, (1 - vivid) * (1 - light)]
    weights = (contrast**2).sum(2)[:, None] + 1
    return pack(np.sqrt(weights @ np.concatenate(shares, axis=2))[:, 0])


def pack(vectors: np.ndarray) -> list[bytes]:
    """Each row as one signed byte for each value, which keeps only its direction. Zeros give no bytes."""
    scaled = 127 * vectors / np.maximum(np.abs(vectors).max(1, keepdims=True), 1e-9)
    return [row.tobytes() if row.any() else b"" for row in scaled.round().astype(np.int8)]


@lru_cache(maxsize=4096)
def unpack(data: bytes) -> np.ndarray:
    vector = np.frombuffer(data, np.int8).astype(np.float32)
    return vector / np.sqrt(vector @ vector)


def unlikeness(sighting: Sighting, others: Sequence[Sighting], variance_m2: float) -> float:
    """What its look says against its being the thing that `others` show, the best of them first.

    It adds to a chi-squared, and is negative for a close likeness. Where places agree only to a wide
    `variance_m2`, more things could fit, so the likeness must be closer. A clue is never a person, who must
    not vanish when it is rejected.
    """
    best = others[0]
    if sighting.is_clue or best.is_clue:
        is_same = sighting.is_clue == best.is_clue and (sighting.matches or {}).keys() & (best.matches or {})
        return 0.0 if is_same else math.inf
    shape = _likeness(sighting.embedding, [each.embedding for each in others])
    colour = _likeness(sighting.colours, [each.colours for each in (others if shape is not None else [best])])
    if shape is None:
        return math.inf if colour is not None and colour < _LEAST_LIKENESS else 0.0
    by_colour = (
        0.0 if colour is None else min(max(_COLOUR_SLOPE * (_EVEN_COLOUR - colour), -1.0), _MOST_BY_COLOUR)
    )
    return max(_SHAPE_SLOPE * (_EVEN_SHAPE - shape) + by_colour + max(math.log(variance_m2), 0), -MOST_ALIKE)


def look_different(a: Sighting, b: Sighting) -> bool:
    """False where nothing tells."""
    return unlikeness(a, [b], 1.0) > 0


def _likeness(own: bytes | None, others: Sequence[bytes | None]) -> float | None:
    """The mean cosine. None where nothing tells."""
    others = [other for other in others if own and other and len(other) == len(own)]
    return sum(float(unpack(own) @ unpack(other)) for other in others) / len(others) if others else None
