"""Work that goes on beside the search for the length of a `with` block."""

from __future__ import annotations

import threading
from abc import ABC, abstractmethod
from typing import TypeVar

Self = TypeVar("Self", bound="Background")


class Background(ABC):
    """Leaving the block waits at most `patience_s`, so that no dead link or disk can hold up the exit."""

    def __init__(self, patience_s: float) -> None:
        self._patience_s = patience_s
        self._stop = threading.Event()
        self._thread = threading.Thread(target=self._work, name=type(self).__name__, daemon=True)

    def __enter__(self: Self) -> Self:
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._stop.set()
        self._thread.join(self._patience_s)

    @abstractmethod
    def _work(self) -> None:
        """Runs on the thread, and returns soon after `_stop` is set."""
