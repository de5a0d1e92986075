"""Tells thermal pictures from colour ones, so that each goes to the models that know it."""

from __future__ import annotations

import re
from pathlib import Path

import cv2
import numpy as np

from sar_detect.runtime.outcome import Searched
from sar_detect.sources.contrast import darkest, lightest
from sar_detect.sources.palettes import is_near_common_palette

NO_COLOUR = (
    "it has no natural colour, without which many people are missed; if it is thermal, give --sensor thermal"
)

# No colour camera has these sizes, as it may have the 640 x 480 or 320 x 240 of other thermal sensors.
_SENSOR_SIZES = {(640, 512), (1280, 1024), (336, 256), (320, 256), (324, 256), (384, 288)}
_SHARED_SIZES = {(640, 480), (320, 240), (256, 192), (160, 120), (400, 300), (1024, 768)}
# DJI_0007_T, DJI_20240101120000_0007_T and Autel's IRX_0007, with whatever copying has put round them.
_MAKERS_NAME = re.compile(r"(?<![a-z])(DJI_[\d_]+_(T|THRM)(?![a-z\d])|IRX_\d)", re.IGNORECASE)
# These may also name a place or a job, so the picture must bear them out.
_HINT_IN_NAME = re.compile(r"(?<![a-z])(thermal|infrared|flir|lwir|ir)(?![a-z])|\d_[rt]$", re.IGNORECASE)

_SMALL_PX, _LARGEST_PX = 800, 1920
_SHARPEST = 0.75  # finest detail over the next: enlarged thermal pictures reach 0.7, and most photos more
_LINKS_CHROMA = 4  # an analogue link tints grey a little
_PALE = 180
_SAMPLE_WH = (64, 48)
_FAINT_CHROMA, _VIVID_RED = 12, 40
_ENCODERS_CAST = 3  # some video encoders store all grey one step off neutral
_LEAST_SATURATIONS = 0.55, 0.4  # of most of any palette, and of the pale green in the middle of a rainbow
_LEAST_THINNESS, _THIN_LEVELS = 7.0, 2.7


def has_thermal_name(path: Path) -> bool:
    return bool(_MAKERS_NAME.search(path.stem))


def has_sensor_size(size_wh: tuple[int, int]) -> bool:
    return (max(size_wh), min(size_wh)) in _SENSOR_SIZES


def may_have_sensor_size(size_wh: tuple[int, int]) -> bool:
    return (max(size_wh), min(size_wh)) in _SENSOR_SIZES | _SHARED_SIZES


def recognise_sensor(rgb: np.ndarray, path: Path | None = None, is_tagged: bool = False) -> Searched:
    """By its tags, its name or the picture itself. What may be of either sensor is searched as "both"."""
    if is_tagged or (path and has_thermal_name(path)):
        return "thermal"
    is_sensor_sized = has_sensor_size((rgb.shape[1], rgb.shape[0]))
    # Single pixels, since an average of two colours of a palette is not on the palette.
    pixels = cv2.resize(rgb, _SAMPLE_WH, interpolation=cv2.INTER_NEAREST).reshape(-1, 3)
    high, low = lightest(pixels), darkest(pixels)
    is_lit = (high > 16) & (low < 240)  # black and white are grey in any camera
    if _share(is_lit) < 0.05 or _share(pixels <= _PALE) < 0.05:  # night, snow or cloud
        if not (is_sensor_sized or is_small(rgb)):
            return "colour"
        is_lit[:] = True
    lit, chroma = pixels.compress(is_lit, 0), (high - low)[is_lit]
    saturation = chroma / np.maximum(high[is_lit], 1)
    is_vivid, is_coloured = (_share(saturation < least) < 0.25 for least in _LEAST_SATURATIONS)
    is_dull = _share(chroma <= _LINKS_CHROMA) > 0.5
    # A picture of little contrast has too short a piece of its palette to be told by shape.
    is_painted = (is_vivid and _is_palette(lit)) or (
        is_coloured and may_be_thermal_size(rgb) and is_near_common_palette(lit[::8].copy())
    )
    if not (is_painted or (is_dull and _is_grey(lit))):
        is_doubtful = is_sensor_sized and (is_dull or (is_small(rgb) and _may_be_pale_palette(lit)))
        return "both" if is_doubtful else "colour"
    is_hinted = path and _HINT_IN_NAME.search(path.stem) and may_be_thermal_size(rgb)
    return "thermal" if is_sensor_sized or is_hinted else "both"


def may_be_thermal_size(rgb: np.ndarray) -> bool:
    """No sensor on a drone has more pixels than HD, to which video links enlarge the smaller ones."""
    return max(rgb.shape) <= _LARGEST_PX


def is_small(rgb: np.ndarray) -> bool:
    """Smaller than any colour camera on a drone gives."""
    return max(rgb.shape) <= _SMALL_PX


def is_too_fine_for_thermal(rgb: np.ndarray) -> bool:
    """Whether it is too large, or too sharp to be a thermal picture that was enlarged."""
    if is_small(rgb) or not may_be_thermal_size(rgb):
        return not is_small(rgb)
    height, width = rgb.shape[:2]
    middle = rgb[3 * height // 8 : 5 * height // 8 + 1, width // 3 : 2 * width // 3 + 1, 1].astype(np.float32)
    fine, coarse = (cv2.GaussianBlur(middle, (0, 0), sigma) for sigma in (0.7, 1.5))
    return bool(np.abs(middle - fine).mean() > _SHARPEST * (np.abs(fine - coarse).mean() + 0.1))


def _share(mask: np.ndarray) -> float:
    return np.count_nonzero(mask) / mask.size


def _is_grey(pixels: np.ndarray) -> bool:
    """Snow and dusk have varied, faint tints. White hot has none, only vivid hot spots and lettering."""
    tints = pixels.astype(int) - pixels[:, 1:2]
    cast = np.median(tints, axis=0)
    chroma = np.ptp(tints - cast, axis=1)
    grey, faint = np.mean(chroma <= 1), np.mean((chroma > 1) & (chroma <= _FAINT_CHROMA))
    red_hot = np.mean(tints[:, 0] > _VIVID_RED)  # that palette fades from grey to red, through faint tints
    return bool(np.ptp(cast) <= _ENCODERS_CAST and grey > 0.5 and faint < max(grey / 10, red_hot))


def _is_palette(pixels: np.ndarray) -> bool:
    """A palette is a long, thin line through vivid colours. Light and shade spread real colours out."""
    length, thickness = _line_of_colours(pixels)
    return length / (thickness + 1) > _LEAST_THINNESS


def _may_be_pale_palette(pixels: np.ndarray) -> bool:
    """Such as sepia, or the short piece of any palette that a faint picture uses. Bare sand is as thin."""
    length, thickness = _line_of_colours(pixels)
    return thickness < _THIN_LEVELS or length / (thickness + 1) > _LEAST_THINNESS / 2


def _line_of_colours(pixels: np.ndarray) -> tuple[float, float]:
    """How far the colours spread in chroma, and how far they lie from one line."""
    colours = pixels.astype(np.float32)
    cells = (pixels // 64) @ [16, 4, 1]  # within each of which the line is nearly straight
    off_line = []
    for cell in np.unique(cells):
        centred = colours[cells == cell] - colours[cells == cell].mean(0)
        across = np.linalg.eigh(centred.T @ centred)[1][:, :2]
        off_line.append(np.linalg.norm(centred @ across, axis=1))
    chroma_spread = np.sqrt((colours - colours.mean(1, keepdims=True)).var(0).sum())
    return float(chroma_spread), float(np.median(np.concatenate(off_line)))
