"""A predictor is one model with one view. It plans its tasks for a picture."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from sar_detect.boxes import sizes_px
from sar_detect.runtime.heat import strengthened
from sar_detect.runtime.model import Model
from sar_detect.runtime.presets import Preset, View
from sar_detect.runtime.scales import UNDECLARED_PX, Level, SizeRange, best_px, levels_for
from sar_detect.runtime.tasks import Task
from sar_detect.runtime.windows import Windows, tiles, windows_round

TILE_PX = 1024
# Candidates' scales are rounded to steps of this ratio, so that neighbours can share a window.
SCALE_STEP = 2 ** (1 / 3)


@dataclass(frozen=True, eq=False)
class Predictor:
    model: Model
    view: View
    weight: float
    floor: float
    preset: Preset

    def tasks_on_tiles(self, rgb: np.ndarray, person_px: SizeRange) -> list[Task]:
        if self.preset.frame_px is None:
            zoom = 1 if self.model.takes_heat else self.preset.zoom  # resampling loses faint people
            levels = levels_for(person_px, self.model.person_px, zoom)
            return [self._task(rgb, self._tiles(rgb, level, person_px), level) for level in levels]
        level = Level(self.preset.frame_px / max(_size_wh(rgb)), (0, math.inf))
        side = math.ceil(self.preset.frame_px * self.view.zoom)
        return [self._task(rgb, self._tiles(rgb, level, person_px, side), level)]

    def tasks_round(
        self, candidates_xyxy: np.ndarray, rgb: np.ndarray, person_px: SizeRange, window: float
    ) -> list[Task]:
        """Windows that show each candidate at the model's best size, or tiles where they would cost less."""
        if not len(candidates_xyxy):
            return []
        levels = levels_for(person_px, self.model.person_px, self.preset.zoom)
        best = best_px(self.model.person_px or UNDECLARED_PX)
        side = round(window * best)
        scales = np.minimum(best / sizes_px(candidates_xyxy), levels[0].scale * SCALE_STEP)
        steps = np.rint(np.log(scales) / math.log(SCALE_STEP))
        order = steps.argsort(kind="stable")
        xyxy, scales = candidates_xyxy[order], SCALE_STEP ** steps[order].astype(float)
        nearest = np.abs(np.log(scales[:, None] / [level.scale for level in levels])).argmin(1)

        tasks = []
        for number in sorted(set(nearest.tolist())):
            own, level = nearest == number, levels[number]
            few = windows_round(
                xyxy[own], _size_wh(rgb), scales[own] * self.view.zoom, self.model.sizes, side
            )
            dense = self._tiles(rgb, level, person_px)
            tasks.append(self._task(rgb, dense if few.input_pixels >= dense.input_pixels else few, level))
        return tasks

    def _tiles(self, rgb: np.ndarray, level: Level, person_px: SizeRange, side: int = TILE_PX) -> Windows:
        overlap_px = min(person_px[1], level.person_px[1])
        if self.model.person_px is None:
            # Such models mostly have small fixed tiles, where overlap is dear. Half keeps the usual person
            # whole; the largest show three quarters of themselves, and are joined from their pieces.
            overlap_px /= 2
        return tiles(_size_wh(rgb), level.scale * self.view.zoom, overlap_px, self.model.sizes, side)

    def _task(self, rgb: np.ndarray, windows: Windows, level: Level) -> Task:
        rgb = strengthened(rgb) if self.view.is_strengthened else rgb
        return Task(rgb, self.model, windows, self.view.flips, level.person_px, self.floor)


def _size_wh(rgb: np.ndarray) -> tuple[int, int]:
    return rgb.shape[1], rgb.shape[0]
