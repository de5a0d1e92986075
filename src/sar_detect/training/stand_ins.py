"""Drawn people on a photo's own ground, who stand in where it has no real ones."""

from __future__ import annotations

from typing import Sequence

import numpy as np

from sar_detect.runtime.windows import PADDING_GREY, padded_square
from sar_detect.training.crops import Crop
from sar_detect.training.pasting import CROPS_PER_DRAWING, Paster
from sar_detect.training.recipe import Paste

_FIGURES, _SIZES_PX, _TRIES = 60, (14, 80), 5
_CROP_PEOPLE = 5  # a crop's side, in its person's size


class StandIns:
    def __init__(self, rng: np.random.Generator, paste: Paste, masks: Sequence[np.ndarray] = ()) -> None:
        self._rng, self._size_px = rng, 0.0
        self._paster = Paster(rng, paste, _FIGURES * CROPS_PER_DRAWING, masks, self._size, lambda: None)

    def near(self, rgb: np.ndarray, xy: np.ndarray, size_px: float) -> Crop | None:
        """A crop with one person of about this size in its middle. None if nobody would show there."""
        for _ in range(_TRIES):
            self._size_px = float(np.clip(size_px * self._rng.lognormal(0, 0.25), *_SIZES_PX))
            side_px = round(_CROP_PEOPLE * self._size_px)
            middle = self._rng.normal(xy, 2 * self._size_px).clip(0, np.subtract(rgb.shape[1::-1], 1))
            left, top = (middle - side_px / 2).astype(int).tolist()
            ground, none = padded_square(rgb, left, top, side_px, PADDING_GREY).copy(), np.empty((0, 4))
            crop = Crop(ground, none, np.empty(0), np.empty(0, int), none, np.eye(2, 3), 1.0)
            if self._paster.put_in_middle(crop, is_person=True) is not None:
                return crop
        return None

    def _size(self) -> float:
        return self._size_px
