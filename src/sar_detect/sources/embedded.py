"""Telemetry that travels with the video: DJI's subtitles, and MISB KLV."""

from __future__ import annotations

import logging
from contextlib import suppress
from pathlib import Path
from typing import Any

import av

from sar_detect.sources.frames import LONGEST_PAUSE_S, video_stream
from sar_detect.sources.klv import KlvReader
from sar_detect.sources.subtitles import telemetry_beside, telemetry_in
from sar_detect.sources.tags import Tags
from sar_detect.sources.telemetry import STALE_S, Angles, Series, Telemetry

_MOST_APART_S = 5.0  # between KLV and the video beside it; further off, it has a clock of its own
_HELD_FRAMES = 2  # by FFmpeg's demuxer, which lets KLV overtake them
_MEMORY_S = 120.0
_ROUNDING_S = 0.001  # of frames' times in records


def telemetry_of(video: Path) -> Telemetry | None:
    """From the subtitles beside the file, or else from inside it. Times are those of the video."""
    beside = telemetry_beside(video)
    if beside and beside.fixes.times_s:
        return beside
    # Whoever reads the pictures reports a file that cannot be opened.
    path = str(video.absolute())
    with suppress(av.FFmpegError, ValueError), av.open(path, metadata_errors="replace") as container:
        return _telemetry_inside(container, video.name) or beside
    return beside


def klv_streams(container: Any) -> list[Any]:
    return [stream for stream in container.streams.data if stream.name == "klv"]


def _telemetry_inside(container: Any, name: str) -> Telemetry | None:
    stream: Any = video_stream(container)
    start_s = float((stream.start_time or 0) * stream.time_base)
    if klv := klv_streams(container):
        track = KlvTrack(Telemetry("sea-level"), start_s, 1 / float(stream.average_rate or 30))
        with suppress(av.FFmpegError):  # what came before the damage stands
            for packet in container.demux(stream, *klv):
                track.add(packet)
        if track.telemetry.fixes.times_s:
            return track.telemetry
        logging.getLogger(__name__).warning("the metadata in %s holds no MISB ST 0601 position", name)
    if not container.streams.subtitles:
        return None
    for other in container.streams:
        if other.type != "subtitle" and hasattr(other, "discard"):  # or all of the file is read; not PyAV 12
            other.discard = type(other.discard).all
    entries = []
    with suppress(av.FFmpegError):
        for packet in container.demux(*container.streams.subtitles):
            if packet.pts is not None:
                text = bytes(packet).decode(errors="replace")
                entries.append((float(packet.pts * packet.time_base) - start_s, f"{text}\n"))
    telemetry = telemetry_in(entries)
    return telemetry if telemetry.fixes.times_s else None


class KlvTrack:
    """Give it the packets of a video and its KLV, as they come. Its times only rise, as those of `Video` do.

    Where the video's clock starts again, it goes on `restart_s` after the last frame.
    """

    def __init__(self, telemetry: Telemetry, origin_s: float, restart_s: float) -> None:
        self.telemetry, self.origin_s = telemetry, origin_s
        self._restart_s, self._video_s, self._frame_s = restart_s, 0.0, 0.0
        self._reader = KlvReader(telemetry)

    def add(self, packet: av.Packet) -> None:
        stamp_s = None if packet.pts is None or not packet.time_base else float(packet.pts * packet.time_base)
        if packet.stream.type != "video":
            time_s = self._video_s + _HELD_FRAMES * self._frame_s
            if stamp_s is not None and abs(stamp_s - self.origin_s - time_s) < _MOST_APART_S:
                time_s = stamp_s - self.origin_s
            self._reader.add(time_s, bytes(packet))
        elif stamp_s is not None and packet.time_base:
            if stamp_s - self.origin_s < self._video_s - LONGEST_PAUSE_S:
                self.origin_s = stamp_s - self._video_s - self._restart_s
            self._frame_s = min(float((packet.duration or 0) * packet.time_base), LONGEST_PAUSE_S)
            self._video_s = max(self._video_s, stamp_s - self.origin_s)


class LiveKlv(Telemetry):
    """Is asked by the time at which a frame arrived, and answers for the time stamped on it.

    So a link that stalls or falls behind misplaces nobody.
    """

    def __init__(self) -> None:
        super().__init__("sea-level", _MEMORY_S)
        self.track = KlvTrack(self, 0.0, 3 * STALE_S)  # nothing is interpolated across a restart
        self._leads_s: Series[float] = Series(_MEMORY_S)

    def note_frame(self, arrival_s: float, stamp_s: float) -> None:
        self._leads_s.add(arrival_s - _ROUNDING_S, stamp_s - self.track.origin_s - arrival_s)

    def tags_at(self, time_s: float, size_wh: tuple[int, int], mount: Angles | None = None) -> Tags:
        lead_s = self._leads_s.latest(time_s)
        return Tags() if lead_s is None else super().tags_at(time_s + lead_s, size_wh, mount)
