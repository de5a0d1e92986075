"""Which of an engine's profiles runs a batch, so that a steady flight never changes a context's shape.

TensorRT updates every layer's resources after a change of shape, and each change waits for the GPU.
"""

from __future__ import annotations

from collections import deque
from math import log, prod
from typing import Iterator, Sequence

from sar_detect.runtime.backends.tensorrt.versions import Profile, Shape

_RECENT_RUNS = 32  # more than a picture's tiles


class Router:
    def __init__(self, profiles: Sequence[Profile]) -> None:
        self._profiles = profiles
        self._recent: deque[int] = deque(maxlen=_RECENT_RUNS)
        self._last_shapes: dict[int, Shape] = {}

    def fitting(self, picture: Shape) -> list[int]:
        """The profiles for pictures of this shape. One for tiles is left out where one for windows fits."""
        areas = {
            number: prod(largest[1:])
            for number, (smallest, _, largest) in enumerate(self._profiles)
            if all(low <= size <= high for low, size, high in zip(smallest[1:], picture, largest[1:]))
        }
        return [number for number, area in areas.items() if area == min(areas.values())]

    def length(self, profile: int) -> int:
        return self._profiles[profile].largest[0]

    def split(self, count: int, picture: Shape) -> Iterator[tuple[int, int]]:
        """Runs, as (profile, count): each the longest that is over half full, or else the shortest."""
        fitting = self.fitting(picture)
        lengths = sorted({self.length(profile) for profile in fitting})
        while count > 0:
            length = max((each for each in lengths if each < 2 * count), default=lengths[0])
            alike = [profile for profile in fitting if self.length(profile) == length]
            profile = min(alike, key=lambda profile: self._cost(profile, picture))
            self._recent.append(profile)
            self._last_shapes[profile] = picture
            yield profile, min(length, count)
            count -= length

    def _cost(self, profile: int, picture: Shape) -> tuple[bool, bool, float]:
        """Best is one that has this shape, then one that no other shape needs, then the best tuned."""
        mistuning = abs(log(prod(self._profiles[profile].usual[1:]) / prod(picture)))
        return self._last_shapes.get(profile) != picture, profile in self._recent, mistuning
