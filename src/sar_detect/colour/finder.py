"""The colour finder of one flight, and who wears a colour."""

from __future__ import annotations

from typing import Iterable, NamedTuple

import numpy as np

from sar_detect.colour.names import UNUSUAL, colour_of, parse_colours
from sar_detect.colour.patches import Patches, measure_palette, scan
from sar_detect.colour.scoring import score_patches
from sar_detect.colour.space import CODES, code_matches, code_points, encode
from sar_detect.detections import Detections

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
        ranked = {name: score_patches(each, name, known, shares) for name, each in scanned.patches.items()}
        self._learn(scanned.palette)
        return ranked

    def _learn(self, palette: np.ndarray) -> None:
        self._pictures = min(self._pictures + 1, _MEMORY)
        self._palette += (palette - self._palette) / self._pictures
        self._palette[self._palette < 1e-8] = 0  # or every colour ever seen would cost time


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
