"""Label assignment and the detection loss."""

from __future__ import annotations

from typing import NamedTuple, Sequence

import cv2
import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from sar_detect.networks.detector import VALUES_PER_ANCHOR
from sar_detect.training.batch import GROUND, IGNORED, REGION_STRIDE, Batch
from sar_detect.training.box_metrics import METRICS, iou
from sar_detect.training.recipe import ModelRecipe

Anchors = Sequence[Sequence[Sequence[float]]]  # w and h, for each anchor of each level

ANCHORS_PER_CELL = 3
# Of the twelve slots round a person. With fewer, a score says more about where the centre is than about
# whether anybody is there.
POSITIVES_PER_PERSON = 10
ANCHOR_REACH = 4  # decoding stretches an anchor this many times at most
# A box at least this good is taught a score of 1, and a worse one less, so that good boxes rank first.
FULL_SCORE_IOU = 0.6
DISTIL_WEIGHT = 0.5


class Outcome(NamedTuple):
    losses: dict[str, Tensor]
    person_scores: Tensor  # (M,): the best score that each person was given
    alarm_scores: Tensor  # (B,): the best score on each crop's bare ground
    alarm_boxes: Tensor  # (B, 4)


def fit_anchors(wh: np.ndarray, levels: int) -> Anchors:
    """k-means on the logs of the sides, since decoding scales an anchor. Small ones go to fine levels."""
    cv2.setRNGSeed(0)
    stop = (cv2.TERM_CRITERIA_MAX_ITER, 50, 0.0)
    logs, count = np.log(wh, dtype=np.float32), levels * ANCHORS_PER_CELL
    centres = cv2.kmeans(logs, count, np.empty(0), stop, 5, cv2.KMEANS_PP_CENTERS)[2]
    ordered = np.exp(centres[centres.sum(1).argsort()], dtype=float).round(1).reshape(levels, -1, 2)
    return tuple(tuple((w, h) for w, h in level) for level in ordered.tolist())


class DetectionLoss:
    """For square crops of the recipe's size. A slot is one anchor in one cell of one level."""

    def __init__(
        self, strides: Sequence[int], anchors_wh: Anchors, recipe: ModelRecipe, device: torch.device
    ) -> None:
        self.recipe, self.strides = recipe, strides
        priors = []
        for stride, anchors in zip(strides, anchors_wh):
            centres = (torch.arange(recipe.crop_px // stride) + 0.5) * stride
            cells = torch.cartesian_prod(centres, centres).flip(1)
            priors += [
                torch.cat([cells, torch.tensor([[*wh, stride]]).expand(len(cells), 3)], 1) for wh in anchors
            ]
        self.priors, self.slot_strides = torch.cat(priors).to(device).split([4, 1], 1)
        # One row for each anchor of each level: its first slot, its stride, and the cells along a side.
        sides = [recipe.crop_px // stride for stride in strides for _ in anchors_wh[0]]
        self.sides = torch.tensor(sides, device=device)[:, None]
        self.first_slots = (self.sides**2).cumsum(0) - self.sides**2
        self.neighbours = torch.tensor([[0, 0], [1, 0], [0, 1], [1, 1]], device=device)

    def decode(self, maps: Sequence[Tensor]) -> tuple[Tensor, Tensor]:
        """Boxes (B, slots, 4) and objectness logits (B, slots)."""
        levels = [
            m.float().unflatten(1, (-1, VALUES_PER_ANCHOR)).permute(0, 1, 3, 4, 2).flatten(1, 3) for m in maps
        ]
        values = torch.cat(levels, 1)
        doubled = 2 * values[..., :4].sigmoid()
        centres = self.priors[:, :2] + (doubled[..., :2] - 1) * self.slot_strides
        return torch.cat([centres, self.priors[:, 2:] * doubled[..., 2:] ** 2], -1), values[..., 4]

    def assign(self, batch: Batch) -> tuple[Tensor, Tensor]:
        """Each person's most similar slots, numbered across the batch, and whether the person has each.

        Masks stand in for selection throughout, because selecting makes a GPU wait for the host.
        """
        truth = batch.boxes[:, None]
        in_cells = truth[:, None, :, :2] / self.recipe.crop_px * self.sides[..., None]
        cells = (in_cells - 0.5).floor().long() + self.neighbours
        on_grid = ((cells >= 0) & (cells < self.sides[..., None])).all(-1).flatten(1)
        slots = (self.first_slots + cells[..., 1] * self.sides + cells[..., 0]).flatten(1) * on_grid
        priors = self.priors[slots]
        stretch = truth[..., 2:] / priors[..., 2:]
        in_reach = torch.maximum(stretch, 1 / stretch).amax(-1) < ANCHOR_REACH
        similarity = METRICS[self.recipe.assign](priors, truth).masked_fill(~(on_grid & in_reach), -torch.inf)
        similarity, best = similarity.topk(POSITIVES_PER_PERSON, 1)
        slots = slots.gather(1, best) + batch.box_crops[:, None] * len(self.priors)
        # A slot that two people want goes to the one that it resembles more.
        claims = similarity.new_full((len(batch.images) * len(self.priors),), -torch.inf)
        claims.scatter_reduce_(0, slots.flatten(), similarity.flatten(), "amax")
        return slots, similarity.isfinite() & (similarity == claims[slots])

    def __call__(self, maps: Sequence[Tensor], batch: Batch, teacher_maps: Sequence[Tensor] = ()) -> Outcome:
        boxes, logits = self.decode(maps)
        slots, held = self.assign(batch)
        chosen, truth = boxes.flatten(0, 1).index_select(0, slots.flatten()), batch.boxes[:, None]
        chosen = chosen.view(*slots.shape, 4)
        weights = held * batch.box_weights[:, None]
        # The floor keeps a batch with few people from making a huge step.
        positives = weights.sum().clamp(min=len(logits))

        def spread(values: Tensor) -> Tensor:
            flat = logits.new_zeros(logits.numel()).scatter_reduce_(
                0, slots.flatten(), values.flatten(), "amax"
            )
            return flat.view_as(logits)

        regions = self._regions_of_slots(batch.regions)
        quality = (iou(chosen.detach(), truth) / FULL_SCORE_IOU).clamp(0.2, 1)
        targets = spread(quality * held)
        slot_weights = torch.where(
            targets > 0, spread(weights), (regions != IGNORED) * batch.crop_weights[:, None]
        )
        losses = {
            "box": (self._box_loss(chosen, truth) * weights).sum() / positives,
            "score": functional.binary_cross_entropy_with_logits(
                logits, targets, slot_weights, reduction="sum"
            )
            / positives,
        }
        if teacher_maps:
            losses["distil"] = DISTIL_WEIGHT * self._distillation(boxes, logits, teacher_maps) / positives

        scores = logits.detach().sigmoid()
        alarm_scores, alarm_slots = (scores * (regions == GROUND) * (targets == 0)).max(1)
        alarm_boxes = boxes.detach().gather(1, alarm_slots[:, None, None].expand(-1, 1, 4))[:, 0]
        return Outcome(losses, scores.flatten()[slots].amax(1), alarm_scores, alarm_boxes)

    def _box_loss(self, boxes: Tensor, truth: Tensor) -> Tensor:
        terms = [weight * (1 - METRICS[name](boxes, truth)) for name, weight in self.recipe.box_loss.items()]
        return torch.stack(terms).sum(0)

    def _distillation(self, boxes: Tensor, logits: Tensor, teacher_maps: Sequence[Tensor]) -> Tensor:
        """Scores are matched at a temperature of 2, so that what the teacher only suspects counts too."""
        their_boxes, their_logits = self.decode(teacher_maps)
        soft = (their_logits / 2).sigmoid()
        cross_entropy = functional.binary_cross_entropy_with_logits(logits / 2, soft, reduction="sum")
        entropy = functional.binary_cross_entropy_with_logits(their_logits / 2, soft, reduction="sum")
        return (
            4 * (cross_entropy - entropy)
            + (self._box_loss(boxes, their_boxes) * their_logits.sigmoid()).sum()
        )

    def _regions_of_slots(self, regions: Tensor) -> Tensor:
        levels = (functional.max_pool2d(regions.float(), stride // REGION_STRIDE) for stride in self.strides)
        return torch.cat([level.flatten(1).repeat(1, ANCHORS_PER_CELL) for level in levels], 1)
