"""The search of a picture: look everywhere cheaply, look hard in a few places, then fuse.

Every model but the experts runs on tiles. The first expert then looks at a window round each box found, and
the other views and experts at what it leaves plausible. With no scout, the experts run on tiles too.
A sieve spares each expert the boxes that are plainly ground. Last, a judge scores each plausible box.
"""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Callable, Dict, List, Sequence

import numpy as np

from sar_detect.detections import Detections
from sar_detect.errors import UsageError
from sar_detect.runtime.fusion import nms, weighted_boxes_fusion
from sar_detect.runtime.judging import Judgement
from sar_detect.runtime.model import Model
from sar_detect.runtime.outcome import Search
from sar_detect.runtime.predictors import Predictor
from sar_detect.runtime.presets import Preset, View
from sar_detect.runtime.recalling import Recall, Recalling
from sar_detect.runtime.scales import UNDECLARED_PX, SizeRange
from sar_detect.runtime.seams import unexplained
from sar_detect.runtime.sifting import Sifting
from sar_detect.runtime.tasks import Stopwatch, Task, run_tasks

_FEW_PLAUSIBLE = 16  # so few cost little, and all get their chance


@dataclass
class _Progress:
    """One picture's search so far. Tasks and votes are kept by predictor."""

    rgb: np.ndarray
    person_px: SizeRange
    sifting: Sifting | None
    judgement: Judgement | None
    spots: np.ndarray | None = None  # boxes that take the place of the scout's
    recall: Recall | None = None
    recalling: Recalling | None = None
    has_glanced: bool = False
    tasks: dict[Predictor, list[Task]] = field(default_factory=dict)
    votes: dict[Predictor, Detections] = field(default_factory=dict)


_Step = Callable[[_Progress], Dict[Predictor, List[Task]]]


class Cascade:
    def __init__(
        self,
        models: Sequence[Model],
        weights: Sequence[float] | None,
        preset: Preset,
        batch: int | None,
        dense: bool,
    ) -> None:
        self._models, self._preset, self._batch = models, preset, batch
        self._sieve, self._judge = _only_one(models, "sieve"), _only_one(models, "judge")
        models = [model for model in models if not model.only_scores]
        staged = {"scout", "expert"} <= {model.role for model in models} and preset.frame_px is None
        self._predictors = _predictors(models, weights, preset, staged)
        if staged and dense:
            self._predictors = [
                predictor for predictor in self._predictors if predictor.model.role != "scout"
            ]
        if not any(predictor.weight for predictor in self._predictors):
            raise UsageError("no model is left with a vote: give an expert a weight above zero")
        self._experts = [v for v in self._predictors if staged and not dense and v.model.role == "expert"]

    def search(
        self, pictures: Sequence[tuple[np.ndarray, SizeRange]], recall: Recall | None = None
    ) -> list[Search]:
        """Search each RGB array for its sizes of person. The pictures share batches, and the time taken."""
        steps = (
            (self._survey, self._screen, self._glance, self._confirm) if self._experts else (self._survey,)
        )
        return self._run([self._start(*picture, recall=recall) for picture in pictures], steps)

    @property
    def can_look(self) -> bool:
        """Without experts, the search has already looked everywhere as hard as it can."""
        return bool(self._experts)

    def look(self, rgb: np.ndarray, person_px: SizeRange, xyxy: np.ndarray) -> Search:
        """Search only round these boxes, as if the scout had found them."""
        return self._run([self._start(rgb, person_px, xyxy)], (self._screen, self._confirm))[0]

    def _start(
        self,
        rgb: np.ndarray,
        person_px: SizeRange,
        spots: np.ndarray | None = None,
        recall: Recall | None = None,
    ) -> _Progress:
        sifting = Sifting(self._sieve, rgb, self._preset, self._batch) if self._sieve else None
        judgement = Judgement(self._judge, rgb, self._preset, self._batch) if self._judge else None
        return _Progress(rgb, person_px, sifting, judgement, spots, recall)

    def _run(self, searches: Sequence[_Progress], steps: Sequence[_Step]) -> list[Search]:
        stopwatch = Stopwatch()
        for step in steps:
            plans = [
                (search, predictor, tasks) for search in searches for predictor, tasks in step(search).items()
            ]
            asks_a_model = step != self._survey and (self._sieve or self._judge)
            stopwatch.lap("inference" if asks_a_model else "preprocess")
            run_tasks([task for _, _, tasks in plans for task in tasks], self._batch, stopwatch)
            for search, predictor, tasks in plans:
                search.tasks.setdefault(predictor, []).extend(tasks)
                search.votes[predictor] = self._merge([task.found for task in search.tasks[predictor]])
            stopwatch.lap("fusion")
        fused = [self._fuse(search) for search in searches]
        fused = [s.sifting.without_ground(f) if s.sifting else f for s, f in zip(searches, fused)]
        stopwatch.lap("fusion")
        fused = [self._judged(search, found) for search, found in zip(searches, fused)]
        stopwatch.lap("inference")
        timings_ms = {stage: total / len(searches) for stage, total in stopwatch.totals_ms.items()}
        return [self._report(search, found, timings_ms) for search, found in zip(searches, fused)]

    def _survey(self, search: _Progress) -> dict[Predictor, list[Task]]:
        predictors = [predictor for predictor in self._predictors if predictor not in self._experts]
        return {predictor: predictor.tasks_on_tiles(search.rgb, search.person_px) for predictor in predictors}

    def _screen(self, search: _Progress) -> dict[Predictor, list[Task]]:
        first, preset = self._experts[0], self._preset
        candidates = self._merge(
            [vote.with_min_score(preset.candidate_score) for vote in search.votes.values()]
        )
        if sifting := search.sifting:
            candidates = (
                search.recall.sift(sifting, candidates) if search.recall else sifting.sift(candidates)
            )
        xyxy = candidates.xyxy if search.spots is None else search.spots
        return {first: first.tasks_round(xyxy, search.rgb, search.person_px, preset.window)}

    def _glance(self, search: _Progress) -> dict[Predictor, list[Task]]:
        """In a busy video, glimpses are screened like any candidate, and so take turns with the rest."""
        search.has_glanced = bool(search.recall and search.recall.is_busy)
        if not (search.has_glanced and len(xyxy := self._glimpsed(search).xyxy)):
            return {}
        first = self._experts[0]
        return {first: first.tasks_round(xyxy, search.rgb, search.person_px, self._preset.window)}

    def _glimpsed(self, search: _Progress) -> Detections:
        first, least = self._experts[0], self._preset.plausible_score
        glimpsed = self._merge([task.glimpsed.with_min_score(least) for task in search.tasks[first]])
        return unexplained(glimpsed, search.votes[first].with_min_score(least))

    def _confirm(self, search: _Progress) -> dict[Predictor, list[Task]]:
        """Someone whom the first expert only glimpsed, at a window's edge, gets a window of their own too."""
        (first, *others), preset = self._experts, self._preset
        plausible = search.votes[first].with_min_score(preset.plausible_score)
        glimpsed = Detections.empty() if search.has_glanced else self._glimpsed(search)
        if search.sifting and len(plausible) > _FEW_PLAUSIBLE:
            plausible, glimpsed = search.sifting.sift(plausible, for_good=True), search.sifting.sift(glimpsed)
        xyxy = glimpsed.xyxy
        if search.recall:
            search.recalling = Recalling(search.recall, search.rgb, plausible, search.judgement)
            plausible = search.recalling.without_passing(plausible)
        if others and search.judgement:
            plausible = plausible[~search.judgement.ruled_out(plausible)]
        if others and search.judgement and preset.stops_when_sure:
            is_sure = plausible.scores > preset.sure_score
            is_sure[is_sure] = search.judgement.rescored(plausible[is_sure]).scores > preset.sure_score
            plausible = plausible[~is_sure]
        if search.recalling:
            plausible = search.recalling.without_recalled(plausible)
        if others:
            xyxy = np.vstack([plausible.xyxy, xyxy])
        return {
            predictor: predictor.tasks_round(xyxy, search.rgb, search.person_px, preset.second_window)
            for predictor in others or [first]
        }

    def _judged(self, search: _Progress, fused: Detections) -> Detections:
        fused = search.recalling.restored(fused) if search.recalling else fused
        judged = search.judgement.rescored(fused) if search.judgement else fused
        if search.recalling:
            search.recalling.remember(fused, judged, self._preset)
        return judged.best_first() if search.judgement or search.recalling else judged

    def _merge(self, parts: Sequence[Detections]) -> Detections:
        return nms(Detections.concatenate(parts), self._preset.nms_iou)

    def _fuse(self, search: _Progress) -> Detections:
        counted = [predictor for predictor in self._predictors if predictor.weight > 0]
        votes = [search.votes[predictor][: self._preset.max_boxes] for predictor in counted]
        weights = [predictor.weight for predictor in counted]
        if len(votes) == 1:
            return votes[0]
        if self._preset.fusion == "nms":
            shares = np.array(weights) / max(weights)
            return self._merge([Detections(v.xyxy, v.scores * share) for v, share in zip(votes, shares)])

        def looked(xyxy: np.ndarray) -> np.ndarray:
            mask = np.zeros((len(xyxy), len(counted)), bool)
            for column, predictor in enumerate(counted):
                for task in search.tasks[predictor]:
                    mask[:, column] |= task.saw(xyxy)
            return mask

        return weighted_boxes_fusion(votes, weights, self._preset.wbf_iou, looked)

    def _report(self, search: _Progress, found: Detections, timings_ms: dict[str, float]) -> Search:
        preset = self._preset
        tasks = [task for tasks in search.tasks.values() for task in tasks]
        person_px = search.person_px
        if preset.frame_px is not None:
            known = np.array([predictor.model.person_px or UNDECLARED_PX for predictor in self._predictors])
            known *= max(search.rgb.shape[:2]) / preset.frame_px
            person_px = round(float(known.min()), 1), round(float(known.max()), 1)
        shortfall = None
        if preset.max_boxes and any(len(vote) > preset.max_boxes for vote in search.votes.values()):
            shortfall = f"only the best {preset.max_boxes} boxes were kept"
        elif any(task.lost_score > preset.min_score for task in tasks):
            shortfall = (
                "the model reached its own limit on boxes: export it without NMS, or with a higher max_det"
            )
        pixels = [sum(task.windows.input_pixels for task in tasks if task.model is m) for m in self._models]
        embeddings = None
        if self._sieve and search.sifting:
            pixels[self._models.index(self._sieve)] = search.sifting.input_pixels
        if self._judge and search.judgement:
            pixels[self._models.index(self._judge)] = search.judgement.input_pixels
            embeddings = search.judgement.embeddings(found)
        return Search(found, person_px, shortfall, timings_ms, tuple(pixels), embeddings=embeddings)


def _only_one(models: Sequence[Model], role: str) -> Model | None:
    chosen = [model for model in models if model.role == role]
    if len(chosen) > 1:
        raise UsageError(f"a search takes only one {role}")
    return chosen[0] if chosen else None


def _predictors(
    models: Sequence[Model], weights: Sequence[float] | None, preset: Preset, staged: bool
) -> list[Predictor]:
    """Each model's views, which share its weight."""
    experts = [model for model in models if model.role == "expert"]
    predictors = []
    views: Sequence[str]
    for index, model in enumerate(models):
        is_scout = staged and model.role == "scout"
        if is_scout:
            views, weight = ("1",), 0.0
        elif staged and len(experts) > 1 and model is experts[0]:
            views, weight = preset.views[:1], preset.screen_weight
        elif model.takes_heat and model not in experts:
            views, weight = preset.heat_views, 1
        else:
            views, weight = preset.views if model in experts else preset.plain_views, 1
        weight = weight if weights is None else weights[index]
        floor = preset.candidate_score if is_scout else preset.floor
        if weight > 0 or is_scout:
            predictors += [
                Predictor(model, View.parse(view), weight / len(views), floor, preset) for view in views
            ]
    return predictors
