"""The live loop: the newest frame in, records and alerts out."""

from __future__ import annotations

import threading
import time
from collections import deque
from concurrent.futures import Future
from contextlib import ExitStack, closing
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any, Callable, Sequence

import numpy as np
from msgspec.structs import replace

from sar_detect.detector import Detector
from sar_detect.errors import SarError, failure_reason
from sar_detect.geo.camera import Pose
from sar_detect.mission.locating import Locator
from sar_detect.mission.mission import Mission
from sar_detect.onboard.alerts import AlertBook, Health, default_alert_score
from sar_detect.onboard.annotation import AnnotatedVideo
from sar_detect.onboard.navigation import Navigation
from sar_detect.onboard.recorder import Recorder
from sar_detect.registration.live import LiveSurvey
from sar_detect.runtime.cascade import Search
from sar_detect.runtime.recalling import Recall
from sar_detect.search.captures import Capture, Result, failed, frame_capture, frame_tags, gap_record
from sar_detect.search.newest import NewestOnly
from sar_detect.search.pipeline import Pipeline, run_settings
from sar_detect.sources.background import Background
from sar_detect.sources.frames import FROZEN, Frame
from sar_detect.sources.freeze import FreezeWatch
from sar_detect.sources.live import Arrival
from sar_detect.sources.motion import ground_motion, move_points
from sar_detect.sources.video import Gap
from sar_detect.store.folder import new_run
from sar_detect.store.identity import printable
from sar_detect.store.records import Alert, FileRecord, FrameRecord

_FRAMES_HELD = 10_000  # some minutes, within which a broken track can rejoin its find
_RATE_WINDOW_S, _LEAST_SPAN_S = 5.0, 0.5  # the first results come in a bunch
_STALLED_S = 5.0  # without a result, though pictures are coming
_BLIND_S = 2.0  # of pictures in which nobody could be seen
_BEHIND_S = 1.0  # between two searched frames that share no ground
_LATE_AT_ONCE = 4
_STOPPED = "stopped"


class LiveSearch:
    """`health` may be asked from any thread, at any time: before `run`, during it and after."""

    def __init__(
        self, navigation: Navigation, locator: Locator, on_turn: Callable[[], None] = lambda: None
    ) -> None:
        """`on_turn` is called whenever the loop comes round, for a watchdog."""
        self._run = new_run(printable(navigation.camera.name), {}, "live")
        self.id = self._run.id
        self.searched = self.failed = self.dropped = self.gaps = self.alerts = self.weaker_finds = 0
        self._navigation, self._camera, self._locator = navigation, navigation.camera, locator
        self._camera.freeze = FreezeWatch(lambda time_s: navigation.tags_at(time_s, (1, 1)).pose)
        self._on_turn = on_turn
        self._busy: NewestOnly[Any] = NewestOnly()  # of arrivals, with their captures
        self._threads: list[Background] = []
        self._idle: str | None = "starting"
        self._results_s: deque[float] = deque(maxlen=1000)
        self._last: Result | None = None
        self._age_ms: int | None = None
        self._last_frame: Frame | None = None
        self._seeing_s = 0.0  # when a picture last could have shown somebody
        self._followed_s = 0.0  # when the tracks last had a frame
        self._followed: FrameRecord | None = None  # that frame, until they are concluded
        self._gap_starts_s: set[float] = set()
        self._gaps_end_s = 0.0
        self._survey = LiveSurvey()
        self._likes: dict[Any, Any] = {}  # see `Capture`
        self._recorder: Recorder | None = None
        self._video: AnnotatedVideo | None = None

    @property
    def is_hung(self) -> bool:
        """After `run`: a thread is stuck in the detector, so neither can be closed or waited for."""
        return self._busy.is_working

    def watch(self, *threads: Background) -> None:
        """Heartbeats tell of their mishaps, and a breakdown ends the search."""
        self._threads = [*self._threads, *threads]

    def run(
        self,
        detector: Detector,
        recorder: Recorder,
        listeners: Sequence[Callable[[Alert], None]],
        stop: threading.Event,
        video: AnnotatedVideo | None = None,
        alert_score: float | None = None,
        colours: Sequence[str] = (),
    ) -> None:
        """Until `stop` is set or a file ends. The listeners must not block.

        Raises SarError, with the gap recorded, where only a new start of the program can help.
        """
        self._recorder, self._video, self._listeners = recorder, video, listeners
        recorder.add(
            replace(self._run, settings={**run_settings(detector, colours), "geo": self._locator.placement})
        )
        self._session = FileRecord(source=self._run.inputs, status="searched", id=self.id, run=self.id)
        self._pipeline, self._mission = (
            Pipeline(detector, self._locator, colours),
            Mission(recorder.folder, history=False),
        )
        self._mission.catalogue.reserve(recorder.reserve_numbers(self._mission.catalogue.highest))
        self._book = AlertBook(
            self._mission, alert_score or default_alert_score(detector), detector.min_score
        )
        self._announce(self._book.recent())
        with closing(self._busy), closing(self._survey), ExitStack() as stack:
            try:
                if self._camera.video:
                    self._warm_up(detector, self._camera.video.stored_wh, stop)
                self.watch(recorder, stack.enter_context(self._camera))
                self._idle = None
                self._keep_searching(detector, recorder, stop)
            except BaseException as error:
                self._idle = str(error) if isinstance(error, SarError) else "the search failed"
                raise
            finally:
                self._idle = self._idle or _STOPPED
                self._finish(recorder)

    def health(self) -> Health:
        now_s = time.monotonic()
        recent = [time_s for time_s in list(self._results_s) if now_s - time_s < _RATE_WINDOW_S]
        trouble = self._idle or self._trouble(now_s)
        span_s = recent[-1] - recent[0] if recent and not trouble else 0.0  # a coarse clock may give 0
        pose = Pose() if self._idle else self._navigation.tags_at(self._camera.now_s, (1, 1)).pose
        last, channel = self._last, self._navigation.channel
        warnings = (
            *(thread.mishap for thread in self._threads),
            self._recorder and self._recorder.warning,
            last and last.blindness,
            last and last.record.ground is None and "no positions",
            channel and channel.failure and f"telemetry link down ({channel.failure})",
            self._video and self._video.failure,
        )
        return Health(
            trouble=trouble,
            warnings=tuple(warning for warning in warnings if isinstance(warning, str)),
            fps=round((len(recent) - 1) / max(span_s, _LEAST_SPAN_S), 1) if span_s else 0.0,
            frame_age_ms=None if trouble else self._age_ms,
            dropped=self.dropped,
            alerts=self.alerts,
            weaker_finds=self.weaker_finds,
            aircraft_lat=pose.lat,
            aircraft_lon=pose.lon,
        )

    def _trouble(self, now_s: float) -> str | None:
        if gap := self._camera.open_gap():
            return gap.reason
        if self._last is None and self._busy.waited_s < _STALLED_S:
            return "no picture yet"
        if self._last is None or now_s - self._results_s[-1] > _STALLED_S:
            return "the search has stalled"
        return self._last.blindness if self._results_s[-1] - self._seeing_s > _BLIND_S else None

    def _warm_up(self, detector: Detector, size_wh: tuple[int, int], stop: threading.Event) -> None:
        """A first search is slow, and a file can wait for it. If it fails, the frames will say why."""
        self._busy.add(None, partial(detector.search, np.zeros((*size_wh[::-1], 3), np.uint8)))
        while not self._busy.poll(True, stop.is_set()):
            self._on_turn()

    def _keep_searching(self, detector: Detector, recorder: Recorder, stop: threading.Event) -> None:
        def search(capture: Capture) -> Search:
            self._tag(capture)
            capture.likes = self._likes
            self._pipeline.prepare(capture, capture.origin.rgb, path)
            return detector.search(capture.origin.rgb, capture.extra_person_px, capture.sensor, recall)

        recall = Recall()
        busy, path = self._busy, Path(self._camera.name) if self._camera.video else None
        while busy or not stop.is_set():
            self._on_turn()
            for thread in self._threads:
                if breakdown := thread.breakdown:
                    raise SarError(breakdown)
            has_ended = self._camera.has_ended
            # A frame is taken only when a thread is free for it, so none ever waits its turn.
            may_take = busy.has_room and not stop.is_set()
            if arrival := may_take and self._camera.take(timeout_s=0.005 if busy else 0.1):
                capture = frame_capture(self._session, arrival.frame)
                busy.add((arrival, capture), partial(search, capture))
            for gap in self._camera.take_gaps():
                self._note_gap(recorder, gap)
            if not busy and has_ended:
                return
            self._note_open_gaps(recorder)
            self._conclude_if_interrupted(recorder)
            if done := busy.poll(not busy.has_room or has_ended or stop.is_set(), stop.is_set()):
                (arrived, capture), future = done
                self._report(arrived, capture, future, recorder)

    def _tag(self, capture: Capture) -> None:
        assert isinstance(capture.record, FrameRecord)
        capture.tags = frame_tags(capture.record, capture.origin, self._navigation.tags_at)

    def _report(self, arrival: Arrival, capture: Capture, future: Future[Search], recorder: Recorder) -> None:
        frame = arrival.frame
        try:
            result = self._follow(capture, future.result(), recorder)
            self.searched += 1
        except Exception as error:
            result = failed(capture, failure_reason(error))
            self.failed += 1
        now_s, record = time.monotonic(), result.record
        assert isinstance(record, FrameRecord)
        record.dropped, record.age_ms = arrival.dropped, round(1000 * (now_s - arrival.monotonic_s))
        recorder.add(result, frame.rgb if result.to_picture or result.wants_thumbnail else None)
        self._results_s.append(now_s)
        self._last, self._age_ms, self.dropped = result, record.age_ms, self.dropped + arrival.dropped
        if result.blindness is None:
            self._seeing_s = now_s
        if self._video and not record.was_searched:
            self._video.add_gap(frame.time_s, str(record.reason))
        elif self._video:
            seen = ((s.box, self._mission.catalogue.observations[s.id]) for s in record.sightings)
            marks = [(box, f"#{each.group}" * each.is_alerted) for box, each in seen if not each.is_weak]
            self._video.add(frame.time_s, frame.rgb, marks, record.reason or "")

    def _follow(self, capture: Capture, search: Search, recorder: Recorder) -> Result:
        """Carry the tracks on to this frame, and raise its alerts."""
        frame: Frame = capture.origin
        before, motion = self._last_frame, None
        if before is not None and before.size_wh == frame.size_wh:
            motion = ground_motion(before.thumbnail, frame.thumbnail, frame.size_wh)
        if (
            before is not None
            and frame.time_s - before.time_s > _BEHIND_S
            and not _overlaps(motion, frame.size_wh)
        ):
            self._conclude(recorder)
            if self._gaps_end_s <= before.time_s:
                self._note_gap(
                    recorder, Gap(before.time_s, frame.time_s, "the search fell behind the aircraft")
                )
        self._tag(
            capture
        )  # reports from after the frame have come in by now, so its pose can be interpolated
        capture.motion = motion
        measured = self._survey.measure(self._locator.view(capture.record, capture.tags), motion)
        capture.record.measured, self._likes = measured, {capture.tags.lens: measured} if measured else {}
        result = self._pipeline.finish(capture, search)
        assert isinstance(result.record, FrameRecord)
        self._last_frame, self._followed_s, self._followed = frame, time.monotonic(), result.record
        self._mission.add(result.record)
        self._mission.forget(_FRAMES_HELD)
        self._book.note(result.record)
        self._place_late(result.record, recorder)
        self._alert(recorder, frame.time_s)
        return result

    def _place_late(self, latest: FrameRecord, recorder: Recorder) -> None:
        """A flight's first frames can be measured only once it has moved on. A few are done at a time."""
        if not latest.ground:
            self._survey.hold(latest)
        for record, measured in islice(self._survey.late(), _LATE_AT_ONCE):
            record.measured = measured
            self._locator.locate(record)
            self._mission.add(record)
            recorder.add(Result(record))

    def _note_open_gaps(self, recorder: Recorder) -> None:
        """A gap is written while it lasts too, since the power may go before the signal returns."""
        for gap in self._camera.open_gaps():
            if gap.start_s not in self._gap_starts_s:
                self._note_gap(recorder, gap, has_ended=False)
                if self._video:
                    self._video.add_gap(gap.end_s, gap.reason)

    def _conclude_if_interrupted(self, recorder: Recorder) -> None:
        """People must not wait for their alerts until frames can be searched again."""
        if self._followed is None:
            return
        has_no_frames = not self._busy and any(gap.reason != FROZEN for gap in self._camera.open_gaps())
        if has_no_frames or time.monotonic() - self._followed_s > _STALLED_S:
            self._conclude(recorder)

    def _note_gap(self, recorder: Recorder, gap: Gap, has_ended: bool = True) -> None:
        self._gap_starts_s.add(gap.start_s)
        self.gaps, self._gaps_end_s = len(self._gap_starts_s), max(self._gaps_end_s, gap.end_s)
        recorder.add(gap_record(self._session, gap, has_ended))

    def _finish(self, recorder: Recorder) -> None:
        self._conclude(recorder)
        ongoing = self._camera.open_gaps()
        for gap in self._camera.take_gaps() + ongoing:
            self._note_gap(recorder, gap)
        last_s, video = self._last_frame.time_s if self._last_frame else 0.0, self._camera.video
        end_s = video.duration_s if video else self._camera.now_s
        if self._idle != _STOPPED:
            self._note_gap(recorder, Gap(last_s, end_s, str(self._idle)))
        elif video and not self._camera.has_ended:
            self._note_gap(recorder, Gap(last_s, end_s, "stopped before the file's end"))
        elif not (ongoing or video or self._last):
            self._note_gap(recorder, Gap(last_s, end_s, "stopped before the next picture"))

    def _conclude(self, recorder: Recorder) -> None:
        if self._followed and self._pipeline.conclude(self._followed):
            self._mission.add(self._followed)
            recorder.add(self._followed)
        self._followed = None
        self._alert(recorder, None)

    def _alert(self, recorder: Recorder, time_s: float | None) -> None:
        news = self._book.news({track.number for track in self._pipeline.tracker.tracks}, time_s)
        self._announce(news)
        for alert in news:
            recorder.add(alert)

    def _announce(self, alerts: list[Alert]) -> None:
        self.alerts, self.weaker_finds = len(self._mission.alerts), self._book.weaker_finds
        for alert in alerts:
            for listener in self._listeners:
                listener(alert)


def _overlaps(motion: np.ndarray | None, size_wh: tuple[int, int]) -> bool:
    centre_xy = np.divide(size_wh, 2)
    return motion is not None and bool(np.all(np.abs(move_points(motion, centre_xy) - centre_xy) < size_wh))
