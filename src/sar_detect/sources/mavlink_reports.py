"""What MAVLink messages say: which sender is the aircraft, and its position, angles and lens."""

from __future__ import annotations

import math
from typing import Any, NamedTuple, Sequence, Tuple

from pymavlink.dialects.v20 import ardupilotmega as dialect

from sar_detect.errors import UsageError
from sar_detect.sources.telemetry import Angles, Fix, Series, Telemetry, angles_of_quaternion, is_fix

Sender = Tuple[int, int]  # a system, and a component of it

_AIRFRAME_REPORTS = ("GLOBAL_POSITION_INT", "GPS_RAW_INT", "ATTITUDE", "ATTITUDE_QUATERNION")
_GIMBAL_REPORTS = ("GIMBAL_DEVICE_ATTITUDE_STATUS", "MOUNT_ORIENTATION", "MOUNT_STATUS")
_LENS_REPORTS = ("CAMERA_FOV_STATUS", "CAMERA_INFORMATION")
REPORTS = (*_AIRFRAME_REPORTS, *_GIMBAL_REPORTS, *_LENS_REPORTS)
CAMERAS = range(100, 106)
_PAYLOADS = {*CAMERAS, 154, *range(171, 176)}  # cameras and gimbals, which may send ATTITUDE too
# An antenna tracker runs an autopilot's code, and reports its own position and attitude as one does.
_NO_AIRCRAFT = {
    getattr(dialect, f"MAV_TYPE_{name}") for name in ("ANTENNA_TRACKER", "GCS", "GIMBAL", "ADSB", "CAMERA")
}
# These count only if nothing else reports. A companion computer may bridge from another maker's autopilot.
_UNLIKELY_TYPES = {
    getattr(dialect, f"MAV_TYPE_{name}")
    for name in ("ONBOARD_CONTROLLER", "GROUND_ROVER", "SURFACE_BOAT", "SUBMARINE")
}
_BARRED, _UNLIKELY, _UNKNOWN, _AUTOPILOT = range(4)  # how far a sender's heartbeat speaks for it
_SILENT, _REPORTING, _PLACED = range(3)  # and its reports
_BURST_S = 0.05


class Wanted(NamedTuple):
    """The aircraft and the camera that the video comes from, where a link carries several."""

    system: int | None = None
    camera: int | None = None  # from 1 for those of the autopilot, or else its component

    @classmethod
    def of(cls, system: int | None, camera: int | None, knows_fov: bool) -> Wanted:
        """From a user's choice. Where the field of view is given, a second camera leaves nothing in doubt."""
        for number in system, camera:
            if number is not None and number not in range(1, 256):
                raise UsageError(f"a MAVLink system or camera is a number from 1 to 255, not {number!r}")
        return cls(system, camera or (1 if knows_fov else None))


ANY = Wanted()


def sender_of(message: Any) -> Sender:
    return message.get_srcSystem(), message.get_srcComponent()


class Roster:
    """Chooses the aircraft: the first sender of positions, unless a heartbeat tells against it."""

    def __init__(self, system: int | None) -> None:
        self.aircraft: Sender | None = None
        self._system = system
        self._ranks: dict[Sender, tuple[int, int]] = {}  # by its reports, and by its heartbeat

    @property
    def autopilots(self) -> list[Sender]:
        """Those to ask for reports: all, until one has given a position."""
        ranks = dict(self._ranks)
        if (aircraft := self.aircraft) and ranks[aircraft][0] == _PLACED:
            return [aircraft]
        return [sender for sender, (_, kind) in ranks.items() if kind == _AUTOPILOT]

    @property
    def doubt(self) -> str | None:
        systems = {sender[0] for sender, rank in dict(self._ranks).items() if rank == (_PLACED, _AUTOPILOT)}
        aircraft = self.aircraft
        return f"{len(systems)} aircraft, using {aircraft[0]}" if aircraft and len(systems) > 1 else None

    def add(self, message: Any) -> None:
        sender, name = sender_of(message), message.get_type()
        if self._system not in (None, sender[0]) or sender[1] in _PAYLOADS:
            return
        before = reports, kind = self._ranks.get(sender, (_SILENT, _UNKNOWN))
        if name == "HEARTBEAT":
            is_unlikely = (
                message.type in _UNLIKELY_TYPES or message.autopilot == dialect.MAV_AUTOPILOT_INVALID
            )
            kind = _BARRED if message.type in _NO_AIRCRAFT else _UNLIKELY if is_unlikely else _AUTOPILOT
        elif name in _AIRFRAME_REPORTS:
            is_placed = name == "GLOBAL_POSITION_INT" and is_fix(message.lat / 1e7, message.lon / 1e7)
            reports = max(reports, _PLACED if is_placed else _REPORTING)
        if kind == _UNLIKELY:
            reports = min(reports, _REPORTING)
        if (reports, kind) == before:
            return
        ranks = self._ranks
        ranks[sender] = reports, kind
        eligible = [
            each
            for each in (self.aircraft, *ranks)  # of equals, the present one stays
            if each and ranks[each][1] != _BARRED and ranks[each] != (_SILENT, _UNLIKELY)
        ]
        self.aircraft = max(eligible, key=ranks.__getitem__, default=None)


class _Lenses:
    """Keeps each camera's field of view apart, and gives that of one: the wanted, or else the first."""

    def __init__(self, wanted: int | None, memory_s: float) -> None:
        self._wanted, self._memory_s = wanted, memory_s
        self._series: dict[tuple[int, str], Series[float]] = {}
        self._cameras: set[int] = set()
        self._burst: list[Any] = []
        self._burst_s, self._longest_burst = -math.inf, 0

    @property
    def chosen(self) -> tuple[int, str] | None:
        """A camera knows its zoom, where an autopilot repeats a setting. So its own word counts first."""
        own = [min(cameras)] if (cameras := self._cameras.intersection(CAMERAS)) else []
        cameras_in_turn = [self._wanted] if self._wanted else [*own, 1]
        keys = ((camera, name) for camera in cameras_in_turn for name in _LENS_REPORTS)
        return next((key for key in keys if key in self._series), None)

    @property
    def fov_deg(self) -> Series[float]:
        return self._series[key] if (key := self.chosen) else Series(self._memory_s)

    @property
    def doubt(self) -> str | None:
        cameras = {camera for camera, _ in list(self._series)}
        count = max(len(cameras.intersection(CAMERAS)), len(cameras.difference(CAMERAS)))
        key = None if self._wanted else self.chosen
        return f"{count} cameras, using {key[0]}" if key and count > 1 else None

    def add(self, time_s: float, message: Any) -> None:
        component, device = message.get_srcComponent(), getattr(message, "camera_device_id", 0)
        if component in CAMERAS or device:
            self._note(time_s, component if component in CAMERAS else device, message)
        elif message.get_type() == "CAMERA_INFORMATION":
            self._note(time_s, message.lens_id + 1, message)
        else:
            self._add_unnamed(time_s, message)

    def _add_unnamed(self, time_s: float, message: Any) -> None:
        """ArduPilot sends one for each of its cameras, in a burst, and only their order tells them apart."""
        last = self._burst[-1] if self._burst else None
        if last and last.get_msgbuf() == message.get_msgbuf():  # it came by two routes
            return
        if (
            not last
            or max(time_s - self._burst_s, abs(message.time_boot_ms - last.time_boot_ms) / 1e3) > _BURST_S
        ):
            self._burst, self._burst_s = [], time_s
        self._burst.append(message)
        if len(self._burst) >= self._longest_burst:  # or one is still to come, or was lost
            self._longest_burst = len(self._burst)
            for camera, each in enumerate(self._burst, 1):
                self._note(time_s, camera, each)

    def _note(self, time_s: float, camera: int, message: Any) -> None:
        self._cameras.add(camera)
        if message.get_type() == "CAMERA_FOV_STATUS":
            fov_deg = message.hfov
        else:
            fov_deg = math.degrees(2 * math.atan2(message.sensor_size_h / 2, message.focal_length))
        if 0 < fov_deg < 179:
            self._series.setdefault((camera, message.get_type()), Series(self._memory_s)).add(time_s, fov_deg)


class Interpreter:
    """Adds the reports of one aircraft, and of the gimbals and cameras in its system, to `telemetry`."""

    def __init__(self, aircraft: Sender | None, camera: int | None, memory_s: float = math.inf) -> None:
        self.aircraft, self.telemetry = aircraft, Telemetry("sea-level", memory_s)
        self.lenses = _Lenses(camera, memory_s)
        self._camera = camera
        self._has_fix = True
        self._error_m = 0.0
        self._gimbal: tuple[int, ...] | None = None

    def add(self, time_s: float, message: Any) -> None:
        kind = message.get_type()
        if self.aircraft and message.get_srcSystem() != self.aircraft[0]:
            return
        if kind in _GIMBAL_REPORTS:
            self._add_gimbal(time_s, message)
        elif kind in _LENS_REPORTS:
            self.lenses.add(time_s, message)
            self.telemetry.fov_deg = self.lenses.fov_deg
        elif sender_of(message) == self.aircraft:
            self._add_airframe(time_s, message)

    def _add_airframe(self, time_s: float, message: Any) -> None:
        kind, telemetry = message.get_type(), self.telemetry
        if kind == "GLOBAL_POSITION_INT":
            if self._has_fix and is_fix(message.lat / 1e7, message.lon / 1e7):
                fix = Fix(
                    message.lat / 1e7,
                    message.lon / 1e7,
                    message.relative_alt / 1e3,
                    message.alt / 1e3,
                    self._error_m,
                )
                telemetry.fixes.add(time_s, fix)
            if message.hdg != 65535:
                telemetry.heading.add(time_s, (message.hdg / 100, 0.0, 0.0))
        elif kind == "GPS_RAW_INT":
            self._has_fix = message.fix_type >= dialect.GPS_FIX_TYPE_3D_FIX
            self._error_m = message.h_acc / 1e3 if message.h_acc < 2**32 - 1 else 0.0
        elif kind == "ATTITUDE":
            radians = (message.yaw, message.pitch, message.roll)
            _add_angles(telemetry.airframe, time_s, [*map(math.degrees, radians)])
        elif kind == "ATTITUDE_QUATERNION":
            wxyz = (message.q1, message.q2, message.q3, message.q4)
            _add_angles(telemetry.airframe, time_s, angles_of_quaternion(wxyz))

    def _add_gimbal(self, time_s: float, message: Any) -> None:
        # Autopilots send old and new messages side by side, and may carry two gimbals. Keep to one voice: the
        # newest kind of message, which has the highest id, from the wanted camera's gimbal or else the first.
        device = getattr(message, "gimbal_device_id", 0)
        voice = (-message.get_msgId(), device != self._camera, message.get_srcComponent(), device)
        self._gimbal = min(voice, self._gimbal or voice)
        if voice != self._gimbal:
            return
        if message.get_type() == "GIMBAL_DEVICE_ATTITUDE_STATUS":
            angles = angles_of_quaternion(message.q)
            is_from_north = message.flags & dialect.GIMBAL_DEVICE_FLAGS_YAW_IN_EARTH_FRAME or (
                message.flags & dialect.GIMBAL_DEVICE_FLAGS_YAW_LOCK
                and not message.flags & dialect.GIMBAL_DEVICE_FLAGS_YAW_IN_VEHICLE_FRAME
            )
        elif message.get_type() == "MOUNT_ORIENTATION":
            # yaw_absolute is an extension, which reads as 0 when it was not sent.
            is_from_north = math.isnan(message.yaw) or abs(message.yaw_absolute) > 0
            angles = (message.yaw_absolute if is_from_north else message.yaw, message.pitch, message.roll)
        else:
            angles = (message.pointing_c / 100, message.pointing_a / 100, message.pointing_b / 100)
            is_from_north = False
        _add_angles(
            self.telemetry.gimbal if is_from_north else self.telemetry.gimbal_from_heading, time_s, angles
        )


def _add_angles(series: Series[Angles], time_s: float, angles: Sequence[float]) -> None:
    if all(map(math.isfinite, angles)):  # NaN is MAVLink's word for unknown
        series.add(time_s, (angles[0], angles[1], angles[2]))
