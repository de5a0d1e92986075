"""Scores patches by their match, their rarity in the picture and the flight, and how they stand out."""

from __future__ import annotations

from typing import Iterable, NamedTuple

import numpy as np

from sar_detect.colour.names import UNUSUAL, colour_of, parse_colours
from sar_detect.colour.patches import Patches, likeness, measure_palette, scan
from sar_detect.colour.space import CODES, code_matches, code_points, encode, matches, points
from sar_detect.detections import Detections

# The score's logit. The weights began as a logistic regression on two flights of benchmarks/colour.py.
_BY_MATCH, _BY_RARITY, _BY_CONTRAST, _BIAS = 0.8, 0.45, 2.2, -11.4
_RAREST, _MOST_CONTRAST = 1e-5, 60
_BY_YELLOWNESS = 0.6  # yellow is never far from leaves and straw, while any shade that the sky lights is blue
_UNUSUAL_BIAS = -1.2  # it has every hue's false alarms
_POOR_MATCH = 0.2  # under which it is another colour, however it stands out
_RIVALS_LOGIT, _FEW_RIVALS, _MOST_CROWDING = -1.5, 10, 1.5
_LEAST_SCORE = 0.1
_MEMORY = 500  # pictures, after which the oldest fade from the flight's palette
_SIDE, _MARGIN = 28, 4  # in samples: the patch over a person, and the surroundings in it
_WORN_SHARE = 0.2  # of a person's box, which a jacket fills at least


class Scan(NamedTuple):
    """What one picture holds, before the rest of its flight is taken into account."""

    palette: np.ndarray
    patches: dict[str, Patches]


class ColourFinder:
    """One serves one flight. Any thread may `scan`; one thread calls the rest, in the pictures' order."""

    def __init__(self, colours: str | Iterable[str], samples: Iterable[np.ndarray] = ()) -> None:
        """`samples` are pictures from all over the flight. They are read when the first picture is ranked."""
        self.names, self._samples = parse_colours(colours), iter(samples)
        self._palette, self._pictures = np.zeros(CODES, np.float32), 0

    def scan(self, rgb: np.ndarray, names: Iterable[str] | None = None) -> Scan:
        wanted = self.names if names is None else tuple(names)
        palette, patches = scan(rgb, wanted)
        return Scan(palette, dict(zip(wanted, patches)))

    def rank(self, scanned: Scan) -> dict[str, Detections]:
        """The patches of each colour, best first. The picture then counts as part of the flight."""
        for rgb in self._samples:
            self._learn(measure_palette(rgb))
        flight = self._palette if self._pictures else scanned.palette
        used = np.flatnonzero(scanned.palette + flight > 0)
        known, shares = code_points()[used], np.stack([scanned.palette[used], flight[used]], axis=1)
        ranked = {name: _scored(each, name, known, shares) for name, each in scanned.patches.items()}
        self._learn(scanned.palette)
        return ranked

    def _learn(self, palette: np.ndarray) -> None:
        self._pictures = min(self._pictures + 1, _MEMORY)
        self._palette += (palette - self._palette) / self._pictures
        self._palette[self._palette < _RAREST / 1000] = 0  # or every colour ever seen would cost time


def worn(rgb: np.ndarray, xyxy: np.ndarray, name: str) -> np.ndarray:
    """How surely the person in each box wears a colour, 0 to 1: more of it is on them than round them.

    Unlike a patch, it needs no rarity, so it also serves for a green or a black jacket.
    """
    if name == UNUSUAL or not len(xyxy):
        return np.zeros(len(xyxy))
    steps = (np.arange(_SIDE) + 0.5 - _MARGIN) / (_SIDE - 2 * _MARGIN)
    xy = xyxy[:, :2, None] + (xyxy[:, 2:] - xyxy[:, :2])[..., None] * steps
    x, y = (np.clip(xy[:, axis], 0, rgb.shape[1 - axis] - 1).astype(int) for axis in (0, 1))
    pixels = rgb[y[:, :, None], x[:, None]].reshape(len(xyxy), -1, 3)
    match = code_matches(name)[encode(pixels)].reshape(-1, _SIDE, _SIDE) ** 2
    inside = match[:, _MARGIN:-_MARGIN, _MARGIN:-_MARGIN]
    around = (match.sum((1, 2)) - inside.sum((1, 2))) / (match[0].size - inside[0].size)
    sureness = np.clip((inside.mean((1, 2)) - 1.5 * around) / _WORN_SHARE, 0, 1)
    return sureness * (0.9 if colour_of(name).has_hue else 0.5)  # shadows and glints are on everybody


def _scored(patches: Patches, name: str, known: np.ndarray, shares: np.ndarray) -> Detections:
    """`known` are colours as points, and `shares` (N, 2) theirs of the picture and of the flight."""
    if not len(patches.xyxy):
        return Detections.empty()
    match = np.maximum(matches(patches.rgb, name), matches(patches.unmixed, name)) + 1e-3
    logits = _BIAS + _BY_MATCH * np.log(match) + np.minimum(np.log(match / _POOR_MATCH), 0)
    colours = points(patches.rgb)
    if colour_of(name).has_hue:
        logits += _BY_YELLOWNESS * np.sin(np.arctan2(colours[:, 2], colours[:, 1]))
    logits += _UNUSUAL_BIAS * (name == UNUSUAL)
    logits += _BY_CONTRAST * np.log(np.minimum(patches.contrast, _MOST_CONTRAST) + 2)
    # A tent is no commoner for being large, or for being seen again.
    others = np.maximum(likeness(colours, known) @ shares - patches.own_share[:, None], 0)
    logits -= _BY_RARITY * np.log10(others + _RAREST).sum(1)
    # Fallen leaves on a lawn each stand out, and together cover little. But there are many.
    rivals = likeness(colours, colours) @ (logits > _RIVALS_LOGIT)
    logits -= np.minimum(np.log1p((rivals / _FEW_RIVALS) ** 2), _MOST_CROWDING)
    return Detections(patches.xyxy, 1 / (1 + np.exp(-logits))).with_min_score(_LEAST_SCORE).best_first()
