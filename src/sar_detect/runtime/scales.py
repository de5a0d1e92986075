"""Which sizes of person to search for, and the scales at which a model sees them."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Tuple

import numpy as np

SizeRange = Tuple[float, float]

PERSON_PX_LIMITS = (4.0, 4000.0)
UNDECLARED_PX = (8.0, 320.0)  # taken as what a model knows when it does not say


@dataclass(frozen=True)
class Level:
    """A scale, and the sizes of person, in pixels of the picture, on which that scale has a say."""

    scale: float
    person_px: SizeRange


def default_person_px(picture_wh: tuple[int, int]) -> SizeRange:
    """8 to 160 px up to HD, 20 to 160 px from 4K to 12 MP, and larger people too in larger pictures."""
    side = max(picture_wh)
    return float(np.interp(side, (1920, 3840), (8, 20)).round()), float(round(max(160, side / 25)))


def thermal_person_px(picture_wh: tuple[int, int]) -> SizeRange:
    """6 to 64 px at a sensor's usual size. A larger picture is mostly an enlarged one."""
    side = max(picture_wh)
    return float(round(max(6, side / 160))), float(round(max(64, side / 10)))


def best_px(known_px: SizeRange) -> float:
    return math.sqrt(known_px[0] * known_px[1])


def levels_for(wanted_px: SizeRange, known_px: SizeRange | None, zoom: float) -> list[Level]:
    """As few scales as bring every wanted size among the known ones, finest first.

    `zoom` is how far above the smallest known size to show the smallest wanted one. A model that does not
    say what it knows gets the picture at full size at least.
    """
    if known_px is None:
        known_px = UNDECLARED_PX
        scales = [max(known_px[0] / wanted_px[0], 1)]
    else:
        scales = [max(zoom * known_px[0] / wanted_px[0], best_px(known_px) / wanted_px[1])]
    while wanted_px[1] * scales[-1] > known_px[1] * 1.001:
        scales.append(scales[-1] * known_px[0] / best_px(known_px))
    # Sizes beyond the ends are left to the nearest level.
    smallest = [0.0] + [known_px[0] / scale for scale in scales[1:]]
    largest = [known_px[1] / scale for scale in scales[:-1]] + [math.inf]
    return [Level(scale, sizes) for scale, sizes in zip(scales, zip(smallest, largest))]
