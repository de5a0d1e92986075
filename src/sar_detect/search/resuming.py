"""Which of a folder's failures and unreached files an input stands for. Another card's namesake is not it."""

from __future__ import annotations

from collections import defaultdict
from pathlib import Path, PurePath
from typing import Iterable

from sar_detect.mission.mission import Mission
from sar_detect.sources.discovery import Inputs
from sar_detect.store.identity import HEAD_BYTES, note_input, printable
from sar_detect.store.records import Input, Record


class Resumption:
    """Notes each input. One whose content changed in a repair is known by its place on the same card."""

    def __init__(self, inputs: Inputs, mission: Mission) -> None:
        self.noted = {path: note_input(path) for path in inputs.to_search}
        self._mission = mission
        self._listed = {printable(folder.absolute()) for folder in inputs.folders}
        self._at = {file.path: file for file in self.noted.values()}
        # Runs of release 0.1.0 noted only names and sizes.
        self._present = {file.fingerprint for file in self._at.values() if file.size}
        self._present.update(_name_and_size(file) for file in self._at.values() if file.size)
        self._neighbours: dict[str, dict[PurePath | None, set[str]]] = {}
        searched = {record.fingerprint for record in mission.records.values() if record.was_searched}
        self._overwritten = {  # runs and folders, where another card's namesakes have been copied over them
            (run_id, PurePath(file.path).parent)
            for run_id, files in mission.runs.files.items()
            for file in files
            if file.fingerprint in searched and self._at.get(file.path, file).fingerprint != file.fingerprint
        }
        self._failures: dict[str, list[str]] = defaultdict(list)  # their keys, by the input's path
        for record in mission.records.values():
            if _is_unsearched(record) and record.key == record.id and record.path:
                for file in self._successors(record.run, record.path):
                    self._failures[file.path].append(record.key)
        for fingerprint, (run, earlier) in mission.runs.waiting.items():
            for file in self._successors(run.id, earlier.path)[:1]:
                # Nothing says that it was damaged, so it must be the same file, which was still being copied.
                if fingerprint != file.fingerprint and (earlier.id == file.id or earlier.size < HEAD_BYTES):
                    file.replaces += (fingerprint,)

    def made_good_by(self, path: Path) -> list[str]:
        """The keys of the failures of this same file, and of a folder round it that could not be opened."""
        file, records = self.noted[path], self._mission.records
        keys = dict.fromkeys([file.id, *self._failures.get(file.path, ())])
        return [key for key in keys if key in records and _is_unsearched(records[key])]

    def _successors(self, run_id: str, path: str) -> list[Input]:
        place = PurePath(path)
        if place.suffix == ".icloud":
            path = str(place.with_name(place.stem.lstrip(".")))
        if path in self._listed:
            files: Iterable[Input] = (file for at, file in self._at.items() if place in PurePath(at).parents)
        else:
            files = [self._at[path]] if path in self._at else []
        return list(files) if self._is_same_card(run_id, place) else []

    def _is_same_card(self, run_id: str, place: PurePath) -> bool:
        """Files that lay beside it are here too. A lone file without content has only its place to go by."""
        if (run_id, place.parent) in self._overwritten:
            return False
        if run_id not in self._neighbours:
            self._neighbours[run_id] = defaultdict(set)
            for file in self._mission.runs.files.get(run_id, ()):
                if file.size:
                    folder = PurePath(file.path).parent if run_id else None
                    self._neighbours[run_id][folder].add(file.fingerprint or _name_and_size(file))
        beside = self._neighbours[run_id][place.parent if run_id else None]
        return not beside or not beside.isdisjoint(self._present)


def _is_unsearched(record: Record) -> bool:
    """Release 0.1.0 skipped a thermal file that had a colour twin."""
    return record.status == "failed" or (record.reason or "").startswith("the thermal twin of")


def _name_and_size(file: Input) -> str:
    return f"{PurePath(file.path).name} {file.size}"
