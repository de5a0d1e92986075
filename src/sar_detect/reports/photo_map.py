"""The flight's own pictures as a layer of the map. Each shows only the ground that it scanned."""

from __future__ import annotations

import threading
from contextlib import suppress
from copy import copy
from functools import cached_property, lru_cache
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
import shapely

from sar_detect.errors import SarError
from sar_detect.mission.mission import Mission
from sar_detect.reports.draping import Drape
from sar_detect.reports.mercator import View, to_world
from sar_detect.store.identity import content_id
from sar_detect.store.pictures import whole_rgb
from sar_detect.store.records import PictureRecord
from sar_detect.store.thumbnails import THUMBNAIL_PX, moment_of, read_thumbnail, save_thumbnail, shrunk

_SPACING = 0.4  # of a picture's side: pictures closer than this only fill in what the others leave
_MOST_ENLARGED = 2.0  # a thumbnail, before the original is read in its place
_SHARP_PX = 2048
_SMALL_PX = 100  # a picture drawn smaller than this shows neither its lens nor the terrain
_LAST_RESORT = 1e5  # in pixels of distance: once for a picture that only fills in, twice for a thermal one
_SUBPIXEL_BITS = 4


class _Index(NamedTuple):
    """By picture, in the world's units."""

    tree: shapely.STRtree
    middles: np.ndarray
    sides: np.ndarray
    handicaps: np.ndarray


class _Source:
    """A picture as it was placed at one moment. Its drape lasts as long as that holds."""

    def __init__(self, record: PictureRecord) -> None:
        self.record = copy(record)
        self.drapes: dict[int, Drape | None] = {}

    def drape(self, mesh: int) -> Drape | None:
        if mesh not in self.drapes:
            self.drapes[mesh] = Drape.of(self.record, mesh)
        return self.drapes[mesh]


class PhotoMap:
    """It is quick to make, and then needs the Mission no more. An `earlier` one of it lends its work."""

    def __init__(self, mission: Mission, earlier: PhotoMap | None = None) -> None:
        self._folder, self._turn = mission.folder, threading.Lock()
        moments: dict[object, PictureRecord] = {}
        for record in mission.pictures:
            moments.setdefault(moment_of(record), record)
        known = earlier._by_place if earlier else {}
        places = {(r.key, r.footprint, r.path): r for r in moments.values() if r.footprint and r.was_searched}
        self._by_place: dict[tuple, _Source] = {at: known.get(at) or _Source(r) for at, r in places.items()}
        self._sources = list(self._by_place.values())
        self.version = content_id(str(hash(tuple(places))).encode())
        self.missing: set[int] = set()  # the pictures that were wanted, and could not be had

    def __len__(self) -> int:
        return len(self._sources)

    def draw(self, view: View) -> np.ndarray:
        """Each pixel comes from the picture that was taken nearest to it."""
        rgba = view.blank()
        if not self._sources:
            return rgba
        with self._turn:
            index = self._index
        view = view._replace(left=view.left - round(view.middle_x - index.middles[0, 0]))
        wanted = set(index.tree.query(shapely.box(*view.bounds), "intersects").tolist())
        while wanted := wanted - self.missing:
            owners, windows = self._owners(view, sorted(wanted))
            owners[rgba[..., 3] > 0] = -1
            for number, window in windows.items():
                is_own = owners[window] == number
                if is_own.any() and not self._paint(rgba, view, number, window, is_own):
                    self.missing.add(number)
            if not wanted & self.missing:
                break
        return rgba

    @cached_property
    def _index(self) -> _Index:
        records = [source.record for source in self._sources]
        outlines = shapely.from_wkt([record.footprint for record in records], on_invalid="ignore")
        first = to_world(np.vstack([shapely.get_coordinates(outlines)[:1], [0, 0]]))[0, 0]
        outlines = shapely.transform(outlines, lambda lonlat: to_world(lonlat, first))
        bounds = np.nan_to_num(shapely.bounds(outlines), nan=first)
        middles = (bounds[:, :2] + bounds[:, 2:]) / 2
        sides = np.sqrt(np.nan_to_num(shapely.area(outlines))).clip(1e-9)
        is_thermal = np.array([record.sensor == "thermal" for record in records])
        octaves = np.round(np.log2(sides / np.median(sides)))
        cells = middles // (_SPACING * np.median(sides) * 2**octaves)[:, None]
        leaders = np.unique(np.column_stack([cells, octaves, is_thermal]), axis=0, return_index=True)[1]
        handicaps = np.where(is_thermal, 3.0, 1.0)
        handicaps[leaders] -= 1
        return _Index(shapely.STRtree(outlines), middles, sides, handicaps)

    def _owners(self, view: View, numbers: list[int]) -> tuple[np.ndarray, dict[int, tuple[slice, slice]]]:
        """Each pixel's picture, or -1, and the part of the view that each picture touches."""
        index, corner = self._index, np.array([view.left, view.top])
        owners = np.full((view.height, view.width), -1, np.int32)
        least = np.full(owners.shape, np.inf, np.float32)
        outlines = shapely.clip_by_rect(
            shapely.transform(index.tree.geometries[numbers], lambda world: (world - corner) / view.step),
            *(-2, -2, view.width + 2, view.height + 2),
        )
        boxes = np.nan_to_num(shapely.bounds(outlines)) + np.array([0, 0, 1, 1])
        boxes = boxes.clip(0, view[3:] * 2).astype(int).tolist()
        middles = ((index.middles[numbers] - corner) / view.step).tolist()
        # A picture from lower down is sharper.
        costs = index.sides[numbers] / view.step / 2 + _LAST_RESORT * index.handicaps[numbers]
        windows = {}
        for at in np.argsort(costs).tolist():
            (x1, y1, x2, y2), (x, y) = boxes[at], middles[at]
            window = np.s_[y1:y2, x1:x2]
            if x1 >= x2 or y1 >= y2 or least[window].max() < costs[at]:
                continue
            parts = shapely.get_rings(shapely.get_parts(outlines[at]))
            rings = [
                (shapely.get_coordinates(ring) - (x1 + 0.5, y1 + 0.5)) * 2**_SUBPIXEL_BITS for ring in parts
            ]
            inside = np.zeros((y2 - y1, x2 - x1), np.uint8)
            cv2.fillPoly(inside, [ring.astype(np.int32) for ring in rings], [1], shift=_SUBPIXEL_BITS)
            across, down = np.arange(x1, x2, dtype=np.float32) - x, np.arange(y1, y2, dtype=np.float32) - y
            cost = np.sqrt(across**2 + down[:, None] ** 2) + float(costs[at])
            is_better = (cost < least[window]) & inside.view(bool)
            np.copyto(least[window], cost, where=is_better)
            np.copyto(owners[window], numbers[at], where=is_better)
            windows[numbers[at]] = window
        return owners, windows

    def _paint(
        self, rgba: np.ndarray, view: View, number: int, window: tuple[slice, slice], is_own: np.ndarray
    ) -> bool:
        source, side_px = self._sources[number], self._index.sides[number] / view.step
        drape = source.drape(3 if side_px < _SMALL_PX else 9) or source.drape(17)
        rgb = self._pixels(source, max(round(1.2 * side_px), 2)) if drape else None
        if drape is None or rgb is None:
            return False
        x, y, width, height = cv2.boundingRect(is_own.view(np.uint8))
        is_own = is_own[y : y + height, x : x + width]
        x, y = x + window[1].start, y + window[0].start
        shares = drape.shares(
            view.left + (np.arange(x, x + width) + 0.5) * view.step,
            view.top + (np.arange(y, y + height) + 0.5) * view.step,
        )
        places = cv2.transform(shares, np.array([[rgb.shape[1], 0, -0.5], [0, rgb.shape[0], -0.5]]))
        drawn = cv2.remap(rgb, places, None, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)  # type: ignore[call-overload]
        np.copyto(
            rgba[y : y + height, x : x + width],
            cv2.cvtColor(drawn, cv2.COLOR_RGB2RGBA),
            where=is_own[..., None],
        )
        return True

    def _pixels(self, source: _Source, side_px: int) -> np.ndarray | None:
        rgb = read_thumbnail(self._folder, source.record, min(side_px, THUMBNAIL_PX))
        if rgb is None or side_px > _MOST_ENLARGED * THUMBNAIL_PX:
            with suppress(SarError, OSError):  # the card has gone
                had_thumbnail, rgb = rgb is not None, _sharp(self._folder, source)
                if not had_thumbnail:
                    save_thumbnail(self._folder, source.record, rgb)
        return None if rgb is None else shrunk(rgb, side_px) if 2 * side_px < max(rgb.shape) else rgb


@lru_cache(maxsize=12)
def _sharp(folder: Path, source: _Source) -> np.ndarray:
    return shrunk(whole_rgb(folder, source.record), _SHARP_PX)
