"""Follows people from frame to frame, and weighs the evidence for each.

Tracks ride on the ground's measured motion, and on their own pace over it. One that has been out of sight
goes on only with someone who turns up where that pace leads, and who looks the same. In doubt a new track
begins: a person may be told twice, but nobody may be taken for someone who has been told already.

The tracking libraries either need a newer Python than 3.8 (trackers), or have no wheels for the aircraft
(norfair, through filterpy).
"""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Sequence

import numpy as np

from sar_detect.boxes import centres, sizes_px
from sar_detect.detections import Detections
from sar_detect.mission.association import best_pairs
from sar_detect.mission.finds import BRIEFEST_WEIGHT, CONVINCING_S
from sar_detect.search.looks import ALIKE, LOOK_SIZE, UNLIKE, look_distances
from sar_detect.sources.motion import move_points

_FEWEST_FRAMES = 2
_PATIENCE_S = 1.0  # for a track that never convinced
_MEMORY_S, _WALKER_MEMORY_S = (
    60.0,
    4.0,
)  # for one that did: hidden, the person is still there, or on their way
_MOST_FRAMES_AWAY = 2
# How far a box may lie from where its track is expected. A person's size is about 0.8 m.
_REACH_SIZES, _MOST_REACH_SIZES = 0.8, 4.0
_WALK_SIZES_A_SECOND, _STILL_SIZES_A_SECOND = 3.0, 0.5
_SWERVE = 0.5  # of the way that a hidden walker is thought to have gone
_PARALLAX = 0.08  # of the ground's shift: trees and slopes do not move as the plane does
_BLIND_REACH = 0.15  # of the frame's diagonal, where the motion is unknown
_MOST_SIZE_RATIO = 2.5
_RECENT_S = 0.5  # over which a track's pace and usual score are averaged
_LOOKS_S = np.array([[_RECENT_S], [2.5]])  # and its look: the latest is often half of someone, half of a bush
_CLEAR_SHARE = 0.5  # of its usual score; a fainter box may be a limb or a shadow
_RIVAL_SHARE, _NEARER_SIZES = 0.8, 0.3  # a track has a claim to a box that is about as good as its usual one


@dataclass(eq=False)
class Track:
    number: int
    xy: np.ndarray  # where it is expected in the current frame
    size_px: float
    last_seen_s: float  # clearly
    first_seen_s: float
    looks: np.ndarray  # a row for each of `_LOOKS_S`; NaN if unknown
    usual_score: float
    pace_xy: np.ndarray = field(default_factory=lambda: np.zeros(2))  # over the ground, in pixels a second
    evidence: float = 0.0  # the best weighted mean score over a run of frames, a miss counting as zero
    # Its score in each recent frame, and the seconds since the frame before that. The latest is first.
    recent: list[tuple[float, float]] = field(default_factory=list)
    drift_px: float = 0.0  # how far off `xy` may have become since it was last seen
    best_score: float = 0.0
    is_clue: bool = False

    @property
    def is_walking(self) -> bool:
        return math.hypot(*self.pace_xy) > _STILL_SIZES_A_SECOND * self.size_px

    def see(self, xy: np.ndarray, size_px: float, score: float, look: np.ndarray, time_s: float) -> None:
        """A faint box must not lead it away from someone who is hidden."""
        unseen_s, self.best_score = time_s - self.last_seen_s, max(self.best_score, score)
        if score < _CLEAR_SHARE * self.usual_score or unseen_s <= 0:
            return
        share = 1 - math.exp(-unseen_s / _RECENT_S)
        self.pace_xy = self.pace_xy + share * (xy - self.xy) / unseen_s
        looks = self.looks + (1 - np.exp(-unseen_s / _LOOKS_S)) * (look - self.looks)
        self.looks = np.where(np.isnan(looks), look, looks)
        self.usual_score += share * (score - self.usual_score)
        self.xy, self.size_px, self.last_seen_s, self.drift_px = xy, size_px, time_s, 0.0

    def weigh(self, fewest_frames: int = _FEWEST_FRAMES, briefest_weight: float = BRIEFEST_WEIGHT) -> None:
        total = run_s = 0.0
        for count, (score, seconds) in enumerate(self.recent, 1):
            total, run_s = total + score, run_s + seconds
            if total > self.evidence * count:  # or else no weight could make it the best
                weight = briefest_weight + (1 - briefest_weight) * min(run_s / CONVINCING_S, 1)
                self.evidence = max(self.evidence, weight * total / max(count, fewest_frames))
            if run_s >= CONVINCING_S and count >= _FEWEST_FRAMES:
                del self.recent[count:]
                break


class Tracker:
    """A track whose `evidence` reaches `min_evidence` is a person."""

    def __init__(self, min_evidence: float) -> None:
        self.min_evidence = min_evidence
        self.tracks: list[Track] = []
        self.next_number = 1
        self.time_s = 0.0  # of the last update

    def update(
        self,
        detections: Detections,
        motion: np.ndarray | None,
        size_wh: tuple[int, int],
        time_s: float,
        are_clues: Sequence[bool] = (),
        looks: np.ndarray | None = None,
    ) -> list[Track]:
        """The track of each box. `motion` is the ground's homography since the last update, if known.

        Clues and people never share a track. `looks` are those of `measure_looks`, for a colour picture.
        """
        is_clue = np.array(are_clues or [False] * len(detections), bool)
        looks = np.full((len(detections), LOOK_SIZE), np.nan) if looks is None else looks
        self._carry(motion, np.array(size_wh), time_s)
        before_s, self.time_s = self.time_s, time_s
        seconds = time_s - before_s
        if seconds > _PATIENCE_S and motion is None:  # a gap, in which nothing was searched
            seconds = 0.0
        xy, sizes = centres(detections.xyxy), np.maximum(sizes_px(detections.xyxy), 1)
        matches = self._match(xy, sizes, detections.scores, looks, is_clue, before_s)
        for track in set(self.tracks) - set(matches.values()):
            if 0 < track.xy[0] < size_wh[0] and 0 < track.xy[1] < size_wh[1]:
                track.recent.insert(0, (0.0, seconds))
                track.weigh()
            else:  # it will get no more frames, so those that it had must decide
                track.weigh(fewest_frames=1)
        for at, (size_px, score) in enumerate(zip(sizes.tolist(), detections.scores.tolist())):
            if at not in matches:
                own = looks[[at] * len(_LOOKS_S)]
                matches[at] = Track(self.next_number, xy[at], size_px, time_s, time_s, own, score)
                matches[at].is_clue = bool(is_clue[at])
                self.next_number += 1
                self.tracks.append(matches[at])
            track = matches[at]
            if motion is None:  # the step may have been the camera's
                track.xy = xy[at]
            track.see(xy[at], size_px, score, looks[at], time_s)
            track.recent.insert(0, (score, seconds))
            track.weigh()
        return [matches[at] for at in range(len(detections))]

    def conclude(self) -> None:
        """No more frames are coming for now: judge each track on those that it has had."""
        for track in self.tracks:
            track.weigh(fewest_frames=1, briefest_weight=1)

    def _carry(self, motion: np.ndarray | None, size_wh: np.ndarray, time_s: float) -> None:
        if motion is None and time_s - self.time_s > _PATIENCE_S:
            self.tracks = []  # somebody else may now stand on the same pixels
        tracks = [
            t for t in self.tracks if self.time_s - t.last_seen_s <= self._memory_s(t, motion is not None)
        ]
        self.tracks, seconds = [], time_s - self.time_s
        if not tracks:
            return
        before_xy, paces_xy = np.array([t.xy for t in tracks]), np.array([t.pace_xy for t in tracks])
        paces_xy *= np.array([[t.is_walking or t.last_seen_s == self.time_s] for t in tracks])
        ground_xy = before_xy
        if motion is not None:
            ground_xy = move_points(motion, before_xy)
            paces_xy = move_points(motion, before_xy + paces_xy) - ground_xy
        after_xy, shifts_px = ground_xy + paces_xy * seconds, np.hypot(*(ground_xy - before_xy).T).tolist()
        is_near = np.all(np.abs(after_xy / size_wh - 0.5) < 0.5 + _MOST_FRAMES_AWAY, axis=1)
        for track, xy, pace_xy, shift_px, stays in zip(tracks, after_xy, paces_xy, shifts_px, is_near):
            track.xy, track.pace_xy = xy, pace_xy
            # Someone who was at rest when they were hidden is not the one who turns up some steps away.
            is_resting = track.last_seen_s < self.time_s and not pace_xy.any()
            sizes_a_second = _STILL_SIZES_A_SECOND if is_resting else _WALK_SIZES_A_SECOND
            track.drift_px += sizes_a_second * track.size_px * seconds + _PARALLAX * shift_px
            track.drift_px = min(track.drift_px, _MOST_REACH_SIZES * track.size_px)
            if motion is None:
                track.drift_px = _BLIND_REACH * float(np.hypot(*size_wh))
            self.tracks += [track] * bool(stays)

    def _memory_s(self, track: Track, knows_motion: bool) -> float:
        if track.evidence < self.min_evidence or not knows_motion:
            return _PATIENCE_S
        return _WALKER_MEMORY_S if track.is_walking else _MEMORY_S

    def _match(
        self,
        xy: np.ndarray,
        sizes: np.ndarray,
        scores: np.ndarray,
        looks: np.ndarray,
        is_clue: np.ndarray,
        before_s: float,
    ) -> dict[int, Track]:
        """In each matrix, a row is a box and a column is a track."""
        if not (self.tracks and len(xy)):
            return {}

        @lru_cache(maxsize=None)
        def each(name: str) -> np.ndarray:
            return np.array([getattr(track, name) for track in self.tracks])

        scores, usual, seen_s, since_s = (
            scores[:, None],
            each("usual_score"),
            each("last_seen_s"),
            each("first_seen_s"),
        )
        # One good box is a find, and its picture must not give way to somebody else's.
        is_person, hidden_s = each("best_score") >= self.min_evidence, before_s - seen_s
        larger, smaller = (
            np.maximum(sizes[:, None], each("size_px")),
            np.minimum(sizes[:, None], each("size_px")),
        )
        ways_xy = each("pace_xy") * (self.time_s - seen_s)[:, None]
        distances = _off_the_way(xy[:, None] - each("xy"), ways_xy * (hidden_s > _RECENT_S)[:, None])
        unlikeness = look_distances(looks[:, None, None], each("looks")).min(2)  # NaN compares as False
        is_clear = scores >= _CLEAR_SHARE * usual
        is_lost = hidden_s > np.where(np.isnan(unlikeness), _RECENT_S, _PATIENCE_S)
        swerves = _SWERVE * np.hypot(*ways_xy.T)
        reaches = _REACH_SIZES * larger + is_clear * np.where(is_lost, swerves, each("drift_px"))
        allowed = (distances <= reaches) & (larger <= _MOST_SIZE_RATIO * smaller)
        allowed &= (is_clue[:, None] == each("is_clue")) & ~(is_person & (unlikeness > UNLIKE))
        allowed &= ~(is_person & (hidden_s > _RECENT_S) & (unlikeness > ALIKE))
        allowed &= ~(is_lost & each("is_walking")) | (is_clear & (unlikeness <= ALIKE))
        # Two who were in sight at once are two people, so one who vanishes cannot take over the other's box.
        is_rival = allowed & (hidden_s == 0) & (usual >= _RIVAL_SHARE * scores)
        rivals = np.where(is_rival, distances, np.inf).argmin(axis=1)[:, None]
        is_further = distances > np.take_along_axis(distances, rivals, 1) + _NEARER_SIZES * larger
        has_rival = is_rival.any(axis=1, keepdims=True) & (since_s[rivals] <= seen_s)
        allowed &= ~(has_rival & (is_further | (hidden_s > 0)))
        costs = distances / reaches + np.log(larger / smaller) + np.nan_to_num(unlikeness) / ALIKE
        standing = usual * (1 + 3 * np.minimum(seen_s - since_s, CONVINCING_S))
        return {
            box: self.tracks[at]
            for box, at in best_pairs(allowed * scores * standing * np.exp(-costs)).items()
        }


def _off_the_way(offsets_xy: np.ndarray, ways_xy: np.ndarray) -> np.ndarray:
    """The distance from the nearest point of each way, given offsets from its end: a walker may stop."""
    shares = -(offsets_xy * ways_xy).sum(2) / np.maximum((ways_xy**2).sum(1), 1e-9)
    return np.linalg.norm(offsets_xy + shares.clip(0, 1)[..., None] * ways_xy, axis=2)
