"""Pastes drawn people at tie points of a real flight, into every photo that shows each point.

The measured flight only says roughly where to look in each photo. The spot itself is found by correlation at
full size, and a photo in which that fails is taken not to show it, as behind a tree.
"""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path
from typing import Dict, List, Tuple

import cv2
import numpy as np
from PIL import Image

from sar_detect.geo.plane import Plane
from sar_detect.geo.projection import PERSON_M, Projection
from sar_detect.sources.photos import read_photo
from sar_detect.synthetic.figures import draw_figure
from sar_detect.synthetic.sprites import Sprite, paste

Truth = Dict[str, List[Tuple[int, List[float]]]]  # by the photo's name: each person's number and box

PATCH_M, REACH_M, SAMPLES_A_METRE = (
    2.5,
    3.0,
    10,
)  # half the side of what is correlated, and how far it may move
LEAST_CORRELATION, LEAST_SHARE_TIED = 0.6, 0.6
LEAST_PX, LEAST_APART_M = 14, 8.0
PAIRS, PAIR_APART_M = 0.2, 1.3  # the share of people who have another beside them
SPRITE_PX = 80
CONTRASTS = (0.55, 1.0)


def paste_people(photos: dict[Path, Projection], out: Path, count: int, seed: int = 1) -> Truth:
    rng, paths = np.random.default_rng(seed), list(photos)
    spots = []
    for path in rng.choice(paths, 6 * count):
        (at,) = photos[path].locate(rng.uniform(0.1, 0.9, (1, 2)) * photos[path].size_wh)
        spots += [] if isinstance(at, str) else [Plane(at.lat, at.lon)]
    around = np.vstack([spot.to_lonlat(np.array([[0.0, 0], [1, 0], [0, -1]])) for spot in spots])
    views: list[list] = [[] for _ in spots]  # the photo, its map from metres east and south, and that ground
    for path, projection in photos.items():
        grey = cv2.GaussianBlur(cv2.cvtColor(read_photo(path), cv2.COLOR_RGB2GRAY), (0, 0), 1.2)
        for seen, (middle, east, south) in zip(views, projection.pixels(around).reshape(-1, 3, 2)):
            to_photo = np.column_stack([east - middle, south - middle, middle])
            if np.isfinite(to_photo).all():
                seen.append((path, to_photo, _ground(grey, to_photo)))

    pasted: dict[Path, list] = {path: [] for path in paths}
    chosen: list[Plane] = []
    people = 0
    for spot, seen in zip(spots, views):
        apart_m = np.hypot(*spot.to_metres(np.reshape([(each.lon, each.lat) for each in chosen], (-1, 2))).T)
        tied = _tied(seen) if len(seen) > 1 and people < count and (apart_m > LEAST_APART_M).all() else []
        if (
            len(tied) < max(2, LEAST_SHARE_TIED * len(seen))
            or max(_px_a_metre(to) for _, to in tied) < LEAST_PX / PERSON_M
        ):
            continue
        chosen.append(spot)
        for east_m in (0, PAIR_APART_M)[: 1 + (rng.random() < PAIRS)]:
            sprite, size_m = _dulled(rng, draw_figure(rng, SPRITE_PX)), rng.uniform(0.6, 1.0)
            for path, to_photo in tied:
                pasted[path].append((people, sprite, size_m, to_photo, to_photo @ [east_m, 0, 1]))
            people += 1

    out.mkdir(parents=True)
    truth: Truth = {}
    for path in paths:
        rgb, truth[path.name] = read_photo(path), []
        for person, sprite, size_m, to_photo, (x, y) in pasted[path]:
            heading_deg = np.degrees(np.arctan2(to_photo[1, 0], to_photo[0, 0]))
            shown = sprite.transformed(size_m * _px_a_metre(to_photo) / SPRITE_PX, heading_deg)
            paste(rgb, _partly_hidden(rng, shown), x, y)
            half = np.diff(shown.xyxy.reshape(2, 2), axis=0)[0] / 2
            truth[path.name].append((person, [x - half[0], y - half[1], x + half[0], y + half[1]]))
        _save_with_tags(rgb, path, out / path.name)
    return truth


def _ground(grey: np.ndarray, to_photo: np.ndarray) -> np.ndarray:
    half_m = PATCH_M + REACH_M
    to_metres = np.array([[1 / SAMPLES_A_METRE, 0, -half_m], [0, 1 / SAMPLES_A_METRE, -half_m], [0, 0, 1]])
    side = round(2 * half_m * SAMPLES_A_METRE)
    flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
    return cv2.warpAffine(
        grey, to_photo @ to_metres, (side, side), flags=flags, borderMode=cv2.BORDER_REFLECT
    )


def _tied(seen: list) -> list[tuple[Path, np.ndarray]]:
    """Each photo's map, moved so that its origin is the very spot that the sharpest photo has there."""
    margin = round(REACH_M * SAMPLES_A_METRE)
    patch = max(seen, key=lambda view: _px_a_metre(view[1]))[2][margin:-margin, margin:-margin]
    tied = []
    for path, to_photo, ground in seen:
        _, best, _, corner = cv2.minMaxLoc(cv2.matchTemplate(ground, patch, cv2.TM_CCOEFF_NORMED))
        if best >= LEAST_CORRELATION and 0 < min(corner) <= max(corner) < 2 * margin:
            origin = to_photo @ [*(np.subtract(corner, margin) / SAMPLES_A_METRE), 1]
            tied.append((path, np.column_stack([to_photo[:, :2], origin])))
    return tied


def _px_a_metre(to_photo: np.ndarray) -> float:
    return float(np.linalg.norm(to_photo[:, :2], 2))


def _dulled(rng: np.random.Generator, sprite: Sprite) -> Sprite:
    """Softened like the photo, and often near the ground's colour. Crisp figures are all found at once."""
    contrast = rng.uniform(*CONTRASTS)
    alpha, shadow = (
        (cv2.blur(layer, (4, 4)) * contrast).astype(np.uint8) for layer in (sprite.alpha, sprite.shadow)
    )
    return Sprite(cv2.blur(sprite.rgb, (4, 4)), alpha, shadow)


def _partly_hidden(rng: np.random.Generator, sprite: Sprite) -> Sprite:
    """Grass and leaves hide from none to about half of a person, differently in each view."""
    leaves = cv2.resize(rng.standard_normal((7, 7)), sprite.alpha.shape[::-1], interpolation=cv2.INTER_CUBIC)
    clear = np.clip(3 * (leaves + rng.uniform(0, 2.5)) + 0.5, 0, 1)
    return replace(sprite, alpha=(sprite.alpha * clear).astype(np.uint8))


def _save_with_tags(rgb: np.ndarray, original: Path, path: Path) -> None:
    with Image.open(original) as photo:
        tags = [body for name, body in photo.applist if name == "APP1"]
        orientation = photo.getexif().get(0x0112, 1)
    stored = np.ascontiguousarray(np.rot90(rgb, {3: 2, 6: 1, 8: 3}.get(orientation, 0)))
    jpeg = cv2.imencode(".jpg", cv2.cvtColor(stored, cv2.COLOR_RGB2BGR), [cv2.IMWRITE_JPEG_QUALITY, 92])[
        1
    ].tobytes()
    segments = b"".join(b"\xff\xe1" + (len(body) + 2).to_bytes(2, "big") + body for body in tags)
    path.write_bytes(jpeg[:2] + segments + jpeg[4 + int.from_bytes(jpeg[4:6], "big") :])
