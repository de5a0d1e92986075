"""Web Mercator, in which maps are drawn. The world is 1 across: x runs east, and y south, from 0."""

from __future__ import annotations

import math
from typing import Iterable, NamedTuple, Protocol

import cv2
import numpy as np

EQUATOR_M = 40_075_016.686
_FARTHEST_LAT = 89.9


def to_world(lonlat: np.ndarray, near_x: float | None = None) -> np.ndarray:
    """(N, 2) degrees. With `near_x`, each goes round the Earth as often as brings it nearest to that."""
    lat = np.radians(np.clip(lonlat[:, 1], -_FARTHEST_LAT, _FARTHEST_LAT))
    x = lonlat[:, 0] / 360 + 0.5
    x = x if near_x is None else x - np.round(x - near_x)
    return np.column_stack([x, 0.5 - np.arcsinh(np.tan(lat)) / (2 * np.pi)])


def to_lonlat(world: np.ndarray) -> np.ndarray:
    """Longitudes run on past 180, so that outlines stay whole."""
    lat = np.degrees(np.arctan(np.sinh((0.5 - world[:, 1]) * 2 * np.pi)))
    return np.column_stack([(world[:, 0] - 0.5) * 360, lat])


def world_m(y: float) -> float:
    """The metres of ground in one unit, which shrink towards the poles."""
    return EQUATOR_M / math.cosh((0.5 - y) * 2 * math.pi)


class View(NamedTuple):
    """A picture's place in the world, with north up."""

    left: float
    top: float
    step: float  # a pixel's side
    width: int
    height: int

    @classmethod
    def of_tile(cls, zoom: int, column: int, row: int, side_px: int) -> View:
        side = 0.5**zoom
        return cls(column * side, row * side, side / side_px, side_px, side_px)

    @classmethod
    def round(cls, x: float, y: float, step: float, width: int, height: int) -> View:
        return cls(x - step * width / 2, y - step * height / 2, step, width, height)

    @property
    def bounds(self) -> tuple[float, float, float, float]:
        return self.left, self.top, self.left + self.step * self.width, self.top + self.step * self.height

    @property
    def middle_x(self) -> float:
        return self.left + self.step * self.width / 2

    @property
    def pixel_m(self) -> float:
        return self.step * world_m(self.top + self.step * self.height / 2)

    def finer(self, times: int) -> View:
        return View(self.left, self.top, self.step / times, self.width * times, self.height * times)

    def pixels(self, lonlat: np.ndarray) -> np.ndarray:
        return (to_world(lonlat, self.middle_x) - (self.left, self.top)) / self.step

    def lonlat(self, xy: np.ndarray) -> np.ndarray:
        return to_lonlat(xy * self.step + (self.left, self.top))

    def blank(self) -> np.ndarray:
        return np.zeros((self.height, self.width, 4), np.uint8)


class Layer(Protocol):
    def draw(self, view: View) -> np.ndarray:
        """RGBA, which is clear where the layer has nothing. Any thread may call it."""


def draw_layers(layers: Iterable[Layer], view: View) -> np.ndarray:
    """Each covers those before it."""
    rgba = view.blank()
    for layer in layers:
        cover(rgba, layer.draw(view))
    return rgba


def cover(rgba: np.ndarray, top: np.ndarray) -> None:
    """A pixel of a map is there or not. None is half clear."""
    is_there = cv2.compare(cv2.extractChannel(top, 3), 200, cv2.CMP_GT)  # type: ignore[call-overload]
    cv2.copyTo(cv2.bitwise_or(top, (0, 0, 0, 255)), is_there, rgba)  # type: ignore[call-overload]
