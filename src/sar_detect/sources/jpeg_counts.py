"""The raw counts that DJI's and FLIR's radiometric JPEGs carry ahead of their picture."""

from __future__ import annotations

import io
import struct
from typing import Any

import cv2
import numpy as np
from PIL import Image

from sar_detect.sources.counts import grey_from_counts
from sar_detect.sources.palettes import undo_palette

_DJI_SHAPES = {2 * 512 * 640: (512, 640), 2 * 1024 * 1280: (1024, 1280)}  # by the length of the data
_FLIR_CHUNK_HEADER, _FLIR_RECORD_HEADER, _FLIR_RAW_DATA = 8, 32, 1
_COMPARED_PX, _LEAST_AGREEMENT = 320, 0.4


def jpeg_heat(image: Image.Image) -> np.ndarray | None:
    """The counts as a white hot picture, of the stored picture's size. None if there are none to be read."""
    segments = getattr(image, "applist", [])
    try:
        counts = _flir_counts(segments) if _chunks(segments, "APP1", b"FLIR\0") else _dji_counts(segments)
        if counts is None:
            return None
        return cv2.resize(grey_from_counts(counts), image.size, interpolation=cv2.INTER_CUBIC)
    except (OSError, ValueError, struct.error, cv2.error):  # the picture itself can still be searched
        return None


def shows_same_view(heat: np.ndarray, rgb: np.ndarray) -> bool:
    """Whether their fine detail lies in the same places, to about a pixel, whichever is hot."""
    size_wh = _COMPARED_PX, max(1, _COMPARED_PX * heat.shape[0] // heat.shape[1])
    halves = (cv2.resize(grey, size_wh, interpolation=cv2.INTER_AREA) for grey in (heat, undo_palette(rgb)))
    a, b = (np.tanh((half - cv2.boxFilter(half, cv2.CV_32F, (7, 7))).ravel() / 8) for half in halves)
    return bool(abs(a @ b) > _LEAST_AGREEMENT * np.sqrt((a @ a) * (b @ b)))


def _chunks(segments: list[Any], marker: str, start: bytes = b"") -> list[bytes]:
    return [content for name, content in segments if name == marker and content.startswith(start)]


def _dji_counts(segments: list[Any]) -> np.ndarray | None:
    """Bare 16-bit rows, spread over the APP3 segments, or on the XT S over the APP4 ones."""
    for marker in ("APP3", "APP4"):
        raw = b"".join(_chunks(segments, marker))
        if len(raw) in _DJI_SHAPES:
            return np.frombuffer(raw, "<u2").reshape(_DJI_SHAPES[len(raw)])
    return None


def _flir_counts(segments: list[Any]) -> np.ndarray | None:
    """The APP1 segments join into a file of FLIR's own, with a directory of records."""
    file = b"".join(chunk[_FLIR_CHUNK_HEADER:] for chunk in _chunks(segments, "APP1", b"FLIR\0"))
    order = ">" if 100 <= struct.unpack_from(">I", file, 0x14)[0] < 200 else "<"  # told by its version
    directory, entries = struct.unpack_from(f"{order}2I", file, 0x18)
    for entry in range(entries):
        kind, start, length = struct.unpack_from(f"{order}H10x2I", file, directory + 32 * entry)
        if kind != _FLIR_RAW_DATA:
            continue
        pixels = file[start + _FLIR_RECORD_HEADER : start + length]
        if pixels.startswith(b"\x89PNG"):  # with its bytes in the wrong order
            return np.asarray(Image.open(io.BytesIO(pixels)), np.uint16).byteswap()
        order = "<" if file[start] == 2 else ">"  # a record starts with the number 2
        width, height = struct.unpack_from(f"{order}2H", file, start + 2)
        return np.frombuffer(pixels, f"{order}u2", width * height).reshape(height, width)
    return None
