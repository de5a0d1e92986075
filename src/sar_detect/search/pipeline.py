"""From a capture and its search to a record. Photos, recordings and live video all pass through here."""

from __future__ import annotations

import math
from pathlib import Path
from typing import Any, Callable, Iterable, Iterator, Sequence

import numpy as np
from msgspec.structs import replace

from sar_detect.boxes import iou
from sar_detect.colour.finder import ColourFinder
from sar_detect.detections import Detections
from sar_detect.detector import Detector
from sar_detect.errors import SarError, failure_reason
from sar_detect.mission.appearance import measure_colours, pack
from sar_detect.mission.catalogue import MOST_WEAK_MERGED
from sar_detect.mission.locating import Locator, locate_mark
from sar_detect.runtime.outcome import Search, Searched
from sar_detect.runtime.workers import WORKERS, map_ahead
from sar_detect.search.captures import Capture, Result, failed
from sar_detect.search.clues import add_clues
from sar_detect.search.looks import measure_looks
from sar_detect.search.tracking import Track, Tracker
from sar_detect.sources.thermal import is_too_fine_for_thermal, recognise_sensor
from sar_detect.store.pictures import picture_name
from sar_detect.store.records import CUT_CLEARANCE, FrameRecord, Mask, PictureRecord, Sighting, boxes_of
from sar_detect.store.thumbnails import moment_of

_BETTER_SCORE = 0.15  # than a track's last picture, to be worth another
_WORTH_KEEPING = 0.5  # of the minimum score: the evidence from which a weak track is kept for review
_SAME_BOX_IOU = 0.3  # of a box from an earlier search of the same picture
_SWITCH_S = 0.5


class Pipeline:
    """One serves any number of photos, or the frames of one video in order."""

    def __init__(
        self,
        detector: Detector | None,
        locator: Locator,
        colours: Sequence[str] = (),
        samples: Iterable[np.ndarray] = (),
        min_score: float = 0.0,
    ) -> None:
        """`samples` show the colours of the rest of the flight. Without a detector, it only adds colours."""
        self._detector, self._locator = detector, locator
        self._min_score = detector.min_score if detector else min_score
        self._colours = ColourFinder(colours, samples)
        self.tracker = Tracker(self._min_score)
        self._kept: dict[Track, tuple[str, float, float]] = {}  # its picture and its worth; the evidence told
        self._thermal_s = -math.inf  # when a frame last seemed thermal
        self._moment: object = None  # of the last thumbnail

    def prepare(
        self, capture: Capture, rgb: np.ndarray, path: Path | None = None, sizer: Locator | None = None
    ) -> None:
        """Any thread may call it. `sizer` gives the sizes to search, if the pipeline's locator is not to."""
        record, colours, capture.shown = capture.record, self._colours.names, rgb
        if capture.needs_people:
            assert self._detector
            record.width, record.height = size_wh = rgb.shape[1], rgb.shape[0]
            capture.sensor = self._detector.sensor or capture.sensor or self._recognise(record, rgb, path)
            is_thermal = capture.sensor == "thermal" or (
                capture.sensor == "both" and not is_too_fine_for_thermal(rgb)
            )
            record.sensor = "thermal" if is_thermal else "colour"
            earlier = capture.earlier
            if earlier and (earlier.measured or earlier.hint) and sizer and not sizer.placement.trust_tags:
                capture.extra_person_px = sizer.projection_of(earlier).person_px()
            else:
                like = capture.likes.get(capture.tags.lens)
                capture.extra_person_px = (sizer or self._locator).extra_person_px(
                    capture.tags, size_wh, like
                )
            capture.rgb = rgb
        elif capture.earlier:
            colours = tuple(name for name in colours if name not in capture.earlier.colours)
        if colours and record.sensor == "colour":
            capture.scan = self._colours.scan(rgb, colours)

    def _recognise(self, record: PictureRecord, rgb: np.ndarray, path: Path | None) -> Searched:
        """A pilot may switch cameras at any time, but one odd frame of thermal video is no such switch."""
        sensor = recognise_sensor(rgb, path)
        if not isinstance(record, FrameRecord):
            return sensor
        if sensor != "colour":
            self._thermal_s = record.time_s
        return "both" if sensor == "colour" and 0 <= record.time_s - self._thermal_s < _SWITCH_S else sensor

    def search_every(
        self, captures: Iterable[Capture], load: Callable[[Capture], None], folder: Path
    ) -> Iterator[tuple[Capture, Result | None]]:
        """The policy for files. `load` gives a capture its pixels, if it needs any, on a worker thread.

        One picture's trouble is its own: its record is "failed". One without pixels has no result.
        """

        def loaded(capture: Capture) -> Capture:
            try:
                load(capture)
            except Exception as error:
                capture.rgb = capture.shown = None
                capture.record = failed(capture, failure_reason(error, capture.origin)).record
            return capture

        missed: np.ndarray | None = np.eye(3)  # the motion up to frames that failed, which tracks still ride
        searches = (
            self._detector.search_many(captures, loaded, keep_going=True)
            if self._detector
            else ((capture, None) for capture in map_ahead(loaded, captures, WORKERS))
        )
        for capture, search in searches:
            capture.motion = None if missed is None or capture.motion is None else capture.motion @ missed
            result = Result(capture.record) if capture.record.status == "failed" else None
            try:
                if isinstance(search, SarError):
                    raise search
                if capture.shown is not None:
                    result = self.finish(capture, search)
                    result.save_pictures(folder, capture.shown)
                elif isinstance(capture.earlier, FrameRecord):
                    self._track(capture.earlier, capture.motion)
            except Exception as error:
                result = failed(capture, failure_reason(error, capture.origin))
            is_followed = (
                isinstance(capture.record, FrameRecord) and self.tracker.time_s == capture.record.time_s
            )
            missed = np.eye(3) if is_followed else capture.motion
            capture.rgb = capture.shown = capture.heat = capture.scan = None
            yield capture, result

    def finish(self, capture: Capture, search: Search | None) -> Result:
        """Describe, track and locate what the finders found. With no search, colours are only added."""
        assert capture.shown is not None
        record, clues = self._people(capture, search), []
        if capture.scan:
            ranked = self._colours.rank(capture.scan)
            clues = add_clues(record, capture.shown, ranked, self._min_score, capture.keeps)
        if isinstance(record, FrameRecord):
            to_picture = self._follow(record, capture.motion, capture.shown)
        else:
            to_picture = [sighting for sighting in record.detections if not sighting.picture]
        if search is None:
            locate_mark(record, *clues)
            return Result(record, None, to_picture)
        people = [each for each in record.detections + record.weak[:MOST_WEAK_MERGED] if not each.is_clue]
        if record.sensor == "colour":  # a palette says nothing of who it is
            for sighting, colours in zip(people, measure_colours(capture.shown, boxes_of(people))):
                sighting.colours = colours
        too_far = self._locator.locate(record, capture.tags)
        is_blind = capture.fault or search.fault or too_far == 1
        before, self._moment = self._moment, moment_of(record)
        return Result(record, record.reason if is_blind else None, to_picture, self._moment != before)

    def _people(self, capture: Capture, search: Search | None) -> PictureRecord:
        if search is None:
            assert capture.earlier
            return replace(capture.earlier, path=capture.record.path, replaces=[], fingerprint=None)
        record = replace(capture.record, detections=[], weak=[], person_px=search.person_px)
        for reason in (capture.fault, search.fault, search.shortfall):
            record.add_fault(reason)
        if search.unseen is not None and not (capture.fault or search.shortfall):
            record.unseen = Mask.of(search.unseen)
        sightings = record.add_detections(search.detections, self._min_score)
        for sighting, finder in zip(sightings, search.finders):
            sighting.finder = finder
        for sighting, embedding in zip(
            sightings, () if search.embeddings is None else pack(search.embeddings)
        ):
            sighting.embedding = embedding or None
        if capture.keeps:
            record.detections = list(filter(capture.keeps, record.detections))
            record.weak = list(filter(capture.keeps, record.weak))
        if capture.earlier:
            _keep_earlier(record, capture.earlier)
        return record

    def conclude(self, last: FrameRecord) -> bool:
        """No more frames are coming for now. True if that adds to the evidence that the last one holds."""
        self.tracker.conclude()
        news = self._new_evidence()
        last.evidence = {**last.evidence, **news}
        return bool(news)

    def _follow(self, record: FrameRecord, motion: np.ndarray | None, rgb: np.ndarray) -> list[Sighting]:
        """Track a frame's sightings, drop its clutter, and give those that need a picture."""
        strong = {id(sighting) for sighting in record.detections}
        tracked = self._track(record, motion, rgb)
        # Clutter that flickers for a frame or two would bury the finds, and fill the disk.
        least = _WORTH_KEEPING * self._min_score
        kept = {t: s for t, s in tracked.items() if id(s) in strong or t.evidence >= least or s.picture}
        record.weak = [sighting for sighting in kept.values() if id(sighting) not in strong]
        to_picture = []
        for track, sighting in kept.items():  # each names the best picture of its track so far
            name, worth, evidence = self._kept.get(track, ("", -1.0, -1.0))
            if (new_worth := self._worth(record, sighting)) >= worth + _BETTER_SCORE:
                name, worth = picture_name(record, sighting), new_worth
                to_picture.append(sighting)
            sighting.picture, self._kept[track] = name, (name, worth, evidence)
        record.evidence = self._new_evidence()
        return to_picture

    def _worth(self, record: FrameRecord, sighting: Sighting) -> float:
        """Of its picture. First it must count as a find, then be whole. Its surroundings count a little."""
        clearance = record.clearance(sighting)
        rank = 2 * (sighting.score >= self._min_score) + (clearance >= CUT_CLEARANCE)
        return 2 * rank + sighting.score + 0.1 * min(clearance, 2)

    def _track(
        self, record: FrameRecord, motion: np.ndarray | None, rgb: np.ndarray | None = None
    ) -> dict[Track, Sighting]:
        sightings = record.sightings
        boxes = Detections(boxes_of(sightings), np.array([sighting.score for sighting in sightings]))
        size_wh, are_clues = (record.width or 1, record.height or 1), [each.is_clue for each in sightings]
        looks = measure_looks(rgb, boxes.xyxy) if rgb is not None and record.sensor == "colour" else None
        tracks = self.tracker.update(boxes, motion, size_wh, record.time_s, are_clues, looks)
        for track, sighting in zip(tracks, sightings):  # an earlier run's number stands
            sighting.track = track.number = sighting.track or track.number
        return dict(zip(tracks, sightings))

    def _new_evidence(self) -> dict[int, float]:
        news = {
            t.number: round(t.evidence, 2)
            for t, (_, _, told) in self._kept.items()
            if round(t.evidence, 2) > told
        }
        alive = (track for track in self.tracker.tracks if track in self._kept)
        self._kept = {track: (*self._kept[track][:2], round(track.evidence, 2)) for track in alive}
        return news


def run_settings(detector: Detector, colours: Sequence[str] = ()) -> dict[str, Any]:
    """With the arithmetic that each model really runs in."""
    used = [f"{model.backend.name} {model.backend.precision}" for model in detector.models]
    return {**detector.settings, "backends": used, "colours": list(colours)}


def _keep_earlier(record: PictureRecord, earlier: PictureRecord) -> None:
    """Verdicts and numbers hang on the earlier boxes, so a second search only adds to them or raises them."""
    old, new = earlier.sightings, record.sightings
    strong = {id(s) for s in (*old[: len(earlier.detections)], *record.detections)}
    added = []
    for sighting, overlaps in zip(new, iou(boxes_of(new), boxes_of(old)) * [not s.is_clue for s in old]):
        if not len(old) or overlaps.max() < _SAME_BOX_IOU:
            added.append(sighting)
            continue
        same = old[overlaps.argmax()]
        same.finder = sighting.finder if sighting.score > same.score else same.finder
        same.score, same.embedding = max(same.score, sighting.score), sighting.embedding or same.embedding
        strong |= {id(same)} if id(sighting) in strong else set()
    record.detections = [sighting for sighting in old + added if id(sighting) in strong]
    record.weak = [sighting for sighting in old + added if id(sighting) not in strong]
    record.picture, record.colours, record.twins = earlier.picture, earlier.colours, earlier.twins
    record.measured, record.hint = earlier.measured, earlier.hint
