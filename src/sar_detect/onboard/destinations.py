"""The forms that alerts and heartbeats take: MAVLink, Cursor-on-Target, JSON lines and the terminal."""

from __future__ import annotations

import math
import os
import sys
import textwrap
import time
from dataclasses import asdict
from datetime import datetime, timedelta, timezone
from typing import Callable, Sequence, TextIO
from xml.etree import ElementTree

import msgspec

from sar_detect.geo.ground import IF_LEVEL
from sar_detect.onboard.alerts import Health
from sar_detect.onboard.outbox import Destination
from sar_detect.sources.channel import Channel
from sar_detect.sources.mavlink import MavlinkLink, dialect
from sar_detect.store.journal import FORMAT_VERSION, encode_line
from sar_detect.store.records import Alert

_STATUSTEXT_LENGTH = 50
_COT_UNKNOWN = "9999999.0"
_SIGMAS_IN_90_PERCENT = 2.146  # of a round, normal error


def alert_text(alert: Alert, if_level: str = "if level") -> str:
    """By default, short enough for one STATUSTEXT."""
    if alert.error_m is not None:
        place = f"{alert.lat:.5f},{alert.lon:.5f} +-{math.ceil(alert.error_m)}m"
        place += f" {if_level}" * (alert.ground == "level")
    elif alert.aircraft_lat is not None:
        place = f"no pos; UAV {alert.aircraft_lat:.4f},{alert.aircraft_lon:.4f}"
    else:
        place = "no position"
    return f"#{alert.number} {alert.score:.0%} {place}"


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


class StatusText:
    """MAVLink STATUSTEXT, at no more than 130 bytes a second."""

    name, turn_s, heartbeat_s, is_lossy = "MAVLink", 0.5, 5.0, True

    def __init__(self, link: MavlinkLink) -> None:
        self._link = link

    @property
    def reconnections(self) -> int:
        return self._link.channel.openings + self._link.ground_station_returns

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
        self._send(f"{start or ''} {text}".strip(), is_urgent=not is_repeat and alert.finder != "colour")

    def send_heartbeat(self, health: Health) -> None:
        # Whole words, since half a number would read as another.
        text = textwrap.shorten(f"SAR {health_text(health)}", _STATUSTEXT_LENGTH, placeholder="")
        self._send(text, is_urgent=not health.searching)

    def _send(self, text: str, is_urgent: bool) -> None:
        # Ground stations read warnings aloud, and only list the rest.
        severity = dialect.MAV_SEVERITY_WARNING if is_urgent else dialect.MAV_SEVERITY_INFO
        data = text.encode("ascii", "replace")[:_STATUSTEXT_LENGTH]
        self._link.send(dialect.MAVLink_statustext_message(severity, data))


class CursorOnTarget:
    """Plain XML events, as ATAK takes them over UDP or TCP. One with the same uid replaces the older."""

    name, turn_s, heartbeat_s, is_lossy = "CoT", 0.25, 5.0, True

    def __init__(self, channel: Channel, callsign: str) -> None:
        self._channel, self._callsign = channel, callsign

    @property
    def reconnections(self) -> int:
        return self._channel.openings

    @property
    def failure(self) -> str | None:
        return self._channel.failure

    def send_alert(self, alert: Alert, is_repeat: bool) -> None:
        title = f"{self._callsign} {alert_words(alert)[0]} {alert.number}"
        point = (alert.lat, alert.lon, alert.error_m)
        if alert.error_m is None:
            title += " (NO POSITION; seen from here)" if alert.aircraft_lat is not None else " (NO POSITION)"
            point = (alert.aircraft_lat, alert.aircraft_lon, None)
        remarks = f"Unconfirmed {alert_text(alert, IF_LEVEL)}"
        self._send(f"{alert.id}-{alert.number}", "a-u-G", title, remarks, point, 86_400)

    def send_heartbeat(self, health: Health) -> None:
        point = (health.aircraft_lat, health.aircraft_lon, None)
        title = f"{self._callsign} {health.state}"
        self._send("status", "a-f-A-C-F-q", title, health_text(health), point, 3 * self.heartbeat_s)

    def _send(
        self, uid: str, kind: str, title: str, remarks: str, point: Sequence[float | None], life_s: float
    ) -> None:
        now = datetime.now(timezone.utc)
        start, stale = (
            f"{when:%Y-%m-%dT%H:%M:%S.%f}"[:-3] + "Z" for when in (now, now + timedelta(seconds=life_s))
        )
        lat, lon, error_m = point
        event = ElementTree.Element(
            "event",
            version="2.0",
            uid=f"sar-detect-{self._callsign}-{uid}",
            type=kind,
            how="m-c",
            time=start,
            start=start,
            stale=stale,
        )
        ce = _COT_UNKNOWN if error_m is None else f"{error_m / _SIGMAS_IN_90_PERCENT:.1f}"
        ElementTree.SubElement(
            event,
            "point",
            lat=f"{lat or 0:.6f}",
            lon=f"{lon or 0:.6f}",
            hae=_COT_UNKNOWN,
            ce=ce,
            le=_COT_UNKNOWN,
        )
        detail = ElementTree.SubElement(event, "detail")
        ElementTree.SubElement(detail, "contact", callsign=title)
        ElementTree.SubElement(detail, "remarks").text = remarks
        self._channel.send(ElementTree.tostring(event, "utf-8", xml_declaration=True))


class JsonLines:
    name, turn_s, heartbeat_s, is_lossy, reconnections, failure = "JSON", 0.0, 1.0, False, 0, None

    def send_alert(self, alert: Alert, is_repeat: bool) -> None:
        _write(sys.stdout, encode_line(alert, type="alert"))

    def send_heartbeat(self, health: Health) -> None:
        known = {key: value for key, value in asdict(health).items() if value is not None}
        line = {"type": "heartbeat", "state": health.state, "unix_s": round(time.time(), 3), **known}
        _write(sys.stdout, msgspec.json.encode({**line, "format_version": FORMAT_VERSION}) + b"\n")


class Callbacks:
    """Another program's functions. They run on the outbox's thread, so they may take their time."""

    name, turn_s, heartbeat_s, is_lossy, reconnections, failure = "callback", 0.0, 1.0, False, 0, None

    def __init__(self, on_alert: Callable[[Alert], object], on_health: Callable[[Health], object]) -> None:
        self._on_alert, self._on_health = on_alert, on_health

    def send_alert(self, alert: Alert, is_repeat: bool) -> None:
        self._on_alert(alert)

    def send_heartbeat(self, health: Health) -> None:
        self._on_health(health)


class StatusLine:
    """On a terminal, one line that is written over; in a log, a line now and then."""

    name, turn_s, is_lossy, reconnections, failure = "terminal", 0.0, False, 0, None

    def __init__(self, links: Sequence[Destination]) -> None:
        self._links = links
        self._is_terminal = sys.stderr.isatty()
        self.heartbeat_s = 1.0 if self._is_terminal else 10.0

    def send_alert(self, alert: Alert, is_repeat: bool) -> None:
        self._show(f"{alert_words(alert)[0]} {alert_text(alert)}", stays=True)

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
