"""The forms that alerts and heartbeats take: their words, MAVLink, JSON lines and the terminal."""

from __future__ import annotations

import math
import os
import sys
import textwrap
import time
from collections import Counter
from dataclasses import asdict
from typing import Callable, Sequence, TextIO

import msgspec

from sar_detect.onboard.alerts import Health
from sar_detect.onboard.outbox import Destination
from sar_detect.sources.mavlink import MavlinkLink, dialect
from sar_detect.store.journal import FORMAT_VERSION, encode_line
from sar_detect.store.records import Alert

_STATUSTEXT_LENGTH = 50
_LOUD_REPEATS = 3
# QGroundControl raises a message from ERROR, and speaks it from NOTICE. Mission Planner shows and speaks it
# from WARNING. Both only list the rest.
_RAISED, _SPOKEN = dialect.MAV_SEVERITY_ERROR, dialect.MAV_SEVERITY_WARNING
_LISTED = dialect.MAV_SEVERITY_INFO


def alert_text(alert: Alert, if_level: str = "if level") -> str:
    """By default, short enough for one STATUSTEXT."""
    if alert.error_m is not None:
        place = f"{alert.lat:.5f},{alert.lon:.5f} +-{math.ceil(alert.error_m)}m"
        place += f" {if_level}" * (alert.ground == "level")
    elif alert.aircraft_lat is not None:
        place = f"no pos; UAV {alert.aircraft_lat:.4f},{alert.aircraft_lon:.4f}"
    else:
        place = "no position"
    return f"#{alert.number} {min(alert.score, 0.99):.0%} {place}"  # a third digit would push out a word


def alert_words(alert: Alert) -> tuple[str, ...]:
    """What it is, in ever fewer words."""
    if alert.finder == "colour":
        return f"{alert.colour} clue", "clue"
    if alert.finder == "hotspot":
        return "hot spot", "hot"
    if alert.finder == "thermal":
        return "thermal person", "thermal", "IR"
    return (f"{alert.colour} person", "person", "") if alert.colour else ("person", "")


def health_text(health: Health) -> str:
    """What matters most comes first, since a STATUSTEXT loses the end."""
    weaker = [f"weaker {health.weaker_finds}"] * bool(health.weaker_finds)
    notes = (
        [health.trouble, *weaker] if health.trouble else [*health.warnings, *weaker, f"{health.fps:.0f} fps"]
    )
    return f"{health.state}, alerts {health.alerts}: {', '.join(notes)}"


class StatusText(Destination):
    """MAVLink STATUSTEXT, at no more than 130 bytes a second."""

    name, turn_s, heartbeat_s, is_lossy = "MAVLink", 0.5, 5.0, True
    reminder_s = 20.0  # each is spoken, and the pilot must still hear the autopilot

    def __init__(self, link: MavlinkLink) -> None:
        self._link = link
        self._repeats: Counter[int] = Counter()  # of each alert, since the link last came back
        self._counted_from: int | None = None

    @property
    def reconnections(self) -> int:
        return self._link.reconnections

    @property
    def failure(self) -> str | None:
        return self._link.channel.failure or (
            None if self._link.hears_ground_station else "no ground station heard"
        )

    def send_alert(self, alert: Alert, is_repeat: bool) -> None:
        text = alert_text(alert)
        words = alert_words(alert)
        starts = [*(f"SAR {each}".strip() for each in words), words[-1]]
        start = next((each for each in starts if len(each) + len(text) < _STATUSTEXT_LENGTH), None)
        if start is None and alert.finder == "colour":  # it must never pass for a person
            start, text = "clue", alert_text(alert, "lvl")
        if self._counted_from != self.reconnections:
            self._counted_from = self.reconnections
            self._repeats.clear()
        repeats = self._repeats[alert.number] + is_repeat
        loud, quiet = (_SPOKEN, _LISTED) if alert.finder == "colour" else (_RAISED, _SPOKEN)
        self._send(f"{start or ''} {text}".strip(), loud if repeats <= _LOUD_REPEATS else quiet)
        self._repeats[alert.number] = repeats

    def send_heartbeat(self, health: Health) -> None:
        # Whole words, since half a number would read as another.
        text = textwrap.shorten(f"SAR {health_text(health)}", _STATUSTEXT_LENGTH, placeholder="")
        self._send(text, _LISTED if health.searching else _SPOKEN)

    def _send(self, text: str, severity: int) -> None:
        data = text.encode("ascii", "replace")[:_STATUSTEXT_LENGTH]
        self._link.send(dialect.MAVLink_statustext_message(severity, data))


class JsonLines(Destination):
    name = "JSON"

    def send_alert(self, alert: Alert, is_repeat: bool) -> None:
        _write(sys.stdout, encode_line(alert, type="alert"))

    def send_heartbeat(self, health: Health) -> None:
        known = {key: value for key, value in asdict(health).items() if value is not None}
        line = {"type": "heartbeat", "state": health.state, "unix_s": round(time.time(), 3), **known}
        _write(sys.stdout, msgspec.json.encode({**line, "format_version": FORMAT_VERSION}) + b"\n")


class Callbacks(Destination):
    """Another program's functions. They run on the outbox's thread, so they may take their time."""

    name = "callback"

    def __init__(self, on_alert: Callable[[Alert], object], on_health: Callable[[Health], object]) -> None:
        self._on_alert, self._on_health = on_alert, on_health

    def send_alert(self, alert: Alert, is_repeat: bool) -> None:
        self._on_alert(alert)

    def send_heartbeat(self, health: Health) -> None:
        self._on_health(health)


class StatusLine(Destination):
    """On a terminal, one line that is written over; in a log, a line now and then."""

    name = "terminal"

    def __init__(self, links: Sequence[Destination]) -> None:
        self._links = links
        self._shown: dict[int, str] = {}
        self._is_terminal = sys.stderr.isatty()
        self.heartbeat_s = 1.0 if self._is_terminal else 10.0

    def send_alert(self, alert: Alert, is_repeat: bool) -> None:
        text = f"{alert_words(alert)[0]} {alert_text(alert)}"
        if text != self._shown.get(alert.number):  # or else only its picture is new
            self._show(text, stays=True)
            self._shown[alert.number] = text

    def send_heartbeat(self, health: Health) -> None:
        parts = [
            f"{health.state}: {health.trouble}" if health.trouble else health.state,
            f"{health.fps:.1f} fps",
        ]
        if health.frame_age_ms is not None:
            parts.append(f"frame age {health.frame_age_ms:.0f} ms")
        parts += [
            f"dropped {health.dropped}",
            f"alerts {health.alerts}",
            f"weaker finds {health.weaker_finds}",
        ]
        parts += [
            f"{link.name} link {f'DOWN ({link.failure})' if link.failure else 'up'}" for link in self._links
        ]
        self._show(" | ".join([*parts, *health.warnings]), stays=False)

    def _show(self, text: str, stays: bool) -> None:
        if self._is_terminal:
            width = (os.get_terminal_size(sys.stderr.fileno()).columns or 160) - 1
            text = "\r" + text[:width].ljust(width)
        _write(sys.stderr, (text + ("\n" if stays or not self._is_terminal else "")).encode())


def _write(stream: TextIO, data: bytes) -> None:
    """Past Python's buffer, whose lock a thread stuck on a full pipe would hold, and so spoil the exit."""
    os.write(stream.fileno(), data)
