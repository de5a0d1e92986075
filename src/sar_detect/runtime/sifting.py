"""The sieve's part of a search: it spares the costlier models the boxes that are plainly ground.

It is as small as the scout, but sees each box enlarged, and has learnt from far more kinds of ground.
"""

from __future__ import annotations

import numpy as np

from sar_detect.detections import Detections
from sar_detect.runtime.fusion import best_matches
from sar_detect.runtime.model import Model
from sar_detect.runtime.presets import Preset
from sar_detect.runtime.scoring import logit, score_boxes, sigmoid

_CROWD_PEOPLE, _CROWD_SCORE = 12, 0.95


class Sifting:
    """For one picture."""

    def __init__(self, sieve: Model, rgb: np.ndarray, preset: Preset, batch: int | None) -> None:
        self._sieve, self._rgb, self._preset, self._batch = sieve, rgb, preset, batch
        self.passes_all = False  # it has seen a crowd
        self._ground_xyxy = np.empty((0, 4), np.float32)
        self.input_pixels = 0

    def sift(self, found: Detections, for_good: bool = False) -> Detections:
        """The boxes that are worth more time. In a crowd all are, since people there hide each other.

        The rest are left out of the results too, if they are stopped `for_good`.
        """
        if self.passes_all or not len(found):
            return found
        logits, _ = score_boxes(self._sieve, self._rgb, found.xyxy, self._batch)
        self.input_pixels += len(found) * self._sieve.sizes.step**2
        self.passes_all = bool((sigmoid(logits) > _CROWD_SCORE).sum() >= _CROWD_PEOPLE)
        is_kept = self.passes_all | (logit(found.scores) + logits > self._preset.sifted_logit)
        if for_good:
            self._ground_xyxy = np.vstack([self._ground_xyxy, found.xyxy[~is_kept]])
        return found[is_kept]

    def without_ground(self, found: Detections) -> Detections:
        return found[best_matches(found.xyxy, self._ground_xyxy, self._preset.wbf_iou) < 0]
