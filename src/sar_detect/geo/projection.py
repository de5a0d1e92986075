"""One picture over the ground: where its pixels lie, how large a person looks, and what it shows."""

from __future__ import annotations

import functools
from typing import NamedTuple

import numpy as np
import shapely

from sar_detect.geo.camera import Lens, Pose, rotation
from sar_detect.geo.ground import Ground
from sar_detect.geo.plane import Plane

PERSON_M = 0.8  # the square root of a typical box's area, on the ground
SMALLEST_PERSON_PX = 8.0
LARGEST_PERSON_PX = 640.0
BODY_SIGMA_M = 0.5  # the middle of a box is not at ground level

Z90 = 1.645  # nine in ten values of a normal error lie within this many sigmas
_SIDE_STEPS = np.linspace(0, 1, 6, endpoint=False)[:, None]
_CORNERS = np.array([[0, 0], [1, 0], [1, 1], [0, 1]])
_BORDER = np.concatenate([a + (b - a) * _SIDE_STEPS for a, b in zip(_CORNERS, np.roll(_CORNERS, -1, axis=0))])
_DOWN = np.array([[0.0, 0.0, 1.0]])
_OUTLINE_TOLERANCE_M = 0.5
_DROP_STEPS = 3
_OWN_RELIEF = 0.35  # each measured picture has its own grid of the ground, which errs partly in its own way
_NEAR_HORIZON = "it is too near the horizon, or above it"
_ALTERED = {
    "stitched": "the photo is a panorama; search the photos that it was made from",
    "cropped": "the photo was cropped or stretched after it was taken; search the original",
    "tilted": "the video has a rotation tag, and no camera angles; search an upright copy",
    "turned": "the photo was turned or mirrored after it was taken; search the original",
}


class Position(NamedTuple):
    lat: float
    lon: float
    error_m: float  # a 90% radius
    # The parts of the error by which two views of one person can differ, as one sigma: this picture's own
    # scatter, and how far east and north the point moves if the ground is lower than supposed.
    spread_m: tuple[float, float, float]
    on_terrain: bool  # the ground's height is known there, from an elevation model or from the pictures


class Footprint(NamedTuple):
    outline: shapely.Geometry | None  # in longitude and latitude; None if empty, or its place is unknown
    too_far: float  # the share of the picture that is sky, or ground too far away to show a person


class Projection:
    """A camera over the ground. Whatever is unknown may be None; the answers then say so."""

    def __init__(
        self,
        pose: Pose,
        lens: Lens | None,
        size_wh: tuple[int, int],
        ground: Ground | None,
        scatter: float | None = None,
    ) -> None:
        """`scatter` is that of a `Measurement`, if the pose is one."""
        self.scatter = scatter
        self.pose, self.lens, self.size_wh, self.ground = pose, lens, size_wh, ground
        self._rotation = rotation(pose.yaw_deg or 0, pose.pitch_deg or 0, pose.roll_deg)

    @property
    def problem(self) -> str | None:
        """Why nothing in the picture can be put on a map."""
        if self.pose.fix is None:
            return "the picture has no position fix"
        if self.pose.altered:
            return _ALTERED[self.pose.altered]
        if self.pose.pitch_deg is None:
            return "the camera's pitch is unknown (see --pitch)"
        if self.pose.yaw_deg is None:
            return "the camera's heading is unknown (see --heading)"
        if self.lens is None:
            return "the lens is unknown (see --fov)"
        if self.ground is None and self.pose.height_m is None:
            return "the height above the ground is unknown (see --height and --dem)"
        if self.ground is None:
            return "the aircraft was not above its take-off (see --height and --dem)"
        return None

    @property
    def is_on_terrain(self) -> bool:
        """The whole picture lies on the elevation model."""
        return self._frame is not None and bool(self._frame[2].all())

    def locate(self, xy: np.ndarray) -> list[Position | str]:
        """The place of each of (N, 2) points of the upright picture, or the reason why it has none."""
        pose, lens, ground = self.pose, self.lens, self.ground
        if self.problem or not (lens and ground and pose.fix and len(xy)):
            return [str(self.problem)] * len(xy)
        in_camera = lens.rays(xy, self.size_wh)
        rays = in_camera @ self._rotation.T
        rays /= np.linalg.norm(rays, axis=1, keepdims=True)
        range_m, on_model = ground.cast(rays)
        is_met = np.isfinite(range_m)
        range_m[~is_met] = 0
        level, bearing = np.hypot(rays[:, 0], rays[:, 1]), np.arctan2(rays[:, 1], rays[:, 0])
        outward = np.column_stack([np.sin(bearing), np.cos(bearing)])
        distance_m = range_m * level

        off_axis = np.hypot(in_camera[:, 1], in_camera[:, 2])
        aim_sigma = np.hypot(np.radians(pose.tilt_sigma_deg), lens.focal_sigma * off_axis / (1 + off_axis**2))
        height_sigma_m, own_sigma_m = np.hypot(
            ground.height_sigmas_m(rays, on_model, distance_m), BODY_SIGMA_M
        )
        by_aim, by_height = _outward_sigmas_m(ground, rays, distance_m, aim_sigma, height_sigma_m)
        across = np.hypot(range_m * aim_sigma, distance_m * np.radians(pose.yaw_sigma_deg))
        is_usable = is_met & (Z90 * by_aim <= range_m / 2) & np.isfinite(by_height)
        by_aim[~is_usable] = by_height[~is_usable] = 0

        error_m = _radius_90(
            np.sqrt(by_aim**2 + by_height**2 + pose.position_sigma_m**2),
            np.hypot(across, pose.position_sigma_m),
        )
        # Most of a receiver's error lasts for minutes, and so is common to overlapping pictures.
        scatter_m = np.sqrt((by_aim**2 + across**2) / 2 + (pose.position_sigma_m / 2) ** 2)
        by_height *= own_sigma_m / height_sigma_m
        if self.scatter is not None:  # measured neighbours share nearly all of their error
            by_ties = self.scatter * range_m / np.sqrt(np.maximum(rays[:, 2], 0.05))
            scatter_m = np.hypot(by_ties, _OWN_RELIEF * by_height)
        spread_m = np.column_stack([scatter_m, outward * by_height[:, None]]).round(1).tolist()
        lon, lat = Plane(*pose.fix).to_lonlat(outward * distance_m[:, None]).T
        lons, lats = ((lon + 180) % 360 - 180).round(7).tolist(), lat.round(7).tolist()
        radii = (np.ceil(error_m * 10) / 10).tolist()
        is_known = (on_model | bool(ground.measured)).tolist()
        positions = map(Position, lats, lons, radii, map(tuple, spread_m), is_known)
        return [
            position if usable else _NEAR_HORIZON for position, usable in zip(positions, is_usable.tolist())
        ]

    def pixels(self, lonlat: np.ndarray) -> np.ndarray:
        """Where the picture shows each of (N, 2) places. NaN for one that it does not show."""
        if self.problem or not (self.lens and self.ground and self.pose.fix and self._frame):
            return np.full((len(lonlat), 2), np.nan)
        north_east = Plane(*self.pose.fix).to_metres(lonlat)[:, ::-1]
        rays = np.column_stack([north_east, np.full(len(lonlat), self.ground.cast(_DOWN)[0][0])])
        for _ in range(_DROP_STEPS):
            reach = self.ground.cast(rays)[0]
            rays[:, 2] *= np.where(np.isfinite(reach), reach, 1)
        in_camera = rays @ self._rotation
        corners = np.abs(self._frame[0] @ self._rotation).max(axis=0)
        in_camera[(np.abs(in_camera[:, 1:]) >= in_camera[:, :1] * corners[1:]).any(axis=1)] = np.nan
        xy = self.lens.pixels(in_camera, self.size_wh)
        return np.where(((xy >= 0) & (xy <= self.size_wh)).all(axis=1, keepdims=True), xy, np.nan)

    def metres_a_pixel(self, xy: np.ndarray) -> np.ndarray:
        """Across the line of sight, at (N, 2) points. NaN unless the ground's height is known there."""
        if self.problem or not (self.lens and self.ground):
            return np.full(len(xy), np.nan)
        depths, on_model = self.ground.cast(self.lens.rays(xy, self.size_wh) @ self._rotation.T)
        is_known = np.isfinite(depths) & (on_model & self._is_sure_of_model | bool(self.ground.measured))
        return np.where(is_known, depths / self.lens.focal_px(self.size_wh), np.nan)

    @property
    def usual_person_px(self) -> float | None:
        """In the middle of the picture, or in its nearest part if the middle is too far away to show one."""
        if self._frame is None:
            return None
        middle_px, nearest_px = self._person_px_at_1m / np.maximum(
            [self._frame[1][-1], self._frame[1].min()], 0.1
        )
        return float(middle_px if middle_px >= SMALLEST_PERSON_PX else nearest_px)

    def person_px(self) -> tuple[float, float] | None:
        """The sizes that people may have in this picture, or None if the pose does not tell."""
        if self._frame is None:
            return None
        depths = self._frame[1]
        # Height above take-off is easily wrong by a factor of two in hills.
        margin = 1.4 if self._is_sure_of_model or self.scatter is not None else 2.0
        sizes_px = self._person_px_at_1m / np.maximum([depths.max() * margin, depths.min() / margin], 0.1)
        smallest, largest = np.clip(sizes_px, SMALLEST_PERSON_PX, LARGEST_PERSON_PX).round().tolist()
        return smallest, largest

    def is_too_near(self, largest_px: float) -> bool:
        """A person in the middle looks larger than `largest_px`, and a search could have gone larger."""
        if self._frame is None or largest_px >= LARGEST_PERSON_PX:
            return False
        return bool(self._person_px_at_1m > largest_px * self._frame[1][-1])

    def footprint(self, smallest_px: float, unseen: np.ndarray | None = None) -> Footprint:
        """The ground on which a person would look at least `smallest_px` large.

        `unseen` is a coarse mask over the picture, of parts to leave out.
        """
        ground, lens = self.ground, self.lens
        if ground is None or lens is None:
            return Footprint(None, 0.0)
        limit_m = self._person_px_at_1m / max(smallest_px, SMALLEST_PERSON_PX)
        if self._frame is None:  # the pitch is unknown, but no pitch is better than straight down
            return Footprint(None, float(ground.cast(_DOWN)[0][0] > limit_m))
        whole, depths, _ = self._frame
        if depths.min() > limit_m:
            return Footprint(None, 1.0)
        # Shapes are cut in the camera's own plane, where sky has a place too.
        seen = everything = shapely.Polygon((whole @ self._rotation)[:-1, 1:])
        if depths.max() > limit_m:
            rays = self._pulled_in(ground, whole, whole[depths.argmin()], depths > limit_m, limit_m)
            seen = shapely.Polygon((rays @ self._rotation)[:-1, 1:])
        too_far = max(1 - seen.area / everything.area, 0.0)
        if self.problem or self.pose.fix is None:
            return Footprint(None, too_far)
        if unseen is not None:
            parts = shapely.transform(
                mask_outline(unseen), lambda xy: lens.rays(xy * self.size_wh, self.size_wh)[:, 1:]
            )
            seen = seen.buffer(0).difference(parts.buffer(0))

        def on_ground(xy: np.ndarray) -> np.ndarray:
            rays = np.column_stack([np.ones(len(xy)), xy]) @ self._rotation.T
            return rays[:, 1::-1] * np.minimum(ground.cast(rays)[0], limit_m)[:, None]

        outline = shapely.transform(seen, on_ground).buffer(0)
        outline = ground.without_hidden(outline).simplify(_OUTLINE_TOLERANCE_M)
        in_degrees = shapely.transform(outline, Plane(*self.pose.fix).to_lonlat).buffer(0)
        return Footprint(None if outline.is_empty else in_degrees, too_far)

    @functools.cached_property
    def _frame(self) -> tuple[np.ndarray, np.ndarray, np.ndarray] | None:
        """Rays round the border and then through the middle, their depths, and which met the model."""
        if self.lens is None or self.ground is None or self.pose.pitch_deg is None:
            return None
        rays = _frame_rays(self.lens, self.size_wh) @ self._rotation.T
        return (rays, *self.ground.cast(rays))

    @property
    def _is_sure_of_model(self) -> bool:
        ground, frame = self.ground, self._frame
        return bool(ground and frame and self.is_on_terrain and ground.camera_sigma_m < 0.1 * frame[1].min())

    @property
    def _person_px_at_1m(self) -> float:
        return PERSON_M * self.lens.focal_px(self.size_wh) if self.lens else 0.0

    @staticmethod
    def _pulled_in(
        ground: Ground, rays: np.ndarray, nearest: np.ndarray, is_far: np.ndarray, limit_m: float
    ) -> np.ndarray:
        """Swing the far rays towards the nearest one until their ground is within the limit."""
        span, share = rays[is_far] - nearest, np.zeros((is_far.sum(), 1))
        for step in 0.5 ** np.arange(1, 9):
            share[ground.cast(nearest + span * (share + step))[0] <= limit_m] += step
        pulled = rays.copy()
        pulled[is_far] = nearest + span * share
        return pulled


@functools.lru_cache(maxsize=16)
def _frame_rays(lens: Lens, size_wh: tuple[int, int]) -> np.ndarray:
    return lens.rays(np.vstack([_BORDER, [0.5, 0.5]]) * size_wh, size_wh)


def mask_outline(mask: np.ndarray) -> shapely.Geometry:
    """Round a mask's cells and a margin, in shares of the picture's width and height."""
    rows, columns = np.nonzero(np.diff(mask, axis=1, prepend=False, append=False))
    # The margin is as much as simplifying can take off.
    runs = shapely.box(columns[::2] - 1, rows[::2] - 1, columns[1::2] + 1, rows[::2] + 2)
    cells = shapely.union_all(runs).simplify(1).segmentize(max(mask.shape) / len(_SIDE_STEPS))
    return shapely.transform(cells, lambda xy: xy / mask.shape[::-1])


def _outward_sigmas_m(
    ground: Ground,
    rays: np.ndarray,
    distance_m: np.ndarray,
    aim_sigma: np.ndarray,
    height_sigma_m: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """How far errors of aim and of height move each point along its bearing.

    Each ray is cast again at both ends of each error's 90% range, and the worse end counts. That catches
    what a derivative would miss: a ray that grazes a ridge, or nearly misses the ground.
    """
    bearing = np.arctan2(rays[:, 1], rays[:, 0])
    dip = np.arcsin(np.clip(rays[:, 2], -1, 1)) + Z90 * aim_sigma * [[1], [-1], [0], [0]]
    lift_m = Z90 * height_sigma_m * [[0], [0], [1], [-1]]
    varied = np.stack([np.cos(dip) * np.cos(bearing), np.cos(dip) * np.sin(bearing), np.sin(dip)], axis=2)
    range_m = ground.cast(varied.reshape(-1, 3), lift_m.ravel())[0].reshape(dip.shape)
    moved_m = np.abs(range_m * np.cos(dip) - distance_m) / Z90
    return moved_m[:2].max(axis=0), moved_m[2:].max(axis=0)


def _radius_90(sigma_a: np.ndarray, sigma_b: np.ndarray) -> np.ndarray:
    """The circle that holds 90% of an elliptical normal error, to within 1%."""
    major, minor = np.maximum(sigma_a, sigma_b), np.minimum(sigma_a, sigma_b)
    return major * (Z90 + 0.501 * (minor / np.maximum(major, 1e-9)) ** 2.4)
