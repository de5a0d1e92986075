"""The user's own maps, to draw under the photos: MBTiles of pictures, and GeoTIFFs."""

from __future__ import annotations

import html
import io
import math
import re
import sqlite3
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import Iterator, Union

import cv2
import numpy as np
from PIL import Image

from sar_detect.errors import SarError, UsageError
from sar_detect.reports.mercator import View, cover
from sar_detect.store.identity import note_input, printable

_MOST_TILES = 1100  # for one view of a map whose coarsest level is far finer
_LARGEST_TILE_PX, _DEEPEST_ZOOM = 4096, 30
_MESH = 17  # points along a view's side, between which another projection is as good as straight
_CLEAR = (255, 0, 255)
_TILES = (
    "SELECT tile_column, tile_row, tile_data FROM tiles "
    "WHERE zoom_level = ? AND tile_column BETWEEN ? AND ? AND tile_row BETWEEN ? AND ? LIMIT ?"
)


class MbTiles:
    def __init__(self, path: Path) -> None:
        self.path, self.name, self.version = path, printable(path.name), note_input(path).fingerprint
        with self._opened() as file:
            first = "SELECT tile_data FROM tiles WHERE zoom_level = ? LIMIT 1"
            samples = {zoom: file.execute(first, [zoom]).fetchone() for zoom in range(_DEEPEST_ZOOM + 1)}
            facts = {}
            with suppress(sqlite3.OperationalError):  # some programs write no such table
                facts = dict(file.execute("SELECT name, value FROM metadata"))
        self._zooms = [zoom for zoom, sample in samples.items() if sample]
        if not self._zooms:
            raise SarError("it has no tiles")
        pictures = (_decoded(samples[zoom][0]) for zoom in self._zooms)
        if (picture := next((each for each in pictures if each is not None), None)) is None:
            raise SarError("its tiles are not pictures; export raster tiles (PNG, JPEG or WebP), not vectors")
        self._tile_px = len(picture)
        self._rows_run_south = facts.get("scheme") == "xyz"  # against the standard, but common
        self.credit = html.unescape(re.sub(r"<[^>]*>", "", str(facts.get("attribution") or "")[:1000]))[:200]

    def draw(self, view: View) -> np.ndarray:
        """Maps often hold their finer levels for only part of their ground, so coarser ones fill the rest."""
        wanted = round(-math.log2(view.step * self._tile_px))
        finer = [zoom for zoom in self._zooms if zoom >= wanted][:1]
        rgba = view.blank()
        with self._opened() as file:
            for zoom in finer + [zoom for zoom in self._zooms[::-1] if zoom < wanted]:
                beneath = self._level(file, view, zoom)
                cover(beneath, rgba)
                rgba = beneath
                if rgba[..., 3].all():
                    break
        return rgba

    def _level(self, file: sqlite3.Connection, view: View, zoom: int) -> np.ndarray:
        count, rgba = 2**zoom, view.blank()
        side_px = 1 / count / view.step
        left, top, right, bottom = (math.floor(edge * count) for edge in view.bounds)
        rows = (top, bottom) if self._rows_run_south else (count - 1 - bottom, count - 1 - top)
        for turn in range(left // count * count, right + 1, count):
            where = zoom, left - turn, right - turn, *rows, _MOST_TILES
            for column, row, data in file.execute(_TILES, where):
                row = row if self._rows_run_south else count - 1 - row
                corner = (np.array([column + turn, row]) / count - (view.left, view.top)) / view.step
                (x1, y1), (x2, y2) = np.clip([corner, corner + side_px], 0, view[3:]).round().astype(int)
                if x1 < x2 and y1 < y2 and (tile := _decoded(data)) is not None:
                    if side_px < len(tile) / 1.5:
                        tile = cv2.resize(tile, (math.ceil(side_px),) * 2, interpolation=cv2.INTER_AREA)
                    scale = side_px / len(tile)
                    warp = np.column_stack([np.eye(2) * scale, corner - (x1, y1) + (scale - 1) / 2])
                    rgba[y1:y2, x1:x2] = cv2.warpAffine(
                        tile, warp, (x2 - x1, y2 - y1), borderMode=cv2.BORDER_REPLICATE
                    )
        return rgba

    @contextmanager
    def _opened(self) -> Iterator[sqlite3.Connection]:
        try:
            with closing(sqlite3.connect(f"{self.path.absolute().as_uri()}?immutable=1", uri=True)) as file:
                yield file
        except sqlite3.Error as error:
            raise SarError(f"it is damaged, gone or not MBTiles ({error})") from None


class GeoTiff:
    credit = ""

    def __init__(self, path: Path) -> None:
        from sar_detect.sources.mosaics import Mosaic

        self.name, self.version, self._file = printable(path.name), note_input(path).fingerprint, Mosaic(path)
        middle = self._file.lonlat(np.divide([self._file.size_wh], 2))
        if middle is None:
            raise SarError("it does not say where on Earth it is; export it as a GeoTIFF in UTM or WGS 84")
        self._lon = middle[0, 0]

    def draw(self, view: View) -> np.ndarray:
        shares = np.linspace(0, 1, _MESH)
        lonlat = view.lonlat(np.dstack(np.meshgrid(shares * view.width, shares * view.height)).reshape(-1, 2))
        lonlat[:, 0] -= 360 * round((lonlat[:, 0].mean() - self._lon) / 360)
        if (xy := self._file.pixels(lonlat)) is None:
            return view.blank()
        mesh = xy.reshape(_MESH, _MESH, 2)
        shrinking = np.maximum(np.ptp(xy, axis=0) / (1.5 * max(view.width, view.height)), 1)
        margin = 2 * shrinking  # or the view's edge would blend with nothing
        start = np.floor(xy.min(0) - margin).clip(0, self._file.size_wh).astype(int)
        end = np.ceil(xy.max(0) + margin).clip(0, self._file.size_wh).astype(int)
        if (end <= start).any():
            return view.blank()
        size = np.ceil((end - start) / shrinking).astype(int)
        pixels = self._file.read((*start.tolist(), *end.tolist()), tuple(size.tolist()), _CLEAR)  # type: ignore[arg-type]
        if pixels is None:
            return view.blank()
        rgba = np.dstack([pixels.rgb, 255 - cv2.inRange(pixels.rgb, np.array(_CLEAR), np.array(_CLEAR))])
        mesh = ((mesh - start) * size / (end - start) - 0.5).astype(np.float32)
        places = _enlarged(_enlarged(mesh, view.height).swapaxes(0, 1), view.width).swapaxes(0, 1)
        rgba = cv2.remap(rgba, np.ascontiguousarray(places), None, cv2.INTER_LINEAR)  # type: ignore[call-overload]
        rgba[rgba[..., 3] < 255] = 0  # at the edge, the colour that stands for no data has blended in
        return rgba


Basemap = Union[MbTiles, GeoTiff]


def open_basemap(path: Path) -> Basemap:
    try:
        with path.open("rb") as file:
            head = file.read(6)
        if head != b"SQLite" and head[:2] not in (b"II", b"MM"):
            raise SarError("it is neither MBTiles nor a GeoTIFF")
        return MbTiles(path) if head == b"SQLite" else GeoTiff(path)
    except (SarError, OSError) as error:
        reason = getattr(error, "strerror", None) or error
        raise UsageError(f"{printable(path)} cannot be used as a map: {reason}") from None


def _enlarged(mesh: np.ndarray, rows: int) -> np.ndarray:
    """Its first and last rows are the view's edges, where OpenCV would take them for pixels' middles."""
    at = (np.arange(rows, dtype=np.float32) + 0.5) * (_MESH - 1) / rows
    before = at.astype(int)
    return mesh[before] + (mesh[before + 1] - mesh[before]) * (at % 1)[:, None, None]


def _decoded(data: object) -> np.ndarray | None:
    """None for a damaged tile, which leaves a hole."""
    with suppress(OSError, ValueError, TypeError, SyntaxError, Image.DecompressionBombError):
        image = Image.open(io.BytesIO(data), formats=("PNG", "JPEG", "WEBP"))  # type: ignore[arg-type]
        if image.width == image.height <= _LARGEST_TILE_PX:
            return np.asarray(image.convert("RGBA"))
    return None
