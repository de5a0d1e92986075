"""Gets alerts and heartbeats to one destination, on its own thread, so that no link stalls the search."""

from __future__ import annotations

import threading
import time
from abc import ABC, abstractmethod
from contextlib import suppress
from dataclasses import dataclass
from typing import Callable

from msgspec.structs import replace

from sar_detect.onboard.alerts import Health
from sar_detect.sources.background import Background
from sar_detect.store.records import Alert

_NEW, _UPDATED, _REPEATED = range(3)  # in order of urgency
_FIRST_REPEAT_S, _LONGEST_REPEAT_S = 5.0, 120.0
_REPEAT_SPACING = 4  # repeats use at most one turn in so many
_POLL_S = 0.05
_FAREWELL_S = 3.0


class Destination(ABC):
    name: str
    turn_s = 0.0  # the least time between two messages
    heartbeat_s = 1.0
    is_lossy = False  # nothing confirms delivery, so alerts are repeated
    reminder_s = 0.0  # the mean time between repeats, once there are many old alerts

    @property
    def reconnections(self) -> int:
        """Rises whenever the link comes back."""
        return 0

    @property
    def failure(self) -> str | None:
        """Why the link seems to be down."""
        return None

    @abstractmethod
    def send_alert(self, alert: Alert, is_repeat: bool) -> None: ...

    @abstractmethod
    def send_heartbeat(self, health: Health) -> None: ...

    def send_picture(self, is_last_chance: bool = False) -> bool:
        """Offered each turn that news and heartbeats leave free. True if it was used."""
        return False

    def note_picture(self, alert: Alert) -> None:  # noqa: B027  (most links carry none)
        """An alert that has been sent has a better picture, and nothing else is new."""


@dataclass
class _Letter:
    alert: Alert
    urgency: int
    due_s: float
    repeat_s: float
    is_repeated: bool = False


def _turn(letter: _Letter) -> tuple:
    """News of a person goes before that of a clue."""
    is_clue = letter.alert.finder == "colour" and letter.urgency != _REPEATED
    return letter.urgency == _REPEATED, is_clue, letter.urgency, letter.due_s, letter.alert.number


def _differs_only_in_picture(old: Alert, new: Alert) -> bool:
    return replace(old, revision=new.revision, picture=new.picture) == new


class Outbox(Background):
    """Holds only the latest form of each alert, so a long outage leaves no backlog of stale updates."""

    def __init__(self, destination: Destination, health: Callable[[], Health]) -> None:
        super().__init__(f"{destination.name} outbox", patience_s=_FAREWELL_S)
        self.destination = destination
        self._health = health
        self._letters: dict[int, _Letter] = {}
        self._lock = threading.Lock()
        self._reconnections = 0
        self._heartbeat_s = self._repeated_s = -float("inf")
        self._said: Health | None = None

    def post(self, alert: Alert) -> None:
        with self._lock:
            waiting = self._letters.get(alert.number)
            if waiting and self.destination.is_lossy and _differs_only_in_picture(waiting.alert, alert):
                waiting.alert = alert  # a radio has no time for the same words again
                self.destination.note_picture(alert)
            else:
                urgency = min(waiting.urgency, _UPDATED) if waiting else _NEW
                self._letters[alert.number] = _Letter(alert, urgency, 0, _FIRST_REPEAT_S)

    def _work(self) -> None:
        while not self._stop.is_set():
            try:
                has_sent = (
                    self._send_heartbeat_if_due()
                    or self._send_letter(_REPEATED)
                    or self.destination.send_picture()
                )
            except OSError:
                has_sent = False
            self._stop.wait(self.destination.turn_s if has_sent else _POLL_S)
        with suppress(OSError):
            self._say_farewell()

    def _say_farewell(self) -> None:
        deadline_s = time.monotonic() + _FAREWELL_S - 0.5

        def send_all(send: Callable[[], bool]) -> None:
            while time.monotonic() < deadline_s and send():
                time.sleep(self.destination.turn_s / 20)

        send_all(lambda: self._send_letter(_UPDATED))
        with self._lock:  # whoever was found in the last moments must not hang on one packet
            once = [letter.alert for letter in self._letters.values() if not letter.is_repeated]

        def repeat() -> bool:
            self.destination.send_alert(once.pop(), True)
            return bool(once)

        if once and self.destination.is_lossy:
            time.sleep(self.destination.turn_s)
            send_all(repeat)
        send_all(lambda: self.destination.send_picture(is_last_chance=True))
        self.destination.send_heartbeat(self._health())

    def _send_heartbeat_if_due(self) -> bool:
        if self._reconnections != self.destination.reconnections:
            self._reconnections = self.destination.reconnections
            self._said = None
            with self._lock:
                for letter in self._letters.values():
                    letter.urgency, letter.due_s = min(letter.urgency, _UPDATED), 0.0
        health, since_s = self._health(), time.monotonic() - self._heartbeat_s
        has_changed = self._said is None or health.trouble != self._said.trouble
        if since_s < (3 * self.destination.turn_s if has_changed else self.destination.heartbeat_s):
            return False
        self.destination.send_heartbeat(health)
        self._heartbeat_s, self._said = time.monotonic(), health
        return True

    def _send_letter(self, least_urgency: int) -> bool:
        now_s = time.monotonic()
        if (
            not self.destination.is_lossy
            or now_s - self._repeated_s < _REPEAT_SPACING * self.destination.turn_s
        ):
            least_urgency = _UPDATED
        with self._lock:
            due = [
                one for one in self._letters.values() if one.urgency <= least_urgency and one.due_s <= now_s
            ]
        if not due:
            return False
        letter = min(due, key=_turn)
        is_repeat = letter.urgency == _REPEATED
        try:
            self.destination.send_alert(letter.alert, is_repeat)
        except Exception as error:
            if not isinstance(error, OSError):  # the fault may be this alert's, so let the others pass it
                letter.due_s = now_s + letter.repeat_s
            raise
        if is_repeat:
            longest_s = max(_LONGEST_REPEAT_S, self.destination.reminder_s * len(self._letters))
            self._repeated_s, letter.is_repeated = now_s, True
            letter.repeat_s = min(2 * letter.repeat_s, longest_s)
        letter.urgency, letter.due_s = _REPEATED, now_s + letter.repeat_s
        return True
