"""Timing as many rows as fit in the time given."""

from __future__ import annotations

import statistics
import time
from dataclasses import dataclass
from typing import Callable, Sequence

import numpy as np
from tqdm import tqdm

from sar_detect.bench.row_setup import RowSetup, expected_gflops, gflops_of
from sar_detect.bench.rows import Row
from sar_detect.bench.timing import LEAST_RUNS, Timing, time_detector
from sar_detect.detector import Detector
from sar_detect.errors import SarError, UsageError
from sar_detect.evaluation.labels import LabelledPhoto
from sar_detect.evaluation.scoring import score_detector

# The rest of a row's share of the time goes to loading and warming up, and to the slower rows.
SHARE_SPENT_TIMING = 0.5


@dataclass
class Outcome:
    """A row without `timing` was not timed, for the reason in `note`."""

    row: Row
    gflops: float | None = None
    backend: str | None = None
    precision: str | None = None
    timing: Timing | None = None
    boxes: float | None = None  # in a frame, after fusion
    ap50: float | None = None
    ap: float | None = None
    note: str | None = None
    seconds_lacking: float = 0.0
    failed: bool = False


def run_rows(
    rows: Sequence[Row],
    row_setup: RowSetup,
    seconds: float,
    labelled: Sequence[LabelledPhoto],
    keep: Callable[[list[Outcome]], None],
) -> list[Outcome]:
    """Building engines and scoring do not count against `seconds`.

    `keep` gets the outcomes after each row that runs, since hours of builds may end in a kill.
    """
    outcomes = [Outcome(row, expected_gflops(row), note="the run stopped before it") for row in rows]
    queue = _most_telling_first(outcomes)
    left_s = seconds
    seconds_a_gflop: list[float] = []
    for done, outcome in enumerate(tqdm(queue, unit="row", leave=False, disable=None)):
        row, start = outcome.row, time.perf_counter() - row_setup.building_s
        frame_s = (outcome.gflops or 0) * statistics.median(seconds_a_gflop or [0])
        needed_s = (1 + LEAST_RUNS) * (row.batch or 1) * frame_s
        if needed_s > max(left_s, 0):
            outcome.note = f"no time for it; about {1000 * frame_s:,.0f} ms, by its FLOPs"
            outcome.seconds_lacking = needed_s
            continue
        outcome.note = None
        try:
            with row_setup.open(row) as detector:
                _measure(outcome, detector, row_setup, SHARE_SPENT_TIMING * left_s / (len(queue) - done))
                left_s -= time.perf_counter() - row_setup.building_s - start
                suits_labels = row_setup.has_thermal_photos or not row.is_thermal
                if labelled and suits_labels and not row.has_random_weights:
                    coco = score_detector(detector, labelled).coco
                    outcome.ap50, outcome.ap = coco.ap50, coco.ap
        except SarError as error:
            # Only a precision may be missing on sound hardware. Another wrong call would spoil every row.
            if isinstance(error, UsageError) and not row.precision and not done:
                raise
            outcome.failed = not (row.precision and isinstance(error, UsageError))
            outcome.note = (
                f"failed: {error}" if outcome.failed else f"not timed: no {row.precision} here for this model"
            )
        if outcome.timing and outcome.gflops and row.frame_px:
            seconds_a_gflop.append(outcome.timing.ms["total"].median / 1000 / outcome.gflops)
        keep(outcomes)
    return outcomes


def _most_telling_first(outcomes: Sequence[Outcome]) -> list[Outcome]:
    """Trained models, the cheapest row of each method and precision, and then the rest by cost."""
    first, kinds = [], set()
    by_cost = sorted(outcomes, key=_batch_gflops)
    for outcome in by_cost:
        kind = outcome.row.method, outcome.row.precision, outcome.row.has_random_weights
        first.append(kind not in kinds or outcome.row.method == "preset")
        kinds.add(kind)
    return [outcome for _, outcome in sorted(zip(first, by_cost), key=lambda pair: not pair[0])]


def _batch_gflops(outcome: Outcome) -> float:
    return (outcome.gflops or 0) * (outcome.row.batch or 1)


def _measure(outcome: Outcome, detector: Detector, row_setup: RowSetup, seconds: float) -> None:
    row, models = outcome.row, detector.models
    outcome.backend = models[0].backend.name
    outcome.precision = "+".join(dict.fromkeys(model.backend.precision for model in models))
    outcome.timing, searches = time_detector(
        detector, row_setup.frames(row, detector.sensor), row.batch, seconds
    )
    outcome.boxes = statistics.mean(len(s.detections.with_min_score(detector.min_score)) for s in searches)
    outcome.gflops = gflops_of(row, np.mean([search.model_pixels for search in searches], 0).tolist())
    if row.frame_px:
        frame_wh = (row.frame_px, row.frame_px)
        if any(
            min(m.sizes.most_wh) < row.frame_px or m.batch_size(frame_wh, row.batch) != row.batch
            for m in models
        ):
            outcome.note = "in tiles or other batches: the model takes no such input"
