"""The policy of a live search: only the newest frames are in the detector, which may hang."""

from __future__ import annotations

import time
from collections import deque
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from typing import Callable, Generic, TypeVar

from sar_detect.errors import DeviceError
from sar_detect.runtime.cascade import Search

Item = TypeVar("Item")

_AT_ONCE = 2  # one frame's networks run while the other is prepared or fused
# A search has hung after so long, or after so many times the longest yet: a CPU may take seconds on a frame.
_HUNG_S, _FIRST_HUNG_S, _HUNG_TIMES = 20.0, 60.0, 5
_POLL_S = 0.1
_LAST_S = 10.0  # for the searches under way when it is time to stop


class NewestOnly(Generic[Item]):
    """Results come in order. A call into a device cannot be interrupted, so nothing here waits for ever."""

    def __init__(self) -> None:
        self.waited_s = 0.0  # for the next result; a pause of the whole program does not count
        self._pool = ThreadPoolExecutor(_AT_ONCE)
        self._busy: deque[tuple[Item, Future[Search]]] = deque()
        self._longest_s: float | None = None
        self._polled_s = time.monotonic()

    def __len__(self) -> int:
        return len(self._busy)

    @property
    def has_room(self) -> bool:
        """A quick frame that waits behind a slow one leaves its thread to the next."""
        return len(self._running) < _AT_ONCE and len(self._busy) <= _AT_ONCE

    @property
    def is_working(self) -> bool:
        return bool(self._running)

    @property
    def _running(self) -> list[Future[Search]]:
        return [future for _, future in self._busy if not future.done()]

    def add(self, item: Item, search: Callable[[], Search]) -> None:
        if not self._busy:
            self._polled_s = time.monotonic()
        self._busy.append((item, self._pool.submit(search)))

    def poll(self, may_wait: bool, is_stopping: bool) -> tuple[Item, Future[Search]] | None:
        """The oldest search, if it has ended. Raises DeviceError if it never will."""
        if not self._busy:
            return None
        oldest = self._busy[0][1]
        is_done = oldest in wait({oldest, *self._running}, _POLL_S * may_wait, FIRST_COMPLETED).done
        before_s, self._polled_s = self._polled_s, time.monotonic()
        self.waited_s += min(self._polled_s - before_s, 10 * _POLL_S)
        if is_done:
            self._longest_s, self.waited_s = max(self._longest_s or 0, self.waited_s), 0.0
            return self._busy.popleft()
        limit_s = _FIRST_HUNG_S if self._longest_s is None else max(_HUNG_S, _HUNG_TIMES * self._longest_s)
        if self.waited_s > (_LAST_S if is_stopping else limit_s):
            raise DeviceError(f"the detector hangs: it has given no answer for {self.waited_s:.0f} s")
        return None

    def close(self) -> None:
        """Afterwards, `is_working` means that a thread is stuck in the detector."""
        wait([future for _, future in self._busy], max(_LAST_S - self.waited_s, 0))
        self._pool.shutdown(wait=False)
