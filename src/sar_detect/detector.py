"""The public Detector: joins sources, models and the runtime."""

from __future__ import annotations

import json
import math
import os
from dataclasses import asdict, dataclass, replace
from functools import cached_property, partial
from itertools import islice
from pathlib import Path
from typing import Any, Callable, Iterable, Iterator, Sequence

import cv2
import numpy as np

from sar_detect.detections import Detections
from sar_detect.errors import SarError, UsageError, failure_reason
from sar_detect.models.digest import model_digest
from sar_detect.models.folders import model_files
from sar_detect.models.spec import SENSORS, Sensor
from sar_detect.runtime.backends.choice import open_backend
from sar_detect.runtime.hot_spots import with_hot_spots
from sar_detect.runtime.options import adjusted_preset, checked_sizes, checked_weights
from sar_detect.runtime.outcome import Finder, Search, Searched, merged
from sar_detect.runtime.recalling import Recall
from sar_detect.runtime.scales import PERSON_PX_LIMITS, SizeRange, default_person_px, thermal_person_px
from sar_detect.runtime.sensor_models import SensorModels
from sar_detect.runtime.workers import WORKERS, map_ahead
from sar_detect.sources.palettes import undo_palette
from sar_detect.sources.quality import heat_fault, restore_and_judge
from sar_detect.sources.thermal import (
    NO_COLOUR,
    is_small,
    is_too_fine_for_thermal,
    may_be_thermal_size,
    recognise_sensor,
)

MAX_BATCH = 256
_DOUBTED_SHARE = 0.2  # of a score's excess over the least


@dataclass
class Picture:
    """What `search_many` searches. One whose `rgb` is None is passed through."""

    rgb: np.ndarray | None
    extra_person_px: SizeRange | None = None
    sizes_are_known: bool = False  # then `extra_person_px` replaces the default sizes
    sensor: Searched | None = None  # by default, the pixels tell
    heat: np.ndarray | None = None  # a thermal picture's raw counts, as white hot (H, W) uint8


class Detector:
    """Finds people in pictures. Any number of threads may share one. docs/api.md describes each option."""

    def __init__(
        self,
        engines: str | os.PathLike | Sequence[str | os.PathLike] = (),
        preset: str = "balanced",
        *,
        min_score: float | None = None,
        person_px: SizeRange | None = None,
        backend: str | None = None,
        precision: str | None = None,
        weights: Sequence[float] | None = None,
        tta: bool | Sequence[str] | None = None,
        fusion: str = "wbf",
        frame_px: int | None = None,
        dense: bool = False,
        batch: int | None = None,
        sensor: Sensor | None = None,
        classes: str | int | Sequence[str | int] = (),
    ) -> None:
        if sensor not in (None, *SENSORS):
            raise UsageError(f"the sensor must be colour or thermal, not {sensor!r}")
        self.sensor = sensor
        self._choices: dict[str, Any] = {"preset": preset, "dense": dense, "precision": precision}
        names = [str(each) for each in ([classes] if isinstance(classes, (str, int)) else classes)]
        self._choices.update({"classes": sorted(names)} if names else {})
        self._preset = adjusted_preset(preset, min_score, tta, fusion, frame_px)
        self.min_score = self._preset.min_score
        self._person_px = None if person_px is None else checked_sizes(person_px)
        whole_frames = self._preset.frame_px is not None
        if person_px is not None and whole_frames:
            raise UsageError("the frame's size fixes the sizes of person searched: give one or the other")
        if batch is not None and not 1 <= batch <= MAX_BATCH:
            raise UsageError(f"the batch must be from 1 to {MAX_BATCH}, not {batch}")
        self._pictures_a_batch = batch if batch and whole_frames else 1

        given = [engines] if isinstance(engines, (str, os.PathLike)) else engines
        self._models = SensorModels(
            model_files(given),
            sensor or "colour",
            self._preset,
            partial(
                open_backend,
                name=backend,
                precision=precision,
                prefer_int8=self._preset.int8,
                whole_frames=whole_frames,
            ),
            batch,
            dense,
            lambda voters: None if weights is None else checked_weights(weights, voters),
            names,
        )
        self.models = self._models.models

    @property
    def first_sensor(self) -> Sensor:
        """The sensor whose pictures go to `models`. Those for the other may not be open yet."""
        return "thermal" if self.models[0].sensor == "thermal" else "colour"

    @cached_property
    def settings(self) -> dict[str, Any]:
        """All that decides the results, as JSON values. Results are comparable when these are equal."""
        settings = {
            **asdict(self._preset),
            **self._choices,
            "models": [model_digest(path)[:16] for path in self._models.paths["colour"]],
            "thermal_models": [model_digest(path)[:16] for path in self._models.paths["thermal"]],
            "sensor": self.sensor,
            "weights": self._models.weights,
            "person_px": self._person_px,
        }
        return json.loads(json.dumps(settings))

    def detect(self, image: Any) -> Detections:
        """The people in a photo file, a PIL image or an RGB array, best first."""
        return self._search([_as_picture(image)])[0].detections.with_min_score(self.min_score)

    def search(
        self,
        rgb: np.ndarray,
        extra_person_px: SizeRange | None = None,
        sensor: Searched | None = None,
        recall: Recall | None = None,
    ) -> Search:
        """Search an RGB array. `extra_person_px` widens the default sizes, say to suit a known height.

        The frames of one live video may share a `recall`, which saves time where many people are in view.
        """
        return self._search([Picture(rgb, extra_person_px, sensor=sensor)], recall)[0]

    def search_many(
        self,
        items: Iterable[Any],
        load: Callable[[Any], Any] = lambda image: _as_picture(image),
        *,
        keep_going: bool = False,
    ) -> Iterator[tuple[Any, Any]]:
        """Yield `(picture, search)` for each item in order, with all cores busy and few pictures in memory.

        `load(item)` runs on a worker thread, and returns a `Picture` or anything else with its attributes.
        The search is None for a picture without `rgb`.

        With `keep_going`, a picture that fails has a `SarError` for its search, and one that could not even
        be loaded has its item for its picture. A `DeviceError` is still raised.
        """

        def failure(error: Exception) -> SarError:
            if not keep_going:
                raise error
            return SarError(failure_reason(error))  # a new one, since a traceback holds on to the pixels

        def loaded(item: Any) -> tuple[Any, SarError | None]:
            try:
                return load(item), None
            except Exception as error:
                return item, failure(error)

        def searched(pictures: list[Any]) -> Sequence[Search | SarError]:
            try:
                return self._search(pictures)
            except Exception as error:
                failed = failure(error)
            # Only a search of each alone tells which of a batch was at fault.
            return [searched([picture])[0] for picture in pictures] if len(pictures) > 1 else [failed]

        def work(group: list[Any]) -> list[tuple[Any, Search | SarError | None]]:
            pairs = [loaded(item) for item in group]
            wanted = [
                at for at, (picture, error) in enumerate(pairs) if not error and picture.rgb is not None
            ]
            searches = dict(zip(wanted, searched([pairs[at][0] for at in wanted])))
            return [(picture, searches.get(at, error)) for at, (picture, error) in enumerate(pairs)]

        remaining = iter(items)
        groups = iter(lambda: list(islice(remaining, self._pictures_a_batch)), [])
        # The spare thread fills the gaps in which the others wait for their last batches.
        for results in map_ahead(work, groups, WORKERS + 1):
            yield from results

    @property
    def can_look(self) -> bool:
        return self.sensor != "thermal" and self._models.cascade("colour").can_look

    def look(self, rgb: np.ndarray, xyxy: np.ndarray, person_px: SizeRange) -> Search:
        """Search a colour picture only round these boxes, where the scout may have missed someone."""
        return self._models.cascade("colour").look(restore_and_judge(rgb)[0], person_px, xyxy)

    def close(self) -> None:
        self._models.close()

    def __enter__(self) -> Detector:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _search(self, pictures: Sequence[Any], recall: Recall | None = None) -> list[Search]:
        sensors = [
            self.sensor or getattr(picture, "sensor", None) or recognise_sensor(_checked_rgb(picture.rgb))
            for picture in pictures
        ]
        colour = iter(
            self._in_colour([p for p, sensor in zip(pictures, sensors) if sensor != "thermal"], recall)
        )
        thermal = iter(self._in_heat([p for p, sensor in zip(pictures, sensors) if sensor != "colour"]))
        return [
            self._of_both(picture.rgb, next(colour), next(thermal))
            if sensor == "both"
            else next(thermal if sensor == "thermal" else colour)
            for picture, sensor in zip(pictures, sensors)
        ]

    def _in_colour(self, pictures: Sequence[Any], recall: Recall | None) -> list[Search]:
        jobs, visibilities = [], []
        for picture in pictures:
            rgb, visibility = restore_and_judge(_checked_rgb(picture.rgb))
            visibilities.append(visibility)
            smallest, largest = default_person_px((rgb.shape[1], rgb.shape[0]))
            jobs.append((rgb, self._sizes(picture, max(smallest, self._preset.smallest_px), largest)))
        searches = self._models.cascade("colour").search(jobs, recall) if jobs else []
        return [
            replace(search, fault=v.fault, unseen=v.unseen, finders=_each(search, "person"))
            for search, v in zip(searches, visibilities)
        ]

    def _in_heat(self, pictures: Sequence[Any]) -> list[Search]:
        if not pictures:
            return []
        cascade = self._models.cascade("thermal")
        jobs, greys = [], []
        for picture in pictures:
            rgb, heat = _checked_rgb(picture.rgb), getattr(picture, "heat", None)
            greys.append(undo_palette(rgb) if heat is None else heat)
            # Another tool's model has learnt from pictures as cameras store them.
            shown = cv2.cvtColor(greys[-1], cv2.COLOR_GRAY2RGB) if self._models.takes_heat else rgb
            jobs.append((shown, self._sizes(picture, *thermal_person_px((rgb.shape[1], rgb.shape[0])))))
        searches = []
        for picture, grey, search in zip(pictures, greys, cascade.search(jobs)):
            search = replace(search, sensor="thermal", finders=_each(search, "thermal"))
            search = replace(search, fault=heat_fault(grey))
            if may_be_thermal_size(grey):
                search = with_hot_spots(search, grey, getattr(picture, "heat", None) is not None)
            searches.append(search)
        return searches

    def _of_both(self, rgb: np.ndarray, colour: Search, thermal: Search) -> Search:
        """One that may well be thermal is not blamed for what would only spoil a colour picture."""
        if is_small(rgb):  # it is likely thermal, so what the colour models find is reported, but last
            scores = colour.detections.scores
            scores = np.minimum(scores, self.min_score + _DOUBTED_SHARE * (scores - self.min_score))
            colour = replace(colour, detections=Detections(colour.detections.xyxy, scores))
        fault = NO_COLOUR if is_too_fine_for_thermal(rgb) else thermal.fault
        return replace(
            merged(colour, thermal, self._preset.nms_iou),
            sensor="both",
            fault=fault and (colour.fault or fault),
            unseen=None,
            shortfall=colour.shortfall or thermal.shortfall,
            timings_ms={stage: ms + thermal.timings_ms[stage] for stage, ms in colour.timings_ms.items()},
        )

    def _sizes(self, picture: Any, smallest: float, largest: float) -> SizeRange:
        if picture.extra_person_px is not None:
            extra = np.clip(picture.extra_person_px, *PERSON_PX_LIMITS).tolist()
            if getattr(picture, "sizes_are_known", False):
                smallest, largest = extra
            # Whole pixels keep a flight's photos to a few scales, and so to a few shapes of tile.
            smallest, largest = math.floor(min(smallest, extra[0])), math.ceil(max(largest, extra[1]))
        return self._person_px or (float(smallest), float(largest))


def _each(search: Search, finder: Finder) -> tuple[Finder, ...]:
    return (finder,) * len(search.detections)


def _as_picture(image: Any) -> Picture:
    if isinstance(image, np.ndarray):
        return Picture(image)
    from PIL import Image

    from sar_detect.sources.photos import decode_photo, read_photo_bytes, rgb_from_pil
    from sar_detect.sources.radiometric import sense_photo
    from sar_detect.sources.tags import read_tags

    if isinstance(image, (str, os.PathLike)):
        data = read_photo_bytes(image)
        rgb = decode_photo(data, image)
        sensor, heat = sense_photo(data, rgb, Path(image), read_tags(data).is_thermal)
        return Picture(rgb, sensor=sensor, heat=heat)
    if not isinstance(image, Image.Image):
        raise UsageError(f"give a path, a PIL image or an RGB array, not {type(image).__name__}")
    return Picture(rgb_from_pil(image))


def _checked_rgb(rgb: Any) -> np.ndarray:
    if not isinstance(rgb, np.ndarray) or rgb.dtype != np.uint8 or rgb.shape[2:] != (3,) or not rgb.size:
        got = f"{rgb.dtype} of shape {rgb.shape}" if isinstance(rgb, np.ndarray) else type(rgb).__name__
        raise UsageError(f"a picture must be an RGB uint8 array of shape (H, W, 3), not {got}")
    return np.ascontiguousarray(rgb)
