"""Measures live video from the motion between its frames, on a thread that no frame waits for."""

from __future__ import annotations

from collections import deque
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import Any, Iterator, Sequence

import numpy as np

from sar_detect.geo.measurement import Measurement
from sar_detect.registration.following import Leaders, follow
from sar_detect.registration.ties import View, tie_from_motion

_LEADER_SHIFT = 0.15
_LEADERS_HELD = 24
_FEWEST_LEADERS = 3
_MOST_WAITING = 150  # frames, on each leader
_SOLVED_EVERY = 3  # leaders, once there is a measurement to follow


@dataclass
class _Leader:
    view: View
    motion: np.ndarray | None  # from the leader before
    measurement: Measurement | None = None
    waiting: list[tuple[Any, View, np.ndarray]] = field(
        default_factory=list
    )  # frames that had none to follow


class LiveSurvey:
    def __init__(self) -> None:
        self._choice = Leaders(_LEADER_SHIFT)
        self._leaders: deque[_Leader] = deque(maxlen=_LEADERS_HELD)
        self._thread = ThreadPoolExecutor(1, "registration")
        self._solving: Future[list[tuple[_Leader, Measurement]]] | None = None
        self._unsolved = 0
        self._latest: tuple[View, np.ndarray | None] | None = None

    def close(self) -> None:
        self._thread.shutdown()

    def measure(self, view: View | None, motion_px: np.ndarray | None) -> Measurement | None:
        """Of the next frame, given the ground's motion since the one before. `view` is None without a fix."""
        self._latest = None
        if view is None:
            self._choice.motion = None
            return None
        if self._solving and self._solving.done():
            self._take(self._solving.result())
        leads, motion = self._choice.advance(motion_px, view.size_wh)
        if motion is None:  # nothing ties this frame to those before
            self._leaders.clear()
        measurement = _followed(self._leaders[-1], view, motion) if self._leaders else None
        if leads:
            self._leaders.append(_Leader(view, motion, measurement))
            self._unsolved += 1
        self._latest = None if measurement else (view, self._choice.motion)
        is_due = self._unsolved >= (_SOLVED_EVERY if measurement else 1)
        if is_due and not self._solving and len(self._leaders) >= _FEWEST_LEADERS:
            self._solving, self._unsolved = self._thread.submit(_solved, list(self._leaders)), 0
        return measurement

    def hold(self, frame: Any) -> None:
        """If the latest frame got no measurement, give it back from `late` once it has one."""
        if self._latest and self._latest[1] is not None and len(self._leaders[-1].waiting) < _MOST_WAITING:
            self._leaders[-1].waiting.append((frame, self._latest[0], self._latest[1]))

    def late(self) -> Iterator[tuple[Any, Measurement]]:
        for leader in self._leaders:
            while leader.measurement and leader.waiting:
                frame, view, motion = leader.waiting.pop()
                if measurement := _followed(leader, view, motion):
                    yield frame, measurement

    def _take(self, solved: list[tuple[_Leader, Measurement]]) -> None:
        self._solving = None
        known = {id(leader): measurement for leader, measurement in solved}
        leaders = list(self._leaders) if known else []
        for at, leader in enumerate(leaders):
            followed = (
                _followed(leaders[at - 1], leader.view, leader.motion)
                if at and id(leader) not in known
                else None
            )
            leader.measurement = known.get(id(leader), followed)


def _followed(leader: _Leader, view: View, motion: np.ndarray | None) -> Measurement | None:
    return (
        follow(leader.measurement, leader.view, view, motion)
        if leader.measurement and motion is not None
        else None
    )


def _solved(leaders: Sequence[_Leader]) -> list[tuple[_Leader, Measurement]]:
    from sar_detect.registration.measuring import measure  # SciPy is slow to load

    motions = {(at - 1, at): leader.motion for at, leader in enumerate(leaders) if at}
    ties = {
        pair: tie
        for pair, motion in motions.items()
        if motion is not None and (tie := tie_from_motion(motion))
    }
    measured = measure(dict(enumerate(leader.view for leader in leaders)), ties, is_flat=True)
    return [(leaders[at], measurement) for at, measurement in measured.items()]
