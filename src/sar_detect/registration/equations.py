"""What a block's estimate must satisfy: the ties, and the tags as priors that the ties can overrule.

The unknowns are nine for each view (a small turn, its place, its height, its shutter), four for each camera,
two for each flight and two for the ground's slope, in that order. Each point of ground adds its nearness: one
over its depth in the view that anchors it.
"""

from __future__ import annotations

from typing import Iterator, NamedTuple

import numpy as np

from sar_detect.geo.ground import LEAST_HEIGHT_M, LEVEL_SIGMA_M
from sar_detect.registration.block import Block, Estimate, turned

PER_VIEW, PER_CAMERA = 9, 4
SPOT_SIGMA = 0.002  # in picture widths
_SPOTS_A_TIE = 10  # each way
_RELIEF_SIGMA = 0.1  # of the ground about its plane, in shares of its distance
_SLOPE_SIGMA = 0.15
_BEND_SIGMAS, _CALIBRATED_BEND_SIGMAS = (0.03, 0.01, 0.005), (1e-5, 1e-5, 1e-5)
_SHUTTER_SIGMAS = (0.002, 0.03)  # the least, and the first
_UNTAGGED_TILT_SIGMA = np.radians(7)
_LOOKS_DOWN = np.cos(np.radians(20))
_LAG_SIGMA_S, _PROMPT_LAG_SIGMA_S = 0.7, 0.15
_UNTAGGED_CLIMB_SIGMA_M = 5.0
# Errors of one flight's tags are mostly shared, so however many there are, they count as about so many.
_FIXES_WORTH, _ANGLES_WORTH = 16, 2
_SHARED_NOISE, _FIX_BY_ALTITUDE = 0.6, 0.3
_OVERRULED_SIGMAS = 2.5


class Rows(NamedTuple):
    """Equations, each divided by its sigma."""

    misfits: np.ndarray  # (R,)
    columns: np.ndarray  # (R, K): the unknowns that each depends on
    slopes: np.ndarray  # (R, K)

    def weighed(self, weights: np.ndarray) -> Rows:
        return Rows(self.misfits * weights, self.columns, self.slopes * weights[:, None])


class Points:
    """A few spots of each tie. One that several ties share is one point, which carries the scale across."""

    def __init__(self, block: Block) -> None:
        spots, ends = np.divmod(np.arange(2 * len(block.tie_of)), 2)
        names = (block.spots.reshape(-1, 2) * 4096).astype(np.int64) @ [4099, 1]
        # Choosing by a hash of the place makes different ties choose the same spots.
        sides = 2 * block.tie_of[spots] + ends
        order = np.argsort(sides << 32 | names * 2654435761 % 2**32)
        chosen = order[np.arange(len(order)) - np.searchsorted(sides[order], sides[order]) < _SPOTS_A_TIE]
        spots, ends = spots[chosen], ends[chosen]
        # For each sight of a point from another view than its anchor:
        self.tie = block.tie_of[spots]
        self.seen_from, self.seen_uv = block.pairs[self.tie, 1 - ends], block.uv[spots, 1 - ends]
        on_plane = np.array([tie.on_plane for tie in block.ties.values()])
        self.is_on_plane = spots - np.searchsorted(block.tie_of, self.tie) < on_plane[self.tie]
        anchors = block.pairs[self.tie, ends]
        _, firsts, self.point = np.unique(
            anchors << 32 | names[chosen], return_index=True, return_inverse=True
        )
        # For each point:
        self.anchors, self.uv = anchors[firsts], block.uv[spots, ends][firsts]
        self.nearness = np.zeros(len(firsts))


class Equations:
    def __init__(self, block: Block) -> None:
        self.block, self.points = block, Points(block)
        self.lens_start = PER_VIEW * block.count
        self.flight_start = self.lens_start + PER_CAMERA * len(block.first_views)
        self.slope_start = self.flight_start + 2 * (block.flights.max() + 1)
        self.count = self.slope_start + 2
        self._starts = PER_VIEW * np.arange(block.count)[:, None]
        self._lens_columns = self.lens_start + PER_CAMERA * block.cameras[:, None] + np.arange(PER_CAMERA)
        self._focals = np.array([view.supposed_lens.focal[0] for view in block.views])
        self.fix_sigmas = block.fix_sigmas * np.where(
            block.has_pitch | block.is_prompt, 0.5, 1
        )  # from one fix to the next
        self._shutter_sigma = _SHUTTER_SIGMAS[1]
        self.least_fix_sigmas, self.shared_sigmas = self.fix_sigmas, block.fix_sigmas
        self._altitude_sigmas, self._may_tilt = block.altitude_sigmas, True

    def sights(self, at: Estimate) -> tuple[Rows, np.ndarray]:
        """Two rows for each sight of a point, and their slopes by the point's nearness."""
        block, points = self.block, self.points
        first, second, nearness = (
            points.anchors[points.point],
            points.seen_from,
            points.nearness[points.point],
        )
        uv, seen_uv = points.uv[points.point], points.seen_uv
        in_first = at.rays(block, first, uv)
        seen_uv = seen_uv + at.shutters[second] * seen_uv[:, 1:]
        turns, back = at.rotations[first], at.rotations[second].transpose(0, 2, 1)
        ray, baseline = turned(turns, in_first), at.places[first] - at.places[second]
        towards = ray + nearness[:, None] * baseline
        in_second = turned(back, towards)
        ahead = np.maximum(in_second[:, :1], 0.1)
        expected = in_second[:, 1:] / ahead
        focal, bends = np.split(at.lenses[block.cameras[second]], [1], axis=1)
        bending = block.bends(second, seen_uv)
        bent = seen_uv[:, :, None] * bending[:, None]
        by_towards = (back[:, 1:] - expected[:, :, None] * back[:, :1]) * (np.exp(focal) / ahead)[:, :, None]
        by_uv = by_towards @ turns[:, :, 1:]
        unzoomed = uv * np.exp(-at.lenses[block.cameras[first], :1])
        # Misfits count in the picture as taken. Otherwise a lens that shrank it would seem to fit better.
        swelling = (block.bends(second, seen_uv * 1.001**0.5) * 1.001 - bending) / 0.001
        enlarged = (1 + (swelling * bends).sum(axis=1, keepdims=True)) * (1 + at.shutters[second] * [0, 1])
        misfits = expected * np.exp(focal) - seen_uv - turned(bent, bends)
        slopes = [
            np.cross(ray[:, None], by_towards),
            by_towards * nearness[:, None, None],
            np.cross(by_towards, towards[:, None]),
            by_towards * -nearness[:, None, None],
            by_uv @ np.dstack([-in_first[:, 1:], unzoomed[:, :, None] * block.bends(first, uv)[:, None]]),
            np.dstack([expected * np.exp(focal), -bent - misfits[:, :, None] * swelling[:, None]]),
            by_uv * unzoomed[:, 1, None, None],
            -np.eye(2) * (points.seen_uv[:, 1:] + misfits * [0, 1])[:, None],
        ]
        columns = [self._starts[views] + np.arange(6) for views in (first, second)]
        columns += [self._lens_columns[first], self._lens_columns[second]]
        columns += [self._starts[views] + [7, 8] for views in (first, second)]
        rows = Rows(
            misfits.ravel(),
            np.repeat(np.hstack(columns), 2, axis=0),
            np.concatenate(slopes, axis=2).reshape(2 * len(first), -1),
        )
        weights = (self._focals[second, None] / SPOT_SIGMA / enlarged).ravel()
        return rows.weighed(weights), turned(by_towards, baseline).ravel() * weights

    def ground(self, at: Estimate) -> tuple[Rows, np.ndarray]:
        """Each point lies near its view's plane. That also holds the points that have no parallax."""
        points, views = self.points, self.points.anchors
        ray = turned(at.rotations[views], at.rays(self.block, views, points.uv))
        normal = np.array([*-at.slope, 1])
        rows = Rows(
            points.nearness * at.heights[views] - ray @ normal,
            np.hstack(
                [self._starts[views] + [0, 1, 2, 6], np.tile(self.slope_start + np.arange(2), (len(ray), 1))]
            ),
            np.column_stack([np.cross(normal, ray), points.nearness, ray[:, :2]]),
        )
        shares = np.sqrt(np.minimum(6 / np.bincount(views)[views], 1))
        weights = shares / np.hypot(1, rows.misfits / _RELIEF_SIGMA) / _RELIEF_SIGMA
        return rows.weighed(weights), at.heights[views] * weights

    def fix_misses(self, at: Estimate) -> np.ndarray:
        block = self.block
        return at.places[:, :2] - block.fixes - at.flights[block.flights, 1:] * block.velocities

    def check_altitudes(self, level: Estimate) -> None:
        """Given the estimate for level ground. Altitudes that would tilt it far may be those of a hillside.

        But if that tilt would also turn the cameras from how cameras are held, they are a receiver's drift.
        """
        block, misses = self.block, self._altitude_misses(level)
        around = level.places[:, :2] - level.places[:, :2].mean(axis=0)
        damping = block.count * (_UNTAGGED_CLIMB_SIGMA_M / _SLOPE_SIGMA / 4) ** 2 * np.eye(2)
        tilt = np.linalg.solve(around.T @ around + damping, around.T @ misses)
        before, after = (
            sum(
                (((pointing @ [*each, 1]) * weights) ** 2).sum()
                for pointing, weights in self._level_lines(level)
            )
            for each in (np.zeros(2), tilt)
        )
        self._may_tilt = bool(
            np.hypot(*tilt) < _SLOPE_SIGMA or after < before or np.isfinite(block.heights).any()
        )

    def reckon_noise(self, at: Estimate) -> None:
        """Receivers differ, and some drift by 100 m of altitude. The ties show how good this one is."""
        block = self.block
        usual_m = np.median(np.linalg.norm(self.fix_misses(at), axis=1)) / 1.18
        self.fix_sigmas = np.maximum(self.least_fix_sigmas, usual_m)
        misses = self._altitude_misses(at)
        # What a tilt of the whole block would put right is not the altitudes' fault.
        causes = np.hstack(
            [at.places[:, :2] * self._may_tilt, np.eye(block.flights.max() + 1)[block.flights]]
        )
        left = misses - causes @ np.linalg.lstsq(causes, misses, rcond=None)[0]
        least = np.where(np.isnan(block.altitudes), _UNTAGGED_CLIMB_SIGMA_M, block.altitude_sigmas)
        noise_m = np.percentile(np.abs(left), 80)
        # A receiver that disagrees with the ties may be as far off for the whole flight.
        by_altitude = np.where(
            np.isfinite(block.altitudes) & np.isnan(block.heights), _FIX_BY_ALTITUDE * noise_m, 0
        )
        self.shared_sigmas = np.maximum(block.fix_sigmas, np.maximum(_SHARED_NOISE * usual_m, by_altitude))
        self._altitude_sigmas = np.maximum(least, noise_m * np.maximum(noise_m / least / 2, 1) ** 2)
        if at.shutters.any():
            self._shutter_sigma = np.clip(1.5 * np.median(np.abs(at.shutters)), *_SHUTTER_SIGMAS)

    def priors(self, at: Estimate) -> Iterator[Rows]:
        block, starts = self.block, self._starts
        ones, flights = np.ones((block.count, 1)), self.flight_start + 2 * block.flights[:, None]
        share = min(_FIXES_WORTH / block.count, 1) ** 0.5
        misses = self.fix_misses(at)
        weights = share / self.fix_sigmas / np.hypot(1, np.linalg.norm(misses, axis=1) / self.fix_sigmas / 3)
        for axis in 0, 1:
            slopes = np.column_stack([ones, -block.velocities[:, axis]])
            yield Rows(misses[:, axis], np.hstack([starts + 3 + axis, flights + 1]), slopes).weighed(weights)
        altitudes = Rows(self._altitude_misses(at), np.hstack([starts + 5, flights]), ones * [-1, 1])
        yield altitudes.weighed(share / self._altitude_sigmas)

        is_given = block.heights >= LEAST_HEIGHT_M
        heights = Rows(np.where(is_given, at.heights - block.heights, 0), starts + 6, ones)
        yield _yielding(heights, is_given / LEVEL_SIGMA_M, 1)
        yield from self._angles(at)
        for term in 0, 1:
            yield Rows(at.shutters[:, term], starts + 7 + term, ones).weighed(
                ones[:, 0] / self._shutter_sigma
            )

        lenses = [view.supposed_lens for view in block.first_views]
        lens_sigmas = [
            (lens.focal_sigma, *(_CALIBRATED_BEND_SIGMAS if any(lens.distortion) else _BEND_SIGMAS))
            for lens in lenses
        ]
        is_prompt = np.bincount(block.flights, block.is_prompt) > 0
        flight_sigmas = [(1e4, _PROMPT_LAG_SIGMA_S if each else _LAG_SIGMA_S) for each in is_prompt]
        sigmas = np.concatenate([np.ravel(lens_sigmas), np.ravel(flight_sigmas), [_SLOPE_SIGMA] * 2])
        shared = np.concatenate([at.lenses.ravel(), at.flights.ravel(), at.slope])
        columns = np.arange(self.lens_start, self.count)[:, None]
        yield Rows(shared, columns, np.ones(columns.shape)).weighed(1 / sigmas)
        yield Rows(np.zeros(1), np.array([[5]]), np.ones((1, 1)))  # only differences of altitude are known

    def heading_misses(self, rotations: np.ndarray) -> np.ndarray:
        """By the picture's right, which stays level whatever the pitch."""
        measured, tagged = (each[:, :2, 1] @ [1, 1j] for each in (rotations, self.block.rotations))
        return np.angle(measured * tagged.conj())

    def _angles(self, at: Estimate) -> Iterator[Rows]:
        block, turns = self.block, self._starts + np.arange(3)
        level = np.hypot(*block.rotations[:, :2, 1].T)
        headings = Rows(self.heading_misses(at.rotations), turns[:, 2:], np.ones((block.count, 1)))
        yield _yielding(headings, block.has_yaw * level / block.yaw_sigmas, _ANGLES_WORTH)
        for pointing, weights in self._level_lines(at):
            yield _yielding(
                Rows(pointing[:, 2], turns, np.cross(pointing, [0, 0, 1])), weights, _ANGLES_WORTH
            )

    def _level_lines(self, at: Estimate) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """For each view, two directions that ought to be level, each with its weight."""
        block = self.block
        # Without a pitch, the horizon is still about level, and a camera that looks nearly down is meant to.
        looks_down = np.median(at.rotations[:, 2, 0]) > _LOOKS_DOWN
        for axis, is_usual in enumerate((True, looks_down)):
            pointer = np.where(block.has_pitch[:, None], block.rotations[:, axis], block.upright[:, axis])
            weights = np.where(block.has_pitch, 1 / block.tilt_sigmas, is_usual / _UNTAGGED_TILT_SIGMA)
            yield turned(at.rotations, pointer), weights

    def _altitude_misses(self, at: Estimate) -> np.ndarray:
        """An aircraft that gives no altitude is supposed to fly level."""
        block = self.block
        return at.flights[block.flights, 0] - at.places[:, 2] - np.nan_to_num(block.altitudes)


def _yielding(rows: Rows, weights: np.ndarray, worth: float) -> Rows:
    """Priors that count as `worth` in all, and that let go once the pictures are far from them."""
    share = min(worth / max(int(np.count_nonzero(weights)), 1), 1) ** 0.5
    return rows.weighed(share * weights / (1 + (rows.misfits * weights / _OVERRULED_SIGMAS) ** 2))
