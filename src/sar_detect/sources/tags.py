"""What a photo's EXIF and XMP tags say of its camera. Makers' conventions are settled here, once."""

from __future__ import annotations

import math
import os
import re
from contextlib import suppress
from datetime import datetime
from typing import Any, NamedTuple
from xml.parsers import expat

import numpy as np
from msgspec.structs import replace

from sar_detect.geo.camera import NOSE_YAW_SIGMA_DEG, Datum, Lens, Pose, angles_deg, rotation
from sar_detect.sources.fields import Fields, as_number, exif_fields, open_photo, stored_size, xmp_fields
from sar_detect.sources.framing import alteration

_THERMAL_SIZES = {(640, 512), (1280, 1024), (336, 256), (320, 256)}
_THERMAL_TAGS = ("ImageSource", "CameraSource", "BandName", "Model", "ImageDescription")
_THERMAL_WORDS = re.compile(r"(infrared(camera)?|lwir|thermal|flir|xt s|(white|black)hot|ironred)$", re.I)
# A pixel, and the focal length where there is no choice, in millimetres. The XT calls itself FLIR.
_THERMAL_CAMERAS = {"FLIR": (0.017, None), "XT S": (0.017, 19.0), "MAVIC2-ENTERPRISE-ADVANCED": (0.012, 9.0)}
_MM_PER_UNIT = {2: 25.4, 3: 10.0, 4: 1.0}
_RTK_FIXED, _RTK_FLOAT = 50, 34


class Tags(NamedTuple):
    pose: Pose = Pose()
    lens: Lens | None = None
    taken_at: datetime | None = None  # by the camera's clock
    is_thermal: bool = False


def read_tags(photo: bytes | str | os.PathLike[str]) -> Tags:
    """From a photo's path or content. What is missing or damaged is left unknown: this never raises."""
    fields, size_wh = Fields(), (0, 0)
    # Pillow raises many kinds of error on damaged tags. What was read until then is kept.
    with suppress(Exception), open_photo(photo) as image:
        size_wh = stored_size(image)
        with suppress(expat.ExpatError):
            fields.update(xmp_fields(image))
        fields.update(exif_fields(image))
    if not min(size_wh):
        return Tags()
    is_thermal = (
        any(_THERMAL_WORDS.match(fields.text(name)) for name in _THERMAL_TAGS)
        or "FlirSegment" in fields
        or (size_wh in _THERMAL_SIZES and "Make" in fields)  # sensor sizes that no colour camera has
    )
    pose = _pose(fields)
    pose = replace(pose, altered=alteration(photo, fields, size_wh, pose))
    # A turned photo still shows how large people are. A crop or a panorama has lost its scale.
    lens = _lens(fields, size_wh, is_thermal, pose.zoom) if pose.altered in (None, "turned") else None
    return Tags(pose, lens, _taken_at(fields), is_thermal)


def _taken_at(fields: Fields) -> datetime | None:
    for name in ("DateTimeOriginal", "CreateDate"):
        with suppress(ValueError):
            return datetime.strptime(re.sub(r"\D", " ", fields.text(name)[:19]), "%Y %m %d %H %M %S")
    return None


def _pose(fields: Fields) -> Pose:
    maker = fields.text("Make").lower()
    lat = fields.number("GpsLatitude", "Latitude")
    lon = fields.number("GpsLongitude", "GpsLongtitude", "Longitude")
    if not (lat and lon):
        lat, lon = _degrees(fields, "GPSLatitude", "S"), _degrees(fields, "GPSLongitude", "W")
    pose = Pose(lat=lat, lon=lon)
    if pose.fix is None or fields.text("GPSStatus") == "V":
        pose = Pose()
    pose = replace(pose, **_heights(fields, maker), **_angles(fields, maker))
    pose = pose.zoomed(fields.number("DigitalZoomRatio"))
    if fields.number("RtkFlag") == _RTK_FIXED:
        return replace(pose, position_sigma_m=0.2, altitude_sigma_m=0.2, yaw_sigma_deg=2.0)
    return pose


def _degrees(fields: Fields, name: str, negative: str) -> float | None:
    parts = fields.get(name)
    numbers = [as_number(part) for part in parts] if isinstance(parts, tuple) else []
    hemisphere = fields.text(name + "Ref").upper()
    if not numbers or numbers[0] is None or hemisphere not in ("N", "S", "E", "W"):
        return None
    magnitude = sum((number or 0) / 60**place for place, number in enumerate(numbers[:3]))
    return round(-abs(magnitude) if hemisphere == negative else magnitude, 8)


def _heights(fields: Fields, maker: str) -> dict[str, Any]:
    altitude_m = fields.number("AltitudeAMSL", "AbsoluteAltitude")
    if altitude_m is None:
        altitude_m = fields.number("GPSAltitude")
        if altitude_m and fields.get("GPSAltitudeRef") in (1, b"\1"):
            altitude_m = -altitude_m
    model = fields.text("Model").lower()
    datum: Datum | None
    if fields.number("RtkFlag") in (_RTK_FIXED, _RTK_FLOAT) or fields.text("AltitudeType") == "RtkAlt":
        datum = "ellipsoid"
    elif "autel" in maker:
        datum = "ellipsoid" if "GimbalPitchDegree" in fields else "sea-level"
    elif "GimbalPitchDegree" in fields or maker in ("dji", "hasselblad"):
        datum = "pressure"
    elif "parrot" in maker and model.startswith("anafi"):
        datum = "ellipsoid" if model.endswith("ai") else "sea-level"
    elif "AltitudeAMSL" in fields or ("skydio" in maker and "x10" not in model):
        datum = "sea-level"
    else:
        datum = "ellipsoid" if "sensefly" in maker else None
    height_m = fields.number("RelativeAltitude", "CameraPositionFLU.Z", "AboveGroundAltitude", "Height")
    return {"height_m": height_m, "altitude_m": altitude_m, "datum": None if altitude_m is None else datum}


def _angles(fields: Fields, maker: str) -> dict[str, Any]:
    for pattern in ("Gimbal{}Degree", "Camera{}Degree", "CameraOrientationNED.{}"):
        yaw, pitch, roll = (fields.number(pattern.format(axis)) for axis in ("Yaw", "Pitch", "Roll"))
        if yaw or pitch or roll:  # small DJI aircraft write three zeros wherever the camera points
            return {"yaw_deg": yaw, "pitch_deg": pitch, "roll_deg": roll or 0.0}
    yaw, pitch = fields.number("Yaw", "Heading"), fields.number("Pitch", "PitchAngle")
    roll = fields.number("Roll", "RollAngle") or 0.0
    if yaw is None or pitch is None:
        return _nose(fields)
    if "autel" in maker:  # most count up from straight down; the Evo Lite Enterprise counts down from level
        return {"yaw_deg": yaw, "pitch_deg": pitch if pitch < 0 else pitch - 90, "roll_deg": roll}
    if "sensefly" in maker or "CamId" in fields or "AltitudeWGS84" in fields:
        # These are the airframe's angles, and the camera is fixed in its belly.
        yaw, pitch, roll = (round(a, 3) for a in angles_deg(rotation(yaw, pitch, roll) @ rotation(0, -90, 0)))
        return {
            "yaw_deg": yaw,
            "pitch_deg": pitch,
            "roll_deg": roll,
            "yaw_sigma_deg": 10,
            "tilt_sigma_deg": 3,
        }
    return {}


def _nose(fields: Fields) -> dict[str, Any]:
    """The aircraft's heading, for a camera that gives no angles of its own."""
    yaw, pitch, roll = (fields.number(f"Flight{axis}Degree") for axis in ("Yaw", "Pitch", "Roll"))
    if yaw is None or not (yaw or pitch or roll):
        return {}
    cannot_pan = "GimbalYawDegree" in fields  # the aircraft that write zeros
    return {"yaw_deg": yaw, "yaw_sigma_deg": NOSE_YAW_SIGMA_DEG, "follows_nose": cannot_pan}


def _lens(fields: Fields, size_wh: tuple[int, int], is_thermal: bool, zoom: float) -> Lens | None:
    # Thermal photos carry their colour camera's calibration, or one in other units.
    lens = (None if is_thermal else _calibrated_lens(fields, size_wh)) or _nominal_lens(fields, size_wh)
    lens = lens or (_thermal_lens(fields, size_wh) if is_thermal else None)
    if lens is None or not 0.3 < min(lens.focal) <= max(lens.focal) < 500:  # a fisheye is no pinhole
        return None
    if zoom > 1:  # some cameras count the zoom in the focal length already, hence the wide error
        lens = replace(lens.zoomed(zoom), focal_sigma=0.25)
    orientation = fields.number("Orientation") or 1
    return replace(lens, orientation=int(orientation)) if orientation in range(2, 9) else lens


def _thermal_lens(fields: Fields, size_wh: tuple[int, int]) -> Lens | None:
    """Of the cameras that state neither a 35 mm equivalent nor their sensor's size."""
    pixel_mm, fixed_mm = _THERMAL_CAMERAS.get(fields.text("Model"), (None, None))
    focal_mm = fields.number("FocalLength") or fixed_mm
    if not (pixel_mm and focal_mm and size_wh in ((640, 512), (336, 256))):
        return None
    focal = round(focal_mm / (pixel_mm * size_wh[0]), 6)
    return Lens(focal=(focal, focal), focal_sigma=0.1)


def _calibrated_lens(fields: Fields, size_wh: tuple[int, int]) -> Lens | None:
    focal_px = fields.number("CalibratedFocalLength", "CalibratedFocalLength.X")
    centre_x = fields.number("CalibratedOpticalCenterX", "CalibratedOpticalCenter.X")
    dewarp = [as_number(part) for part in fields.text("DewarpData").rpartition(";")[2].split(",")]
    numbers = [number for number in dewarp if number is not None]
    if not focal_px or not centre_x:
        return None
    # The figures are in pixels of the full-size photo, whose width no tag gives reliably once it is resized.
    width = size_wh[0] if math.isclose(2 * centre_x, size_wh[0], rel_tol=0.05) else 2 * centre_x
    is_sound = len(numbers) == 9 and (np.abs(numbers[2:]) < [width / 4, width / 4, 2, 2, 0.02, 0.02, 2]).all()
    if fields.number("DewarpFlag") == 0 and is_sound:
        fx, fy, cx, cy = (round(number / width, 6) for number in numbers[:4])
        k1, k2, p1, p2, k3 = numbers[4:]
        return Lens(focal=(fx, fy), centre=(cx, cy), distortion=(k1, k2, p1, p2, k3), focal_sigma=0.01)
    focal = round(focal_px / width, 6)
    return Lens(focal=(focal, focal), focal_sigma=0.1 if fields.number("DewarpFlag") == 0 else 0.03)


def _nominal_lens(fields: Fields, size_wh: tuple[int, int]) -> Lens | None:
    equivalent_mm = fields.number("FocalLengthIn35mmFilm")
    if equivalent_mm:
        return Lens.from_35mm(equivalent_mm, size_wh)
    focal_mm, resolution = fields.number("FocalLength"), fields.number("FocalPlaneXResolution")
    unit_mm = _MM_PER_UNIT.get(int(fields.number("FocalPlaneResolutionUnit") or 2))
    if not (focal_mm and resolution and unit_mm):
        return None
    sensor_mm = (fields.number("ExifImageWidth") or size_wh[0]) / resolution * unit_mm
    is_real = 4 < sensor_mm < 60  # the resolution may be a placeholder, or stale after resizing
    return Lens(focal=(focal_mm / sensor_mm, focal_mm / sensor_mm), focal_sigma=0.1) if is_real else None
