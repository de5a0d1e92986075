"""The annotated video as a stream for a ground station, with the latest alerts' pictures beside it.

QGroundControl and Mission Planner open no picture that comes over MAVLink, but both play video.
"""

from __future__ import annotations

import math
import re
import textwrap
import time
from contextlib import suppress
from fractions import Fraction
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import av
import cv2
import numpy as np

from sar_detect.errors import SarError, UsageError
from sar_detect.onboard.alerts import Health
from sar_detect.onboard.annotation import add_h264, put_text, video_frame
from sar_detect.onboard.destinations import alert_text, alert_words, health_text
from sar_detect.onboard.outbox import Destination
from sar_detect.sources.background import Background
from sar_detect.sources.capture import redact
from sar_detect.sources.channel import Channel
from sar_detect.sources.photos import decode_photo
from sar_detect.store.pictures import kept_picture
from sar_detect.store.records import Alert

_FPS = 15
_SIZE_WH, _TILE_PX, _PICTURE_PX, _TEXT_PX = (1280, 720), 240, 232, 72
_TILES = _SIZE_WH[1] // _TILE_PX
_VIEW_WH = (_SIZE_WH[0] - _TILE_PX, _SIZE_WH[1] - _TEXT_PX)
# By scheme: FFmpeg's format, the size of a datagram, and the format's options. RTCP would go to the next
# port, where Mission Planner expects H.265.
_FORMS = {
    "rtp": ("rtp", 1200, {"rtpflags": "skip_rtcp"}),
    "udp": ("mpegts", 7 * 188, {"flush_packets": "1", "omit_video_pes_length": "0"}),
}
_ADDRESS = re.compile(r"(rtp|udp)://@?([\w.-]+):(\d{1,5})/?")
_LOCAL = re.compile(r"localhost|127\..*")
_STALE_S = 2.0  # for a frame, once the search has trouble
_FAILURE_S = 1.5  # a link that is refused opens again at once, and must not seem up meanwhile


class _Newest:
    """A screen that holds one frame."""

    is_wanted, failure = True, None
    shown_s = -math.inf
    rgb: np.ndarray | None = None

    def show(self, time_s: float, rgb: np.ndarray) -> None:
        self.shown_s, self.rgb = time.monotonic(), rgb


class GroundVideo(Destination, Background):
    """Sends at a steady rate, so that a station which joins late, or in a gap, is told what is going on.

    Its `screen` takes the frames. As a destination it takes the alerts and heartbeats that it shows.
    """

    name, turn_s = "video", 0.1

    def __init__(self, url: str, kbps: float, folder: Path | None, source: str = "") -> None:
        """Pictures are shown from `folder`, if it is given. The stream may not feed the search's `source`."""
        super().__init__("video link", patience_s=1)
        scheme, host, port = _checked(url, source)
        self._channel = Channel(f"udpout:{host}:{port}", "udpout")
        self._form, self._kbps, self._folder = _FORMS[scheme], kbps, folder
        self._health = Health("starting")
        self._alerts: list[Alert] = []  # the newest first
        self._tiles: dict[str | None, np.ndarray] = {}
        self._failure: tuple[float, str | None] = (time.monotonic(), self._channel.failure)
        self.screen = _Newest()

    def __enter__(self) -> GroundVideo:
        self._channel.__enter__()
        return super().__enter__()

    def __exit__(self, *_: object) -> None:
        super().__exit__()
        self._channel.__exit__()

    @property
    def failure(self) -> str | None:
        time_s, reason = self._failure
        return self._channel.failure or (reason if time.monotonic() - time_s < _FAILURE_S else None)

    def send_alert(self, alert: Alert, is_repeat: bool) -> None:
        alerts = {each.number: each for each in (*self._alerts[::-1], alert)}
        self._alerts = list(alerts.values())[::-1]

    def send_heartbeat(self, health: Health) -> None:
        self._health = health

    def _write(self, datagram: bytes) -> None:
        """For FFmpeg. Its own UDP would take packets from anyone, and never says that nobody listens."""
        try:
            self._channel.send(datagram)
        except OSError:
            self._failure = time.monotonic(), self._channel.failure

    def _work(self) -> None:
        form, datagram_bytes, options = self._form
        rate = {"maxrate": f"{self._kbps:.0f}k", "bufsize": f"{self._kbps / 2:.0f}k"}
        file: Any = SimpleNamespace(write=self._write)
        with av.open(file, "w", form, container_options=options, buffer_size=datagram_bytes) as container:
            stream = add_h264(container, _SIZE_WH, Fraction(1, _FPS), g=str(_FPS), **rate)
            start_s, number, last_frames = time.monotonic(), -1, 2  # a player shows one when the next begins
            while last_frames:
                number = max(number + 1, int((time.monotonic() - start_s) * _FPS))
                last_frames -= self._stop.wait(start_s + number / _FPS - time.monotonic())
                frame = video_frame(self._compose())
                frame.pts = number
                container.mux(stream.encode(frame))

    def _compose(self) -> np.ndarray:
        canvas = np.zeros((*_SIZE_WH[::-1], 3), np.uint8)
        health, rgb, age_s = self._health, self.screen.rgb, time.monotonic() - self.screen.shown_s
        if rgb is None or self._stop.is_set() or (health.trouble and age_s > _STALE_S):
            put_text(canvas, "NOT SEARCHING", (290, 340), 2.0)
        else:
            scale = min(_VIEW_WH[0] / rgb.shape[1], _VIEW_WH[1] / rgb.shape[0])
            width, height = (max(int(side * scale), 1) for side in rgb.shape[1::-1])
            left, top = (_VIEW_WH[0] - width) // 2, (_VIEW_WH[1] - height) // 2
            canvas[top : top + height, left : left + width] = cv2.resize(rgb, (width, height))
        # A clue never pushes out a person.
        alerts = sorted(self._alerts, key=lambda alert: alert.finder == "colour")[:_TILES]
        lines = [health_text(health), *(f"{alert_words(a)[0]} {alert_text(a)}" for a in alerts[:1])]
        for row, line in enumerate(lines):
            put_text(
                canvas, textwrap.shorten(line, 80, placeholder=""), (12, _VIEW_WH[1] + 26 + 32 * row), 0.7
            )
        self._tiles = {a.picture: tile for a in alerts if (tile := self._tile(a.picture)) is not None}
        for row, alert in enumerate(alerts):
            left, top = _SIZE_WH[0] - _PICTURE_PX, row * _TILE_PX
            canvas[top : top + _PICTURE_PX, left:] = self._tiles.get(alert.picture, 40)
            put_text(canvas, f"#{alert.number} {alert_words(alert)[0]}", (left + 2, top + 20))
        return canvas

    def _tile(self, name: str | None) -> np.ndarray | None:
        if name in self._tiles:
            return self._tiles[name]
        with suppress(OSError, SarError):
            if jpeg := self._folder and kept_picture(self._folder, name):
                return cv2.resize(
                    decode_photo(jpeg, str(name)), (_PICTURE_PX,) * 2, interpolation=cv2.INTER_AREA
                )
        return None


def _checked(url: str, source: str) -> tuple[str, str, int]:
    address = _ADDRESS.fullmatch(url)
    if not address or not 0 < int(address[3]) < 2**16 or address[2] == "0.0.0.0":
        raise UsageError(
            f"--video-out {redact(url)}: give the ground station's own address, as rtp://HOST:5600 for "
            "QGroundControl or Mission Planner, or udp://HOST:PORT for ATAK or VLC"
        )
    scheme, host, port = address[1], address[2], int(address[3])
    listened = re.match(rf"(?:rtp|udp)://@?([\w.-]*):{port}\b", source)
    if listened and (listened[1] == host or _LOCAL.fullmatch(host)):
        raise UsageError(f"--video-out {url} would be searched as the SOURCE; give it another port")
    return scheme, host, port
