"""What the costly models said of the things in the last few frames of a live video.

The scout and the first expert search every frame afresh. But a thing that still looks as it did would get
the same answer from the other experts and the judge, so such things take turns at being asked about.

A doubtful answer could hide somebody. So it holds only for its own spot of ground, and only while little
ground has gone by: a slow search has few looks at each person, and needs every one.

In a crowd, the sieve rests while it stops little, and what the frame's edge cuts waits until it is whole.
"""

from __future__ import annotations

import threading
from dataclasses import dataclass

import cv2
import numpy as np

from sar_detect.boxes import centres, intersections, sizes_px
from sar_detect.detections import Detections
from sar_detect.runtime.fusion import best_matches
from sar_detect.runtime.judging import SAME_THING_IOU, Judgement
from sar_detect.runtime.presets import Preset
from sar_detect.runtime.scoring import cut_windows, logit
from sar_detect.runtime.sifting import Sifting

_TURNS = 2  # in each frame, newcomers' included. With no more things in view, nothing is ever recalled
_DOUBTFUL_HASTE = 3  # their turns come this much sooner than those of sure people
_CROWD = 8  # things in view
_MOST_FRAMES, _MOST_UNSEEN_FRAMES = 30, 15
_PATCH_PX, _PATCH_PEOPLE, _FINER = 6, 1.3, 4
_MOST_CHANGE = 0.65  # of a patch, as a share of its contrast
_MOST_SIZE_RATIO = 1.5
_MOST_RISE_LOGIT = 1.5  # in the first expert's score: someone may be coming out from cover
_MOST_SHIFT = 0.1  # of the frame's longer side: from frame to frame, and while a doubtful answer holds
_FEWEST_WITNESSES, _WITNESS_SHARE = 3, 0.5  # of the things in view, which must agree on the ground's shift
_EDGE_PX, _PASSING_SIZES = 2, 0.15  # a thing that the edge cuts, and its least step in or out in a frame
_APPROVING_LOGIT = 0.0  # from which the judge takes nothing from a score
_SIEVE_RESTS, _WORTH_SIFTING, _MANY_CANDIDATES = 4, 0.2, 24


@dataclass(eq=False)
class _Thing:
    patch: np.ndarray
    ground_xy: np.ndarray  # its place in the frame, less the ground's shift
    size_px: float
    first_logit: float
    score: float  # the experts', fused
    opinion: tuple[float, np.ndarray] | None  # the judge's logit and embedding
    is_sure: bool  # twice running
    asked: int  # the frame in which it last had its turn
    seen: int
    asked_shift_xy: np.ndarray  # the ground's, when it had its turn
    approved: int | None  # the frame in which the judge had no doubt of it, for the second time running


class Recall:
    """Give one to each search of a live video's frames. Several may be under way."""

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.things: list[_Thing] = []
        self.frame = 0
        self.shift_xy = np.zeros(2)  # of the ground since the start, as the things on it show
        self.is_busy = False  # the last frame had things that waited for their turn
        self._sieve_rests, self._candidates = 0, 0

    def sift(self, sifting: Sifting, candidates: Detections) -> Detections:
        """A sieve that stops few of many candidates costs more than it saves, and rests for a few frames."""
        with self.lock:
            self._sieve_rests -= 1
            sifting.passes_all = self._sieve_rests >= 0 and len(candidates) < 2 * self._candidates
        kept = sifting.sift(candidates)
        stopped_few = len(kept) >= max(_MANY_CANDIDATES, (1 - _WORTH_SIFTING) * len(candidates))
        if stopped_few and sifting.input_pixels:
            with self.lock:
                self._sieve_rests, self._candidates = _SIEVE_RESTS, len(candidates)
        return kept


class Recalling:
    """One frame's use of a `Recall`. `plausible` are the first expert's boxes."""

    def __init__(
        self, recall: Recall, rgb: np.ndarray, plausible: Detections, judgement: Judgement | None
    ) -> None:
        self._recall, self._plausible, self._judgement = recall, plausible, judgement
        self._patches = _patches(rgb, plausible.xyxy)
        self._reach_px = _MOST_SHIFT * max(rgb.shape)
        with recall.lock:
            self._frame = recall.frame = recall.frame + 1
            recall.things = [each for each in recall.things if self._frame - each.seen <= _MOST_UNSEEN_FRAMES]
            self._shift_xy = recall.shift_xy
            self._known, has_answer = self._recognise(recall.things)
            self._is_passing = self._passing(rgb.shape[1::-1], self._shift_xy - recall.shift_xy, has_answer)
            recall.shift_xy = self._shift_xy
            self._recalled = self._take_turns()
            recall.is_busy = bool(self._recalled)
        self._is_recalled = np.isin(np.arange(len(plausible)), list(self._recalled))
        # The judge can only lower a score, so to keep its approval for longer hides nobody.
        self._approved = {
            at: thing
            for at, thing in self._known.items()
            if self._recalled and thing.approved and self._frame - thing.approved <= _MOST_FRAMES
        }
        if judgement:
            told = {**self._recalled, **self._approved}
            judgement.tell([(plausible.xyxy[at], *t.opinion) for at, t in told.items() if t.opinion])

    def without_passing(self, found: Detections) -> Detections:
        return found[best_matches(found.xyxy, self._plausible.xyxy[self._is_passing], SAME_THING_IOU) < 0]

    def without_recalled(self, found: Detections) -> Detections:
        return found[best_matches(found.xyxy, self._plausible.xyxy[self._is_recalled], SAME_THING_IOU) < 0]

    def restored(self, fused: Detections) -> Detections:
        """With the experts' earlier scores for the things that they were spared."""
        fused = self.without_passing(fused)
        scores, places = fused.scores.copy(), best_matches(self._plausible.xyxy, fused.xyxy, SAME_THING_IOU)
        for at, thing in self._recalled.items():
            if places[at] >= 0:
                scores[places[at]] = thing.score
        return Detections(fused.xyxy, scores)

    def remember(self, fused: Detections, judged: Detections, preset: Preset) -> None:
        """`judged` has the boxes of `fused`, in the same order."""
        xyxy = self._plausible.xyxy
        places, xy, sizes = best_matches(xyxy, fused.xyxy, SAME_THING_IOU), centres(xyxy), sizes_px(xyxy)
        # Whoever only the later experts see, in a neighbour's window, would be lost with that window.
        others = np.setdiff1d(np.flatnonzero(judged.scores >= preset.min_score), places)
        apart = np.abs(xy[:, None] - centres(fused.xyxy[others])).max(2)
        is_kept = (places >= 0) & ~(apart < preset.second_window / 2 * sizes[:, None]).any(1)
        opinions = self._judgement.answers(xyxy) if self._judgement else [None] * len(xyxy)
        logits, new = logit(self._plausible.scores), []
        for at in np.flatnonzero(is_kept & ~self._is_recalled).tolist():
            is_sure = (
                at in self._known
                and min(judged.scores[places[at]], self._known[at].score) > preset.sure_score
            )
            said = float(logits[at]), float(fused.scores[places[at]]), opinions[at], bool(is_sure)
            when = self._frame, self._frame, self._shift_xy, self._approval(at, opinions[at])
            new.append(_Thing(self._patches[at], xy[at] - self._shift_xy, sizes[at], *said, *when))
        for at, thing in self._recalled.items():
            thing.opinion = opinions[at]
        outdated = {thing for at, thing in self._known.items() if at not in self._recalled}
        with self._recall.lock:
            self._recall.things = [thing for thing in self._recall.things if thing not in outdated] + new

    def _approval(self, at: int, opinion: tuple[float, np.ndarray] | None) -> int | None:
        if at in self._approved:
            return self._approved[at].approved
        opinions = opinion, self._known[at].opinion if at in self._known else None
        return self._frame if all(each and each[0] >= _APPROVING_LOGIT for each in opinions) else None

    def _recognise(self, things: list[_Thing]) -> tuple[dict[int, _Thing], np.ndarray]:
        """By their pixels, and then by their places, once the likest pairs have shown the ground's shift.

        Also gives the mask of the boxes on the spot of a thing, whatever their pixels.
        """
        nothing: tuple[dict[int, _Thing], np.ndarray] = {}, np.zeros(len(self._plausible), bool)
        if not (things and len(self._plausible)):
            return nothing
        xy, sizes = centres(self._plausible.xyxy), sizes_px(self._plausible.xyxy)
        before = np.array([thing.patch for thing in things])
        ranked, order = cv2.batchDistance(
            self._patches, before, cv2.CV_32F, normType=cv2.NORM_L2, K=len(things)
        )
        changes = np.take_along_axis(ranked, order.argsort(1), 1)
        ratios = sizes[:, None] / [thing.size_px for thing in things]
        steps = (xy - self._shift_xy)[:, None] - [thing.ground_xy for thing in things]
        is_sure = np.array([thing.is_sure for thing in things])
        may_be = (np.maximum(ratios, 1 / ratios) < _MOST_SIZE_RATIO) & (np.abs(steps).max(2) < self._reach_px)
        rises = logit(self._plausible.scores)[:, None] - [thing.first_logit for thing in things]
        may_be &= (rises < _MOST_RISE_LOGIT) | is_sure
        if len(xy) < _CROWD:  # a second box on someone, round their shadow, must not keep a lucky score
            is_after = np.tril(intersections(self._plausible.xyxy, self._plausible.xyxy), -1) > 0
            may_be &= ~is_after.any(1, keepdims=True)
        contrasts = np.linalg.norm(self._patches - self._patches.mean(1, keepdims=True), axis=1)
        is_alike = may_be & (changes <= _MOST_CHANGE * contrasts[:, None])
        if not (pairs := _pair_off(changes, is_alike)):
            return nothing
        step = np.median([steps[pair] for pair in pairs.items()], axis=0)
        is_in_place = may_be & (np.abs(steps - step).max(2) < sizes[:, None])
        # A chance likeness gives a shift too, by which a person on new ground would get some stone's answer.
        if (is_in_place & is_alike).any(1).sum() >= max(_FEWEST_WITNESSES, _WITNESS_SHARE * len(xy)):
            self._shift_xy = self._shift_xy + step
        else:
            is_in_place[:] = False
        pairs = _pair_off(changes, is_alike & (is_in_place | is_sure))
        known = {at: things[index] for at, index in pairs.items()}
        for at, thing in known.items():
            thing.seen, thing.ground_xy = self._frame, xy[at] - self._shift_xy
        return known, is_in_place.any(1)

    def _passing(self, size_wh: tuple[int, ...], step_xy: np.ndarray, has_answer: np.ndarray) -> np.ndarray:
        """In a crowd, the mask of what the edge cuts that will be whole in a moment, or was just now."""
        xyxy = self._plausible.xyxy
        is_cut = np.hstack([xyxy[:, :2] < _EDGE_PX, xyxy[:, 2:] > np.subtract(size_wh, _EDGE_PX)])
        is_inward = np.append(step_xy, -step_xy) > _PASSING_SIZES * sizes_px(xyxy)[:, None]
        is_excused = is_inward | (np.roll(is_inward, 2, axis=1) & has_answer[:, None])
        is_passing = is_cut.any(1) & (is_excused | ~is_cut).all(1) & (len(self._known) >= _CROWD)
        is_passing[list(self._known)] = False
        return is_passing

    def _take_turns(self) -> dict[int, _Thing]:
        """Those of the known things that are not asked about in this frame."""

        def urgency(at: int) -> int:
            return (self._frame - self._known[at].asked) * (1 if self._known[at].is_sure else _DOUBTFUL_HASTE)

        recalled, newcomers = {}, len(self._plausible) - len(self._known) - self._is_passing.sum()
        for turn, at in enumerate(sorted(self._known, key=urgency, reverse=True), newcomers):
            thing = self._known[at]
            has_moved_on = np.abs(self._shift_xy - thing.asked_shift_xy).max() > self._reach_px
            if turn < _TURNS or urgency(at) > _MOST_FRAMES or (has_moved_on and not thing.is_sure):
                thing.asked, thing.asked_shift_xy = self._frame, self._shift_xy
            else:
                recalled[at] = thing
        return recalled


def _pair_off(changes: np.ndarray, may_be: np.ndarray) -> dict[int, int]:
    """For each row in turn, the least changed of the columns that it may be and that are still free."""
    changes, pairs = np.where(may_be, changes, np.inf), {}
    for row in np.flatnonzero(may_be.any(1)).tolist():
        column = int(changes[row].argmin())
        if np.isfinite(changes[row, column]):
            pairs[row], changes[:, column] = column, np.inf
    return pairs


def _patches(rgb: np.ndarray, xyxy: np.ndarray) -> np.ndarray:
    """So coarse that the jitter of a box does not show."""
    windows = cut_windows(rgb, xyxy, _FINER * _PATCH_PX, _PATCH_PEOPLE)
    cells = windows.reshape(len(xyxy), _PATCH_PX, _FINER, _PATCH_PX, _FINER, 3)
    return cells.mean((2, 4), dtype=np.float32).reshape(len(xyxy), 3 * _PATCH_PX**2)
