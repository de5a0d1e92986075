"""Telemetry from the subtitles that a DJI aircraft writes for each video."""

from __future__ import annotations

import logging
import math
import re
from pathlib import Path
from typing import Iterable

from sar_detect.errors import UsageError
from sar_detect.sources.telemetry import Fix, Telemetry, is_fix

MAX_BYTES = 200_000_000  # an hour and a half of the wordiest dialect at 60 frames a second
_SPACES = re.compile(r"[^\S\n]+")
_NUMBER = r"([-+]?\d{1,9}(?:\.\d{1,20})?)"
_CUE = re.compile(r"^[^\w\n]*(\d{1,3}):(\d\d):(\d\d)[,.](\d{1,3})[^\S\n]*-->.*$", re.MULTILINE)
# The closing bracket, unit or space shows that a value was not cut off with the end of the file.
_KEYS = r"latitude|longt?itude|rel_alt|abs_alt|barometer|hb|gb_\w+|drone_yaw|focal_len"
_VALUE = re.compile(rf"\b({_KEYS}) ?: ?{_NUMBER}(?=[\]m,\s])")
_HEIGHT = re.compile(rf"(?:, ?h |\bh=){_NUMBER}m")
_ONE_LINE = re.compile(rf", ?[dh] {_NUMBER}m")
_ZOOM = re.compile(rf"\bdzoom(?:_ratio)? ?:? ?{_NUMBER}(?=[\]x,\s])")
_GPS = re.compile(rf"(?:gps|rtk) ?\( ?{_NUMBER} ?, ?{_NUMBER} ?, ?([-+\d.]+m?|n/a) ?\)")
_ANGLES = re.compile(rf"([fg])\.pry ?\( ?{_NUMBER}[^,\d]*, ?{_NUMBER}[^,\d]*, ?{_NUMBER}[^,\d()]*\)")


def telemetry_beside(video: Path) -> Telemetry | None:
    """Unusable subtitles cost only a warning: the people matter more than their positions."""
    name = f"{video.stem}.srt".lower()
    try:
        return next(
            (read_subtitles(p) for p in sorted(video.parent.iterdir()) if p.name.lower() == name), None
        )
    except (UsageError, OSError) as error:
        logging.getLogger(__name__).warning("%s; the finds in %s get no positions", error, video.name)
        return None


def read_subtitles(path: Path) -> Telemetry:
    """Times are those of the video. A dialect without positions gives telemetry without any."""
    if path.stat().st_size > MAX_BYTES:
        raise UsageError(f"{path} is over {MAX_BYTES // 10**6} MB, which no video's subtitles are")
    parts = _CUE.split(path.read_text("utf-8", errors="replace"))[1:]
    if not parts:
        raise UsageError(f"{path} has no timed entries: it is empty, is not a subtitle file, or is not UTF-8")
    return telemetry_in(
        (int(hours) * 3600 + int(minutes) * 60 + float(f"{seconds}.{fraction}"), body)
        for hours, minutes, seconds, fraction, body in zip(*[iter(parts)] * 5)
    )


def telemetry_in(entries: Iterable[tuple[float, str]]) -> Telemetry:
    """From the time and the text of each subtitle."""
    telemetry = Telemetry("pressure")
    for time_s, body in sorted(entries, key=lambda entry: entry[0]):
        _add_entry(telemetry, time_s, _SPACES.sub(" ", body.lower()))
    return telemetry


def _add_entry(telemetry: Telemetry, time_s: float, body: str) -> None:
    values = dict(_VALUE.findall(body))
    lat, lon = values.get("latitude"), values.get("longitude", values.get("longtitude"))
    if gps := _GPS.search(body):
        lat, lon = _latitude_first(gps, body)
    if lat and lon and is_fix(float(lat), float(lon)):
        # "altitude" is left alone: some aircraft count it from take-off, others from the sea.
        heights = [values[key] for key in ("rel_alt", "barometer", "hb") if key in values]
        heights += _HEIGHT.findall(body)
        decimals = max(len(text.partition(".")[2]) for text in (lat, lon))
        rounding_m = 10**-decimals * 111_320 / 2
        height_m = float(heights[0]) if heights else math.nan
        telemetry.fixes.add(
            time_s, Fix(float(lat), float(lon), height_m, float(values.get("abs_alt", math.nan)), rounding_m)
        )

    angles = {part: (yaw, pitch, roll) for part, pitch, roll, yaw in _ANGLES.findall(body)}
    if {"gb_yaw", "gb_pitch", "gb_roll"} <= values.keys():
        angles["g"] = values["gb_yaw"], values["gb_pitch"], values["gb_roll"]
    for part, (yaw, pitch, roll) in angles.items():
        turn = float(yaw), float(pitch), float(roll)
        if part == "f":
            telemetry.airframe.add(time_s, turn)
        elif any(turn):
            telemetry.gimbal.add(time_s, turn)
        else:  # small aircraft write three zeros wherever the camera points
            telemetry.cannot_pan = True
    if "drone_yaw" in values:
        telemetry.heading.add(time_s, (float(values["drone_yaw"]), 0.0, 0.0))

    if float(values.get("focal_len", 0)) > 0:
        # Older dialects write tenths of a millimetre, with no point.
        focal_mm = float(values["focal_len"]) / (1 if "." in values["focal_len"] else 10)
        telemetry.focal_35mm.add(time_s, focal_mm)
    if written := _ZOOM.search(body):
        zoom = float(written[1])
        telemetry.zoom.add(time_s, zoom / 10_000 if zoom >= 1000 else zoom)  # some write 10000 for 1x


def _latitude_first(gps: re.Match[str], body: str) -> tuple[str, str]:
    """The order of GPS(a, b, c) is not written down, so the dialect must tell."""
    first, second, third = gps.groups()
    # The Mavic Pro and the one-line dialect put the longitude first, and end with a count of satellites.
    # The Avata and the Matrice 300 put the latitude first, and end with metres.
    is_swapped = bool(_ONE_LINE.search(body)) or not (re.search("[.m]", third) or "barometer(" in body)
    if max(abs(float(first)), abs(float(second))) > 90:  # which no latitude is
        is_swapped = abs(float(first)) > 90
    return (second, first) if is_swapped else (first, second)
