"""Recorded video: its frames, the stretches that are lost, and which frames show all the ground."""

from __future__ import annotations

from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import Any, Iterable, Iterator

import av
import numpy as np

from sar_detect.errors import SarError
from sar_detect.sources.frames import LONGEST_PAUSE_S, Decoder, Frame, explain, video_stream
from sar_detect.sources.motion import ground_motion, move_points

_TICK_S = 0.001
_KEY_FRAMES_S = 3.0  # the most that cameras usually leave between two
_REORDER_FRAMES = 4  # pictures shown before a damaged one may be built from it

_MOST_SHIFT = 1 / 3  # of the frame, so that ground crossing it is searched three times
_MOST_INTERVAL_S = 1.0  # people move even when the camera does not
_RIM = 0.025  # of the frame; ground that never comes further in than this may go unsearched
_OUTLINE = np.array(
    [(x, y) for x in (0, 0.25, 0.5, 0.75, 1) for y in (0, 0.25, 0.5, 0.75, 1) if {x, y} & {0, 1}]
)


class VideoError(SarError):
    def __init__(self, path: Path, reason: str) -> None:
        super().__init__(f"{path}: {reason}")
        self.reason = reason


@dataclass(frozen=True)
class Gap:
    """A stretch of video that cannot be trusted to show anybody."""

    start_s: float
    end_s: float
    reason: str


class Video:
    """An open video file. `read` gives its frames once, and adds to `gaps` as it finds them."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.gaps: list[Gap] = []
        try:
            # An absolute path, so that a colon in a name is not taken for a protocol.
            self._container = av.open(str(path.absolute()), metadata_errors="replace")
        except av.FFmpegError as error:
            cause = "it is not a video, or its recording was cut off" if isinstance(error, ValueError) else ""
            raise VideoError(path, cause or f"it cannot be read ({explain(error)})") from None
        try:
            self._stream: Any = video_stream(self._container)
        except ValueError as error:
            self._container.close()
            raise VideoError(path, str(error)) from None
        self.stored_wh = self._stream.codec_context.width, self._stream.codec_context.height
        self.frame_s = 1 / float(self._stream.average_rate or self._stream.guessed_rate or 30)
        self.duration_s = _stated_duration_s(self._stream)

    def __enter__(self) -> Video:
        return self

    def __exit__(self, *_: object) -> None:
        self._container.close()

    @property
    def created_unix_s(self) -> float | None:
        try:
            return datetime.fromisoformat(
                self._container.metadata["creation_time"].replace("Z", "+00:00")
            ).timestamp()
        except (KeyError, ValueError):
            return None

    def read(self) -> Iterator[Frame]:
        decoder = Decoder(self._stream, frame_threads=True)
        end_s = 0.0  # of the frame before
        damaged_from_s: float | None = None
        for frame in self._timed(self._decode(decoder)):
            if frame.damaged and damaged_from_s is None:
                damaged_from_s = max(end_s - _REORDER_FRAMES * self.frame_s, 0)
            elif damaged_from_s is not None and not frame.damaged:
                self.gaps.append(Gap(damaged_from_s, frame.time_s, "the video is damaged"))
                damaged_from_s = None
            elif damaged_from_s is None and frame.time_s - end_s > LONGEST_PAUSE_S:
                self.gaps.append(Gap(end_s, frame.time_s, "frames are missing"))
            end_s = frame.time_s + self.frame_s
            yield frame
        if not end_s:
            raise VideoError(self.path, "none of its frames can be decoded")
        ends_early = end_s < self.duration_s - LONGEST_PAUSE_S
        if decoder.is_damaged or ends_early:
            start_s = end_s - self.frame_s if damaged_from_s is None else damaged_from_s
            reason = "the file ends early" if ends_early else "the video is damaged"
            self.gaps.append(Gap(start_s, max(end_s, self.duration_s), reason))

    def read_near(self, time_s: float) -> Iterator[Frame]:
        """Frames from a key frame shortly before `time_s`. Their numbers mean nothing."""
        is_indexed = "mpeg" not in self._container.format.name  # a transport stream seeks to any frame
        start_s = max(time_s - (0 if is_indexed else _KEY_FRAMES_S), 0)
        try:
            if start_s:
                pts = (self._stream.start_time or 0) + int(start_s / self._stream.time_base)
                self._container.seek(pts, stream=self._stream)
        except av.FFmpegError:
            return iter(())
        return self._timed(self._decode(Decoder(self._stream, frame_threads=True)))

    def _decode(self, decoder: Decoder) -> Iterator[Frame]:
        try:
            for packet in self._container.demux(self._stream):
                yield from decoder.decode(packet)
        except av.FFmpegError:
            decoder.note_loss(None)

    def _timed(self, frames: Iterator[Frame]) -> Iterator[Frame]:
        """Numbers and times count lost frames too, and only ever rise."""
        time_base = float(self._stream.time_base)
        number, time_s, origin_s = -1, -self.frame_s, (self._stream.start_time or 0) * time_base
        for frame in frames:
            step_s = self.frame_s
            if frame.picture.pts is not None:  # raw streams have no clock
                stamp_s = frame.picture.pts * time_base
                if stamp_s - origin_s < time_s - LONGEST_PAUSE_S:  # that of joined recordings restarts
                    origin_s = stamp_s - time_s - step_s
                step_s = max(stamp_s - origin_s - time_s, _TICK_S)
            number, time_s = number + max(1, round(step_s / self.frame_s)), time_s + step_s
            frame.number, frame.time_s = number, max(time_s, 0)
            yield frame


def read_frame(path: Path, time_s: float) -> np.ndarray:
    """The RGB picture of the frame that `Video.read` gives this time."""
    for may_seek in (True, False):  # raw streams and joined recordings can only be read from the start
        with Video(path) as video:
            for frame in video.read_near(time_s) if may_seek else video.read():
                if abs(frame.time_s - time_s) < video.frame_s / 4 and not (may_seek and frame.damaged):
                    return frame.rgb
                if frame.time_s > time_s:
                    break
    raise VideoError(path, f"it has no frame at {time_s:g} s")


def _stated_duration_s(stream: Any) -> float:
    if stream.duration:
        return float(stream.duration * stream.time_base)
    return (stream.container.duration or 0) / av.time_base


def sample_frames(frames: Iterable[Frame]) -> Iterator[tuple[Frame, np.ndarray | None]]:
    """The frames to search, each with the ground's motion since the one before (None where unknown).

    A frame is passed over only if all the ground in it shows in the chosen frames on either side. Where the
    motion cannot be measured, nothing proves that, and every frame is chosen.
    """
    stretch: _Stretch | None = None
    for frame in frames:
        step = None
        if stretch is not None:
            last = stretch.last
            if (frame.size_wh, frame.damaged) == (last.size_wh, last.damaged):
                step = ground_motion(last.thumbnail, frame.thumbnail, frame.size_wh)
            if last is not stretch.first and (step is None or not stretch.can_reach(frame, step)):
                yield last, stretch.motion
                stretch = _Stretch(last)
        if stretch is None or step is None:
            yield frame, None
            stretch = _Stretch(frame)
        else:
            stretch.extend(frame, step)
    if stretch is not None and stretch.last is not stretch.first:
        yield stretch.last, stretch.motion


class _Stretch:
    """A run of frames whose ground all shows in the first or the last."""

    def __init__(self, first: Frame) -> None:
        self.first = self.last = first
        self.motion = np.eye(3)  # from the first to the last
        self._size_wh = np.array(first.size_wh)
        self._outline_xy = (_RIM + _OUTLINE * (1 - 2 * _RIM)) * self._size_wh
        self._owed_xy = np.empty((0, 2))  # in the last: ground that the first does not show

    def can_reach(self, frame: Frame, step: np.ndarray) -> bool:
        shifts_xy = move_points(step @ self.motion, self._outline_xy) - self._outline_xy
        return bool(
            frame.frozen == self.last.frozen  # a frozen frame cannot scan the ground of those before it
            and frame.time_s - self.first.time_s < _MOST_INTERVAL_S + 1e-3
            and np.all(np.abs(shifts_xy) < _MOST_SHIFT * self._size_wh)
            and self._is_inside(move_points(step, self._owed_xy)).all()
        )

    def extend(self, frame: Frame, step: np.ndarray) -> None:
        self.last, self.motion = frame, step @ self.motion
        is_new = ~self._is_inside(move_points(np.linalg.inv(self.motion), self._outline_xy))
        self._owed_xy = np.concatenate([move_points(step, self._owed_xy), self._outline_xy[is_new]])

    def _is_inside(self, xy: np.ndarray) -> np.ndarray:
        return np.all((xy >= 0) & (xy <= self._size_wh), axis=1)
