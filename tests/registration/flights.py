"""Simulated flights with a known truth. The ground is a cloud of spots, each with a look of its own."""

from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from sar_detect.geo.camera import Lens, Pose, angles_deg, rotation
from sar_detect.geo.ground import measured_ground
from sar_detect.geo.projection import Projection
from sar_detect.registration.features import Features
from sar_detect.registration.survey import Survey
from sar_detect.registration.ties import View
from tests.geo.scenes import east_north, lat_lon

SIZE_WH = (4000, 3000)
TRUE_LENS = Lens(focal=(0.72, 0.72), distortion=(-0.03, 0.01, 0.0, 0.0, 0.0))
NOMINAL_LENS = Lens(focal=(0.7, 0.7), focal_sigma=0.1)
CHECKS = np.array([[0.5, 0.6], [0.15, 0.4], [0.85, 0.4], [0.15, 0.85], [0.85, 0.85]]) * SIZE_WH
_LOOKS = np.sqrt(np.random.default_rng(0).dirichlet(np.full(128, 0.5), 20_011)).astype(np.float32)


def level(east, north):
    return 0 * east


def hills(east, north):
    return 0.25 * east + 8 * np.sin(north / 45)


class Shot(NamedTuple):
    place: np.ndarray  # east, north, up
    angles: tuple  # yaw, pitch, roll
    time_s: float
    velocity: np.ndarray

    def rays(self, xy):
        """East, north, up."""
        return (TRUE_LENS.rays(xy, SIZE_WH) @ rotation(*self.angles).T)[:, [1, 0, 2]] * [1, 1, -1]

    def ground_at(self, xy, ground=level):
        rays, reach = self.rays(xy), np.zeros((len(xy), 1))
        for _ in range(25):
            points = self.place + reach * rays
            reach += 0.7 * (points[:, 2] - ground(*points.T[:2]))[:, None] / -rays[:, 2:]
        return self.place + reach * rays

    def pixels(self, points):
        rays = ((points - self.place)[:, [1, 0, 2]] * [1, 1, -1]) @ rotation(*self.angles)
        rays[(np.abs(rays[:, 1:]) > rays[:, :1]).any(axis=1)] = np.nan
        return TRUE_LENS.pixels(rays, SIZE_WH)

    def features(self, rng, ground=level, spacing_m=5.0):
        around = np.arange(-32, 33)
        cells = np.stack(np.meshgrid(around, around), -1).reshape(-1, 2) + (
            self.place[:2] // spacing_m
        ).astype(int)
        names = (cells @ [7_919, 104_729]) ** 2 % 1_000_003 + cells[:, 0] * 31
        east, north = (cells + np.column_stack([names % 97 / 97, names % 89 / 89])).T * spacing_m
        xy = self.pixels(np.column_stack([east, north, ground(east, north)])) / SIZE_WH
        shown = np.flatnonzero(((xy > 0.01) & (xy < 0.99)).all(axis=1))
        shown = shown[np.argsort(names[shown] % 1009)][:850]
        return Features(
            xy[shown] + rng.normal(0, 0.0007, (len(shown), 2)), _LOOKS[names[shown] % len(_LOOKS)]
        )


def strips(rng, count=3, length=8, height_m=80, step_m=30, pitch_deg=-90, wobble_deg=6, ground=level):
    """North and south in turn, 50 m apart, at 12 m/s."""
    shots = []
    for strip in range(count):
        way = 1 - 2 * (strip % 2)
        for step in range(length)[::way]:
            east, north = 50 * strip + rng.normal(0, wobble_deg / 4), step * step_m
            up = ground(50 * strip, length * step_m / 2) + height_m + rng.normal(0, 1)
            # Turned on the level, so that a camera that looks down wobbles both ways.
            turn = rotation(*rng.normal([90 - 90 * way, 0, 0], wobble_deg)) @ rotation(0, pitch_deg, 0)
            time_s = len(shots) * step_m / 12 + 20 * strip
            shots.append(Shot(np.array([east, north, up]), angles_deg(turn), time_s, np.array([0, 12 * way])))
    return shots


def view_of(shot, rng, lag_s=0.0, lens=NOMINAL_LENS, noise_m=1.5, **tags):
    """With a fix and an altitude, and only what other `tags` are given."""
    lat, lon = lat_lon(*(shot.place[:2] - lag_s * shot.velocity + rng.normal(0, noise_m, 2)))
    pose = Pose(lat=lat, lon=lon, altitude_m=500 + shot.place[2] + rng.normal(0, noise_m))
    return View(replace(pose, **tags), lens, SIZE_WH, shot.time_s)


def surveyed(path, views, features):
    survey = Survey(path)
    for number, (view, each) in enumerate(zip(views, features)):
        survey.add(str(number), view.pose.fix, "colour", each.pack())
    measured = {int(key): each for key, each in survey.measure(lambda key: views[int(key)]) if each}
    survey.close()
    return measured


def projection_of(measurement):
    ground = measured_ground(measurement, None, None)
    return Projection(measurement.pose, measurement.lens, SIZE_WH, ground, measurement.scatter)


def errors_and_radii(shots, measured, ground=level):
    rows = [
        (np.hypot(*(east_north(position) - truth[:2])), position.error_m)
        for number, each in measured.items()
        for position, truth in zip(
            projection_of(each).locate(CHECKS), shots[number].ground_at(CHECKS, ground)
        )
    ]
    return np.reshape(rows, (-1, 2)).T
