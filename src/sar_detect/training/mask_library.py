"""ISCP's library: the first masks, and masks of the people whom the detector misses."""

from __future__ import annotations

import logging
from pathlib import Path
from typing import Mapping

import cv2
import numpy as np
import torch
from torch.nn import functional

from sar_detect.boxes import sizes_px
from sar_detect.networks.segmenter import Segmenter
from sar_detect.training.lighting import vary_lighting
from sar_detect.training.masks import SMALLEST_PERSON_PX, cut_patch, mask_name, with_mask, write_mask
from sar_detect.training.recipe import Paste
from sar_detect.training.sampler import CropSampler

SEGMENTER_PX = 64
SEGMENTER_BATCH = 32
MISSED_BELOW_SCORE = 0.5
log = logging.getLogger(__name__)


class MaskLibrary:
    """It is a function of the first masks and of each person's score, so a resumed run gets the same one."""

    def __init__(self, first_masks: Mapping[str, np.ndarray], device: torch.device) -> None:
        self.first_masks, self.device = first_masks, device
        self._segmenters: dict[int, Segmenter] = {}  # by their steps of training
        self._segmented: dict[tuple[str, Paste], np.ndarray | None] = {}

    def choose(self, sampler: CropSampler, person_scores: np.ndarray, paste: Paste) -> dict[str, np.ndarray]:
        """The missed, worst first, up to their share of the capacity; then first masks, up to all of it."""
        is_missed = (person_scores < MISSED_BELOW_SCORE) & (sizes_px(sampler.xyxy) >= SMALLEST_PERSON_PX)
        library: dict[str, np.ndarray] = {}
        for person in sorted(is_missed.nonzero()[0], key=person_scores.__getitem__):
            photo, xyxy = sampler.photos[sampler.photo_of_person[person]], sampler.xyxy[person]
            if photo.is_pseudo_labelled or len(library) >= paste.capacity * paste.missed_share:
                continue
            name = mask_name(photo.labels.path, xyxy)
            if name not in self.first_masks and (name, paste) not in self._segmented:
                self._segmented[name, paste] = self._segment(*cut_patch(photo.level(), xyxy), paste)
            if (mask := self.first_masks.get(name, self._segmented.get((name, paste)))) is not None:
                library[f"{name}-missed"] = mask
        shuffled = np.random.default_rng(0).permutation(list(self.first_masks)).tolist()
        room = paste.capacity - len(library)
        return {**library, **{name: self.first_masks[name] for name in shuffled[:room]}}

    @torch.no_grad()
    def _segment(self, patch: np.ndarray, xyxy: np.ndarray, paste: Paste) -> np.ndarray | None:
        if paste.method == "rectangles":
            x1, y1, x2, y2 = np.round(xyxy).astype(int).tolist()
            alpha = cv2.rectangle(np.zeros(patch.shape[:2], np.uint8), (x1, y1), (x2, y2), (255,), cv2.FILLED)
            return np.dstack([patch, alpha])
        if not self.first_masks:
            return None
        if (steps := paste.segmenter_steps) not in self._segmenters:
            log.info("Training the segmenter on the first masks, to cut out the people who were missed")
            self._segmenters[steps] = train_segmenter(list(self.first_masks.values()), steps, self.device)
        logits = self._segmenters[steps](_as_tensor([patch], self.device))
        return with_mask(patch, xyxy, logits[0].sigmoid().cpu().numpy())


def train_segmenter(masks: list[np.ndarray], steps: int, device: torch.device) -> Segmenter:
    with torch.random.fork_rng([device] if device.type == "cuda" else []), torch.enable_grad():
        torch.manual_seed(0)
        segmenter, rgba = Segmenter().to(device), _as_tensor(masks, device)
        optimizer = torch.optim.AdamW(segmenter.parameters())
        schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 5e-3, total_steps=steps)
        for step in range(steps):
            batch = rgba[torch.randint(len(rgba), (SEGMENTER_BATCH,), device=device)]
            quarter_turns = step // 2 % 4 if step % 3 == 0 else 0
            batch = (batch.flip(3) if step % 2 else batch).rot90(quarter_turns, (2, 3))
            logits, truth = segmenter(vary_lighting(batch[:, :3])), functional.avg_pool2d(batch[:, 3], 2)
            optimizer.zero_grad()
            functional.binary_cross_entropy_with_logits(logits, truth).backward()
            optimizer.step()
            schedule.step()
    return segmenter.eval()


def show_library(library: Mapping[str, np.ndarray], folder: Path) -> None:
    """Make the folder hold the library and nothing older, for a person to look through."""
    shown = {file.stem for file in folder.glob("*.png")}
    for name in shown - set(library):
        (folder / f"{name}.png").unlink()
    for name in set(library) - shown:
        write_mask(folder, name, library[name])


def _as_tensor(patches: list[np.ndarray], device: torch.device) -> torch.Tensor:
    resized = [
        cv2.resize(patch, (SEGMENTER_PX, SEGMENTER_PX), interpolation=cv2.INTER_AREA) for patch in patches
    ]
    return torch.from_numpy(np.stack(resized)).to(device).permute(0, 3, 1, 2) / 255
