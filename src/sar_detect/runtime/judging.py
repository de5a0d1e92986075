"""The judge's part of a search: a second opinion, from a general model, on the boxes of one picture.

The detectors have seen few kinds of ground, and are sure of themselves on the rest. So the judge's opinion of
a box, where it is negative, is added to the logit of the box's score. It never raises a score: it tells a
person from ground, but not from a bicycle, or from half of a person.

Ground that fools a model fools it many times in one picture. So the opinion also falls where a box looks like
several that the judge has rejected, which holds on ground that no model was trained on.
"""

from __future__ import annotations

from typing import Sequence

import numpy as np

from sar_detect.boxes import intersections, sizes_px
from sar_detect.detections import Detections
from sar_detect.runtime.fusion import best_matches
from sar_detect.runtime.model import Model
from sar_detect.runtime.presets import Preset
from sar_detect.runtime.scoring import logit, score_boxes, sigmoid

SAME_THING_IOU = 0.45
# A crowd has this many times more sure boxes than are sampled, and the judge doubts at most a quarter.
_CROWD_SAMPLES, _MOST_DOUBTED = 2, 0.25
_FLOOD_SAMPLES = 8
_HOPELESS_LOGIT = -3.3  # it takes a score of 0.9 below 0.25
_REJECTED_LOGIT, _LOOK_ALIKES, _MOST_REJECTS = -2.0, 3, 512
# The cosine of embeddings from which things look alike, and what each unit beyond it costs in logits.
_ALIKE, _ALIKE_WEIGHT = 0.45, 25.0
_CLEAR_PX = 32  # a smaller box shows the judge less, and its doubt counts for less


class Judgement:
    """What the judge has said of one picture so far. It is asked about each thing once."""

    def __init__(self, judge: Model, rgb: np.ndarray, preset: Preset, batch: int | None) -> None:
        self._judge, self._rgb, self._preset, self._batch = judge, rgb, preset, batch
        self._xyxy, self._logits = np.empty((0, 4), np.float32), np.empty(0, np.float32)
        self._embeddings = np.empty((0, judge.embedding_size), np.float32)
        self._is_crowd: bool | None = None
        self._told = 0

    @property
    def input_pixels(self) -> int:
        return (len(self._xyxy) - self._told) * self._judge.sizes.step**2

    def tell(self, answers: Sequence[tuple[np.ndarray, float, np.ndarray]]) -> None:
        """Boxes whose logits and embeddings are known from an earlier frame."""
        if answers:
            self._add(*(np.array(column, np.float32) for column in zip(*answers)))
            self._told += len(answers)

    def answers(self, xyxy: np.ndarray) -> list[tuple[float, np.ndarray] | None]:
        """The logit and the embedding of each box that the judge has seen."""
        places = self._matches(xyxy).tolist()
        return [(float(self._logits[at]), self._embeddings[at]) if at >= 0 else None for at in places]

    def rescored(self, found: Detections) -> Detections:
        """The same boxes, in the same order, with the judge's opinion in the scores of the plausible ones."""
        if self._is_crowd is None:
            doubted = self._sample(found.with_min_score(self._preset.sure_score), _CROWD_SAMPLES) < 0
            self._is_crowd = len(doubted) > 0 and bool(doubted.mean() <= _MOST_DOUBTED)
        if self._is_crowd:  # the detectors know this scene
            return found
        self._ask(found.with_min_score(self._preset.plausible_score).xyxy)
        return Detections(found.xyxy, sigmoid(logit(found.scores) + np.minimum(self._opinions(found), 0)))

    def ruled_out(self, found: Detections) -> np.ndarray:
        """In a flood of false alarms, the mask of those for which no other model could make up."""
        is_hopeless = self._sample(found, _FLOOD_SAMPLES) < _HOPELESS_LOGIT
        if 2 * is_hopeless.sum() > len(is_hopeless):
            self._ask(found.xyxy)
        return self._opinions(found) < _HOPELESS_LOGIT

    def embeddings(self, found: Detections) -> np.ndarray:
        """A row of unit length for each box, or of zeros if the judge was not asked about it."""
        return np.pad(self._embeddings, ((0, 1), (0, 0)))[self._matches(found.xyxy)]

    def _sample(self, found: Detections, least_samples: int) -> np.ndarray:
        """Opinions of a few boxes from the best to the worst, or none if they are too few to sample."""
        count = self._preset.judged_sample if len(found) >= least_samples * self._preset.judged_sample else 0
        sample = found.best_first()[np.linspace(0, len(found) - 1, count).round().astype(int)]
        self._ask(sample.xyxy)
        return self._opinions(sample)

    def _opinions(self, found: Detections) -> np.ndarray:
        clarity = np.minimum(sizes_px(self._xyxy) / _CLEAR_PX, 1)
        opinions = np.maximum(self._logits, clarity * self._logits)
        opinions -= _ALIKE_WEIGHT * np.maximum(self._likeness_to_rejects() - _ALIKE, 0)
        return np.append(opinions, 0)[self._matches(found.xyxy)]

    def _likeness_to_rejects(self) -> np.ndarray:
        """For each thing judged, its mean cosine with the few rejected things that are most like it."""
        rejects = np.flatnonzero(self._logits < _REJECTED_LOGIT)[:_MOST_REJECTS]
        if len(rejects) < _LOOK_ALIKES:
            return np.zeros_like(self._logits)
        # A matrix product would leave threads spinning on the cores that the models need.
        cosines = np.einsum("ie,je->ij", self._embeddings, self._embeddings[rejects])
        cosines[intersections(self._xyxy, self._xyxy[rejects]) > 0] = 0  # itself, or a part of itself
        return np.partition(cosines, -_LOOK_ALIKES)[:, -_LOOK_ALIKES:].mean(1)

    def _matches(self, xyxy: np.ndarray) -> np.ndarray:
        return best_matches(xyxy, self._xyxy, SAME_THING_IOU)

    def _ask(self, xyxy: np.ndarray) -> None:
        xyxy = xyxy[self._matches(xyxy) < 0]
        if len(xyxy):
            self._add(xyxy, *score_boxes(self._judge, self._rgb, xyxy, self._batch))

    def _add(self, xyxy: np.ndarray, logits: np.ndarray, embeddings: np.ndarray) -> None:
        self._xyxy, self._logits = np.vstack([self._xyxy, xyxy]), np.append(self._logits, logits)
        self._embeddings = np.vstack([self._embeddings, embeddings])
