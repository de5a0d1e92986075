"""A command in a process of its own, so that it can be stopped at once and its crash spares the review."""

from __future__ import annotations

import multiprocessing
import os
import sys
import threading
from contextlib import suppress
from pathlib import Path
from typing import Callable, Sequence

import psutil

Command = Callable[[Sequence[str]], int]  # from its arguments to its exit status; a module's own function
_LOW_PRIORITY = getattr(psutil, "BELOW_NORMAL_PRIORITY_CLASS", 10)  # Windows has classes, the rest numbers


class Worker:
    def __init__(self, command: Command, arguments: Sequence[str], log: Path) -> None:
        self._log = log
        log.write_bytes(b"")
        self._process = multiprocessing.get_context("spawn").Process(
            target=_work, args=(command, list(arguments), log), daemon=True
        )
        self._process.start()

    def wait(self) -> str | None:
        """Gives what went wrong, if it did not run to its end. Files that failed are in the results."""
        self._process.join()
        lines = self._log.read_text("utf-8", "replace").splitlines()
        errors = [line.partition("sar-detect run: ")[2] for line in lines if "sar-detect run: " in line]
        if errors or self._process.exitcode:
            return errors[-1] if errors else f"the search ended unexpectedly; see {self._log}"
        return None

    def stop(self) -> None:
        """A results folder is safe against a kill."""
        self._process.kill()


def _work(command: Command, arguments: list[str], log: Path) -> None:
    threading.Thread(target=_end_with_parent, daemon=True).start()
    with suppress(psutil.Error):  # so that the page stays quick
        psutil.Process().nice(_LOW_PRIORITY)
    sys.stdout = sys.stderr = log.open("w", encoding="utf-8", errors="backslashreplace", buffering=1)
    status = command(arguments)
    # 1 says that some files failed, but on Windows a kill gives it too.
    sys.exit(0 if status == 1 else status)


def _end_with_parent() -> None:
    """Or it would keep the folder from the app's next start, with nobody to stop it."""
    parent = multiprocessing.parent_process()
    assert parent
    parent.join()
    os._exit(1)
