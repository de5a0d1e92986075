"""Windows in, detections out: the one path by which pixels reach a model."""

from __future__ import annotations

import time
from collections import defaultdict
from dataclasses import dataclass
from typing import Iterator, Sequence

import cv2
import numpy as np

from sar_detect.boxes import sizes_px
from sar_detect.detections import Detections
from sar_detect.errors import SarError
from sar_detect.runtime.model import Model
from sar_detect.runtime.scales import SizeRange
from sar_detect.runtime.seams import EDGE_PX, cut_boxes, join_seams
from sar_detect.runtime.windows import PADDING_GREY, Windows, boxes_within, cut

_FLIP_CODES = {"h": 1, "v": 0}
_FLOOD_BOXES, _FLOOD_PIXELS_A_BOX = 20_000, 100  # so many, and so close, that the model may be broken
_BLANK_PX = 256
_NOBODY = Detections.empty()


@dataclass(eq=False)
class Task:
    """One model's run over some windows of one picture, at one scale. `run_tasks` fills in what it found."""

    rgb: np.ndarray
    model: Model
    windows: Windows
    flips: str
    person_px: SizeRange  # the sizes on which it has a say
    floor: float
    found: Detections = _NOBODY
    glimpsed: Detections = _NOBODY  # cut by a window's edge, so no votes
    lost_score: float = 0.0

    @property
    def picture_wh(self) -> tuple[int, int]:
        return self.rgb.shape[1], self.rgb.shape[0]

    def saw(self, xyxy: np.ndarray) -> np.ndarray:
        """The mask of the boxes that it had the chance to find."""
        shown = np.full(len(xyxy), self.windows.tiled)
        if not self.windows.tiled:
            shown[boxes_within(self.windows.interiors(self.picture_wh, 2 * EDGE_PX), xyxy)[1]] = True
        sizes = sizes_px(xyxy)
        return shown & (self.person_px[0] <= sizes) & (sizes <= self.person_px[1])


class Stopwatch:
    """Shares out one thread's time: each lap goes to the stage that it names."""

    def __init__(self) -> None:
        self.totals_ms = {"preprocess": 0.0, "inference": 0.0, "fusion": 0.0}
        self._last = time.perf_counter()

    def lap(self, stage: str) -> None:
        now = time.perf_counter()
        self.totals_ms[stage] += (now - self._last) * 1000
        self._last = now


def run_tasks(tasks: Sequence[Task], batch: int | None, stopwatch: Stopwatch) -> None:
    """Run the tasks. Windows of one model and shape share batches, whatever their picture, scale and view."""
    alike = defaultdict(list)
    for task in tasks:
        alike[task.model, task.windows.input_wh, task.floor].append(task)
    for (model, input_wh, floor), group in alike.items():
        size = model.batch_size(input_wh, batch)
        parts = []
        for number, decoded in enumerate(model.find(_batches(group, size, stopwatch), input_wh, floor)):
            parts.append((decoded.window + number * size, decoded.xyxy, decoded.scores))
            for task in group:
                task.lost_score = max(task.lost_score, float(decoded.lost_score))
        stopwatch.lap("inference")

        window, xyxy, scores = map(np.concatenate, zip(*parts))
        scores = scores.astype(np.float32, copy=False)
        for task in group:
            own = (window >= 0) & (window < len(task.windows.rects)) & (scores >= floor)
            if own.any():
                _place(Detections(xyxy[own], scores[own]), window[own], task)
            window = window - len(task.windows.rects)
        stopwatch.lap("fusion")


def _batches(tasks: Sequence[Task], size: int, stopwatch: Stopwatch) -> Iterator[np.ndarray]:
    jobs = [(task, rect) for task in tasks for rect in task.windows.rects.tolist()]
    width, height = tasks[0].windows.input_wh
    for start in range(0, len(jobs), size):
        stopwatch.lap("inference")
        batch = np.empty((min(size, len(jobs) - start), height, width, 3), np.uint8)
        for pixels, (task, rect) in zip(batch, jobs[start : start + size]):
            cut(task.rgb, rect, pixels)
            for flip in task.flips:
                cv2.flip(pixels, _FLIP_CODES[flip], dst=pixels)
        stopwatch.lap("preprocess")
        yield batch


def _place(found: Detections, window: np.ndarray, task: Task) -> None:
    """Bring boxes from their windows' input pixels to the picture's, and give them to the task."""
    if len(found) > max(_FLOOD_BOXES, task.windows.input_pixels / _FLOOD_PIXELS_A_BOX):
        _refuse_if_broken(task.model, task.floor)
    corners = found.xyxy.reshape(-1, 2, 2)
    for flip in task.flips:
        axis = "hv".index(flip)
        corners[..., axis] = task.windows.input_wh[axis] - corners[:, ::-1, axis]
    corners = corners / task.windows.magnification_xy[window, None] + task.windows.rects[window, None, :2]
    corners = np.minimum(np.maximum(corners, 0), task.picture_wh)
    real = (corners[:, 1] - corners[:, 0] >= 1).all(1)  # not in the padding
    found, window = Detections(corners[real].reshape(-1, 4), found.scores[real]), window[real]
    if task.windows.tiled:
        task.found = join_seams(found, window, task.windows, task.picture_wh)
    else:
        is_cut = cut_boxes(found.xyxy, window, task.windows, task.picture_wh)
        task.found, task.glimpsed = found[~is_cut], found[is_cut]


def _refuse_if_broken(model: Model, floor: float) -> None:
    """A crowd or a field of seedlings floods a sound model with boxes too, but a blank picture does not."""
    width, height = (model.sizes.holding(_BLANK_PX, axis) for axis in (0, 1))
    blank = np.full((1, height, width, 3), PADDING_GREY, np.uint8)
    boxes = sum((decoded.window == 0).sum() for decoded in model.find([blank], (width, height), floor))
    if boxes > width * height / _FLOOD_PIXELS_A_BOX:
        raise SarError(
            f"{model.label} sees people everywhere, even in a blank picture: it is untrained or damaged, "
            "or needs --precision fp32 or a higher --min-score"
        )
