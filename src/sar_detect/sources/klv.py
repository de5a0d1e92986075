"""Telemetry from MISB ST 0601, the KLV metadata that a transport stream carries beside its video.

Of the libraries for it, klvdata has had no release since 2018, and stanag4609 and tstrans need Python 3.10.
"""

from __future__ import annotations

import math
from typing import Iterator

import numpy as np

from sar_detect.geo.camera import Datum, angles_deg, rotation
from sar_detect.geo.plane import Plane
from sar_detect.sources.telemetry import Fix, Telemetry, is_fix

KEY = bytes.fromhex("060e2b34020b01010e01030101000000")
_CELL_HEADER_BYTES = 5
_MOST_BYTES = 2**16  # of one set
_CHECKSUM = b"\x01\x02"  # the tag and length of every set's last item
_HELD_S = 30.0  # a sender may leave out what has not changed, for this long
_UNKNOWN_TILT_DEG = 10.0  # of a platform that reports none
_SAME_SHARE = 0.05
_HEIGHT = (2, -900, 19_000)
# By tag: the name, the bytes, and the range. A range that is centred on zero is stored with a sign.
ITEMS = {
    5: ("heading", 2, 0, 360),
    6: ("coarse_pitch", 2, -20, 20),
    7: ("coarse_roll", 2, -50, 50),
    13: ("lat", 4, -90, 90),
    14: ("lon", 4, -180, 180),
    15: ("sea-level", *_HEIGHT),
    16: ("fov", 2, 0, 180),
    18: ("sensor_yaw", 4, 0, 360),
    19: ("sensor_pitch", 4, -180, 180),
    20: ("sensor_roll", 4, 0, 360),
    21: ("range", 4, 0, 5_000_000),
    23: ("centre_lat", 4, -90, 90),
    24: ("centre_lon", 4, -180, 180),
    25: ("centre_sea-level", *_HEIGHT),
    75: ("ellipsoid", *_HEIGHT),
    78: ("centre_ellipsoid", *_HEIGHT),
    90: ("pitch", 4, -90, 90),
    91: ("roll", 4, -90, 90),
}
_ANGLES = {"heading", "coarse_pitch", "coarse_roll", "pitch", "roll", "sensor_yaw", "sensor_pitch"}
_DATUMS: tuple[Datum, ...] = ("sea-level", "ellipsoid")


class KlvReader:
    """Give it a stream's data in order, cut anywhere. Damaged sets and other standards are passed over."""

    def __init__(self, telemetry: Telemetry) -> None:
        self._telemetry, telemetry.height_is_over_ground = telemetry, True
        self._unread = b""
        self._held: dict[str, tuple[float, float]] = {}  # each value, and when it was last sent
        self._time_s = -math.inf

    def add(self, time_s: float, data: bytes) -> None:
        if data.startswith(KEY[_CELL_HEADER_BYTES:]):  # FFmpeg 6.1 strips a header, even where there is none
            data = KEY[:_CELL_HEADER_BYTES] + data
        sets, self._unread = split_sets(self._unread + data)
        for items in sets:
            self._time_s = max(self._time_s, time_s)
            self._report(self._time_s, items)

    def _report(self, time_s: float, items: dict[str, float]) -> None:
        """Only what has just been sent counts as a report, or an old position would pass for a fresh one."""
        self._held.update((name, (value, time_s)) for name, value in items.items())
        known = {
            name: value
            for name, (value, sent_s) in self._held.items()
            if time_s - sent_s <= _HELD_S and not math.isnan(value)
        }
        telemetry, aim = self._telemetry, _aim(known)
        has_fix = is_fix(known.get("lat", math.nan), known.get("lon", math.nan))
        height_m = _height_m(known, aim)
        if has_fix and items.keys() & {"lat", "lon"}:
            if not telemetry.fixes.times_s:
                telemetry.datum = next((datum for datum in _DATUMS if datum in known), telemetry.datum)
            altitude_m = known.get(telemetry.datum, math.nan)
            telemetry.fixes.add(time_s, Fix(known["lat"], known["lon"], height_m, altitude_m, 0))
        if aim is not None and items.keys() & _ANGLES:
            telemetry.gimbal.add(time_s, angles_deg(aim))
            telemetry.gimbal_sigma_deg.add(time_s, _doubt_deg(known, aim, height_m if has_fix else math.nan))
        if 0 < items.get("fov", 0) < 180:
            telemetry.fov_deg.add(time_s, items["fov"])


def split_sets(data: bytes) -> tuple[list[dict[str, float]], bytes]:
    """The values of each whole set, NaN where it says "unknown", and the bytes that may begin another."""
    sets: list[dict[str, float]] = []
    start, rest = data.find(KEY), len(data) - len(KEY) + 1
    while start >= 0:
        first, end = _value_at(data, start + len(KEY))
        following = data.find(KEY, start + 1)
        if end > len(data) and end - start <= _MOST_BYTES and following < 0:
            return sets, data[start:]
        if end <= len(data) and data[end - 4 : end] == _CHECKSUM + checksum(data[start : end - 2]):
            sets.append(dict(_items(data[first:end])))
        start = following
    return sets, data[max(rest, 0) :]


def checksum(data: bytes) -> bytes:
    return ((256 * sum(data[::2]) + sum(data[1::2])) % 2**16).to_bytes(2, "big")


def _value_at(data: bytes, at: int) -> tuple[int, int]:
    """The start and end of the value whose BER length is at `at`. Either may lie beyond the data."""
    length = data[at] if at < len(data) else 0
    if length < 128:
        return at + 1, at + 1 + length
    first = at + 1 + length - 128
    return first, first + int.from_bytes(data[at + 1 : first], "big")


def _items(data: bytes) -> Iterator[tuple[str, float]]:
    at = tag = 0
    while at < len(data):
        tag, is_whole, at = (tag << 7 | data[at] & 127) % 2**32, data[at] < 128, at + 1
        if is_whole:
            first, at = _value_at(data, at)
            if tag in ITEMS:
                yield ITEMS[tag][0], _number(data[first:at], *ITEMS[tag][1:])
            tag = 0


def _number(data: bytes, size: int, least: float, most: float) -> float:
    whole, steps = int.from_bytes(data, "big", signed=least == -most), 256**size
    if len(data) != size or whole == -steps // 2:  # the signs for "unknown" and "out of range"
        return math.nan
    return whole * most / (steps // 2 - 1) if least == -most else least + whole * (most - least) / (steps - 1)


def _aim(known: dict[str, float]) -> np.ndarray | None:
    """The sensor's angles are given from the platform."""
    if not {"heading", "sensor_yaw", "sensor_pitch"} <= known.keys():
        return None
    pitch, roll = (known.get(name, known.get(f"coarse_{name}", 0)) for name in ("pitch", "roll"))
    sensor = rotation(known["sensor_yaw"], known["sensor_pitch"], known.get("sensor_roll", 0))
    return rotation(known["heading"], pitch, roll) @ sensor


def _height_m(known: dict[str, float], aim: np.ndarray | None) -> float:
    """Above the ground in mid-picture. A sender that knows no terrain puts that at sea level."""
    for datum in _DATUMS:
        if datum in known and abs(known.get(f"centre_{datum}", 0)) > 0.5:
            return known[datum] - known[f"centre_{datum}"]
    height_m = math.nan if aim is None else known.get("range", math.nan) * float(aim[2, 0])
    reaches_sea = any(abs(known.get(datum, 0) - height_m) < _SAME_SHARE * height_m for datum in _DATUMS)
    return height_m if height_m > 0 and not reaches_sea else math.nan


def _doubt_deg(known: dict[str, float], aim: np.ndarray, height_m: float) -> float:
    """How far the angles miss the point that the sender gives as the middle of the picture."""
    lat, lon = known.get("centre_lat", math.nan), known.get("centre_lon", math.nan)
    if math.isnan(height_m) or not is_fix(lat, lon):
        has_tilt = all(known.keys() & {name, f"coarse_{name}"} for name in ("pitch", "roll"))
        return 0.0 if has_tilt else _UNKNOWN_TILT_DEG
    east_m, north_m = Plane(known["lat"], known["lon"]).to_metres(np.array([[lon, lat]]))[0]
    ray = np.array([north_m, east_m, height_m])
    return math.degrees(math.atan2(np.linalg.norm(np.cross(ray, aim[:, 0])), ray @ aim[:, 0]))
