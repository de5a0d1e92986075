"""Teaches a judge from verdicts, by adding to its logit a small multiple of its own embedding.

Rejected boxes are pushed down. People are held where they were: those that reviewers confirmed, and drawn
ones beside each rejected box, without whom the judge would learn that this ground holds nobody.
"""

from __future__ import annotations

import json
import logging
import math
from collections import Counter
from contextlib import closing
from pathlib import Path
from typing import Iterator, Mapping, Sequence

import numpy as np
from onnx import numpy_helper
from tqdm import tqdm

from sar_detect.boxes import centres, sizes_px
from sar_detect.errors import UsageError
from sar_detect.evaluation.judged import Judged
from sar_detect.files import write_atomically
from sar_detect.models.digest import model_digest
from sar_detect.models.graphs import load_model, save_model
from sar_detect.models.int8 import calibration_path
from sar_detect.runtime.backends.choice import open_backend
from sar_detect.runtime.model import Model
from sar_detect.runtime.scoring import cut_windows
from sar_detect.sources.photos import read_photo
from sar_detect.sources.quality import restore_and_judge
from sar_detect.training.photo_set import Split
from sar_detect.training.recipe import ModelRecipe, Paste
from sar_detect.training.stand_ins import StandIns

REJECTED_LOGIT = -4.0  # it takes a score of 0.9 well below 0.25
PEOPLE_WEIGHT = 4.0  # of the people together, against the rejections together
RAISING_SHARE = 0.2  # raising a person does less harm than lowering one
FEW_REJECTIONS = 3  # so many finds teach half of what a great many like them would
VIEWS, LEAST_STAND_INS, STEPS, BATCH = 3, 300, 20, 6
log = logging.getLogger(__name__)


def lessons_of(judged: Mapping[Path, Sequence[Judged]], split: Split) -> dict[Path, list[Judged]]:
    """A thing that a held-out photo shows too is not learnt from, or the test would be no test."""
    tested = {box.find for photo in split.held_out for box in judged.get(photo.path, ())}
    lessons = {
        photo.path: [box for box in judged.get(photo.path, ()) if box.find not in tested]
        for photo in split.labelled
    }
    return {path: boxes for path, boxes in lessons.items() if boxes}


def refit_judge(
    start: Path,
    lessons: Mapping[Path, Sequence[Judged]],
    recipe: ModelRecipe,
    masks: Sequence[np.ndarray],
    seed: int,
    path: Path,
) -> None:
    """Write `path`, with the start's calibration for int8, which still holds."""
    every = [box for boxes in lessons.values() for box in boxes]
    sightings = Counter(box.find for box in every)
    rng = np.random.default_rng(seed)
    stand_ins = StandIns(rng, recipe.paste or Paste(), masks)
    each = max(VIEWS, math.ceil(LEAST_STAND_INS / len(every))) * bool(recipe.paste)
    weights: list[float] = []  # of the windows; a rejection's are negative

    with closing(open_backend(start, prefer_int8=True)) as backend:
        judge = Model(backend, str(start))
        shape = judge.sizes.step, judge.window_people

        def batches() -> Iterator[np.ndarray]:
            for photo, boxes in tqdm(lessons.items(), path.stem, leave=False, disable=None):
                rgb = restore_and_judge(read_photo(photo))[0]  # as a search shows it to the judge
                for box in boxes:
                    xyxy = np.array([box.xyxy])
                    window = cut_windows(rgb, xyxy, *shape)[0]
                    windows = [np.rot90(window, turns)[:, :: (-1) ** turns] for turns in range(VIEWS)]
                    weights.extend([1 if box.is_person else -1 / sightings[box.find] / VIEWS] * VIEWS)
                    crops = (stand_ins.near(rgb, centres(xyxy)[0], sizes_px(xyxy)[0]) for _ in range(each))
                    windows += [cut_windows(crop.rgb, crop.xyxy, *shape)[0] for crop in crops if crop]
                    weights.extend([1] * (len(windows) - VIEWS))
                    for first in range(0, len(windows), BATCH):
                        yield judge.as_input(np.array(windows[first : first + BATCH]))

        outputs = np.concatenate([raw.reshape(len(raw), -1).copy() for raw, *_ in backend.infer(batches())])
    gains = fit_gains(outputs[:, 0], outputs[:, 1:], np.array(weights), recipe.weight_decay)
    _save(start, gains, path)
    people = sum(box.is_person for box in every)
    log.info("%s: learnt from %d rejected boxes and %d of people", path.stem, len(every) - people, people)


def fit_gains(logits: np.ndarray, embeddings: np.ndarray, weights: np.ndarray, decay: float) -> np.ndarray:
    """Ridge regression for the change of each logit, in which a rejection that is low enough drops out."""
    is_rejected, embeddings = weights < 0, embeddings.astype(float)
    rejections, people = -weights[is_rejected].sum() + FEW_REJECTIONS, max(weights[~is_rejected].sum(), 1)
    weights = np.where(is_rejected, -weights / rejections, PEOPLE_WEIGHT * weights / people)
    wanted, gains = np.where(is_rejected, REJECTED_LOGIT - logits, 0), np.zeros(embeddings.shape[1])
    for _ in range(STEPS):
        changes = embeddings @ gains
        shares = np.where(is_rejected, changes > wanted, np.where(changes > 0, RAISING_SHARE, 1))
        weighted = embeddings.T * (weights * shares)
        gains = np.linalg.solve(
            weighted @ embeddings + (decay + 1e-6) * np.eye(len(gains)), weighted @ wanted
        )
    return gains


def _save(start: Path, gains: np.ndarray, path: Path) -> None:
    model = load_model(start)
    head = [tensor for tensor in model.graph.initializer if tensor.name in ("head.weight", "head.bias")]
    if len(head) != 2 or any(numpy_helper.to_array(tensor).dtype.kind != "f" for tensor in head):
        raise UsageError(f"training cannot start from {start}: name the judge's file as sar-train wrote it")
    for tensor in head:
        rows = numpy_helper.to_array(tensor).copy()
        rows[0] += np.tensordot(gains, rows[1:], 1)
        tensor.CopyFrom(numpy_helper.from_array(rows, tensor.name))
    save_model(model, path)
    ranges = json.loads(calibration_path(start).read_bytes()) if calibration_path(start).is_file() else {}
    if ranges.get("model_sha256") == model_digest(start):
        content = json.dumps({**ranges, "model_sha256": model_digest(path)})
        write_atomically(calibration_path(path), content.encode())
