"""Cursor-on-Target: alerts as markers with pictures, for ATAK and TAK servers."""

from __future__ import annotations

import base64
import re
import time
from dataclasses import dataclass
from datetime import datetime, timedelta, timezone
from pathlib import Path
from typing import Sequence
from xml.etree import ElementTree

import cv2
import numpy as np

from sar_detect.errors import UsageError
from sar_detect.geo.ground import IF_LEVEL
from sar_detect.onboard.alerts import Health
from sar_detect.onboard.destinations import alert_text, alert_words, health_text
from sar_detect.onboard.outbox import Destination
from sar_detect.sources.channel import Channel, Courier
from sar_detect.store.pictures import kept_picture
from sar_detect.store.records import Alert

_UNKNOWN = "9999999.0"
_SIGMAS_IN_90_PERCENT = 2.146  # of a round, normal error
_SERVER_PORTS = (8087, 8088)
# ATAK takes 64 kB in one event from a server. A datagram is lost with any of its fragments, so it gets three.
_MOST_TCP_BYTES, _MOST_UDP_BYTES = 60_000, 4_000
_PICTURE_EVERY_S = 5.0  # ATAK keeps every picture that it is sent, as one more attachment
_PICTURE_WAIT_S = 30.0  # for the disk to have it
_SMALLER_PX = (192, 160, 128, 112, 96, 80, 64, 48)


def cot_channel(name: str) -> Channel:
    """ATAK reads a TCP connection only once it closes, as one event. A server's client stays connected."""
    if re.match(r"(ssl|tls)s?:", name):
        raise UsageError(
            "Cursor-on-Target is sent without TLS: give udp://HOST:PORT, tcp://HOST:PORT or stcp://HOST:PORT"
        )
    if name.startswith("stcp:"):
        return Channel(name[1:], "udpout")
    channel = Channel(name, "udpout")
    return Courier(name) if channel.kind == "tcp" and channel.address[1] not in _SERVER_PORTS else channel


@dataclass
class _Attachment:
    """The latest form of an alert, and how far its picture has got."""

    alert: Alert
    copies: int  # still to be sent
    wanted_s: float
    due_s: float = 0.0


class CursorOnTarget(Destination):
    """Plain XML events. One with the same uid replaces the older. With a `folder`, its pictures are sent too.

    A marker goes alone, and then again with its picture, so that a picture never holds up or loses it.
    """

    name, turn_s, heartbeat_s, is_lossy = "CoT", 0.25, 5.0, True

    def __init__(self, channel: Channel, callsign: str, folder: Path | None = None) -> None:
        self._channel, self._callsign = channel, callsign
        self._folder = None if channel.kind == "serial" else folder
        self._most_bytes, self._copies = (
            (_MOST_TCP_BYTES, 1) if channel.kind == "tcp" else (_MOST_UDP_BYTES, 2)
        )
        self._attachments: dict[int, _Attachment] = {}
        self._attached_from = 0

    @property
    def reconnections(self) -> int:
        return self._channel.openings

    @property
    def failure(self) -> str | None:
        return self._channel.failure

    def send_alert(self, alert: Alert, is_repeat: bool) -> None:
        self._channel.send(_encode(self._marker(alert)))
        if self._attached_from != self.reconnections:  # whoever is there now may have none of them
            self._attached_from, self._attachments = self.reconnections, {}
        self._attach(alert)

    def note_picture(self, alert: Alert) -> None:
        if alert.number in self._attachments:
            self._attach(alert)

    def send_picture(self, is_last_chance: bool = False) -> bool:
        now_s = time.monotonic()
        unsent = [each for each in list(self._attachments.values()) if each.copies]
        due = [each for each in unsent if is_last_chance or each.due_s <= now_s]
        for each in sorted(due, key=lambda each: (each.alert.finder == "colour", each.due_s)):
            alert = each.alert
            if self._folder and (jpeg := kept_picture(self._folder, alert.picture)):
                each.due_s = now_s + _PICTURE_EVERY_S
                event = self._marker(alert)
                image = ElementTree.SubElement(event[-1], "image", mime="image/jpeg")
                image.text = " "
                if fitted := _fitted(jpeg, (self._most_bytes - len(_encode(event))) // 4 * 3):
                    image.text = base64.b64encode(fitted).decode()
                    self._channel.send(_encode(event))
                each.copies -= each.alert.picture == alert.picture  # a better one may have come meanwhile
                return True
            if now_s - each.wanted_s > _PICTURE_WAIT_S:
                each.copies = 0
        return False

    def send_heartbeat(self, health: Health) -> None:
        point = (health.aircraft_lat, health.aircraft_lon, None)
        title = f"{self._callsign} {health.state}"
        event = self._event("status", "a-f-A-C-F-q", title, health_text(health), point, 3 * self.heartbeat_s)
        self._channel.send(_encode(event))

    def _attach(self, alert: Alert) -> None:
        if self._folder is None:
            return
        known = self._attachments.setdefault(alert.number, _Attachment(alert, self._copies, time.monotonic()))
        if alert.revision > known.alert.revision:
            if alert.picture != known.alert.picture:
                known.copies, known.wanted_s = self._copies, time.monotonic()
            known.alert = alert

    def _marker(self, alert: Alert) -> ElementTree.Element:
        title = f"{self._callsign} {alert_words(alert)[0]} {alert.number}"
        point = (alert.lat, alert.lon, alert.error_m)
        if alert.error_m is None:
            title += " (NO POSITION; seen from here)" if alert.aircraft_lat is not None else " (NO POSITION)"
            point = (alert.aircraft_lat, alert.aircraft_lon, None)
        remarks = f"Unconfirmed {alert_text(alert, IF_LEVEL)}"
        return self._event(f"{alert.id}-{alert.number}", "a-u-G", title, remarks, point, 86_400)

    def _event(
        self, uid: str, kind: str, title: str, remarks: str, point: Sequence[float | None], life_s: float
    ) -> ElementTree.Element:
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
        ce = _UNKNOWN if error_m is None else f"{error_m / _SIGMAS_IN_90_PERCENT:.1f}"
        ElementTree.SubElement(
            event, "point", lat=f"{lat or 0:.6f}", lon=f"{lon or 0:.6f}", hae=_UNKNOWN, ce=ce, le=_UNKNOWN
        )
        detail = ElementTree.SubElement(event, "detail")
        ElementTree.SubElement(detail, "contact", callsign=title)
        ElementTree.SubElement(detail, "remarks").text = remarks
        return event


def _encode(event: ElementTree.Element) -> bytes:
    return ElementTree.tostring(event, "utf-8", xml_declaration=True)


def _fitted(jpeg: bytes, most_bytes: int) -> bytes | None:
    """One that is too large gives up some quality, then its outer surroundings, then its detail."""
    if len(jpeg) <= most_bytes:
        return jpeg
    bgr = cv2.imdecode(np.frombuffer(jpeg, np.uint8), cv2.IMREAD_COLOR)
    if bgr is None:
        return None
    margin = len(bgr) // 4
    middle = bgr[margin:-margin, margin:-margin]
    for part, side in [(bgr, len(bgr)), *((middle, side) for side in _SMALLER_PX)]:
        small = cv2.resize(part, (side, side), interpolation=cv2.INTER_AREA)
        data = cv2.imencode(".jpg", small, [cv2.IMWRITE_JPEG_QUALITY, 70, cv2.IMWRITE_JPEG_OPTIMIZE, 1])[1]
        if data.size <= most_bytes:
            return data.tobytes()
    return None
