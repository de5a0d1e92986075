"""Drawn wild ground as a thermal camera sees it: grass, tracks, and sun-warmed rocks, bushes and trees."""

from __future__ import annotations

from typing import Iterable, Sequence

import cv2
import numpy as np

from sar_detect.synthetic.figures import draw_walker
from sar_detect.synthetic.noise import fractal_noise
from sar_detect.synthetic.sprites import Sprite, paste

_TILE_PX = 512


def draw_thermal_ground(rng: np.random.Generator, side_px: int) -> np.ndarray:
    """A square grey picture, white hot, with nobody in it. A person would be some 15 px across."""
    # A camera that looks ahead foreshortens the ground, but not what stands on it.
    shape = int(side_px * rng.uniform(1, 2.2)), side_px
    heat = fractal_noise(rng, shape, rng.uniform(40, 250), rng.uniform(0.5, 0.95))
    for _ in range(rng.integers(3)):  # bare earth, burnt grass, water and tufts
        patches = fractal_noise(rng, shape, rng.uniform(5, 90), rng.uniform(0.5, 0.9))
        heat += rng.normal(0.5, 1.6) * np.clip((patches - rng.uniform(0, 1.8)) * rng.uniform(0.7, 4), 0, 1)
    for _ in range(rng.poisson(1)):
        heat += rng.normal(1, 1.5) * _track(rng, shape)
    heat = cv2.resize(heat, (side_px, side_px), interpolation=cv2.INTER_AREA)

    leaves = fractal_noise(rng, heat.shape, rng.uniform(5, 14), rng.uniform(0.6, 1))
    for radius_px, most in ((2.0, 500), (4.5, 250), (10, 120), (24, 50)):  # stones, rocks, bushes and trees
        if rng.random() < 0.65:
            warmth = rng.uniform(0.8, 4.5) * (1 if rng.random() < 0.8 else -1)
            for _ in range(int(most * rng.random() ** 2) + 2):
                _add_clump(
                    rng, heat, leaves, radius_px * rng.lognormal(0, 0.35), warmth * rng.uniform(0.3, 1.2)
                )
    heat = cv2.GaussianBlur(heat, (0, 0), 0.6)
    low, high = np.quantile(heat[::4, ::4], (0.001, 0.999))
    return np.clip(30 + 180 * (heat - low) / (high - low), 0, 255).astype(np.uint8)


def draw_thermal_scene(
    rng: np.random.Generator, size_wh: tuple[int, int], people_xy: Iterable[Sequence[float]]
) -> np.ndarray:
    """An RGB picture, white hot, of cool ground with a warm walker at each place."""
    width, height = size_wh
    ground = np.pad(draw_thermal_ground(rng, _TILE_PX), [(0, height), (0, width)], "reflect")[:height, :width]
    rgb = np.dstack([50 + ground // 4] * 3)
    for x, y in people_xy:
        walker = draw_walker(rng, rng.uniform(12, 20))
        paste(rgb, Sprite(np.full_like(walker.rgb, 230), walker.alpha, np.zeros_like(walker.shadow)), x, y)
    return cv2.GaussianBlur(rgb, (0, 0), 0.7)


def _track(rng: np.random.Generator, shape: tuple[int, int]) -> np.ndarray:
    headings = rng.uniform(0, 2 * np.pi) + np.cumsum(rng.normal(0, 0.12, 80))
    line = np.cumsum(14 * np.column_stack([np.cos(headings), np.sin(headings)]), 0)
    line += rng.random(2) * shape[::-1] - line[40]
    ruts = [line, line + rng.uniform(6, 16, 2)][: rng.integers(1, 3)]
    cover = np.zeros(shape, np.float32)
    cv2.polylines(cover, [rut.astype(np.int32) for rut in ruts], False, (1.0,), int(2 * 12 ** rng.random()))
    return cv2.GaussianBlur(cover, (0, 0), rng.uniform(0.7, 2.5))


def _add_clump(
    rng: np.random.Generator, heat: np.ndarray, leaves: np.ndarray, radius_px: float, warmth: float
) -> None:
    """A ragged patch. A large one is a crown, with gaps, and may show a warm trunk and branches."""
    x, y = rng.integers(len(heat), size=2).tolist()
    reach = int(2 * radius_px) + 2
    part = np.s_[max(y - reach, 0) : min(y + reach, len(heat)), max(x - reach, 0) : min(x + reach, len(heat))]
    down, across = np.ogrid[part]
    across, down = across - x, down - y
    stretch, shear = rng.lognormal(0.15, 0.25), rng.normal(0, 0.3)
    distance = np.hypot((across + shear * down) / stretch, down * stretch) / radius_px
    cover = np.clip((1 - distance + rng.uniform(0.05, 0.35) * leaves[part]) * rng.uniform(1, 5), 0, 1)
    heat[part] += cover * (warmth * (1 + rng.uniform(0, 0.3) * leaves[part]) - 0.5 * heat[part])
    if radius_px > 10 and rng.random() < 0.35:
        wood = np.zeros_like(cover, np.float32)
        fork = np.array([x - part[1].start, y - part[0].start + 0.4 * radius_px])
        for tip in (*rng.normal((0, -0.6), 0.4, (rng.integers(2, 6), 2)), (rng.normal(0, 0.15), 0.9)):
            ends = np.array([fork, fork + np.multiply(tip, radius_px)], np.int32)
            cv2.polylines(wood, [ends], False, (rng.uniform(0.3, 1),), int(rng.integers(1, 3)))
        heat[part] += abs(warmth) * rng.uniform(0.3, 0.9) * wood
