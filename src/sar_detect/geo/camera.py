"""Where a camera was, where it pointed, and the ray behind each pixel.

Results folders store these types, and msgspec reads their annotations, so they keep to Python 3.8.
"""

import math
from typing import Literal, Optional, Tuple

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

Datum = Literal["sea-level", "ellipsoid", "pressure"]
Alteration = Literal["stitched", "cropped", "turned", "tilted"]

NOSE_YAW_SIGMA_DEG = 10.0  # of a camera that is only supposed to follow the nose
_FULL_FRAME_DIAGONAL_MM = 43.27
_UNDISTORT_STEPS = 20
_SLIGHT_DISTORTION = 0.08


class Pose(Struct, frozen=True, omit_defaults=True, kw_only=True):
    """The camera's place and attitude. None is unknown; each `sigma` is one standard deviation on one axis.

    The angles are the camera's own, in the world's frame, and apply in the order yaw, pitch, roll.
    """

    lat: Optional[float] = None
    lon: Optional[float] = None
    height_m: Optional[float] = None  # above take-off
    height_is_over_ground: bool = False  # it is above the ground in the picture's middle instead
    altitude_m: Optional[float] = None  # above `datum`
    datum: Optional[Datum] = None
    yaw_deg: Optional[float] = None  # clockwise from north
    pitch_deg: Optional[float] = None  # 0 is level, -90 straight down
    roll_deg: float = 0.0
    follows_nose: bool = False  # the camera cannot pan, so the yaw is the aircraft's own
    zoom: float = 1.0  # digital; a lens from the same tags includes it
    altered: Optional[Alteration] = None  # the picture is no longer the frame that the camera took
    orientation: int = 1  # of a turned video, as in `Lens`, which its telemetry may not give
    position_sigma_m: float = 2.0
    altitude_sigma_m: float = 5.0
    yaw_sigma_deg: float = 5.0
    tilt_sigma_deg: float = 1.0

    @property
    def fix(self) -> Optional[Tuple[float, float]]:
        """Latitude and longitude, if they are real: receivers write 0, 0 until they have a fix."""
        if self.lat is None or self.lon is None or (self.lat == 0 and self.lon == 0):
            return None
        return (self.lat, self.lon) if abs(self.lat) <= 90 and abs(self.lon) <= 180 else None

    @property
    def can_be_measured(self) -> bool:
        """By ties to other pictures. A crop has lost its optical axis, and a panorama has several."""
        return self.fix is not None and self.altered not in ("stitched", "cropped")

    def zoomed(self, zoom: Optional[float]) -> "Pose":
        """Cameras write 0, 1 or nothing when they do not zoom."""
        return replace(self, zoom=zoom) if zoom and zoom > 1 else self


class Lens(Struct, frozen=True, omit_defaults=True, kw_only=True):
    """A pinhole with Brown's distortion. Lengths are in picture widths, so it holds for a resized picture."""

    focal: Tuple[float, float]
    centre: Tuple[float, float] = (0.0, 0.0)  # the optical axis, from the middle of the picture
    distortion: Tuple[float, float, float, float, float] = (0.0, 0.0, 0.0, 0.0, 0.0)  # k1, k2, p1, p2, k3
    skew: float = 0.0  # how far a rolling shutter has moved each row to the left, for each step down
    focal_sigma: float = 0.03  # as a share; it also stands for distortion that is not modelled
    orientation: int = 1  # EXIF's; the fields above describe the picture as stored, not upright

    @classmethod
    def from_fov(cls, horizontal_deg: float) -> "Lens":
        focal = 0.5 / math.tan(math.radians(horizontal_deg) / 2)
        return cls(focal=(focal, focal))

    @classmethod
    def from_35mm(cls, focal_mm: float, size_wh: Tuple[int, int]) -> "Lens":
        """From a 35 mm equivalent. Pictures wider than 3:2 are taken as crops of a 4:3 sensor."""
        aspect = size_wh[1] / size_wh[0]
        focal = focal_mm * math.hypot(1, aspect if aspect > 0.65 else 0.75) / _FULL_FRAME_DIAGONAL_MM
        return cls(focal=(focal, focal))

    def zoomed(self, zoom: float) -> "Lens":
        return replace(self, focal=(self.focal[0] * zoom, self.focal[1] * zoom))

    def focal_px(self, size_wh: Tuple[int, int]) -> float:
        return self.focal[0] * size_wh[self.orientation >= 5]

    def rays(self, xy: np.ndarray, size_wh: Tuple[int, int]) -> np.ndarray:
        """(N, 3) rays as forward (always 1), right, down, for (N, 2) points of the upright picture."""
        x, y = ((xy - np.divide(size_wh, 2)) / size_wh[self.orientation >= 5]).T
        x = -x if self.orientation in (2, 3, 6, 7) else x
        y = -y if self.orientation in (3, 4, 7, 8) else y
        x, y = (y, x) if self.orientation >= 5 else (x, y)
        x, y = (x - self.centre[0]) / self.focal[0], (y - self.centre[1]) / self.focal[1]
        x = x + self.skew * y
        if any(self.distortion):
            x, y = self._undistorted(x, y)
        return np.stack([np.ones_like(x), x, y], axis=1)

    def pixels(self, rays: np.ndarray, size_wh: Tuple[int, int]) -> np.ndarray:
        """The inverse of `rays`, for those within the picture. Far outside it, distortion folds rays back."""
        x, y = (rays[:, 1:] / rays[:, :1]).T
        (k1, k2, p1, p2, k3), r2 = self.distortion, x * x + y * y
        radial = 1 + r2 * (k1 + r2 * (k2 + r2 * k3))
        x, y = (
            x * radial + 2 * p1 * x * y + p2 * (r2 + 2 * x * x),
            y * radial + 2 * p2 * x * y + p1 * (r2 + 2 * y * y),
        )
        x, y = (x - self.skew * y) * self.focal[0] + self.centre[0], y * self.focal[1] + self.centre[1]
        x, y = (y, x) if self.orientation >= 5 else (x, y)
        x = -x if self.orientation in (2, 3, 6, 7) else x
        y = -y if self.orientation in (3, 4, 7, 8) else y
        return np.column_stack([x, y]) * size_wh[self.orientation >= 5] + np.divide(size_wh, 2)

    def _undistorted(self, seen_x: np.ndarray, seen_y: np.ndarray) -> Tuple[np.ndarray, np.ndarray]:
        # OpenCV 4's undistortPoints stops after five steps, which is degrees short in a wide lens's corners.
        k1, k2, p1, p2, k3 = self.distortion
        x, y = seen_x, seen_y
        for _ in range(_UNDISTORT_STEPS if abs(k1) > _SLIGHT_DISTORTION else _UNDISTORT_STEPS // 4):
            r2 = x * x + y * y
            # The polynomial folds back just outside the picture, where the steps would run away.
            radial = np.maximum(1 + r2 * (k1 + r2 * (k2 + r2 * k3)), 0.6)
            x, y = (
                (seen_x - 2 * p1 * x * y - p2 * (r2 + 2 * x * x)) / radial,
                (seen_y - 2 * p2 * x * y - p1 * (r2 + 2 * y * y)) / radial,
            )
        return x, y


def rotation(yaw_deg: float, pitch_deg: float, roll_deg: float) -> np.ndarray:
    """The matrix that turns forward, right, down into north, east, down."""
    angles = np.radians([yaw_deg, pitch_deg, roll_deg])
    (cy, cp, cr), (sy, sp, sr) = np.cos(angles).tolist(), np.sin(angles).tolist()
    return np.array(
        [
            [cy * cp, cy * sp * sr - sy * cr, cy * sp * cr + sy * sr],
            [sy * cp, sy * sp * sr + cy * cr, sy * sp * cr - cy * sr],
            [-sp, cp * sr, cp * cr],
        ]
    )


def angles_deg(matrix: np.ndarray) -> Tuple[float, float, float]:
    """Yaw, pitch and roll: the inverse of `rotation`. Straight down, the whole turn is given as yaw."""
    level = math.hypot(matrix[0, 0], matrix[1, 0])
    if level < 1e-7:
        yaw, roll = math.atan2(-matrix[0, 1], matrix[1, 1]), 0.0
    else:
        yaw, roll = math.atan2(matrix[1, 0], matrix[0, 0]), math.atan2(matrix[2, 1], matrix[2, 2])
    return math.degrees(yaw), math.degrees(math.atan2(-matrix[2, 0], level)), math.degrees(roll)
