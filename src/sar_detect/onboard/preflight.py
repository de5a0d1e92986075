"""The checks before a flight. Each tries the real thing, and none sends an alert."""

from __future__ import annotations

import time
from pathlib import Path
from typing import Callable

import numpy as np

from sar_detect.checks import Check
from sar_detect.detector import Detector
from sar_detect.mission.locating import Locator
from sar_detect.onboard.alerts import Health
from sar_detect.onboard.navigation import Navigation
from sar_detect.onboard.outbox import Destination
from sar_detect.onboard.recorder import folder_bytes, free_bytes
from sar_detect.sources.frames import Frame
from sar_detect.sources.live import Camera
from sar_detect.sources.palettes import undo_palette
from sar_detect.sources.quality import heat_fault, quality_fault
from sar_detect.sources.thermal import recognise_sensor
from sar_detect.store.folder import Writer
from sar_detect.store.records import Sensor

_CAMERA_WAIT_S, _FREEZE_WAIT_S, _LINK_WAIT_S = 10.0, 2.5, 3.0
_LEAST_FPS = 2.0
_LEAST_ROOM_BYTES = 500e6  # an hour of lines and pictures, with a margin


def check_camera(camera: Camera, sensor: Sensor | None = None) -> tuple[Check, Frame | None]:
    arrival = camera.take(_CAMERA_WAIT_S)
    if arrival is None:
        gap = camera.open_gap() or next(iter(camera.take_gaps()), None)
        reason = gap.reason if gap else "no picture"
        return Check(
            "camera", f"{camera.name}: {reason}", "problem", "check its power, cable and address"
        ), None
    detail = "{}: {}x{}".format(camera.name, *arrival.frame.size_wh)
    rgb = arrival.frame.rgb
    is_thermal = (sensor or recognise_sensor(rgb)) != "colour"
    detail += ", thermal" * is_thermal
    if fault := heat_fault(undo_palette(rgb)) if is_thermal else quality_fault(rgb):
        return Check(
            "camera", f"{detail}, {fault}", "warning", "check the lens cap, the focus and the camera's mode"
        ), arrival.frame
    time.sleep(_FREEZE_WAIT_S)
    if camera.open_gap() or camera.take(2.0) is None:
        return Check(
            "camera", f"{detail}, but it does not change", "warning", "move it, and try again"
        ), arrival.frame
    return Check("camera", detail), arrival.frame


def check_engine(detector: Detector, frame: Frame | None) -> Check:
    rgb = np.zeros((1080, 1920, 3), np.uint8) if frame is None else frame.rgb
    detector.search(rgb)
    start_s = time.perf_counter()
    smallest, largest = detector.search(rgb).person_px
    fps = 1 / (time.perf_counter() - start_s)
    backend = f"{detector.models[0].backend.name} {detector.models[0].backend.precision}"
    detail = f"{backend}, {fps:.1f} frames a second, for people of {smallest:g} to {largest:g} px"
    if fps < _LEAST_FPS:
        return Check("engine", detail, "warning", "run `sar-detect build`, or raise the least of --person-px")
    return Check("engine", detail)


def check_telemetry(navigation: Navigation, locator: Locator) -> Check:
    if not navigation.has_telemetry:
        return Check("telemetry", "none, so alerts will have no positions", "warning", "give --telemetry")

    def problem() -> str | None:
        if navigation.channel and navigation.channel.failure:
            return f"{navigation.channel.name}: {navigation.channel.failure}"
        tags = navigation.tags_at(navigation.camera.now_s, (1920, 1080))
        view = locator.projection(tags.pose, tags.lens, (1920, 1080))
        is_on_the_ground = (
            view.ground is None and view.pose.height_m is not None and "take-off" in str(view.problem)
        )
        return None if is_on_the_ground else view.problem

    if remaining := _wait_for_none(problem):
        pose = navigation.tags_at(navigation.camera.now_s, (1920, 1080)).pose
        if pose.fix and not locator.placement.trust_tags:
            detail = f"{remaining}, so positions come only once the aircraft flies over ground with detail"
            return Check("telemetry", detail, "warning", "check --mount and --fov")
        cure = "check the link, the GPS fix, --mount and --fov"
        return Check("telemetry", f"alerts would have no positions: {remaining}", "problem", cure)
    return Check("telemetry", "position, camera angles and lens are known")


def check_disk(folder: Path, max_bytes: float) -> Check:
    Writer(folder).close()
    room = min(max_bytes - folder_bytes(folder), free_bytes(folder))
    detail = f"{folder} has room for {max(room, 0) / 1e9:.1f} GB"
    if room < _LEAST_ROOM_BYTES:
        return Check("disk", detail, "problem", "move earlier flights off it, or raise --max-disk-gb")
    return Check("disk", detail)


def check_link(destination: Destination) -> Check:
    def problem() -> str | None:
        try:
            destination.send_heartbeat(Health(trouble="preflight check"))
        except OSError as error:
            return destination.failure or str(error)
        time.sleep(destination.turn_s)  # a refusal takes a moment to come back
        return destination.failure

    if remaining := _wait_for_none(problem):
        return Check("link", f"{destination.name}: {remaining}", "problem", "check the radio and the address")
    return Check("link", f"{destination.name}: a heartbeat was sent; see that the ground shows it")


def _wait_for_none(problem: Callable[[], str | None]) -> str | None:
    deadline_s = time.monotonic() + _LINK_WAIT_S
    while (remaining := problem()) and time.monotonic() < deadline_s:
        time.sleep(0.2)
    return remaining
