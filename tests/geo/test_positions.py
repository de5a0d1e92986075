import cv2
import mgrs
import numpy as np
import pytest
import shapely
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace
from PIL import Image, ImageOps

from benchmarks import positions as benchmark
from sar_detect import Detector
from sar_detect.errors import UsageError
from sar_detect.geo.camera import Lens, Pose, angles_deg, rotation
from sar_detect.geo.coordinates import coordinate_formats
from sar_detect.geo.ground import LEVEL_SIGMA_M, SLOPE_SIGMA
from sar_detect.mission.locating import Locator, locate_mark, locator_for
from sar_detect.sources.tags import Tags
from sar_detect.store.records import PhotoRecord, Sighting
from tests.geo.scenes import GEOD, LAT, LENS, LON, SIZE_WH, east_north, lat_lon, pose, searched
from tests.models import blob_cascade, picture_with


@pytest.mark.parametrize(
    ("angles", "pixel", "expected"),
    [
        ({}, (2000, 1500), (0, 0)),
        ({}, (3000, 1100), (25, 10)),
        ({"yaw_deg": 90}, (3000, 1100), (10, -25)),
        ({"roll_deg": 90}, (3000, 1100), (10, -25)),
        ({"yaw_deg": 180, "roll_deg": 180}, (3000, 1100), (25, 10)),
        ({"yaw_deg": 270, "pitch_deg": -45}, (2000, 1500), (-50, 0)),
        ({"pitch_deg": 0}, (2000, 2500), (0, 100)),
    ],
)
def test_pixels_land_where_trigonometry_says(angles, pixel, expected):
    (sighting,) = searched(pose(**angles), [pixel]).detections
    assert east_north(sighting) == pytest.approx(expected, abs=0.02)


@given(st.floats(-180, 180), st.sampled_from([-90, -89.9, -60, 0, 30, -120]), st.floats(-180, 180))
def test_angles_give_back_their_rotation(yaw, pitch, roll):
    matrix = rotation(yaw, pitch, roll)
    assert rotation(*angles_deg(matrix)) == pytest.approx(matrix, abs=1e-6)


@given(st.floats(-0.9, 0.9), st.floats(-0.6, 0.6))
def test_rays_undo_opencvs_distortion(right, down):
    lens = Lens(focal=(0.668, 0.667), centre=(0.001, 0.004), distortion=(-0.267, 0.112, 9e-4, 9e-5, -0.033))
    matrix = np.array([[0.668 * 4000, 0, 2004], [0, 0.667 * 4000, 1516], [0, 0, 1]])
    pixel, _ = cv2.projectPoints(
        np.array([[right, down, 1]]), np.zeros(3), np.zeros(3), matrix, np.array(lens.distortion)
    )
    assert lens.rays(pixel[0], SIZE_WH)[0] == pytest.approx([1, right, down], abs=1e-3)


@pytest.mark.parametrize("orientation", range(1, 9))
def test_a_turned_photo_gives_the_same_ray(orientation):
    stored = Image.new("L", (40, 30))
    stored.putpixel((31, 7), 255)
    stored.getexif()[0x0112] = orientation
    upright = ImageOps.exif_transpose(stored)
    xy = np.argwhere(np.asarray(upright))[:, ::-1] + 0.5
    ray = replace(LENS, orientation=orientation).rays(xy, upright.size)
    assert ray == pytest.approx(LENS.rays(np.array([[31.5, 7.5]]), stored.size))


@pytest.mark.parametrize(
    ("changes", "lens", "reason"),
    [
        ({"lat": 0, "lon": 0}, LENS, "no position fix"),
        ({"lat": 95}, LENS, "no position fix"),
        ({"pitch_deg": None}, LENS, "pitch"),
        ({"yaw_deg": None}, LENS, "heading"),
        ({"height_m": None, "altitude_m": 500, "datum": "sea-level"}, LENS, "height"),
        ({"height_m": -20}, LENS, "not above its take-off"),
        ({"pitch_deg": -3}, LENS, "horizon"),
        ({"pitch_deg": 20}, LENS, "horizon"),
        ({}, None, "lens"),
    ],
)
def test_no_point_is_invented(changes, lens, reason):
    record = searched(pose(**changes), [(2000, 1500)], lens=lens)
    (sighting,) = record.detections
    assert (sighting.lat, sighting.lon, sighting.error_m) == (None, None, None)
    assert reason in sighting.no_position
    assert record.aircraft == pose(**changes)


@pytest.mark.parametrize(("pitch", "pixel"), [(-90, (2000, 1500)), (-90, (3900, 200)), (-35, (1000, 1200))])
def test_the_radius_holds_nine_in_ten_of_the_stated_errors(pitch, pixel):
    given_pose, rng, count = pose(pitch_deg=pitch), np.random.default_rng(0), 2000
    (sighting,) = searched(given_pose, [pixel]).detections
    point = np.array(east_north(sighting))
    drop_sigma = np.hypot(LEVEL_SIGMA_M, SLOPE_SIGMA * np.hypot(*point))
    inside = 0
    for yaw, tilt_a, tilt_b, focal, drop, *shift in rng.normal(
        0, [5, 1, 1, 0.03, drop_sigma, 2, 2], (count, 7)
    ):
        ray = [1, *(np.subtract(pixel, (2000, 1500)) / (2000 * (1 + focal)))]
        north, east, down = rotation(yaw, tilt_a, tilt_b) @ rotation(0, pitch, 0) @ ray
        inside += (
            np.hypot(*(np.array([east, north]) * (50 + drop) / down + shift - point)) <= sighting.error_m
        )
    assert 0.88 <= inside / count <= 0.96


def test_overrides_stand_in_for_tags():
    locator = Locator(height_m=100, pitch_deg=-45, heading_deg=90, fov_deg=90)
    for tagged in (Pose(lat=LAT, lon=LON), pose(yaw_deg=180, pitch_deg=-89, roll_deg=180)):
        (sighting,) = searched(tagged, [(2000, 3500)], locator=locator, lens=None).detections
        assert east_north(sighting) == pytest.approx((0, 0), abs=0.02)
    assert locator_for(locator.placement).placement == locator.placement


@pytest.mark.parametrize(
    "options",
    [
        {"height_m": 0},
        {"pitch_deg": 45},
        {"fov_deg": 200},
        {"heading_deg": float("nan")},
        {"takeoff": (1, 2)},
    ],
)
def test_impossible_overrides_are_refused(options):
    with pytest.raises(UsageError):
        Locator(**options)


def test_a_reviewers_mark_lands_where_a_detection_would():
    record = searched(pose(yaw_deg=30, pitch_deg=-60), [(500, 2500)])
    mark = Sighting(record.detections[0].box, 1.0, finder="person")
    locate_mark(record, mark)
    assert replace(mark, id="", score=0) == replace(record.detections[0], id="", score=0)


@pytest.mark.parametrize("true_height_m", [40, 80, 160])
def test_the_scales_allow_for_a_height_wrong_by_two(true_height_m):
    smallest, largest = Locator().extra_person_px(Tags(pose(height_m=80), LENS), SIZE_WH)
    assert smallest <= 0.8 * 2000 / true_height_m <= largest


@pytest.mark.parametrize("tagged_height_m", [4, 25, 100, 600])
def test_a_wrong_height_never_removes_a_default_scale(tmp_path, tagged_height_m):
    rgb = picture_with([(100, 80, 130, 120)], (320, 240))
    extra = Locator().extra_person_px(Tags(pose(height_m=tagged_height_m), LENS), SIZE_WH)
    with Detector(blob_cascade(tmp_path), backend="onnxruntime") as detector:
        default, search = detector.search(rgb), detector.search(rgb, extra)
    assert search.person_px[0] <= default.person_px[0] and search.person_px[1] >= default.person_px[1]
    assert len(search.detections.with_min_score(0.5)) == 1


def test_scales_grow_finer_with_height_and_towards_the_horizon():
    def smallest(**changes):
        return Locator().extra_person_px(Tags(pose(**changes), LENS), SIZE_WH)[0]

    assert (smallest(height_m=25), smallest(), smallest(pitch_deg=-70), smallest(pitch_deg=-20)) == (
        32,
        16,
        11,
        8,
    )
    assert Locator().extra_person_px(Tags(), SIZE_WH) is None


def outline_m(record):
    corners = shapely.get_coordinates(shapely.from_wkt(record.footprint))
    return shapely.Polygon([east_north(Pose(lon=lon, lat=lat)) for lon, lat in corners])


def test_a_photo_straight_down_scans_its_rectangle():
    record = searched(pose(yaw_deg=90))
    assert (record.status, record.ground) == ("searched", "level")
    assert outline_m(record).bounds == pytest.approx((-37.5, -50, 37.5, 50), abs=0.02)


@pytest.mark.parametrize("roll", [0, 180])
def test_ground_too_far_to_show_a_person_is_not_scanned(roll):
    record = searched(pose(pitch_deg=-30, roll_deg=roll), person_px=(16, 160))
    assert record.status == "partial" and "too far" in record.reason
    depth_limit_m = 0.8 * 2000 / 16
    assert outline_m(record).bounds[3] == pytest.approx((depth_limit_m - 25) / np.cos(np.pi / 6), abs=1.5)


@pytest.mark.parametrize(
    ("changes", "status", "expected"),
    [({"height_m": 300}, "searched", "partial"), ({}, "partial", "partial"), ({}, "failed", "failed")],
)
def test_high_blurred_and_failed_photos_scan_nothing(changes, status, expected):
    record = searched(pose(**changes), status=status)
    assert (record.status, record.footprint) == (expected, None)
    assert record.aircraft.fix == pytest.approx(lat_lon(0, 0))


def test_a_record_without_tags_keeps_its_status():
    record = PhotoRecord(source="a.png", status="searched", width=640, height=480)
    Locator().locate(record, Tags())
    assert (record.status, record.aircraft, record.footprint) == ("searched", None, None)


def test_coordinate_formats():
    # The Washington Monument, whose grid reference is the worked example of the US National Grid.
    formats = coordinate_formats(38.889468, -77.035240)
    assert formats["DD"] == "38.889468, -77.035240"
    assert formats["DDM"] == "38°53.3681'N 77°02.1144'W"
    assert formats["DMS"] == "38°53'22.08\"N 77°02'06.86\"W"
    assert formats["MGRS"].startswith("18S UJ 234") and formats["MGRS"][-5:-2] == "064"
    assert coordinate_formats(-33.99999999, 151)["DMS"] == "34°00'00.00\"S 151°00'00.00\"E"
    assert coordinate_formats(60, 5)["UTM"].startswith("32V")
    assert "UTM" not in coordinate_formats(88, 5)


@given(st.floats(-79, 83), st.floats(-179.9, 179.9))
def test_utm_and_mgrs_name_the_same_square_metre(lat, lon):
    formats = coordinate_formats(lat, lon)
    back_lat, back_lon = mgrs.MGRS().toLatLon(formats["MGRS"].replace(" ", ""))
    assert GEOD.inv(lon, lat, back_lon, back_lat)[2] < 1.5
    for whole, within in zip(formats["UTM"].split()[1:], formats["MGRS"].split()[2:]):
        assert (int(whole[:-1]) - int(within) + 1) % 100_000 <= 2


@pytest.mark.parametrize("with_model", [True, False])
def test_the_reference_flights_check_points(shared, with_model):
    pytest.importorskip("rasterio")
    dem = shared / benchmark.REFERENCE / "dsm.tif" if with_model else None
    errors, radii = benchmark.check_points(shared, Locator(dem, trust_tags=True))
    assert len(errors) == 60 and (errors <= radii).mean() >= 0.9
    assert np.median(radii) <= 4 * np.median(errors)
    assert np.median(errors) <= (2.5 if with_model else 5.5)
    measured_errors, measured_radii = benchmark.check_points(shared, Locator(dem))
    assert (
        np.median(measured_errors) <= min(np.median(errors), 3)
        and (measured_errors <= measured_radii).mean() >= 0.9
    )
    assert np.median(measured_radii) <= np.median(radii)
