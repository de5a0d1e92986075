"""Many boxes on one person become one: non-maximum suppression and weighted boxes fusion.

Both are defined as loops over the boxes, best first. Here a guess at every box's fate is corrected all at
once until nothing changes. Each round settles at least the first box that was wrong, so the end is exactly
the loop's result, and it takes a handful of rounds.
"""

from __future__ import annotations

from typing import Callable, Sequence

import numpy as np

from sar_detect.boxes import centres, from_centres, iou, paired_iou, points_within
from sar_detect.detections import Detections

_FIXED_POINT = 2.0**32
_CHUNK = 1500  # boxes that are compared with each other at once, since all of them may overlap
_FEW_PAIRS = 4000  # below this, measuring every pair is quicker than finding the near ones
_LEAST_MASS = 1e-5  # lets a box with a score of zero keep its place


def nms(detections: Detections, iou_threshold: float) -> Detections:
    """Keep, best first, each box that overlaps no better kept box by more than the threshold."""
    if len(detections) < 2:
        return detections
    order = (-detections.scores).argsort(kind="stable")
    return detections[order[unsuppressed(detections.xyxy[order], iou_threshold)]]


def unsuppressed(xyxy: np.ndarray, iou_threshold: float) -> np.ndarray:
    """The indices of the boxes that overlap no earlier kept box by more than the threshold."""
    kept = np.empty(0, np.intp)
    for start in range(0, len(xyxy), _CHUNK):
        chunk = np.arange(start, min(start + _CHUNK, len(xyxy)))
        if len(kept):
            chunk = np.delete(chunk, _overlapping(xyxy[kept], xyxy[chunk], iou_threshold)[1])
        boxes = xyxy[chunk]
        better, worse = _overlapping(boxes, boxes, iou_threshold)
        ranked = better < worse
        kept = np.concatenate([kept, chunk[survivors(len(chunk), better[ranked], worse[ranked])]])
    return kept


def best_matches(xyxy: np.ndarray, others: np.ndarray, iou_threshold: float) -> np.ndarray:
    """For each box, the other that it overlaps most, or -1 if none by more than the threshold."""
    if not len(xyxy) or not len(others):
        return np.full(len(xyxy), -1)
    if len(xyxy) * len(others) < _FEW_PAIRS:
        overlaps = iou(xyxy, others)
        return np.where(overlaps.max(1) > iou_threshold, overlaps.argmax(1), -1)
    box, other = _overlapping(xyxy, others, iou_threshold)
    order = np.argsort(paired_iou(xyxy[box], others[other]))
    matches = np.full(len(xyxy), -1)
    matches[box[order]] = other[order]
    return matches


def _overlapping(a: np.ndarray, b: np.ndarray, iou_threshold: float) -> tuple[np.ndarray, np.ndarray]:
    """Indices (in a, in b) of the boxes that overlap by more than the threshold."""
    if len(a) * len(b) < _FEW_PAIRS:
        first, second = (iou(a, b) > iou_threshold).nonzero()
        return first, second
    first, second = points_within(_reach(a, iou_threshold), centres(b))
    overlaps = paired_iou(a.take(first, 0), b.take(second, 0)) > iou_threshold
    return first[overlaps], second[overlaps]


def survivors(count: int, better: np.ndarray, worse: np.ndarray) -> np.ndarray:
    """The mask of what is left when each `better` index that is itself left removes its `worse` one."""
    kept = np.ones(count, bool)
    while len(better):
        corrected = np.ones(count, bool)
        corrected[worse[kept[better]]] = False
        if (corrected == kept).all():
            break
        kept = corrected
    return kept


def weighted_boxes_fusion(
    votes: Sequence[Detections],
    weights: Sequence[float] | None = None,
    iou_threshold: float = 0.55,
    looked: Callable[[np.ndarray], np.ndarray] | None = None,
) -> Detections:
    """Fuse the boxes of several predictors (Solovyev, Wang and Gabruseva, 2021), best first.

    A fused box is the mean of its members, weighted by score and predictor. Its score is the weighted mean of
    each predictor's best score in it, which is zero for a predictor that looked there and gave no box.
    `looked(xyxy)` is the (boxes, predictors) mask of who looked where; without it everyone looked everywhere.
    """
    shares = np.ones(len(votes)) if weights is None else np.asarray(weights, np.float64)
    boxes = Detections.concatenate(votes)
    predictor = np.repeat(np.arange(len(votes)), [len(vote) for vote in votes])
    order = np.argsort(-boxes.scores * shares[predictor], kind="stable")
    order = order[shares[predictor[order]] > 0]
    if not len(order):
        return Detections.empty()
    boxes, predictor, shares = boxes[order], predictor[order], shares / shares.max()

    cluster, xyxy = _cluster(
        boxes.xyxy, np.maximum(boxes.scores * shares[predictor], _LEAST_MASS), iou_threshold
    )
    best = np.full((len(xyxy), len(votes)), -1.0)
    slots, firsts = np.unique(cluster * len(votes) + predictor, return_index=True)
    best.flat[slots] = boxes.scores[firsts]
    counted = (best >= 0) | (True if looked is None else looked(xyxy))
    scores = (np.maximum(best, 0) * shares).sum(1) / (counted * shares).sum(1)
    return Detections(xyxy, scores).best_first()


def _cluster(xyxy: np.ndarray, mass: np.ndarray, iou_threshold: float) -> tuple[np.ndarray, np.ndarray]:
    """Each box joins the cluster whose mean so far it overlaps most. Returns its cluster, and the means."""
    count = len(xyxy)
    index = np.arange(count)
    points = centres(xyxy)
    # Sums of integers are exact, so that no cluster's mean depends on rounding in the clusters before it.
    moments = (np.column_stack([xyxy * mass[:, None], mass]) * _FIXED_POINT).astype(np.int64)
    founder = index
    while True:
        keys = np.sort(founder * count + index)
        members = keys % count
        founds = founder[members] == members
        starts = np.flatnonzero(founds)
        cluster = np.cumsum(founds) - 1
        sums = np.cumsum(moments.take(members, 0), axis=0)
        sums -= (sums.take(starts, 0) - moments.take(members[starts], 0)).take(cluster, 0)
        means = (sums[:, :4] / sums[:, 4:]).astype(np.float32)  # of each cluster, after each member joined

        reach = _reach(means, iou_threshold)
        hulls = np.hstack(
            [np.minimum.reduceat(reach[:, :2], starts), np.maximum.reduceat(reach[:, 2:], starts)]
        )
        near, box = points_within(hulls, points)
        first = members[starts[near]]
        first, box = first[first < box], box[first < box]
        mean_then = means.take(np.searchsorted(keys, first * count + box) - 1, 0)
        overlap = paired_iou(mean_then, xyxy.take(box, 0))
        matches = np.flatnonzero(overlap > iou_threshold)
        matches = matches[np.lexsort((first[matches], -overlap[matches]))]
        joiners, best = np.unique(box[matches], return_index=True)
        corrected = index.copy()
        corrected[joiners] = first[matches[best]]
        if np.array_equal(corrected, founder):
            cluster[members] = cluster.copy()
            return cluster, means[np.append(starts[1:], count) - 1]
        founder = _roots(corrected)


def _roots(parents: np.ndarray) -> np.ndarray:
    """Follow each index's parents to the one that is its own."""
    while not np.array_equal(parents[parents], parents):
        parents = parents[parents]
    return parents


def _reach(xyxy: np.ndarray, iou_threshold: float) -> np.ndarray:
    """The rect that holds the centre of any box that overlaps this one by more than the threshold."""
    return from_centres(centres(xyxy), (xyxy[:, 2:] - xyxy[:, :2]) * (1.001 / max(iou_threshold, 1e-6) - 1))
