"""Where a place in one photo lies in its twin, which another sensor on the same gimbal took with it."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from sar_detect.boxes import centres, from_centres
from sar_detect.store.records import Box, PictureRecord

# Focal lengths in picture widths, for a photo whose tags give none: from the widest to the narrowest usual.
_USUAL_FOCALS = {"colour": (0.55, 0.85), "thermal": (0.85, 1.9)}
_MISALIGNED = math.radians(2.0)  # the two cameras' axes, and the turn of the gimbal between their shutters
_FOCAL_ERROR = 0.05


class Alignment(NamedTuple):
    """Both cameras look the same way, so a picture is its twin scaled about the middle."""

    middle: np.ndarray
    twins_middle: np.ndarray
    scales: tuple[float, float]  # the least and most of the twin's pixels for one of its own
    slack_px: float  # in the twin
    is_known: bool  # the tags give both lenses

    @classmethod
    def of(cls, record: PictureRecord, twin: PictureRecord) -> Alignment:
        (least, most), (twins_least, twins_most) = _focals_px(record), _focals_px(twin)
        scales = twins_least / most, twins_most / least
        return cls(
            _middle(record), _middle(twin), scales, _MISALIGNED * twins_least, bool(record.lens and twin.lens)
        )

    def misfits(self, xyxy: np.ndarray, twins_xyxy: np.ndarray) -> np.ndarray:
        """How far each box is from each of the twin's, where 1 is as far as two views of one thing can be."""
        own, other = centres(xyxy)[:, None] - self.middle, centres(twins_xyxy) - self.twins_middle
        scales = np.clip((own * other).sum(2) / ((own * own).sum(2) + 1e-9), *self.scales)
        return np.linalg.norm(own * scales[..., None] - other, axis=2) / self.slack_px

    def box_in_twin(self, box: Box) -> Box | None:
        """A box round the same place. None if the twin does not show the place."""
        # A crop shows the box's surroundings too, and so has room for a small error in a tagged lens.
        scales = np.reshape(np.mean(self.scales) if self.is_known else self.scales, (-1, 1, 1))
        ends = (np.reshape(box, (2, 2)) - self.middle) * scales + self.twins_middle
        if np.any(np.abs(ends[0].mean(0) - self.twins_middle) > self.twins_middle):
            return None
        least, most = ends.min((0, 1)), ends.max((0, 1))
        corners = from_centres((least + most) / 2, np.maximum(most - least, self.slack_px))
        left, top, right, bottom = np.clip(corners, 0, np.tile(2 * self.twins_middle, 2)).round(1).tolist()
        return left, top, right, bottom


def _middle(record: PictureRecord) -> np.ndarray:
    return np.array([record.width or 1, record.height or 1]) / 2


def _focals_px(record: PictureRecord) -> tuple[float, float]:
    size_wh = record.width or 1, record.height or 1
    if record.lens:
        focal = record.lens.focal_px(size_wh)
        return focal * (1 - _FOCAL_ERROR), focal * (1 + _FOCAL_ERROR)
    least, most = _USUAL_FOCALS[record.sensor]
    return least * max(size_wh), most * max(size_wh)
