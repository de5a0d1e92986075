"""The coordinate system that a GeoTIFF's keys describe. The numbers are those of OGC's GeoTIFF 1.1."""

from __future__ import annotations

from typing import Any, Mapping

from pyproj import CRS
from pyproj.crs import (
    BoundCRS,
    CompoundCRS,
    CoordinateOperation,
    Datum,
    Ellipsoid,
    GeographicCRS,
    ProjectedCRS,
)
from pyproj.crs.coordinate_operation import ToWGS84Transformation
from pyproj.database import get_units_map

_MODEL, _GEOGRAPHIC, _DATUM, _MERIDIAN, _ANGLE_UNIT, _ELLIPSOID = 1024, 2048, 2050, 2051, 2054, 2056
_MAJOR_M, _MINOR_M, _FLATTENING, _MERIDIAN_DEG, _TO_WGS84 = 2057, 2058, 2059, 2061, 2062
_PROJECTED, _CITATION, _CONVERSION, _METHOD, _UNIT, _UNIT_M = 3072, 3073, 3074, 3075, 3076, 3077
_VERTICAL, _VERTICAL_DATUM, _VERTICAL_UNIT = 4096, 4098, 4099
_OWN = 32767  # in place of an EPSG code
_ON_ELLIPSOID = (4979, *range(5001, 5034))
_ESRI = "ESRI PE String = "

# Each of PROJ's parameters, and the keys that may hold it.
_PARAMETERS = {
    "lat_1": (3078,),
    "lat_ts": (3078,),
    "lat_2": (3079,),
    "lon_0": (3095, 3080, 3084, 3088),
    "lat_0": (3081, 3085, 3089),
    "x_0": (3082, 3086, 3090),
    "y_0": (3083, 3087, 3091),
    "k_0": (3092, 3093),
    "alpha": (3094,),
    "gamma": (3096,),
}
_METHODS = {
    1: "tmerc",
    3: "omerc +no_uoff +lonc={lon_0}",
    7: "merc",
    8: "lcc",
    9: "lcc +lat_1={lat_0}",
    10: "laea",
    11: "aea",
    12: "aeqd",
    13: "eqdc",
    14: "stere",
    15: "stere +lat_0={pole} +lat_ts={lat_0}",
    16: "sterea",
    17: "eqc",
    18: "cass",
    21: "ortho",
    22: "poly",
    24: "sinu",
    26: "nzmg",
    28: "cea",
    9815: "omerc +lonc={lon_0}",
}


def crs_of(keys: Mapping[int, Any]) -> CRS:
    """Raises KeyError or pyproj's CRSError for one that is incomplete or of a rare kind."""
    crs = _horizontal(keys)
    vertical = keys.get(_VERTICAL, 0)
    if vertical in _ON_ELLIPSOID:
        return crs.to_3d()
    if not vertical and not keys.get(_VERTICAL_DATUM):
        return crs
    heights = CRS.from_epsg(_code(keys, _VERTICAL) or 5714)  # mean sea level
    if not _code(keys, _VERTICAL):
        heights = _in_unit(heights, height_unit_m(keys) or 1)
    return CompoundCRS("compound", [crs, heights])


def height_unit_m(keys: Mapping[int, Any]) -> float | None:
    return _unit_m(keys[_VERTICAL_UNIT]) if _code(keys, _VERTICAL_UNIT) else None


def _horizontal(keys: Mapping[int, Any]) -> CRS:
    if not _code(keys, _PROJECTED) and _ESRI in keys.get(_CITATION, ""):
        return CRS(keys[_CITATION].partition(_ESRI)[2].rstrip("|"))
    unit_m = _unit_m(keys[_UNIT]) if _code(keys, _UNIT) else keys.get(_UNIT_M)
    if _code(keys, _PROJECTED):
        crs = CRS.from_epsg(keys[_PROJECTED])
        listed_m = crs.axis_info[0].unit_conversion_factor
        return _in_unit(crs, unit_m) if unit_m and abs(unit_m / listed_m - 1) > 1e-9 else crs
    crs = _geographic(keys)
    if keys.get(_MODEL) != 2:
        crs = _in_unit(ProjectedCRS(_conversion(keys, unit_m or 1), geodetic_crs=crs), unit_m or 1)
    if _TO_WGS84 in keys and not _code(keys, _GEOGRAPHIC):
        return BoundCRS(crs, "EPSG:4326", ToWGS84Transformation(crs.geodetic_crs, *keys[_TO_WGS84]))
    return crs


def _geographic(keys: Mapping[int, Any]) -> CRS:
    if _code(keys, _GEOGRAPHIC):
        return CRS.from_epsg(keys[_GEOGRAPHIC])
    _need_degrees(keys)
    if _code(keys, _DATUM):
        return GeographicCRS(datum=Datum.from_epsg(keys[_DATUM]))
    if _code(keys, _MERIDIAN) not in (None, 8901) or keys.get(_MERIDIAN_DEG):
        raise KeyError("a prime meridian other than Greenwich")
    if _code(keys, _ELLIPSOID):
        known = Ellipsoid.from_epsg(keys[_ELLIPSOID])
        shape = f"+a={known.semi_major_metre} +b={known.semi_minor_metre}"
    else:
        minor = f"+rf={keys[_FLATTENING]}" if keys.get(_FLATTENING) else f"+b={keys[_MINOR_M]}"
        shape = f"+a={keys[_MAJOR_M]} {minor}"
    return CRS(f"+proj=longlat {shape}")


def _conversion(keys: Mapping[int, Any], unit_m: float) -> Any:
    if _code(keys, _CONVERSION):
        return CoordinateOperation.from_epsg(keys[_CONVERSION])
    _need_degrees(keys)
    values = {name: keys[key] for name, own in _PARAMETERS.items() for key in own[::-1] if key in keys}
    values.update({name: values.get(name, 0) * unit_m for name in ("x_0", "y_0")})
    usual = {"lat_0": 0, "pole": 90 if values.get("lat_0", 0) >= 0 else -90}
    method = _METHODS[keys[_METHOD]].format(**{**usual, **values})
    rest = " ".join(f"+{name}={value}" for name, value in values.items() if f"+{name}=" not in method)
    return CRS(f"+proj={method} {rest}").coordinate_operation


def _need_degrees(keys: Mapping[int, Any]) -> None:
    """Programs differ on whether another unit holds for a projection's angles."""
    if keys.get(_ANGLE_UNIT, 9102) not in (9102, 9122):
        raise KeyError("angles that are not in degrees")


def _in_unit(crs: CRS, unit_m: float) -> CRS:
    description = crs.to_json_dict()
    description.pop("id", None)
    description["name"] = "unnamed"
    for axis in description["coordinate_system"]["axis"]:
        axis["unit"] = {"type": "LinearUnit", "name": "unnamed", "conversion_factor": unit_m}
    return CRS.from_json_dict(description)


def _unit_m(code: int) -> float:
    return {int(unit.code): unit.conv_factor for unit in get_units_map("EPSG", "linear").values()}[code]


def _code(keys: Mapping[int, Any], key: int) -> int | None:
    return keys[key] if 0 < keys.get(key, 0) < _OWN else None
