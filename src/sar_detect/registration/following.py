"""Frames of video. Only one in every so much new ground, a leader, is solved for. The others follow it."""

from __future__ import annotations

import cv2
import numpy as np
from msgspec.structs import replace

from sar_detect.geo.camera import angles_deg, rotation
from sar_detect.geo.ground import LEAST_HEIGHT_M
from sar_detect.geo.measurement import MeasuredGround, Measurement, grid_rays
from sar_detect.geo.plane import Plane
from sar_detect.registration.ties import FROM_OPENCV, GRID, View
from sar_detect.sources.motion import move_points

_FEWEST_SPOTS = 8
_LEAST_DIP = 0.15
_MOST_GRID_WH = (6, 5)
_DRIFT = 0.02  # of the motion since the leader


class Leaders:
    """Chooses them among a video's frames, which must come in order."""

    def __init__(self, shift: float) -> None:
        """A frame leads once the picture has moved by this share of its size."""
        self._shift = shift
        self.motion: np.ndarray | None = None  # from the leader to the latest frame, in shares of the picture

    def advance(
        self, motion_px: np.ndarray | None, size_wh: tuple[int, int]
    ) -> tuple[bool, np.ndarray | None]:
        """Whether the next frame leads, and the motion to it from the leader before it, if that is known."""
        since = None
        if motion_px is not None and self.motion is not None:
            to_px = np.diag([*size_wh, 1.0])
            since = np.linalg.inv(to_px) @ motion_px @ to_px @ self.motion
            since /= np.cbrt(np.linalg.det(since))
        leads = since is None or _shift(since) >= self._shift
        self.motion = np.eye(3) if leads else since
        return leads, since


def follow(leader: Measurement, before: View, view: View, motion: np.ndarray) -> Measurement | None:
    """The measurement of `view`, from that of `before` and the ground's motion between them."""
    pose, ground = leader.pose, MeasuredGround(leader)
    if not (pose.fix and before.pose.fix and view.pose.fix and view.size_wh == before.size_wh):
        return None
    turn = rotation(pose.yaw_deg or 0, pose.pitch_deg or 0, pose.roll_deg)
    rays, moved = leader.lens.rays(GRID * view.size_wh, view.size_wh) @ turn.T, move_points(motion, GRID)
    is_usable = (rays[:, 2] > _LEAST_DIP) & (np.abs(moved - 0.5) < 0.6).all(axis=1)
    if is_usable.sum() < _FEWEST_SPOTS:
        return None
    rays, zoom = rays[is_usable], view.supposed_lens.focal[0] / before.supposed_lens.focal[0]
    # The motion is that of a plane, so the plane that fits the ground best stands in for it.
    points = rays * (ground.drops_m(rays)[0] / rays[:, 2])[:, None]
    points = rays / (rays @ np.linalg.lstsq(points, np.ones(len(points)), rcond=None)[0])[:, None]
    lens = leader.lens if zoom == 1 else leader.lens.zoomed(zoom)
    seen = np.ascontiguousarray(lens.rays(moved[is_usable] * view.size_wh, view.size_wh)[:, 1:])
    guess = cv2.Rodrigues((turn @ FROM_OPENCV).T)[0], np.zeros((3, 1))
    _, axis, shift = cv2.solvePnP(points, seen, np.eye(3), np.zeros(4), *guess, useExtrinsicGuess=True)
    to_camera = cv2.Rodrigues(axis)[0]
    turn, place = to_camera.T @ FROM_OPENCV.T, -to_camera.T @ shift.ravel()
    height_m = leader.height_m - place[2]
    if not height_m >= LEAST_HEIGHT_M:
        return None

    reach = round(leader.reach[0] / zoom, 3), round(leader.reach[1] / zoom, 3)
    size_wh = tuple(map(min, _MOST_GRID_WH, leader.grid.shape[1::-1]))
    nodes = grid_rays(reach, size_wh) @ turn.T
    grid = ground.drops_m(place + nodes * height_m / np.maximum(nodes[:, 2:], _LEAST_DIP)).T
    grid[:, 0] = np.maximum(grid[:, 0] - place[2], LEAST_HEIGHT_M)
    # Motion that is added up drifts, and over water it is not the ground's. The fixes show by how much.
    flown = Plane(*before.pose.fix).to_metres(np.array([view.pose.fix[::-1]]))[0, ::-1]
    doubt_m = max(np.linalg.norm(flown - place[:2]) - view.pose.position_sigma_m, 0)
    drift = _DRIFT * _shift(motion)
    lon, lat = Plane(*pose.fix).to_lonlat(place[None, 1::-1])[0].tolist()
    yaw_deg, pitch_deg, roll_deg = (round(angle, 3) for angle in angles_deg(turn))
    pose = replace(
        pose,
        lat=round(lat, 8),
        lon=round((lon + 180) % 360 - 180, 8),
        height_m=view.pose.height_m,
        altitude_m=view.pose.altitude_m,
        zoom=view.pose.zoom,
        yaw_deg=yaw_deg,
        pitch_deg=pitch_deg,
        roll_deg=roll_deg,
        position_sigma_m=round(float(np.hypot(pose.position_sigma_m, doubt_m)), 2),
        tilt_sigma_deg=round(float(np.hypot(pose.tilt_sigma_deg, np.degrees(drift))), 2),
    )
    scatter = round(float(np.linalg.norm([leader.scatter, drift, doubt_m / height_m])), 4)
    drops = grid.astype("<f2").tobytes()
    return replace(
        leader, pose=pose, lens=lens, reach=reach, columns=size_wh[0], drops=drops, scatter=scatter
    )


def _shift(motion: np.ndarray) -> float:
    """The nearer ground of an oblique view moves fastest, and counts."""
    return float(np.percentile(np.linalg.norm(move_points(motion, GRID) - GRID, axis=1), 70))
