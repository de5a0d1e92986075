"""Telemetry from the subtitle (.SRT) file that a DJI aircraft writes beside each video."""

from __future__ import annotations

import logging
import math
import re
from pathlib import Path

from sar_detect.errors import UsageError
from sar_detect.sources.telemetry import Fix, Telemetry, is_fix

MAX_BYTES = 200_000_000  # an hour and a half of the wordiest dialect at 60 frames a second
_SPACES = re.compile(r"[^\S\n]+")
_NUMBER = r"([-+]?\d{1,9}(?:\.\d{1,20})?)"
_CUE = re.compile(r"^[^\w\n]*(\d{1,3}):(\d\d):(\d\d)[,.](\d{1,3})[^\S\n]*-->.*$", re.MULTILINE)
# The closing bracket, unit or space shows that a value was not cut off with the end of the file.
_KEYS = r"latitude|longt?itude|rel_alt|abs_alt|barometer|hb|gb_\w+|drone_yaw|focal_len|dzoom_ratio"
_VALUE = re.compile(rf"\b({_KEYS}) ?: ?{_NUMBER}(?=[\]m,\s])")
_HEIGHT = re.compile(rf", ?h {_NUMBER}m")
_GPS = re.compile(rf"gps ?\( ?{_NUMBER} ?, ?{_NUMBER} ?, ?[-+\d.]+(m?) ?\)")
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
    telemetry = Telemetry("pressure")
    entries = [
        (int(hours) * 3600 + int(minutes) * 60 + float(f"{seconds}.{fraction}"), body)
        for hours, minutes, seconds, fraction, body in zip(*[iter(parts)] * 5)
    ]
    for time_s, body in sorted(entries, key=lambda entry: entry[0]):
        _add_entry(telemetry, time_s, _SPACES.sub(" ", body.lower()))
    return telemetry


def _add_entry(telemetry: Telemetry, time_s: float, body: str) -> None:
    values = dict(_VALUE.findall(body))
    lat, lon = values.get("latitude"), values.get("longitude", values.get("longtitude"))
    if gps := _GPS.search(body):
        # Only the Matrice 300, whose third value is in metres, puts the latitude first.
        lat, lon = (gps[1], gps[2]) if gps[3] else (gps[2], gps[1])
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

    if {"gb_yaw", "gb_pitch", "gb_roll"} <= values.keys():
        telemetry.gimbal.add(
            time_s, (float(values["gb_yaw"]), float(values["gb_pitch"]), float(values["gb_roll"]))
        )
    if "drone_yaw" in values:
        telemetry.heading.add(time_s, (float(values["drone_yaw"]), 0.0, 0.0))
    for part, pitch, roll, yaw in _ANGLES.findall(body):
        series = telemetry.gimbal if part == "g" else telemetry.airframe
        series.add(time_s, (float(yaw), float(pitch), float(roll)))

    if float(values.get("focal_len", 0)) > 0:
        # Older dialects write tenths of a millimetre, with no point; the H20 writes 10000 for no zoom.
        focal_mm = float(values["focal_len"]) / (1 if "." in values["focal_len"] else 10)
        zoom = float(values.get("dzoom_ratio", 1))
        telemetry.focal_35mm.add(time_s, focal_mm * max(zoom / 10_000 if zoom >= 1000 else zoom, 1))
