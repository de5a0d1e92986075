"""Makes a trained ConvNeXt narrower, with little loss and no training."""

from __future__ import annotations

import copy
from typing import Any, Sequence

import torch
from torch import Tensor
from tqdm import tqdm

from sar_detect.networks.convnext import PlainBlock, hidden_channels, make_blocks_plain, pointwise
from sar_detect.networks.detector import Network

RIDGE = 1e-4  # of the mean variance: it keeps channels that the crops hardly excite from huge weights
DROPPED_AT_ONCE = 16
MOST_PLACES = 2048  # of a batch's feature map; neighbouring places say much the same


@torch.no_grad()
def pruned(network: Network, hidden_share: float, batches: Sequence[Tensor]) -> Network:
    """Each block keeps the hidden channels that best predict what the whole network had after that block.

    Its output layer is then fitted to that by least squares, which also makes up for the blocks before it.
    """
    narrow = copy.deepcopy(network).eval()
    body: Any = narrow.body
    blocks = make_blocks_plain(body)
    whole = dict(zip(blocks, copy.deepcopy(blocks)))
    layers = [layer for stage in body.backbone.stages for layer in (stage.downsample, *stage.blocks)]
    ours = theirs = [body.backbone.stem(body.zoomed(images)) for images in batches]
    for layer in tqdm(layers, "pruning", leave=False, disable=None):
        theirs = [whole.get(layer, layer)(features) for features in theirs]
        if isinstance(layer, PlainBlock):
            _refit(layer, hidden_channels(layer, hidden_share), ours, theirs)
        ours = [layer(features) for features in ours]
    narrow.architecture["hidden_share"] = hidden_share
    return narrow


def _refit(block: PlainBlock, channels: int, inputs: Sequence[Tensor], wanted: Sequence[Tensor]) -> None:
    rows = []
    for features, outputs in zip(inputs, wanted):
        places = torch.cat([block.hidden(features), outputs - features], 1).movedim(1, -1).flatten(0, 2)
        rows.append(places[torch.randperm(len(places))[:MOST_PLACES]])
    samples, width = torch.cat(rows), block.expand.out_channels
    means, covariance = samples.mean(0).double(), samples.T.cov().double()
    gram, cross = covariance[:width, :width], covariance[:width, width:]
    gram.diagonal().add_(RIDGE * gram.diagonal().mean())
    # A few output channels are huge, and must not decide alone.
    spreads = covariance.diagonal()[width:].sqrt()
    kept = _most_needed(gram, cross / (spreads + spreads.median()), channels)
    weight = torch.linalg.solve(gram[kept][:, kept], cross[kept]).T
    block.keep(kept)
    block.reduce = pointwise(weight, means[width:] - weight @ means[kept])


def _most_needed(gram: Tensor, cross: Tensor, count: int) -> Tensor:
    """Drop the inputs of a linear fit, those first whose loss the others can best make up for."""
    kept, inverse = torch.arange(len(gram)), gram.inverse()
    while len(kept) > count:
        costs = (inverse @ cross[kept]).square().sum(1) / inverse.diagonal()
        step = min(DROPPED_AT_ONCE, len(kept) - count)
        gone, left = costs.argsort().split([step, len(kept) - step])
        shared = inverse[left][:, gone]
        inverse = inverse[left][:, left] - shared @ torch.linalg.solve(inverse[gone][:, gone], shared.T)
        kept = kept[left]
    return kept.sort().values
