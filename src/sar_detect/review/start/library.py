"""The searches that the start screen knows: those in its folder, and those opened from elsewhere."""

from __future__ import annotations

import re
import threading
import time
from contextlib import suppress
from datetime import datetime
from itertools import count
from pathlib import Path
from typing import Any

from sar_detect.errors import UsageError
from sar_detect.files import write_atomically
from sar_detect.mission.plan import read_plan
from sar_detect.review.opened import folder_id
from sar_detect.review.start.managed import ManagedSearch
from sar_detect.review.start.worker import Command
from sar_detect.store.folder import RECORDS_FILE
from sar_detect.store.identity import printable, stored_path

_ELSEWHERE_FILE = "elsewhere.txt"
_IDLE_S = 90  # a large search takes hundreds of megabytes. A page in a hidden tab still asks once a minute
_NOT_IN_NAMES = re.compile(r'[\\/:*?"<>|\x00-\x1f]')  # on Windows


class Library:
    def __init__(self, home: Path, command: Command) -> None:
        self.home, self._command = home, command
        self._open: dict[str, ManagedSearch] = {}
        self._used_s: dict[str, float] = {}
        self._turn = threading.RLock()

    def listed(self) -> list[dict[str, Any]]:
        """The latest first. None is opened for this."""
        every = [
            {
                "id": id_,
                "name": printable(folder.name),
                "changed_s": (folder / RECORDS_FILE).stat().st_mtime,
                "is_running": id_ in self._open and self._open[id_].is_running,
                "is_unfinished": bool(read_plan(folder).steps),
            }
            for id_, folder in self._folders().items()
        ]
        return sorted(every, key=lambda search: -search["changed_s"])

    def get(self, id_: str) -> ManagedSearch | None:
        with self._turn:
            if id_ not in self._open and (folder := self._folders().get(id_)):
                since_s = time.monotonic() - _IDLE_S
                self._open = {
                    key: search
                    for key, search in self._open.items()
                    if search.is_in_use or self._used_s[key] > since_s
                }
                self._open[id_] = ManagedSearch(folder, self._command)
            if id_ in self._open:
                self._used_s[id_] = time.monotonic()
            return self._open.get(id_)

    def begin(self, path: Path) -> str:
        """Search a card, folder or file, or open it if it is a results folder. Gives the search's id."""
        with self._turn:
            if (path / RECORDS_FILE).is_file():
                if folder_id(path) not in self._folders():
                    lines = [printable(folder) for folder in (*self._elsewhere(), path)]
                    write_atomically(self.home / _ELSEWHERE_FILE, "\n".join(lines).encode())
                return folder_id(path)
            folder = self._new_folder(path)
            search = self.get(folder_id(folder))
            assert search
            search.add_card(path)
            return folder_id(folder)

    def close(self) -> None:
        with self._turn:
            for search in self._open.values():
                search.close()

    def _new_folder(self, card: Path) -> Path:
        label = _NOT_IN_NAMES.sub(" ", printable(card.name))[:40]
        name = f"{datetime.now():%Y-%m-%d %H.%M} {label}".rstrip(" .")
        names = (f"{name} ({number})" if number > 1 else name for number in count(1))
        folder = next(self.home / name for name in names if not (self.home / name).exists())
        try:
            folder.mkdir(parents=True)
            (folder / RECORDS_FILE).touch()
        except OSError as error:
            raise UsageError(f"Cannot write to {printable(self.home)} ({error.strerror}).") from None
        return folder

    def _folders(self) -> dict[str, Path]:
        folders = {}
        for folder in (*self.home.iterdir(), *self._elsewhere()):
            with suppress(OSError):  # such as a stick that has been taken out
                if (folder / RECORDS_FILE).is_file():
                    folders[folder_id(folder)] = folder
        return folders

    def _elsewhere(self) -> list[Path]:
        path = self.home / _ELSEWHERE_FILE
        lines = path.read_text("utf-8-sig", "replace").splitlines() if path.is_file() else []
        return [stored_path(line) for line in lines if line.strip()]
