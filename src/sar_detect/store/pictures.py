"""Pictures for review and reports: those that the folder keeps, or else the originals."""

from __future__ import annotations

import os
import re
from functools import lru_cache
from pathlib import Path, PurePath
from typing import Iterable

import cv2
import numpy as np
import simplejpeg

from sar_detect.errors import SarError
from sar_detect.runtime.windows import padded_square
from sar_detect.sources.photos import PhotoError, decode_photo, read_photo_bytes
from sar_detect.store.identity import content_id, file_id, note_input, printable, stored_path
from sar_detect.store.records import (
    Box,
    FrameRecord,
    GapRecord,
    PictureRecord,
    Record,
    Sighting,
    WindowRecord,
)
from sar_detect.store.salvage import salvage_photo

FINDS_FOLDER = "finds"
FRAMES_FOLDER = "frames"
PICTURE_PX = 384
_SURROUNDINGS = 5  # the picture's side, in lengths of the box
_LEAST_SIDE_PX = 96
_IF_MOVED = "If the files have moved, give their new place to `sar-detect run` with the same --out"
_JPEG_START, _JPEG_END = b"\xff\xd8", b"\xff\xd9"


def save_pictures(folder: Path, record: Record, rgb: np.ndarray, sightings: Iterable[Sighting]) -> None:
    """Write a picture of each sighting, and note its name there. Call it before the record is appended."""
    for sighting in sightings:
        name = picture_name(record, sighting)
        _write(folder / name, find_picture(rgb, sighting.box), durable=isinstance(record, FrameRecord))
        sighting.picture = name


def picture_name(record: Record, sighting: Sighting) -> str:
    """It begins with the score, so that a file manager ranks the pictures."""
    stem = re.sub(r"[^\w-]", "_", PurePath(record.source).stem)[:30]
    kind = "clue_" * sighting.is_clue  # so that they come after the people
    return f"{FINDS_FOLDER}/{kind}{sighting.score:.2f}_{stem}_{sighting.id}.jpg"


def save_frame(folder: Path, record: PictureRecord, rgb: np.ndarray) -> None:
    """Keep a video frame whole, so that review can zoom out from its finds."""
    name = f"{FRAMES_FOLDER}/{record.key}.jpg"
    _write(folder / name, encode_jpeg(rgb, "420"), durable=True)  # video has no more colour than that
    record.picture = name


def find_picture(rgb: np.ndarray, box: Box) -> bytes:
    """A square JPEG of the box's surroundings, with corner marks that stand clear of the person."""
    height, width = rgb.shape[:2]
    corners = np.reshape(box, (2, 2))
    side = int(min(max(_SURROUNDINGS * np.ptp(corners, axis=0).max(), _LEAST_SIDE_PX), max(width, height)))
    # The box is in the middle even at the photo's edge, since the review page trims these pictures.
    origin = (np.clip(corners.mean(0), 0, [width - 1, height - 1]) - side // 2).astype(int)
    x, y = origin.tolist()
    window = padded_square(rgb, x, y, side, 0)
    interpolation = cv2.INTER_AREA if side > 2 * PICTURE_PX else cv2.INTER_LINEAR
    picture = cv2.resize(window, (PICTURE_PX, PICTURE_PX), interpolation=interpolation)
    (left, top), (right, bottom) = (corners - origin) * PICTURE_PX / side + [[-10], [10]]
    marks = [
        np.array([(x + 14 * inward_x, y), (x, y), (x, y + 14 * inward_y)], np.int32)
        for x, inward_x in ((left, 1), (right, -1))
        for y, inward_y in ((top, 1), (bottom, -1))
    ]
    cv2.polylines(picture, marks, False, (0, 0, 0), 4)
    cv2.polylines(picture, marks, False, (255, 214, 10), 2)
    return encode_jpeg(picture)


def encode_jpeg(rgb: np.ndarray, subsampling: str = "444") -> bytes:
    # Full colour resolution: a jacket may be all that shows, and only a few pixels wide.
    return simplejpeg.encode_jpeg(np.ascontiguousarray(rgb), quality=88, colorsubsampling=subsampling)


def _write(path: Path, jpeg: bytes, durable: bool) -> None:
    """Only pictures of video are forced to the disk: those of photos can be made again."""
    path.parent.mkdir(exist_ok=True)
    with path.open("wb") as file:
        file.write(jpeg)
        if durable:
            file.flush()
            os.fsync(file.fileno())


def crop_jpeg(folder: Path, record: Record, sighting: Sighting) -> bytes:
    return kept_picture(folder, sighting.picture) or find_picture(whole_rgb(folder, record), sighting.box)


def can_be_shown(record: Record) -> bool:
    """Most frames of live video are not kept."""
    if isinstance(record, FrameRecord):
        return bool(record.picture or record.path)
    return not isinstance(record, GapRecord)


def whole_jpeg(folder: Path, record: Record) -> bytes:
    """Photos are encoded afresh, so that the browser shows the very pixels that the boxes refer to."""
    kept = kept_picture(folder, record.picture) if isinstance(record, FrameRecord) else None
    return kept or encode_jpeg(whole_rgb(folder, record))


def whole_rgb(folder: Path, record: Record) -> np.ndarray:
    if isinstance(record, FrameRecord) and (kept := kept_picture(folder, record.picture)):
        return decode_photo(kept, record.source)
    if not can_be_shown(record) or (isinstance(record, FrameRecord) and not record.path):
        raise SarError("This frame of video was not kept whole")
    path = stored_path(record.path or record.source)
    try:
        if isinstance(record, FrameRecord):
            return _frame(path, record.id, record.time_s)
        if isinstance(record, WindowRecord):
            return _window(path, record.file_id, record.rect, (record.width or 1, record.height or 1))
        return _photo(path, record.id)
    except SarError as error:  # it names the file, and is shown on a page
        raise SarError(printable(str(error))) from None


def kept_picture(folder: Path, name: str | None) -> bytes | None:
    """A picture in the results folder, if it is there and whole."""
    if name is None:
        return None
    path = (folder / name).resolve()
    if folder.resolve() not in path.parents or not path.is_file():
        return None
    jpeg = path.read_bytes()
    return jpeg if jpeg.startswith(_JPEG_START) and jpeg.endswith(_JPEG_END) else None


@lru_cache(maxsize=2)
def _photo(path: Path, record_id: str) -> np.ndarray:
    try:
        data = read_photo_bytes(path)
    except PhotoError as error:
        raise SarError(f"{error}. {_IF_MOVED}") from None
    if record_id and record_id != content_id(data) and record_id != note_input(path).id:
        raise SarError(f"{path} is now another photo, perhaps from another card. {_IF_MOVED}")
    try:
        return decode_photo(data, path)
    except PhotoError:
        return salvage_photo(data)


@lru_cache(maxsize=2)
def _frame(path: Path, record_id: str, time_s: float) -> np.ndarray:
    from sar_detect.sources.video import read_frame  # a review of photos need not load the decoder

    _check_is_same(path, record_id, "video")
    return read_frame(path, time_s)


@lru_cache(maxsize=2)
def _window(path: Path, id_: str, rect: tuple[int, int, int, int], size_wh: tuple[int, int]) -> np.ndarray:
    from sar_detect.sources.mosaics import Mosaic

    _check_is_same(path, id_, "mosaic")
    with Mosaic(path) as mosaic:
        pixels = mosaic.read(rect, size_wh)
    return pixels.rgb if pixels else np.zeros((*size_wh[::-1], 3), np.uint8)


def _check_is_same(path: Path, id_: str, noun: str) -> None:
    if not path.is_file() or file_id(path) != id_:
        raise SarError(f"{path} is gone, or is now another {noun}. {_IF_MOVED}")
