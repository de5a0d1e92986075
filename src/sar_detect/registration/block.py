"""A block: views that are tied together, with what their tags say as arrays.

Places are in metres north, east and down. A rotation turns a camera's forward, right and down into those.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Dict, Sequence, Tuple

import numpy as np

from sar_detect.geo.camera import rotation
from sar_detect.geo.plane import Plane
from sar_detect.registration.ties import Tie, View

Ties = Dict[Tuple[int, int], Tie]

_NEW_FLIGHT_S, _NEW_TAKEOFF_M = 600.0, 2.0
_SAME_LEG_S = 15.0
_LANDMARKS = np.array([[0.5, 0.5], [0.6, 0.5], [0.5, 0.6], [0, 0]])


class Block:
    """What a view's tags lack is NaN."""

    def __init__(self, views: Sequence[View], ties: Ties) -> None:
        self.views, self.ties, self.count = views, ties, len(views)
        poses = [view.pose for view in views]

        def tagged(name: str) -> np.ndarray:
            return np.array([getattr(pose, name) for pose in poses], float)

        self.plane = Plane(poses[0].lat or 0, poses[0].lon or 0)
        self.fixes = self.plane.to_metres(np.column_stack([tagged("lon"), tagged("lat")]))[:, ::-1]
        self.fix_sigmas = tagged("position_sigma_m")
        self.heights, altitudes = tagged("height_m"), tagged("altitude_m")
        self.heights[tagged("height_is_over_ground") > 0] = np.nan  # it says nothing of the camera's climb
        self.altitudes = np.where(np.isnan(altitudes), self.heights, altitudes)
        # From one picture to the next, a barometer is far steadier than a receiver.
        self.altitude_sigmas = np.minimum(tagged("altitude_sigma_m"), np.where(np.isnan(self.heights), 3, 1))
        self.has_yaw, self.has_pitch = np.isfinite(tagged("yaw_deg")), np.isfinite(tagged("pitch_deg"))
        self.rotations = np.array([rotation(p.yaw_deg or 0, p.pitch_deg or 0, p.roll_deg) for p in poses])
        self.yaw_sigmas = np.radians(tagged("yaw_sigma_deg"))
        self.tilt_sigmas = np.radians(tagged("tilt_sigma_deg"))
        # The aircraft's own navigation gave the fix, and not a camera's receiver or a log matched afterwards.
        self.is_prompt = np.array([bool(view.video) or view.pose.datum == "pressure" for view in views])
        self.is_prompt |= self.has_pitch & (self.tilt_sigmas < np.radians(2))

        kinds: dict[object, int] = {}
        self.cameras = np.array([kinds.setdefault((v.supposed_lens, v.size_wh), len(kinds)) for v in views])
        self.first_views = [views[at] for at in np.unique(self.cameras, return_index=True)[1]]
        rays = np.array([view.rays(_LANDMARKS) for view in self.first_views])
        axes = rays[:, 1:3] - rays[:, :1]
        self.corners = np.hypot(*rays[:, 3, 1:].T)
        # The upright picture's right and down, in the sensor's frame.
        self.upright = (axes / np.linalg.norm(axes, axis=2, keepdims=True))[self.cameras]
        self.flights, self.velocities = self._flights(altitudes - self.heights)
        self.heights = np.array([view.clearance_m or view.pose.height_m for view in views], float)

        # Both ends of every spot of every tie, on the plane one focal length ahead of the camera.
        self.pairs = np.array(list(ties)).reshape(-1, 2)
        self.tie_of = np.repeat(np.arange(len(ties)), [len(tie.spots) for tie in ties.values()])
        self.spots = np.vstack([tie.spots for tie in ties.values()]).reshape(-1, 2, 2)
        self.uv = np.empty(self.spots.shape)
        camera_of = self.cameras[self.pairs[self.tie_of]]
        for camera, view in enumerate(self.first_views):
            self.uv[camera_of == camera] = view.rays(self.spots[camera_of == camera])[:, 1:]

    def bends(self, views: np.ndarray, uv: np.ndarray) -> np.ndarray:
        """(N, 3) kinds of radial distortion: a barrel, and two waves that leave the corners in place."""
        out = np.einsum("ij,ij->i", uv, uv) / self.corners[self.cameras[views]] ** 2
        return np.column_stack([out, 4 * out * (1 - out), 10 * out * (1 - out) * (1 - 2 * out)])

    def _flights(self, takeoffs_m: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each view's flight, within which altitudes can be compared, and its velocity over the ground."""
        times_s = np.array([view.time_s for view in self.views], float)
        kinds: dict[object, int] = {}  # a zoom or a turn of the picture makes no other aircraft
        aircraft = np.array(
            [kinds.setdefault((v.video, v.pose.datum, max(v.size_wh)), len(kinds)) for v in self.views]
        )
        order = np.lexsort((times_s, aircraft))
        steps_s = np.diff(times_s[order])
        is_new = (np.diff(aircraft[order]) != 0) | (steps_s > _NEW_FLIGHT_S)
        is_new |= np.abs(np.diff(takeoffs_m[order])) > _NEW_TAKEOFF_M
        flights = np.empty(self.count, int)
        flights[order] = np.concatenate([[0], np.cumsum(is_new)])
        # The steps before and after count by their brevity, since a long one may hold a turn.
        is_leg = ~is_new & (steps_s > 0) & (steps_s <= _SAME_LEG_S)
        steps_s = np.where(is_leg, steps_s, np.inf)[:, None]
        weights = np.pad(steps_s**-2.0, ((1, 1), (0, 0)))
        speeds = np.pad(np.diff(self.fixes[order], axis=0) / steps_s, ((1, 1), (0, 0))) * weights
        velocities = np.empty((self.count, 2))
        velocities[order] = (speeds[1:] + speeds[:-1]) / (weights[1:] + weights[:-1] + 1e-12)
        return flights, velocities


@dataclass
class Estimate:
    """How the cameras of a block stood."""

    rotations: np.ndarray  # (N, 3, 3)
    places: np.ndarray  # (N, 3)
    heights: np.ndarray  # (N,): above a plane through the ground that each shows
    shutters: np.ndarray  # (N, 2): the skew and the stretch of its rows, as a rolling shutter gives
    lenses: np.ndarray  # (cameras, 4): the log of the focal length over the supposed one, and `Block.bends`
    flights: np.ndarray  # (flights, 2): the altitude of the block's origin, and the seconds that fixes lag by
    slope: np.ndarray  # (2,): how far the ground falls with a metre north, and with one east

    def rays(self, block: Block, views: np.ndarray, uv: np.ndarray) -> np.ndarray:
        """(N, 3) in the cameras' frames, from `uv` of the supposed lenses."""
        lenses, uv = self.lenses[block.cameras[views]], uv + self.shutters[views] * uv[:, 1:]
        scale = np.exp(-lenses[:, 0]) * (1 + (lenses[:, 1:] * block.bends(views, uv)).sum(axis=1))
        return np.column_stack([np.ones(len(uv)), uv * scale[:, None]])


def turned(rotations: np.ndarray, vectors: np.ndarray) -> np.ndarray:
    """Each of (N, 3) vectors by its own rotation."""
    return np.einsum("nij,nj->ni", rotations, vectors)
