"""What is left of a photo that was cut off or damaged, for a reviewer to look through."""

from __future__ import annotations

import io

import numpy as np
from PIL import Image

from sar_detect.errors import SarError
from sar_detect.sources.photos import rgb_from_pil

_JPEG_END = b"\xff\xd9"  # the decoder fills what is missing before it with grey


def salvage_photo(data: bytes) -> np.ndarray:
    """The upright, full-size picture, blank where it is lost. `data` is from `read_photo_bytes`."""
    try:
        image = Image.open(io.BytesIO(data + _JPEG_END))
    except OSError:
        raise SarError("Nothing of this photo can be read") from None
    try:
        image.load()
    except OSError:
        image.tile = []  # Pillow then keeps what it has decoded
    return rgb_from_pil(image)
