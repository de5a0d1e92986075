"""The paper's anchor-based head, on either kind of body."""

from __future__ import annotations

from typing import Any, Mapping, Sequence

import torch
from torch import nn

from sar_detect.errors import UsageError
from sar_detect.networks.small_body import SmallBody
from sar_detect.networks.timm_body import TimmBody
from sar_detect.networks.yolo import DEPTH_AND_WIDTH, YoloBody

VALUES_PER_ANCHOR = 5  # x, y, w, h, objectness
OBJECTNESS_PRIOR_LOGIT = -5.0  # nearly every cell is empty, so start by saying so


class Head(nn.Module):
    def __init__(self, channels: Sequence[int], anchors_per_cell: int) -> None:
        super().__init__()
        self.convs = nn.ModuleList(nn.Conv2d(c, anchors_per_cell * VALUES_PER_ANCHOR, 1) for c in channels)
        for conv in self.convs.children():
            bias = conv.get_parameter("bias").data
            bias.zero_()
            bias[4::VALUES_PER_ANCHOR] = OBJECTNESS_PRIOR_LOGIT

    def forward(self, maps: Sequence[torch.Tensor]) -> list[torch.Tensor]:
        return [conv(features) for conv, features in zip(self.convs, maps)]


def make_body(architecture: Mapping[str, Any], pretrained: bool = False) -> YoloBody | TimmBody | SmallBody:
    """`architecture` is `{"yolo": "s"}`, or a body's arguments, such as `{"backbone": "resnet18"}`."""
    if architecture.get("backbone") == "small":
        return SmallBody(**{key: value for key, value in architecture.items() if key != "backbone"})
    if "yolo" not in architecture:
        return TimmBody(**architecture, pretrained=pretrained)
    if len(architecture) > 1 or architecture["yolo"] not in DEPTH_AND_WIDTH:
        raise UsageError(f"yolo takes one of {', '.join(DEPTH_AND_WIDTH)}, and no other key beside it")
    return YoloBody(architecture["yolo"])


class Network(nn.Module):
    """RGB (N, 3, H, W), 0 to 1, in; raw maps out, laid out as ModelSpec describes."""

    def __init__(
        self,
        architecture: Mapping[str, Any],
        anchors_wh: Sequence[Sequence[Sequence[float]]],
        pretrained: bool = False,
    ) -> None:
        super().__init__()
        self.architecture = dict(architecture)
        self.anchors_wh = tuple(tuple((float(w), float(h)) for w, h in level) for level in anchors_wh)
        self.body = make_body(architecture, pretrained)
        self.strides = tuple(self.body.strides)
        self.head = Head(self.body.channels, len(anchors_wh[0]))

    def forward(self, images: torch.Tensor) -> list[torch.Tensor]:
        return self.head(self.body(images))
