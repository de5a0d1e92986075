"""SSOD: an ensemble of teachers, pruned of its weak members, labels the unlabelled photos."""

from __future__ import annotations

import hashlib
import json
import logging
from dataclasses import replace
from pathlib import Path
from typing import Mapping, Sequence

import numpy as np

from sar_detect.detections import Detections
from sar_detect.evaluation.metrics import Scores, evaluate
from sar_detect.files import write_atomically
from sar_detect.training.photo_set import PhotoSet, TrainingPhoto
from sar_detect.training.recipe import Ssod
from sar_detect.training.starting import declared_spec
from sar_detect.training.surveys import search_photos

WEAK_SHARE_OF_BEST = 0.75
PHOTOS_TO_RANK_TEACHERS = 20
SMALLEST_LABELLED_PX = 12  # anyone smaller than the teachers look for is taught as ground
FORMAT_VERSION = 1
log = logging.getLogger(__name__)


def pseudo_label(teachers: Sequence[Path], photos: PhotoSet, ssod: Ssod, folder: Path) -> list[TrainingPhoto]:
    """The unlabelled photos with labels. The teachers' boxes stay in `folder`, for whoever next asks."""
    digest = hashlib.sha256(f"{FORMAT_VERSION} {photos.fingerprint} {ssod.capacity}".encode())
    for teacher in teachers:
        digest.update(teacher.read_bytes())
    path = folder / f"pseudo-labels-{digest.hexdigest()[:12]}.json"
    if not path.exists():
        ensemble = _ensemble(teachers, photos, ssod.capacity)
        log.info("Pseudo-labelling with %s", ", ".join(teacher.stem for teacher in ensemble))
        rows = [
            {"photo": str(photo.labels.path), "xyxy": found.xyxy.tolist(), "scores": found.scores.tolist()}
            for photo, found in zip(
                photos.unlabelled,
                search_photos(ensemble, photos.unlabelled, "labelling", SMALLEST_LABELLED_PX),
            )
        ]
        write_atomically(path, json.dumps({"format_version": FORMAT_VERSION, "photos": rows}).encode())
    return [
        with_pseudo_labels(photo, Detections(np.reshape(row["xyxy"], (-1, 4)), row["scores"]), ssod)
        for photo, row in zip(photos.unlabelled, json.loads(path.read_bytes())["photos"])
    ]


def prune(ap50s: Mapping[Path, float], capacity: int) -> list[Path]:
    """The best members, without any that is far behind the leader.

    They keep their order, because in a cascade the first expert only screens for the others.
    """
    best = sorted(ap50s, key=ap50s.__getitem__, reverse=True)[:capacity]
    return [m for m in ap50s if m in best and ap50s[m] >= WEAK_SHARE_OF_BEST * ap50s[best[0]]]


def certainty(scores: np.ndarray) -> np.ndarray:
    """One minus the binary entropy, in bits: 0 at a score of a half, and 1 at a score of 1."""
    scores = scores.clip(1e-6, 1 - 1e-6)
    return 1 + scores * np.log2(scores) + (1 - scores) * np.log2(1 - scores)


def with_pseudo_labels(photo: TrainingPhoto, found: Detections, ssod: Ssod) -> TrainingPhoto:
    is_label = found.scores >= ssod.label_from_score
    doubtful = found[~is_label].with_min_score(ssod.ground_below_score)
    labels = replace(photo.labels, xyxy=found.xyxy[is_label], ignore_xyxy=doubtful.xyxy)
    return replace(
        photo, labels=labels, box_weights=certainty(found.scores[is_label]), is_pseudo_labelled=True
    )


def score_models(models: Sequence[Path], photos: Sequence[TrainingPhoto]) -> Scores:
    return evaluate([photo.labels for photo in photos], search_photos(models, photos, "scoring"))


def _ensemble(teachers: Sequence[Path], photos: PhotoSet, capacity: int) -> list[Path]:
    """A scout, sieve or judge finds nobody alone, so is not ranked. Held-out photos rank the rest best."""
    helpers = [
        path for path in teachers if (spec := declared_spec(path)) and spec.role not in ("expert", None)
    ]
    members = [path for path in teachers if path not in helpers]
    if len(members) > 1:
        with_people = [photo for photo in (*photos.held_out, *photos.labelled) if len(photo.labels.xyxy)]
        sample = with_people[:PHOTOS_TO_RANK_TEACHERS]
        members = prune(
            {member: score_models([*helpers, member], sample).ap50 for member in members}, capacity
        )
    return [*helpers, *members]
