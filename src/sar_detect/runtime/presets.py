"""The presets: every threshold that trades time for recall is in this table."""

from __future__ import annotations

import re
from dataclasses import dataclass

from sar_detect.errors import UsageError


@dataclass(frozen=True)
class View:
    """One way of showing a picture to a model, for test-time augmentation (TTA)."""

    zoom: float = 1.0
    flips: str = ""  # "h" mirrors left and right, "v" top and bottom
    is_strengthened: bool = False  # "s", for faint thermal pictures

    @classmethod
    def parse(cls, text: str) -> View:
        """From a zoom, flips or both, and perhaps "s": "1", "h", "0.83hv" or "1.25s"."""
        match = re.fullmatch(r"(\d*\.?\d+)?(h?v?|vh)(s?)", str(text).strip().lower())
        if not match or not match[0] or not 0.25 <= float(match[1] or 1) <= 4:
            raise UsageError(
                f"{text!r} is no view: give a zoom of 0.25 to 4, flips (h, v) or both, as in 0.83h"
            )
        return cls(float(match[1] or 1), match[2], bool(match[3]))


@dataclass(frozen=True)
class Preset:
    models: tuple[str, ...]  # the bundled ones
    views: tuple[str, ...]  # for experts
    plain_views: tuple[str, ...] = ("1",)  # for other models, where each view costs a whole dense pass
    heat_views: tuple[str, ...] = ("1",)  # for our thermal models, which are small enough for several
    min_score: float = 0.25
    floor: float = 0.05  # weaker boxes are not decoded
    zoom: float = 1.0  # the smallest person searched for is shown this far above the smallest size known
    smallest_px: float = 0.0  # a floor under the default sizes of person; a known height can go below it
    candidate_score: float = 0.04  # the scout's boxes from this score up go to the first expert
    sifted_logit: float = -6.0  # a box goes on only if its logit and the sieve's add up to more
    plausible_score: float = 0.15  # that expert's boxes from this score up get the other views and experts
    sure_score: float = 0.8
    stops_when_sure: bool = False  # a box of which the first expert and the judge are sure needs no others
    judged_sample: int = 6  # the boxes judged to tell a crowd or a flood; with 0, neither saves any work
    window: float = 2.5  # the side of the expert's window on a candidate, in people
    second_window: float = 2.5  # and of its window on a plausible person
    screen_weight: float = 0.3  # the first of several experts screens with one view; the others weigh 1
    int8: bool = True  # for calibrated models, where it is faster
    fusion: str = "wbf"
    nms_iou: float = 0.45
    wbf_iou: float = 0.55
    frame_px: int | None = None  # whole frames with this longer side, in place of tiles and the cascade
    max_boxes: int | None = None  # for each model and view


DETECTORS = ("scout", "expert", "expert_large")
ALL_MODELS = (*DETECTORS, "judge", "sieve")
PAPER_VIEWS = ("1", "0.83h", "0.67")  # YOLOv5's, on which the paper builds
# The strengthened view finds faint, thin people. Zoomed views blur them, and lose more than they find.
HEAT_VIEWS = ("1", "hs")

PRESETS = {
    "fast": Preset(
        ALL_MODELS, ("1",), candidate_score=0.15, plausible_score=0.25, second_window=2, stops_when_sure=True
    ),
    # For video, in which each person gets dozens of chances.
    "live": Preset(
        ALL_MODELS, ("1",), smallest_px=12, candidate_score=0.15, plausible_score=0.2, stops_when_sure=True
    ),
    "balanced": Preset(ALL_MODELS, ("1",), heat_views=HEAT_VIEWS),
    "accurate": Preset(
        (*DETECTORS, "judge"),
        ("1", "h", "1.2", "0.83h"),
        PAPER_VIEWS,
        heat_views=HEAT_VIEWS,
        zoom=1.25,
        candidate_score=0.02,
        plausible_score=0.1,
        judged_sample=0,
        second_window=3,
        int8=False,
    ),
    "paper": Preset(
        DETECTORS,
        PAPER_VIEWS,
        PAPER_VIEWS,
        heat_views=PAPER_VIEWS,
        floor=0.25,
        frame_px=1536,
        max_boxes=3000,
        int8=False,
    ),
}
