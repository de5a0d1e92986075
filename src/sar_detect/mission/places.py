"""Writes places into records: their sightings' positions and sizes, and all of a mosaic's window."""

from __future__ import annotations

import math
from typing import Callable, Sequence

import numpy as np
import shapely

from sar_detect.boxes import centres, sizes_px
from sar_detect.geo.projection import PERSON_M, SMALLEST_PERSON_PX, Position
from sar_detect.store.records import Sighting, WindowRecord, boxes_of

_NO_GRID = "the mosaic does not say where on Earth it is; export it in UTM or WGS 84"


def locate_window(record: WindowRecord) -> float:
    """By the mosaic's own grid, which no option overrules. Returns what `Locator.locate` does."""
    place_on_grid(record.sightings, record)
    grid, record.footprint = record.grid, None
    if not (grid and record.was_searched):
        return 0.0
    record.ground = "terrain"
    give_sizes(record.sightings, lambda xy: np.full(len(xy), PERSON_M / grid.person_px))
    smallest, largest = record.person_px or (SMALLEST_PERSON_PX, math.inf)
    if grid.person_px < SMALLEST_PERSON_PX:
        fault = f"too coarse to show a person: a pixel is {100 * grid.pixel_m:,.0f} cm of ground"
    elif not smallest <= grid.person_px <= largest:
        fault = f"a person is about {grid.person_px:.0f} px here, outside the sizes that were searched"
    else:
        if record.unseen or not record.reason:
            masks = [mask.cells for mask in (record.blank, record.unseen) if mask]
            own = np.divide(record.own, (record.width or 1, record.height or 1) * 2)
            record.footprint = as_wkt(grid.footprint(own, masks))
        return 0.0
    record.add_fault(fault)
    return 1.0


def place_on_grid(sightings: Sequence[Sighting], record: WindowRecord) -> None:
    grid, size_wh = record.grid, (record.width or 1, record.height or 1)
    if sightings:
        give_positions(sightings, lambda xy: grid.locate(xy / size_wh) if grid else [_NO_GRID] * len(xy))


def give_positions(
    sightings: Sequence[Sighting], locate: Callable[[np.ndarray], Sequence[Position | str]]
) -> None:
    xy = centres(np.array([sighting.box for sighting in sightings], float).reshape(-1, 4))
    for each, position in zip(sightings, locate(xy)):
        if isinstance(position, str):
            each.lat = each.lon = each.error_m = each.spread_m = None
            each.on_terrain, each.no_position = False, position
        else:
            each.lat, each.lon, each.error_m, each.spread_m, each.on_terrain = position
            each.no_position = None


def give_sizes(sightings: Sequence[Sighting], metres_a_pixel: Callable[[np.ndarray], np.ndarray]) -> None:
    """A clue may be of any size."""
    if people := [each for each in sightings if not each.is_clue]:
        boxes = boxes_of(people)
        for each, size_m in zip(people, (sizes_px(boxes) * metres_a_pixel(centres(boxes))).round(2).tolist()):
            each.size_m = size_m if size_m > 0 else None


def as_wkt(outline: shapely.Geometry | None) -> str | None:
    # Plain rounding could make the outline cross itself.
    return shapely.to_wkt(shapely.set_precision(outline, 1e-7), rounding_precision=7)
