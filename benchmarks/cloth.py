"""Pastes scraps of cloth on photos, as a camera would have recorded them."""

from __future__ import annotations

import colorsys

import cv2
import numpy as np
import simplejpeg

# Dyes that people would call by each name. None is the finder's own swatch.
DYES = {
    "orange": [(255, 103, 0), (240, 125, 35), (235, 90, 30), (255, 140, 20)],
    "red": [(200, 25, 35), (225, 45, 40), (165, 25, 40)],
    "yellow": [(250, 215, 30), (235, 225, 60), (240, 195, 25)],
    "blue": [(25, 80, 190), (35, 120, 205), (35, 55, 145)],
    "pink": [(250, 90, 165), (235, 55, 135), (245, 140, 185)],
    "purple": [(115, 50, 165), (95, 45, 130), (150, 75, 190)],
    "green": [(30, 150, 75), (20, 120, 75), (60, 180, 75)],
    "white": [(240, 240, 238)],
    "grey": [(130, 132, 135)],
    "black": [(24, 24, 28)],
}
BLOCK_PX = 96  # of the photo, round each scrap; whole JPEG blocks
_FINE = 4
_SKY = np.array([0.85, 1.0, 1.25])  # the light in shade is bluer


def paste(
    block: np.ndarray,
    dye: tuple[int, ...],
    size_wh: tuple[float, float],
    in_shade: bool,
    rng: np.random.Generator,
) -> tuple[np.ndarray, np.ndarray]:
    """A copy of the block with a scrap near its middle, and the scrap's centre."""
    hue, saturation, value = colorsys.rgb_to_hsv(*np.divide(dye, 255))
    faded = hue + rng.normal(0, 3 / 360), saturation * rng.uniform(0.85, 1), value * rng.uniform(0.8, 1)
    cloth = np.power(colorsys.hsv_to_rgb(faded[0] % 1, *faded[1:]), 2.2)
    centre = BLOCK_PX / 2 + rng.uniform(-8, 8, 2)
    corners = cv2.boxPoints((tuple(centre), size_wh, rng.uniform(0, 180)))
    fine = np.zeros((_FINE * BLOCK_PX,) * 2, np.float32)
    cv2.fillConvexPoly(fine, np.round(_FINE * corners).astype(np.int32), 1)
    blur = rng.uniform(0.6, 1.1)
    cover = cv2.GaussianBlur(cv2.resize(fine, block.shape[:2], interpolation=cv2.INTER_AREA), (0, 0), blur)
    folds = 1 + 0.2 * cv2.resize(rng.normal(size=(24, 24)), block.shape[:2], interpolation=cv2.INTER_CUBIC)
    light = (block / 255) ** 2.2
    light += cover[..., None] * (cloth * folds.clip(0.4)[..., None] - light)
    if in_shade:  # the shadow falls on the ground round it too
        distance = np.linalg.norm(np.indices(cover.shape).T - centre, axis=2)
        shadow = np.clip((rng.uniform(18, 36) - distance) / 4, 0, 1)[..., None]
        light *= 1 + shadow * (rng.uniform(0.1, 0.3) * _SKY - 1)
    pixels = 255 * light.clip(0, 1) ** (1 / 2.2) + cover[..., None] * rng.normal(0, 2, block.shape)
    jpeg = simplejpeg.encode_jpeg(pixels.clip(0, 255).round().astype(np.uint8), 90, colorsubsampling="420")
    return simplejpeg.decode_jpeg(jpeg), centre


def scatter(
    rgb: np.ndarray, dyes: list[tuple[int, ...]], size_wh: tuple[float, float], count: int, seed: int
) -> tuple[np.ndarray, np.ndarray]:
    """A copy of the photo with scraps anywhere, and their centres. Every second one is in shade."""
    rng, pasted, centres = np.random.default_rng(seed), rgb.copy(), []
    rows, columns = (side // BLOCK_PX for side in rgb.shape[:2])
    for index, cell in enumerate(rng.choice(rows * columns, count, replace=False)):
        y, x = np.multiply(divmod(cell, columns), BLOCK_PX)
        block = pasted[y : y + BLOCK_PX, x : x + BLOCK_PX]
        block[:], centre = paste(block, dyes[rng.integers(len(dyes))], size_wh, bool(index % 2), rng)
        centres.append(np.add(centre, (x, y)))
    return pasted, np.reshape(centres, (-1, 2))
