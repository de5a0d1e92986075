"""The maps on paper: a picture, and shapes in the units of an SVG drawing over it, with north up."""

from __future__ import annotations

import math
from typing import Iterator, NamedTuple

import cv2
import numpy as np
import pyproj
import shapely
import simplejpeg

from sar_detect.errors import SarError
from sar_detect.geo.coordinates import coordinate_formats
from sar_detect.reports.contents import Entry, Report, counted, heart_of
from sar_detect.reports.mercator import View, cover, to_world, world_m
from sar_detect.reports.photo_map import PhotoMap
from sar_detect.reports.regions import Region

WIDTH = 700
_HEIGHTS, _SHEET_HEIGHT, _MARGIN = (300, 560), 340, 40
_LEAST_AROUND_M = 40  # what a sheet shows on every side of its find
_PRINT_TIMES = 2  # a picture's pixels to one unit, which is about 200 to the inch
_GRID_SPACING = 75  # the least
_LETTER_WIDTH, _LINE_HEIGHT, _CELL = 8.6, 14, 2
_MOST_UNREVIEWED_LABELS, _MOST_GAP_LABELS, _BESIDE = 60, 30, 9


class Dot(NamedTuple):
    entry: Entry
    x: float
    y: float
    radius: float


class Label(NamedTuple):
    text: str
    kind: str  # a verdict, or "gap"
    x: float  # of its middle
    y: float
    leader: str  # SVG path data, if it stands far from what it names


class GridLine(NamedTuple):
    text: str
    x1: float  # at the top or left edge
    y1: float
    x2: float
    y2: float


class PaperMap(NamedTuple):
    width: int
    height: int
    jpeg: bytes | None
    paths: dict[str, str]  # SVG path data for "scanned", "thermal", "gap" and "area"
    dots: list[Dot]  # the most urgent first
    labels: list[Label]
    grid: list[GridLine]
    grid_name: str
    bar_m: int
    bar_length: float


class Cartographer:
    def __init__(self, report: Report) -> None:
        self._report, self._photos = report, PhotoMap(report.mission)
        self._placed = [(entry, position) for entry in report.entries if (position := entry.position)]
        self._faults: dict[str, None] = {}

    @property
    def notes(self) -> list[str]:
        gone = f"The map lacks {counted(len(self._photos.missing), 'picture')} that could not be read."
        return [*self._faults, *[gone] * bool(self._photos.missing)]

    def of_region(self, region: Region) -> PaperMap:
        across, down = np.ptp(np.reshape(region.bounds, (2, 2)), axis=0).tolist()
        step = max(across / (WIDTH - 2 * _MARGIN), down / (_HEIGHTS[1] - 2 * _MARGIN))
        height = max(round(down / step) + 2 * _MARGIN, _HEIGHTS[0])
        x, y = region.middle.tolist()
        return self._drawn(View.round(x, y, step, WIDTH, height), self._placed)

    def of_find(self, entry: Entry) -> PaperMap | None:
        """With the reviewed finds round it. None if it has no position."""
        if not entry.position:
            return None
        lat, lon, error_m = entry.position
        x, y = to_world(np.array([[lon, lat]]))[0].tolist()
        step = 2 * max(1.5 * error_m, _LEAST_AROUND_M) / world_m(y) / _SHEET_HEIGHT
        others = [each for each in self._placed if each[0].verdict != "unreviewed" and each[0] is not entry]
        return self._drawn(View.round(x, y, step, WIDTH, _SHEET_HEIGHT), [(entry, entry.position), *others])

    def _drawn(self, view: View, placed: list[tuple[Entry, tuple[float, float, float]]]) -> PaperMap:
        coverage = self._report.coverage
        xy = view.pixels(np.reshape([position[1::-1] for _, position in placed], (-1, 2))).round(1).tolist()
        dots = [
            Dot(entry, x, y, round(position[2] / view.pixel_m, 1))
            for (entry, position), (x, y) in zip(placed, xy)
            if 0 <= x < view.width and 0 <= y < view.height
        ]
        gaps = _on_page([gap.outline for gap in coverage.gaps], view)
        ground = {"scanned": coverage.scanned, "thermal": self._report.thermal_ground, "area": coverage.area}
        paths = {kind: _path(_on_page(shapely.get_parts(shape), view)) for kind, shape in ground.items()}
        bar_m = _round_step(view.pixel_m * _GRID_SPACING)
        return PaperMap(
            view.width,
            view.height,
            self._picture(view.finer(_PRINT_TIMES)),
            {"gap": _path(gaps), **paths},
            dots,
            list(_labels(view, dots, gaps)),
            *_grid(view, bar_m),
            bar_m,
            round(bar_m / view.pixel_m, 1),
        )

    def _picture(self, view: View) -> bytes | None:
        rgba = view.blank()
        for basemap in self._report.basemaps:
            try:
                cover(rgba, drawn := basemap.draw(view))
            except SarError as error:  # the finds must still reach paper
                self._faults[f"{basemap.name} is not drawn: {error}."] = None
                continue
            if not drawn[..., 3].any():
                self._faults[f"{basemap.name} shows nothing of the ground of one or more maps."] = None
        cover(rgba, self._photos.draw(view))
        if not rgba[..., 3].any():
            return None
        rgba[rgba[..., 3] == 0] = 255
        return simplejpeg.encode_jpeg(rgba, 78, "RGBA", "420")


def _on_page(polygons: list[shapely.Polygon], view: View) -> np.ndarray:
    drawn = shapely.simplify(shapely.transform(np.array(polygons, object), view.pixels), 0.25)
    return shapely.clip_by_rect(drawn, -4, -4, view.width + 4, view.height + 4)


def _path(shapes: np.ndarray) -> str:
    rings = (shapely.get_coordinates(ring).round(1) for ring in shapely.get_rings(shapely.get_parts(shapes)))
    return "".join("M" + " ".join(f"{x:g},{y:g}" for x, y in ring.tolist()) + "Z" for ring in rings)


def _labels(view: View, dots: list[Dot], gaps: np.ndarray) -> Iterator[Label]:
    """Every reviewed find gets its number, however far off it must stand. The others do if there is room."""
    taken = np.zeros((view.height // _CELL, view.width // _CELL), np.uint8)
    # The grid's numbers, the scale and the arrow.
    taken[: 18 // _CELL] = taken[:, :9] = taken[-30 // _CELL :, : 240 // _CELL] = taken[:30, -16:] = 1
    reviewed = [dot for dot in dots if dot.entry.verdict != "unreviewed"]
    for dot in reviewed:
        cv2.circle(taken, (int(dot.x / _CELL), int(dot.y / _CELL)), 6 // _CELL, [1], cv2.FILLED)
    others = [dot for dot in dots if dot.entry.verdict == "unreviewed" and dot.entry.find.number]
    spots = map(heart_of, gaps[:_MOST_GAP_LABELS])
    wanted = [
        *((dot.entry.name, dot.entry.verdict, dot.x, dot.y) for dot in reviewed),
        *((f"Gap {number}", "gap", at.x, at.y) for number, at in enumerate(spots, 1) if not at.is_empty),
        *((dot.entry.name, "unreviewed", dot.x, dot.y) for dot in others[:_MOST_UNREVIEWED_LABELS]),
    ]
    columns, rows = ((np.arange(length, dtype=np.float32) + 0.5) * _CELL for length in taken.shape[::-1])
    for text, kind, x, y in wanted:
        if kind == "unreviewed":
            cv2.circle(taken, (int(x / _CELL), int(y / _CELL)), 4 // _CELL, [1], cv2.FILLED)
        half_width, half_height = len(text) * _LETTER_WIDTH / 2, _LINE_HEIGHT / 2
        reach = int(half_height / _CELL), int(half_width / _CELL)
        box = np.ones([2 * each + 1 for each in reach], np.uint8)
        is_taken = cv2.dilate(taken, box, borderType=cv2.BORDER_CONSTANT, borderValue=[1]) > 0
        across, down = np.abs(columns - x), np.abs(rows - y)[:, None]
        gap = np.hypot(np.maximum(across - half_width, 0), np.maximum(down - half_height, 0))
        row, column = divmod(int((gap + 0.1 * down + 0.01 * across + 1e4 * is_taken).argmin()), len(columns))
        is_far = gap[row, column] > _BESIDE
        if kind == "unreviewed" and (is_far or is_taken[row, column]):
            continue
        taken[
            max(row - reach[0], 0) : row + reach[0] + 1, max(column - reach[1], 0) : column + reach[1] + 1
        ] = 1
        at = np.array([columns[column], rows[row]], float)
        end_x, end_y = np.clip(
            (x, y), at - (half_width, half_height), at + np.array([half_width, half_height])
        )
        yield Label(
            text, kind, at.item(0), at.item(1), f"M{x:.1f},{y:.1f}L{end_x:.1f},{end_y:.1f}" * bool(is_far)
        )


def _grid(view: View, step_m: int) -> tuple[list[GridLine], str]:
    """UTM's lines, which are also those of MGRS and USNG. They lean a little from true north."""
    size = np.array([view.width, view.height])
    lon, lat = view.lonlat(size[None] / 2)[0].tolist()
    zone = coordinate_formats(lat, (lon + 180) % 360 - 180).get("UTM", "").partition(" ")[0]
    if not zone:
        return [], ""
    utm = pyproj.Proj(proj="utm", zone=int(zone[:-1]), south=lat < 0, ellps="WGS84")
    corners = np.array(utm(*view.lonlat(np.array([(0, 0), (1, 0), (0, 1), (1, 1)]) * size).T))
    (west, south), (east, north) = corners.min(1), corners.max(1)
    if not np.isfinite(corners).all():
        return [], ""
    lines = []
    for letter, least, most in ("E", west, east), ("N", south, north):
        for metres in range(math.ceil(least / step_m) * step_m, math.ceil(most), step_m):
            ends = ([metres] * 2, [north, south]) if letter == "E" else ([west, east], [metres] * 2)
            a, b = view.pixels(np.column_stack(utm(ends[0], ends[1], inverse=True)))
            along = int(letter == "E")
            a, b = (a + (b - a) * (edge - a[along]) / (b - a)[along] for edge in (0, size[along]))
            text = f"{metres}{letter}" * bool(40 < a[1 - along] < size[1 - along] - 40)
            lines.append(GridLine(text, *np.round([*a, *b], 1).tolist()))
    return lines, f"UTM zone {zone}, every {step_m:,} m"


def _round_step(least_m: float) -> int:
    decade = 10 ** int(math.log10(max(least_m, 1)))
    return next(step * decade for step in (1, 2, 5, 10) if step * decade >= least_m)
