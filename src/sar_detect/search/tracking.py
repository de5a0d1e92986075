"""Follows people from frame to frame, and weighs the evidence for each.

Nearly all of a person's movement in the picture is the camera's, so tracks ride on the ground's measured
motion and need no motion model. The tracking libraries either need a newer Python than 3.8 (trackers), or
have no wheels for the aircraft (norfair, through filterpy).
"""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Sequence

import numpy as np

from sar_detect.boxes import centres, sizes_px
from sar_detect.detections import Detections
from sar_detect.mission.association import best_pairs
from sar_detect.mission.finds import BRIEFEST_WEIGHT, CONVINCING_S
from sar_detect.sources.motion import move_points

_FEWEST_FRAMES = 2
_PATIENCE_S = 1.0  # for a track that never convinced
_MEMORY_S = 60.0  # for one that did: hidden or out of the picture, the person is still there
_MOST_FRAMES_AWAY = 2
# How far a box may lie from where its track is expected. A person's size is about 0.8 m.
_REACH_SIZES, _MOST_REACH_SIZES = 0.8, 4.0
_WALK_SIZES_A_SECOND = 3.0
_PARALLAX = 0.08  # of the ground's shift: trees and slopes do not move as the plane does
_BLIND_REACH = 0.15  # of the frame's diagonal, where the motion is unknown
_MOST_SIZE_RATIO = 2.5


@dataclass(eq=False)
class Track:
    number: int
    xy: np.ndarray  # where it is expected in the current frame
    size_px: float
    last_seen_s: float
    evidence: float = 0.0  # the best weighted mean score over a run of frames, a miss counting as zero
    # Its score in each recent frame, and the seconds since the frame before that. The latest is first.
    recent: list[tuple[float, float]] = field(default_factory=list)
    drift_px: float = 0.0  # how far off `xy` may have become since it was last seen
    is_clue: bool = False

    def weigh(self, fewest_frames: int = _FEWEST_FRAMES, briefest_weight: float = BRIEFEST_WEIGHT) -> None:
        total = run_s = 0.0
        for count, (score, seconds) in enumerate(self.recent, 1):
            total, run_s = total + score, run_s + seconds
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
    ) -> list[Track]:
        """The track of each box. `motion` is the ground's homography since the last update, if known.

        Clues and people never share a track.
        """
        is_clue = np.array(are_clues or [False] * len(detections), bool)
        self._carry(motion, np.array(size_wh), time_s)
        before_s, self.time_s = self.time_s, time_s
        seconds = time_s - before_s
        if seconds > _PATIENCE_S and motion is None:  # a gap, in which nothing was searched
            seconds = 0.0
        xy, sizes, scores = centres(detections.xyxy), sizes_px(detections.xyxy), detections.scores
        matches = self._match(xy, np.maximum(sizes, 1), scores, is_clue, before_s)
        for track in set(self.tracks) - set(matches.values()):
            if np.all((track.xy > 0) & (track.xy < size_wh)):
                track.recent.insert(0, (0.0, seconds))
                track.weigh()
            else:  # it will get no more frames, so those that it had must decide
                track.weigh(fewest_frames=1)
        for index, score in enumerate(scores.tolist()):
            if index not in matches:
                matches[index] = Track(self.next_number, xy[index], 0, time_s, is_clue=bool(is_clue[index]))
                self.next_number += 1
                self.tracks.append(matches[index])
            track = matches[index]
            track.xy, track.size_px = xy[index], max(float(sizes[index]), 1)
            track.last_seen_s, track.drift_px = time_s, 0.0
            track.recent.insert(0, (score, seconds))
            track.weigh()
        return [matches[index] for index in range(len(detections))]

    def conclude(self) -> None:
        """No more frames are coming for now: judge each track on those that it has had."""
        for track in self.tracks:
            track.weigh(fewest_frames=1, briefest_weight=1)

    def _carry(self, motion: np.ndarray | None, size_wh: np.ndarray, time_s: float) -> None:
        if motion is None and time_s - self.time_s > _PATIENCE_S:
            self.tracks = []  # somebody else may now stand on the same pixels
        kept = []
        for track in self.tracks:
            is_person = track.evidence >= self.min_evidence
            if self.time_s - track.last_seen_s > (
                _MEMORY_S if is_person and motion is not None else _PATIENCE_S
            ):
                continue
            track.drift_px += _WALK_SIZES_A_SECOND * track.size_px * (time_s - self.time_s)
            if motion is None:
                track.drift_px = _BLIND_REACH * float(np.hypot(*size_wh))
            else:
                moved_xy = move_points(motion, track.xy)
                track.drift_px += _PARALLAX * float(np.hypot(*(moved_xy - track.xy)))
                track.drift_px = min(track.drift_px, _MOST_REACH_SIZES * track.size_px)
                track.xy = moved_xy
            if np.all(np.abs(track.xy / size_wh - 0.5) < 0.5 + _MOST_FRAMES_AWAY):
                kept.append(track)
        self.tracks = kept

    def _match(
        self, xy: np.ndarray, sizes: np.ndarray, scores: np.ndarray, is_clue: np.ndarray, before_s: float
    ) -> dict[int, Track]:
        if not self.tracks:
            return {}
        track_sizes = np.array([track.size_px for track in self.tracks])
        is_person = np.array([track.evidence >= self.min_evidence for track in self.tracks])
        drifts = np.array([track.drift_px for track in self.tracks])
        distances = np.linalg.norm(xy[:, None] - np.array([track.xy for track in self.tracks]), axis=2)
        larger, smaller = np.maximum(sizes[:, None], track_sizes), np.minimum(sizes[:, None], track_sizes)
        # Faint clutter must not lead a hidden person's track away.
        may_drift = ~is_person | (scores[:, None] >= self.min_evidence / 2)
        # Whoever turns up some way from a lost track may be somebody else, and gets a track of their own.
        may_drift &= np.array([before_s - track.last_seen_s <= _PATIENCE_S for track in self.tracks])
        allowed = (distances <= _REACH_SIZES * larger + drifts * may_drift) & (
            larger <= _MOST_SIZE_RATIO * smaller
        )
        allowed &= is_clue[:, None] == [track.is_clue for track in self.tracks]
        costs = distances / larger + np.log(larger / smaller) - scores[:, None] - 0.5 * is_person
        return {box: self.tracks[at] for box, at in best_pairs(allowed * np.exp(-costs)).items()}
