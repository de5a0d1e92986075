"""A ConvNeXt block made of convolutions alone, which can be exported and made narrower."""

from __future__ import annotations

from typing import Any

import torch
from timm.layers import LayerNorm2d
from timm.models.convnext import ConvNeXtBlock
from torch import nn

from sar_detect.errors import UsageError


class PlainBlock(nn.Module):
    """Computes what timm's block does, with its scales folded into the convolutions."""

    @torch.no_grad()
    def __init__(self, block: Any) -> None:
        super().__init__()
        first, second = block.mlp.fc1, block.mlp.fc2
        first_weight, second_weight = first.weight.flatten(1), second.weight.flatten(1)
        # These few weights stay as pretrained: their gradient would more than double a CPU's training time.
        self.mix = block.conv_dw.requires_grad_(False)
        self.norm = LayerNorm2d(self.mix.out_channels, block.norm.eps, affine=False)
        self.expand = pointwise(first_weight * block.norm.weight, first.bias + first_weight @ block.norm.bias)
        self.activation = block.mlp.act
        self.reduce = pointwise(second_weight * block.gamma[:, None], second.bias * block.gamma)

    def hidden(self, features: torch.Tensor) -> torch.Tensor:
        return self.activation(self.expand(self.norm(self.mix(features))))

    def forward(self, features: torch.Tensor) -> torch.Tensor:
        return self.reduce(self.hidden(features)) + features

    def keep(self, channels: torch.Tensor) -> None:
        """Drop all of the hidden channels but these."""
        self.expand = pointwise(self.expand.weight[channels], self.expand.get_parameter("bias")[channels])
        self.reduce = pointwise(self.reduce.weight[:, channels], self.reduce.get_parameter("bias"))


def pointwise(weight: torch.Tensor, bias: torch.Tensor) -> nn.Conv2d:
    conv = nn.Conv2d(weight.shape[1], len(weight), 1, device=weight.device)
    conv.load_state_dict({"weight": weight.reshape(conv.weight.shape), "bias": bias})
    return conv


def make_blocks_plain(backbone: nn.Module) -> list[PlainBlock]:
    """Replace timm's blocks in place, and return all of the plain ones in order."""
    for name, module in list(backbone.named_modules()):
        if isinstance(module, ConvNeXtBlock) and module.gamma is not None:
            if not isinstance(module.norm, nn.LayerNorm):
                raise UsageError("only a ConvNeXt with layer norms has a hidden_share")
            backbone.set_submodule(name, PlainBlock(module))
    blocks = [module for module in backbone.modules() if isinstance(module, PlainBlock)]
    if not blocks:
        raise UsageError("only a ConvNeXt (version 1) backbone has a hidden_share")
    return blocks


def hidden_channels(block: PlainBlock, hidden_share: float) -> int:
    """A ConvNeXt's whole hidden layer is four times as wide as its block. Int8 kernels like sixteens."""
    return 16 * max(1, round(hidden_share * block.mix.out_channels / 4))
