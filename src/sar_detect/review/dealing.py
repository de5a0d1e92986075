"""Who is reviewing now, and which finds and photos each one has in hand."""

from __future__ import annotations

import time
from typing import NamedTuple, Sequence

HAND_SIZE = 4  # the one in view and the next few, so that a verdict need not wait for the network
_ABSENT_S = 15.0  # a page is heard from every second


class _Seat(NamedTuple):
    device: str
    hand: list[str]
    heard_s: float


class Dealer:
    """A hand only steers where a page goes next. Anyone may still judge anything."""

    def __init__(self) -> None:
        self._seats: dict[str, _Seat] = {}

    @property
    def names(self) -> list[str]:
        return list(self._present())

    def device_of(self, name: str) -> str | None:
        seat = self._present().get(name)
        return seat.device if seat else None

    def deal(self, name: str, device: str, wanted: Sequence[str]) -> list[str]:
        """The first that nobody else holds. They take the place of the reviewer's earlier hand."""
        taken = self.held_from(name)
        hand = [key for key in wanted if key not in taken][:HAND_SIZE]
        self._seats[name] = _Seat(device, hand, time.monotonic())
        return hand

    def leave(self, device: str) -> None:
        self._seats = {name: seat for name, seat in self._seats.items() if seat.device != device}

    def held_from(self, name: str) -> dict[str, str]:
        """What the others hold, with their names."""
        return {key: other for other, seat in self._present().items() if other != name for key in seat.hand}

    def _present(self) -> dict[str, _Seat]:
        since_s = time.monotonic() - _ABSENT_S
        self._seats = {name: seat for name, seat in self._seats.items() if seat.heard_s > since_s}
        return self._seats
