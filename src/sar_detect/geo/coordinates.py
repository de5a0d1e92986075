"""One position, written in the ways that search teams use. All are on WGS 84."""

from __future__ import annotations

import functools
import threading

import mgrs
import pyproj

_MGRS_TURN = threading.Lock()  # its C library keeps the zone in globals, and older releases do not guard them


def coordinate_formats(lat: float, lon: float) -> dict[str, str]:
    """DD, DDM, DMS, UTM and MGRS, each to about a metre. UTM is left out near the poles, where it ends."""
    formats = {
        "DD": f"{lat:.6f}, {lon:.6f}",
        "DDM": f"{_minutes(lat, 'NS')} {_minutes(lon, 'EW')}",
        "DMS": f"{_seconds(lat, 'NS')} {_seconds(lon, 'EW')}",
    }
    with _MGRS_TURN:
        reference = mgrs.MGRS().toMGRS(lat, lon)
    zone, square, digits = reference[:-12].strip(), reference[-12:-10], reference[-10:]
    if zone[0].isdigit():  # the zone comes from MGRS, which knows the exceptions off Norway and Svalbard
        easting, northing = _utm(int(zone[:-1]), lat < 0)(lon, lat)
        formats["UTM"] = f"{zone} {int(easting)}E {int(northing)}N"
    formats["MGRS"] = f"{zone} {square} {digits[:5]} {digits[5:]}"
    return formats


@functools.lru_cache(maxsize=None)
def _utm(zone: int, south: bool) -> pyproj.Proj:
    return pyproj.Proj(proj="utm", zone=zone, south=south, ellps="WGS84")


def _minutes(degrees: float, hemispheres: str) -> str:
    # Rounding comes first, so that 59.99999 minutes carry into the degrees.
    whole, part = divmod(round(abs(degrees) * 60e4), 600_000)
    return f"{whole}°{part / 1e4:07.4f}'{hemispheres[degrees < 0]}"


def _seconds(degrees: float, hemispheres: str) -> str:
    minutes, part = divmod(round(abs(degrees) * 3600e2), 6000)
    return f"{minutes // 60}°{minutes % 60:02d}'{part / 100:05.2f}\"{hemispheres[degrees < 0]}"
