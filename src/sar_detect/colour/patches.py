"""The patches in one picture that may be of a wanted colour, and what tells cloth from the ground.

Every pixel is looked at once, through a table that favours colours which match and are rare in the picture.
Only the best few places are then outlined and measured.
"""

from __future__ import annotations

from itertools import product
from typing import NamedTuple, Sequence

import cv2
import numpy as np

from sar_detect.colour.names import colour_of
from sar_detect.colour.space import (
    CODES,
    LIGHTNESS_WEIGHT,
    code_bytes,
    code_matches,
    code_points,
    code_rgb,
    encode,
    points,
)

_SAMPLES = 250_000  # of a picture, for its palette
_LEAST_MATCH = 0.05
_MOST_SHARE = 0.008  # of the pixels, that are looked at more closely for each colour
_CELL = 4  # lengths are in pixels of the halved picture
_MOST_SEEDS, _MOST_PATCHES = 300, 48  # for each colour
_GROUND_AT = (10, 48)  # how far from a seed the ground is sampled
_EDGE = 0.45  # a patch ends this far from its own colour towards the ground's
_REACH, _STRIDES = 16, (1, 4, 12, 36)  # a patch that outgrows its window is followed in coarser steps
_LIKEST = 3  # so many points of the ring round a patch may be like it: a sleeve, say
_STRIP_PIXELS = 65_536  # that stay in the processor's cache
_ALIKE = 5.0  # the distance between colours of one material
_MIXED = 1.2  # pixels of a patch's width that are really ground
_SAME_HUE = 0.8  # a cosine
_NEIGHBOURS = np.array(list(product((0, -1, 1, -2, 2), repeat=2)))
_MIDDLE = np.arange(-3, 3)  # at full size
_AROUND = np.stack([f(np.linspace(0, 2 * np.pi, 24, endpoint=False)) for f in (np.cos, np.sin)], axis=1)


class Patches(NamedTuple):
    xyxy: np.ndarray  # in pixels of the full-size picture
    rgb: np.ndarray  # (N, 3): the colour of each one's core
    unmixed: np.ndarray  # the same, less the ground that blur may have mixed into a small one
    contrast: np.ndarray  # the distance from the likest of the colours round it
    clutter: np.ndarray  # the spread of lightness round it, in CIELAB
    grain: np.ndarray  # and of grey levels in its middle
    own_share: np.ndarray  # what it adds itself to the picture's share of its colour


def scan(rgb: np.ndarray, names: Sequence[str]) -> tuple[np.ndarray, list[Patches]]:
    """The picture's palette, which is the share of each colour code, and its patches for each name."""
    half = _halved(rgb)
    codes = encode(half)
    palette = _palette(codes)
    rarity = 1 / (_smoothed(palette) + 2e-6)
    worths = [_worths(name, palette, rarity) for name in names]
    is_wanted = np.any(worths, axis=0)
    strips = np.array_split(codes.ravel(), codes.size // _STRIP_PIXELS + 1)
    at = np.flatnonzero(np.concatenate([is_wanted.take(strip) for strip in strips]))
    seeds = [_seeds(at, codes, worth) for worth in worths]
    return palette, [_measure(rgb, half, codes, *each) for each in zip(seeds, names)]


def measure_palette(rgb: np.ndarray) -> np.ndarray:
    return _palette(encode(_halved(rgb)))


def _halved(rgb: np.ndarray) -> np.ndarray:
    """Cameras store colour at half size, so little is lost. Even sides take OpenCV's quickest path."""
    height, width = (max(side // 2, 1) for side in rgb.shape[:2])
    return cv2.resize(rgb[: 2 * height, : 2 * width], (width, height))


def _step(codes: np.ndarray) -> int:
    return max(round((codes.size / _SAMPLES) ** 0.5), 1)


def _palette(codes: np.ndarray) -> np.ndarray:
    sample = codes[:: _step(codes), :: _step(codes)]
    return (np.bincount(sample.ravel(), minlength=CODES) / sample.size).astype(np.float32)


def likeness(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """Of each point of `a` to each of `b`. It fades slowly, so that it also ranks colours never seen."""
    squares = a @ (-2 * b.T)
    squares += _squares(a)[:, None]
    squares += _squares(b)
    return _fade(squares)


def _fade(squares: np.ndarray) -> np.ndarray:
    """From squared distances to likenesses, in place."""
    squares *= 1 / (4 * _ALIKE**2)
    squares += 1
    for _ in range(3):
        squares *= squares
    return np.reciprocal(squares, out=squares)


def _squares(vectors: np.ndarray) -> np.ndarray:
    return np.einsum("...i,...i", vectors, vectors)


def _smoothed(palette: np.ndarray) -> np.ndarray:
    kernel = np.array([0.06, 0.24, 0.4, 0.24, 0.06], np.float32)
    cube = cv2.sepFilter2D(palette.reshape(32, 32, 32), -1, kernel, kernel).reshape(-1, 32)
    return cv2.filter2D(cube, -1, kernel[None]).ravel()


def _worths(name: str, palette: np.ndarray, rarity: np.ndarray) -> np.ndarray:
    """What a pixel of each code says for the colour. It is 0 for all but the best `_MOST_SHARE` of pixels."""
    match = np.sqrt(code_matches(name))  # lenient, since a small patch is mixed with the ground
    worth = match * np.log1p(1e-3 * match * rarity) * (match >= _LEAST_MATCH)
    used = np.flatnonzero((palette > 0) & (worth > 0))
    used = used[np.argsort(-worth[used])]
    spare = used[np.cumsum(palette[used]) - palette[used] > _MOST_SHARE]
    return worth * (worth > worth[spare[0]]) if len(spare) else worth


def _seeds(at: np.ndarray, codes: np.ndarray, worth: np.ndarray) -> np.ndarray:
    """(N, 2): the best pixel of each place where the worth peaks, best first."""
    values = worth[codes.ravel()[at]]
    (y, x), values = np.divmod(at[values > 0].astype(np.int32), codes.shape[1]), values[values > 0]
    rows, columns = (side // _CELL + 1 for side in codes.shape)
    cells = y // _CELL * columns + x // _CELL
    grid = np.zeros(rows * columns, np.float32)
    np.maximum.at(grid, cells, values)
    is_best = values == grid[cells]
    grid = np.bincount(cells, values, rows * columns).astype(np.float32).reshape(rows, columns)
    is_best &= grid.ravel()[cells] == cv2.dilate(grid, np.ones((3, 3), np.uint8)).ravel()[cells]
    peaks, first = np.unique(cells[is_best], return_index=True)
    chosen = np.flatnonzero(is_best)[first]
    # One vivid pixel is noise, and a wide area of a dull colour is ground.
    strength = np.minimum(grid.ravel()[peaks], 4 * values[chosen]) * values[chosen]
    chosen = chosen[np.argsort(-strength, kind="stable")]
    return np.stack([x[chosen], y[chosen]], axis=1)


def _measure(full: np.ndarray, half: np.ndarray, codes: np.ndarray, seeds: np.ndarray, name: str) -> Patches:
    # White, grey and black have only their lightness to stand out by.
    axes = np.array([1 if colour_of(name).has_hue else 0.6 / LIGHTNESS_WEIGHT, 1, 1], np.float32)
    xyxy, rgb = _outlines(half, codes, _to_cores(codes, seeds[:_MOST_SEEDS], name))
    if not len(xyxy):
        return Patches(xyxy, rgb, rgb, *np.empty((4, 0)))
    own, sides = points(rgb), xyxy[:, 2:] - xyxy[:, :2]
    ring = _ring(codes, xyxy[:, :2] + sides / 2, 0.7 * sides + 3)
    around, mixed = code_points()[ring], _MIXED / sides.min(1, keepdims=True).clip(2)
    unmixed = np.clip(rgb + mixed * (rgb - code_rgb()[ring].mean(1)), 0, 255)
    contrast = np.sqrt(np.sort(_squares((around - own[:, None]) * axes))[:, _LIKEST])
    step = _step(codes)
    sample = codes[::step, ::step]
    in_samples = np.ceil(np.maximum(np.add(xyxy, (-2, -2, 2, 2)), 0) / step).astype(int)
    held = [sample[y1:y2, x1:x2].ravel() for x1, y1, x2, y2 in in_samples.tolist()]
    owners = np.repeat(np.arange(len(held)), [len(each) for each in held])
    alike = _fade(_squares(code_points().take(np.concatenate(held), axis=0) - own.take(owners, axis=0)))
    shares = np.bincount(owners, alike, len(held)) / sample.size
    middles = (xyxy[:, :2] + xyxy[:, 2:]).astype(int)
    x, y = (np.clip(middles[:, [at]] + _MIDDLE, 0, full.shape[1 - at] - 1) for at in (0, 1))
    clutter, grain = around[..., 0].std(1) / LIGHTNESS_WEIGHT, full[y[:, :, None], x[:, None], 1].std((1, 2))
    return Patches(2 * xyxy, rgb, unmixed, contrast, clutter, grain, shares)


def _to_cores(codes: np.ndarray, seeds: np.ndarray, name: str) -> np.ndarray:
    """Move each seed to the purest pixel near it. The rarest is often on the rim, mixed with the ground."""
    x, y = (np.clip(seeds[:, [at]] + _NEIGHBOURS[:, at], 0, codes.shape[1 - at] - 1) for at in (0, 1))
    near = codes[y, x]
    purity = code_matches(name)[near]
    if colour_of(name).has_hue:
        a, b = code_points()[:, 1][near], code_points()[:, 2][near]
        chromas = np.sqrt(a * a + b * b)
        purity = purity * chromas * (a * a[:, :1] + b * b[:, :1] > _SAME_HUE * chromas * chromas[:, :1])
    best = np.arange(len(seeds)), purity.argmax(1)
    return np.stack([x[best], y[best]], axis=1)


def _outlines(half: np.ndarray, codes: np.ndarray, seeds: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The box and colour of the patch round each seed that no better patch holds."""
    xs, ys = np.ascontiguousarray(seeds.T)
    own = code_points()[codes[ys, xs]]
    rings = (code_points().take(_ring(codes, seeds, np.full((1, 2), r), 3), axis=0) for r in _GROUND_AT)
    grounds = [np.sort(ring, axis=1)[:, 3:5].mean(1) for ring in rings]  # the median of eight
    limits = np.maximum(_EDGE * np.abs(own - grounds).max((0, 2)), _ALIKE).tolist()
    is_free = np.ones(len(seeds), bool)
    rows: list[tuple[float, ...]] = []
    while is_free.any() and len(rows) < _MOST_PATCHES:
        index = is_free.argmax()
        x, y = seeds[index].tolist()
        for stride in _STRIDES:
            (left, top, right, bottom), mean, is_whole = _flood(half, codes, x, y, limits[index], stride)
            if is_whole:
                break
        rows.append((left, top, right, bottom, *half[y, x].tolist(), *mean))
        gap = 2 + stride
        is_free &= (xs < left - gap) | (xs >= right + gap) | (ys < top - gap) | (ys >= bottom + gap)
    table = np.array(rows, np.float32).reshape(-1, 10)
    return table[:, :4], (table[:, 4:7] + table[:, 7:]) / 2


def _flood(
    half: np.ndarray, codes: np.ndarray, x: int, y: int, limit: float, stride: int
) -> tuple[tuple[int, ...], Sequence[float], bool]:
    """The box and mean colour of what is like a pixel, and whether that ends within reach."""
    seed = min(x // stride, _REACH), min(y // stride, _REACH)
    left, top, end = x - seed[0] * stride, y - seed[1] * stride, _REACH * stride + 1
    window = np.s_[top : y + end : stride, left : x + end : stride]
    picture = code_bytes().take(codes[window], axis=0)
    mask = np.zeros((picture.shape[0] + 2, picture.shape[1] + 2), np.uint8)
    flags = 8 | cv2.FLOODFILL_FIXED_RANGE | cv2.FLOODFILL_MASK_ONLY
    *_, (dx, dy, w, h) = cv2.floodFill(picture, mask, seed, (0,), (limit,) * 3, (limit,) * 3, flags)
    mean = cv2.mean(half[window][dy : dy + h, dx : dx + w], mask[dy + 1 : dy + h + 1, dx + 1 : dx + w + 1])
    left, top = left + dx * stride - stride // 2, top + dy * stride - stride // 2
    right, bottom = min(left + w * stride, codes.shape[1]), min(top + h * stride, codes.shape[0])
    is_whole = max(seed[0] - dx, seed[1] - dy, dx + w - 1 - seed[0], dy + h - 1 - seed[1]) < _REACH
    return (max(left, 0), max(top, 0), right, bottom), mean[:3], is_whole


def _ring(codes: np.ndarray, centres_xy: np.ndarray, radii_xy: np.ndarray, step: int = 1) -> np.ndarray:
    """Pixels on an ellipse round each centre, a row each. Beyond the edge, those across from them."""
    offsets = radii_xy[:, None] * _AROUND[::step]
    xy, last = centres_xy[:, None] + offsets, np.subtract(codes.shape[::-1], 1)
    xy = np.clip(np.where((xy < 0) | (xy > last), xy - 2 * offsets, xy), 0, last).astype(int)
    return codes[xy[..., 1], xy[..., 0]]
