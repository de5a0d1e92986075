"""A first estimate of a block, from two linear problems, so that it needs no angles and no height.

Each tie's plane says which way is down for both cameras, how one is turned from the other, and how far it
moved in heights above the ground. The fixes then give north and the scale.
"""

from __future__ import annotations

import cv2
import numpy as np
from scipy import sparse
from scipy.sparse.linalg import spsolve

from sar_detect.registration.block import Block, Estimate
from sar_detect.registration.ties import FROM_OPENCV
from sar_detect.sources.motion import move_points

_FORWARD = np.array([1.0, 0, 0])
_TURN_SIGMA, _DOWN_SIGMA, _TAG_SIGMA = 0.05, 0.2, 0.3  # in radians
_STEP_SIGMA = 0.05  # in heights
_ROUNDS = (np.inf, 10, 5, 3, 2, 2)  # the misfit, in usual ones, at which an equation counts for half
_USUAL_MISFITS = (0.5, 1.5)  # in sigmas
_MOST_MISFIT = 5.0
_CLOSING = 0.02  # in focal lengths
_LEAST_DIP = 0.1
_LEAST_HEIGHT_M = 1.0


def first_estimate(block: Block) -> tuple[Estimate, np.ndarray, np.ndarray]:
    """Also gives two masks of the ties: those that two others confirm, and those of the rest that fit ill."""
    starts = np.searchsorted(block.tie_of, np.arange(len(block.pairs)))
    spots = [block.uv[start : start + tie.on_plane] for start, tie in zip(starts, block.ties.values())]
    homographies = [_homography(uv) for uv in spots]
    is_confirmed = _closes_triangle(block, homographies, spots)
    steps = (_step(block, *each) for each in zip(block.ties, homographies, spots))
    turns, moves, normals = map(np.array, zip(*steps))
    trust = np.sqrt(np.minimum([tie.on_plane / 40 for tie in block.ties.values()], 1))
    levelling = _levelling(_downs(block, turns, moves, normals, trust))

    # As complex numbers, north + i east: each camera's height times its heading, and its place.
    ratios, level_moves = np.transpose(
        [_level_step(levelling[pair], uv) for pair, uv in zip(block.pairs, spots)]
    )
    scales, places, misfits = _scales_and_places(block, ratios, level_moves, trust, is_confirmed)

    heights, yaws = np.maximum(np.abs(scales), _LEAST_HEIGHT_M), np.angle(scales)
    about_down = np.zeros((block.count, 3, 3))
    about_down[:, 0, 0] = about_down[:, 1, 1] = np.cos(yaws)
    about_down[:, 1, 0], about_down[:, 0, 1], about_down[:, 2, 2] = np.sin(yaws), -np.sin(yaws), 1
    estimate = Estimate(
        about_down @ levelling,
        np.column_stack([places.real, places.imag, -heights]),
        heights,
        np.zeros((block.count, 2)),
        np.zeros((len(block.first_views), 4)),
        np.zeros((block.flights.max() + 1, 2)),
        np.zeros(2),
    )
    return estimate, is_confirmed, misfits > _MOST_MISFIT * trust**2  # few spots agree by chance more easily


def _homography(uv: np.ndarray) -> np.ndarray:
    homography = cv2.findHomography(uv[:, 0], uv[:, 1])[0]
    return np.eye(3) if homography is None else homography * np.sign(homography[2] @ [*uv[0, 0], 1])


def _closes_triangle(block: Block, homographies: list[np.ndarray], spots: list[np.ndarray]) -> np.ndarray:
    """The ties by which spots come back to where they began, by way of a third view."""
    leading: list[dict[int, tuple[int, np.ndarray]]] = [{} for _ in range(block.count)]
    for tie, ((a, b), homography) in enumerate(zip(block.ties, homographies)):
        leading[a][b], leading[b][a] = (tie, homography), (tie, np.linalg.inv(homography))
    closes = np.zeros(len(spots), bool)
    for tie, ((a, b), uv) in enumerate(zip(block.ties, spots)):
        for third in () if closes[tie] else leading[a].keys() & leading[b].keys():
            (out, there), (back, on) = leading[a][third], leading[third][b]
            if np.linalg.norm(move_points(on @ there, uv[:, 0]) - uv[:, 1], axis=1).min() < _CLOSING:
                closes[[tie, out, back]] = True
                break
    return closes


def _step(
    block: Block, pair: tuple[int, int], homography: np.ndarray, uv: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The turn from the first camera's frame to the second's; and in the first's, the move and the normal."""
    middle = np.array([*uv[:, 0].mean(axis=0), 1])
    options = []
    decomposed = cv2.decomposeHomographyMat(homography, np.eye(3))[1:]
    for turn, shift, normal in zip(*decomposed):
        if np.isfinite(turn).all() and middle @ normal >= 0:  # the ground is in front of the camera
            turn = FROM_OPENCV @ turn @ FROM_OPENCV.T
            move, down = -turn.T @ FROM_OPENCV @ shift.ravel(), FROM_OPENCV @ normal.ravel()
            # Two answers fit a plane. In the false one, the ground is a wall across the line of flight.
            oddity = _oddity(block, pair[0], down) + _oddity(block, pair[1], turn @ down)
            options.append((oddity, turn, move, down))
    return min(options, key=lambda option: option[0])[1:] if options else (np.eye(3), np.zeros(3), _FORWARD)


def _oddity(block: Block, view: int, down: np.ndarray) -> float:
    """Cameras look down or ahead, with the horizon level and the sky above it."""
    across, below = block.upright[view] @ down
    oddity = 4 * across**2 + 4 * min(below, 0) ** 2 + 1 - down[0]
    return oddity + (1 - down @ block.rotations[view, 2] if block.has_pitch[view] else 0)


def _downs(
    block: Block, turns: np.ndarray, moves: np.ndarray, normals: np.ndarray, trust: np.ndarray
) -> np.ndarray:
    """Which way is down, in each camera's frame."""
    (first, second), count = block.pairs.T, len(turns)
    picks = sparse.identity(3 * block.count, format="csr")
    of_first, of_second = (picks[(3 * views[:, None] + np.arange(3)).ravel()] for views in (first, second))
    turning = sparse.bsr_matrix((turns, np.arange(count), np.arange(count + 1)))
    equations = sparse.vstack([of_second - turning @ of_first, of_first, picks], "csr")
    supposed = np.where(block.has_pitch[:, None], block.rotations[:, 2], _FORWARD)
    wanted = np.concatenate([np.zeros((count, 3)), normals, supposed]).ravel()
    parallax = np.minimum(np.linalg.norm(moves, axis=1) / 0.2, 1)  # a camera that only turns sees no plane
    weights = np.concatenate(
        [trust / _TURN_SIGMA, trust * parallax / _DOWN_SIGMA, np.where(block.has_pitch, 1 / _TAG_SIGMA, 0.1)]
    )
    eased = weights
    for halving in _ROUNDS[1:]:
        downs = _least_squares(equations, wanted, np.repeat(eased, 3)).reshape(-1, 3)
        downs /= np.linalg.norm(downs, axis=1, keepdims=True) + 1e-12
        misfits = np.linalg.norm((equations @ downs.ravel() - wanted).reshape(-1, 3), axis=1) * weights
        eased = weights / np.hypot(1, 2 * misfits / halving)
    return downs


def _levelling(downs: np.ndarray) -> np.ndarray:
    """Rotations that put down in its place, with any heading."""
    north = np.cross(np.eye(3)[np.abs(downs).argmin(axis=1)], downs)
    north /= np.linalg.norm(north, axis=1, keepdims=True)
    return np.stack([north, np.cross(downs, north), downs], axis=1)


def _level_step(levellings: np.ndarray, uv: np.ndarray) -> tuple[complex, complex]:
    """The second camera's height and heading over the first's, and its move in the first's heights."""
    rays = np.einsum("eij,nej->ien", levellings, np.dstack([np.ones(uv.shape[:2]), uv]))
    dips = np.maximum(rays[2], _LEAST_DIP)
    places, weights = (rays[0] + 1j * rays[1]) / dips, dips.prod(axis=0) ** 2  # far ground is placed worst
    middles = places @ weights / weights.sum()
    around = places - middles[:, None]
    sizes = np.abs(around) ** 2 @ weights
    turn = np.angle(around[0] * around[1].conj() @ weights)
    ratio = np.clip(np.sqrt(sizes[0] / sizes[1]), 0.3, 3) * np.exp(1j * turn)
    return ratio, middles[0] - ratio * middles[1]


def _scales_and_places(
    block: Block, ratios: np.ndarray, moves: np.ndarray, trust: np.ndarray, is_confirmed: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    (first, second), count, ties = block.pairs.T, block.count, len(ratios)
    picks = sparse.identity(2 * count, complex, "csr")
    equations = sparse.vstack(
        [
            0.5 * (picks[second] - sparse.diags(ratios) @ picks[first]),
            picks[count + second] - picks[count + first] - sparse.diags(moves) @ picks[first],
            picks[count:],
        ],
        "csr",
    )
    fixes = block.fixes @ [1, 1j]
    wanted = np.concatenate([np.zeros(2 * ties), fixes])
    height_m = np.median(np.abs(fixes[second] - fixes[first])) / max(np.median(np.abs(moves)), 0.01)
    tie_weights = trust / (_STEP_SIGMA * max(height_m, _LEAST_HEIGHT_M))
    fix_weights = 1 / np.hypot(block.fix_sigmas, _STEP_SIGMA * height_m)
    misfits = np.zeros(ties)
    for halving in _ROUNDS:
        eased = tie_weights / (1 + (misfits / halving) ** 2) ** 0.75
        solved = _least_squares(equations, wanted, np.concatenate([eased, eased, fix_weights]))
        sizes = np.maximum((np.abs(solved[first]) + np.abs(solved[second])) / 2, _LEAST_HEIGHT_M)
        misfits = np.hypot(*np.abs(equations @ solved)[: 2 * ties].reshape(2, -1)) / (_STEP_SIGMA * sizes)
        misfits *= ~is_confirmed / np.clip(np.median(misfits), *_USUAL_MISFITS)
    return solved[:count], solved[count:], misfits


def _least_squares(equations: sparse.csr_matrix, wanted: np.ndarray, weights: np.ndarray) -> np.ndarray:
    weighed = sparse.diags(weights**2) @ equations.conj()
    normal = weighed.T @ equations + 1e-9 * sparse.identity(equations.shape[1])
    return spsolve(normal.tocsc(), weighed.T @ wanted)
