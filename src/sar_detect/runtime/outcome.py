"""What the search of one picture gives."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from sar_detect.boxes import iou
from sar_detect.detections import Detections
from sar_detect.runtime.scales import SizeRange

Searched = Literal["colour", "thermal", "both"]  # both is for a picture that may be of either sensor
Finder = Literal["person", "thermal", "hotspot"]  # the colour models, the thermal ones, or plain contrast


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
    sensor: Searched = "colour"  # what the picture was searched as
    finders: tuple[Finder, ...] = ()  # one for each box

    @property
    def by_models(self) -> Detections:
        """The boxes without the hot spots."""
        return self.detections[[at for at, finder in enumerate(self.finders) if finder != "hotspot"]]


def merged(first: Search, second: Search, same_iou: float) -> Search:
    """The first with the boxes of both. Of two that overlap, one from each, the better stays."""
    ours, theirs = first.detections, second.detections
    is_same = iou(ours.xyxy, theirs.xyxy) > same_iou
    is_better = ours.scores[:, None] >= theirs.scores
    kept = np.flatnonzero(~np.concatenate([(is_same & ~is_better).any(1), (is_same & is_better).any(0)]))
    found, finders = Detections.concatenate([ours, theirs]), first.finders + second.finders
    kept = kept[np.argsort(-found.scores[kept], kind="stable")]
    embeddings = (
        None if first.embeddings is None else np.pad(first.embeddings, [(0, len(theirs)), (0, 0)])[kept]
    )
    return replace(
        first, detections=found[kept], finders=tuple(finders[at] for at in kept), embeddings=embeddings
    )
