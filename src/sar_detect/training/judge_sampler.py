"""Chooses the windows that a judge learns from: each has a person in its middle, or a false alarm."""

from __future__ import annotations

from functools import partial

import numpy as np
import torch

from sar_detect.boxes import centres, from_centres, intersections, sizes_px
from sar_detect.networks.judge import WINDOW_PEOPLE
from sar_detect.runtime.scoring import cut_windows
from sar_detect.training.crops import Crop, compressed, cut_crop
from sar_detect.training.lighting import vary_lighting
from sar_detect.training.pasting import Paster
from sar_detect.training.sampler import COMPRESSED_SHARE, Choice, CropSampler, log_uniform

SHRUNK_SHARE = 0.3  # of real things, which are shown as they would look from higher up
RELIT_EVERY = 3


def relit(windows: torch.Tensor) -> torch.Tensor:
    """From uint8 to 0 to 1, with some in other light."""
    images = windows / 255
    images[::RELIT_EVERY] = vary_lighting(images[::RELIT_EVERY])
    return images


class JudgeSampler(CropSampler):
    surveyed_share = 0.92
    # How often each kind of window comes. Ground in people's own photos comes as often as they do, or the
    # judge would learn that their kind of ground is a person.
    kinds = (
        ("person", 0.25),
        ("beside", 0.25),
        ("alarm", 0.3),
        ("pasted person", 0.15),
        ("pasted thing", 0.05),
    )
    window_people, pasted_px = WINDOW_PEOPLE, (12, 64)
    largest_cut_px = 56  # a window shows nobody larger, so finer detail would be cut for nothing
    place_jitter, size_jitter = 0.06, 0.12  # of an expert's box, as shares of its size

    @property
    def side_px(self) -> int:
        return self.recipe.architecture["side_px"]

    def windows(self, step: int) -> tuple[torch.Tensor, torch.Tensor]:
        """RGB (B, 3, side, side) from 0 to 1, and a 1 for each that shows a person."""
        windows, labels = self.plain_windows(step)
        return relit(windows), labels

    def plain_windows(self, step: int) -> tuple[torch.Tensor, torch.Tensor]:
        """The same in uint8, and in their photos' own light."""
        rng = np.random.default_rng([*self.seed, step])
        paste, count = self.recipe.paste, self.recipe.batch
        helpers = partial(log_uniform, rng, *self.pasted_px), partial(self._cut_ground, rng)
        paster = paste and Paster(rng, paste, count, self.mined.masks, *helpers)
        kinds = dict(self.kinds)
        rows: list[tuple[np.ndarray, bool]] = []
        while len(rows) < count:
            kind = rng.choice(list(kinds), p=list(kinds.values()))
            crop, xyxy = self._cut(rng, *self._place(rng, kind))
            if kind != "person" and intersections(xyxy, np.vstack([crop.xyxy, crop.ignore_xyxy])).any():
                continue
            if kind.startswith("pasted"):
                if not paster or (pasted := paster.put_in_middle(crop, kind == "pasted person")) is None:
                    continue
                xyxy = pasted
            size = sizes_px(xyxy)[:, None]
            middle = centres(xyxy) + size * rng.normal(0, self.place_jitter, 2)
            xyxy = from_centres(middle, size * rng.lognormal(0, self.size_jitter) * [1, 1])
            rgb = compressed(rng, crop.rgb) if rng.random() < COMPRESSED_SHARE else crop.rgb
            window = cut_windows(rgb, xyxy, self.side_px, self.window_people)[0]
            rows.append((window, kind.endswith("person")))
        windows, labels = (torch.from_numpy(np.array(column)) for column in zip(*rows))
        return windows.permute(0, 3, 1, 2).contiguous(), labels.float()

    def _place(self, rng: np.random.Generator, kind: str) -> tuple[int, float, float, float, float]:
        """The photo, x, y, the size of what is there, and the size at which to show it."""
        if kind in ("person", "beside"):
            choose_person = self.choose_person[False]
            assert choose_person is not None
            person = choose_person(rng)
            photo_id, xyxy = int(self.photo_of_person[person]), self.xyxy[person]
            (x, y), size = centres(xyxy).tolist(), float(sizes_px(xyxy))
            if kind == "beside":
                x, y, size = self._alarm_like(rng, photo_id, size)
        else:
            photo_id, x, y, size = self._ground_place(rng, rng.random() < self.pseudo_share)
        if kind.startswith("pasted"):
            x, y = rng.normal((x, y), size).clip(0, self.photos[photo_id].labels.size_wh).tolist()
            return photo_id, x, y, self.pasted_px[1] * rng.uniform(1, 2), self.pasted_px[1]
        largest_px = log_uniform(rng, *self.pasted_px) if rng.random() < SHRUNK_SHARE else self.largest_cut_px
        return photo_id, x, y, size, min(size, largest_px)

    def _alarm_like(self, rng: np.random.Generator, photo_id: int, size: float) -> list[float]:
        """The x, y and size of one of the photo's false alarms of about this size, or else of any place."""
        alarms = self.surveyed[self.surveyed[:, 0] == photo_id]
        alarms = alarms[np.abs(np.log2(alarms[:, 3] / size)) < 0.7]
        if len(alarms) and rng.random() < len(alarms) / (len(alarms) + 1):
            return alarms[Choice(alarms[:, 4])(rng), 1:4].tolist()
        return [*(rng.random(2) * self.photos[photo_id].labels.size_wh).tolist(), size]

    def _cut(
        self, rng: np.random.Generator, photo_id: int, x: float, y: float, size: float, shown_px: float
    ) -> tuple[Crop, np.ndarray]:
        """The crop, and the (1, 4) square in its middle that holds what is shown."""
        is_upright = rng.random() < self.sources[photo_id].upright
        angle_deg, stretch = 0 if is_upright else 90 * int(rng.integers(4)), rng.choice([-1, 1])
        side_px = round(4 * shown_px) + 2
        crop = cut_crop(self.photos[photo_id], (x, y), side_px, shown_px / size, angle_deg, stretch)
        return crop, from_centres(np.full((1, 2), side_px / 2), np.full(2, shown_px))
