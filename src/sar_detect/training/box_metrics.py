"""Similarities of boxes given as centre x, centre y, w, h. Each is 1 for equal boxes, and they broadcast."""

from __future__ import annotations

import math
from typing import Callable

import torch
from torch import Tensor

# A box is a Gaussian whose deviations are its semi-axes. A narrower one is lost in the kernel, and a wrong
# width then costs next to nothing.
SIGMA_PER_SIDE = 1 / 2
NWD_SCALE_PX = 12.8  # as Wang et al. (2021) set it
_EPSILON = 1e-7


def mmd_squared(boxes: Tensor, truth: Tensor) -> Tensor:
    """The paper's equation 7 in the limit of many samples, where each mean of the kernel has a closed form.

    The bandwidth is the true box's longer semi-axis, so a prediction cannot widen the kernel by growing.
    """
    bandwidth = (truth[..., 2:].amax(-1, keepdim=True) / 2) ** 2
    ours, theirs = (boxes[..., 2:] * SIGMA_PER_SIDE) ** 2, (truth[..., 2:] * SIGMA_PER_SIDE) ** 2
    spread = bandwidth + ours + theirs
    across = (bandwidth / spread).sqrt() * torch.exp(-((boxes[..., :2] - truth[..., :2]) ** 2) / (2 * spread))
    within_ours, within_theirs = ((bandwidth / (bandwidth + 2 * own)).sqrt() for own in (ours, theirs))
    return _product(within_ours) + _product(within_theirs) - 2 * _product(across)


def mmd(boxes: Tensor, truth: Tensor) -> Tensor:
    return 1 - (mmd_squared(boxes, truth).clamp(min=0) / 2 + _EPSILON).sqrt()


def iou(boxes: Tensor, truth: Tensor) -> Tensor:
    return _overlap(boxes, truth)[0]


def giou(boxes: Tensor, truth: Tensor) -> Tensor:
    overlap, union, hull_wh = _overlap(boxes, truth)
    return overlap - 1 + union / _product(hull_wh)


def diou(boxes: Tensor, truth: Tensor) -> Tensor:
    return _distance_overlap(boxes, truth)[0]


def ciou(boxes: Tensor, truth: Tensor) -> Tensor:
    similarity, overlap = _distance_overlap(boxes, truth)
    angles = torch.atan2(truth[..., 2], truth[..., 3]) - torch.atan2(boxes[..., 2], boxes[..., 3])
    shape = 4 / math.pi**2 * angles**2
    return similarity - shape * (shape / (1 - overlap + shape + _EPSILON)).detach()


def nwd(boxes: Tensor, truth: Tensor) -> Tensor:
    squares = (boxes - truth) ** 2
    return torch.exp(
        -(squares[..., :2].sum(-1) + squares[..., 2:].sum(-1) / 4 + _EPSILON).sqrt() / NWD_SCALE_PX
    )


METRICS: dict[str, Callable[[Tensor, Tensor], Tensor]] = {
    metric.__name__: metric for metric in (mmd, iou, giou, diou, ciou, nwd)
}


def _overlap(boxes: Tensor, truth: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """IoU, the union's area, and the sides of the smallest box round both."""
    reach = (boxes[..., 2:] + truth[..., 2:]) / 2 - (boxes[..., :2] - truth[..., :2]).abs()
    shared_wh = torch.minimum(reach, torch.minimum(boxes[..., 2:], truth[..., 2:]))
    shared = _product(shared_wh.clamp(min=0))
    union = _product(boxes[..., 2:]) + _product(truth[..., 2:]) - shared + _EPSILON
    return shared / union, union, boxes[..., 2:] + truth[..., 2:] - shared_wh


def _distance_overlap(boxes: Tensor, truth: Tensor) -> tuple[Tensor, Tensor]:
    overlap, _, hull_wh = _overlap(boxes, truth)
    return overlap - ((boxes[..., :2] - truth[..., :2]) ** 2).sum(-1) / (hull_wh**2).sum(-1), overlap


def _product(pairs: Tensor) -> Tensor:
    # Tensor.prod's backward pass looks for zeros, which stalls a GPU.
    return pairs[..., 0] * pairs[..., 1]
