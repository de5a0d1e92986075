"""What overlapping pictures show of one of them: how its camera stood, and how far below it the ground lies.

Results folders store this type, and msgspec reads its annotations, so it keeps to Python 3.8.
"""

from typing import Literal, Optional, Tuple

import numpy as np
from msgspec import Struct

from sar_detect.geo.camera import Lens, Pose, rotation

Tag = Literal["position", "heading", "tilt", "height"]


class Measurement(Struct, frozen=True, omit_defaults=True, kw_only=True):
    pose: Pose
    lens: Lens
    # A grid over the plane one focal length ahead of the camera, from -reach to reach, right and then down.
    reach: Tuple[float, float]
    columns: int
    drops: (
        bytes  # float16 (rows, columns, 2): metres from the camera down to the ground there, and their sigma
    )
    scale_sigma: float  # the share by which all the drops may be wrong together
    scatter: float  # one sigma by which its neighbours may place a spot differently, in shares of the range
    overruled: Tuple[Tag, ...] = ()

    def __post_init__(self) -> None:
        rows, left = divmod(len(self.drops), 4 * max(self.columns, 1))
        if left or min(rows, self.columns) < 2 or min(self.reach) <= 0:
            raise ValueError("the measured ground is damaged")

    @property
    def grid(self) -> np.ndarray:
        return np.frombuffer(self.drops, "<f2").reshape(-1, self.columns, 2).astype(float)

    @property
    def height_m(self) -> float:
        """Above the ground that the picture shows."""
        return float(np.median(self.grid[..., 0]))


class Hint(Struct, frozen=True, omit_defaults=True, kw_only=True):
    """What measured neighbours say of a picture that could not be measured itself."""

    height_m: Optional[Tuple[float, float]] = None  # above the ground, and its sigma
    yaw_sigma_deg: Optional[float] = None  # where their own headings were wrong


class MeasuredGround:
    """A measurement's grid, ready for rays that are (N, 3) north, east, down."""

    def __init__(self, measurement: Measurement) -> None:
        pose = measurement.pose
        self._rotation = rotation(pose.yaw_deg or 0, pose.pitch_deg or 0, pose.roll_deg)
        self._grid, self._reach = measurement.grid, measurement.reach
        self.scale_sigma = measurement.scale_sigma

    def drops_m(self, rays: np.ndarray) -> np.ndarray:
        """(2, N): the drop to where each ray meets the ground, and its sigma."""
        in_camera, last = rays @ self._rotation, np.subtract(self._grid.shape[1::-1], 1)
        uv = in_camera[:, 1:] / np.maximum(in_camera[:, :1], 1e-3) / self._reach
        at = (np.clip(uv, -1, 1) + 1) / 2 * last
        corner = np.minimum(at.astype(int), last - 1)
        (x, y), (right, down), grid = corner.T, (at - corner).T[:, :, None], self._grid
        upper, lower = (grid[row, x] * (1 - right) + grid[row, x + 1] * right for row in (y, y + 1))
        return (upper * (1 - down) + lower * down).T

    def points_m(self) -> np.ndarray:
        """(N, 3): the grid's ground, north, east and down from the camera, where it is not far off."""
        rays = grid_rays(self._reach, self._grid.shape[1::-1]) @ self._rotation.T
        is_near = rays[:, 2] > 0.25
        return rays[is_near] * (self._grid[..., 0].ravel()[is_near] / rays[is_near, 2])[:, None]


def grid_rays(reach: Tuple[float, float], size_wh: Tuple[int, ...]) -> np.ndarray:
    """(N, 3) rays in the camera's frame, row by row."""
    u, v = np.meshgrid(*(np.linspace(-end, end, count) for end, count in zip(reach, size_wh)))
    return np.column_stack([np.ones(u.size), u.ravel(), v.ravel()])
