"""The ground's height from place to place, from every spot of a block's ties."""

from __future__ import annotations

import numpy as np
from scipy.spatial import cKDTree

from sar_detect.geo.measurement import grid_rays
from sar_detect.registration.adjusting import MOST_DEPTH, Adjusted
from sar_detect.registration.block import turned
from sar_detect.registration.equations import SPOT_SIGMA

_GRID_WH, _FLAT_GRID_WH = (16, 12), (3, 3)
_NEAREST = 7
_LOW, _MIDDLE, _HIGH = 5, 3, 1  # among them, by their drop. People stand on the low ones, not on trees
_MOST_MISS_SIGMAS = 2.5
_MOST_DEPTH_SIGMA = 0.03
_ROUGHNESS = 0.12  # how far the ground may rise or fall with each metre from the nearest spot
_LEAST_SIGMA, _FLAT_SIGMA = 0.004, 0.06  # in heights
_UNDER_TREES = 0.25  # of the way down to a picture's lowest ground: the sigma of what may lie under a canopy
_CORNERS = np.array([[0.0, 0], [1, 0], [0, 1], [1, 1]])


class Relief:
    def __init__(self, adjusted: Adjusted, is_flat: bool) -> None:
        self._block, self._estimate = block, at = adjusted.equations.block, adjusted.estimate
        self._is_flat = is_flat
        first, second = block.pairs[block.tie_of].T
        a, b = (
            turned(at.rotations[views], at.rays(block, views, block.uv[:, end]))
            for end, views in enumerate((first, second))
        )
        a, b = (rays / np.linalg.norm(rays, axis=1, keepdims=True) for rays in (a, b))
        baseline, across = at.places[second] - at.places[first], np.cross(a, b)
        parallax = np.linalg.norm(across, axis=1) + 1e-9
        range_m = (np.cross(baseline, b) * across).sum(axis=1) / parallax**2
        focals = np.array([view.supposed_lens.focal[0] for view in block.views])
        sigma = (SPOT_SIGMA * np.clip(adjusted.misfits, 0.5, 3) / focals)[first]
        is_true = np.abs((baseline * across).sum(axis=1)) / parallax < _MOST_MISS_SIGMAS * sigma * range_m
        is_true &= (sigma < _MOST_DEPTH_SIGMA * parallax) & ~adjusted.is_false[block.tie_of]
        self._points = (at.places[first] + a * range_m[:, None])[is_true]
        self._first, self._second = first[is_true], second[is_true]

    def under(self, view: int) -> tuple[tuple[float, float], np.ndarray]:
        """The reach and the grid of a `Measurement`."""
        block, at = self._block, self._estimate
        corners = at.rays(block, np.full(4, view), block.views[view].rays(_CORNERS)[:, 1:])
        right, down = np.abs(corners[:, 1:]).max(axis=0).round(3).tolist()
        size_wh = _FLAT_GRID_WH if self._is_flat else _GRID_WH
        nodes, height_m = grid_rays((right, down), size_wh), at.heights[view]
        rays = nodes @ at.rotations[view].T
        rays /= np.linalg.norm(rays, axis=1, keepdims=True)
        dips = np.maximum(rays[:, 2], 0.1)
        on_plane = height_m / np.clip(1 - rays[:, :2] @ at.slope / dips, 0.5, 2)

        is_near = np.zeros(block.count, bool)
        is_near[block.pairs[(block.pairs == view).any(axis=1)]] = True
        points = self._points[is_near[self._first] | is_near[self._second]] - at.places[view]
        in_camera = points @ at.rotations[view]
        is_shown = (np.abs(in_camera[:, 1:]) < in_camera[:, :1] * [1.2 * right, 1.2 * down]).all(axis=1)
        is_shown &= points[:, 2] - points[:, :2] @ at.slope < MOST_DEPTH * height_m
        points, in_camera = points[is_shown], in_camera[is_shown]
        if self._is_flat or len(points) < 2 * _NEAREST:
            drops, sigmas = on_plane, height_m * np.hypot(_FLAT_SIGMA, _FLAT_SIGMA / 2 / dips)
        else:
            # Ties share spots, and one spot must not outvote its neighbours.
            uv = in_camera[:, 1:] / in_camera[:, :1]
            uv, kept = np.unique((uv * 100).round() @ [1, 1j], return_index=True)
            below = (points[:, 2] - points[:, :2] @ at.slope - height_m)[kept]
            tree = cKDTree(np.column_stack([uv.real, uv.imag]) / 100, balanced_tree=False)
            apart, nearest = tree.query(nodes[:, 1:], _NEAREST)
            around = np.sort(below[nearest % len(below)], axis=1)
            own = (around[:, _LOW] + around[:, _MIDDLE]) / 2
            drops = np.maximum(on_plane * (1 + own / height_m), height_m / 10)
            errors = [
                (around[:, _LOW] - around[:, _HIGH]) / 2,
                _ROUGHNESS * np.minimum(apart[:, 1] / dips, 2) * drops / np.sqrt(dips),
                _UNDER_TREES * np.maximum(np.percentile(below, 90) - own, 0),
                _LEAST_SIGMA * drops,
            ]
            sigmas = np.linalg.norm(errors, axis=0)
        return (right, down), np.minimum(np.stack([drops, sigmas], axis=1), 6e4).reshape(*size_wh[::-1], 2)
