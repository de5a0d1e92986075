import io
from datetime import datetime

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import ExifTags, Image
from pyproj import Geod

from sar_detect.geo.camera import rotation
from sar_detect.mission.coverage import measure_coverage
from sar_detect.mission.locating import Locator
from sar_detect.sources.tags import Tags, read_tags
from tests.geo.scenes import searched

GPS = {1: "S", 2: (33.0, 30.0, 36.0), 3: "W", 4: (70.0, 15.0, 0.0), 6: 812.0}
GIMBAL = {"GimbalYawDegree": "+40.5", "GimbalPitchDegree": "-60", "GimbalRollDegree": "0"}


def photo(make="DJI", xmp=(), elements="", gps=GPS, size=(80, 60), **tags):
    exif = Image.Exif()
    exif[ExifTags.Base.Make] = make
    exif[ExifTags.IFD.GPSInfo] = gps
    exif[ExifTags.IFD.Exif] = {ExifTags.Base[name]: value for name, value in tags.items()}
    attributes = " ".join(f'maker:{name}="{value}"' for name, value in dict(xmp).items())
    description = f"<rdf:Description {attributes}>{elements}</rdf:Description>"
    packet = f"<x:xmpmeta><rdf:RDF>{description}</rdf:RDF></x:xmpmeta>"
    segment = b"http://ns.adobe.com/xap/1.0/\0" + packet.encode() + b"\0\0"
    file = io.BytesIO()
    extra = b"\xff\xe1" + (len(segment) + 2).to_bytes(2, "big") + segment
    Image.new("RGB", size).save(file, "JPEG", exif=exif, extra=extra)
    return file.getvalue()


def angles(pose):
    return pose.yaw_deg, pose.pitch_deg, pose.roll_deg


def test_a_dji_photo():
    xmp = {
        **GIMBAL,
        "RelativeAltitude": "+401/10",
        "AbsoluteAltitude": "-43",
        "RtkFlag": 0,
        "FlightYawDegree": 9,
    }
    tags = read_tags(photo(xmp=xmp, FocalLengthIn35mmFilm=24, DateTimeOriginal="2024:05:06 07:08:09"))
    assert tags.pose.fix == (-33.51, -70.25) and angles(tags.pose) == (40.5, -60, 0)
    assert (tags.pose.height_m, tags.pose.altitude_m, tags.pose.datum) == (40.1, -43, "pressure")
    assert tags.lens.focal[0] == pytest.approx(24 / 34.6, rel=1e-3)
    assert (tags.taken_at, tags.is_thermal) == (datetime(2024, 5, 6, 7, 8, 9), False)


@pytest.mark.parametrize(
    ("make", "model", "xmp", "elements", "datum"),
    [
        ("Hasselblad", "L2D-20c", {**GIMBAL, "RtkFlag": 50}, "", "ellipsoid"),
        ("Autel Robotics", "XT709", GIMBAL, "", "ellipsoid"),
        ("Autel Robotics", "XT701", {"Yaw": 40.5, "Pitch": 30, "Roll": 0}, "", "sea-level"),
        ("Autel Robotics", "XL715", {"Yaw": 40.5, "Pitch": -60, "Roll": 0}, "", "sea-level"),
        ("Parrot", "Anafi", {"CameraYawDegree": 40.5, "CameraPitchDegree": -60}, "", "sea-level"),
        (
            "Parrot",
            "ANAFI Ai",
            {"CameraYawDegree": 40.5, "CameraPitchDegree": -60, "Pitch": 30},
            "",
            "ellipsoid",
        ),
        ("senseFly", "S.O.D.A.", {"Yaw": 40.5, "Pitch": 30, "Roll": 0, "AltitudeAMSL": 5}, "", "sea-level"),
        (
            "Skydio",
            "2",
            {},
            "<s:CameraOrientationNED><s:Yaw>40.5</s:Yaw><s:Pitch>-60</s:Pitch></s:CameraOrientationNED>"
            '<s:CameraOrientationFLU s:Yaw="7" s:Pitch="60"/>',
            "sea-level",
        ),
    ],
)
def test_each_makers_way_of_saying_the_same(make, model, xmp, elements, datum):
    pose = read_tags(photo(make, xmp, elements, Model=model)).pose
    assert (angles(pose), pose.datum) == (pytest.approx((40.5, -60, 0)), datum)


def test_a_fixed_wing_banking_right_looks_left():
    pose = read_tags(photo("senseFly", {"Yaw": 0, "Pitch": 0, "Roll": 30})).pose
    assert rotation(*angles(pose))[:, 0] == pytest.approx([0, -0.5, 0.75**0.5], abs=1e-4)


@pytest.mark.parametrize("heading_deg", [None, 42])
@pytest.mark.parametrize("nose_deg", [42, -138])
def test_with_zero_gimbal_angles_each_leg_has_its_own_heading(nose_deg, heading_deg):
    tags = read_tags(photo(xmp={**dict.fromkeys(GIMBAL, "+0.00"), "FlightYawDegree": nose_deg}))
    pose = Locator(pitch_deg=-90, heading_deg=heading_deg).projection(tags.pose, tags.lens, (80, 60)).pose
    assert (tags.pose.pitch_deg, angles(pose), pose.yaw_sigma_deg) == (None, (nose_deg, -90, 0), 10)


def test_a_given_field_of_view_is_that_before_digital_zoom():
    tags = read_tags(photo(DigitalZoomRatio=2.0))
    assert Locator(fov_deg=90).projection(tags.pose, tags.lens, (80, 60)).lens.focal == pytest.approx((1, 1))


def test_what_only_looks_like_a_pose_is_unknown():
    assert read_tags(photo(xmp=dict.fromkeys(GIMBAL, "+0.00"))).pose.pitch_deg is None
    assert read_tags(photo("PARROT", {"Yaw": 18, "Pitch": 2})).pose.pitch_deg is None
    for gps in ({**GPS, 2: (0.0, 0.0, 0.0), 4: (0.0, 0.0, 0.0)}, {**GPS, 9: "V"}, {2: GPS[2], 4: GPS[4]}):
        assert read_tags(photo(gps=gps)).pose.lat is None


@pytest.mark.parametrize(
    ("options", "focal"),
    [
        ({"FocalLengthIn35mmFilm": 24, "size": (160, 90)}, 24 / 34.6),
        ({"FocalLengthIn35mmFilm": 24, "size": (90, 60), "DigitalZoomRatio": 2.0}, 48 / 36),
        ({"xmp": {"CalibratedFocalLength": 3000, "CalibratedOpticalCenterX": 2000}}, 0.75),
        (
            {
                "FocalLength": 16.0,
                "FocalPlaneXResolution": 2500.0,
                "FocalPlaneResolutionUnit": 3,
                "ExifImageWidth": 6000,
            },
            16 / 24,
        ),
    ],
)
def test_focal_lengths(options, focal):
    assert read_tags(photo(**options)).lens.focal[0] == pytest.approx(focal, rel=1e-3)


@given(st.lists(st.tuples(st.integers(0, 900), st.integers(0, 255)), max_size=12), st.integers(0, 2000))
@pytest.mark.filterwarnings("ignore")
def test_damage_never_raises(changes, length):
    data = bytearray(photo(xmp={**GIMBAL, "RelativeAltitude": 50}, FocalLengthIn35mmFilm=24))
    for index, value in changes:
        data[index] = value
    for damaged in (data, data[:length]):
        tags = read_tags(bytes(damaged))
        (position,) = Locator().projection(tags.pose, tags.lens, (80, 60)).locate(np.array([[40, 30]]))
        assert isinstance(position, str) or np.isfinite(position[:3]).all()


ODD_NUMBERS = st.sampled_from(["0", "-1", "1e-300", "9e6", "-9e6", "nan", "1/0", "90", "-90", "3000", ""])
ODD_TAGS = [*GIMBAL, "RelativeAltitude", "GpsLatitude", "GpsLongitude", "CalibratedOpticalCenterX"]


@settings(max_examples=300)
@given(
    st.dictionaries(st.sampled_from(ODD_TAGS), ODD_NUMBERS), st.dictionaries(st.integers(0, 8), ODD_NUMBERS)
)
@pytest.mark.filterwarnings("error")
def test_absurd_numbers_cannot_stop_a_search(changes, lens_changes):
    dewarp = {**dict(enumerate(["3000", "3000", *"0000000"])), **lens_changes}
    lens = {"CalibratedFocalLength": 3000, "CalibratedOpticalCenterX": 2000, "DewarpFlag": 0}
    xmp = {**GIMBAL, **lens, "RelativeAltitude": 50, "DewarpData": ",".join(dewarp.values()), **changes}
    tags = read_tags(photo(xmp=xmp))
    record = searched(tags.pose, [(20, 20), (2000, 1500)], lens=tags.lens)
    assert all(s.no_position or np.isfinite([s.lat, s.lon, s.error_m]).all() for s in record.sightings)
    assert np.isfinite(Locator().extra_person_px(tags, (4000, 3000)) or 0).all()
    assert measure_coverage([record]).scanned_m2 < 1e6


def test_a_missing_file_has_no_tags(tmp_path):
    assert read_tags(tmp_path / "none.jpg") == Tags()


def test_real_photos_are_thermal_if_and_only_if_their_names_say_so(shared):
    paths = sorted((shared / "field/photos").glob("*.*"))
    assert [path for path in paths if read_tags(path).is_thermal] == [p for p in paths if "thermal" in p.name]


@pytest.mark.parametrize(
    ("name", "lat", "height_m", "pitch_deg", "focal"),
    [
        ("dji_fc6520_negative_altitude.jpg", -25.92545, 0, 0, 0.867),
        ("dji_m3t_thermal_oblique.JPG", 22.69397, 123.636, -22.3, 1.184),
        ("dji_p4pro_oblique_resized.jpg", 33.49162, 17.1, -33.6, 3666.7 / 5472),
        ("dji_p4rtk_nadir_resized.jpg", 33.8875, 61.07, -90, 3666.7 / 5472),
        ("dji_xts_thermal_upward_truncated.jpg", 36.72969, 37.7, 19.9, 19 / (640 * 0.017)),
        ("parrot_anafi_zero_gps.jpg", None, None, -12.041, None),
        ("parrot_bebop2_fisheye.jpg", 47.20539, 24.955, None, None),
        ("sensefly_soda_resized.jpg", 30.49173, None, -79.543, 0.778),
        ("skydio_x2_thermal.JPG", 29.78593, 18.808, -59.68, None),
    ],
)
def test_real_photos(shared, name, lat, height_m, pitch_deg, focal):
    pose, lens, _, _ = read_tags(shared / "field/photos" / name)
    found = pose.lat, pose.height_m, pose.pitch_deg, lens and lens.focal[0]
    assert found == pytest.approx((lat, height_m, pitch_deg, focal), abs=1e-3)


def test_the_middle_of_a_photo_is_its_laser_target(shared):
    tags = read_tags(shared / "field/photos/dji_h20n_thermal_lrf_people.JPG")
    view = Locator(height_m=90.337 - 47.0).projection(tags.pose, tags.lens, (640, 512))
    (position,) = view.locate(np.array([[320, 256]]))
    assert Geod(ellps="WGS84").inv(position.lon, position.lat, 114.0066452, 22.5960255)[2] < 0.5
