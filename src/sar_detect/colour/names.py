"""What a colour's name or hex value stands for. Shade dims a colour, but leaves its hue and saturation."""

from __future__ import annotations

import colorsys
import re
from typing import Iterable, NamedTuple

from sar_detect.errors import UsageError

UNUSUAL = "unusual"
MOST_COLOURS = 12  # at once: each costs time


class Colour(NamedTuple):
    """Ranges in HSV, within which a pixel matches fully. Hues are in degrees, and the rest from 0 to 1."""

    swatch: str | None
    hues: tuple[float, float] | None  # None for any
    saturations: tuple[float, float]
    values: tuple[float, float] = (0.0, 1.0)

    @property
    def has_hue(self) -> bool:
        """All but white, grey and black have."""
        return self.saturations[0] > 0


_COLOURS = {
    "red": Colour("#d01c24", (-18, 8), (0.55, 1)),
    "orange": Colour("#ff6e14", (13, 36), (0.65, 1), (0.25, 1)),
    "yellow": Colour("#f5dc1e", (45, 68), (0.6, 1), (0.25, 1)),
    "lime": Colour("#b4f028", (66, 100), (0.6, 1), (0.3, 1)),
    "green": Colour("#1e9646", (85, 165), (0.45, 1)),
    "turquoise": Colour("#1ebec8", (165, 195), (0.45, 1)),
    "blue": Colour("#1e5ad2", (198, 245), (0.45, 1), (0.24, 1)),  # sky light turns black blue
    "purple": Colour("#7832aa", (258, 300), (0.4, 1)),
    "pink": Colour("#ff5aaa", (305, 343), (0.25, 0.9), (0.3, 1)),
    "brown": Colour("#6e4628", (15, 38), (0.4, 0.8), (0.1, 0.55)),
    "white": Colour("#f5f5f5", None, (0, 0.12), (0.7, 1)),
    "grey": Colour("#808080", None, (0, 0.1), (0.25, 0.7)),
    "black": Colour("#141414", None, (0, 0.3), (0, 0.15)),
    UNUSUAL: Colour(None, None, (0.35, 1)),
}
NAMES = tuple(_COLOURS)
_OTHER_NAMES = {
    "gray": "grey",
    "silver": "grey",
    "cyan": "turquoise",
    "teal": "turquoise",
    "violet": "purple",
    "magenta": "pink",
    "gold": "yellow",
    "navy": "#1c2a5a",
    "maroon": "#701824",
    "olive": "#646432",
    "khaki": "#b4a578",
    "beige": "#d7c8aa",
    "tan": "#c8a578",
    "lightblue": "#82beeb",
}
_GREY_SATURATION, _DARKEST_SHADE = 0.15, 0.3


def parse_colours(texts: str | Iterable[str]) -> tuple[str, ...]:
    """Each colour once, as a name from `NAMES` or as "#rrggbb". A text may hold several, with commas."""
    parts = (part for text in ([texts] if isinstance(texts, str) else texts) for part in str(text).split(","))
    names = tuple(dict.fromkeys(map(_parse, parts)))
    if len(names) > MOST_COLOURS:
        raise UsageError(f"give at most {MOST_COLOURS} colours at a time, not {len(names)}")
    return names


def colour_of(name: str) -> Colour:
    """`name` is from `parse_colours`."""
    if name in _COLOURS:
        return _COLOURS[name]
    hue, saturation, value = colorsys.rgb_to_hsv(*(level / 255 for level in bytes.fromhex(name[1:])))
    if saturation < _GREY_SATURATION or value < 0.15:
        return _COLOURS["black" if value < 0.22 else "white" if value > 0.75 else "grey"]._replace(
            swatch=name
        )
    hues = 360 * hue - 10, 360 * hue + 10
    return Colour(name, hues, (0.75 * saturation, saturation + 0.2), (_DARKEST_SHADE * value, 1.5 * value))


def is_of_the_ground(name: str) -> bool:
    """Leaves, earth, stones or shadows have it too, so its patches are often missed."""
    colour = colour_of(name)
    if colour.hues is None:
        return not colour.has_hue
    return name == "brown" or colour.saturations[1] < 0.7 or 85 < sum(colour.hues) / 2 < 160


def swatch(name: str) -> str | None:
    """As "#rrggbb". None for "unusual"."""
    return colour_of(name).swatch


def _parse(text: str) -> str:
    word = re.sub(r"[\s_-]", "", text.lower())
    word = _OTHER_NAMES.get(word, word)
    if word in _COLOURS:
        return word
    if match := re.fullmatch(r"(?:#|0x)?([0-9a-f]{6})|#([0-9a-f]{3})", word):
        return "#" + (match[1] or "".join(2 * digit for digit in match[2]))
    raise UsageError(
        f"{text[:40]!r} is no colour: give a hex value such as ff6a00, or one of {', '.join(NAMES)}"
    )
