"""Checks a detector's options, and lays them over its preset."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import Sequence

import numpy as np

from sar_detect.errors import UsageError
from sar_detect.runtime.presets import HEAT_VIEWS, PAPER_VIEWS, PRESETS, Preset
from sar_detect.runtime.scales import PERSON_PX_LIMITS, SizeRange

FRAME_PX_LIMITS = (64, 8192)


def adjusted_preset(
    name: str, min_score: float | None, tta: bool | Sequence[str] | None, fusion: str, frame_px: int | None
) -> Preset:
    if name not in PRESETS:
        raise UsageError(f"there is no preset {name!r}: choose from {', '.join(PRESETS)}")
    if fusion not in ("wbf", "nms"):
        raise UsageError(f"the fusion must be wbf or nms, not {fusion!r}")
    preset = replace(PRESETS[name], fusion=fusion)
    if min_score is not None:
        if not 0 <= min_score <= 1:
            raise UsageError(f"the least score must be from 0 to 1, not {min_score}")
        preset = replace(
            preset, min_score=float(min_score), floor=min(preset.floor, max(float(min_score), 0.001))
        )
    heat_views = HEAT_VIEWS if tta is True else None
    if tta is True:
        tta = preset.views if len(preset.views) > len(PAPER_VIEWS) else PAPER_VIEWS
    if tta is not None:
        views = tuple(tta.split(",") if isinstance(tta, str) else tta or ["1"])
        preset = replace(preset, views=views, plain_views=views, heat_views=heat_views or views)
    if frame_px is not None:
        least, most = FRAME_PX_LIMITS
        if not least <= frame_px <= most:
            raise UsageError(f"the frame's size must be from {least} to {most} px, not {frame_px}")
        preset = replace(preset, frame_px=frame_px)
    return preset


def checked_sizes(person_px: SizeRange) -> SizeRange:
    least, most = PERSON_PX_LIMITS
    if np.shape(person_px) != (2,) or not least <= person_px[0] <= person_px[1] <= most:
        raise UsageError(
            f"give the smallest and largest size of person, from {least:g} to {most:g} px, not {person_px}"
        )
    return float(person_px[0]), float(person_px[1])


def checked_weights(weights: Sequence[float], models: int) -> list[float]:
    if len(weights) != models:
        raise UsageError(f"give one weight for each of the {models} models, not {len(weights)}")
    if not all(0 <= weight < math.inf for weight in weights) or not any(weights):
        raise UsageError(f"the weights must be zero or more, and not all zero: got {list(weights)}")
    return [weight / max(weights) for weight in map(float, weights)]
