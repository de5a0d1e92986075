"""Photo files as upright RGB uint8 arrays. Orientation, depth and channels are settled here, once."""

from __future__ import annotations

import io
import os
import re
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO, Iterator

import cv2
import numpy as np
import simplejpeg
from PIL import ExifTags, Image, UnidentifiedImageError

from sar_detect.errors import SarError
from sar_detect.sources.counts import grey_from_counts
from sar_detect.sources.jpeg_counts import jpeg_heat, shows_same_view
from sar_detect.sources.thermal import may_have_sensor_size

MAX_PIXELS = 250_000_000
PHOTO_SUFFIXES = frozenset(
    {".jpg", ".jpeg", ".jpe", ".jfif", ".mpo", ".png", ".tif", ".tiff", ".webp", ".bmp"}
)
RAW_SUFFIXES = frozenset(
    {".dng", ".arw", ".cr2", ".cr3", ".nef", ".orf", ".raf", ".rw2", ".iiq", ".3fr", ".gpr", ".raw"}
)
_MOST_BYTES_A_PIXEL, _SPARE_BYTES = 16, 200_000_000  # spare for previews, and the video in a motion photo
_FORMATS = ("JPEG", "PNG", "TIFF", "WEBP", "BMP")
_GEO_KEYS = 34735  # the TIFF tag of a map, such as one of heights
_TOO_LARGE = f"the picture is over the limit of {MAX_PIXELS // 10**6} megapixels; cut it into parts"

# Pillow's own limit is below that of survey cameras, and can only be set for the whole process.
Image.MAX_IMAGE_PIXELS = Image.MAX_IMAGE_PIXELS and max(Image.MAX_IMAGE_PIXELS, MAX_PIXELS)


class PhotoError(SarError):
    """A file that gives no whole picture. `reason` is the cause without the file's name."""

    def __init__(self, path: str | os.PathLike[str], reason: str) -> None:
        super().__init__(path, reason)
        self.reason = reason

    def __str__(self) -> str:
        return f"{self.args[0]}: {self.reason}"


class _Unusable(Exception):
    """A cause, on its way to being joined to the file's name."""


def read_photo(path: str | os.PathLike[str]) -> np.ndarray:
    """The upright, full-size picture, as (H, W, 3) RGB uint8."""
    return decode_photo(read_photo_bytes(path), path)


def read_photo_size(path: str | os.PathLike[str]) -> tuple[int, int]:
    """The width and height of what `read_photo` gives, without decoding it."""
    with _naming(path), Path(path).open("rb") as file:
        image = _open(file)
        if image.format == "TIFF":  # Pillow turns these itself, but not every version says so before loading
            image.load()
        return (image.height, image.width) if orientation_of(image) >= 5 else image.size


def read_photo_bytes(path: str | os.PathLike[str]) -> bytes:
    """The file's content, once its header shows a photo within the limit."""
    with _naming(path), Path(path).open("rb") as file:
        if Path(path).suffix.lower() in RAW_SUFFIXES:  # Pillow would take its thumbnail for the photo
            raise _Unusable("RAW files are not read; convert it to JPEG")
        image = _open(file)
        if file.seek(0, os.SEEK_END) > _SPARE_BYTES + _MOST_BYTES_A_PIXEL * image.width * image.height:
            raise _Unusable("the file is far larger than its picture, so it is damaged or holds several")
        file.seek(0)
        return file.read()


def decode_photo(data: bytes, path: str | os.PathLike[str]) -> np.ndarray:
    """Like `read_photo`, from the file's content. `path` only names it in errors."""
    with _naming(path):
        image = _open(io.BytesIO(data))
        if image.format in ("JPEG", "MPO"):
            rgb = _decode_jpeg(data, image) if image.mode != "CMYK" else None
            if rgb is not None:
                return upright(rgb, orientation_of(image))
        elif _has_second_picture(image):
            raise _Unusable("the file holds several pictures; save each as a file of its own")
        return _convert(image)


def rgb_from_pil(image: Image.Image) -> np.ndarray:
    """What `read_photo` gives for the file that this image was opened from."""
    with _naming(getattr(image, "filename", "") or "the image"):
        return _convert(image)


@contextmanager
def _naming(path: str | os.PathLike[str]) -> Iterator[None]:
    try:
        yield
    except _Unusable as error:
        raise PhotoError(path, str(error)) from None
    except Image.DecompressionBombError:
        raise PhotoError(path, _TOO_LARGE) from None
    except MemoryError:
        raise PhotoError(path, "there is not enough memory to decode it") from None
    except Exception as error:  # Pillow's decoders raise many kinds of error on damaged files
        if isinstance(error, OSError) and error.strerror:
            reason = f"the file cannot be read ({error.strerror.lower()})"
        elif "truncated" in str(error).lower():
            reason = "the file ends early"
        else:
            reason = f"the file is damaged ({error})"
        raise PhotoError(path, reason) from error


def _open(file: BinaryIO) -> Image.Image:
    try:
        image = Image.open(file, formats=_FORMATS)
    except UnidentifiedImageError:
        if file.seek(0, os.SEEK_END) == 0:
            raise _Unusable("the file is empty") from None
        raise _Unusable("the file is damaged, or is not a JPEG, PNG, TIFF, WebP or BMP picture") from None
    if image.width * image.height > MAX_PIXELS:
        raise _Unusable(_TOO_LARGE)
    return image


def _has_second_picture(image: Image.Image) -> bool:
    """Smaller pages are previews or overviews of the first, and do not count."""
    if not getattr(image, "is_animated", False):
        return False
    first_width = image.width
    image.seek(1)
    second_width = image.width
    image.seek(0)
    return second_width >= first_width


def _decode_jpeg(data: bytes, image: Image.Image) -> np.ndarray | None:
    """None for a sound file with a quirk that only Pillow accepts.

    Pillow cannot be the judge of damage: it fills what is lost in mid-file with grey and says nothing.
    """
    try:
        return simplejpeg.decode_jpeg(data, strict=True)
    except ValueError as error:
        complaint = str(error)
    if "Premature end of JPEG" in complaint:
        heat = jpeg_heat(image)  # raw counts come first in the file, so they may be whole
        if heat is None or not shows_same_view(heat, simplejpeg.decode_jpeg(data, strict=False)):
            raise _Unusable("the file ends early")
        return cv2.cvtColor(heat, cv2.COLOR_GRAY2RGB)
    if "Corrupt JPEG data" in complaint and not _is_padding(complaint, data):
        raise _Unusable(f"the file is damaged ({complaint})")
    return None


def _is_padding(complaint: str, data: bytes) -> bool:
    """Some cameras leave spare bytes between headers, or zeros after the picture."""
    spare = re.search(r"(\d+) extraneous bytes before marker 0x(\w\w)", complaint)
    if not spare:
        return False
    count, marker = int(spare[1]), int(spare[2], 16)
    follows_picture_data = 0xD0 <= marker <= 0xD9
    return not follows_picture_data or bytes(count) + bytes([0xFF, marker]) in data


def _convert(image: Image.Image) -> np.ndarray:
    is_measured = image.mode == "F" or (image.mode == "I" and image.format == "TIFF")
    if is_measured and (not may_have_sensor_size(image.size) or _GEO_KEYS in getattr(image, "tag_v2", ())):
        raise _Unusable("it holds measurements, such as heights, and is not a photo")
    image.load()  # before the orientation is read: loading a TIFF turns it and clears the tag
    if image.mode[0] in "IF":
        counts = np.asarray(image)
        # Light starts from nothing. A thermal sensor's counts lie in a narrow band, far above it.
        if is_measured or 2 * np.quantile(counts[::4, ::4], 0.02) > np.quantile(counts[::4, ::4], 0.98):
            grey = grey_from_counts(counts)
        else:  # cameras put 10 to 14 bits in these files, so the top byte alone would be black
            grey = cv2.convertScaleAbs(counts.astype(np.float32), alpha=255 / max(int(counts.max()), 255))
        rgb = cv2.cvtColor(grey, cv2.COLOR_GRAY2RGB)
    else:
        without_palette = image.convert("RGBA") if image.mode == "P" else image
        rgb = np.array(without_palette if image.mode == "RGB" else without_palette.convert("RGB"))
    return upright(rgb, orientation_of(image))


def orientation_of(image: Image.Image) -> int:
    try:
        orientation = image.getexif().get(ExifTags.Base.Orientation, 1)
    except SyntaxError:  # unreadable tags do not spoil the picture
        return 1
    return int(orientation) if orientation in range(1, 9) else 1


def upright(rgb: np.ndarray, orientation: int) -> np.ndarray:
    if orientation >= 5:
        rgb = cv2.transpose(rgb)
    flip_code = {2: 1, 3: -1, 4: 0, 6: 1, 7: -1, 8: 0}.get(orientation)
    return rgb if flip_code is None else cv2.flip(rgb, flip_code)
