"""All of a set's figures, as text for people and as JSON for programs."""

from __future__ import annotations

import math
from dataclasses import asdict, fields, is_dataclass
from typing import Any, Mapping

from sar_detect.evaluation.error_analysis import analyse_errors
from sar_detect.evaluation.metrics import (
    FEW_FALSE_ALARMS_PER_PHOTO,
    FOUND_FALSE_ALARMS_PER_PHOTO,
    FOUND_IOU,
    Scores,
    Share,
)
from sar_detect.evaluation.tables import figure, table

KEY = (
    f"Found, recall and precision match boxes at IoU {FOUND_IOU}. Found is recall at the score that gives\n"
    "that many false alarms (FA) a photo, averaged over the set. Brackets hold Wilson 95% intervals."
)
_FOUND = f"Found at {FOUND_FALSE_ALARMS_PER_PHOTO:g} FA a photo"
_FOUND_WITH_FEW = f"Found at {FEW_FALSE_ALARMS_PER_PHOTO:g} FA a photo"
_ERROR_HEADINGS = ("Cls", "Loc", "Both", "Dupe", "Bkg", "Miss", "All false positives", "All false negatives")


def to_json(scores: Scores, min_score: float) -> dict[str, Any]:
    """A figure that is undefined, such as recall where there is nobody, is None."""
    return _plain(
        {
            "photos": len(scores.photos),
            "people": len(scores.loose_matches.person_scores),
            **asdict(scores.coco),
            "found": scores.found_at(FOUND_FALSE_ALARMS_PER_PHOTO),
            "found_with_few_false_alarms": scores.found_at(FEW_FALSE_ALARMS_PER_PHOTO),
            "at_min_score": scores.at_min_score(min_score),
            "ap50_lost_to": analyse_errors(scores),
        }
    )


def to_text(scores: Scores, min_score: float) -> str:
    point, coco = scores.at_min_score(min_score), scores.coco
    measures = {
        **_headline(scores, min_score),
        f"Precision at score {min_score:g}": point.precision,
        "AP75": figure(coco.ap75, 3),
        "AP small, medium, large": ", ".join(
            figure(v, 3) for v in (coco.ap_small, coco.ap_medium, coco.ap_large)
        ),
        "AR": figure(coco.ar, 3),
        "AR small, medium, large": ", ".join(
            figure(v, 3) for v in (coco.ar_small, coco.ar_medium, coco.ar_large)
        ),
    }
    sizes = [
        {"Person size (px)": band, f"Recall at score {min_score:g}": share}
        for band, share in point.recall_by_size_px.items()
        if share.total
    ]
    tables = [table([{"Measure": name, "Value": value} for name, value in measures.items()])]
    if sizes:
        tables += [table(sizes), "AP50 lost to each kind of error, in points:", table([_errors(scores)])]
    return "\n\n".join(tables)


def headline_table(sets: Mapping[str, Scores], min_score: float, heading: str) -> str:
    return table([{heading: name, **_headline(scores, min_score)} for name, scores in sets.items()])


def size_table(sets: Mapping[str, Scores], min_score: float, heading: str) -> str:
    bands = {name: scores.at_min_score(min_score).recall_by_size_px for name, scores in sets.items()}
    return table(
        [
            {heading: name, **{f"{band} px": share if share.total else "" for band, share in shares.items()}}
            for name, shares in bands.items()
        ]
    )


def error_table(sets: Mapping[str, Scores], heading: str) -> str:
    return table([{heading: name, **_errors(scores)} for name, scores in sets.items()])


def _headline(scores: Scores, min_score: float) -> dict[str, object]:
    point = scores.at_min_score(min_score)
    false_alarms = f"{point.false_alarms}/{len(scores.photos)} = {point.false_alarms_per_photo:.2f}"
    return {
        "Photos": len(scores.photos),
        _FOUND: scores.found_at(FOUND_FALSE_ALARMS_PER_PHOTO),
        _FOUND_WITH_FEW: scores.found_at(FEW_FALSE_ALARMS_PER_PHOTO),
        f"Recall at score {min_score:g}": point.recall,
        f"FA a photo at score {min_score:g}": false_alarms,
        "AP50": figure(scores.coco.ap50, 3),
        "AP": figure(scores.coco.ap, 3),
    }


def _errors(scores: Scores) -> dict[str, object]:
    costs = asdict(analyse_errors(scores)).values()
    return {heading: figure(100 * cost, 1) for heading, cost in zip(_ERROR_HEADINGS, costs)}


def _plain(value: Any) -> Any:
    if isinstance(value, Share):
        value = {**asdict(value), "value": value.value, "interval": list(value.interval)}
    elif is_dataclass(value):
        value = {field.name: getattr(value, field.name) for field in fields(value)}
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items()}
    return None if isinstance(value, float) and math.isnan(value) else value
