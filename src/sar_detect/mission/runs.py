"""A folder's runs: what each was given, and what it has not yet dealt with."""

from __future__ import annotations

from collections import Counter
from pathlib import PurePath
from typing import Any

from sar_detect.store.records import Input, Record, Run

ADDING_COLOURS = "colours"  # begins the id of a run that does nothing else


class Runs:
    """Runs of release 0.1.0 have no id, and noted only their files' names and sizes."""

    def __init__(self, first_settings: dict[str, Any]) -> None:
        self.settings = {"": first_settings}  # by the run's id
        self.files: dict[str, list[Input]] = {}  # likewise
        self.waiting: dict[str, tuple[Run, Input]] = {}  # files that have no line yet, by fingerprint
        self._settled: set[str] = set()
        self._open: Run | None = None  # the latest search of files, until it ends
        self._stopped: list[Run] = []  # of release 0.1.0
        self.adding: dict[str, None] = {}  # colours whose addition to the folder has not ended

    @property
    def min_score(self) -> float:
        return min((each["min_score"] for each in self.settings.values() if "min_score" in each), default=0)

    def unfinished(self) -> list[tuple[str, int]]:
        """The inputs of each, and how many files are left, if that is known."""
        left = Counter(run.inputs for run, _ in self.waiting.values())
        names = [run.inputs for run in self.to_finish] + [f"the folder for {each}" for each in self.adding]
        return [(name, left[name]) for name in dict.fromkeys(names)]

    @property
    def to_finish(self) -> list[Run]:
        """The searches of files that have not ended, or still owe some."""
        runs = (*(run for run, _ in self.waiting.values()), *self._stopped, self._open)
        return list({id(run): run for run in runs if run}.values())

    def take(self, run: Run) -> None:
        sizes = {(name, size) for name, sizes in run.sizes.items() for size in sizes}
        if run.settings:
            self.settings[run.id] = run.settings
        for colour in self.settings.get(run.id, {}).get("colours", ()):
            if run.finished:
                self.adding.pop(colour, None)
            elif run.id.startswith(ADDING_COLOURS):
                self.adding[colour] = None
        if sizes:
            self.files.setdefault("", []).extend(Input(name, size, "", "") for name, size in sizes)
        sizes = sizes or {(PurePath(file.path).name, file.size) for file in run.files}
        self._stopped = [each for each in self._stopped if not _is_covered(each, sizes)]
        if run.finished:
            self.waiting = {key: pair for key, pair in self.waiting.items() if pair[0].id != run.id}
            self._open = None if self._open and self._open.id == run.id else self._open
        elif not run.id:
            self._stopped.append(run)
        elif run.files:
            self._open, self.files[run.id] = run, run.files
        for file in run.files:
            for fingerprint in file.replaces:
                self.waiting.pop(fingerprint, None)
            if file.fingerprint not in self._settled:
                self.waiting[file.fingerprint] = run, file

    def settle(self, record: Record) -> None:
        if record.fingerprint:
            self._settled.add(record.fingerprint)
            self.waiting.pop(record.fingerprint, None)


def _is_covered(run: Run, files: set[tuple[str, int]]) -> bool:
    """True of a moved folder, even with some files repaired. A size counts once: RAW files share one."""
    every = {(name, size) for name, sizes in run.sizes.items() for size in sizes}
    same, all_sizes = ({size for _, size in pairs} for pairs in (every & files, every))
    return run.sizes.keys() <= {name for name, _ in files} and len(same) >= len(all_sizes) / 2
