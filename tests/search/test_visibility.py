"""Ground that would not show a person is not counted as scanned, in photos and in video."""

import numpy as np
import pytest
import shapely
from PIL import Image

from sar_detect import Detector
from sar_detect.cli.main import sar_detect
from sar_detect.geo.camera import Lens, Pose
from sar_detect.geo.plane import Plane
from sar_detect.mission.coverage import measure_coverage
from sar_detect.mission.locating import Locator
from sar_detect.search.captures import Capture
from sar_detect.search.pipeline import Pipeline
from sar_detect.sources.tags import Tags
from sar_detect.store.records import PhotoRecord
from tests.folders import read_records
from tests.models import COLOURS, blob_model
from tests.video import ground_with

SIZE_WH = (960, 720)
LENS = Lens.from_fov(90)


def tags(**changes):
    return Tags(
        Pose(**{"lat": 46, "lon": 9, "height_m": 24, "yaw_deg": 0, "pitch_deg": -90, **changes}), LENS
    )


def clouded(share):
    """From the left."""
    rgb = ground_with(size_wh=SIZE_WH)
    rgb[:, : round(share * SIZE_WH[0])] = (195, 200, 205)
    return rgb


def outline_m(record):
    return shapely.transform(shapely.from_wkt(record.footprint), Plane(46, 9).to_metres)


@pytest.fixture(scope="module")
def detector(tmp_path_factory):
    with Detector(blob_model(tmp_path_factory.mktemp("model") / "model.onnx")) as detector:
        yield detector


def searched(detector, rgb, tags):
    pipeline, capture = (
        Pipeline(detector, Locator()),
        Capture(PhotoRecord(source="a", status="searched"), tags=tags),
    )
    pipeline.prepare(capture, rgb)
    return pipeline.finish(capture, detector.search(rgb))


@pytest.mark.parametrize(
    ("share", "status", "is_blind"),
    [(0, "searched", False), (0.2, "searched", False), (1 / 3, "partial", True), (0.6, "partial", True)],
)
def test_cloud_is_taken_out_and_the_clear_rest_counts(detector, share, status, is_blind):
    frame = searched(detector, clouded(share), tags())
    assert (frame.record.status, bool(frame.blindness)) == (status, is_blind)
    west_m = 48 * share - 24
    assert west_m - 0.05 <= outline_m(frame.record).bounds[0] <= west_m + 1
    assert measure_coverage([frame.record]).scanned_m2 == pytest.approx((24 - west_m) * 36, rel=0.05)


def test_a_frame_of_cloud_scans_nothing_and_stops_the_live_search(detector):
    frame = searched(detector, clouded(1), tags())
    assert (frame.record.status, frame.record.footprint) == ("partial", None) and "cloud" in frame.blindness


@pytest.mark.parametrize(("height_m", "status"), [(24, "searched"), (200, "partial")])
def test_an_unknown_pitch_does_not_excuse_flying_too_high(detector, height_m, status):
    frame = searched(detector, clouded(0), tags(height_m=height_m, pitch_deg=None))
    assert (frame.record.status, bool(frame.blindness)) == (status, status == "partial")


def test_run_places_a_find_beside_a_cloud_and_scans_only_the_clear_ground(tmp_path):
    rgb = clouded(1 / 3)
    rgb[300:330, 700:720] = COLOURS["red"]
    exif = Image.Exif()
    exif[0x8825] = {1: "N", 2: (46, 0, 0), 3: "E", 4: (9, 0, 0)}
    Image.fromarray(rgb).save(tmp_path / "a.jpg", quality=95, subsampling=0, exif=exif)
    options = ["--height", "24", "--pitch", "-90", "--heading", "0", "--fov", "90"]
    options += ["--engine", str(blob_model(tmp_path / "model.onnx")), "--out", str(tmp_path / "out")]
    assert sar_detect(["run", str(tmp_path / "a.jpg"), *options]) == 0
    (record,) = read_records(tmp_path / "out")
    assert (record.status, record.reason) == ("partial", "partly fog, cloud or sky")
    assert outline_m(record).area == pytest.approx(32 * 36, rel=0.05)
    assert [sighting.lon > 9 for sighting in record.detections] == [True]


def test_no_unseen_cell_lies_in_the_footprint_at_any_angle():
    rng = np.random.default_rng(0)
    for _ in range(20):
        seen_from = tags(
            yaw_deg=rng.uniform(0, 360), pitch_deg=rng.uniform(-90, -25), roll_deg=rng.normal(0, 5)
        )
        view = Locator().projection(seen_from.pose, LENS, (4000, 3000))
        unseen = np.kron(rng.random((6, 8)) < 0.3, np.ones((12, 12))) > 0
        whole, cut = view.footprint(20).outline, view.footprint(20, unseen).outline
        places = view.locate((np.argwhere(unseen)[::7, ::-1] + 0.5) * 4000 / 96)
        lon_lat = np.array([(place.lon, place.lat) for place in places if not isinstance(place, str)])
        assert cut.is_valid and 0 < cut.area < whole.area
        assert shapely.contains_xy(whole, *lon_lat.T).any() and not shapely.contains_xy(cut, *lon_lat.T).any()
