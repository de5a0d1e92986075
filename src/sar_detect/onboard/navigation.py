"""Ties the clock of a source of telemetry to that of the video."""

from __future__ import annotations

from dataclasses import dataclass
from datetime import datetime, timedelta, timezone
from pathlib import Path

from sar_detect.errors import UsageError
from sar_detect.sources.capture import redact
from sar_detect.sources.channel import Channel, is_channel
from sar_detect.sources.live import Camera
from sar_detect.sources.mavlink import MavlinkLink, read_tlog
from sar_detect.sources.mavlink_reports import ANY, Wanted
from sar_detect.sources.subtitles import read_subtitles
from sar_detect.sources.tags import Tags
from sar_detect.sources.telemetry import Angles, Telemetry

_SAME_LENGTH_S = 2.0


@dataclass(frozen=True)
class Navigation:
    """`start_s` is the telemetry's time when the video starts; None for live telemetry."""

    camera: Camera
    telemetry: Telemetry | None = None
    start_s: float | None = None
    delay_s: float = 0.0  # from the lens to this program
    mount: Angles | None = None
    autopilot: MavlinkLink | None = None  # that brings live telemetry, once it is entered

    @classmethod
    def of(
        cls,
        source: str,
        telemetry: str | None = None,
        offset_s: float | None = None,
        delay_s: float = 0.0,
        mount: Angles | None = None,
        wanted: Wanted = ANY,
    ) -> Navigation:
        """From what `stream` takes as SOURCE, and its options for telemetry."""
        camera = Camera(source)
        if telemetry and is_channel(telemetry) and not Path(telemetry).is_file():
            autopilot = MavlinkLink(telemetry, requests_rates=True, wanted=wanted)
            return cls(camera, autopilot.telemetry, None, delay_s, mount, autopilot)
        if telemetry:
            return cls(camera, *read_log(telemetry, camera, offset_s, wanted), delay_s, mount)
        return cls(camera, camera.read_telemetry(), offset_s or 0.0, delay_s, mount)

    @property
    def channel(self) -> Channel | None:
        return self.autopilot.channel if self.autopilot else None

    @property
    def has_telemetry(self) -> bool:
        """A live stream has its own only once KLV has come."""
        if self.telemetry is self.camera.klv:
            return bool(self.camera.klv.fixes.times_s)
        return self.telemetry is not None

    def tags_at(self, time_s: float, size_wh: tuple[int, int]) -> Tags:
        """For the frame that arrived at `time_s` by the camera's clock."""
        time_s -= self.delay_s
        start_s = self.camera.started_monotonic_s if self.start_s is None else self.start_s
        telemetry = self.autopilot.telemetry if self.autopilot else self.telemetry
        tags = telemetry.tags_at(start_s + time_s, size_wh, self.mount) if telemetry else Tags()
        if self.camera.video:
            return tags
        return tags._replace(
            taken_at=datetime.now(timezone.utc) - timedelta(seconds=self.camera.now_s - time_s)
        )


def read_log(
    name: str | Path, camera: Camera, offset_s: float | None, wanted: Wanted = ANY
) -> tuple[Telemetry, float]:
    """A .srt or .tlog, and its time when the video starts, `offset_s` into it if given."""
    path = Path(name)
    if not path.is_file():
        raise UsageError(
            f"{redact(str(name))}: no such file. MAVLink is udpin:HOST:PORT, tcp:HOST:PORT or DEVICE,BAUD"
        )
    video = camera.video
    if path.suffix.lower() == ".srt":
        telemetry, first_s = read_subtitles(path), 0.0
        if video and offset_s is None:
            return telemetry, first_s
    else:
        telemetry, first_s, last_s = read_tlog(path, wanted)
        if video and offset_s is None:
            if abs(last_s - first_s - video.duration_s) < _SAME_LENGTH_S:
                return telemetry, first_s
            if video.created_unix_s and first_s <= video.created_unix_s <= last_s:
                return telemetry, video.created_unix_s
    if offset_s is None:  # a guess would put people in the wrong place
        raise UsageError(
            f"nothing tells how far into {path} the video starts; give --telemetry-offset SECONDS"
        )
    return telemetry, first_s + offset_s
