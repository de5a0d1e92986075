"""What the crop sampler hands to the loss."""

from __future__ import annotations

from typing import NamedTuple

import torch
from torch import Tensor

REGION_STRIDE = 4
GROUND, PERSON, IGNORED = 0, 1, 2
NO_ID = -1
LEAST_VISIBLE_SHARE = 0.5  # of a person, to be taught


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

    def middle(self, margin_px: int) -> Batch:
        """The same crops without their margins. People who are then mostly cut off are ignored."""
        if not margin_px:
            return self
        images = without_margin(self.images.movedim(3, 1), margin_px).movedim(1, 3)
        centres, halves = self.boxes[:, :2] - margin_px, self.boxes[:, 2:] / 2
        starts, ends = ((centres + sign * halves).clamp(0, images.shape[1]) for sign in (-1, 1))
        is_shown = (ends - starts).prod(1) >= LEAST_VISIBLE_SHARE * self.boxes[:, 2:].prod(1)
        regions = without_margin(self.regions, margin_px // REGION_STRIDE)
        cells = torch.arange(regions.shape[1], device=regions.device)[:, None] * REGION_STRIDE
        across, down = ((cells + REGION_STRIDE > starts[:, None]) & (cells < ends[:, None])).unbind(2)
        is_cut = (down[:, :, None] & across[:, None] & ~is_shown[:, None, None]).float()
        cut_people = is_cut.new_zeros(regions.shape).index_add(0, self.box_crops, is_cut)
        to_photo = self.to_photo.clone()
        to_photo[..., 2] += margin_px * to_photo[..., :2].sum(-1)
        return self._replace(
            images=images,
            regions=regions.masked_fill(cut_people > 0, IGNORED),
            to_photo=to_photo,
            boxes=torch.cat([(starts + ends) / 2, ends - starts], 1)[is_shown],
            box_crops=self.box_crops[is_shown],
            box_weights=self.box_weights[is_shown],
            person_ids=self.person_ids[is_shown],
        )


def without_margin(maps: Tensor, cells: int) -> Tensor:
    return maps[..., cells : maps.shape[-2] - cells, cells : maps.shape[-1] - cells]
