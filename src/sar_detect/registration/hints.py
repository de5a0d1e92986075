"""Pictures that cannot be measured, as over water, still learn from those taken just before and after.

Tags that are wrong for their neighbours are likely wrong for them, and must not keep a narrow radius.
"""

from __future__ import annotations

from typing import Iterator, Mapping

import numpy as np

from sar_detect.geo.camera import Pose, rotation
from sar_detect.geo.ground import LEAST_HEIGHT_M, LEVEL_SIGMA_M, SLOPE_SIGMA
from sar_detect.geo.measurement import Hint, Measurement
from sar_detect.geo.plane import Plane
from sar_detect.geo.projection import Z90
from sar_detect.registration.ties import View

_FARTHEST_M, _LONGEST_S = 500.0, 300.0
_SAME_TAKEOFF_M = 3.0
_TAG_MAY_BE_RIGHT = 0.25  # of the correction, as a sigma: a cliff may lie between the two pictures


def hints(views: Mapping[str, View], measured: Mapping[str, Measurement]) -> dict[str, Hint]:
    """For each of `views` that is not measured, if its neighbours have anything to add to its tags."""
    order = sorted((view.video, view.time_s, key) for key, view in views.items() if view.time_s is not None)
    beside: dict[str, list[tuple[View, Measurement]]] = {}
    for way in order, order[::-1]:
        last = None
        for *_, key in way:
            if key in measured:
                last = views[key], measured[key]
            elif last and _is_same_flight(views[key], last[0]):
                beside.setdefault(key, []).append(last)
    every = {key: _hint(views[key], others) for key, others in beside.items()}
    return {key: hint for key, hint in every.items() if hint != Hint()}


def _hint(view: View, others: list[tuple[View, Measurement]]) -> Hint:
    turn_deg = max(_heading_sigmas_deg(others), default=None)
    other, measurement = min(others, key=lambda each: _apart_m(view, each[0]))
    tagged_m = view.clearance_m or view.pose.height_m
    if tagged_m is not None and "height" not in measurement.overruled:
        return Hint(yaw_sigma_deg=turn_deg)
    climb_m = _climb_m(other.pose, view.pose)
    if climb_m is None or (height_m := measurement.height_m + climb_m) < LEAST_HEIGHT_M:
        return Hint(yaw_sigma_deg=turn_deg)
    doubt_m = 0 if tagged_m is None else _TAG_MAY_BE_RIGHT * (height_m - tagged_m)
    sigma_m = float(np.linalg.norm([LEVEL_SIGMA_M, SLOPE_SIGMA * _apart_m(view, other), doubt_m]))
    return Hint(height_m=(round(height_m, 1), round(sigma_m, 1)), yaw_sigma_deg=turn_deg)


def _heading_sigmas_deg(others: list[tuple[View, Measurement]]) -> Iterator[float]:
    """Such that a radius reaches the place where the same mistake would put a point."""
    for view, measurement in others:
        if "heading" in measurement.overruled and view.pose.yaw_deg is not None:
            tagged, true = (
                rotation(pose.yaw_deg or 0, pose.pitch_deg or 0, pose.roll_deg)[:, 1]
                for pose in (view.pose, measurement.pose)
            )
            yield round(float(np.degrees(np.linalg.norm(tagged - true))) / Z90, 1)


def _climb_m(start: Pose, end: Pose) -> float | None:
    if start.height_m is not None and end.height_m is not None and not end.height_is_over_ground:
        return end.height_m - start.height_m
    return None if start.altitude_m is None or end.altitude_m is None else end.altitude_m - start.altitude_m


def _is_same_flight(a: View, b: View) -> bool:
    takeoffs_m = np.subtract(*np.array([(v.pose.altitude_m, v.pose.height_m) for v in (a, b)], float).T)
    return (
        (a.video, a.pose.datum) == (b.video, b.pose.datum)
        and abs((a.time_s or 0) - (b.time_s or 0)) <= _LONGEST_S
        and (a.pose.height_is_over_ground or not np.ptp(takeoffs_m) > _SAME_TAKEOFF_M)  # NaN if unknown
        and _apart_m(a, b) <= _FARTHEST_M
    )


def _apart_m(a: View, b: View) -> float:
    assert a.pose.fix and b.pose.fix
    return float(np.hypot(*Plane(*a.pose.fix).to_metres(np.array([b.pose.fix[::-1]]))[0]))
