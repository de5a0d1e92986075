"""Elevation models without GDAL, as on a Jetson's Python 3.8. GDAL writes them, and says what is right."""

import re

import numpy as np
import pyproj
import pytest
from PIL import Image

from sar_detect.errors import SarError, UsageError
from sar_detect.geo import rasters, tiff
from sar_detect.geo.terrain import Terrain
from tests.geo.scenes import LAT, LON, write_dem

rasterio = pytest.importorskip("rasterio")
HEIGHTS = np.random.default_rng(0).uniform(1, 3000, (70, 90))
TILES = {"tiled": True, "blockxsize": 32, "blockysize": 16}
GRID = rasterio.Affine(2, 0, 499_900, 0, -2, 5_183_000)


def both(path, monkeypatch):
    with_gdal = Terrain(path)
    monkeypatch.setattr("sar_detect.geo.terrain.find_spec", lambda _: None)
    return with_gdal, Terrain(path)


def written(path, crs="EPSG:32632", grid=GRID, count=1, dtype="float32", **options):
    file = rasterio.open(path, "w", "GTiff", 90, 70, count, crs, grid, dtype, **options)
    file.write(np.stack([HEIGHTS, HEIGHTS > 500][:count]).astype(dtype))
    return file


def assert_same_cells(path):
    for columns, rows in (range(90), range(70)), (range(31, 88, 3), range(16, 67, 3)):
        cells = tiff.read_cells(path, columns, rows)
        np.testing.assert_array_equal(cells, rasters.read_cells(path, columns, rows))
    return cells


@pytest.mark.parametrize("dtype", ["int16", "uint16", "int32", "float32", "float64"])
@pytest.mark.parametrize("layout", [TILES, {"blockysize": 8, "endianness": "big"}, {"bigtiff": "yes"}])
def test_every_packing_gives_the_same_cells(tmp_path, dtype, layout):
    packings = [{"compress": name} for name in ("none", "packbits", "lzw", "deflate")]
    packings += [{"compress": "lzw", "predictor": 2}] * (dtype != "float64")
    if "float" in dtype and "endianness" not in layout:  # an old libtiff cannot read that pair back
        packings += [{"compress": "deflate", "predictor": 3}]
    for packing in packings:
        written(tmp_path / "a.tif", dtype=dtype, **layout, **packing).close()
        assert assert_same_cells(tmp_path / "a.tif")[0, 0] == pytest.approx(HEIGHTS[16, 31], abs=1)


@pytest.mark.parametrize(
    ("options", "has_mask"),
    [
        ({"dtype": "int16", "nodata": int(HEIGHTS[16, 31])}, False),
        ({"nodata": float(np.float32(HEIGHTS[16, 31]))}, False),
        ({"dtype": "uint16", "count": 2, "alpha": "yes", "interleave": "band", **TILES}, False),
        ({"dtype": "uint16", "count": 2, "alpha": "yes", "compress": "lzw", "predictor": 2}, False),
        ({"count": 2, "compress": "lzw", "predictor": 3}, True),
        (TILES, True),
    ],
)
def test_every_kind_of_void(tmp_path, options, has_mask):
    with rasterio.Env(GDAL_TIFF_INTERNAL_MASK=True), written(tmp_path / "a.tif", **options) as file:
        if has_mask:
            file.write_mask(HEIGHTS > 500)
    assert 0 < np.isnan(assert_same_cells(tmp_path / "a.tif")).mean() < 0.5


def unnamed(code):
    """As a program writes it that does not know its EPSG code."""
    crs = pyproj.CRS(code).to_json_dict()
    for part in crs, crs["conversion"]:
        part.pop("id", None)
        part["name"] = "Own"
    return pyproj.CRS.from_json_dict(crs).to_wkt()


# One or more for each method of projection.
CODES = [
    32632,
    27700,
    2263,
    2154,
    3448,
    3035,
    5070,
    3413,
    3031,
    5041,
    28992,
    2056,
    3078,
    3002,
    3994,
    27200,
    6933,
]


@pytest.mark.parametrize(
    ("crs", "code"),
    [
        *((unnamed(code), code) for code in CODES),
        *((f"EPSG:{code}", code) for code in (4326, 4269, 4979, 3857, 31467, 2263)),
        ("EPSG:32632+5773", 32632),
        ("EPSG:26918+6360", 26918),
        ("ESRI:102003", 5070),
        ("+proj=utm +zone=32 +datum=WGS84 +units=ft", 32632),
        ("+proj=sinu +lon_0=9 +R=6371000", 32632),
        ("+proj=tmerc +lon_0=9 +x_0=500000 +ellps=intl +towgs84=-87,-98,-121", 32632),
    ],
    ids=lambda value: re.sub(r"\W", "", str(value))[:16],
)
def test_every_coordinate_system_gives_the_same_heights(tmp_path, monkeypatch, crs, code):
    west, south, east, north = pyproj.CRS(code).area_of_use.bounds
    lat, lon = 0.6 * south + 0.4 * north, 0.7 * west + 0.3 * east
    x, y = pyproj.Transformer.from_crs(4326, crs, always_xy=True).transform(lon, lat)
    cell = 1e-5 if pyproj.CRS(crs).is_geographic else 0.7
    written(tmp_path / "a.tif", crs, rasterio.Affine(cell, 0, x - 40 * cell, 0, -cell, y + 30 * cell)).close()
    wanted, got = both(tmp_path / "a.tif", monkeypatch)
    assert got.height_m(lat, lon) == pytest.approx(wanted.height_m(lat, lon))
    assert (got.datum, got.datum_is_assumed) == (wanted.datum, wanted.datum_is_assumed)


def test_points_a_turned_grid_a_scale_and_a_unit(tmp_path, monkeypatch):
    with written(
        tmp_path / "山.tif", grid=rasterio.Affine(1.6, 1.2, 499_900, 1.2, -1.6, 5_183_000), dtype="int16"
    ) as file:
        file.update_tags(AREA_OR_POINT="Point")
        file.scales, file.offsets, file.units = [0.5], [100], ["ft"]
    lon, lat = pyproj.Transformer.from_crs(32632, 4326, always_xy=True).transform(*file.xy(20, 30))
    for terrain in both(tmp_path / "山.tif", monkeypatch):
        assert terrain.height_m(lat, lon) == pytest.approx(
            (int(HEIGHTS[20, 30]) / 2 + 100) * 0.3048, abs=0.01
        )


def test_units_that_differ_from_those_of_the_epsg_code(tmp_path, monkeypatch):
    """As lidar programs write them: UTM in feet, with heights in metres."""
    keys = (1, 1, 0, 4, 1024, 0, 1, 1, 3072, 0, 1, 32632, 3076, 0, 1, 9002, 4099, 0, 1, 9001)
    x, y = pyproj.Transformer.from_crs(4326, 32632, always_xy=True).transform(LON, LAT)
    tie = (45.5, 35.5, 0.0, x / 0.3048, y / 0.3048, 0.0)
    fields = {33550: (9.0, 9.0, 0.0), 33922: tie, 34735: keys}
    Image.fromarray(HEIGHTS.astype(np.float32)).save(tmp_path / "a.tif", tiffinfo=fields)
    for terrain in both(tmp_path / "a.tif", monkeypatch):
        assert terrain.height_m(LAT, LON) == pytest.approx(HEIGHTS[35, 45], abs=1)


@pytest.mark.parametrize("name", ["dem/skydio_x2_dem.tif", "dji_p4rtk_reference/dsm.tif"])
def test_real_models(shared, name):
    path = shared / "field/photos" / name
    wanted, got = rasters.read_header(path), tiff.read_header(path)
    assert got.crs.equals(wanted.crs) and np.allclose(got.to_map, wanted.to_map, 0, 1e-9)
    whole = [range(size) for size in wanted.size_wh]
    np.testing.assert_array_equal(tiff.read_cells(path, *whole), rasters.read_cells(path, *whole))


def test_what_cannot_be_read_is_refused_by_name(tmp_path, monkeypatch):
    monkeypatch.setattr("sar_detect.geo.terrain.find_spec", lambda _: None)
    (tmp_path / "text.tif").write_text("heights")
    Image.new("F", (8, 8)).save(tmp_path / "plain.tif")
    written(tmp_path / "shade.tif", dtype="uint8").close()
    written(tmp_path / "lerc.tif", compress="lerc").close()
    written(tmp_path / "rare.tif", "+proj=robin").close()
    causes = {
        "text": "not a GeoTIFF",
        "plain": "where",
        "shade": "picture",
        "lerc": "gdalwarp",
        "rare": "gdalwarp",
    }
    for name, cause in causes.items():
        with pytest.raises(UsageError, match=f"{name}.tif.*{cause}"):
            Terrain(tmp_path / f"{name}.tif")


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("compress", ["none", "deflate"])
def test_damage_gives_a_plain_error(tmp_path, monkeypatch, compress):
    monkeypatch.setattr("sar_detect.geo.terrain.find_spec", lambda _: None)
    whole = write_dem(
        tmp_path / "a.tif", lambda east, _: 500 + east, reach_m=60, compress=compress
    ).read_bytes()
    for size in (0, 3, 8, 50, 200, len(whole) - 20):
        (tmp_path / "a.tif").write_bytes(whole[:size])
        with pytest.raises(SarError, match=r"a\.tif"):
            Terrain(tmp_path / "a.tif").height_m(LAT, LON)
    refused, rng = 0, np.random.default_rng(0)
    for place in range(0, 400, 2):
        (tmp_path / "a.tif").write_bytes(whole[:place] + rng.bytes(1) + whole[place + 1 :])
        try:
            Terrain(tmp_path / "a.tif").height_m(LAT, LON)
        except SarError:
            refused += 1
    assert refused > 10
