"""The one result type."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Iterable

import numpy as np


@dataclass(frozen=True, eq=False)
class Detections:
    """People in one picture.

    `xyxy` is float32 (N, 4), in pixels of the upright, full-size picture; `scores` is float32 (N,), 0 to 1.
    """

    xyxy: np.ndarray
    scores: np.ndarray

    def __post_init__(self) -> None:
        vars(self).update(xyxy=np.asarray(self.xyxy, np.float32), scores=np.asarray(self.scores, np.float32))
        if self.scores.ndim != 1 or self.xyxy.shape != (len(self.scores), 4):
            raise ValueError(
                f"xyxy and scores need shapes (N, 4) and (N,), not {self.xyxy.shape} and {self.scores.shape}"
            )

    @classmethod
    def empty(cls) -> Detections:
        return cls(np.empty((0, 4)), np.empty(0))

    @classmethod
    def concatenate(cls, parts: Iterable[Detections]) -> Detections:
        parts = list(parts) or [cls.empty()]
        return cls(np.concatenate([p.xyxy for p in parts]), np.concatenate([p.scores for p in parts]))

    def __len__(self) -> int:
        return len(self.scores)

    def __getitem__(self, index: Any) -> Detections:
        return Detections(self.xyxy[index].reshape(-1, 4), self.scores[index].reshape(-1))

    def with_min_score(self, min_score: float) -> Detections:
        return self[self.scores >= min_score]

    def best_first(self) -> Detections:
        return self[(-self.scores).argsort(kind="stable")]
