"""A results folder as the page sees it, read again whenever a search or a reviewer has added to it."""

from __future__ import annotations

import threading
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property
from pathlib import Path
from typing import Any, Iterable

from sar_detect.errors import UsageError
from sar_detect.mission.finds import Find, Seen, group_finds, split_finds
from sar_detect.mission.identity import printable
from sar_detect.mission.records import Record
from sar_detect.mission.results import MOVES_FILE, RECORDS_FILE, read_records, read_settings
from sar_detect.mission.unfinished import SEARCHES_FILE, unfinished_searches
from sar_detect.mission.verdicts import (
    VERDICTS_FILE,
    Action,
    add_marks,
    append_action,
    read_actions,
    verdicts_from,
)
from sar_detect.review.listing import find_for_page, photo_for_page


class Snapshot:
    """The records at one moment, with the people whom reviewers marked."""

    def __init__(self, records: list[Record], grouper: ThreadPoolExecutor) -> None:
        self.records = {record.key: record for record in records}
        self.sightings = {each.id: (record, each) for record in records for each in record.sightings}
        self._strong = grouper.submit(group_finds, records, with_weak=False)  # while the browser starts

    def finds(self, with_weak: bool) -> list[Find]:
        return self._every_find if with_weak else self._strong.result()

    def has_weak_among(self, sighting_ids: Iterable[str]) -> bool:
        seen = filter(None, map(self.sightings.get, sighting_ids))
        return any(sighting not in record.detections for record, sighting in seen)

    @cached_property
    def _every_find(self) -> list[Find]:
        return group_finds(list(self.records.values()))


class Mission:
    """Any thread may call it."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._reading, self._writing = threading.Lock(), threading.Lock()
        self._made_from: object = None
        self._grouper = ThreadPoolExecutor(1)
        self._update()

    def version(self) -> dict[str, int]:
        """Its parts change when the folder does, since these files only grow."""
        return {
            "records": self._size(RECORDS_FILE, MOVES_FILE, SEARCHES_FILE),
            "verdicts": self._size(VERDICTS_FILE),
        }

    def for_page(self, with_weak: bool) -> dict[str, Any]:
        """Brings `snapshot` up to date, and gives all that the page lists.

        Weak candidates can far outnumber the finds, so those without a verdict are given only when asked for.
        """
        version, actions = self._update()
        snapshot, verdicts = self.snapshot, verdicts_from(actions)
        finds = split_finds(snapshot.finds(with_weak or snapshot.has_weak_among(verdicts)), verdicts)
        numbers = {id(record): number for number, record in enumerate(snapshot.records.values())}
        return {
            "name": printable(self.folder.resolve().name),
            "version": version,
            "min_score": read_settings(self.folder).get("min_score", 0),
            "unfinished": unfinished_searches(self.folder),
            "can_undo": bool(actions),
            "photos": [photo_for_page(record) for record in snapshot.records.values()],
            "finds": [
                find_for_page(find, rank, numbers, verdicts)
                for rank, find in enumerate(finds, 1)
                if with_weak or not find.is_weak or not verdicts.keys().isdisjoint(find.sighting_ids)
            ],
        }

    def record(self, key: str) -> Record:
        if key not in self.snapshot.records:
            raise UsageError("this mission has no such photo")
        return self.snapshot.records[key]

    def sighting(self, sighting_id: str) -> Seen:
        if sighting_id not in self.snapshot.sightings:
            raise UsageError("this mission has no such sighting")
        return self.snapshot.sightings[sighting_id]

    def act(self, action: Action) -> dict[str, int]:
        """Save it, and give the verdicts' version on either side, so a page can tell if it is current."""
        with self._writing:
            before = self._size(VERDICTS_FILE)
            append_action(self.folder, action)
            return {"before": before, "after": self._size(VERDICTS_FILE)}

    def undo(self) -> list[str]:
        """Take back the last action, and give the sightings that it was about."""
        with self._writing:
            actions = read_actions(self.folder)
            if not actions:
                return []
            append_action(self.folder, Action(undo=True))
            return actions[-1].sightings

    def _update(self) -> tuple[dict[str, int], list[Action]]:
        with self._reading:
            version, actions = self.version(), read_actions(self.folder)
            made_from = version["records"], [action for action in actions if action.mark]
            if made_from != self._made_from:
                records = read_records(self.folder)
                add_marks(records, actions)
                self.snapshot, self._made_from = Snapshot(records, self._grouper), made_from
        return version, actions

    def _size(self, *names: str) -> int:
        return sum(path.stat().st_size for name in names if (path := self.folder / name).exists())
