"""Whether a picture is too blurred for "nobody found" to mean much.

Blur is judged by how fast power falls towards fine detail, not by the amount of detail, so that snow, sand
and water do not pass for blur. Only a grid of patches is examined.
"""

from __future__ import annotations

from functools import lru_cache

import cv2
import numpy as np

_SOFT_DB_PER_OCTAVE, _BLURRED_DB_PER_OCTAVE = 10.5, 11  # sharp ground loses 5 to 10
_MOST_DB_BETWEEN_DIRECTIONS = 13

_WORKING_WIDTH_PX = 2000  # larger photos are judged reduced, since their people are larger too
_PATCH_PX = 96
_GRID_COLUMNS, _GRID_ROWS = 6, 4
_FEWEST_CYCLES, _OCTAVES = 2, 3  # across a patch
_LEAST_DETAIL = 0.5  # grey levels; below it, there is only rounding to measure


def blur_fault(rgb: np.ndarray, is_plain: bool) -> str | None:
    """`is_plain` ground, such as drifted snow, may be as smooth as a picture that is out of focus."""
    if min(rgb.shape[:2]) < 2 * _PATCH_PX * _reduction(rgb):
        return None
    spectrum_db = _spectrum_db(_patches(rgb))
    fall_db = -np.diff(spectrum_db.mean(1)).min()
    # Roads and furrows favour one direction too, but without the loss of fine detail.
    if fall_db > _SOFT_DB_PER_OCTAVE and np.ptp(spectrum_db, axis=1).max() > _MOST_DB_BETWEEN_DIRECTIONS:
        return "blurred by motion"
    return "blurred" if fall_db > _BLURRED_DB_PER_OCTAVE and not is_plain else None


def _reduction(rgb: np.ndarray) -> int:
    return max(1, round(max(rgb.shape) / _WORKING_WIDTH_PX))


def _patches(rgb: np.ndarray) -> np.ndarray:
    """Grey squares from all over the picture, as (N, side, side) float32."""
    side = _PATCH_PX * _reduction(rgb)
    greys = (
        cv2.cvtColor(rgb[y : y + side, x : x + side], cv2.COLOR_RGB2GRAY)
        for y in np.linspace(0, rgb.shape[0] - side, _GRID_ROWS, dtype=int)
        for x in np.linspace(0, rgb.shape[1] - side, _GRID_COLUMNS, dtype=int)
    )
    size = (_PATCH_PX, _PATCH_PX)
    return np.array([cv2.resize(grey, size, interpolation=cv2.INTER_AREA) for grey in greys], np.float32)


def _spectrum_db(patches: np.ndarray) -> np.ndarray:
    """The patches' mean power in dB, as (octave, direction), coarsest octave first."""
    waves, rows, columns, floor = _transform()
    reach = len(waves) // 2
    # Only the lowest frequencies count, so two small products are quicker than a whole Fourier transform.
    products = waves @ ((patches - patches.mean((1, 2), keepdims=True)) @ waves.T)
    (cc, cs), (sc, ss) = products.reshape(-1, 2, reach, 2, reach)[:, :, rows, :, abs(columns)].transpose(
        3, 4, 0, 1, 2
    )
    side = np.sign(columns)[..., None]
    power = (cc - side * ss) ** 2 + (sc + side * cs) ** 2 + floor
    return 10 * np.log10(power).mean(2).reshape(_OCTAVES, 4, -1).mean(1)


@lru_cache(maxsize=None)
def _transform() -> tuple[np.ndarray, np.ndarray, np.ndarray, float]:
    """Tapered cosines, then sines; the cycles down and across at each radius and angle; rounding's power."""
    cycles = np.geomspace(_FEWEST_CYCLES, _FEWEST_CYCLES * 2**_OCTAVES, 4 * _OCTAVES, endpoint=False)[:, None]
    angles = np.linspace(0, np.pi, 24, endpoint=False)
    rows, columns = (np.rint(cycles * turn(angles)).astype(int) for turn in (np.sin, np.cos))
    phases = 2 * np.pi / _PATCH_PX * np.outer(np.arange(rows.max() + 1), np.arange(_PATCH_PX))
    taper = np.hanning(_PATCH_PX)
    waves = (np.vstack([np.cos(phases), np.sin(phases)]) * taper).astype(np.float32)
    return waves, rows, columns, float(np.sum(taper**2) ** 2 * _LEAST_DETAIL**2)
