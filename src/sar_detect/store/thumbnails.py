"""Small copies of the pictures searched. The map is drawn on them, so it needs neither time nor the card."""

from __future__ import annotations

from contextlib import suppress
from pathlib import Path

import cv2
import numpy as np
import simplejpeg

from sar_detect.store.identity import content_id
from sar_detect.store.records import FrameRecord, PictureRecord

THUMBNAILS_FOLDER = "thumbnails"
THUMBNAIL_PX = 384  # the longer side
_VIDEO_STEP_S = 2  # frames that follow closely show the same ground


def save_thumbnail(folder: Path, record: PictureRecord, rgb: np.ndarray) -> None:
    """A search loses nothing if it cannot be written, and a map then makes it from the original."""
    path = _path(folder, record)
    with suppress(OSError):
        path.parent.mkdir(exist_ok=True)
        path.write_bytes(simplejpeg.encode_jpeg(shrunk(rgb, THUMBNAIL_PX), 75, colorsubsampling="420"))


def read_thumbnail(folder: Path, record: PictureRecord, least_px: int = THUMBNAIL_PX) -> np.ndarray | None:
    """None if it is missing or damaged. It is decoded smaller, and quicker, if `least_px` of width allow."""
    try:
        return simplejpeg.decode_jpeg(_path(folder, record).read_bytes(), min_width=least_px, min_height=1)
    except (OSError, ValueError):
        return None


def moment_of(record: PictureRecord) -> str | tuple[str, int]:
    """Of the pictures that share one, only the first has a thumbnail."""
    if isinstance(record, FrameRecord):
        return record.id or record.source, int(record.time_s // _VIDEO_STEP_S)
    return record.key


def shrunk(rgb: np.ndarray, longer_px: int) -> np.ndarray:
    """Averaging every pixel of a photo would take ten times as long as these samples."""
    scale = longer_px / max(rgb.shape[:2])
    if scale >= 1:
        return np.ascontiguousarray(rgb)
    width, height = (max(round(side * scale), 1) for side in rgb.shape[1::-1])
    sampled = cv2.resize(rgb, (2 * width, 2 * height)) if scale < 0.5 else rgb
    return cv2.resize(sampled, (width, height))


def _path(folder: Path, record: PictureRecord) -> Path:
    return folder / THUMBNAILS_FOLDER / f"{content_id(record.key.encode())}.jpg"
