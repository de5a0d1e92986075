"""The bands and masks of a GeoTIFF as one RGB uint8 picture, and the ground that it leaves blank."""

from __future__ import annotations

import logging
import math
import re
import sys
import threading
from contextlib import contextmanager
from logging.handlers import BufferingHandler
from typing import Any, Iterator, NamedTuple, Sequence

import cv2
import numpy as np

from sar_detect.errors import SarError

_CELL_PX = 8
_LEAST_PATCH = np.ones((9, 9), np.uint8)  # in cells: a smaller patch of "no data" is shadow, or dark clothes
_WHITE, _MID_GREY, _LEAST_GAMMA = 235, 0.4, 0.45
_CORRUPT = re.compile("corrupt JPEG|premature end", re.IGNORECASE)
_DAMAGED = "this part of the file is damaged or missing"


class Pixels(NamedTuple):
    rgb: np.ndarray
    blank: np.ndarray  # a coarse mask over it, of where the file holds no picture

    def is_blank_in(self, box: Sequence[float]) -> bool:
        start, end = np.reshape(box, (2, 2)) * self.blank.shape[::-1] / self.rgb.shape[1::-1]
        return bool(self.blank[int(start[1]) : math.ceil(end[1]), int(start[0]) : math.ceil(end[0])].all())

    def inner_part(self) -> np.ndarray:
        """A large rectangle of the picture with nothing blank in it: the largest square, then stretched."""
        ground = np.pad(~self.blank, 1)
        room = cv2.distanceTransform(ground.view(np.uint8), cv2.DIST_C, 3)
        (row, column), reach = np.unravel_index(room.argmax(), room.shape), int(room.max())
        left, right = _run_round(np.all(ground[row - reach + 1 : row + reach], axis=0), int(column))
        top, bottom = _run_round(np.all(ground[:, left:right], axis=1), int(row))
        cell_px = np.divide(self.rgb.shape[:2], self.blank.shape)
        (y1, x1), (y2, x2) = ((np.array([[top, left], [bottom, right]]) - 1) * cell_px).round().astype(int)
        return np.ascontiguousarray(self.rgb[y1:y2, x1:x2])


class Bands:
    """Of an open rasterio dataset, which only one thread at a time may `read`."""

    def __init__(self, file: Any) -> None:
        self._file = file
        kinds = [kind.name for kind in file.colorinterp]
        names = [(name or "").lower() for name in file.descriptions]
        self._alpha = kinds.index("alpha", 1) + 1 if "alpha" in kinds[1:] else None
        others = [band for band in file.indexes if band != self._alpha]
        self._colours = others[:3] if len(others) >= 3 else others[:1]
        for labels in kinds, names:  # multispectral cameras put blue first
            if {"red", "green", "blue"} <= set(labels):
                self._colours = [labels.index(colour) + 1 for colour in ("red", "green", "blue")]
        self._nodata = (
            0 if file.nodata is None and kinds[0] != "palette" else file.nodata
        )  # few declare black
        self.has_mask = [flag.name for flag in file.mask_flag_enums[0]] == ["per_dataset"]
        self._palette = None
        if kinds[0] == "palette":
            self._palette = np.array([colour[:3] for colour in file.colormap(1).values()], np.uint8)
        self.may_be_measurements = len(others) < 3 and file.dtypes[0] != "uint8" and self._palette is None

    def read(
        self, rect: Sequence[int], size_wh: tuple[int, int]
    ) -> tuple[np.ndarray, np.ndarray | None] | None:
        """The colours' planes, and any mask that the file keeps apart from them. None if that hides all."""
        from rasterio.enums import Resampling

        file, mask = self._file, None
        where = {"window": (rect[1::2], rect[::2]), "out_shape": size_wh[::-1]}
        with _failing_on_damage():
            if self.has_mask or self._alpha:
                mask = file.read_masks(1, **where) if self.has_mask else file.read(self._alpha, **where)
                if not mask.any():
                    return None
            is_shrunk = size_wh[0] < rect[2] - rect[0] or size_wh[1] < rect[3] - rect[1]
            method = "nearest" if self._palette is not None else "average" if is_shrunk else "bilinear"
            return file.read(self._colours, **where, resampling=Resampling[method]), mask

    def to_pixels(self, planes: np.ndarray, mask: np.ndarray | None, fill: Sequence[int]) -> Pixels | None:
        is_void = np.logical_and.reduce(planes == self._nodata)
        if planes.dtype.kind == "f":
            is_void |= ~np.isfinite(planes).all(0)
        blank = cv2.dilate(cv2.erode(_cells(is_void), _LEAST_PATCH), _LEAST_PATCH)
        if mask is not None:
            is_void |= mask == 0
            blank = np.maximum(blank, _cells(mask == 0))
        if blank.all() or is_void.all():
            return None
        if self._palette is not None:
            rgb = self._palette[planes[0]]
        else:
            planes = planes if planes.dtype == np.uint8 else _exposed(planes, is_void)
            rgb = cv2.merge(list(planes) * (3 // len(planes)))
        if blank.any():
            near = cv2.resize(
                cv2.dilate(blank, np.ones((3, 3))), is_void.shape[::-1], interpolation=cv2.INTER_NEAREST
            )
            row = np.full((1, *rgb.shape[1:]), fill, np.uint8)
            cv2.copyTo(row.repeat(len(rgb), 0), near & is_void, rgb)
        return Pixels(rgb, blank > 0)


@contextmanager
def _failing_on_damage() -> Iterator[None]:
    """Of a corrupt JPEG block GDAL only warns, in rasterio's log, and gives the rest of it in grey."""
    log, listener, thread = (
        logging.getLogger("rasterio"),
        BufferingHandler(sys.maxsize),
        threading.get_ident(),
    )
    listener.addFilter(lambda line: line.thread == thread and bool(_CORRUPT.search(line.getMessage())))
    log.addHandler(listener)
    try:
        yield
    except OSError:
        raise SarError(_DAMAGED) from None
    finally:
        log.removeHandler(listener)
    if listener.buffer:
        raise SarError(_DAMAGED)


def _run_round(flags: np.ndarray, at: int) -> tuple[int, int]:
    """The start and end of the true flags round `at`. The first and last flags are false."""
    return at + 1 - int(flags[at::-1].argmin()), at + int(flags[at:].argmin())


def _cells(pixels: np.ndarray) -> np.ndarray:
    """As uint8: 1 for each cell that is at least half set."""
    size = [math.ceil(side / _CELL_PX) for side in pixels.shape[::-1]]
    samples = cv2.resize(pixels.view(np.uint8), [2 * side for side in size], interpolation=cv2.INTER_NEAREST)
    return cv2.resize(samples, size, interpolation=cv2.INTER_AREA)  # which rounds a half up


def _exposed(planes: np.ndarray, is_void: np.ndarray) -> np.ndarray:
    """Deep files hold 8 to 16 bits, or linear reflectances. Each window is exposed as a camera would."""
    step = 1 if is_void[::8, ::8].all() else 8
    middle, white = np.percentile(planes[:, ::step, ::step][:, ~is_void[::step, ::step]], (50, 99.9)).tolist()
    if 2 < white <= 255:
        gain, gamma = 1.0, 1.0
    elif planes.dtype == np.uint16 and middle > 65535 / 4:  # it is already exposed
        gain, gamma = 255 / 65535, 1.0
    else:
        gain = _WHITE / max(white, 1e-9)
        share = np.clip(middle * gain / 255, 0.01, 0.9)
        gamma = float(np.clip(math.log(_MID_GREY) / math.log(share), _LEAST_GAMMA, 1))
    curve = (255 * np.linspace(0, 1, 4096) ** gamma).round().astype(np.uint8)  # finer than 8 bits, for shade
    scale = np.float32(gain * 4095 / 255)
    levels = (np.nan_to_num(plane.astype(np.float32) * scale, copy=False).clip(0, 4095) for plane in planes)
    return np.stack([curve[level.astype(np.uint16)] for level in levels])
