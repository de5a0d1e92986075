"""A picture that is itself a map: where its pixels lie, how large a person looks, and what it shows.

Results folders store the type, and msgspec reads its annotations, so they keep to Python 3.8.
"""

import math
from typing import Iterable, List, Optional, Tuple

import numpy as np
import shapely
from msgspec import Struct

from sar_detect.geo.plane import Plane
from sar_detect.geo.projection import PERSON_M, SMALLEST_PERSON_PX, Position, mask_outline

Point = Tuple[float, float]

_SIZES = (0.4, 2.5)  # of a typical person's: a child seen from straight above, and an adult lying aslant
_SCATTER_M = 1.5  # by which another view of the same spot may differ


class Grid(Struct, frozen=True):
    """It is small enough for its pixels to lie evenly between its corners, whatever the map's projection."""

    corners: Tuple[Point, Point, Point, Point]  # longitude and latitude, clockwise from the top left
    pixel_m: float  # on the ground
    error_m: float  # a 90% radius

    @property
    def person_px(self) -> float:
        return PERSON_M / self.pixel_m

    @property
    def sizes_px(self) -> Tuple[float, float]:
        """The sizes of person to search for."""
        smallest, largest = (max(share * self.person_px, SMALLEST_PERSON_PX) for share in _SIZES)
        return smallest, max(largest, 2 * smallest)

    @property
    def middle(self) -> Point:
        """Latitude and longitude."""
        return self.locate(np.array([[0.5, 0.5]]))[0][:2]

    def locate(self, shares: np.ndarray) -> List[Position]:
        """The places of (N, 2) points, given in shares of the picture's width and height."""
        lon, lat = self._to_lonlat(shares).T
        lons, lats = ((lon + 180) % 360 - 180).round(7).tolist(), lat.round(7).tolist()
        # A mosaic was drawn on its own model of the terrain, so no error of height is left.
        return [Position(*place, self.error_m, (_SCATTER_M, 0.0, 0.0), True) for place in zip(lats, lons)]

    def footprint(self, box: Iterable[float], masks: Iterable[np.ndarray]) -> Optional[shapely.Geometry]:
        """In longitude and latitude: a box, given in shares too, less the cells of masks over the picture."""
        seen = shapely.box(*box)
        for mask in masks:
            seen = seen.difference(mask_outline(mask).buffer(0))
        return None if seen.is_empty else shapely.transform(seen, self._to_lonlat).buffer(0)

    def _to_lonlat(self, shares: np.ndarray) -> np.ndarray:
        plane = Plane(*self.corners[0][::-1])
        x, y = shares.T
        weights = np.column_stack([(1 - x) * (1 - y), x * (1 - y), x * y, (1 - x) * y])
        return plane.to_lonlat(weights @ plane.to_metres(np.array(self.corners)))


def mosaic_error_m(pixel_m: float, datum_m: float) -> float:
    """A mosaic is only as well placed as the fixes of its photos, and no file says how good those were.

    So it is taken as made from ordinary fixes, 2 m off on each axis, and as warped by 1 m.
    """
    return math.ceil(10 * math.hypot(2.146 * math.hypot(2, 1, pixel_m), datum_m)) / 10
