"""What is drawn under the finds lies where the finds are placed."""

import sqlite3
from contextlib import closing

import cv2
import numpy as np
import pytest
from PIL import Image
from pyproj import Transformer

from sar_detect import Mission
from sar_detect.cli.main import sar_detect
from sar_detect.geo.camera import Lens
from sar_detect.mission.locating import Locator
from sar_detect.reports.basemap import open_basemap
from sar_detect.reports.photo_map import PhotoMap
from sar_detect.reports.regions import regions_of
from sar_detect.store.identity import file_id
from sar_detect.store.thumbnails import THUMBNAILS_FOLDER
from tests.folders import write
from tests.geo.scenes import GEOD, LAT, LON, lat_lon, pose, searched, write_dem
from tests.reports.grounds import GREEN, RED, fly, red_spot, survey_with_a_stray, view_round, write_mbtiles

BLUE, GREY = (0, 0, 200), (120, 120, 120)


def metres_between(a, b):
    return GEOD.inv(a[1], a[0], b[1], b[0])[2]


@pytest.mark.parametrize("case", ["turned", "oblique", "fisheye", "hills", "antimeridian", "south", "frame"])
def test_a_thing_in_a_photo_is_drawn_at_its_position(tmp_path, case):
    camera = {
        "turned": pose(yaw_deg=130),
        "oblique": pose(yaw_deg=-60, pitch_deg=-40),
        "antimeridian": pose(lon=179.9999),
        "south": pose(lat=-67.0, lon=-70.0),
    }.get(case, pose())
    options = {"frame": 0} if case == "frame" else {}
    if case == "fisheye":
        options["lens"] = Lens(focal=(0.7, 0.7), distortion=(-0.25, 0.08, 0, 0, 0))
    if case == "hills":
        dem = write_dem(tmp_path / "dem.tif", lambda east, north: 500 + 8 * np.sin(east / 25) + north / 5)
        options["locator"] = Locator(dem, takeoff=(LAT, LON))
    mission = fly(tmp_path / "results", [searched(camera, [(3300, 2300)], **options)])
    position = mission.finds()[0].position
    view = view_round(position.lat + 1e-4, position.lon)
    assert metres_between(red_spot(PhotoMap(mission).draw(view), view), position) < 0.5


def test_only_scanned_ground_is_drawn_and_a_lost_picture_gives_way_to_its_neighbour(tmp_path):
    fly(tmp_path, [searched(pose(0)), searched(pose(0, 100), status="partial")])
    photos = PhotoMap(write(tmp_path, [searched(pose(30))]))
    view = view_round(pixel_m=1)
    drawn = photos.draw(view)
    rows, columns = np.nonzero(drawn[..., 3])
    assert (np.ptp(columns), np.ptp(rows)) == pytest.approx((100, 75), abs=2) and len(photos.missing) == 1
    assert drawn[256, 256 + 40, :3].tolist() == pytest.approx(GREEN, abs=3)


def test_the_map_follows_a_photo_that_is_placed_anew(tmp_path):
    mission = fly(tmp_path, [searched(pose(), [(3000, 1500)], source="a.jpg")])
    view, before = view_round(), PhotoMap(mission)
    before.draw(view)
    after = PhotoMap(write(tmp_path, [searched(pose(yaw_deg=180), [(3000, 1500)], source="a.jpg")]), before)
    assert metres_between(red_spot(after.draw(view), view), lat_lon(-25, 0)) < 0.5
    assert after.version != before.version == PhotoMap(mission).version


def test_a_folder_without_thumbnails_makes_them_and_then_needs_no_card(tmp_path):
    photo = tmp_path / "a.jpg"
    Image.new("RGB", (800, 600), BLUE).save(photo)
    mission = write(tmp_path / "results", [searched(pose(), path=str(photo), id=file_id(photo))])
    for _ in range(2):
        assert PhotoMap(mission).draw(view_round(pixel_m=0.05))[256, 256].tolist() == pytest.approx(
            (*BLUE, 255), abs=3
        )
        photo.unlink(missing_ok=True)
    assert len(list((tmp_path / "results" / THUMBNAILS_FOLDER).iterdir())) == 1


@pytest.mark.parametrize(("lon", "facts"), [(LON, {}), (LON, {"scheme": "xyz"}), (179.9999, {})])
@pytest.mark.parametrize("pixel_m", [0.1, 0.7, 1.5])
def test_mbtiles_lie_true_and_coarse_levels_fill_what_fine_ones_lack(tmp_path, lon, facts, pixel_m):
    path = write_mbtiles(tmp_path / "a #1%.mbtiles", {18: (BLUE, 1)}, lon=lon, facts=facts)
    view = view_round(lon=lon, pixel_m=pixel_m)
    assert (
        metres_between(red_spot(open_basemap(path).draw(view), view), (lat_lon(0, 20)[0], lon))
        < 0.2 + pixel_m / 3
    )
    path = write_mbtiles(tmp_path / "b.mbtiles", {13: (GREY, 1), 17: (BLUE, 0)}, lon=lon, facts=facts)
    drawn = open_basemap(path).draw(view_round(lon=lon, pixel_m=1))
    assert drawn[..., 3].all() and all((drawn[..., :3] == colour).all(2).any() for colour in (BLUE, GREY))


@pytest.mark.parametrize(("crs", "cell"), [("EPSG:32631", 0.5), ("EPSG:4326", 5e-6), ("EPSG:2056", 0.1)])
def test_a_geotiff_lies_true_in_any_projection_and_is_clear_where_it_has_no_data(tmp_path, crs, cell):
    rasterio = pytest.importorskip("rasterio")
    x, y = Transformer.from_crs("EPSG:4326", crs, always_xy=True).transform(*lat_lon(10, 5)[::-1])
    rgb = cv2.circle(np.full((600, 600, 3), BLUE, np.uint8), (300, 300), 9, RED, cv2.FILLED)
    rgb[:, :250] = 0
    transform = rasterio.Affine(cell, 0, x - 300.5 * cell, 0, -cell, y + 300.5 * cell)
    with rasterio.open(tmp_path / "a.tif", "w", "GTiff", 600, 600, 3, crs, transform, "uint8") as file:
        file.write(rgb.transpose(2, 0, 1))
    basemap, view = open_basemap(tmp_path / "a.tif"), view_round()
    drawn = basemap.draw(view)
    assert metres_between(red_spot(drawn, view), lat_lon(10, 5)) < 0.3
    assert drawn[256, 300, 3] == 255 and drawn[256, 150, 3] == 0
    assert not basemap.draw(view_round(lat=-30, lon=120)).any()


def test_a_file_that_is_no_map_is_refused_with_the_reason(tmp_path, capsys):
    write(tmp_path, [searched(pose())])
    vector = write_mbtiles(tmp_path / "vector.mbtiles", {10: (GREY, 0)})
    with closing(sqlite3.connect(vector)) as file, file:
        file.execute("UPDATE tiles SET tile_data = x'1f8b0800'")
    (tmp_path / "cut.mbtiles").write_bytes(vector.read_bytes()[:100])
    Image.new("RGB", (9, 9)).save(tmp_path / "plain.tif")
    write_dem(tmp_path / "dem.tif", lambda east, north: 500, reach_m=20)
    for name, reason in {
        "vector.mbtiles": "not vectors",
        "cut.mbtiles": "damaged",
        "plain.tif": "where on Earth",
        "dem.tif": "heights",
        "detections.jsonl": "neither MBTiles nor a GeoTIFF",
        "none.mbtiles": "cannot be used as a map",
    }.items():
        assert sar_detect(["report", str(tmp_path), "--map", str(tmp_path / name)]) == 2
        assert reason in capsys.readouterr().err
    assert not (tmp_path / "none.mbtiles").exists()


def sides_m(region):
    return np.ptp(np.reshape(region.bounds, (2, 2)), axis=0) / view_round(pixel_m=1).step


def regions(folder):
    mission = Mission(folder)
    return regions_of(mission, mission.coverage(), mission.finds())


def test_a_stray_photo_does_not_shrink_the_search(tmp_path):
    survey_with_a_stray(tmp_path)
    search, stray = regions(tmp_path)
    assert sides_m(search) == pytest.approx((200, 75), rel=0.02) and len(search.finds) == 2
    assert (stray.pictures, stray.way_from(search)) == (1, "17 km to the east")


def test_a_long_video_taken_at_home_is_still_the_stray_and_near_sectors_share_a_frame(tmp_path):
    home = [searched(pose(0, -3000), frame=number, source="home.mp4") for number in range(30)]
    write(tmp_path, home + [searched(pose(east)) for east in (0, 50, 100, 500, 550)])
    search, stray = regions(tmp_path)
    assert (search.pictures, stray.pictures) == (5, 30)
