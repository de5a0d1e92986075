"""A live camera: always the newest frame, a count of those passed over, and every gap in the signal."""

from __future__ import annotations

import math
import statistics
import threading
import time
from collections import deque
from contextlib import closing, suppress
from dataclasses import dataclass
from pathlib import Path
from queue import SimpleQueue
from typing import Any

import av

from sar_detect.sources.background import Background
from sar_detect.sources.capture import Source, check_source, redact
from sar_detect.sources.embedded import LiveKlv, telemetry_of
from sar_detect.sources.feeds import Feed, is_video
from sar_detect.sources.frames import Decoder, Frame, explain
from sar_detect.sources.freeze import FreezeWatch
from sar_detect.sources.telemetry import Telemetry
from sar_detect.sources.video import Gap, Video, VideoError

_FIRST_RETRY_S, _LONGEST_RETRY_S = 0.1, 1.0
_HUNG_S = 60.0  # with neither a packet nor a new attempt to connect; every time-out is far shorter
_START_S = 5.0  # the wait for the first frame that is not yet a gap
_PAUSE_S, _PAUSE_FRAMES, _LONGEST_PAUSE_S = 0.5, 3, 5.0  # a longer wait for a new picture is a gap
# Of the decoder, before it skips to a key frame that is here, or to one that is still to come.
_LAG_S, _MOST_LAG_S = 0.25, 1.0
_SILENT, _UNDECODABLE = "no signal", "the signal cannot be decoded"


@dataclass(frozen=True)
class Arrival:
    frame: Frame
    monotonic_s: float  # when its data came in
    dropped: int  # frames passed over since the one taken before


class Camera(Background):
    """Reads `source` on threads of its own, and reconnects for ever. A file plays once, at its own pace.

    Times are seconds since the camera was entered; for a file, that is the time in the file.
    """

    def __init__(self, source: str) -> None:
        super().__init__("camera", patience_s=1)  # a dead source holds the thread until a timeout
        self._source = source
        self.video = Video(Path(source)) if _is_file(source) else None
        if self.video is None:
            check_source(source)
        self.name = source if self.video else redact(source)
        self.klv = LiveKlv()  # stays empty unless a live stream carries some
        self.has_ended = False
        self.started_monotonic_s = time.monotonic()
        self._changed = threading.Condition()
        self._newest: tuple[Frame, float] | None = None
        self.freeze = FreezeWatch()  # replace it, before entering, with one that has the telemetry
        self._received = self._dropped = 0
        self._undecoded = 0  # packets since the last frame
        self._received_s = self._packet_s = -_LONGEST_PAUSE_S
        self._turn_s = math.inf  # when the thread last came round
        self._intervals_s: deque[float] = deque(maxlen=9)
        self._failure: str | None = None
        self._cause: str | None = None  # of the gap that is open; its end looks different from its start
        self._closed_gaps: list[Gap] = []

    def __enter__(self) -> Camera:
        self.started_monotonic_s = time.monotonic()
        return super().__enter__()

    @property
    def now_s(self) -> float:
        return time.monotonic() - self.started_monotonic_s

    @property
    def breakdown(self) -> str | None:
        return "the camera hangs" if self.now_s - self._turn_s > _HUNG_S else super().breakdown

    def read_telemetry(self) -> Telemetry | None:
        """That which comes with the video, on the camera's clock."""
        return telemetry_of(self.video.path) if self.video else self.klv

    def take(self, timeout_s: float) -> Arrival | None:
        """The newest frame not yet taken."""
        with self._changed:
            self._changed.wait_for(lambda: self._newest or self.has_ended, timeout_s)
            if self._newest is None:
                return None
            arrival = Arrival(*self._newest, self._dropped)
            self._newest, self._dropped = None, 0
            return arrival

    def take_gaps(self) -> list[Gap]:
        """Those that have ended since the last call."""
        with self._changed:
            gaps, self._closed_gaps = self._closed_gaps, []
            return self.freeze.take_gaps(self.has_ended) + gaps

    def open_gaps(self) -> list[Gap]:
        """The gaps so far, if there is no fresh picture now. A frozen picture may lose its signal too."""
        with self._changed:
            # A file that plays late has lost nothing.
            silence = self._gap_until(self._received_s if self.video else self.now_s)
            return [gap for gap in (silence, self.freeze.gap) if gap]

    def open_gap(self) -> Gap | None:
        return next(iter(self.open_gaps()), None)

    def _gap_until(self, now_s: float) -> Gap | None:
        pause_s = min(
            _PAUSE_S + _PAUSE_FRAMES * statistics.median(self._intervals_s or [1.0]), _LONGEST_PAUSE_S
        )
        start_s, patience_s = (self._received_s, pause_s) if self._received_s >= 0 else (0.0, _START_S)
        if self._failure is None and now_s - start_s <= patience_s:
            return None
        reason = self._failure or self._symptom(now_s, pause_s / 2)
        if self._cause is None or (self._cause == _SILENT and self._failure):
            self._cause = reason
        return Gap(start_s, now_s, reason)

    def _symptom(self, now_s: float, recent_s: float) -> str:
        has_data = now_s - self._packet_s <= recent_s and self._undecoded > _PAUSE_FRAMES
        return _UNDECODABLE if has_data else _SILENT

    def _offer(self, frame: Frame, arrival_monotonic_s: float) -> None:
        with self._changed:
            self.freeze.mark(frame)
            self._gap_until(frame.time_s)
            if self._cause is not None:  # also one that opened only because this frame was decoded late
                self._closed_gaps.append(Gap(max(self._received_s, 0), frame.time_s, self._cause))
            self._dropped += self._newest is not None
            self._newest, self._cause = (frame, arrival_monotonic_s), None
            self._changed.notify()
            if self._received_s >= 0:
                self._intervals_s.append(frame.time_s - self._received_s)
            self._undecoded = 0
            self._received, self._received_s, self._failure = self._received + 1, frame.time_s, None

    def _work(self) -> None:
        if self.video:
            self._play(self.video)
        else:
            with closing(Source(self._source)) as source:
                self._reconnect(source)

    def _play(self, video: Video) -> None:
        try:
            with video:
                for frame in video.read():
                    self._close_gaps_of(video)
                    if self._stop.wait(frame.time_s - self.now_s):
                        return
                    self._offer(frame, time.monotonic())
        except Exception as error:
            reason = error.reason if isinstance(error, VideoError) else f"playing failed ({explain(error)})"
            video.gaps.append(Gap(max(self._received_s, 0), video.duration_s, reason))
        with self._changed:
            self._close_gaps_of(video)
            self.has_ended = True
            self._changed.notify()

    def _close_gaps_of(self, video: Video) -> None:
        """As they are found, since the search may be stopped before the file ends."""
        with self._changed:
            self._closed_gaps += video.gaps
            video.gaps.clear()

    def _reconnect(self, source: Source) -> None:
        retry_s = _FIRST_RETRY_S
        while not self._stop.is_set():
            received = self._received
            started_s = self._turn_s = self.now_s
            try:
                with source.open() as feed:
                    self._receive(feed)
                cause = "the source ended"
            except av.error.ExitError:
                cause = "timed out"
            except Exception as error:  # whatever a damaged stream provokes, trying again is the cure
                cause = explain(error)
            with self._changed:
                self._failure = f"{_SILENT} ({cause})"
            retry_s = _FIRST_RETRY_S if self._received > received else min(2 * retry_s, _LONGEST_RETRY_S)
            # A sender may begin at any moment, so only an attempt that failed at once is followed by a pause.
            self._stop.wait(_FIRST_RETRY_S + started_s - self.now_s if source.waits_for_sender else retry_s)

    def _receive(self, feed: Feed) -> None:
        """Reading never waits for decoding, so that no backlog can hide in a socket's buffer.

        Decoding stays on this thread: a new one for each connection would leave its frames' memory behind.
        """
        packets: SimpleQueue[tuple[av.Packet, float] | None] = SimpleQueue()
        key_frames_s = deque([-1.0], maxlen=1)
        failures: list[Exception] = []
        decoded = threading.Event()

        def read() -> None:
            try:
                for packet in feed.packets:
                    if self._stop.is_set() or decoded.is_set():
                        return
                    if feed.has_klv:
                        self.klv.track.add(packet)
                    if not is_video(packet):
                        continue
                    self._packet_s, self._undecoded = self.now_s, self._undecoded + 1
                    if packet.is_keyframe:
                        key_frames_s.append(self._packet_s)
                    packets.put((packet, self._packet_s))
            except Exception as error:
                failures.append(error)
            finally:
                packets.put(None)

        reading = threading.Thread(target=read, daemon=True)
        reading.start()
        try:
            self._decode(feed.stream, packets, key_frames_s)
        finally:
            decoded.set()
            reading.join()
        if failures:
            raise failures.pop()

    def _decode(self, stream: Any, packets: SimpleQueue[Any], key_frames_s: deque[float]) -> None:
        decoder = Decoder(stream, frame_threads=False)
        is_skipping, behind_since_s = False, -math.inf
        for packet, arrival_s in iter(packets.get, None):
            self._turn_s = self.now_s
            most_lag_s = _LAG_S if key_frames_s[0] > arrival_s else _MOST_LAG_S
            is_skipping = self.now_s - arrival_s > most_lag_s or (is_skipping and key_frames_s[0] > arrival_s)
            if is_skipping:
                decoder.note_loss(None)
                self._pass_over()
                continue
            for frame in decoder.decode(packet):
                frame.number, frame.time_s = self._received, arrival_s
                # With newer data waiting, the search is better off idle: the decoder then gets its cores. And
                # a stalled link ends in a burst of old frames, which would get the aircraft's present place.
                behind_since_s = min(behind_since_s, self.now_s)
                if packets.empty() or self.now_s - behind_since_s > _LAG_S:
                    behind_since_s = math.inf
                    if frame.picture.pts is not None and packet.time_base:
                        self.klv.note_frame(arrival_s, float(frame.picture.pts * packet.time_base))
                    self._offer(frame, self.started_monotonic_s + arrival_s)
                else:
                    self._pass_over()

    def _pass_over(self) -> None:
        with self._changed:
            self._received, self._dropped = self._received + 1, self._dropped + 1


def _is_file(source: str) -> bool:
    with suppress(OSError):  # a pipeline may be too long for a name
        return Path(source).is_file()
    return False
