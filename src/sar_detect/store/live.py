"""What a live search tells the review page: its state, and its newest picture. Neither is a result.

msgspec reads these annotations at run time, so they keep to Python 3.8.
"""

import time
from contextlib import suppress
from pathlib import Path
from typing import Optional, Tuple

import msgspec

_FOLDER = "live"
_WATCHED_S = 3.0  # after a page last asked


class LiveState(msgspec.Struct, frozen=True, kw_only=True):
    unix_s: float
    trouble: Optional[str]  # why nothing is being searched
    warnings: Tuple[str, ...] = ()
    fps: float = 0.0
    alerts: int = 0
    picture_unix_s: Optional[float] = None
    has_ended: bool = False


class LiveFiles:
    def __init__(self, folder: Path) -> None:
        self._state, self.picture, self._watched = (
            folder / _FOLDER / name for name in ("state.json", "picture.jpg", "watched")
        )

    @property
    def is_watched(self) -> bool:
        """Pictures are written only then, which spares an aircraft's processor and card."""
        with suppress(OSError):
            return abs(time.time() - self._watched.stat().st_mtime) < _WATCHED_S
        return False

    def watch(self) -> None:
        with suppress(OSError):
            self._watched.touch()

    def read(self) -> Optional[LiveState]:
        with suppress(OSError, msgspec.DecodeError):
            return msgspec.json.decode(self._state.read_bytes(), type=LiveState)
        return None

    def write(self, state: LiveState) -> None:
        _replace(self._state, msgspec.json.encode(state))

    def write_picture(self, jpeg: bytes) -> None:
        _replace(self.picture, jpeg)


def _replace(path: Path, data: bytes) -> None:
    path.parent.mkdir(exist_ok=True)
    path.with_suffix(".new").write_bytes(data)
    path.with_suffix(".new").replace(path)
