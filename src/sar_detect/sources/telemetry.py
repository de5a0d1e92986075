"""What an aircraft reported over time, and from it the camera's pose at the moment of any frame."""

from __future__ import annotations

import bisect
import math
import threading
from typing import Generic, NamedTuple, Sequence, Tuple, TypeVar

import cv2
import numpy as np

from sar_detect.geo.camera import NOSE_YAW_SIGMA_DEG, Datum, Lens, Pose, angles_deg, rotation
from sar_detect.geo.plane import Plane
from sar_detect.sources.tags import Tags

Angles = Tuple[float, float, float]  # yaw, pitch and roll, in degrees
Value = TypeVar("Value")

STALE_S = 1.1  # from the nearest report; subtitles may come only once a second
_TIMING_SIGMA_S = 0.2  # how well a frame's time is known
# Sensors update no faster. Subtitles repeat values and radios deliver in bursts, which is not speed.
_LEAST_SPAN_S = 0.1
_MOUNT_SIGMA_DEG = 2.0


class Fix(NamedTuple):
    lat: float
    lon: float
    height_m: float  # above take-off, unless the telemetry says otherwise; NaN if unknown
    altitude_m: float  # above the telemetry's datum; NaN if unknown
    sigma_m: float  # where the report is known to be worse than a receiver usually is


class _Between(NamedTuple):
    """How a moment lies among two reports."""

    share: float  # of the way from the first to the second
    # The moment's uncertainty, as a share of the time between them. Times their difference, it is an error.
    doubt: float


class Series(Generic[Value]):
    """Reports of one kind, added in order of time. One thread may add while others read."""

    def __init__(self, memory_s: float) -> None:
        self.times_s: list[float] = []
        self._values: list[Value] = []
        self._memory_s = memory_s
        self._lock = threading.Lock()

    def add(self, time_s: float, value: Value) -> None:
        with self._lock:
            if self.times_s and time_s - self.times_s[0] > 2 * self._memory_s:
                forgotten = bisect.bisect(self.times_s, time_s - self._memory_s)
                del self.times_s[:forgotten], self._values[:forgotten]
            self.times_s.append(time_s)
            self._values.append(value)

    def count_since(self, time_s: float) -> int:
        with self._lock:
            return len(self.times_s) - bisect.bisect(self.times_s, time_s)

    def latest(self, time_s: float) -> Value | None:
        """For a setting, which holds until it is changed."""
        with self._lock:
            return self._values[max(bisect.bisect(self.times_s, time_s) - 1, 0)] if self._values else None

    def around(self, time_s: float) -> tuple[Value, Value, _Between] | None:
        """The two reports to interpolate between, or None if all are stale."""
        with self._lock:
            times_s = self.times_s
            after = bisect.bisect(times_s, time_s)
            fresh = [
                i for i in (after - 1, after) if 0 <= i < len(times_s) and abs(times_s[i] - time_s) <= STALE_S
            ]
            if not fresh:
                return None
            if len(fresh) == 2:
                first, second = fresh
            elif fresh[0] < after:  # it is held, and its neighbour shows how fast things were changing
                first, second = max(fresh[0] - 1, 0), fresh[0]
            else:
                first, second = after, min(after + 1, len(times_s) - 1)
            span_s = times_s[second] - times_s[first]
            age_s = min(abs(times_s[index] - time_s) for index in fresh)
            share = (time_s - times_s[first]) / span_s if len(fresh) == 2 else float(fresh[0] == second)
            doubt_s = _TIMING_SIGMA_S + (age_s / 4 if len(fresh) == 2 else age_s)
            return (
                self._values[first],
                self._values[second],
                _Between(share, doubt_s / max(span_s, _LEAST_SPAN_S)),
            )


class Telemetry:
    def __init__(self, datum: Datum, memory_s: float = math.inf) -> None:
        self.datum = datum
        self.fixes: Series[Fix] = Series(memory_s)
        self.airframe: Series[Angles] = Series(memory_s)
        self.heading: Series[Angles] = Series(memory_s)  # stands in for `airframe`, with no pitch or roll
        self.gimbal: Series[Angles] = Series(memory_s)
        self.gimbal_sigma_deg: Series[float] = Series(memory_s)  # where it is known to be worse than usual
        self.gimbal_from_heading: Series[Angles] = Series(memory_s)  # level, but turning with the aircraft
        self.fov_deg: Series[float] = Series(memory_s)
        self.focal_35mm: Series[float] = Series(memory_s)  # without the digital zoom
        self.zoom: Series[float] = Series(memory_s)
        self.cannot_pan = self.height_is_over_ground = False

    def tags_at(self, time_s: float, size_wh: tuple[int, int], mount: Angles | None = None) -> Tags:
        """What is stale is left unknown. `mount` fixes the camera to the airframe, whatever a gimbal says."""
        fov_deg, focal_mm = self.fov_deg.latest(time_s), self.focal_35mm.latest(time_s)
        lens = Lens.from_fov(fov_deg) if fov_deg else Lens.from_35mm(focal_mm, size_wh) if focal_mm else None
        pose = Pose(**self._place(time_s), **self._aim(time_s, mount)).zoomed(self.zoom.latest(time_s))
        return Tags(pose, lens and lens.zoomed(pose.zoom))

    def _place(self, time_s: float) -> dict:
        reports = self.fixes.around(time_s)
        if reports is None:
            return {}
        first, second, between = reports
        step = np.subtract(second, first)
        step[1] = (step[1] + 180) % 360 - 180
        fix = Fix(*(first + between.share * step).tolist())
        moved_m = np.hypot(*Plane(first.lat, first.lon).to_metres(np.array([[second.lon, second.lat]]))[0])
        sigma_m = math.hypot(max(fix.sigma_m, Pose().position_sigma_m), moved_m * between.doubt)
        return {
            "lat": round(fix.lat, 7),
            "lon": round((fix.lon + 180) % 360 - 180, 7),
            "height_is_over_ground": self.height_is_over_ground,
            "position_sigma_m": round(sigma_m, 1),
            **({} if math.isnan(fix.height_m) else {"height_m": round(fix.height_m, 2)}),
            **(
                {}
                if math.isnan(fix.altitude_m)
                else {"altitude_m": round(fix.altitude_m, 2), "datum": self.datum}
            ),
        }

    def _aim(self, time_s: float, mount: Angles | None) -> dict:
        airframe = _turn_at(self.airframe, time_s)
        nose = airframe or _turn_at(self.heading, time_s)
        if mount is not None:
            return (
                _angle_fields(airframe.then(_Turn(rotation(*mount), *[_MOUNT_SIGMA_DEG] * 2)))
                if airframe
                else {}
            )
        if gimbal := _turn_at(self.gimbal, time_s):
            sigma_deg = self.gimbal_sigma_deg.latest(time_s) or 0.0
            return _angle_fields(gimbal.then(_Turn(np.eye(3), sigma_deg, sigma_deg)))
        if nose is None:
            return {}
        heading = _Turn(rotation(angles_deg(nose.matrix)[0], 0, 0), nose.yaw_sigma_deg, 0)
        if gimbal := _turn_at(self.gimbal_from_heading, time_s):
            return _angle_fields(heading.then(gimbal))
        if self.gimbal.times_s or self.gimbal_from_heading.times_s:  # it may have turned since
            return {}
        return {
            "yaw_deg": round(angles_deg(heading.matrix)[0], 2),
            "yaw_sigma_deg": round(math.hypot(NOSE_YAW_SIGMA_DEG, heading.yaw_sigma_deg), 1),
            "follows_nose": self.cannot_pan,
        }


class _Turn(NamedTuple):
    """A rotation, with the errors that it adds to a pose's usual ones."""

    matrix: np.ndarray
    yaw_sigma_deg: float
    tilt_sigma_deg: float

    def then(self, inner: _Turn) -> _Turn:
        return _Turn(self.matrix @ inner.matrix, *np.hypot(self[1:], inner[1:]).tolist())


def _turn_at(series: Series[Angles], time_s: float) -> _Turn | None:
    reports = series.around(time_s)
    if reports is None:
        return None
    first, second, between = rotation(*reports[0]), rotation(*reports[1]), reports[2]
    axis = cv2.Rodrigues(second @ first.T)[0].ravel()  # north, east, down; as long as the angle turned
    north, east, down = np.degrees(axis * between.doubt).tolist()
    return _Turn(cv2.Rodrigues(axis * between.share)[0] @ first, abs(down), math.hypot(north, east))


def _angle_fields(turn: _Turn) -> dict:
    yaw_deg, pitch_deg, roll_deg = (round(angle, 2) for angle in angles_deg(turn.matrix))
    return {
        "yaw_deg": yaw_deg,
        "pitch_deg": pitch_deg,
        "roll_deg": roll_deg,
        "yaw_sigma_deg": round(math.hypot(Pose().yaw_sigma_deg, turn.yaw_sigma_deg), 1),
        "tilt_sigma_deg": round(math.hypot(Pose().tilt_sigma_deg, turn.tilt_sigma_deg), 1),
    }


def is_fix(lat: float, lon: float) -> bool:
    return Pose(lat=lat, lon=lon).fix is not None


def angles_of_quaternion(wxyz: Sequence[float]) -> Angles:
    """NaN for one that is no rotation."""
    length = math.hypot(*wxyz[1:])
    if not 0.5 < math.hypot(*wxyz) < 2:
        return math.nan, math.nan, math.nan
    axis = np.array(wxyz[1:], float) * (2 * math.atan2(length, wxyz[0]) / (length or 1))
    return angles_deg(cv2.Rodrigues(axis)[0])
