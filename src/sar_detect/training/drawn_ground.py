"""Ground that no photo shows, drawn over pieces of the training photos and trained on as more of them."""

from __future__ import annotations

from pathlib import Path
from typing import Any, Mapping, Sequence

import cv2
import numpy as np
import simplejpeg
from tqdm import tqdm

from sar_detect.boxes import intersections
from sar_detect.errors import UsageError
from sar_detect.evaluation.labels import LabelledPhoto
from sar_detect.files import write_atomically
from sar_detect.sources.photos import read_photo
from sar_detect.synthetic.covers import draw_cover
from sar_detect.synthetic.thermal_ground import draw_thermal_ground

DRAWN = "drawn"  # their source, in a recipe. Their group is the kind of cover
SIDE_PX = 512
_MOST_PHOTOS, _PIECES_A_PHOTO = 60, 12
_NO_BOXES = np.empty((0, 4), np.float32)


def draw_ground(
    counts: Mapping[Any, int], photos: Sequence[LabelledPhoto], folder: Path, seed: int
) -> list[LabelledPhoto]:
    """`counts` pictures of each kind of cover, with nobody in them. Those that `folder` has are kept."""
    kinds = {folder / f"{kind}_{n}.jpg": kind for kind, count in counts.items() for n in range(count)}
    if missing := [(number, path) for number, path in enumerate(kinds) if not path.exists()]:
        pieces = _bare_pieces(np.random.default_rng(seed), photos)
        for number, path in tqdm(missing, "drawing ground", leave=False, disable=None):
            rng = np.random.default_rng([seed, number])
            if kinds[path] == "thermal":
                rgb = np.dstack([draw_thermal_ground(rng, SIDE_PX)] * 3)
            else:
                rgb = draw_cover(rng, kinds[path], pieces[rng.integers(len(pieces))])
            write_atomically(path, simplejpeg.encode_jpeg(rgb, 92, colorsubsampling="420"))
    size_wh = SIDE_PX, SIDE_PX
    return [LabelledPhoto(path, size_wh, _NO_BOXES, _NO_BOXES, DRAWN, kind) for path, kind in kinds.items()]


def _bare_pieces(rng: np.random.Generator, photos: Sequence[LabelledPhoto]) -> list[np.ndarray]:
    pixels = np.array([np.prod(photo.size_wh, dtype=float) for photo in photos])
    pieces = []
    for index in rng.choice(len(photos), min(_MOST_PHOTOS, len(photos)), False, pixels / pixels.sum()):
        photo, rgb = photos[index], read_photo(photos[index].path)
        for _ in range(_PIECES_A_PHOTO):
            side = min(int(SIDE_PX * rng.uniform(1, 2)), min(photo.size_wh) // 2)
            x, y = rng.integers(np.subtract(photo.size_wh, side) + 1).tolist()
            rect = np.array([[x, y, x + side, y + side]])
            if side and not intersections(rect, np.vstack([photo.xyxy, photo.ignore_xyxy])).any():
                piece = rgb[y : y + side, x : x + side]
                pieces.append(cv2.resize(piece, (SIDE_PX, SIDE_PX), interpolation=cv2.INTER_AREA))
    if not pieces:
        raise UsageError("the photos have no bare ground to draw on: use --set drawn_ground={}")
    return pieces
