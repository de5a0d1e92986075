"""Writing a file so that a kill, a power cut or a full disk leaves either all of it or the one before."""

from __future__ import annotations

import os
import time
import uuid
from pathlib import Path

_PAUSES_S = (0.01, 0.03, 0.1, 0.3, 1, 2) if os.name == "nt" else ()


def write_atomically(path: Path, content: bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{uuid.uuid4().hex}.part")
    try:
        with partial.open("wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        _replace(partial, path)
    finally:
        partial.unlink(missing_ok=True)


def _replace(partial: Path, path: Path) -> None:
    """Windows refuses while either is open, as it briefly is in another thread, OneDrive or a scanner."""
    for pause_s in (*_PAUSES_S, None):
        try:
            partial.replace(path)
            return
        except PermissionError as error:
            if pause_s is None:
                reason = f"{error.strerror}; is it open in another program?"
                raise PermissionError(error.errno, reason, str(path)) from None
            time.sleep(pause_s)
