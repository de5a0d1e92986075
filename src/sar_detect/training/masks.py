"""Masks on disk: square PNG patches round one person each, whose alpha channel is the mask."""

from __future__ import annotations

import io
import math
from pathlib import Path
from typing import Collection

import cv2
import numpy as np
from PIL import Image

from sar_detect.errors import UsageError
from sar_detect.files import write_atomically

PATCH_PER_PERSON = 1.5  # a patch's side, over the longer side of its person's box
LARGEST_PATCH_PX = 128
SMALLEST_PERSON_PX = 18  # below this a cut-out is mostly edge
LEAST_DETAIL_LEVELS = 15  # pasted, a person whose colours vary less looks like a gap in foliage
_NAME_SEPARATOR = "@"


def mask_name(photo: Path, xyxy: np.ndarray) -> str:
    return f"{photo.stem}{_NAME_SEPARATOR}{xyxy[0]:.0f}_{xyxy[1]:.0f}"


def cut_patch(rgb: np.ndarray, xyxy: np.ndarray, side_px: int | None = None) -> tuple[np.ndarray, np.ndarray]:
    """The patch round a person, and the person's box within it."""
    x1, y1, x2, y2 = xyxy.tolist()
    span = math.ceil(PATCH_PER_PERSON * max(x2 - x1, y2 - y1))
    side_px = side_px or min(span, LARGEST_PATCH_PX)
    left, top = round((x1 + x2 - span) / 2), round((y1 + y2 - span) / 2)
    rows = np.arange(top, top + span).clip(0, rgb.shape[0] - 1)
    columns = np.arange(left, left + span).clip(0, rgb.shape[1] - 1)
    filtering = cv2.INTER_AREA if side_px < span else cv2.INTER_CUBIC
    patch = cv2.resize(np.asarray(rgb[np.ix_(rows, columns)]), (side_px, side_px), interpolation=filtering)
    return patch, (xyxy - np.array([left, top, left, top])) * side_px / span


def with_mask(patch: np.ndarray, xyxy: np.ndarray, probability: np.ndarray) -> np.ndarray | None:
    """The patch as RGBA, or None if the mask cannot be that of the person in `xyxy`, or shows a mere blot."""
    x1, y1, x2, y2 = np.round(xyxy).astype(int).clip(0).tolist()
    probability = cv2.resize(probability, patch.shape[1::-1])
    inside = probability[y1:y2, x1:x2] > 0.5
    _, _, width, height = cv2.boundingRect(inside.view(np.uint8))
    spans_box = width >= 0.6 * (x2 - x1) and height >= 0.7 * (y2 - y1)
    if not (spans_box and 0.2 < inside.mean() < 0.85 and inside.sum() > 0.9 * (probability > 0.5).sum()):
        return None
    if patch[y1:y2, x1:x2][inside].std(0).mean() < LEAST_DETAIL_LEVELS:
        return None
    alpha = np.zeros(patch.shape[:2], np.uint8)
    alpha[y1:y2, x1:x2] = (2 * probability[y1:y2, x1:x2] - 0.5).clip(0, 1) * 255
    return np.dstack([patch, alpha])


def write_mask(folder: Path, name: str, rgba: np.ndarray) -> None:
    png = io.BytesIO()
    Image.fromarray(rgba).save(png, "png", compress_level=3)
    write_atomically(folder / f"{name}.png", png.getvalue())


def read_masks(folder: Path, barred_photos: Collection[str] = ()) -> dict[str, np.ndarray]:
    """RGBA patches by name, leaving out those cut from photos with the stems `barred_photos`."""
    files = [file for file in sorted(folder.glob("*.[pP][nN][gG]")) if not file.name.startswith(".")]
    if not files:
        raise UsageError(f"{folder} is not a folder of PNG masks, such as `sar-train masks` makes")
    return {
        file.stem: _read_mask(file)
        for file in files
        if (file.stem.rpartition(_NAME_SEPARATOR)[0] or file.stem) not in barred_photos
    }


def _read_mask(file: Path) -> np.ndarray:
    """A cut-out of another shape or size is made into a patch."""
    try:
        with Image.open(file) as image:
            rgba = np.asarray(image.convert("RGBA"))
    except (OSError, Image.DecompressionBombError) as error:
        raise UsageError(f"{file} cannot be read: {error}") from error
    is_person = rgba[..., 3] > 127
    if is_person.all() or not is_person.any():
        raise UsageError(f"{file} holds no mask: the person must be opaque and the ground transparent")
    if len(rgba) == rgba.shape[1] <= LARGEST_PATCH_PX:
        return rgba
    x, y, width, height = cv2.boundingRect(is_person.view(np.uint8))
    # cut_patch repeats the edge, which must be clear of the person.
    rgba = np.dstack([np.pad(rgba[..., :3], ((1, 1), (1, 1), (0, 0)), "edge"), np.pad(rgba[..., 3], 1)])
    return cut_patch(rgba, np.array([x, y, x + width, y + height]) + 1)[0]
