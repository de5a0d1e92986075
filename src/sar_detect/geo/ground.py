"""The ground as seen from one camera position. Rays are (N, 3) north, east, down, of any length."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
import shapely

from sar_detect.geo.camera import Pose
from sar_detect.geo.measurement import MeasuredGround, Measurement
from sar_detect.geo.terrain import Relief, Terrain

# Without a model: how far the ground beneath may lie from the take-off's height, and how it may slope.
LEVEL_SIGMA_M = 10.0
SLOPE_SIGMA = 0.1
IF_LEVEL = f"if the ground is within about {LEVEL_SIGMA_M:g} m of the take-off's height"
BAROMETER_SIGMA_M = 2.0
LEAST_HEIGHT_M = 2.0

_STEPS_M = np.concatenate([[0], np.geomspace(2, 1500, 127)]).astype(np.float32)
_FINE_STEPS = np.linspace(0, 1, 9, dtype=np.float32)
AROUND_TAKEOFF_M = np.meshgrid(np.linspace(-500, 500, 33), np.linspace(-500, 500, 33))
_SECTOR_EDGES = np.linspace(0, 2 * np.pi, 73)
_RINGS = 48
_TREES_M = 10.0
_SEEN_OVER_M = 1.5  # ground counts as seen if a standing person's head would be


class Ground(NamedTuple):
    """A terrain model as far as it reaches, and measured or level ground beyond. Any may be missing."""

    level_drop_m: float | None  # from the camera down to level ground
    relief: Relief | None = None
    camera_m: float = 0.0  # the camera's height in the model's datum
    camera_sigma_m: float = 0.0  # its error, with that of the model
    measured: MeasuredGround | None = None  # takes the place of level ground
    level_sigma_m: float = LEVEL_SIGMA_M

    @property
    def over_model(self) -> dict[str, Any]:
        return {"relief": self.relief, "camera_m": self.camera_m, "camera_sigma_m": self.camera_sigma_m}

    def cast(self, rays: np.ndarray, lift_m: np.ndarray | float = 0.0) -> tuple[np.ndarray, np.ndarray]:
        """Where each ray meets the ground, in its own lengths (inf: never), and whether on the model.

        `lift_m` raises the camera.
        """
        reach = np.full(len(rays), np.inf)
        drop_m = self.measured.drops_m(rays)[0] if self.measured else self.level_drop_m
        if drop_m is not None:
            np.divide(np.maximum(drop_m + lift_m, 0), rays[:, 2], out=reach, where=rays[:, 2] > 1e-6)
        if self.relief is None or not len(rays):
            return reach, np.zeros(len(rays), bool)
        lengths = np.linalg.norm(rays, axis=1)
        start_m = np.broadcast_to(self.camera_m + lift_m, len(rays))
        hit_m, clear_m = _march(self.relief, rays / lengths[:, None], start_m)
        on_model = np.isfinite(hit_m)
        return np.where(on_model, hit_m / lengths, np.maximum(reach, clear_m / lengths)), on_model

    def height_sigmas_m(
        self, rays: np.ndarray, on_model: np.ndarray, distance_m: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """The error in how far the camera is above each point, and the part that can part two views of it.

        A measured flight's error of scale moves its cameras along with its ground, so it parts none.
        """
        whole_m = own_m = np.hypot(self.level_sigma_m, SLOPE_SIGMA * distance_m)
        if self.measured:
            drop_m, own_m = self.measured.drops_m(rays)
            whole_m = np.hypot(own_m, self.measured.scale_sigma * drop_m)
        return np.where(on_model, self.camera_sigma_m, whole_m), np.where(
            on_model, self.camera_sigma_m, own_m
        )

    def without_hidden(self, outline: shapely.Geometry) -> shapely.Geometry:
        """Take what lies behind ridges and roofs out of an outline, in metres east and north."""
        if self.relief is None or outline.is_empty:
            return outline
        radii = np.linspace(0, np.hypot(*shapely.get_coordinates(outline).T).max(), _RINGS + 1)
        middles, azimuths = (
            (radii[1:] + radii[:-1]) / 2,
            (_SECTOR_EDGES[1:] + _SECTOR_EDGES[:-1])[:, None] / 2,
        )
        rise_m = self.relief.heights_m(np.sin(azimuths) * middles, np.cos(azimuths) * middles) - self.camera_m
        is_hidden = (rise_m + _SEEN_OVER_M) / middles < np.fmax.accumulate(rise_m / middles, axis=1)
        if not is_hidden.any():
            return outline
        sectors, rings = np.nonzero(np.diff(is_hidden, axis=1, prepend=False, append=False))
        sector, near, far = sectors[::2], radii[rings[::2]], radii[rings[1::2]]
        angles = _SECTOR_EDGES[sector[:, None] + np.array([0, 1, 1, 0])]
        distances = np.column_stack([near, near, far, far])
        wedges = shapely.polygons(np.stack([np.sin(angles) * distances, np.cos(angles) * distances], axis=2))
        return outline.difference(shapely.union_all(wedges[shapely.intersects(outline, wedges)]))


def ground_under(
    pose: Pose,
    relief: Relief | None,
    takeoff: tuple[float, float] | None = None,
    clearance_m: float | None = None,
) -> Ground | None:
    """None if the camera's height is unknown.

    `takeoff` is the take-off's height in the model's datum, and any doubt of it. `clearance_m`, the camera's
    height above the ground beneath it, overrules the pose.
    """
    drop_m = pose.height_m if clearance_m is None else clearance_m
    drop_m = drop_m if drop_m is not None and drop_m >= LEAST_HEIGHT_M else None
    if relief:
        terrain, heights_m = relief.tile, relief.heights_m(*AROUND_TAKEOFF_M)
        beneath_m = float(heights_m[16, 16])
        if clearance_m is not None:
            estimates = [(beneath_m + clearance_m, LEVEL_SIGMA_M)]
        else:
            estimates = _camera_heights(pose, terrain, takeoff, heights_m[np.isfinite(heights_m)], beneath_m)
        for camera_m, sigma_m in estimates:
            if np.isfinite(camera_m) and not camera_m < beneath_m + LEAST_HEIGHT_M:  # `beneath_m` may be NaN
                return Ground(drop_m, relief, camera_m, float(np.hypot(sigma_m, terrain.sigma_m)))
    return None if drop_m is None else Ground(drop_m)


def measured_ground(
    measurement: Measurement, tagged: Ground | None = None, relief: Relief | None = None
) -> Ground:
    """With an elevation model, the pictures tell the camera's height over it, unless the tags tell it better.

    `tagged` is the ground by the tags alone.
    """
    measured = MeasuredGround(measurement)
    ground = Ground(measurement.height_m, measured=measured)
    if relief is None:
        return ground
    north, east, down = measured.points_m().T
    camera_m = relief.heights_m(east[None], north[None])[0] + down if len(down) else np.empty(0)
    if not np.isfinite(camera_m).any():
        return ground._replace(**tagged.over_model) if tagged and tagged.relief else ground
    # Trees that a model of the bare earth lacks can only make the camera seem lower.
    low_m, best_m, high_m = np.nanpercentile(camera_m, [30, 70, 90]).tolist()
    errors_m = [measurement.scale_sigma * measurement.height_m, (high_m - low_m) / 2, relief.tile.sigma_m]
    sigma_m = float(np.linalg.norm(errors_m))
    most_apart_m = _TREES_M + 3 * sigma_m
    if (
        tagged
        and tagged.relief
        and tagged.camera_sigma_m < sigma_m
        and abs(tagged.camera_m - best_m) < most_apart_m
    ):
        return ground._replace(**tagged.over_model)
    return ground._replace(relief=relief, camera_m=best_m, camera_sigma_m=sigma_m)


def _camera_heights(
    pose: Pose, terrain: Terrain, takeoff: tuple[float, float] | None, nearby_m: np.ndarray, beneath_m: float
) -> list[tuple[float, float]]:
    """Estimates of the camera's height in the model's datum, with their errors, the best first.

    An altitude is only ever compared with a model of the same datum.
    """
    estimates = []
    if takeoff is not None and pose.height_m is not None and not pose.height_is_over_ground:
        sigma_m = float(np.linalg.norm([BAROMETER_SIGMA_M, terrain.sigma_m, takeoff[1]]))
        estimates.append((takeoff[0] + pose.height_m, sigma_m))
    if not len(nearby_m):
        return estimates
    if pose.altitude_m is not None and pose.datum == terrain.datum:
        # An assumed datum is not believed if it has the aircraft take off above or below all ground nearby.
        is_doubtful = (
            terrain.datum_is_assumed
            and pose.height_m is not None
            and np.abs(nearby_m - (pose.altitude_m - pose.height_m)).min() > 2 * pose.altitude_sigma_m + 5
        )
        if not is_doubtful:
            estimates.append((pose.altitude_m, pose.altitude_sigma_m))
    if pose.height_m is not None:
        # The aircraft took off somewhere nearby, and high enough to be above the ground now.
        possible_m = nearby_m[~(nearby_m + pose.height_m < beneath_m + LEAST_HEIGHT_M)]
        if len(possible_m):
            low, middle, high = np.percentile(possible_m, [5, 50, 95]).tolist()
            spread_m = max(high - middle, middle - low) / 1.645
            estimates.append((middle + pose.height_m, float(np.hypot(spread_m, BAROMETER_SIGMA_M))))
    return estimates


def _march(relief: Relief, directions: np.ndarray, start_m: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The distance to the terrain along unit rays (NaN: not met), and how far each is known to be clear."""
    north, east, down = directions.astype(np.float32).T[:, :, None]
    rows = np.arange(len(directions))

    def heights_above(along_m: np.ndarray) -> np.ndarray:
        ray_m = start_m[:, None].astype(np.float32) - down * along_m
        return ray_m - relief.heights_m(east * along_m, north * along_m)

    coarse = heights_above(_STEPS_M)
    first = np.maximum((coarse <= 0).argmax(axis=1), 1)
    along_m = _STEPS_M[first - 1, None] + (_STEPS_M[first] - _STEPS_M[first - 1])[:, None] * _FINE_STEPS
    fine = heights_above(along_m)
    last = np.maximum((fine <= 0).argmax(axis=1), 1)
    over, under = fine[rows, last - 1], fine[rows, last]
    share = np.clip(over / np.maximum(over - under, 1e-6), 0, 1)
    hit_m = along_m[rows, last - 1] + share * (along_m[:, 1] - along_m[:, 0])
    is_met = (coarse <= 0).any(axis=1)
    clear_m = np.where(is_met, along_m[:, 0], ((coarse > 0) * _STEPS_M).max(axis=1))
    return np.where(is_met, hit_m, np.nan), clear_m
