"""The windows on which a model is calibrated, cut and scaled as a search would."""

from __future__ import annotations

import logging
from dataclasses import dataclass, field
from pathlib import Path
from typing import Iterator, Sequence

import numpy as np
from tqdm import tqdm

from sar_detect.boxes import sizes_px
from sar_detect.detector import Detector, Picture
from sar_detect.errors import UsageError
from sar_detect.runtime.model import Model
from sar_detect.runtime.outcome import Search
from sar_detect.runtime.presets import PRESETS
from sar_detect.runtime.scales import best_px, levels_for
from sar_detect.runtime.scoring import cut_windows
from sar_detect.runtime.windows import cut, windows_round
from sar_detect.sources.palettes import undo_palette
from sar_detect.sources.photos import PhotoError, read_photo

WINDOW_PX = 192
EXPERT_WINDOW_PX = 96  # about what a search shows it, and a quarter of the work
WINDOWS_OF_EACH_KIND = 96
LEAST_PHOTOS = 32  # so that one ground or one light does not set the ranges


_log = logging.getLogger(__name__)


@dataclass
class Samples:
    """RGB uint8 windows of one size, and where they came from."""

    people: list[np.ndarray] = field(default_factory=list)
    ground: list[np.ndarray] = field(default_factory=list)
    photos_with_people: list[Path] = field(default_factory=list)
    unused_photos: list[Path] = field(default_factory=list)  # shuffled


def collect_samples(detector: Detector, photos: Sequence[Path]) -> Samples:
    """Search photos in a shuffled order until there are enough windows, round people and on ground alike.

    People are rare in a search, and excite the network as nothing else does: ranges taken from random tiles
    would clip exactly them.
    """
    rng = np.random.default_rng(0)
    order = [photos[index] for index in rng.permutation(len(photos))]
    a_photo = -(-WINDOWS_OF_EACH_KIND // min(len(photos), LEAST_PHOTOS))
    samples, model = Samples(), detector.models[0]
    with tqdm(desc="Finding people", total=WINDOWS_OF_EACH_KIND, leave=False, disable=None) as progress:
        for path, rgb, search in search_readable(detector, order):
            people = rng.permutation(search.by_models.with_min_score(detector.min_score).xyxy)[:a_photo]
            samples.people += [_window(rgb, box, model, search) for box in people]
            samples.photos_with_people += [path] if len(people) else []
            if len(samples.ground) < WINDOWS_OF_EACH_KIND:
                places = _random_boxes(rng, rgb, search, a_photo)
                samples.ground += [_window(rgb, box, model, search) for box in places]
            progress.update(len(people))
            if min(len(samples.people), len(samples.ground)) >= WINDOWS_OF_EACH_KIND:
                samples.unused_photos = order[order.index(path) + 1 :]
                break

    if not samples.ground:
        raise UsageError("none of the photos can be read")
    if not samples.people:
        raise UsageError(
            "the model finds nobody in these photos, and ranges taken from empty ground could blind it to "
            "people: add photos with people in them, as from a practice flight"
        )
    return samples


def search_readable(detector: Detector, photos: Sequence[Path]) -> Iterator[tuple[Path, np.ndarray, Search]]:
    """Each photo with its pixels and its search. One that cannot be read is logged and left out."""

    def load(path: Path) -> Picture:
        try:
            rgb = read_photo(path)
        except PhotoError as error:
            _log.warning("Left out %s", error)
            return Picture(None)
        if detector.models[0].takes_heat:
            rgb = np.dstack([undo_palette(rgb)] * 3)
        return Picture(rgb, sensor=detector.first_sensor)

    for path, (picture, search) in zip(photos, detector.search_many(photos, load)):
        if search is not None:
            yield path, picture.rgb, search


def _random_boxes(rng: np.random.Generator, rgb: np.ndarray, search: Search, count: int) -> np.ndarray:
    corners = rng.random((count, 2)) * rgb.shape[1::-1]
    smallest, largest = np.log(search.person_px)
    return np.hstack([corners, corners + np.exp(rng.uniform(smallest, largest, (count, 1)))])


def _window(rgb: np.ndarray, xyxy: np.ndarray, model: Model, search: Search) -> np.ndarray:
    """The window round a box, at the one of the search's scales that suits its size best."""
    if model.only_scores:
        return cut_windows(rgb, xyxy[None], model.sizes.step, model.window_people)[0]
    scales = [
        level.scale for level in levels_for(search.person_px, model.person_px, PRESETS["balanced"].zoom)
    ]
    if model.person_px is not None:
        best = best_px(model.person_px) / sizes_px(xyxy)
        scales.sort(key=lambda scale: abs(np.log(scale / best)))
    side_px = EXPERT_WINDOW_PX if model.role == "expert" else WINDOW_PX
    windows = windows_round(xyxy[None], (rgb.shape[1], rgb.shape[0]), scales[0], model.sizes, side_px)
    pixels = np.empty((*windows.input_wh[::-1], 3), np.uint8)
    cut(rgb, windows.rects[0], pixels)
    return pixels
