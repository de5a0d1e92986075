"""`sar-detect run` on GeoTIFF orthomosaics, with a model that finds red rectangles."""

import json
import os
import shutil
import sys
from pathlib import Path
from unittest import mock

import cv2
import numpy as np
import pyproj
import pytest
import shapely
from hypothesis import given
from hypothesis import strategies as st

from sar_detect import Detector, Mission, search_files
from sar_detect.cli.main import sar_detect
from sar_detect.geo.plane import Plane
from sar_detect.review.app import create_app
from sar_detect.runtime.cascade import Cascade
from sar_detect.search.mosaics import _Seams
from sar_detect.sources import mosaics
from sar_detect.sources.bands import Bands
from sar_detect.sources.photos import decode_photo
from sar_detect.store.records import Sighting
from tests.folders import read_records, unfinished
from tests.video import ground_with

rasterio = pytest.importorskip("rasterio")
pytestmark = pytest.mark.filterwarnings("ignore:Use `@`")  # which older releases of affine lack
Affine, Band = rasterio.Affine, rasterio.enums.ColorInterp

SIZE = (600, 300)  # two windows, which meet at x = 300
PEOPLE = [(100, 100), (300, 150), (520, 220)]
PIXEL_M = 0.035
UTM = Affine(PIXEL_M, 0, 500_000, 0, -PIXEL_M, 6_650_000)
WHOLE_M2 = 600 * 300 * PIXEL_M**2
TILES = {"tiled": True, "blockxsize": 64, "blockysize": 64}


@pytest.fixture(autouse=True)
def small_windows(monkeypatch):
    monkeypatch.setattr(mosaics, "_SIDE_PX", 320)


def planes(people=PEOPLE, size_wh=SIZE):
    return ground_with(people, size_wh).transpose(2, 0, 1).copy()


def mosaic(
    bands=None, name="card/ortho.tif", crs="EPSG:32633", transform=UTM, mask=None, kinds=None, **options
):
    bands = planes() if bands is None else bands
    Path(name).parent.mkdir(exist_ok=True)
    count, height, width = bands.shape
    with rasterio.Env(GDAL_TIFF_INTERNAL_MASK=True):  # noqa: SIM117
        with rasterio.open(
            name, "w", "GTiff", width, height, count, crs, transform, bands.dtype, **options
        ) as file:
            if kinds:
                file.colorinterp = kinds
            file.write(bands)
            if mask is not None:
                file.write_mask(mask)
    return Path(name)


def lonlat(xy, crs="EPSG:32633", transform=UTM):
    to_degrees = pyproj.Transformer.from_crs(crs, "EPSG:4326", always_xy=True)
    return np.array([to_degrees.transform(*(transform * point)) for point in xy])


def assert_finds_at(wanted, within_m=0.1):
    finds = [find for find in Mission("results").finds() if not find.is_weak]
    assert [len(find.sightings) for find in finds] == [1] * len(wanted)
    places = np.array([(find.position.lon, find.position.lat) for find in finds])
    assert np.abs(places[:, 0]).max() <= 180
    for lon, lat in wanted:
        assert np.hypot(*Plane(lat, lon).to_metres(places).T).min() < within_m


def statuses():
    return [record.status for record in sorted(read_records("results"), key=lambda r: getattr(r, "rect", ()))]


def scanned_m2():
    return Mission("results").coverage().scanned_m2


def degrees(lon, lat):
    return Affine(PIXEL_M / 111_320 / np.cos(np.radians(lat)), 0, lon, 0, -PIXEL_M / 111_000, lat)


@pytest.mark.parametrize(
    ("crs", "transform"),
    [
        ("EPSG:32633", UTM),
        ("EPSG:32633", Affine(0.028, 0.021, 500_000, 0.021, -0.028, 6_650_000)),
        ("EPSG:32633", Affine(PIXEL_M, 0, 500_000, 0, PIXEL_M, 6_650_000)),
        ("EPSG:4326", degrees(15, -33)),
        ("EPSG:4326", degrees(179.9999, -17)),
        ("EPSG:2263", Affine(PIXEL_M / 0.3048, 0, 990_000, 0, -PIXEL_M / 0.3048, 200_000)),
        ("EPSG:3857", Affine(2 * PIXEL_M, 0, 1_600_000, 0, -2 * PIXEL_M, 8_399_738)),  # at 60 degrees north
        ("EPSG:3031", Affine(PIXEL_M, 0, 1_250_000, 0, -PIXEL_M, -1_666_000)),
    ],
    ids=["utm", "turned", "south up", "degrees", "antimeridian", "feet", "web mercator", "polar"],
)
def test_any_grid_gives_true_positions_and_areas(command, crs, transform):
    mosaic(crs=crs, transform=transform)
    assert command("run", "card") == 0
    assert statuses() == ["searched"] * 2
    assert_finds_at(lonlat(PEOPLE, crs, transform))
    assert scanned_m2() == pytest.approx(WHOLE_M2, rel=0.03)
    assert all(4.3 < find.position.error_m < 7 for find in Mission("results").finds())


def test_oblong_and_very_fine_pixels_are_resized_for_the_search(command, monkeypatch):
    monkeypatch.setattr(mosaics, "_LARGEST_PERSON_PX", 30)
    fine = cv2.resize(ground_with(PEOPLE, SIZE), None, fx=4, fy=2, interpolation=cv2.INTER_NEAREST)
    mosaic(fine.transpose(2, 0, 1), transform=UTM * Affine.scale(1 / 4, 1 / 2))
    assert command("run", "card") == 0
    assert [(record.height, round(record.grid.pixel_m, 3)) for record in read_records("results")] == [
        (300, PIXEL_M)
    ] * 2
    assert_finds_at(lonlat(PEOPLE))


def test_an_unknown_old_datum_widens_the_radius(command):
    mosaic(crs="+proj=utm +zone=33 +ellps=bessel")
    command("run", "card")
    assert [find.position.error_m > 200 for find in Mission("results").finds()] == [True] * 3


def masked(how):
    """The left window is all masked, and so is a strip of the right one."""
    rgb, valid = planes(), np.full(SIZE[::-1], 255, np.uint8)
    valid[:, :400] = 0
    alpha = [Band.red, Band.green, Band.blue, Band.alpha]
    return {
        "mask": {"mask": valid, "compress": "jpeg", "photometric": "ycbcr", "jpeg_quality": 98, **TILES},
        "alpha": {"bands": np.stack([*rgb, valid]), "kinds": alpha, "bigtiff": "yes", "compress": "lzw"},
        "nodata": {"bands": rgb | ~valid, "nodata": 255, "interleave": "band"},
        "black": {"bands": rgb & valid, "sparse_ok": True, **TILES},
        "nan": {"bands": np.where(valid, rgb / 255, np.nan).astype(np.float32)},
        "12 bits": {"bands": np.stack([*rgb, valid]).astype(np.uint16) * 16, "kinds": alpha},
        "five bands": {
            "bands": np.stack([*rgb[::-1], rgb[1], valid]),
            "kinds": [Band.blue, Band.green, Band.red, Band.undefined, Band.alpha],
            "photometric": "minisblack",
        },
    }[how]


@pytest.mark.parametrize("how", ["mask", "alpha", "nodata", "black", "nan", "12 bits", "five bands"])
def test_masked_ground_is_neither_searched_nor_scanned(command, how):
    mosaic(**masked(how))
    with mock.patch.object(Cascade, "search", autospec=True, side_effect=Cascade.search) as search:
        assert command("run", "card") == 0
    assert (statuses(), search.call_count) == (["searched"], 1)
    assert_finds_at(lonlat(PEOPLE[2:]), 0.2)
    assert 0.3 * WHOLE_M2 < scanned_m2() < WHOLE_M2 / 3 + 0.2
    assert not Mission("results").coverage().scanned.intersects(shapely.Point(lonlat([(395, 150)])[0]))


def test_blank_tiles_are_decoded_once_and_hide_nothing(command):
    rgb = np.zeros((3, 300, 1200), np.uint8)
    rgb[:, 100:200, 1100:] = planes([(50, 50)], (100, 100))
    mosaic(rgb, compress="deflate", **TILES)
    with mock.patch.object(Bands, "read", autospec=True, side_effect=Bands.read) as read:
        with mosaics.Mosaic(Path("card/ortho.tif")) as file:
            has_ground = [file.read(each.rect, each.size_wh) is not None for each in file.windows()]
        assert (has_ground, read.call_count) == ([False, False, False, True], 2)


def test_a_window_with_ground_only_in_its_margin_is_left_to_its_neighbour(command):
    mosaic(mask=np.tile(np.arange(600) >= 330, (300, 1)))
    command("run", "card")
    assert (statuses(), Mission("results").coverage().unmapped) == (["searched"], 0)


def test_black_clothes_are_no_hole_in_the_mosaic(command):
    rgb = planes([])
    rgb[:, 100:140, 100:140] = 0
    pixels = mosaics.Mosaic(mosaic(rgb, nodata=0)).read((0, 0, *SIZE), SIZE, (1, 2, 3))
    assert not pixels.blank.any() and (pixels.rgb == rgb.transpose(1, 2, 0)).all()


def test_a_mosaic_with_nothing_in_it_fails(command):
    mosaic(mask=np.zeros(SIZE[::-1], np.uint8))
    assert command("run", "card") == 1
    assert [(r.status, r.reason) for r in read_records("results")] == [("failed", "it holds no picture")]


def test_a_grey_mosaic_is_not_scanned_however_much_is_masked(command):
    mosaic(planes([])[:1], mask=masked("mask")["mask"] * (np.arange(300) < 150)[:, None].astype(np.uint8))
    command("run", "card")
    assert (statuses(), scanned_m2()) == (["partial"], 0)


def test_cloud_is_not_scanned_however_much_is_masked(command, monkeypatch):
    monkeypatch.setattr(mosaics, "_SIDE_PX", 2000)
    valid = np.zeros((1500, 1500), np.uint8)
    valid[:600, :300] = 255
    mosaic(
        np.full((3, 1500, 1500), [[[180]], [[182]], [[187]]], np.uint8) + planes([], (1500, 1500)) // 64,
        mask=valid,
    )
    command("run", "card")
    assert ([record.reason for record in read_records("results")], scanned_m2()) == (["fog, cloud or sky"], 0)


def test_people_side_by_side_across_a_seam_stay_apart(command):
    people = [(270, 60), (300, 60), (330, 60), (275, 200), (325, 200)]
    mosaic(planes(people))
    command("run", "card")
    assert_finds_at(lonlat(people))
    mission = Mission("results")
    mission.catalogue.regroup()
    assert len(mission.finds()) == len(people)


@given(st.integers(30, 570), st.integers(30, 570), st.lists(st.floats(-3, 3), min_size=4, max_size=4))
def test_a_person_anywhere_is_kept_by_exactly_one_window(tmp_path_factory, x, y, errors):
    path = tmp_path_factory.getbasetemp() / "square.tif"
    x, y = (at if at % 2 else 285 + at % 31 for at in (x, y))  # half are near a seam
    with mosaics.Mosaic(path if path.exists() else mosaic(planes([], (600, 600)), path)) as file:
        windows = file.windows()
    seams, kept = _Seams(), 0
    for window, error in zip(windows, errors):
        box = np.add((x - 10, y - 12, x + 10, y + 12), error) - np.tile(window.rect[:2], 2)
        seen = [each for each in [Sighting(tuple(box), 0.9)] if seams.keeps(window, 0.3, each)]
        assert not seen or (box.min() >= 0 and (box[2:] <= window.size_wh).all())
        seams.note(window, seen)
        kept += len(seen)
    assert (len(windows), kept) == (4, 1)


def test_the_sizes_searched_follow_the_grid(blob, tmp_path):
    with Detector(blob, backend="onnxruntime") as detector:
        mission = search_files(mosaic(name=tmp_path / "a.tif"), tmp_path / "results", detector)
    assert {record.person_px for record in mission.pictures} == {(9, 58)}
    assert len(mission.finds()) == 3


@pytest.mark.parametrize(("pixel_m", "finds"), [(0.12, 3), (0.5, 0)])
def test_a_coarse_mosaic_is_partial_and_says_so(command, capsys, pixel_m, finds):
    mosaic(transform=UTM * Affine.scale(pixel_m / PIXEL_M))
    assert command("run", "card") == 0
    assert f"too coarse to show a person: a pixel is {100 * pixel_m:.0f} cm" in capsys.readouterr().out
    assert (statuses(), scanned_m2(), len(Mission("results").finds())) == (["partial"] * 2, 0, finds)


def test_sizes_that_miss_the_people_scan_nothing(command):
    mosaic()
    command("run", "card", "--person-px", "40-60")
    assert (statuses(), scanned_m2()) == (["partial"] * 2, 0)


def test_measurements_are_not_searched(command, capsys):
    heights = np.full((1, 50, 50), 212.5, np.float32)
    mosaic(heights, "card/odm_dsm.tif")
    assert command("run", "card") == 2
    assert "give it with --dem" in capsys.readouterr().err
    mosaic()
    assert (command("run", "card"), statuses()) == (0, ["searched"] * 2)
    assert "Elevation models, so not searched (see --dem): 1 (odm_dsm.tif)" in capsys.readouterr().out
    mosaic(heights, "card/night.tif")  # these may be temperatures, and so show people
    assert command("run", "card") == 1
    assert "night.tif: it holds measurements" in capsys.readouterr().out


def spoil(path, how):
    """A block that only the right window shows."""
    with rasterio.open(path) as file:
        start, size = (int(file.get_tag_item(f"BLOCK_{n}_8_4", "TIFF", bidx=1)) for n in ("OFFSET", "SIZE"))
    data = bytearray(path.read_bytes())
    data[start + size // 3 : start + size // 3 + size // 2] = np.random.default_rng(0).bytes(size // 2)
    path.write_bytes(data[:start] if how == "cut off" else data)


@pytest.mark.parametrize(("compress", "how"), [("jpeg", "garbled"), ("lzw", "garbled"), ("lzw", "cut off")])
def test_a_damaged_block_fails_its_window_until_it_is_repaired(command, capsys, compress, how):
    path = mosaic(compress=compress, jpeg_quality=98, **TILES)
    whole = path.read_bytes()
    spoil(path, how)
    for _ in range(2):
        assert (command("run", "card"), statuses()) == (1, ["searched", "failed"])
        assert "ortho.tif: this part of the file is damaged" in capsys.readouterr().out
    assert scanned_m2() == pytest.approx(WHOLE_M2 / 2, rel=0.06)
    path.write_bytes(whole)
    assert (command("run", "card"), set(statuses())) == (0, {"searched"})
    assert len(Mission("results").finds()) == 3


def test_a_garbled_block_fails_each_window_that_shows_it(command):
    spoil(mosaic(compress="jpeg", **TILES), "garbled")
    with mosaics.Mosaic(Path("card/ortho.tif")) as file:
        for left in 400, 500:
            with pytest.raises(Exception, match="damaged"):
                file.read((left, 0, 600, 300), (600 - left, 300))


def test_a_stopped_search_goes_on_from_its_last_window(command, blob):
    people = [(300, 150), (600, 150), (900, 150)]
    mosaic(planes(people, (1200, 300)))
    with Detector(blob, backend="onnxruntime") as detector, pytest.raises(KeyboardInterrupt):
        search_files("card", "results", detector, on_record=mock.Mock(side_effect=[None, KeyboardInterrupt]))
    assert (statuses(), unfinished("results")) == (["failed", "searched", "searched"], ["card"])
    with mock.patch.object(Cascade, "search", autospec=True, side_effect=Cascade.search) as search:
        assert command("run", "card") == command("run", "card") == 0
    assert (statuses(), unfinished("results"), search.call_count) == (["searched"] * 4, [], 2)
    assert_finds_at(lonlat(people))


def test_options_copies_and_a_second_search_change_nothing(command, capsys):
    shutil.copy(mosaic(), "card/z.tif")
    assert command("run", "card", "--height", 90) == 0
    assert sar_detect(["run", "--pitch", "-45", "--heading", "10"]) == 0
    assert sar_detect(["run", "--reset-positions"]) == command("run", "card", "--again") == 0
    assert statuses() == ["skipped", "searched", "searched"]
    assert_finds_at(lonlat(PEOPLE))
    out = capsys.readouterr().out
    assert "Mosaic windows: 2 searched" in out and "--dem" not in out and "Placed with" not in out


def test_a_grid_that_is_given_later_places_the_finds(command):
    mosaic(crs=None)
    assert command("run", "card") == 0
    assert {find.shown[1].no_position[:30] for find in Mission("results").finds()} == {
        "the mosaic does not say where "
    }
    Path("card/ortho.tif.aux.xml").write_text("<PAMDataset><SRS>EPSG:32633</SRS></PAMDataset>")
    assert command("run", "card") == 0
    assert_finds_at(lonlat(PEOPLE))


def test_a_reviewer_sees_a_moved_mosaic_and_marks_a_person(command, table):
    mosaic(**masked("alpha"))
    command("run", "card")
    Path("card").rename("moved")
    command("run", "moved")
    (record,) = read_records("results")
    shown = decode_photo(create_app(Path("results")).test_client().get(f"/photo?key={record.key}").data, "")
    left = record.rect[0]
    assert (
        shown.shape == (300, 600 - left, 3) and shown[:, :100].max() < 5 and shown[220, 520 - left, 0] > 200
    )
    Mission("results").mark(record.key, (440 - left, 40, 460 - left, 60))
    assert_finds_at(lonlat([PEOPLE[2], (450, 50)]))
    assert len(table()) == 2 and sar_detect(["report", "results", "--format", "html"]) == 0


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux takes such names")
@pytest.mark.parametrize("name", [b"a #1?x=2!.TIF", b"caf\xe9.tif"])
def test_any_name_will_do(command, name):
    mosaic().rename(Path("card", os.fsdecode(name)))
    assert command("run", "card") == 0
    assert_finds_at(lonlat(PEOPLE))


def test_a_palette_gives_its_colours(command):
    colours, indexes = np.unique(
        ground_with(PEOPLE, SIZE).reshape(-1, 3) // 10 * 10, axis=0, return_inverse=True
    )
    with rasterio.open(
        mosaic(indexes.reshape(1, 300, 600).astype(np.uint8), photometric="palette"), "r+"
    ) as file:
        file.write_colormap(1, dict(enumerate(map(tuple, colours.tolist()))))
    assert command("run", "card") == 0
    assert_finds_at(lonlat(PEOPLE))


def test_a_reader_that_keeps_the_last_line_of_each_id_loses_no_window(command):
    mosaic()
    command("run", "card")
    lines = map(json.loads, Path("results/detections.jsonl").read_text().splitlines())
    assert sum(len(line.get("detections", ())) for line in {line["id"]: line for line in lines}.values()) == 3


def test_the_real_mosaic(shared, tmp_path, monkeypatch):
    monkeypatch.undo()
    mission = search_files(shared / "cases/ortho", tmp_path)
    grid = "EPSG:32615", Affine(0.017, 0, 576700, 0, -0.017, 5188160)
    places = np.array([(find.position.lon, find.position.lat) for find in mission.finds()[:3]])
    for lon, lat in lonlat([(409, 401), (427, 492)], *grid):
        assert np.hypot(*Plane(lat, lon).to_metres(places).T).min() < 0.3
    assert mission.coverage().scanned_m2 == pytest.approx(1280 * 1024 * 0.017**2, rel=0.02)
