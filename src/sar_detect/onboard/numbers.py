"""Keeps a number that the ground has heard from being given again, though its line never reached the disk.

Alerts do not wait for the disk. So numbers are reserved ahead, and a search that ends with every line
written gives back the rest. The reservation is the name of an empty file, which a full disk still takes.
"""

from __future__ import annotations

import os
from contextlib import suppress
from pathlib import Path

_PREFIX = ".numbers-to-"
_BLOCK = 100


class Reservation:
    """`earlier` is the highest number that a search which was cut off may have told."""

    def __init__(self, folder: Path) -> None:
        self._folder, self._highest = folder, 0
        left = sorted(int(path.name[len(_PREFIX) :]) for path in folder.glob(_PREFIX + "[0-9]" * 7))
        self.earlier = left.pop() if left else 0
        for highest in left:
            self._remove(highest)

    def keep_ahead_of(self, number: int) -> None:
        """By at least a block, which lasts while a disk stalls."""
        highest = (max(number, self.earlier) // _BLOCK + 2) * _BLOCK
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
