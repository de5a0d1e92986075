"""Elevation models, read from GeoTIFF files a window at a time."""

from __future__ import annotations

import functools
from importlib import import_module
from importlib.util import find_spec
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple, Sequence

import cv2
import numpy as np
import pyproj

from sar_detect.errors import SarError, UsageError
from sar_detect.geo.camera import Datum
from sar_detect.geo.plane import Plane

_BLOCK_CELLS = 1024  # a window is the aircraft's block and the eight around it
_FINEST_CELL_M = 0.5  # finer models are thinned, so that a window reaches far enough
_REAL_HEIGHTS_M = (-500, 9000)  # files often hold -9999 or -32768 without declaring it as "no data"
_REMAP_ROWS = 30_000  # OpenCV's limit
_AXES_M = np.array([[0.0, 0.0], [100.0, 0.0], [0.0, 100.0]])


class Relief(NamedTuple):
    """The terrain around one point."""

    tile: Terrain  # the first of those that it is read from
    windows: list[
        tuple[np.ndarray, np.ndarray]
    ]  # each tile's heights, and (2, 3): east, north, 1 to its cells

    @property
    def beneath_m(self) -> float:
        return float(self.heights_m(np.zeros((1, 1)), np.zeros((1, 1)))[0, 0])

    def heights_m(self, east: np.ndarray, north: np.ndarray) -> np.ndarray:
        """Interpolated heights at two (N, M) arrays of offsets. NaN where the model has none."""
        heights_m = _sample(*self.windows[0], east, north, cv2.INTER_LINEAR)
        if len(self.windows) > 1:  # no tile can interpolate across a seam, so there the nearest cell serves
            for method, (grid_m, to_grid) in list(
                product((cv2.INTER_LINEAR, cv2.INTER_NEAREST), self.windows)
            )[1:]:
                if (is_void := np.isnan(heights_m)).any():
                    heights_m[is_void] = _sample(grid_m, to_grid, east, north, method)[is_void]
        return heights_m


def relief_around(tiles: Sequence[Terrain], lat: float, lon: float) -> Relief | None:
    """From the finest tile beneath the point, and the others of its datum. None if none is near."""
    near = [relief for tile in tiles if (relief := tile.around(lat, lon))]
    if len(near) < 2:
        return near[0] if near else None
    near.sort(key=lambda relief: (np.isnan(relief.beneath_m), relief.tile.cell_m))
    first = near[0].tile
    return Relief(first, [relief.windows[0] for relief in near if relief.tile.datum == first.datum])


def _sample(
    grid_m: np.ndarray, to_grid: np.ndarray, east: np.ndarray, north: np.ndarray, method: int
) -> np.ndarray:
    columns, rows = ((a * east + b * north + c).astype(np.float32) for a, b, c in to_grid.tolist())
    parts = [slice(start, start + _REMAP_ROWS) for start in range(0, len(rows), _REMAP_ROWS)]
    return np.concatenate(
        [cv2.remap(grid_m, columns[p], rows[p], method, borderValue=[np.nan]) for p in parts]
    )


class Terrain:
    """A tile of an elevation model. `datum` is what its heights are measured from, if the file lacks it."""

    def __init__(self, path: Path, datum: Datum | None = None) -> None:
        self.path = path
        if not path.is_file():  # GDAL would take the name for an address, and fetch it
            raise UsageError(f"{path}: no such elevation model")
        self._reader = _reader()
        try:
            header = self._reader.read_header(path)
        except OSError:
            raise UsageError(f"{path} is not a GeoTIFF file") from None
        crs, to_map, self._size = header.crs, header.to_map, header.size_wh
        if crs is None or to_map is None or not abs(np.linalg.det(to_map)) > 0:
            raise UsageError(f"{path} does not say where on Earth it is; export it as a GeoTIFF")
        if header.bands > 2 or header.dtype == "uint8":
            raise UsageError(f"{path} is a picture, not an elevation model with one band of heights")
        unit_m = _height_unit_m(crs, header.unit)
        self._scale_m, self._offset_m = np.float32(header.scale * unit_m), np.float32(header.offset * unit_m)
        try:
            self._from_lonlat = pyproj.Transformer.from_crs("EPSG:4326", crs, always_xy=True)
        except pyproj.exceptions.ProjError:
            raise UsageError(f"{path} is in local coordinates; export it in UTM or WGS 84") from None
        self._from_map = np.linalg.inv(to_map)[:2]
        x, y = to_map[:2] @ [*np.divide(self._size, 2), 1]
        lon, lat = self._from_lonlat.transform(x, y, direction="INVERSE")
        if not (abs(lon) <= 360 and abs(lat) <= 90):
            raise UsageError(f"{path} has coordinates that do not fit its coordinate system")
        self.cell_m = float(abs(np.linalg.det(self._to_cells(Plane(lat, lon))[:, :2])) ** -0.5)
        self.datum_is_assumed = datum is None and len(crs.axis_info) < 3
        self.datum = datum or _datum_of(crs, self.cell_m)
        self._stride = max(1, int(_FINEST_CELL_M / self.cell_m))
        self._window = functools.lru_cache(maxsize=4)(self._read_window)

    @property
    def sigma_m(self) -> float:
        """The heights' standard error: 5 m for 30 m satellite models, 0.5 m for lidar and drone surveys."""
        return min(max(self.cell_m / 6, 0.5), 5.0)

    def around(self, lat: float, lon: float) -> Relief | None:
        """None if the model is nowhere near."""
        to_cells = self._to_cells(Plane(lat, lon)) / self._stride
        if not np.isfinite(to_cells).all() or to_cells[:, 2].min() < -_BLOCK_CELLS:
            return None
        column, row = (np.maximum(to_cells[:, 2] // _BLOCK_CELLS - 1, 0) * _BLOCK_CELLS).astype(int).tolist()
        if column >= self._size[0] // self._stride or row >= self._size[1] // self._stride:
            return None
        to_cells[:, 2] -= (column + 0.5, row + 0.5)  # a cell's height stands at its middle
        return Relief(self, [(self._window(column, row), to_cells)])

    def height_m(self, lat: float, lon: float) -> float:
        """NaN where the model has none."""
        relief = self.around(lat, lon)
        return relief.beneath_m if relief else np.nan

    def _to_cells(self, plane: Plane) -> np.ndarray:
        x, y = self._from_lonlat.transform(*plane.to_lonlat(_AXES_M).T)
        with np.errstate(invalid="ignore"):  # points outside the projection's range come back infinite
            origin, east, north = (self._from_map @ [x, y, np.ones(3)]).T
            return np.column_stack([(east - origin) / 100, (north - origin) / 100, origin])

    def _read_window(self, column: int, row: int) -> np.ndarray:
        stride = self._stride
        width = min(3 * _BLOCK_CELLS, self._size[0] // stride - column)
        height = min(3 * _BLOCK_CELLS, self._size[1] // stride - row)
        columns, rows = (
            range(start * stride + stride // 2, (start + count) * stride, stride)
            for start, count in ((column, width), (row, height))
        )
        try:
            grid_m = self._reader.read_cells(self.path, columns, rows) * self._scale_m + self._offset_m
        except OSError as error:
            raise SarError(f"{self.path} is damaged or gone ({error.__cause__ or error})") from None
        grid_m[(grid_m < _REAL_HEIGHTS_M[0]) | (grid_m > _REAL_HEIGHTS_M[1])] = np.nan
        return grid_m


def _reader() -> Any:
    """GDAL knows more compressions and projections, but has no wheel for a Jetson's Python 3.8."""
    return import_module("sar_detect.geo.rasters" if find_spec("rasterio") else "sar_detect.geo.tiff")


def _datum_of(crs: pyproj.CRS, cell_m: float) -> Datum:
    """Few files say. Public models use sea level; one finer than 1 m on WGS 84 is a drone's own survey."""
    if len(crs.axis_info) == 3:
        return "ellipsoid" if "ellipsoid" in crs.axis_info[2].name.lower() else "sea-level"
    is_survey = cell_m < 0.95 and crs.geodetic_crs is not None and crs.geodetic_crs.name == "WGS 84"
    return "ellipsoid" if is_survey else "sea-level"


def _height_unit_m(crs: pyproj.CRS, band_unit: str | None) -> float:
    if band_unit and len(crs.axis_info) < 3:
        return 0.3048 if any(word in band_unit.lower() for word in ("ft", "foot", "feet")) else 1.0
    # The last axis is the height, or else a map's northing: maps in feet give their heights in feet.
    return crs.axis_info[-1].unit_conversion_factor if crs.is_projected or len(crs.axis_info) == 3 else 1.0
