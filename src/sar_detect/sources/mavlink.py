"""Telemetry from MAVLink, live or from a .tlog."""

from __future__ import annotations

import logging
import math
import re
import threading
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path
from typing import Any

from pymavlink.dialects.v20 import ardupilotmega as dialect

from sar_detect.errors import UsageError
from sar_detect.sources.background import Background
from sar_detect.sources.channel import Channel
from sar_detect.sources.mavlink_reports import (
    ANY,
    CAMERAS,
    REPORTS,
    Interpreter,
    Roster,
    Sender,
    Wanted,
    sender_of,
)
from sar_detect.sources.telemetry import Telemetry

MAX_LOG_BYTES = 200_000_000  # reading takes about six times as much memory
_RATES_HZ = {
    "GLOBAL_POSITION_INT": 10,
    "ATTITUDE": 10,
    "GIMBAL_DEVICE_ATTITUDE_STATUS": 10,
    "GPS_RAW_INT": 1,
    "CAMERA_FOV_STATUS": 2,  # in none of ArduPilot's streams
}
_LENS_REQUESTS = ("CAMERA_FOV_STATUS", "CAMERA_INFORMATION")
_USED = ("HEARTBEAT", *REPORTS)
_REQUEST_EVERY_S = 10  # while positions are scarce: an autopilot forgets the rates when it restarts
_REQUEST_AGAIN_S, _MOST_REQUESTS = 2, 4  # for a report that does not come: the request may have been lost
_GROUND_STATION_SILENCE_S = 3.5  # it sends a heartbeat every second
_LIVE_MEMORY_S = 120
_MOST_LOG_S = 3 * 86_400


def read_tlog(path: Path, wanted: Wanted = ANY) -> tuple[Telemetry, float, float]:
    """The telemetry, in Unix time, and when it starts and ends.

    Packets are found by their checksums, so corrupt bytes cost only themselves.
    """
    if path.stat().st_size > MAX_LOG_BYTES:
        raise UsageError(
            f"{path} is over {MAX_LOG_BYTES // 10**6} MB; cut out the flight that the video shows"
        )
    data = path.read_bytes()
    ids = [getattr(dialect, f"MAVLINK_MSG_ID_{name}") for name in _USED]
    old = b"|".join(re.escape(bytes([number])) for number in ids if number < 256)
    new = b"|".join(re.escape(number.to_bytes(3, "little")) for number in ids)
    parser = dialect.MAVLink(None)
    messages = []
    for header in re.compile(b"(?=\xfe.{4}(?:%b)|\xfd.{6}(?:%b))" % (old, new), re.DOTALL).finditer(data, 8):
        start = header.start()
        framing = 8 if data[start] == 0xFE else 12 + 13 * (data[start + 2] & dialect.MAVLINK_IFLAG_SIGNED)
        with suppress(dialect.MAVError):
            message = parser.decode(bytearray(data[start : start + framing + data[start + 1]]))
            messages.append((int.from_bytes(data[start - 8 : start], "big") / 1e6, message))
    messages.sort(key=lambda timed: timed[0])
    roster = Roster(wanted.system)
    for _, message in messages:
        roster.add(message)
    messages = [timed for timed in messages if timed[1].get_type() != "HEARTBEAT"]
    if not messages or (wanted.system and not roster.aircraft):
        whose = f" of system {wanted.system}" if wanted.system else ""
        raise UsageError(
            f"{path} holds no MAVLink position or attitude{whose}; give a .tlog or a DJI .srt file"
        )
    if roster.doubt:
        logging.getLogger(__name__).warning("%s holds %s; --mavlink-system chooses", path, roster.doubt)
    middle_s = messages[len(messages) // 2][0]
    # No checksum guards the time.
    messages = [timed for timed in messages if abs(timed[0] - middle_s) < _MOST_LOG_S]
    interpreter = Interpreter(roster.aircraft, wanted.camera)
    for time_s, message in messages:
        interpreter.add(time_s, message)
    opened_s = int.from_bytes(data[:8], "big") / 1e6  # its first packet may be of any kind
    return (
        interpreter.telemetry,
        opened_s if 0 <= messages[0][0] - opened_s < _MOST_LOG_S else messages[0][0],
        messages[-1][0],
    )


class MavlinkLink(Background):
    """A companion computer's end of a link. Times in `telemetry` are those of `time.monotonic`.

    By itself it sends only heartbeats and, if `requests_rates`, requests for reports. It sends as a part of
    the aircraft that it hears, or that the link `beside` it hears.
    """

    def __init__(
        self, name: str, requests_rates: bool, wanted: Wanted = ANY, beside: MavlinkLink | None = None
    ) -> None:
        super().__init__("MAVLink link", patience_s=0)
        self.channel = Channel(name, "udpin" if requests_rates else "udpout", self._receive)
        self.requests_rates, self._wanted, self._beside = requests_rates, wanted, beside
        self._roster = Roster(wanted.system)
        self._interpreter = Interpreter(None, wanted.camera, _LIVE_MEMORY_S)
        self._parser = dialect.MAVLink(None)
        self._parser.robust_parsing = True
        self._packer = dialect.MAVLink(None, wanted.system or 1, dialect.MAV_COMP_ID_ONBOARD_COMPUTER)
        self._heard_s: dict[tuple[Sender, str], float] = {}
        self._requests: Counter[tuple[Sender, str]] = Counter()
        self._requested_s: dict[Sender, float] = {}
        self._ground_station_s = -math.inf
        self._returns = 0
        self._sending = threading.Lock()

    def __enter__(self) -> MavlinkLink:
        self.channel.__enter__()
        return super().__enter__()

    def __exit__(self, *_: object) -> None:
        super().__exit__()
        self.channel.__exit__()

    @property
    def telemetry(self) -> Telemetry:
        """It starts afresh if another sender turns out to be the aircraft."""
        return self._interpreter.telemetry

    @property
    def doubt(self) -> str | None:
        """That there are several aircraft or cameras, and nothing says which took the video."""
        return (self._roster.doubt or self._interpreter.lenses.doubt) if self.requests_rates else None

    @property
    def mishap(self) -> str | None:
        return super().mishap or self.doubt

    @property
    def reconnections(self) -> int:
        """Rises whenever what was sent so far may not have been shown."""
        return self.channel.openings + self._returns

    @property
    def hears_ground_station(self) -> bool:
        return time.monotonic() - self._ground_station_s < _GROUND_STATION_SILENCE_S

    def send(self, message: Any) -> None:
        aircraft = (self._beside and self._beside._roster.aircraft) or self._roster.aircraft
        with self._sending:
            # Ground stations show text only from the systems that they know.
            if aircraft and aircraft[0] != self._packer.srcSystem:
                self._packer.srcSystem, self._returns = aircraft[0], self._returns + 1
            packet = message.pack(self._packer)
            self._packer.seq = (self._packer.seq + 1) % 256
            self.channel.send(packet)

    def _receive(self, data: bytes) -> None:
        now_s = time.monotonic()
        for message in self._parser.parse_buffer(data) or ():
            if message.get_type() not in _USED:
                continue
            self._heard_s[sender_of(message), message.get_type()] = now_s
            self._roster.add(message)
            if self._roster.aircraft != self._interpreter.aircraft:
                self._interpreter = Interpreter(self._roster.aircraft, self._wanted.camera, _LIVE_MEMORY_S)
            if message.get_type() != "HEARTBEAT":
                self._interpreter.add(now_s, message)
            elif message.type == dialect.MAV_TYPE_GCS:
                self._returns += not self.hears_ground_station
                self._ground_station_s = now_s

    def _work(self) -> None:
        heartbeat = self._packer.heartbeat_encode(
            dialect.MAV_TYPE_ONBOARD_CONTROLLER, dialect.MAV_AUTOPILOT_INVALID, 0, 0, dialect.MAV_STATE_ACTIVE
        )
        wait_s = 0.1
        while not self._stop.wait(wait_s):
            wait_s = 1.0
            with suppress(OSError):
                self.send(heartbeat)
                if self.requests_rates:
                    self._request_reports(time.monotonic())

    def _request_reports(self, now_s: float) -> None:
        attitudes = self.telemetry.airframe.count_since(now_s - 1)
        is_scarce = attitudes < _RATES_HZ["ATTITUDE"] / 2 or not self.telemetry.fixes.count_since(now_s - 1)
        for autopilot in self._roster.autopilots:
            self._request(autopilot, tuple(_RATES_HZ), is_scarce, now_s)
            for camera in ((autopilot[0], component) for component in CAMERAS):
                if (camera, "HEARTBEAT") in self._heard_s:
                    self._request(camera, _LENS_REQUESTS, False, now_s)

    def _request(self, sender: Sender, names: tuple[str, ...], is_scarce: bool, now_s: float) -> None:
        """Each report once, and again while it is missing. What the sender cannot give is soon let be."""
        since_s = now_s - self._requested_s.get(sender, -math.inf)
        is_all_due = since_s == math.inf or (is_scarce and since_s > _REQUEST_EVERY_S)
        for name in names if since_s > _REQUEST_AGAIN_S else ():
            rate_hz, key = _RATES_HZ.get(name), (sender, name)
            heard_s = self._heard_s.get(key)
            is_missing = heard_s is None or (rate_hz is not None and now_s - heard_s > _REQUEST_AGAIN_S)
            if not (is_missing or is_all_due):
                self._requests[key] = 0
            elif is_all_due or self._requests[key] < _MOST_REQUESTS:
                command = dialect.MAV_CMD_SET_MESSAGE_INTERVAL if rate_hz else dialect.MAV_CMD_REQUEST_MESSAGE
                arguments = (
                    getattr(dialect, f"MAVLINK_MSG_ID_{name}"),
                    1e6 / (rate_hz or math.inf),
                    *[0] * 5,
                )
                self.send(dialect.MAVLink_command_long_message(*sender, command, 0, *arguments))
                self._requests[key] += 1
                self._requested_s[sender] = now_s
