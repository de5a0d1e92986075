"""What the search of one picture gives."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from sar_detect.detections import Detections
from sar_detect.runtime.scales import SizeRange


@dataclass(frozen=True)
class Search:
    """The outcome for one picture."""

    detections: Detections  # best first, and including weak ones below the detector's `min_score`
    person_px: SizeRange  # the sizes searched
    shortfall: str | None  # why people may be missing, if a cap on boxes was reached
    timings_ms: dict[str, float]  # preprocess, inference and fusion
    model_pixels: tuple[int, ...]  # how many input pixels each model was given
    fault: str | None = None  # why a person would probably be missed in it: fog, darkness, blur...
    unseen: np.ndarray | None = None  # a coarse mask of the parts that would not show a person
    embeddings: np.ndarray | None = None  # the judge's: a row for each box, zero where it was not asked
