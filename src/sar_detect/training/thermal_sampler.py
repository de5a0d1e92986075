"""Chooses the crops for a thermal model, and puts each through a different camera.

A photo with nobody in it may be in colour. Some mixture of its channels then stands in for warmth.
"""

from __future__ import annotations

import math
from functools import cached_property

import cv2
import numpy as np

from sar_detect.boxes import centres, intersections
from sar_detect.runtime.heat import heat_planes
from sar_detect.training.batch import NO_ID, Batch
from sar_detect.training.crops import Crop, compressed, cut_crop
from sar_detect.training.sampler import CropSampler, log_uniform
from sar_detect.training.warm_people import WarmPerson, cut_out_people, draw_warm_person, posed

ENLARGED_SHARE = 0.08  # of crops and pastes. The others are about the size at which people are usually seen
USUAL_SCALES, ENLARGED_SCALES = (0.7, 1.35), (1.35, 3.2)
STAGED_SHARE = 0.12  # of bare crops of real thermal pictures, which may get pastes. All other ground may
OVERLAID_SHARE, SMUDGED_SHARE = 0.06, 0.5
# Over the ground's clutter. They overlap, so that a score rises with contrast and does not leap.
PERSON_CONTRASTS, SMUDGE_CONTRASTS = (8, 35), (3, 12)
REDUCED_SHARE, REDUCED_SCALES = (
    0.1,
    (0.35, 0.65),
)  # of crops of ground, in which a car is as small as a person
WORN_SHARE = 0.3  # of crops of real people, which get a poor camera. Crops with pastes nearly all do
GROUP_SHARE = 0.35  # of pastes, which stand close to the one before


class ThermalSampler(CropSampler):
    crowd_power = -0.6  # the lone people are the ones on difficult ground

    @cached_property
    def _pasted(self) -> tuple[list[WarmPerson], list[WarmPerson]]:
        """Cut-outs and drawn people."""
        paste, rng = self.recipe.paste, np.random.default_rng(self.seed[0])
        assert paste
        cut_outs = cut_out_people(self.photos, paste.capacity) if paste.drawn_share < 1 else []
        count = min(paste.capacity, self.recipe.epochs * self.recipe.steps_per_epoch)
        return cut_outs, [draw_warm_person(rng) for _ in range(count)]

    @cached_property
    def _thermal_sources(self) -> set[str]:
        return {photo.labels.source for photo in self.photos if len(photo.labels.xyxy)}

    def __getitem__(self, step: int) -> Batch:
        rng, paste = np.random.default_rng([*self.seed, step]), self.recipe.paste
        crops = []
        for _ in range(self.recipe.batch):
            photo_id, crop, is_upright = self._next_crop(rng)
            heat = _as_heat(rng, crop.rgb)
            is_stage = paste and not len(crop.xyxy) + len(crop.ignore_xyxy)
            # Most real ground is treated just as real people are, lest the treatment give them away.
            if self.photos[photo_id].labels.source in self._thermal_sources:
                is_stage = is_stage and rng.random() < STAGED_SHARE
            if paste and is_stage:
                heat = _calmed(rng, heat)
                if rng.random() < SMUDGED_SHARE:
                    self._smudge(rng, heat)
                    crop.has_pasted_ground = True
                if rng.random() < paste.share:
                    self._paste(rng, crop, heat, is_upright)
                if rng.random() < OVERLAID_SHARE:
                    _overlay(rng, heat, crop.xyxy)
                    crop.has_pasted_ground = True
            is_worn = paste is not None and rng.random() < (0.85 if is_stage else WORN_SHARE)
            crop.rgb = heat_planes(_through_camera(rng, heat, is_worn))
            crops.append((photo_id, crop))
        return self._collate(crops)

    def _next_crop(self, rng: np.random.Generator) -> tuple[int, Crop, bool]:
        is_pseudo = rng.random() < self.pseudo_share
        scale = log_uniform(rng, *(ENLARGED_SCALES if rng.random() < ENLARGED_SHARE else USUAL_SCALES))
        if (choose_person := self.choose_person[is_pseudo]) and rng.random() < self.person_shares[is_pseudo]:
            person = choose_person(rng)
            photo_id, xy = int(self.photo_of_person[person]), centres(self.xyxy[person : person + 1])[0]
        else:
            photo_id, *place, _ = self._ground_place(rng, is_pseudo)
            xy = np.array(place)
            if rng.random() < REDUCED_SHARE:
                scale = log_uniform(rng, *REDUCED_SCALES)
        side_px, photo = self.recipe.cut_px, self.photos[photo_id]
        # Wholly inside the photo, since a border would count as clutter.
        reach = 0.56 * side_px / scale
        xy = xy + rng.uniform(-0.4, 0.4, 2) * self.recipe.crop_px / scale
        x, y = np.minimum(np.maximum(xy, reach), np.subtract(photo.labels.size_wh, reach)).tolist()
        is_upright = rng.random() < self.sources[photo_id].upright
        angle_deg = rng.uniform(-6, 6) + (0 if is_upright else 90 * int(rng.integers(4)))
        stretch = rng.uniform(0.92, 1.09) * (-1 if rng.random() < 0.5 else 1)
        return photo_id, cut_crop(photo, (x, y), side_px, scale, angle_deg, stretch), is_upright

    def _paste(self, rng: np.random.Generator, crop: Crop, heat: np.ndarray, is_upright: bool) -> None:
        """The people of one crop are alike in size and warmth, as they would be in one picture."""
        paste, (cut_outs, drawn), (low, high) = self.recipe.paste, self._pasted, self.recipe.person_px
        assert paste
        sizes_px = (high / 2.5, high) if rng.random() < ENLARGED_SHARE else (1.25 * low, high / 2.5)
        size_px = paste.scale * log_uniform(rng, *sizes_px)
        contrast = min(_clutter(heat) * log_uniform(rng, *PERSON_CONTRASTS) * max(1, 12 / size_px), 190)
        xy = rng.random(2) * len(heat)
        for _ in range(rng.integers(1, paste.count + 1)):
            people = cut_outs if cut_outs and rng.random() >= paste.drawn_share else drawn
            angle_deg = rng.normal(0, 9) if is_upright else rng.uniform(0, 360)
            layers = posed(
                rng, people[rng.integers(len(people))], size_px * rng.uniform(0.85, 1.18), angle_deg
            )
            is_near = rng.random() < GROUP_SHARE
            xy = xy + rng.normal(0, size_px, 2) if is_near else rng.random(2) * len(heat)
            size_wh = np.array(layers.shape[1::-1])
            if size_wh.max() > len(heat):
                continue
            x, y = np.clip(xy - size_wh / 2, 0, len(heat) - size_wh).astype(int)
            box = np.array([[x, y, x + size_wh[0], y + size_wh[1]]], np.float32)
            if (intersections(box, crop.xyxy) > 0.3 * size_wh.prod()).any():
                continue
            ground = heat[y : y + size_wh[1], x : x + size_wh[0]]
            ground += layers[..., 0] * (ground.mean() - ground)
            ground += layers[..., 1] * (contrast * rng.uniform(0.7, 1.2))
            crop.xyxy = np.vstack([crop.xyxy, box])
            crop.box_weights = np.append(crop.box_weights, np.float32(1))
            crop.box_ids = np.append(crop.box_ids, NO_ID)

    def _smudge(self, rng: np.random.Generator, heat: np.ndarray) -> None:
        """Shrubs and stumps, which may have any shape, even a person's, but are fainter and softer."""
        cut_outs, drawn = self._pasted
        contrast = _clutter(heat) * log_uniform(rng, *SMUDGE_CONTRASTS) * (1 if rng.random() < 0.65 else -1)
        marks = np.zeros_like(heat)
        for _ in range(int(log_uniform(rng, 1, 9))):
            shapes = cut_outs if cut_outs and rng.random() < 0.7 else drawn
            size_px, angle_deg = log_uniform(rng, 6, 30), rng.normal(0, 40)
            warmth = posed(rng, shapes[rng.integers(len(shapes))], size_px, angle_deg)[..., 1]
            x, y = rng.integers(len(heat) - 8, size=2).tolist()
            part = marks[y : y + warmth.shape[0], x : x + warmth.shape[1]]
            if part.shape == warmth.shape:
                part += warmth * rng.uniform(0.5, 1)
        heat += contrast * cv2.GaussianBlur(marks, (0, 0), rng.uniform(0.6, 1.8))


def _clutter(heat: np.ndarray) -> float:
    return float(np.abs(heat - cv2.blur(heat, (21, 21))).mean()) + 2


def _as_heat(rng: np.random.Generator, rgb: np.ndarray) -> np.ndarray:
    """The weights sum to 1, so a grey picture stays as it is."""
    weights = rng.normal(0, 0.7, (1, 3))
    return cv2.transform(rgb.astype(np.float32), weights - weights.mean() + 1 / 3)


def _calmed(rng: np.random.Generator, heat: np.ndarray) -> np.ndarray:
    """Bare ground of either sign, with room left in the grey scale for someone warmer."""
    mean, deviation = (value.item() for value in cv2.meanStdDev(heat))
    gain = min(log_uniform(rng, 5, 40) / (deviation + 1e-3), 2.0) * (-1 if rng.random() < 0.3 else 1)
    return (heat - np.float32(mean)) * np.float32(gain) + np.float32(rng.uniform(45, 150))


def _overlay(rng: np.random.Generator, heat: np.ndarray, people_xyxy: np.ndarray) -> None:
    """What video links and screen recorders add: lettering, a cross-hair or a border. It hides nobody."""
    cover, (x, y) = np.zeros(heat.shape, np.uint8), rng.integers(len(heat), size=2).tolist()
    kind, arm = rng.random(), int(rng.integers(4, 30))
    if kind < 0.55:
        text = "".join(rng.choice(list("0123456789.:-% ALTSPDHNEWmftxi"), rng.integers(1, 10)))
        font, size = int(rng.integers(3)), rng.uniform(0.3, 0.8)
        cv2.putText(cover, text, (x - arm, y), font, size, (255,), int(rng.integers(1, 3)), cv2.LINE_AA)
    elif kind < 0.75:
        marker = int(rng.choice([cv2.MARKER_CROSS, cv2.MARKER_SQUARE, cv2.MARKER_TRIANGLE_UP]))
        cv2.drawMarker(cover, (x, y), (255,), marker, 2 * arm, int(rng.integers(1, 3)))
    else:
        np.rot90(cover, int(rng.integers(4)))[:arm] = 255
    for x1, y1, x2, y2 in people_xyxy.astype(int).tolist():
        cover[y1:y2, x1:x2] = 0
    heat += cover / np.float32(255) * (np.float32(rng.choice([0, 114, 255, 255])) - heat)


def _through_camera(rng: np.random.Generator, heat: np.ndarray, is_worn: bool) -> np.ndarray:
    """Grey uint8, white hot or black hot. A worn camera adds blur, haloes, noise, stripes and compression."""
    mean = float(heat.mean())
    heat = (heat - mean) * log_uniform(rng, 0.5 if is_worn else 0.7, 1.35) + (mean + rng.uniform(-30, 30))
    if is_worn:
        if rng.random() < 0.6:
            heat = cv2.GaussianBlur(heat, (0, 0), rng.uniform(0.4, 1.3))
        if rng.random() < 0.25:  # a bolometer is slow, so motion smears
            angle, smear = rng.uniform(0, math.pi), np.zeros((7, 7), np.float32)
            x, y = (
                np.round(rng.uniform(1, 3) * np.array([math.cos(angle), math.sin(angle)]))
                .astype(int)
                .tolist()
            )
            cv2.line(smear, (3 - x, 3 - y), (3 + x, 3 + y), (1.0,))
            heat = cv2.filter2D(heat, -1, smear / smear.sum())
        grain = rng.standard_normal(heat.shape, np.float32)
        if rng.random() < 0.5:
            grain = 2 * cv2.GaussianBlur(grain, (0, 0), rng.uniform(0.5, 1.1))
        if rng.random() < 0.4:
            grain += (
                rng.standard_normal((1, len(heat)) if rng.random() < 0.7 else (len(heat), 1), np.float32)
                * 0.6
            )
        heat += grain * min(log_uniform(rng, 0.4, 6), 0.5 * float(heat.std()))
        if rng.random() < 0.4:
            heat += rng.uniform(0.3, 1.5) * (heat - cv2.GaussianBlur(heat, (0, 0), rng.uniform(1, 3)))
    grey = heat.clip(0, 255).astype(np.uint8)
    if is_worn and rng.random() < 0.6:
        grey = np.ascontiguousarray(compressed(rng, grey)[..., 1])
    return 255 - grey if rng.random() < 0.5 else grey
