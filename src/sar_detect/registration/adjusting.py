"""Bundle adjustment: Gauss-Newton steps on a block's equations, with the points eliminated.

`scipy.optimize.least_squares` cannot eliminate them, and its iterative solver crawls on such a problem.
"""

from __future__ import annotations

from typing import NamedTuple, Sequence

import cv2
import numpy as np
from scipy import linalg, sparse

from sar_detect.registration.block import Block, Estimate, turned
from sar_detect.registration.equations import PER_CAMERA, PER_VIEW, Equations, Rows

_HALVINGS = (40, 20, 10, 5, 3)  # step by step: the misfit, in sigmas, at which a sight counts for half
_MOST_STEPS = 20
_SETTLED = 0.002  # in radians, or in heights
_MOST_STEP = 0.3
_FARTHEST = 200  # in heights
_USUAL_MISFIT, _MOST_MISFIT, _MOST_NOISE = 0.5, 3.0, 4.0
_SUSPECT_WEIGHT = 0.03
_MOST_OFF = 0.35  # of a true tie's sights
_DRAWS = 48
MOST_DEPTH = 1.8  # of a view's ground, in heights above its plane
_STEEP = 0.5


class Adjusted(NamedTuple):
    equations: Equations
    estimate: Estimate
    is_false: np.ndarray  # for each tie
    misfits: np.ndarray  # for each view, the usual one of its sights, in sigmas
    # Errors drawn from the solution's covariance: (N, 9, D) for the views, (cameras, 4, D) for the lenses,
    # and (N, D) for the log of the depth of each view's ground.
    view_errors: np.ndarray
    lens_errors: np.ndarray
    depth_errors: np.ndarray


def adjust(block: Block, at: Estimate, is_suspect: np.ndarray) -> Adjusted:
    """Improves `at` in place. Suspect ties count only once they fit. May raise LinAlgError."""
    equations = Equations(block)
    points = equations.points
    rays = turned(at.rotations[points.anchors], at.rays(block, points.anchors, points.uv))
    points.nearness = np.maximum(rays[:, 2], 0.05) / at.heights[points.anchors]
    above = np.nan_to_num(block.altitudes) + at.places[:, 2]
    at.flights[:, 0] = np.bincount(block.flights, above) / np.bincount(block.flights)
    equations.check_altitudes(at)
    point_of_row = np.concatenate([np.repeat(points.point, 2), np.arange(len(points.anchors))])
    for step in range(_MOST_STEPS):
        if step <= len(_HALVINGS):
            equations.reckon_noise(at)
        sights, by_nearness = equations.sights(at)
        misfits = np.hypot(*sights.misfits.reshape(-1, 2).T)
        # A shaken camera fits no model closely. Trusting its ties too far would bend the block.
        noise = np.clip(np.median(misfits) / _USUAL_MISFIT, 1, _MOST_NOISE)
        weights = np.repeat(1 / np.hypot(noise, misfits / _HALVINGS[min(step, len(_HALVINGS) - 1)]), 2)
        weights[np.repeat(is_suspect[points.tie] & (misfits > _MOST_MISFIT * noise), 2)] *= _SUSPECT_WEIGHT
        ground, ground_by_nearness = equations.ground(at)
        every = [sights.weighed(weights), ground, *equations.priors(at)]
        jacobian, wrong = _matrix(every, equations.count), np.concatenate([rows.misfits for rows in every])
        slopes = np.concatenate([by_nearness * weights, ground_by_nearness])
        by_points = sparse.csr_matrix(
            (slopes, (point_of_row, np.arange(len(slopes)))), (len(points.anchors), len(wrong))
        )
        # The Schur complement. Each point has one unknown, so their own matrix is a diagonal.
        stiffness = np.bincount(point_of_row, slopes**2) + 1e-12
        coupling = by_points @ jacobian
        following = sparse.diags(1 / stiffness) @ coupling
        normal = (jacobian.T @ jacobian).toarray()
        normal -= (coupling.T @ following).toarray()
        normal[np.diag_indices_from(normal)] += 1e-9 * normal.diagonal() + 1e-8
        own = by_points @ wrong / stiffness
        factor = linalg.cholesky(normal, overwrite_a=True, check_finite=False)
        change = linalg.cho_solve((factor, False), coupling.T @ own - jacobian.T @ wrong, check_finite=False)
        if not np.isfinite(change).all():
            raise np.linalg.LinAlgError
        size = _apply(equations, at, change, -own - following @ change)
        if size < _SETTLED and step >= len(_HALVINGS) - 1:
            break

    draws = np.random.default_rng(0).standard_normal((equations.count, _DRAWS))
    errors = linalg.solve_triangular(factor, draws, check_finite=False)
    # By near points above all: the far ones' depths are hardly known, and hardly matter.
    sums = sparse.csr_matrix((points.nearness, (points.anchors, np.arange(len(points.anchors)))))
    # Rows of crops or tiles can match one step out. That fits the cameras, but as ground far from the rest.
    rays = turned(at.rotations[points.anchors], at.rays(block, points.anchors, points.uv))
    dips = rays @ [*-at.slope, 1]
    depths = dips / (points.nearness * at.heights[points.anchors])
    is_off_ground = (dips > _STEEP) & ((depths > MOST_DEPTH) | (depths < 1 / MOST_DEPTH**2))
    is_off = (misfits > _MOST_MISFIT * noise) | is_off_ground[points.point]
    squares = np.bincount(points.seen_from, np.minimum(misfits, _MOST_MISFIT * noise) ** 2)
    return Adjusted(
        equations,
        at,
        np.bincount(points.tie, is_off & points.is_on_plane)
        > _MOST_OFF * np.bincount(points.tie, points.is_on_plane),
        np.sqrt(squares / np.bincount(points.seen_from)),
        errors[: equations.lens_start].reshape(block.count, PER_VIEW, -1),
        errors[equations.lens_start : equations.flight_start].reshape(-1, PER_CAMERA, _DRAWS),
        (sums @ following) @ errors / (sums @ points.nearness)[:, None],
    )


def _matrix(every: Sequence[Rows], columns: int) -> sparse.csr_matrix:
    widths = np.concatenate([np.full(len(rows.columns), rows.columns.shape[1]) for rows in every])
    slopes = np.concatenate([rows.slopes.ravel() for rows in every])
    indices = np.concatenate([rows.columns.ravel() for rows in every])
    return sparse.csr_matrix((slopes, indices, np.append(0, np.cumsum(widths))), (len(widths), columns))


def _apply(equations: Equations, at: Estimate, change: np.ndarray, nearness: np.ndarray) -> float:
    """Takes a step, or as much of it as stays nearly linear. Returns the usual size of the whole."""
    views, points = change[: equations.lens_start].reshape(-1, PER_VIEW), equations.points
    lenses = change[equations.lens_start : equations.flight_start].reshape(-1, PER_CAMERA)
    sizes = np.maximum(np.abs(views[:, :3]).max(axis=1), np.abs(views[:, [3, 4, 6]]).max(axis=1) / at.heights)
    size = max(float(np.percentile(sizes, 90)), np.abs(lenses).max() / 2)
    share = min(_MOST_STEP / (size + 1e-12), 1)
    views = views * np.minimum(share, 2 * _MOST_STEP / (sizes + 1e-12))[:, None]
    at.rotations = np.array([cv2.Rodrigues(turn)[0] for turn in views[:, :3]]) @ at.rotations
    at.places += views[:, 3:6]
    at.heights = np.maximum(at.heights + views[:, 6], 0.5)
    at.shutters += views[:, 7:]
    at.lenses += share * lenses
    at.flights += share * change[equations.flight_start : equations.slope_start].reshape(-1, 2)
    at.slope += share * change[equations.slope_start :]
    points.nearness = np.maximum(
        points.nearness + share * nearness, 1 / _FARTHEST / at.heights[points.anchors]
    )
    return size
