"""What the crop sampler hands to the loss."""

from __future__ import annotations

from typing import NamedTuple

from torch import Tensor

REGION_STRIDE = 4
GROUND, PERSON, IGNORED = 0, 1, 2
NO_ID = -1


class Batch(NamedTuple):
    """B crops that hold M people between them."""

    images: Tensor  # (B, H, W, 3) uint8
    regions: Tensor  # (B, H / REGION_STRIDE, W / REGION_STRIDE): GROUND, PERSON or IGNORED
    crop_weights: Tensor  # (B,)
    photo_ids: Tensor  # (B,): NO_ID where false alarms are not to be mined
    to_photo: Tensor  # (B, 2, 3), from crop pixels
    boxes: Tensor  # (M, 4): centre x, centre y, w, h
    box_crops: Tensor  # (M,)
    box_weights: Tensor  # (M,)
    person_ids: Tensor  # (M,): NO_ID for pastes

    def floats(self) -> Tensor:
        """RGB (B, 3, H, W), 0 to 1. A CPU changes the lighting twice as fast when each colour is a plane."""
        return self.images.permute(0, 3, 1, 2).contiguous() / 255
