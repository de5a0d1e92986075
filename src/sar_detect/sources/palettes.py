"""Turns a thermal picture in any palette back into one grey scale, though perhaps a reversed one.

A palette is a line through the space of colours, and a pixel's heat is how far along that line it lies.
"""

from __future__ import annotations

from functools import lru_cache

import cv2
import numpy as np

# Compression keeps brightness far better than colour. So colours are compared, and gathered into cells, with
# brightness counting for more.
_CELLS = 1 << 17  # of 7 bits of Y, and 5 each of Cr and Cb
_WEIGHTS = np.array([1, 0.6, 0.6], np.float32)
_COMMON = ("JET", "TURBO", "RAINBOW", "HSV", "HOT", "INFERNO", "MAGMA", "PLASMA")
_IRONBOW = (
    (0, 0, 20),
    (35, 0, 125),
    (125, 0, 155),
    (190, 10, 145),
    (228, 65, 30),
    (245, 125, 0),
    (255, 185, 0),
    (255, 235, 75),
    (255, 255, 240),
)
_MOST_MISFIT = 10.0  # noise, compression and makers' own versions leave less, and natural colours far more
_CHROMA_NOISE = 5.0
_MOST_UNTOLD = 0.15  # of the variance of colour
_KNOT_SPACING, _MOST_STEP = 14.0, 20
_MOST_KNOTS = 80
_SAMPLES = 400
_FAINT_CHROMA, _MOSTLY = 12, 0.5
_SHARPENING = 0.7
_TRUST, _LEAST_SLOPE = np.array([1, 0.03, 0.03]), 0.15  # in the fine detail of Y, Cr and Cb


def undo_palette(rgb: np.ndarray) -> np.ndarray:
    """(H, W) uint8, in which heat runs from black to white or from white to black."""
    sample = rgb[::7, ::7].reshape(-1, 3).T.astype(np.int16)
    chroma = sample.max(0) - sample.min(0)
    if np.mean(chroma <= _FAINT_CHROMA) > _MOSTLY or _is_red_hot(sample, chroma):
        return _from_grey_or_red(rgb)
    ycc = cv2.cvtColor(rgb, cv2.COLOR_RGB2YCrCb)
    colours = _sample(ycc[::3, ::3])
    line = _common_palette(colours)
    if line is None and not _brightness_tells_colour(colours):
        line = _traced_palette(ycc)
    if line is None or (np.diff(line[::8, 0]) >= 0).all():
        return cv2.extractChannel(ycc, 0)  # brightness tells all, and is the sharpest part of a picture
    ycc = _with_sharper_colour(ycc)
    return _refined(_nearest_steps(_cells(ycc), line), ycc, line / _WEIGHTS)


def is_near_common_palette(pixels: np.ndarray) -> bool:
    """Whether these (N, 3) RGB colours might all be of one."""
    return bool(min(_misfits(cv2.cvtColor(pixels[None], cv2.COLOR_RGB2YCrCb)[0] * _WEIGHTS)) < _MOST_MISFIT)


def _with_sharper_colour(ycc: np.ndarray) -> np.ndarray:
    """Cameras store colour at half the resolution, which takes the peak off a small warm thing."""
    sharper = cv2.addWeighted(ycc, 1 + _SHARPENING, cv2.GaussianBlur(ycc, (7, 7), 1.2), -_SHARPENING, 0)
    return cv2.insertChannel(cv2.extractChannel(ycc, 0), sharper, 0)


def _nearest_steps(cells: np.ndarray, line: np.ndarray) -> np.ndarray:
    table, is_used = _steps_so_far(line.tobytes()), np.zeros(_CELLS, bool)
    is_used[cells] = True
    new = np.flatnonzero(is_used & (table < 0))
    table[new] = _distances(_colours_of(new), line).argmin(1)
    return table.take(cells).astype(np.uint8)


@lru_cache(maxsize=4)
def _steps_so_far(line: bytes) -> np.ndarray:
    """For each cell, or -1. A flight's pictures share it, and threads can only write the same values."""
    return np.full(_CELLS, -1, np.int16)


def _refined(heat: np.ndarray, ycc: np.ndarray, line: np.ndarray) -> np.ndarray:
    """Colour has told which stretch of the palette a pixel is on. Brightness now tells where on it.

    This is a step of least squares along the line, and brings back the detail that colour has lost.
    """
    slopes = cv2.GaussianBlur(np.gradient(line, axis=0), (1, 9), 2)
    gains = slopes * _TRUST / ((slopes**2) @ _TRUST + _LEAST_SLOPE**2)[:, None]
    refined = cv2.LUT(heat, (np.arange(256) - (gains * line).sum(1)).astype(np.float32))
    for plane, gain in zip(cv2.split(ycc), gains.T):
        refined = refined + cv2.LUT(heat, gain.astype(np.float32)) * plane
    return cv2.convertScaleAbs(np.maximum(refined, 0))


def _cells(ycc: np.ndarray) -> np.ndarray:
    y, cr, cb = (np.asarray(plane, np.uint8) for plane in cv2.split(np.ascontiguousarray(ycc)))
    return (y >> 1).astype(np.int32) << 10 | (cr >> 3).astype(np.uint16) << 5 | cb >> 3


def _colours_of(cells: np.ndarray) -> np.ndarray:
    corners = np.column_stack([(cells >> 10) * 2, (cells >> 5 & 31) * 8, (cells & 31) * 8])
    return ((corners + np.array([0.5, 3.5, 3.5])) * _WEIGHTS).astype(np.float32)


def _sample(ycc: np.ndarray) -> np.ndarray:
    """Colours of the picture, with the rare ones over-represented, since those are the hottest."""
    counts = np.bincount(_cells(ycc).ravel())
    used = np.flatnonzero(counts)
    shares = np.cumsum(np.sqrt(counts[used]))
    return _colours_of(used[shares.searchsorted(np.linspace(0, shares[-1], _SAMPLES, endpoint=False))])


def _brightness_tells_colour(colours: np.ndarray) -> bool:
    """As in ironbow. In a rainbow, far different colours are equally bright."""
    chroma = colours[np.argsort(colours[:, 0], kind="stable"), 1:].reshape(-1, 10, 2)
    return bool(chroma.var(1).sum(1).mean() < _MOST_UNTOLD * chroma.var((0, 1)).sum() + _CHROMA_NOISE**2)


def _is_red_hot(sample: np.ndarray, chroma: np.ndarray) -> bool:
    red, green, blue = sample
    is_red = (red > green) & (np.abs(green - blue) <= _FAINT_CHROMA)
    return bool(np.mean(is_red | (chroma <= _FAINT_CHROMA)) > 0.95 and np.mean(chroma <= _FAINT_CHROMA) > 0.1)


def _from_grey_or_red(rgb: np.ndarray) -> np.ndarray:
    """White hot and black hot stay as they are. Where the hottest is painted red, that is above white."""
    red, green, _ = cv2.split(rgb)
    redness = cv2.subtract(red, green)
    if cv2.countNonZero(cv2.compare(redness, 3 * _FAINT_CHROMA, cv2.CMP_GT)) < 4:  # type: ignore[call-overload]
        return cv2.cvtColor(rgb, cv2.COLOR_RGB2GRAY)
    return cv2.addWeighted(red, 0.75, redness, 0.5, 0)


def _common_palette(colours: np.ndarray) -> np.ndarray | None:
    """Knowing the whole line beats tracing it: the hottest colours are few, and the most spoiled."""
    misfits = _misfits(colours)
    return _common_lines()[int(np.argmin(misfits))] if min(misfits) < _MOST_MISFIT else None


def _misfits(colours: np.ndarray) -> list[float]:
    return [np.sqrt(_distances(colours, line[::2]).min(1).clip(0)).mean() for line in _common_lines()]


@lru_cache(maxsize=1)
def _common_lines() -> list[np.ndarray]:
    ramp = np.arange(256, dtype=np.uint8)[None]
    palettes = [cv2.applyColorMap(ramp, getattr(cv2, f"COLORMAP_{name}")) for name in _COMMON]
    palettes.append(cv2.resize(np.array([_IRONBOW], np.uint8)[..., ::-1].copy(), (256, 1)))
    return [cv2.cvtColor(bgr, cv2.COLOR_BGR2YCrCb)[0] * _WEIGHTS for bgr in palettes]


def _traced_palette(ycc: np.ndarray) -> np.ndarray | None:
    """256 even steps along the longest path of the tree that joins the picture's colours, if that fits them.

    Only smooth parts count: at an edge, compression mixes colours into ones that are on no palette.
    """
    here, *round_it = (
        ycc[y::4, x::4][: len(ycc) // 4, : ycc.shape[1] // 4] for y, x in ((0, 0), (0, 3), (3, 0))
    )
    is_smooth = np.maximum(*(cv2.absdiff(here, other).max(2) for other in round_it)) < _MOST_STEP
    if is_smooth.sum() < _SAMPLES:
        return None
    colours = left = _sample(here[is_smooth][None])
    knots: list[np.ndarray] = []
    while len(left) and len(knots) < _MOST_KNOTS:
        is_near = _distances(left, left) < _KNOT_SPACING**2
        is_near = is_near[is_near.sum(1).argmax()]
        knots += [left[is_near].mean(0)] if is_near.sum() > 1 else []
        left = left[~is_near]
    if len(knots) < 2:
        return None
    points = np.array(knots)
    line = points[_longest_path(_distances(points, points))]
    if np.quantile(_distances(colours, line).min(1), 0.9) > (2 * _KNOT_SPACING) ** 2:
        return None
    line = line if line[0, 0] < line[-1, 0] else line[::-1]
    along = np.concatenate([[0], np.cumsum(np.linalg.norm(np.diff(line, axis=0), axis=1))])
    steps = np.linspace(0, along[-1], 256)
    return np.column_stack([np.interp(steps, along, axis) for axis in line.T]).astype(np.float32)


def _longest_path(distances: np.ndarray) -> list[int]:
    """The path with the most points in their minimum spanning tree."""
    paths = _paths_from(0, distances)
    return max(_paths_from(max(paths, key=len)[-1], distances), key=len)


def _paths_from(root: int, distances: np.ndarray) -> list[list[int]]:
    """Prim's algorithm, keeping the path to each point."""
    paths, parents, gaps = {root: [root]}, np.full(len(distances), root), distances[root].copy()
    while len(paths) < len(distances):
        gaps[list(paths)] = np.inf
        point = int(gaps.argmin())
        paths[point] = [*paths[parents[point]], point]
        parents[distances[point] < gaps] = point
        gaps = np.minimum(gaps, distances[point])
    return list(paths.values())


def _distances(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """Squared, from each row of `a` to each of `b`."""
    return (a * a).sum(1)[:, None] + (b * b).sum(1) - 2 * a @ b.T
