"""Runs a model that scores boxes and finds none: the sieve or the judge."""

from __future__ import annotations

from typing import Iterator

import numpy as np

from sar_detect.boxes import centres, sizes_px
from sar_detect.runtime.model import Model
from sar_detect.runtime.windows import PADDING_GREY, cut, padded_square

_LEAST_SCORE = 1e-6


def score_boxes(
    model: Model, rgb: np.ndarray, xyxy: np.ndarray, batch: int | None
) -> tuple[np.ndarray, np.ndarray]:
    """The logits and the embeddings of one box or more."""
    side_px = model.sizes.step
    size = model.batch_size((side_px, side_px), batch)

    def batches() -> Iterator[np.ndarray]:
        for start in range(0, len(xyxy), size):
            yield cut_windows(rgb, xyxy[start : start + size], side_px, model.window_people)

    answers = list(model.find(batches(), (side_px, side_px), 0))
    scores = np.concatenate([answer.scores for answer in answers])[: len(xyxy)]
    return logit(scores), np.concatenate([answer.embeddings for answer in answers])[: len(xyxy)]


def cut_windows(rgb: np.ndarray, xyxy: np.ndarray, side_px: int, people: float) -> np.ndarray:
    """(N, side, side, 3) windows, `people` times their box's size across. Each box is in the very middle."""
    windows = np.empty((len(xyxy), side_px, side_px, 3), np.uint8)
    spans = np.maximum(people * sizes_px(xyxy), 2).round().astype(int)
    corners = (centres(xyxy) - spans[:, None] / 2).round().astype(int)
    for window, (x, y), span in zip(windows, corners.tolist(), spans.tolist()):
        cut(padded_square(rgb, x, y, span, PADDING_GREY), (0, 0, span, span), window)
    return windows


def logit(scores: np.ndarray) -> np.ndarray:
    scores = scores.clip(_LEAST_SCORE, 1 - _LEAST_SCORE)
    return np.log(scores / (1 - scores))


def sigmoid(logits: np.ndarray) -> np.ndarray:
    return 0.5 + 0.5 * np.tanh(logits / 2)
