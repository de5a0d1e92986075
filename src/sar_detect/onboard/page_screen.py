"""Gives the review page the state of the live search, and the annotated frames."""

from __future__ import annotations

import math
import time
from contextlib import suppress
from pathlib import Path
from typing import Callable

import numpy as np

from sar_detect.onboard.alerts import Health
from sar_detect.sources.background import Background
from sar_detect.store.live import LiveFiles, LiveState
from sar_detect.store.pictures import encode_jpeg

_TURN_S, _BEAT_S = 0.1, 1.0


class PageScreen(Background):
    """A write that fails is not reported: the page sees the silence, and says so itself."""

    failure = None

    def __init__(self, folder: Path, health: Callable[[], Health]) -> None:
        super().__init__("live page", patience_s=1)
        self.is_wanted = False
        self._files, self._health = LiveFiles(folder), health
        self._newest: tuple[float, np.ndarray] | None = None
        self._picture_unix_s: float | None = None

    def show(self, time_s: float, rgb: np.ndarray) -> None:
        self.is_wanted, self._newest = False, (time.time(), rgb)

    def _work(self) -> None:
        told, told_s, has_ended = None, -math.inf, False
        while not has_ended:
            has_ended = self._stop.wait(_TURN_S)
            newest, self._newest = self._newest, None
            self.is_wanted = self._files.is_watched
            with suppress(OSError):  # on Windows, also while the page's server reads the file
                if newest:
                    self._files.write_picture(encode_jpeg(newest[1]))
                    self._picture_unix_s = newest[0]
            health = self._health()
            news = health.trouble, health.alerts, self._picture_unix_s, has_ended
            with suppress(OSError):
                if news != told or time.monotonic() - told_s > _BEAT_S:
                    self._files.write(self._state(health, has_ended))
                    told, told_s = news, time.monotonic()

    def _state(self, health: Health, has_ended: bool) -> LiveState:
        return LiveState(
            unix_s=time.time(),
            trouble=health.trouble,
            warnings=health.warnings,
            fps=health.fps,
            alerts=health.alerts,
            picture_unix_s=self._picture_unix_s,
            has_ended=has_ended,
        )
