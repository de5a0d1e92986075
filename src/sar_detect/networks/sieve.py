"""The sieve: a network as small as the scout, which scores the middle of a window."""

from __future__ import annotations

from typing import Any, Mapping

from torch import Tensor, nn

from sar_detect.networks.timm_body import TimmBody, conv_block

SIDE_PX, WINDOW_PEOPLE = 48, 2.0
_HEAD_CHANNELS = 64


class Sieve(nn.Module):
    """RGB (N, 3, side, side), 0 to 1, in; a logit, (N, 1, 1, 1), out. `architecture` is a scout's."""

    def __init__(self, architecture: Mapping[str, Any]) -> None:
        super().__init__()
        self.architecture = dict(architecture)
        self.strides, self.anchors_wh = (SIDE_PX,), (((SIDE_PX / WINDOW_PEOPLE,) * 2,),)
        self.body = TimmBody(**architecture)
        self.gather = conv_block(self.body.channels[0], _HEAD_CHANNELS, 3, 2)
        self.head = nn.Conv2d(_HEAD_CHANNELS, 1, SIDE_PX // self.body.strides[0] // 2)

    def forward(self, images: Tensor) -> list[Tensor]:
        return [self.head(self.gather(self.body(images)[0]))]
