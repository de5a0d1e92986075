"""The live loop: the newest frame in, records and alerts out."""

from __future__ import annotations

import secrets
import threading
import time
from collections import deque
from concurrent.futures import Future, ThreadPoolExecutor
from datetime import datetime, timezone
from typing import Callable, Sequence

import numpy as np

from sar_detect.detector import Detector
from sar_detect.geo.camera import Pose
from sar_detect.mission.frames import FrameLog, SearchedFrame
from sar_detect.mission.identity import printable
from sar_detect.mission.journal import read_journal
from sar_detect.mission.locating import Locator
from sar_detect.mission.records import Record
from sar_detect.onboard.alerts import ALERTS_FILE, Alert, AlertBook, Health
from sar_detect.onboard.annotation import AnnotatedVideo
from sar_detect.onboard.navigation import Navigation
from sar_detect.onboard.recorder import Recorder
from sar_detect.runtime.cascade import Search
from sar_detect.sources.frames import Frame
from sar_detect.sources.live import Arrival
from sar_detect.sources.motion import ground_motion, move_points
from sar_detect.sources.video import Gap

_AT_ONCE = 2  # one frame's networks run while the other is prepared or fused
_RATE_WINDOW_S = 5.0
_STALLED_S = 5.0  # without a result, though pictures are coming
_BLIND_S = 2.0  # of pictures in which nobody could be seen
_BEHIND_S = 1.0  # between two searched frames that share no ground


class LiveSearch:
    """`health` may be asked from any thread, at any time: before `run`, during it and after."""

    def __init__(self, navigation: Navigation, locator: Locator) -> None:
        self.id = f"live-{datetime.now(timezone.utc):%Y%m%d-%H%M%S}-{secrets.token_hex(2)}"
        self.searched = self.dropped = self.gaps = self.alerts = self.weaker_finds = 0
        self._navigation, self._camera, self._locator = navigation, navigation.camera, locator
        self._idle: str | None = "starting"
        self._results_s: deque[float] = deque(maxlen=1000)
        self._last: SearchedFrame | None = None
        self._last_frame: Frame | None = None
        self._seeing_s = 0.0  # when a picture last could have shown somebody
        self._noted_gap: Gap | None = None
        self._recorder: Recorder | None = None
        self._video: AnnotatedVideo | None = None

    def run(
        self,
        detector: Detector,
        recorder: Recorder,
        listeners: Sequence[Callable[[Alert], None]],
        stop: threading.Event,
        video: AnnotatedVideo | None = None,
        alert_score: float | None = None,
    ) -> None:
        """Until `stop` is set or a file ends. The listeners must not block."""
        self._recorder, self._video, self._listeners = recorder, video, listeners
        session = Record(source=printable(self._camera.name), status="searched", id=self.id)
        self._log = FrameLog(session, self._locator, detector.min_score)
        earlier = read_journal(recorder.folder / ALERTS_FILE, Alert)
        self._book = AlertBook(alert_score or detector.min_score, earlier, detector.min_score)
        self._announce(list(self._book.alerts.values()))
        if self._camera.video:  # a first search is slow, and a file can wait for it
            detector.search(np.zeros((*self._camera.video.stored_wh[::-1], 3), np.uint8))
        with self._camera:
            self._idle = None
            try:
                self._keep_searching(detector, recorder, stop)
            except BaseException:
                self._idle = "the search failed"
                raise
            finally:
                self._idle = self._idle or "stopped"
                self._finish(recorder, is_early=not self._camera.has_ended)

    def health(self) -> Health:
        now_s = time.monotonic()
        recent = [time_s for time_s in list(self._results_s) if now_s - time_s < _RATE_WINDOW_S]
        trouble = self._idle or self._trouble(now_s)
        span_s = recent[-1] - recent[0] if recent and not trouble else 0.0  # a coarse clock may give 0
        pose = Pose() if self._idle else self._navigation.tags_at(self._camera.now_s, (1, 1)).pose
        last, channel = self._last, self._navigation.channel
        warnings = (
            self._recorder and self._recorder.warning,
            last and last.fault,
            last and last.record.ground is None and "no positions",
            channel and channel.failure and f"telemetry link down ({channel.failure})",
            self._video and self._video.failure,
        )
        return Health(
            trouble=trouble,
            warnings=tuple(warning for warning in warnings if isinstance(warning, str)),
            fps=round((len(recent) - 1) / span_s, 1) if span_s else 0.0,
            frame_age_ms=last.record.age_ms if last and not trouble else None,
            dropped=self.dropped,
            alerts=self.alerts,
            weaker_finds=self.weaker_finds,
            aircraft_lat=pose.lat,
            aircraft_lon=pose.lon,
        )

    def _trouble(self, now_s: float) -> str | None:
        if gap := self._camera.open_gap():
            return gap.reason
        if self._last is None:
            return "no picture yet"
        if now_s - self._results_s[-1] > _STALLED_S:
            return "the search has stalled"
        return self._last.fault if self._results_s[-1] - self._seeing_s > _BLIND_S else None

    def _keep_searching(self, detector: Detector, recorder: Recorder, stop: threading.Event) -> None:
        def search(frame: Frame) -> Search:
            tags = self._navigation.tags_at(frame.time_s, frame.size_wh)
            return detector.search(frame.rgb, self._locator.extra_person_px(tags, frame.size_wh))

        busy: deque[tuple[Arrival, Future[Search]]] = deque()
        with ThreadPoolExecutor(_AT_ONCE) as pool:
            while busy or not stop.is_set():
                has_ended = self._camera.has_ended
                # A frame is taken only when a thread is free for it, so none ever waits its turn.
                arrival = None if stop.is_set() else self._camera.take(timeout_s=0.005 if busy else 0.1)
                for gap in self._camera.take_gaps():
                    self._note_gap(recorder, gap)
                if arrival is not None:
                    busy.append((arrival, pool.submit(search, arrival.frame)))
                if not busy and has_ended:
                    return
                if not busy:
                    self._note_open_gap(recorder)
                elif len(busy) == _AT_ONCE or busy[0][1].done() or has_ended or stop.is_set():
                    arrival, future = busy.popleft()
                    self._report(arrival, future.result(), detector.min_score, recorder)

    def _report(self, arrival: Arrival, search: Search, min_score: float, recorder: Recorder) -> None:
        frame, before = arrival.frame, self._last_frame
        motion = None
        if before is not None and before.size_wh == frame.size_wh:
            motion = ground_motion(before.thumbnail, frame.thumbnail, frame.size_wh)
        if (
            before is not None
            and frame.time_s - before.time_s > _BEHIND_S
            and not _overlaps(motion, frame.size_wh)
        ):
            self._conclude(recorder)
            if self._noted_gap is None or self._noted_gap.end_s <= before.time_s:
                self._note_gap(
                    recorder, Gap(before.time_s, frame.time_s, "the search fell behind the aircraft")
                )
        # Reports from after the frame have come in by now, so its pose can be interpolated.
        searched = self._log.add(frame, motion, search, self._navigation.tags_at(frame.time_s, frame.size_wh))
        self._book.note(searched.record, searched.tracked)
        self._alert(recorder, frame.time_s)

        now_s, record = time.monotonic(), searched.record
        record.dropped, record.age_ms = arrival.dropped, round(1000 * (now_s - arrival.monotonic_s))
        recorder.add(searched, frame.rgb if searched.to_picture else None)
        self._results_s.append(now_s)
        self._last, self._last_frame = searched, frame
        self.searched, self.dropped = self.searched + 1, self.dropped + arrival.dropped
        if searched.fault is None or searched.fault.startswith("blurred"):
            self._seeing_s = now_s
        if self._video:
            marks = [
                (sighting.box, f"#{number}" if number else "")
                for track, sighting in searched.tracked.items()
                if (number := self._book.number_of(track)) or sighting.score >= min_score
            ]
            self._video.add(frame.time_s, frame.rgb, marks, record.reason or "")

    def _note_open_gap(self, recorder: Recorder) -> None:
        """A gap is written while it lasts too, since the power may go before the signal returns."""
        ongoing = self._camera.open_gap()
        if ongoing and not self._is_noted(ongoing):
            self._note_gap(recorder, ongoing, has_ended=False)
            self._conclude(recorder)
            if self._video:
                self._video.add_gap(ongoing.end_s, ongoing.reason)

    def _note_gap(self, recorder: Recorder, gap: Gap, has_ended: bool = True) -> None:
        self.gaps += not self._is_noted(gap)
        self._noted_gap = gap
        recorder.add(self._log.gap_record(gap, has_ended))

    def _is_noted(self, gap: Gap) -> bool:
        return self._noted_gap is not None and self._noted_gap.start_s == gap.start_s

    def _finish(self, recorder: Recorder, is_early: bool) -> None:
        self._conclude(recorder)
        for gap in self._camera.take_gaps():
            self._note_gap(recorder, gap)
        last_s = self._last_frame.time_s if self._last_frame else 0.0
        if ongoing := self._camera.open_gap():
            self._note_gap(recorder, ongoing)
        elif is_early and self._camera.video:
            self._note_gap(
                recorder, Gap(last_s, self._camera.video.duration_s, "stopped before the file's end")
            )
        elif is_early and (self._idle != "stopped" or not self.searched):
            self._note_gap(recorder, Gap(last_s, self._camera.now_s, f"{self._idle} before the next picture"))

    def _conclude(self, recorder: Recorder) -> None:
        self._log.tracker.conclude()
        self._alert(recorder, None)

    def _alert(self, recorder: Recorder, time_s: float | None) -> None:
        news = self._book.news(self._log.tracker.tracks, time_s)
        self._announce(news)
        for alert in news:
            recorder.add(alert)

    def _announce(self, alerts: list[Alert]) -> None:
        self.alerts, self.weaker_finds = self._book.count, self._book.weaker_finds
        for alert in alerts:
            for listener in self._listeners:
                listener(alert)


def _overlaps(motion: np.ndarray | None, size_wh: tuple[int, int]) -> bool:
    centre_xy = np.divide(size_wh, 2)
    return motion is not None and bool(np.all(np.abs(move_points(motion, centre_xy) - centre_xy) < size_wh))
