"""Keeps a number that the ground has heard from being given again, though its line never reached the disk.

Alerts do not wait for the disk. So numbers are reserved ahead, and a search that ends with every line
written gives back the rest. The reservation is the name of an empty file, which a full disk still takes.
"""

from __future__ import annotations

import os
from contextlib import suppress
from pathlib import Path

from sar_detect.mission.finds import is_reviewers

_PREFIX = ".numbers-to-"
_BLOCK = 100


def highest_reserved(folder: Path) -> int:
    """The highest number that a live search which was cut off may have told. Any search goes on above it."""
    return max(_reserved(folder), default=0)


def _reserved(folder: Path) -> list[int]:
    return [int(path.name[len(_PREFIX) :]) for path in folder.glob(_PREFIX + "[0-9]" * 7)]


class Reservation:
    def __init__(self, folder: Path) -> None:
        self._folder, self._highest = folder, 0
        self.earlier = highest_reserved(folder)
        for highest in set(_reserved(folder)) - {self.earlier}:
            self._remove(highest)

    def keep_ahead_of(self, number: int) -> None:
        """By at least a block, which lasts while a disk stalls."""
        highest = _next_block(_next_block(max(number, self.earlier)))
        if highest > self._highest:
            with suppress(OSError), self._path(highest).open("wb") as file:
                os.fsync(file.fileno())
                self.give_back()
                self._highest = highest

    def give_back(self) -> None:
        self._remove(self._highest)

    def _remove(self, highest: int) -> None:
        with suppress(OSError):
            self._path(highest).unlink()

    def _path(self, highest: int) -> Path:
        return self._folder / f"{_PREFIX}{highest:07}"


def _next_block(number: int) -> int:
    """Never the reviewers', whose numbers the search neither gives nor goes on from."""
    start = (number // _BLOCK + 1) * _BLOCK
    return start + _BLOCK * is_reviewers(start)
