"""From views and their ties to a measurement of each view. False ties are found and left out on the way."""

from __future__ import annotations

from typing import Collection, Iterator, Mapping

import cv2
import numpy as np
from msgspec.structs import replace
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from sar_detect.geo.camera import Lens, Pose, angles_deg
from sar_detect.geo.ground import LEAST_HEIGHT_M, LEVEL_SIGMA_M
from sar_detect.geo.measurement import Measurement, Tag
from sar_detect.registration.adjusting import Adjusted, adjust
from sar_detect.registration.block import Block, Ties
from sar_detect.registration.equations import SPOT_SIGMA
from sar_detect.registration.relief import Relief
from sar_detect.registration.starting import first_estimate
from sar_detect.registration.threads import one_thread
from sar_detect.registration.ties import View

_MOST_ROUNDS = 5
_WEAK_SPOTS = 20
_FEW = 0.04
_MOST_DISAGREEMENT = 5.0  # in sigmas, between a tie that nothing confirms and the fixes at its ends
_LEAST_SPREAD_SIGMAS, _LEAST_SPREAD_HEIGHTS = 2.5, 0.04  # of the cameras: less is a hover
_MOST_SIGMA = 0.25  # of an angle in radians, or of the scale
_SEAM_SHARE = 0.5  # of a view's error, by which the solutions of two blocks may differ
_OVERRULED_SIGMAS = 3.0


def measure(
    views: Mapping[int, View], ties: Ties, wanted: Collection[int] | None = None, is_flat: bool = False
) -> dict[int, Measurement]:
    """Of each view that its ties and fixes suffice for.

    If only some are `wanted`, the views are part of a larger whole. Ties that are `is_flat` show no relief.
    """
    measured = {}
    with one_thread():
        for numbers, adjusted in _adjusted(views, ties, _MOST_ROUNDS):
            if _is_hover(adjusted):
                continue
            relief = Relief(adjusted, is_flat)
            for at, number in enumerate(numbers):
                if (wanted is None or number in wanted) and (
                    measurement := _measurement(adjusted, relief, at, has_seams=wanted is not None)
                ):
                    measured[number] = measurement
    return measured


def _adjusted(views: Mapping[int, View], ties: Ties, rounds: int) -> Iterator[tuple[list[int], Adjusted]]:
    """Each set of views that true ties join, by their numbers, with its solution."""
    if not ties:
        return
    numbers, pairs = np.unique(list(ties), return_inverse=True)
    parts = _parts(pairs.reshape(-1, 2), len(numbers))
    for part in range(parts.max() + 1):
        members = numbers[parts == part].tolist()
        index = {number: at for at, number in enumerate(members)}
        own = {pair: tie for pair, tie in ties.items() if pair[0] in index}
        block = Block([views[n] for n in members], {(index[a], index[b]): tie for (a, b), tie in own.items()})
        try:
            with np.errstate(all="ignore"):  # a block without a solution ends in a LinAlgError
                estimate, is_confirmed, is_suspect = first_estimate(block)
                adjusted = adjust(block, estimate, is_suspect)
        except (np.linalg.LinAlgError, cv2.error):
            continue
        is_suspect |= ~is_confirmed & _defies_fixes(adjusted)
        is_false = adjusted.is_false | _is_bridge(block, is_suspect, adjusted.is_false)
        # A few ties that never fitted, and a few views that they alone held, cannot have bent the rest.
        pieces = _parts(block.pairs[~is_false], block.count)
        is_cut_off = pieces != np.bincount(pieces).argmax()
        is_harmless = max(is_false.mean(), is_cut_off.mean()) < _FEW and pieces.max() == is_cut_off.sum()
        if rounds > 1 and not is_harmless:
            # A weak false tie can drag its true neighbours out of fit, so it goes first, and alone.
            is_weak = is_false & (np.array([tie.on_plane for tie in own.values()]) < _WEAK_SPOTS)
            dropped = is_weak if is_weak.any() and rounds > _MOST_ROUNDS - 2 else is_false
            kept = {pair: tie for (pair, tie), drop in zip(own.items(), dropped) if not drop}
            yield from _adjusted(views, kept, rounds - 1)
        else:
            adjusted.misfits[is_cut_off if is_harmless else block.pairs[is_false]] = np.inf
            yield members, adjusted


def _is_bridge(block: Block, is_suspect: np.ndarray, is_false: np.ndarray) -> np.ndarray:
    """The suspect ties that alone join two sets of views. Nothing could have cleared those."""
    parts = _parts(block.pairs[~is_suspect & ~is_false], block.count)
    ends = parts[block.pairs]
    crossing, is_bridge = np.flatnonzero((ends[:, 0] != ends[:, 1]) & ~is_false), np.zeros(len(ends), bool)
    for tie in crossing:
        is_bridge[tie] = np.ptp(_parts(ends[crossing[crossing != tie]], parts.max() + 1)[ends[tie]]) > 0
    return is_bridge


def _parts(pairs: np.ndarray, count: int) -> np.ndarray:
    links = sparse.coo_matrix((np.ones(len(pairs)), pairs.T), (count, count))
    return connected_components(links, directed=False)[1]


def _defies_fixes(adjusted: Adjusted) -> np.ndarray:
    equations, (first, second) = adjusted.equations, adjusted.equations.block.pairs.T
    misses = equations.fix_misses(adjusted.estimate)
    apart_m = np.linalg.norm(misses[first] - misses[second], axis=1)
    least = equations.least_fix_sigmas
    usual_m = np.median(apart_m) / 1.18 if len(apart_m) > 2 else 0
    return apart_m > _MOST_DISAGREEMENT * np.maximum(np.hypot(least[first], least[second]), usual_m)


def _is_hover(adjusted: Adjusted) -> bool:
    """Cameras that stayed in one place give neither north nor a scale, however their fixes wandered."""
    spread_m = np.hypot(*adjusted.estimate.places[:, :2].std(axis=0))
    return bool(
        spread_m < _LEAST_SPREAD_SIGMAS * np.median(adjusted.equations.fix_sigmas)
        or spread_m < _LEAST_SPREAD_HEIGHTS * np.median(adjusted.estimate.heights)
    )


def _measurement(adjusted: Adjusted, relief: Relief, at: int, has_seams: bool) -> Measurement | None:
    equations, estimate = adjusted.equations, adjusted.estimate
    block, view = equations.block, equations.block.views[at]
    sigmas, focal_errors = adjusted.view_errors[at].std(axis=1), adjusted.lens_errors[block.cameras[at], 0]
    # Straight down, a longer lens and a greater height show the same ground, so their errors cancel.
    downward = max(estimate.rotations[at, 2, 0], 0) ** 2
    scale_sigma = (adjusted.depth_errors[at] - downward * focal_errors).std()
    misfit = max(adjusted.misfits[at], 0.5) * SPOT_SIGMA / view.supposed_lens.focal[0]
    tilt_sigma, yaw_sigma = np.hypot([sigmas[:2].max(), sigmas[2]], misfit)
    if not (max(tilt_sigma, yaw_sigma, scale_sigma) < _MOST_SIGMA and estimate.heights[at] >= LEAST_HEIGHT_M):
        return None
    lon, lat = block.plane.to_lonlat(estimate.places[at : at + 1, 1::-1])[0].tolist()
    # North at the view, which far from the equator is not that of the block's map.
    converging_deg = (lon - block.plane.lon) * np.sin(np.radians(lat))
    yaw_deg, pitch_deg, roll_deg = angles_deg(estimate.rotations[at])
    pose = replace(
        view.pose,
        lat=round(lat, 8),
        lon=round((lon + 180) % 360 - 180, 8),
        yaw_deg=_rounded(yaw_deg + converging_deg, 3),
        pitch_deg=round(pitch_deg, 3),
        roll_deg=round(roll_deg, 3),
        follows_nose=False,
        altered=None,
        position_sigma_m=_rounded(np.hypot(equations.shared_sigmas[at], sigmas[3:5].max()), 2),
        yaw_sigma_deg=_rounded(np.degrees(yaw_sigma), 2),
        tilt_sigma_deg=_rounded(np.degrees(tilt_sigma), 2),
    )
    lens = replace(_lens(adjusted, at), focal_sigma=_rounded(focal_errors.std() * (1 - downward), 3))
    reach, grid = relief.under(at)
    seam = _SEAM_SHARE * has_seams * np.hypot(tilt_sigma, sigmas[3:5].max() / estimate.heights[at])
    return Measurement(
        pose=pose,
        lens=lens,
        reach=reach,
        columns=grid.shape[1],
        drops=grid.astype("<f2").tobytes(),
        scale_sigma=_rounded(scale_sigma, 3),
        scatter=_rounded(np.hypot(1.5 * misfit, seam), 4),
        overruled=_overruled(adjusted, at, view.pose),
    )


def _lens(adjusted: Adjusted, at: int) -> Lens:
    """The solution's terms straighten a picture, whereas Brown's bend it, so they are fitted anew."""
    estimate, block = adjusted.estimate, adjusted.equations.block
    lens, camera = block.views[at].supposed_lens, block.cameras[at]
    (focal, *bends), (skew, stretch) = estimate.lenses[camera], estimate.shutters[at]
    distortion = lens.distortion
    if not any(distortion):
        seen = np.linspace(0.1, 1, 10) * block.corners[camera]
        growth = 1 + block.bends(np.full(len(seen), at), seen[:, None]) @ bends
        powers = (seen * growth * np.exp(-focal))[:, None] ** [2, 4, 6]
        k1, k2, k3 = np.linalg.lstsq(powers, 1 / growth - 1, rcond=None)[0].round(5).tolist()
        distortion = k1, k2, 0.0, 0.0, k3
    focal_x, focal_y = (np.multiply(lens.focal, np.exp(focal)) / [1, 1 + stretch]).round(5).tolist()
    return replace(
        lens, focal=(focal_x, focal_y), distortion=distortion, skew=_rounded(skew / (1 + stretch), 4)
    )


def _overruled(adjusted: Adjusted, at: int, tagged: Pose) -> tuple[Tag, ...]:
    equations, estimate = adjusted.equations, adjusted.estimate
    block = equations.block
    tilt = np.arccos(min(estimate.rotations[at, 2] @ block.rotations[at, 2], 1))
    sigmas: dict[Tag, float] = {
        "position": np.linalg.norm(estimate.places[at, :2] - block.fixes[at])
        / max(2 * block.fix_sigmas[at], 1),
        "heading": block.has_yaw[at]
        * abs(equations.heading_misses(estimate.rotations)[at])
        / block.yaw_sigmas[at],
        "tilt": block.has_pitch[at] * tilt / (2 * block.tilt_sigmas[at]),
        "height": 2 * abs(estimate.heights[at] - block.heights[at]) / LEVEL_SIGMA_M,
    }
    if tagged.altered == "turned":
        sigmas["heading"] = np.inf
    return tuple(tag for tag, misfit in sigmas.items() if misfit > _OVERRULED_SIGMAS)


def _rounded(value: float, digits: int) -> float:
    return round(float(value), digits)
