"""A GeoTIFF's first band, through GDAL. `tiff` has the same two functions, for where GDAL has no wheel."""

from __future__ import annotations

import warnings
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyproj


class Header(NamedTuple):
    size_wh: tuple[int, int]
    bands: int
    dtype: str
    crs: pyproj.CRS | None
    to_map: np.ndarray | None  # (3, 3): from column, row, 1, counted from a cell's corner
    unit: str | None  # that of a cell times `scale`, plus `offset`
    scale: float
    offset: float


def read_header(path: Path) -> Header:
    """Raises OSError if it is not a TIFF."""
    with _open(path) as file:
        crs = pyproj.CRS(file.crs.to_wkt(version="WKT2_2019")) if file.crs else None
        to_map = None if file.transform.is_identity else np.reshape(file.transform, (3, 3))
        numbers = file.units[0], file.scales[0], file.offsets[0]
        return Header((file.width, file.height), file.count, file.dtypes[0], crs, to_map, *numbers)


def read_cells(path: Path, columns: range, rows: range) -> np.ndarray:
    """As float32, with NaN where the file has no data. Raises OSError if it is damaged.

    A range with a step must start in the middle of one.
    """
    starts = ((each.start - each.step // 2, len(each) * each.step) for each in (rows, columns))
    window = tuple((start, start + length) for start, length in starts)
    with _open(path) as file:
        cells = file.read(1, window=window, out_shape=(len(rows), len(columns)), masked=True)
    return cells.astype(np.float32).filled(np.nan)


def _open(path: Path) -> Any:
    import rasterio

    with warnings.catch_warnings(), rasterio.Env(GTIFF_REPORT_COMPD_CS=True):
        warnings.simplefilter("ignore", rasterio.errors.NotGeoreferencedWarning)
        return rasterio.open(path.resolve(), driver="GTiff")
