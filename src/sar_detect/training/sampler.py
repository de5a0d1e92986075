"""Chooses the crops of each training step. A batch depends only on the seed, the step and what was mined."""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from functools import partial
from typing import Mapping, Sequence

import cv2
import numpy as np
import torch

from sar_detect.boxes import centres, sizes_px
from sar_detect.runtime.scales import best_px
from sar_detect.training.batch import IGNORED, LEAST_VISIBLE_SHARE, NO_ID, PERSON, REGION_STRIDE, Batch
from sar_detect.training.crops import Crop, compressed, cut_crop, visible_shares
from sar_detect.training.mining import NO_ALARMS
from sar_detect.training.pasting import Paster
from sar_detect.training.photo_set import TrainingPhoto
from sar_detect.training.recipe import ModelRecipe, Source

PERSON_CENTRED_SHARE = 0.4
PLENTY_OF_ALARMS = 500  # fewer would be learnt by heart, and may be people whom the labels lack
FALSE_ALARM_SHARE = 0.5  # of the crops that are neither on a person nor on a surveyed false alarm
LARGEST_CRISP_SCALE = 1.45
SCOUT_SCALES = (0.3, 1.6)  # a search hardly enlarges a photo for the scout, as it does an expert's window
OTHER_SCALES = (0.2, 4.5)
GROUND_PERSON_PX = (12, 100)  # bare ground is scaled as if it held people of these sizes
THING_PX, THING_PATCH_PX = 36, 64  # at which hard negatives are cut out
COMPRESSED_SHARE = 0.2
OVERSIZE_SHARE = 0.06  # of the crops round a person: these teach that a head or a leg is not a person


@dataclass(eq=False)
class Mined:
    """What earlier epochs showed to be hard."""

    false_alarms: np.ndarray = field(default_factory=lambda: np.empty((0, 4)))  # photo id, x, y, size
    masks: Sequence[np.ndarray] = ()


class Choice:
    """Draws indices by weight, many times faster than Generator.choice."""

    def __init__(self, weights: np.ndarray) -> None:
        self.ends = np.cumsum(weights, dtype=float)

    def __call__(self, rng: np.random.Generator) -> int:
        return int(self.ends.searchsorted(rng.random() * self.ends[-1], side="right"))


class CropSampler(torch.utils.data.Dataset):
    """`sampler[step]` is a whole batch. People are numbered through the photos in order."""

    surveyed_share = 0.7  # of the crops of ground, where another model's false alarms are known
    crowd_power = -0.25  # a person's weight is the number in their photo to this power

    def __init__(
        self,
        photos: Sequence[TrainingPhoto],
        recipe: ModelRecipe,
        sources: Mapping[str, Source],
        seed: Sequence[int],
        surveyed: np.ndarray = NO_ALARMS,
    ) -> None:
        self.photos, self.recipe, self.seed = photos, recipe, seed
        self.mined, self.surveyed = Mined(), surveyed
        self.scales = SCOUT_SCALES if recipe.role == "scout" else OTHER_SCALES
        names = [p.labels.group if p.labels.group in sources else p.labels.source for p in photos]
        self.sources = [sources.get(name, Source()) for name in names]
        counts = [len(photo.labels.xyxy) for photo in photos]
        self.first_person_ids = np.cumsum([0, *counts])
        self.photo_of_person = np.repeat(np.arange(len(photos)), counts)
        self.xyxy = np.concatenate([photo.labels.xyxy for photo in photos])

        source_ids = np.unique(names, return_inverse=True)[1]
        source_weights = np.array([source.weight for source in self.sources])
        is_pseudo = np.array([photo.is_pseudo_labelled for photo in photos])
        pixels = np.array([math.prod(photo.labels.size_wh) for photo in photos], float)
        # These powers keep one crowd, or one huge photo, from filling the batches.
        person_weights = (
            np.repeat(np.maximum(counts, 1) ** self.crowd_power, counts)
            * np.minimum(sizes_px(self.xyxy), 32) ** 0.5
        )

        def choice(weights: np.ndarray, owners: np.ndarray, pseudo: bool, plenty: int = 1) -> Choice | None:
            """A source gets its whole weight only if it has `plenty` to choose from."""
            weights, sources = weights * (is_pseudo[owners] == pseudo), source_ids[owners]
            totals = (np.bincount(sources, weights) * np.maximum(plenty / np.bincount(sources).clip(1), 1))[
                sources
            ]
            return (
                Choice(weights / np.maximum(totals, 1e-9) * source_weights[owners]) if weights.any() else None
            )

        self.choose_photo = [choice(pixels**0.75, np.arange(len(photos)), pseudo) for pseudo in (False, True)]
        self.choose_person = [
            choice(person_weights, self.photo_of_person, pseudo) for pseudo in (False, True)
        ]
        # Most false alarms are specks, which are mere blurs once enlarged, and teach little.
        crisp_px = best_px(recipe.person_px) / LARGEST_CRISP_SCALE
        alarm_weights = surveyed[:, 4] * np.minimum(surveyed[:, 3], crisp_px) ** 2
        self.choose_surveyed = [
            choice(alarm_weights, surveyed[:, 0].astype(int), pseudo, PLENTY_OF_ALARMS)
            for pseudo in (False, True)
        ]
        self.pseudo_share = 1 / (1 + recipe.ssod.ratio) if recipe.ssod and is_pseudo.any() else 0.0
        # A few pseudo-labels, perhaps all wrong, must not take half of the unlabelled crops.
        pseudo_people_per_photo = is_pseudo[self.photo_of_person].sum() / max(1, is_pseudo.sum())
        self.person_shares = (
            PERSON_CENTRED_SHARE,
            PERSON_CENTRED_SHARE * min(1.0, pseudo_people_per_photo / 10),
        )

    def __getitem__(self, step: int) -> Batch:
        rng = np.random.default_rng([*self.seed, step])
        paste, count = self.recipe.paste, self.recipe.batch
        helpers = partial(self._person_size, rng), partial(self._cut_ground, rng)
        paster = paste and Paster(rng, paste, count, self.mined.masks, *helpers)
        crops = []
        for _ in range(count):
            photo_id, crop, is_upright = self._next_crop(rng)
            if paster:
                paster.add_to(crop, is_upright)
            if rng.random() < COMPRESSED_SHARE:
                crop.rgb = compressed(rng, crop.rgb)
            crops.append((photo_id, crop))
        return self._collate(crops)

    def _next_crop(self, rng: np.random.Generator) -> tuple[int, Crop, bool]:
        is_pseudo = rng.random() < self.pseudo_share
        choose_person, shown_px = self.choose_person[is_pseudo], self._person_size(rng)
        if choose_person and rng.random() < self.person_shares[is_pseudo]:
            person = choose_person(rng)
            photo_id, (x1, y1, x2, y2) = self.photo_of_person[person], self.xyxy[person].tolist()
            x, y, size = (x1 + x2) / 2, (y1 + y2) / 2, math.sqrt((x2 - x1) * (y2 - y1))
            if rng.random() < OVERSIZE_SHARE and size > self.recipe.person_px[1] / 2:
                shown_px = self.recipe.person_px[1] * rng.uniform(1.5, 2.2)
        else:
            photo_id, x, y, size = self._ground_place(rng, is_pseudo, shown_px)
        photo_id, side_px = int(photo_id), self.recipe.cut_px
        scale = min(max(shown_px / size, self.scales[0]), self.scales[1])
        reach = side_px / scale / 2
        x, y = (
            # Keeping mostly inside the photo still shows the network what a photo's edge looks like.
            min(
                max(middle + rng.uniform(-0.35, 0.35) * self.recipe.crop_px / scale, 0.8 * reach),
                max(limit - 0.8 * reach, limit / 2),
            )
            for middle, limit in zip((x, y), self.photos[photo_id].labels.size_wh)
        )
        is_upright = rng.random() < self.sources[photo_id].upright
        # Between the quarter turns, a box no longer says where its person's edges are.
        angle_deg = rng.normal(0, 5) if is_upright else 90 * int(rng.integers(4)) + rng.normal(0, 12)
        stretch = rng.uniform(0.9, 1.11) * (-1 if rng.random() < 0.5 else 1)
        crop = cut_crop(self.photos[photo_id], (x, y), side_px, scale, angle_deg, stretch)
        return photo_id, crop, is_upright

    def _ground_place(
        self, rng: np.random.Generator, is_pseudo: bool, shown_px: float = THING_PX
    ) -> tuple[int, float, float, float]:
        """A false alarm, or anywhere: the photo, x, y, and the size of what is to be shown at `shown_px`."""
        alarms, choose_photo = self.mined.false_alarms, self.choose_photo[is_pseudo]
        if (choose := self.choose_surveyed[is_pseudo]) and rng.random() < self.surveyed_share:
            photo_id, x, y, size, _ = self.surveyed[choose(rng)].tolist()
            return int(photo_id), x, y, size
        if len(alarms) and not is_pseudo and rng.random() < FALSE_ALARM_SHARE:
            photo_id, x, y, size = alarms[rng.integers(len(alarms))].tolist()
            return int(photo_id), x, y, size
        assert choose_photo is not None
        photo_id, size = choose_photo(rng), log_uniform(rng, *GROUND_PERSON_PX)
        if self.recipe.role == "scout":
            size = shown_px / log_uniform(rng, *SCOUT_SCALES)
        x, y = (rng.random(2) * self.photos[photo_id].labels.size_wh).tolist()
        return photo_id, x, y, size

    def _person_size(self, rng: np.random.Generator) -> float:
        """An expert is shown candidates scaled to the middle of its range, so mostly trains there."""
        low, high = self.recipe.person_px
        size = log_uniform(rng, 0.9 * low, 1.1 * high)
        if self.recipe.role == "scout":
            return size
        return math.sqrt(size * log_uniform(rng, 0.9 * low, 1.1 * high))

    def _cut_ground(self, rng: np.random.Generator) -> np.ndarray | None:
        photo_id, x, y, size = self._ground_place(rng, is_pseudo=False)
        patch = cut_crop(self.photos[photo_id], (x, y), THING_PATCH_PX, min(THING_PX / size, self.scales[1]))
        return None if len(patch.xyxy) or len(patch.ignore_xyxy) else patch.rgb

    def _collate(self, crops: Sequence[tuple[int, Crop]]) -> Batch:
        side_px, (low, high), ssod = self.recipe.cut_px, self.recipe.person_px, self.recipe.ssod
        photo_ids = np.array([photo_id for photo_id, _ in crops])
        weights = (ssod.labelled_weight, ssod.unlabelled_weight) if ssod else (1.0, 1.0)
        is_pseudo = np.array([self.photos[i].is_pseudo_labelled for i in photo_ids])
        crop_weights = np.where(is_pseudo, weights[1], weights[0]).astype(np.float32)
        owners = np.repeat(np.arange(len(crops)), [len(crop.xyxy) for _, crop in crops])
        xyxy, box_weights, box_ids = (
            np.concatenate([getattr(crop, name) for _, crop in crops])
            for name in ("xyxy", "box_weights", "box_ids")
        )
        sizes = sizes_px(xyxy)
        is_taught = (
            (visible_shares(xyxy, side_px) >= LEAST_VISIBLE_SHARE)
            & (sizes >= low / 2)
            & (sizes <= 1.3 * high)
        )
        # Parts of a far larger person count as ground: another scale finds the whole.
        is_ignored = ~is_taught & (sizes < 1.5 * high)

        regions = np.zeros((len(crops), side_px // REGION_STRIDE, side_px // REGION_STRIDE), np.uint8)
        for owner, (_, crop) in enumerate(crops):
            _paint(regions, [owner] * len(crop.ignore_xyxy), crop.ignore_xyxy, IGNORED)
        _paint(regions, owners[is_ignored].tolist(), xyxy[is_ignored], IGNORED)
        _paint(regions, owners[is_taught].tolist(), xyxy[is_taught], PERSON)

        xyxy, owners, box_ids = xyxy[is_taught].clip(0, side_px), owners[is_taught], box_ids[is_taught]
        is_unminable = np.array([crop.has_pasted_ground for _, crop in crops])
        is_unminable[: self.recipe.scattered_crops] = True
        if ssod and not ssod.mine_false_alarms:
            is_unminable |= is_pseudo
        arrays = (
            np.stack([crop.rgb for _, crop in crops]),
            regions,
            crop_weights,
            np.where(is_unminable, NO_ID, photo_ids),
            np.array([crop.to_photo for _, crop in crops], np.float32),
            np.concatenate([centres(xyxy), xyxy[:, 2:] - xyxy[:, :2]], 1),
            owners,
            box_weights[is_taught] * crop_weights[owners],
            np.where(box_ids == NO_ID, NO_ID, box_ids + self.first_person_ids[photo_ids[owners]]),
        )
        return Batch(*map(torch.from_numpy, arrays))


def use_one_thread(worker: int) -> None:
    """Workers already fill the cores."""
    cv2.setNumThreads(0)


def _paint(regions: np.ndarray, owners: Sequence[int], xyxy: np.ndarray, value: int) -> None:
    if len(xyxy):
        cells = (xyxy / REGION_STRIDE + (0, 0, 1, 1)).astype(int).clip(0)
        for owner, (x1, y1, x2, y2) in zip(owners, cells.tolist()):
            regions[owner, y1:y2, x1:x2] = value


def log_uniform(rng: np.random.Generator, low: float, high: float) -> float:
    return low * (high / low) ** rng.random()
