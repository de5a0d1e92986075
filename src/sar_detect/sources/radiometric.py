"""The sensor's own counts, from a radiometric JPEG or a deep TIFF. They hold what a palette has clipped."""

from __future__ import annotations

import io
from pathlib import Path

import cv2
import numpy as np
from PIL import Image

from sar_detect.models.spec import Sensor
from sar_detect.runtime.outcome import Searched
from sar_detect.sources.counts import grey_from_counts
from sar_detect.sources.jpeg_counts import jpeg_heat, shows_same_view
from sar_detect.sources.photos import orientation_of, upright
from sar_detect.sources.thermal import recognise_sensor


def sense_photo(
    data: bytes, rgb: np.ndarray, path: Path, is_tagged: bool, sensor: Sensor | None = None
) -> tuple[Searched, np.ndarray | None]:
    """What to search a photo as, unless `sensor` says, and any raw counts that are to be searched for it."""
    searched = sensor or recognise_sensor(rgb, path, is_tagged)
    return searched, read_heat(data, rgb) if searched == "thermal" else None


def read_heat(data: bytes, rgb: np.ndarray) -> np.ndarray | None:
    """The counts in a photo file as a white hot picture, (H, W) uint8, that matches its decoded `rgb`.

    None if it has none that can be read, or if they show another view, as after a digital zoom or a crop.
    """
    try:
        with Image.open(io.BytesIO(data)) as image:
            if image.mode[0] in "IF":
                counts = np.asarray(image)  # before the orientation: loading a TIFF turns it
                return upright(grey_from_counts(counts), orientation_of(image))
            if (heat := jpeg_heat(image)) is None:
                return None
            heat = upright(heat, orientation_of(image))
    except (OSError, ValueError, cv2.error):  # the picture itself can still be searched
        return None
    return heat if shows_same_view(heat, rgb) else None
