"""What an epoch's own batches show the network to miss and to mistake. It costs no extra inference."""

from __future__ import annotations

from typing import NamedTuple, Sequence

import numpy as np
import torch

from sar_detect.training.batch import NO_ID, Batch
from sar_detect.training.loss import Outcome

LEAST_ALARM_SCORE = 0.05
MOST_FALSE_ALARMS = 6000
HELD_OUT_ALARM_SHARE = 0.02
NO_ALARMS = np.empty((0, 5))  # photo id, x, y and size in the photo, score


class Observations(NamedTuple):
    person_ids: torch.Tensor
    person_scores: torch.Tensor
    alarms: torch.Tensor  # one for each crop, with the columns of NO_ALARMS

    @classmethod
    def from_step(cls, batch: Batch, outcome: Outcome) -> Observations:
        linear, shift = batch.to_photo[..., :2], batch.to_photo[..., 2]
        xy = (linear * outcome.alarm_boxes[:, None, :2]).sum(-1) + shift
        photo_px_per_px = (linear.square().sum((1, 2)) / 2).sqrt()
        size = (outcome.alarm_boxes[:, 2] * outcome.alarm_boxes[:, 3]).sqrt() * photo_px_per_px
        alarms = torch.column_stack([batch.photo_ids, xy, size, outcome.alarm_scores])
        return cls(batch.person_ids, outcome.person_scores, alarms)

    @classmethod
    def concatenate(cls, parts: Sequence[Observations]) -> Observations:
        return cls(*(torch.cat(column).cpu() for column in zip(*parts)))

    @property
    def found(self) -> float:
        """The share of people who outscore the worst false alarm of all but one crop in fifty."""
        threshold = self.alarms[:, 4].quantile(1 - HELD_OUT_ALARM_SHARE)
        return float((self.person_scores > threshold).float().mean())


def updated_person_scores(before: np.ndarray, seen: Observations) -> np.ndarray:
    """Each person's mean score when last seen. NaN means never seen."""
    is_real = (seen.person_ids != NO_ID).numpy()
    ids, scores = seen.person_ids.numpy()[is_real], seen.person_scores.numpy()[is_real]
    counts = np.bincount(ids, minlength=len(before))
    return np.where(counts > 0, np.bincount(ids, scores, len(before)) / np.maximum(counts, 1), before)


def updated_false_alarms(before: np.ndarray, seen: Observations) -> np.ndarray:
    """The worst places, one row each. Old scores fade, so that what has been learnt makes room."""
    alarms = np.concatenate([before * (1, 1, 1, 1, 0.7), seen.alarms.numpy()])
    alarms = alarms[(alarms[:, 0] != NO_ID) & (alarms[:, 4] >= LEAST_ALARM_SCORE) & (alarms[:, 3] >= 2)]
    alarms = alarms[np.argsort(-alarms[:, 4], kind="stable")]
    octaves = np.log2(alarms[:, 3:4]).round()
    places = np.column_stack([alarms[:, 0], octaves, alarms[:, 1:3] // 2 ** (octaves + 1)])
    return alarms[np.sort(np.unique(places, axis=0, return_index=True)[1])[:MOST_FALSE_ALARMS]]
