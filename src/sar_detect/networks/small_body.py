"""A small body for people of a few pixels, trained from scratch. It is quick enough to see every pixel."""

from __future__ import annotations

from typing import Sequence

import torch
from torch import nn
from torch.nn import functional

from sar_detect.networks.timm_body import conv_block
from sar_detect.networks.yolo import Residual


class SmallBody(nn.Module):
    """Gives one feature map at stride 4. `widths` are the channels at strides 2, 4, 8 and so on."""

    def __init__(self, widths: Sequence[int] = (16, 32, 64, 64)) -> None:
        super().__init__()
        self.strides, self.channels = (4,), (widths[1],)
        self.stem = conv_block(3, widths[0], 3, 2)
        self.stages = nn.ModuleList(
            nn.Sequential(
                conv_block(fine, coarse, 3, 2),
                Residual(conv_block(coarse, coarse, 3), conv_block(coarse, coarse, 3)),
            )
            for fine, coarse in zip(widths, widths[1:])
        )
        steps = list(zip(widths[1:], widths[2:]))[::-1]
        self.narrow = nn.ModuleList(conv_block(coarse, fine, 1) for fine, coarse in steps)
        self.mix = nn.ModuleList(conv_block(fine, fine, 3) for fine, _ in steps)

    def forward(self, images: torch.Tensor) -> list[torch.Tensor]:
        maps = [self.stem(images)]
        for stage in self.stages:
            maps.append(stage(maps[-1]))
        merged = maps.pop()
        for narrow, mix in zip(self.narrow, self.mix):
            merged = mix(maps.pop() + functional.interpolate(narrow(merged), scale_factor=2.0))
        return [merged]
