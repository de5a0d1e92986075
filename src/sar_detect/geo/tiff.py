"""A GeoTIFF's first band, through Pillow, for the Pythons of a Jetson that GDAL has no wheel for.

Pillow opens only whole pictures, of few types of number. So it gets each block as a picture of bytes.
"""

from __future__ import annotations

import io
import struct
import warnings
from itertools import product
from pathlib import Path
from typing import Any, Iterator

import numpy as np
from defusedxml import ElementTree
from PIL import Image
from PIL import TiffImagePlugin as tags
from pyproj.exceptions import CRSError

from sar_detect.errors import UsageError
from sar_detect.geo.geokeys import crs_of, height_unit_m
from sar_detect.geo.rasters import Header

_KIND, _CELL, _TIE, _MATRIX, _KEYS, _METADATA, _NO_DATA = 254, 33550, 33922, 34264, 34735, 42112, 42113
_MASK, _MOST_DIRECTORIES = 4, 64
_RASTER_TYPE, _POINTS = 1025, 2
_PLAIN, _LZW, _DEFLATE, _PACKBITS, _OLD_DEFLATE, _LZMA = 1, 5, 8, 32773, 32946, 34925
_UNITS = {1.0: "metre", 0.3048: "foot"}
_CURE = "convert it with `gdalwarp -t_srs EPSG:4326 -r bilinear -co COMPRESS=DEFLATE OLD.tif NEW.tif`"


def read_header(path: Path) -> Header:
    """Raises OSError if it is not a TIFF."""
    first = next(_directories(path))
    if first.get(tags.COMPRESSION, _PLAIN) not in (_PLAIN, _LZW, _DEFLATE, _PACKBITS, _OLD_DEFLATE, _LZMA):
        raise UsageError(f"{path} is compressed in a way that needs Python 3.10 here; {_CURE}")
    try:
        keys = _geokeys(first)
        metadata = ElementTree.fromstring(first.get(_METADATA, "<none/>").encode("latin-1"))
        band = {item.get("role"): item.text for item in metadata if item.get("sample") == "0"}
        size_wh = first[tags.IMAGEWIDTH], first[tags.IMAGELENGTH]
        count, dtype = first.get(tags.SAMPLESPERPIXEL, 1), _dtype(first).name
        to_map, scale, offset = (
            _to_map(first, keys),
            float(band.get("scale") or 1),
            float(band.get("offset") or 0),
        )
    except (LookupError, ValueError, TypeError, SyntaxError) as error:
        raise OSError(error) from None
    try:
        crs = crs_of(keys) if keys and to_map is not None else None
        unit = band.get("unittype") or _UNITS.get(round(height_unit_m(keys) or 0, 4))
    except (KeyError, TypeError, CRSError):
        raise UsageError(f"{path} has a local or rare coordinate system; {_CURE}") from None
    if crs and len(crs.axis_info) == 3 and "scale" not in band and _CELL in first and first[_CELL][2]:
        scale = first[_CELL][2]
        offset = first[_TIE][5] - first[_TIE][2] * scale
    return Header(size_wh, count, dtype, crs, to_map, unit, scale, offset)


def read_cells(path: Path, columns: range, rows: range) -> np.ndarray:
    """As float32, with NaN where the file has no data. Raises OSError if it is damaged."""
    first, *others = _directories(path)
    try:
        data = np.memmap(path, np.uint8, "r")
        cells = _band(data, first, 0, columns, rows)
        if _NO_DATA in first:
            with np.errstate(over="ignore"):
                cells[cells == np.float32(float(first[_NO_DATA].replace(",", ".")))] = np.nan
        if first.get(tags.EXTRASAMPLES) in ((1,), (2,)):  # an alpha band
            cells[~(_band(data, first, 1, columns, rows) > 0)] = np.nan
        for mask in (each for each in others if each.get(_KIND) == _MASK):
            cells[~(_band(data, mask, 0, columns, rows) > 0)] = np.nan
    except (LookupError, ValueError, TypeError, ArithmeticError, Image.DecompressionBombError) as error:
        raise OSError(error) from None
    return cells


def _directories(path: Path) -> Iterator[Any]:
    with path.open("rb") as file:
        start = file.read(16)
        try:
            header = start if start[2:3] == b"+" else start[:8]  # a BigTIFF's is longer
            place = tags.ImageFileDirectory_v2(header).next
        except (SyntaxError, struct.error) as error:
            raise OSError(error) from None
        for _ in range(_MOST_DIRECTORIES):
            directory = tags.ImageFileDirectory_v2(header)
            file.seek(place)
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")  # of a cut-off directory, which then has no next
                directory.load(file)
            if directory.next == place or not len(directory):
                raise OSError("its directory is cut off")
            yield directory
            if not (place := directory.next):
                return


def _geokeys(directory: Any) -> dict[int, Any]:
    keys = {}
    numbers = directory.get(_KEYS, ())
    for key, tag, count, value in zip(*(numbers[start::4] for start in range(4, 8))):
        held = directory[tag] if tag else None
        held = (held,) if isinstance(held, float) else held
        keys[key] = value if held is None else held[value] if count == 1 else held[value : value + count]
    return keys


def _to_map(directory: Any, keys: dict[int, Any]) -> np.ndarray | None:
    if _CELL in directory and _TIE in directory:
        (width, height), (column, row, _, x, y) = directory[_CELL][:2], directory[_TIE][:5]
        height = abs(height)  # as GDAL takes it
        to_map = np.array([(width, 0, x - column * width), (0, -height, y + row * height), (0, 0, 1)])
    elif _MATRIX in directory:
        to_map = np.reshape(directory[_MATRIX], (4, 4))[np.ix_((0, 1, 3), (0, 1, 3))]
    else:
        return None
    if keys.get(_RASTER_TYPE) == _POINTS:  # the coordinates are of a cell's middle
        to_map[:, 2] = to_map @ (-0.5, -0.5, 1)
    return to_map


def _dtype(directory: Any) -> np.dtype:
    kind = {1: "u", 2: "i", 3: "f"}[directory.get(tags.SAMPLEFORMAT, (1,))[0]]
    size = max(directory.get(tags.BITSPERSAMPLE, (1,))[0] // 8, 1)
    return np.dtype(f"{'<' if directory.prefix == b'II' else '>'}{kind}{size}")


def _band(data: np.ndarray, directory: Any, band: int, columns: range, rows: range) -> np.ndarray:
    width, height = directory[tags.IMAGEWIDTH], directory[tags.IMAGELENGTH]
    is_tiled = tags.TILEWIDTH in directory
    block_w = directory.get(tags.TILEWIDTH, width)
    block_h = (
        directory[tags.TILELENGTH] if is_tiled else min(directory.get(tags.ROWSPERSTRIP, height), height)
    )
    starts = directory[tags.TILEOFFSETS if is_tiled else tags.STRIPOFFSETS]
    sizes = directory[tags.TILEBYTECOUNTS if is_tiled else tags.STRIPBYTECOUNTS]
    across, down = -(-width // block_w), -(-height // block_h)
    is_apart = directory.get(tags.PLANAR_CONFIGURATION) == 2
    samples = 1 if is_apart else directory.get(tags.SAMPLESPERPIXEL, 1)
    cells = np.full((len(rows), len(columns)), np.nan, np.float32)
    for (y, to_rows, own_rows), (x, to_columns, own_columns) in product(
        _spans(rows, block_h), _spans(columns, block_w)
    ):
        index = (band * is_apart * down + y) * across + x
        if sizes[index]:  # a block with nothing in it may be left out
            shape = (block_h if is_tiled else min(block_h, height - y * block_h), block_w, samples)
            block = _block(data[starts[index] : starts[index] + sizes[index]], directory, shape)
            with np.errstate(over="ignore"):
                cells[to_rows, to_columns] = block[own_rows, own_columns, 0 if is_apart else band]
    return cells


def _spans(wanted: range, size: int) -> Iterator[tuple[int, slice, slice]]:
    """Each block that holds any of `wanted`: its number, their places in `wanted`, and theirs in it."""
    blocks, firsts, counts = np.unique(np.array(wanted) // size, return_index=True, return_counts=True)
    for block, first, count in zip(blocks.tolist(), firsts.tolist(), counts.tolist()):
        own = wanted[first : first + count]
        yield block, slice(first, first + count), slice(own[0] % size, own[-1] % size + 1, own.step)


def _block(packed: np.ndarray, directory: Any, shape: tuple[int, int, int]) -> np.ndarray:
    height, width, samples = shape
    dtype, bits = _dtype(directory), directory.get(tags.BITSPERSAMPLE, (1,))[0]
    row_size = -(-width * samples * bits // 8)
    compression = directory.get(tags.COMPRESSION, _PLAIN)
    if compression == _PLAIN:
        rows = packed[: height * row_size].reshape(height, row_size)
    else:
        rows = _unpacked(packed, compression, row_size, height)
    if bits == 1:
        return np.unpackbits(rows, axis=1)[:, :width, None]
    predictor = 1 if compression in (_PLAIN, _PACKBITS) else directory.get(tags.PREDICTOR, 1)
    if predictor == 3:  # differences of bytes, with all the highest bytes of a row first
        planes = rows.reshape(height, -1, samples).cumsum(1, np.uint8).reshape(height, dtype.itemsize, -1)
        return np.stack(list(planes.swapaxes(0, 1)), -1).view(dtype.newbyteorder(">")).reshape(shape)
    if predictor == 2:  # differences of whole numbers
        whole = np.dtype(f"u{dtype.itemsize}")
        sums = rows.view(whole.newbyteorder(dtype.byteorder)).reshape(shape).cumsum(1, whole)
        return sums.view(dtype.newbyteorder("="))
    return rows.view(dtype).reshape(shape)


def _unpacked(packed: np.ndarray, compression: int, row_size: int, height: int) -> np.ndarray:
    fields = {
        tags.IMAGEWIDTH: row_size,
        tags.IMAGELENGTH: height,
        tags.BITSPERSAMPLE: 8,
        tags.COMPRESSION: compression,
        tags.PHOTOMETRIC_INTERPRETATION: 1,
        tags.STRIPOFFSETS: 98,  # just after these seven fields
        tags.STRIPBYTECOUNTS: len(packed),
    }
    entries = b"".join(struct.pack("<HHII", tag, 4, 1, value) for tag, value in fields.items())
    picture = b"II*\0" + struct.pack("<IH", 8, len(fields)) + entries + bytes(4) + packed.tobytes()
    return np.asarray(Image.open(io.BytesIO(picture), formats=["TIFF"]))
