"""The photos of a training run, decoded once and then read from disk a crop at a time."""

from __future__ import annotations

import hashlib
import logging
import math
import os
import shutil
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path
from typing import Sequence

import cv2
import numpy as np
from tqdm import tqdm

from sar_detect.errors import SarError, UsageError
from sar_detect.evaluation.labels import LabelledPhoto
from sar_detect.sources.photos import PhotoError, read_photo, read_photo_size
from sar_detect.training.recipe import Recipe

UNLABELLED = "unlabelled"  # the source, in a recipe, of photos given without labels
CACHED_BYTES_PER_PIXEL = 4
_NO_BOXES = np.empty((0, 4), np.float32)
log = logging.getLogger(__name__)
PYRAMID_LEVELS = 3


@dataclass(frozen=True, eq=False)
class TrainingPhoto:
    labels: LabelledPhoto
    box_weights: np.ndarray
    cache: Path
    places: tuple[tuple[int, int, int], ...]  # each level's offset in the cache, height and width
    is_pseudo_labelled: bool = False

    def level(self, level: int = 0) -> np.ndarray:
        """The photo, halved `level` times."""
        offset, height, width = self.places[level]
        return _open_cache(self.cache)[offset : offset + height * width * 3].reshape(height, width, 3)


@dataclass(frozen=True)
class Split:
    labelled: list[LabelledPhoto]
    held_out: list[LabelledPhoto]
    unlabelled: list[LabelledPhoto]  # first those whose labels are withheld


@dataclass(frozen=True)
class PhotoSet:
    labelled: list[TrainingPhoto]
    held_out: list[TrainingPhoto]
    unlabelled: list[TrainingPhoto]
    fingerprint: str  # changes with the photos or their labels, but not with where they are kept


def split_photos(photos: Sequence[LabelledPhoto], unlabelled: Sequence[Path], recipe: Recipe) -> Split:
    """Hold out whole groups, since neighbouring photos show the same people. The seed plays no part."""
    known = Counter(photo.path.resolve() for photo in photos)
    if twice := [path for path, count in known.items() if count > 1]:
        raise UsageError(f"{twice[0]} is in two of the sets, so its people would count twice")
    chosen = _held_out_groups(Counter(map(_group, photos)), recipe.hold_out)
    rest = sorted((p for p in photos if _group(p) not in chosen), key=lambda p: _scramble(p.path.name))
    keep = round(recipe.label_share * len(rest))
    can_do_without = keep and all(model.start_from and model.paste for model in recipe.models.values())
    if not (can_do_without or any(len(photo.xyxy) for photo in rest[:keep])):
        raise UsageError(
            "no labelled people are left to train on: check the labels, hold_out and label_share"
        )
    withheld = [replace(photo, xyxy=_NO_BOXES, ignore_xyxy=_NO_BOXES) for photo in rest[keep:]]
    others = [_without_labels(path) for path in unlabelled if path.resolve() not in known]
    held_out = [photo for photo in photos if _group(photo) in chosen]
    return Split(rest[:keep], held_out, [*withheld, *filter(None, others)])


def cache_photos(split: Split, path: Path) -> PhotoSet:
    """Write every photo's pyramid into one file. An unlabelled photo that cannot be read is left out."""
    parts = split.labelled, split.held_out, split.unlabelled
    delete_cache(path)
    needed = CACHED_BYTES_PER_PIXEL * sum(math.prod(photo.size_wh) for part in parts for photo in part)
    if needed > (free := shutil.disk_usage(path.parent).free):
        raise SarError(
            f"the decoded photos take {needed / 1e9:.3g} GB while training lasts, and {path.parent} has "
            f"{free / 1e9:.3g} GB free: choose an --out on another disk, or give fewer photos"
        )
    lock = threading.Lock()

    def append(photo: LabelledPhoto) -> TrainingPhoto | None:
        try:
            pyramid = [read_photo(photo.path)]
        except PhotoError as error:
            if photo.source != UNLABELLED:
                raise
            log.warning("Left out %s", error)
            return None
        while len(pyramid) < PYRAMID_LEVELS and min(pyramid[-1].shape[:2]) > 1:
            pyramid.append(cv2.resize(pyramid[-1], None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA))
        places = []
        with lock:
            for rgb in pyramid:
                places.append((file.tell(), rgb.shape[0], rgb.shape[1]))
                file.write(rgb.tobytes())
        return TrainingPhoto(photo, np.ones(len(photo.xyxy), np.float32), path, tuple(places))

    with path.open("wb") as file, ThreadPoolExecutor(os.cpu_count()) as pool:
        labelled, held_out, unlabelled = (
            list(filter(None, tqdm(pool.map(append, part), "decoding", len(part), leave=False, disable=None)))
            for part in parts
        )
    return PhotoSet(labelled, held_out, unlabelled, _fingerprint(parts))


def delete_cache(path: Path) -> None:
    _open_cache.cache_clear()  # Windows will not delete a file that is mapped
    path.unlink(missing_ok=True)


@lru_cache(maxsize=1)
def _open_cache(path: Path) -> np.ndarray:
    return np.asarray(np.memmap(path, mode="r"))


def _without_labels(path: Path) -> LabelledPhoto | None:
    try:
        return LabelledPhoto(path, read_photo_size(path), _NO_BOXES, _NO_BOXES, UNLABELLED)
    except PhotoError as error:
        log.warning("Left out %s", error)
        return None


def _group(photo: LabelledPhoto) -> str:
    return photo.group or photo.path.name


def _held_out_groups(counts: Counter[str], hold_out: list[str] | float) -> set[str]:
    if isinstance(hold_out, list):
        if unknown := set(hold_out) - set(counts):
            raise UsageError(f"hold_out names groups that the labels lack: {', '.join(sorted(unknown))}")
        return set(hold_out)
    chosen, room = set(), hold_out * sum(counts.values())
    for group in sorted(counts, key=_scramble):
        if counts[group] <= room:
            chosen.add(group)
            room -= counts[group]
    return chosen


def _fingerprint(parts: Sequence[Sequence[LabelledPhoto]]) -> str:
    facts = [
        [(p.path.name, p.path.stat().st_size, p.xyxy.tolist(), p.ignore_xyxy.tolist()) for p in part]
        for part in parts
    ]
    return _scramble(repr(facts)).hex()[:16]


def _scramble(text: str) -> bytes:
    return hashlib.sha256(os.fsencode(text)).digest()
