"""Scores patches by their match, their rarity in the picture and the flight, and how they stand out."""

from __future__ import annotations

import numpy as np

from sar_detect.colour.names import UNUSUAL, colour_of
from sar_detect.colour.patches import Patches, likeness
from sar_detect.colour.space import matches, points
from sar_detect.detections import Detections

# The weights of the score's logit began as a logistic regression on the scraps of benchmarks/colour.py.
_BY_MATCH, _BY_RARITY, _BY_CONTRAST, _BIAS = 0.8, 0.45, 2.2, -11.4
_RAREST, _MOST_CONTRAST = 1e-5, 60
_BY_YELLOWNESS = 0.6  # yellow is never far from leaves and straw, while any shade that the sky lights is blue
_UNUSUAL_BIAS = -1.2  # it has every hue's false alarms
_POOR_MATCH = 0.2  # under which it is another colour, however it stands out
_BY_CLUTTER, _BY_GRAIN, _MOST_FOR_SMOOTHNESS = 1.2, 0.8, 0.2
_MANY, _RIVALS_LOGIT, _QUIET_LOGIT, _MOST_CROWDING = 20, -1.5, -3, 2
_SPECK_TO_SLEEVE_PX, _LEAF_TO_DYE_CHROMA, _SHARES_OF_DOUBT = (8, 20), (120, 200), (1, 0.4)
_LEAST_SCORE = 0.1


def score_patches(patches: Patches, name: str, known: np.ndarray, shares: np.ndarray) -> Detections:
    """`known` are colours as points, and `shares` (N, 2) theirs of the picture and of the flight."""
    if not len(patches.xyxy):
        return Detections.empty()
    match = np.maximum(matches(patches.rgb, name), matches(patches.unmixed, name)) + 1e-3
    logits = _BIAS + _BY_MATCH * np.log(match) + np.minimum(np.log(match / _POOR_MATCH), 0)
    colours = points(patches.rgb)
    if colour_of(name).has_hue:
        logits += _BY_YELLOWNESS * np.sin(np.arctan2(colours[:, 2], colours[:, 1]))
    logits += _UNUSUAL_BIAS * (name == UNUSUAL)
    logits += _BY_CONTRAST * np.log(np.minimum(patches.contrast, _MOST_CONTRAST) + 2)
    # A tent is no commoner for being large, or for being seen again.
    others = np.maximum(likeness(colours, known) @ shares - patches.own_share[:, None], 0)
    logits -= _BY_RARITY * np.log10(others + _RAREST).sum(1)
    # Sharpening leaves vivid specks wherever sun meets shadow, as on scree and in the crowns of trees.
    roughness = _BY_CLUTTER * np.log((patches.clutter + 5) / 13) + _BY_GRAIN * np.log(
        (patches.grain + 5) / 16
    )
    doubt = _crowding(logits, colours) + np.maximum(roughness, -_MOST_FOR_SMOOTHNESS)
    # Neither a speck nor a leaf is as large as a sleeve, or as vivid as a dye in the sun.
    logits -= doubt * np.minimum(
        np.interp((patches.xyxy[:, 2:] - patches.xyxy[:, :2]).min(1), _SPECK_TO_SLEEVE_PX, _SHARES_OF_DOUBT),
        np.interp(np.ptp(patches.rgb, axis=1), _LEAF_TO_DYE_CHROMA, _SHARES_OF_DOUBT),
    )
    return Detections(patches.xyxy, 1 / (1 + np.exp(-logits))).with_min_score(_LEAST_SCORE).best_first()


def _crowding(logits: np.ndarray, colours: np.ndarray) -> np.ndarray:
    """Fallen leaves on a lawn each stand out, and together cover little. But lost things are few."""
    rivals = likeness(colours, colours) @ (logits > _RIVALS_LOGIT)
    also_ran = np.sort(logits)[-_MANY] if len(logits) >= _MANY else _QUIET_LOGIT
    return np.minimum(
        np.log1p((2 * rivals / _MANY) ** 2) + max(also_ran - _QUIET_LOGIT, 0) / 2, _MOST_CROWDING
    )
