"""A timm backbone, cut at stride 16, under a small top-down neck."""

from __future__ import annotations

from typing import Any

import timm
import torch
from torch import nn
from torch.nn import functional

from sar_detect.errors import UsageError
from sar_detect.networks.convnext import hidden_channels, make_blocks_plain

# People are small, and the stages past this one hold three quarters of a backbone's weights.
DEEPEST_STRIDE = 16


def conv_block(inputs: int, outputs: int, kernel: int, stride: int = 1) -> nn.Sequential:
    return nn.Sequential(
        nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, bias=False),
        nn.BatchNorm2d(outputs),
        nn.ReLU(),
    )


class TimmBody(nn.Module):
    """Gives one feature map of `width` channels, at `stride`.

    `zoom` enlarges the input first. That shows the backbone people nearer the size that it was pretrained
    on, at `zoom` squared times the cost, so it suits models that see few windows. `hidden_share` makes a
    ConvNeXt exportable, and keeps that share of each block's hidden channels.
    """

    backbone: Any

    def __init__(
        self,
        backbone: str,
        width: int = 96,
        stride: int = 8,
        zoom: int = 1,
        hidden_share: float | None = None,
        pretrained: bool = False,
    ) -> None:
        super().__init__()
        # timm also takes "hf-hub:" and "local-dir:" names, which would let a checkpoint start a download.
        if ":" in backbone or not timm.is_model(backbone):
            raise UsageError(f"timm has no backbone called {backbone!r}")
        self.strides, self.channels, self.zoom = (stride,), (width,), zoom
        model: Any = timm.create_model(backbone, pretrained=pretrained)
        self.backbone, stages = model, model.feature_info
        finest = min(stride * zoom, DEEPEST_STRIDE // 2)
        self.stages = [i for i, stage in enumerate(stages) if finest <= stage["reduction"] <= DEEPEST_STRIDE]
        self.backbone.prune_intermediate_layers(self.stages, prune_norm=True)
        # How much of the classifier's head pruning leaves differs between timm's versions.
        self.backbone.head = nn.Identity()
        self._absorb_normalisation()
        if hidden_share is not None:
            for block in make_blocks_plain(self.backbone):
                block.keep(torch.arange(hidden_channels(block, hidden_share)))
        # A stage finer than the output is brought down to it by its lateral's own stride.
        steps = [max(1, stride * zoom // stages[i]["reduction"]) for i in self.stages]
        self.laterals = nn.ModuleList(
            conv_block(stages[i]["num_chs"], width, 2 * step - 1, step) for i, step in zip(self.stages, steps)
        )
        self.enlarges = [stages[i]["reduction"] > stride * zoom for i in self.stages]
        self.smoother = conv_block(width, width, 3)

    @torch.no_grad()
    def _absorb_normalisation(self) -> None:
        """Make the first convolution take 0 to 1, which saves a pass over every pixel of every photo."""
        config = self.backbone.pretrained_cfg
        first = self.backbone.get_submodule(config["first_conv"])
        first.weight /= torch.tensor(config["std"])[:, None, None]
        if first.bias is not None:  # otherwise a batch norm follows, and takes the mean away
            first.bias -= first.weight.sum((2, 3)) @ torch.tensor(config["mean"])

    def zoomed(self, images: torch.Tensor) -> torch.Tensor:
        if self.zoom == 1:
            return images
        return functional.interpolate(images, scale_factor=float(self.zoom), mode="bilinear")

    def forward(self, images: torch.Tensor) -> list[torch.Tensor]:
        maps = self.backbone.forward_intermediates(
            self.zoomed(images), indices=self.stages, stop_early=True, intermediates_only=True
        )
        merged = None
        for features, lateral, enlarges in zip(maps[::-1], self.laterals[::-1], self.enlarges[::-1]):
            merged = lateral(features) if merged is None else lateral(features) + merged
            if enlarges:
                merged = functional.interpolate(merged, scale_factor=2.0)
        return [self.smoother(merged)]
