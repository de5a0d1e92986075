"""Strews stones, stains and gaps in foliage over the ground of a batch.

Labelled photos show few kinds of ground. Without these, a network learns that any blob unlike its
surroundings is a person.
"""

from __future__ import annotations

import torch
from torch import Tensor
from torch.nn import functional

from sar_detect.training.batch import GROUND
from sar_detect.training.lighting import box_blur

_CELL_PX = (32, 16, 8, 4, 2)  # the grains of noise


def scatter(images: Tensor, regions: Tensor) -> Tensor:
    """Change RGB (B, 3, H, W), 0 to 1, keeping clear of people."""
    count, _, side, _ = images.shape

    def uniform(low: float, high: float, channels: int = 1) -> Tensor:
        return torch.empty(count, channels, 1, 1, device=images.device).uniform_(low, high)

    def noise(peak_octave: Tensor) -> Tensor:
        """About unit variance, and mostly of one grain."""
        strengths = (
            -0.9 * (torch.arange(len(_CELL_PX), device=images.device)[:, None, None] - peak_octave).abs()
        ).exp()
        grains = [
            torch.randn(count, 1, side // cell + 1, side // cell + 1, device=images.device)
            for cell in _CELL_PX
        ]
        layers = torch.cat([functional.interpolate(grain, side, mode="bilinear") for grain in grains], 1)
        return (layers * strengths).sum(1, keepdim=True) / (0.67 * strengths.norm(dim=1, keepdim=True))

    occupied = (regions != GROUND)[:, None].float()
    near_people = functional.interpolate(functional.avg_pool2d(occupied, 3, 1, 1), side, mode="bilinear")
    is_bare = occupied.amax((1, 2, 3), keepdim=True) == 0
    # Where it can, it takes the outlines of another crop's lights or darks, which no noise imitates.
    tones = box_blur(images.mean(1, keepdim=True))
    deviation, mean = torch.std_mean(tones, (2, 3), keepdim=True)
    tones = (tones - mean) / (deviation + 0.02) * uniform(-1, 1).sign() + 0.3
    shapes = torch.where(is_bare.roll(2, 0), tones.roll(2, 0), noise(uniform(0, 1.5)))
    depth = shapes - uniform(0.7, 2.0) - 5 * near_people
    cover = (depth * uniform(3, 12) + 0.5).clamp(0, 1)
    cover = cover.lerp(box_blur(cover), uniform(0.5, 1))

    facets = noise(uniform(1, 2.5))
    facets = facets.lerp(facets.round(), uniform(0, 1)) * uniform(0.04, 0.25) + noise(
        uniform(3, 4)
    ) * uniform(0, 0.08)
    warmth = (uniform(-0.14, 0.2) * torch.tensor([1.0, 0.0, -1.2], device=images.device)[:, None, None]).exp()
    stone = uniform(0.1, 1.15) * warmth * uniform(0.96, 1.04, 3) * (1 + facets)
    stain = images * uniform(0.3, 0.8) * warmth
    kind = uniform(0, 1)
    is_gap, is_stain = (kind < 0.55) & is_bare.roll(1, 0), kind > 0.82
    filling = torch.where(is_gap, images.roll(1, 0), torch.where(is_stain, stain, stone))

    shift = torch.randint(-5, 6, (2,)).tolist()
    shadow = cover.roll(shift, (2, 3)) * uniform(-0.4, 0.8).clamp(min=0) * ~is_stain
    return (images * (1 - shadow)).lerp(filling.clamp(0, 1), cover)
