"""GeoTIFF orthomosaics of any size, read a window at a time as RGB uint8 with square pixels."""

from __future__ import annotations

import math
import re
import threading
import warnings
from itertools import product
from pathlib import Path
from typing import Any, Literal, NamedTuple, Sequence, Tuple

import numpy as np
import pyproj

from sar_detect.errors import SarError
from sar_detect.geo.grid import Grid, mosaic_error_m
from sar_detect.geo.plane import Plane
from sar_detect.geo.projection import PERSON_M
from sar_detect.sources.bands import Bands, Pixels

Rect = Tuple[int, int, int, int]  # x1, y1, x2, y2, in the mosaic's pixels

_SIDE_PX, _LEAST_SIDE_PX = 3400, 700  # of the part that a window answers for; it then holds about 12 MP
_LARGEST_PERSON_PX = 100  # a finer mosaic is read at a half, a quarter... of its size
_UNKNOWN_PERSON_PX = 80
_MARGIN, _SHARED = 2.0, 0.5  # in a person's sizes: what a window shows beyond its part, and answers for too
_CACHE_BYTES, _STRIPS_BYTES, _MOST_CACHE_BYTES = 64 << 20, 256 << 20, 1 << 30
_MOST_TILE_BYTES = 1 << 16  # a blank one compresses to far less
_UNKNOWN_DATUM_M = 300.0  # old national datums lie up to about this far from WGS 84
_COARSEST_PICTURE_M = 0.2
_ELEVATION_NAME = re.compile(r"(?<![a-z])(d[est]m|dgm|chm|srtm|elev[a-z]*|heights?|terrain)(?![a-z])", re.I)


class Window(NamedTuple):
    cell: tuple[int, int]  # its column and row among the windows
    rect: Rect
    size_wh: tuple[int, int]  # of its picture
    own: tuple[float, float, float, float]  # the part of that picture which it answers for

    def in_mosaic(self, box: Sequence[float]) -> np.ndarray:
        """A box of its picture, in the mosaic's pixels."""
        start, end = np.reshape(self.rect, (2, 2))
        return (start + np.reshape(box, (2, 2)) * (end - start) / self.size_wh).ravel()


def kind_of_map(path: Path) -> Literal["mosaic", "elevation"] | None:
    """None for a file that is no TIFF with a grid. Temperatures look like heights, so a name must tell."""
    if path.suffix.lower() not in (".tif", ".tiff"):
        return None
    try:
        with _open(path) as file:
            if file.transform.is_identity:
                return None
            is_elevation = _ELEVATION_NAME.search(path.stem) and Bands(file).may_be_measurements
    except Exception:  # reading it as a photo will do, or will say what is wrong
        return None
    return "elevation" if is_elevation else "mosaic"


class Mosaic:
    """Any thread may read it. Raises SarError for what is not a picture."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._file = file = _open(path)
        self._bands, self._turn = Bands(file), threading.Lock()
        self._blank_tiles: set[bytes] = set()
        self.size_wh: tuple[int, int] = file.width, file.height
        self._to_map = np.reshape(file.transform, (3, 3))[:2]
        middle = np.divide(self.size_wh, 2)
        self._to_lonlat, self._datum_m = _transformer(file, self._to_map @ [*middle, 1])
        steps_m = self._steps_m(middle)
        is_fine = steps_m is None or steps_m.max() <= _COARSEST_PICTURE_M
        if self._bands.may_be_measurements and not (file.dtypes[0] == "uint16" and is_fine):
            self.close()
            raise SarError("it holds measurements, such as heights or temperatures, and is not a picture")
        self._is_placed = steps_m is not None
        self._scale, self._person_px = np.ones(2), float(_UNKNOWN_PERSON_PX)
        if steps_m is not None:  # a grid in degrees has oblong pixels, which would squash people
            halvings = max(math.ceil(math.log2(PERSON_M / steps_m.min() / _LARGEST_PERSON_PX)), 0)
            pixel_m = float(steps_m.min()) * 2**halvings
            self._scale, self._person_px = (steps_m / pixel_m).round(2), PERSON_M / pixel_m
            self._scale[np.abs(self._scale - 1) < 0.05] = 1
        self._sides_px, self._cache_bytes = [_SIDE_PX, _SIDE_PX], _CACHE_BYTES
        if file.block_shapes[0][1] == file.width:
            # Strips span the whole width, so all those of a row of windows must stay in the cache.
            row_bytes = file.width * (file.count * np.dtype(file.dtypes[0]).itemsize + 1) / self._scale[1]
            self._sides_px[1] = int(np.clip(_STRIPS_BYTES / row_bytes, _LEAST_SIDE_PX, _SIDE_PX))
            rows = self._sides_px[1] + 2 * self._margin_px
            self._cache_bytes = int(min(_CACHE_BYTES + rows * row_bytes, _MOST_CACHE_BYTES))

    def __enter__(self) -> Mosaic:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        with self._turn:
            self._file.close()

    def windows(self) -> list[Window]:
        """Equal ones that overlap, row by row."""
        columns, rows = (list(enumerate(self._spans(axis))) for axis in (0, 1))
        return [
            Window((i, j), (x[0], y[0], x[1], y[1]), (x[2], y[2]), (x[3], y[3], x[4], y[4]))
            for (j, y), (i, x) in product(rows, columns)
        ]

    def grid(self, rect: Rect, size_wh: tuple[int, int]) -> Grid | None:
        """None if the file does not say where on Earth it is."""
        x1, y1, x2, y2 = rect
        corners = self.lonlat(np.array([(x1, y1), (x2, y1), (x2, y2), (x1, y2)]))
        steps_m = self._steps_m(np.array([x1 + x2, y1 + y2]) / 2)
        if corners is None or steps_m is None or not self._is_placed:
            return None
        pixel_m = float(f"{max(steps_m * np.maximum(np.divide((x2 - x1, y2 - y1), size_wh), 1)):.4g}")
        a, b, c, d = ((lon, lat) for lon, lat in corners.round(8).tolist())
        return Grid((a, b, c, d), pixel_m, mosaic_error_m(pixel_m, self._datum_m))

    def lonlat(self, xy: np.ndarray) -> np.ndarray | None:
        """(N, 2) pixels as longitudes and latitudes. None if any has no place."""
        if self._to_lonlat is None:
            return None
        on_map = self._to_map @ np.vstack([xy.T, np.ones(len(xy))])
        lonlat = np.column_stack(self._to_lonlat.transform(*on_map.tolist()))
        return lonlat if (np.abs(lonlat) <= (540, 90)).all() else None

    def pixels(self, lonlat: np.ndarray) -> np.ndarray | None:
        """The reverse of `lonlat`."""
        if self._to_lonlat is None:
            return None
        lon, lat = lonlat.T.tolist()
        on_map = np.array(self._to_lonlat.transform(lon, lat, direction="INVERSE"))
        if not np.isfinite(on_map).all():
            return None
        return (np.linalg.pinv(self._to_map[:, :2]) @ (on_map - self._to_map[:, 2:])).T

    def read(
        self, rect: Rect, size_wh: tuple[int, int], fill: tuple[int, int, int] = (0, 0, 0)
    ) -> Pixels | None:
        """None if it is all masked. Masked ground takes the colour `fill`."""
        import rasterio

        with self._turn, rasterio.Env(GDAL_CACHEMAX=self._cache_bytes):
            tile = self._only_tile(rect)
            if tile in self._blank_tiles:
                return None
            try:
                planes = self._bands.read(rect, size_wh)
            except SarError:  # the cache would give the next window a garbled block without complaint
                self._file.close()
                self._file = _open(self._path)
                self._bands = Bands(self._file)
                raise
        pixels = planes and self._bands.to_pixels(*planes, fill)
        if pixels is None and tile is not None:
            self._blank_tiles.add(tile)
        return pixels

    def _only_tile(self, rect: Rect) -> bytes | None:
        """The stored bytes of the tile that fills a rect, if one does. They need decoding only once."""
        file, (height, width) = self._file, self._file.block_shapes[0]
        columns = range(rect[0] // width, (rect[2] - 1) // width + 1)
        rows = range(rect[1] // height, (rect[3] - 1) // height + 1)
        is_all_in_tiles = file.profile.get("interleave") == "pixel" and not self._bands.has_mask
        if min(len(columns), len(rows)) < 3 or not is_all_in_tiles:  # with fewer, none may lie whole in it
            return None
        tiles = set()
        with self._path.open("rb", buffering=0) as stored:
            for column, row in product(columns, rows):
                tags = (f"BLOCK_{name}_{column}_{row}" for name in ("OFFSET", "SIZE"))
                start, size = (int(file.get_tag_item(tag, "TIFF", bidx=1) or 0) for tag in tags)
                stored.seek(start)
                tiles.add(tile := stored.read(min(size, _MOST_TILE_BYTES)))
                if len(tiles) > 1 or len(tile) < size:
                    return None
        return tiles.pop()

    @property
    def _margin_px(self) -> float:
        return _MARGIN * max(self._person_px, 20)

    def _spans(self, axis: int) -> list[tuple[int, int, int, float, float]]:
        """For each window along an axis: its ends, its picture's length, and the ends of its own part."""
        length, scale = self.size_wh[axis], float(self._scale[axis])
        borders = np.linspace(0, length, math.ceil(length * scale / self._sides_px[axis]) + 1).tolist()
        margin, spans = self._margin_px / scale, []
        shared = margin * _SHARED / _MARGIN
        for first, last in zip(borders, borders[1:]):
            start, end = max(round(first - margin), 0), min(round(last + margin), length)
            size = max(round((end - start) * scale), 1)
            own = np.interp((first - shared, last + shared), (start, end), (0, size)).round(1).tolist()
            spans.append((start, end, size, own[0], own[1]))
        return spans

    def _steps_m(self, xy: np.ndarray) -> np.ndarray | None:
        """A pixel's width and height on the ground, which a map's own units may overstate by far."""
        lonlat = self.lonlat(xy + np.array([(0, 0), (1, 0), (0, 1)]))
        if lonlat is None:
            return None
        steps_m = np.hypot(*Plane(*lonlat[0, ::-1]).to_metres(lonlat[1:]).T)
        return steps_m if steps_m.min() > max(1e-4, steps_m.max() / 20) else None


def _open(path: Path) -> Any:
    import rasterio

    try:
        with path.open("rb") as held, warnings.catch_warnings():  # GDAL could take a name for an address
            warnings.simplefilter("ignore", rasterio.errors.NotGeoreferencedWarning)
            try:
                return rasterio.open(path.resolve(), driver="GTiff")
            except UnicodeEncodeError:  # a name from an old card, on Linux
                return rasterio.open(f"/dev/fd/{held.fileno()}", driver="GTiff")
    except OSError as error:
        if error.strerror:
            raise SarError(f"the file cannot be read ({error.strerror.lower()})") from None
        raise SarError("the file is damaged, or is not a GeoTIFF") from None


def _transformer(file: Any, middle: np.ndarray) -> tuple[pyproj.Transformer | None, float]:
    """From the map to longitude and latitude, and how far off its change of datum may be."""
    try:
        crs = pyproj.CRS(file.crs.to_wkt(version="WKT2_2019") if file.crs else "")
        transformer = pyproj.Transformer.from_crs(crs, "EPSG:4326", always_xy=True)
        x, y = middle.tolist()
        transformer.transform(x, y, errcheck=True)
        accuracy_m = transformer.accuracy
        if accuracy_m < 0:  # it picks among several by the place
            accuracy_m = transformer.get_last_used_operation().accuracy
    except pyproj.exceptions.ProjError:
        return None, 0.0
    if accuracy_m < 0:
        is_modern = crs.ellipsoid is not None and abs(crs.ellipsoid.semi_major_metre - 6378137) < 0.5
        accuracy_m = 2.0 if is_modern else _UNKNOWN_DATUM_M
    return transformer, accuracy_m
