"""Drawn people, in the poses of casualties as well as walkers."""

from __future__ import annotations

import colorsys
import math
from typing import NamedTuple

import numpy as np

from sar_detect.synthetic.capsules import Capsule, render
from sar_detect.synthetic.sprites import Sprite


class Posture(NamedTuple):
    """Ranges of joint angles, in degrees forward of a body that stands straight."""

    share: float
    lean: tuple[float, float]
    hip: tuple[float, float]
    knee: tuple[float, float]
    legs_apart: tuple[float, float]
    shoulder: tuple[float, float]
    arms_out: tuple[float, float]
    lying_roll: tuple[float, ...] = ()  # about the spine: 0 is face up; none for those who are not lying


POSTURES = {
    "walking": Posture(0.40, (0, 15), (-22, 30), (0, 30), (0, 8), (-30, 35), (3, 18)),
    "waving": Posture(0.03, (0, 8), (-8, 10), (0, 10), (2, 14), (0, 40), (40, 160)),
    "sitting": Posture(0.14, (-25, 35), (85, 135), (0, 110), (2, 28), (-25, 60), (5, 25)),
    "crouching": Posture(0.08, (25, 85), (30, 110), (70, 140), (4, 22), (0, 60), (5, 20)),
    "flat": Posture(0.18, (-4, 6), (-4, 14), (0, 28), (0, 13), (-8, 20), (2, 40), (0, 0, 180)),
    "sprawled": Posture(0.07, (-6, 10), (-4, 35), (0, 60), (3, 35), (-10, 25), (15, 165), (0, 25, 155, 180)),
    "curled": Posture(0.10, (0, 35), (10, 95), (15, 115), (-6, 5), (15, 100), (-8, 12), (-90, -65, 65, 90)),
}
SKIN_RGB = np.array([[236, 196, 172], [222, 168, 138], [190, 134, 102], [136, 92, 66], [84, 56, 42]])
HAIR_RGB = np.array(
    [[20, 18, 18], [34, 27, 24], [66, 46, 34], [112, 80, 52], [186, 158, 110], [170, 168, 165]]
)


def draw_figure(rng: np.random.Generator, size_px: float) -> Sprite:
    postures = list(POSTURES.values())
    posture = postures[rng.choice(len(postures), p=[p.share for p in postures])]
    turn = _rotation(2, rng.uniform(0, 360))
    if posture.lying_roll:
        turn = turn @ _rotation(0, 90) @ _rotation(2, rng.choice(posture.lying_roll))
    capsules = [c._replace(start=turn @ c.start, end=turn @ c.end) for c in _body(rng, posture)]
    # Even a camera that points straight down sees most of its picture up to 45 degrees off the vertical.
    return render(rng, capsules, rng.triangular(0, 14, 68), rng.uniform(0.2, 0.6), size_px)


def draw_walker(rng: np.random.Generator, size_px: float) -> Sprite:
    """Someone on their feet, as a camera that looks well ahead sees them."""
    turn = _rotation(2, rng.uniform(0, 360))
    capsules = [c._replace(start=turn @ c.start, end=turn @ c.end) for c in _body(rng, POSTURES["walking"])]
    return render(rng, capsules, rng.uniform(30, 80), rng.uniform(0.2, 0.6), size_px)


def _body(rng: np.random.Generator, posture: Posture) -> list[Capsule]:
    """An adult with the hips at the origin, facing +y."""
    build = rng.uniform(0.85, 1.25)
    skin = SKIN_RGB[rng.integers(len(SKIN_RGB))] * rng.uniform(0.85, 1.05)
    top, trousers, shoes = _cloth(rng), _cloth(rng, dark_share=0.6), _cloth(rng, dark_share=0.6)
    if rng.random() < 0.12:
        trousers = top
    sleeves = top if rng.random() < 0.85 else _cloth(rng)
    forearms, shins = (sleeves if rng.random() < 0.55 else skin), (trousers if rng.random() < 0.75 else skin)
    hair = HAIR_RGB[rng.choice(len(HAIR_RGB), p=[0.3, 0.3, 0.2, 0.08, 0.06, 0.06])]
    lean = _rotation(0, -rng.uniform(*posture.lean))
    up, forward, right = lean[:, 2], lean[:, 1], lean[:, 0]
    neck = 0.5 * up
    head = neck + 0.17 * up + rng.normal(0, 0.015, 3) + 0.02 * forward
    crown = head + 0.025 * (up - forward)
    capsules = [
        Capsule(head - 0.04 * up + 0.015 * forward, head, 0.085, skin),
        Capsule(
            crown,
            crown + 0.005 * up,
            rng.uniform(0.088, 0.108),
            hair if rng.random() < 0.62 else _cloth(rng),
        ),
        Capsule(neck - 0.16 * right - 0.04 * up, neck + 0.16 * right - 0.04 * up, 0.072 * build, top),
    ]
    if rng.random() < 0.25:
        capsules.append(
            Capsule(0.2 * up - 0.16 * forward, 0.38 * up - 0.16 * forward, 0.125, _cloth(rng, 0.5))
        )
    swing = rng.random()
    for side in (-1, 1):
        phase = np.clip((swing if side > 0 else 1 - swing) + rng.normal(0, 0.15), 0, 1)
        hip_deg, apart_deg = np.interp(phase, (0, 1), posture.hip), side * rng.uniform(*posture.legs_apart)
        hip = np.array([side * 0.085, 0, 0])
        knee = hip + 0.43 * _direction(hip_deg, apart_deg)
        shin_deg = hip_deg - rng.uniform(*posture.knee)
        ankle = knee + 0.42 * _direction(shin_deg, apart_deg / 2)
        shoulder = neck + side * 0.19 * right - 0.05 * up
        arm_deg, out_deg = (
            np.interp(1 - phase, (0, 1), posture.shoulder),
            side * rng.uniform(*posture.arms_out),
        )
        elbow = shoulder + 0.29 * _direction(arm_deg, out_deg)
        hand = elbow + 0.29 * _direction(arm_deg + rng.uniform(0, 80), out_deg - side * rng.uniform(0, 60))
        capsules += [
            Capsule(side * 0.06 * right + 0.11 * up, side * 0.07 * right + 0.4 * up, 0.112 * build, top),
            Capsule(hip, knee, 0.083 * build, trousers),
            Capsule(knee, ankle, 0.058 * build, shins),
            Capsule(ankle, ankle + 0.15 * _direction(shin_deg + 80, apart_deg), 0.048, shoes),
            Capsule(shoulder, elbow, 0.052 * build, sleeves),
            Capsule(elbow, hand, 0.04 * build, forearms),
            Capsule(hand, hand + 0.15 * (hand - elbow), 0.04, skin),
        ]
    return capsules


def _cloth(rng: np.random.Generator, dark_share: float = 0.25) -> np.ndarray:
    hue = rng.normal(0.61, 0.04) if rng.random() < 0.35 else rng.random()  # blue is the commonest dye
    if rng.random() < dark_share:
        return colour(hue, rng.uniform(0, 0.55), rng.uniform(0.08, 0.35))
    if rng.random() < 0.3:
        return colour(hue, rng.uniform(0, 0.18), rng.uniform(0.5, 1.15))
    return colour(hue, rng.uniform(0.2, 0.85), rng.uniform(0.35, 1))


def colour(hue: float, saturation: float, value: float) -> np.ndarray:
    return 255 * np.array(colorsys.hsv_to_rgb(hue % 1, saturation, value))


def _direction(forward_deg: float, sideways_deg: float) -> np.ndarray:
    """Where a limb points, from hanging straight down."""
    forward, sideways = math.radians(forward_deg), math.radians(sideways_deg)
    reach = math.cos(sideways)
    return np.array([math.sin(sideways), reach * math.sin(forward), -reach * math.cos(forward)])


def _rotation(axis: int, angle_deg: float) -> np.ndarray:
    cos, sin = math.cos(math.radians(angle_deg)), math.sin(math.radians(angle_deg))
    first, second = (axis + 1) % 3, (axis + 2) % 3
    matrix = np.eye(3)
    matrix[[first, first, second, second], [first, second, first, second]] = cos, -sin, sin, cos
    return matrix
