"""ISCP for thermal pictures: people are cut out by their own warmth, or drawn, and pasted at any contrast."""

from __future__ import annotations

import math
from typing import NamedTuple, Sequence

import cv2
import numpy as np

from sar_detect.boxes import intersections
from sar_detect.synthetic.figures import draw_figure, draw_walker
from sar_detect.synthetic.noise import fractal_noise
from sar_detect.training.photo_set import TrainingPhoto

DRAWN_PX = 28
WALKER_SHARE = 0.6
COVERED_SHARE = 0.2  # of pastes, which leaves partly hide
_RING_PX = 2
_LEAST_CONTRAST = 8  # times the deviation of the ground round the box, for a clean cut
_MOST_A_PHOTO = 3  # so that one crowd does not fill the library


class WarmPerson(NamedTuple):
    """`layers` is (H, W, 2) float32: cover, and warmth times cover, up to about 1. Its edge is the box."""

    layers: np.ndarray
    is_drawn: bool


def cut_out_people(photos: Sequence[TrainingPhoto], most: int) -> list[WarmPerson]:
    """People who stand alone on even ground, whether the picture is white hot or black hot."""
    people: list[WarmPerson] = []
    for photo in photos:
        xyxy, (width, height) = photo.labels.xyxy, photo.labels.size_wh
        padded = xyxy.round().astype(int) + _RING_PX * np.array([-1, -1, 1, 1])
        is_alone = (intersections(padded, xyxy) > 0).sum(1) == 1
        is_inside = (padded >= 0).all(1) & (padded[:, 2:] <= (width, height)).all(1)
        patches = (photo.level()[y1:y2, x1:x2, 1] for x1, y1, x2, y2 in padded[is_alone & is_inside].tolist())
        people += list(filter(None, map(_cut_out, patches)))[:_MOST_A_PHOTO]
        if len(people) >= most:
            break
    return people[:most]


def _cut_out(patch: np.ndarray) -> WarmPerson | None:
    inner = np.s_[_RING_PX:-_RING_PX, _RING_PX:-_RING_PX]
    is_ring = np.ones(patch.shape, bool)
    is_ring[inner] = False
    contrast = patch[inner] - np.median(patch[is_ring]).astype(np.float32)
    if min(contrast.shape) < 4:
        return None
    contrast *= np.sign(contrast.sum())
    peak = float(np.quantile(contrast, 0.95))
    if peak < _LEAST_CONTRAST * (patch[is_ring].std() + 1):
        return None
    warmth = np.clip(contrast / peak - 0.08, 0, 1.2)
    return WarmPerson(np.dstack([np.minimum(1.5 * warmth, 1), warmth]), is_drawn=False)


def draw_warm_person(rng: np.random.Generator) -> WarmPerson:
    """Each garment's brightness serves as how much warmth it lets through."""
    sprite = (draw_walker if rng.random() < WALKER_SHARE else draw_figure)(rng, DRAWN_PX)
    x, y, width, height = cv2.boundingRect((sprite.alpha > 100).view(np.uint8))
    cover, shade = (
        a[y : y + height, x : x + width] / np.float32(255) for a in (sprite.alpha, sprite.rgb[..., 0])
    )
    warmth = 1 - rng.uniform(0, 0.7) * (1 - shade / max(shade.max(), 0.1))
    margin = round(DRAWN_PX * rng.uniform(0.13, 0.23))  # labels of thermal pictures leave this much
    layers = np.pad(np.dstack([cover, warmth * cover]), [(margin, margin), (margin, margin), (0, 0)])
    return WarmPerson(layers.astype(np.float32), is_drawn=True)


def posed(rng: np.random.Generator, person: WarmPerson, size_px: float, angle_deg: float) -> np.ndarray:
    """The layers, scaled, turned, perhaps mirrored and perhaps partly hidden. Their edge is still the box."""
    height, width = person.layers.shape[:2]
    scale, stretch = size_px / math.sqrt(width * height), rng.uniform(0.87, 1.15)
    width, height = max(3, round(width * scale * stretch)), max(3, round(height * scale / stretch))
    layers = cv2.resize(
        person.layers, (width, height), interpolation=cv2.INTER_AREA if scale < 1 else cv2.INTER_LINEAR
    )
    if person.is_drawn:  # a cut-out has been through a lens already
        layers = cv2.GaussianBlur(layers, (0, 0), rng.uniform(0.35, 0.8))
    cos, sin = math.cos(math.radians(angle_deg)), math.sin(math.radians(angle_deg))
    linear = np.array([[cos, -sin], [sin, cos]]) * (rng.choice([-1, 1]), 1)
    size_wh = np.sqrt(linear**2 @ (width**2, height**2)).round().astype(int)
    shift = (size_wh - 1) / 2 - linear @ ((width - 1) / 2, (height - 1) / 2)
    layers = cv2.warpAffine(layers, np.column_stack([linear, shift]), size_wh.tolist())
    if rng.random() < COVERED_SHARE:
        gaps = fractal_noise(rng, layers.shape[:2], max(2.0, size_px / 3))
        layers *= np.clip(gaps + rng.uniform(0.7, 1.4), 0, 1)[..., None]
    return layers
