"""The Mission: a results folder as finds and ground scanned, kept up to date line by line."""

from __future__ import annotations

import os
import re
import sys
from collections import Counter
from contextlib import suppress
from copy import copy
from pathlib import Path
from typing import TYPE_CHECKING, Any, Iterable, Sequence

from sar_detect.errors import UsageError
from sar_detect.mission.catalogue import Catalogue
from sar_detect.mission.finds import Find, FindKey, Observation, Seen, next_number
from sar_detect.mission.locating import locate_mark
from sar_detect.mission.plan import steps_to_do
from sar_detect.mission.reviewer import Reviewer
from sar_detect.mission.runs import Runs
from sar_detect.mission.thinning import Sharing, thin_frame
from sar_detect.mission.twins import Alignment
from sar_detect.mission.verdicts import Verdicts
from sar_detect.store.actions import Action
from sar_detect.store.folder import RECORDS_FILE, Replay
from sar_detect.store.identity import printable
from sar_detect.store.records import Alert, Box, FrameRecord, Label, PictureRecord, Record, Sensor

if TYPE_CHECKING:
    from sar_detect.geo.areas import Area
    from sar_detect.mission.coverage import Coverage

_PICTURES_AT_ONCE = 10_000  # whose footprints are in memory
_RECORD_OF_SIGHTING = re.compile(r"(.*?)(--?\d+){4}$")


class Mission:
    """Opens a results folder, finished or not. docs/api.md describes it. Use it from one thread at a time.

    Weak candidates can far outnumber the finds, so only those from `weak_from` up are held, and any that
    have a verdict. A live search needs no `history`, and takes from the folder only the numbers in use.
    """

    def __init__(self, folder: str | os.PathLike, weak_from: float = 1.0, *, history: bool = True) -> None:
        self.folder, self.weak_from = Path(folder), weak_from
        self.name = printable(self.folder.resolve().name)
        self.records: dict[str, Record] = {}  # by key, in the order searched
        self.alerts: dict[int, Alert] = {}  # the latest of each
        self.catalogue = Catalogue()
        self.verdicts = Verdicts(self.catalogue)
        self._replay = Replay(self.folder)
        self.runs = Runs(self._replay.first_settings)
        self.counts: Counter[tuple[type, str]] = Counter()  # of the records, by their kind and status
        self.changed_records: dict[str, None] = {}
        self._starts: dict[str, int] = {}  # of each picture's last line in its file
        self._unheld: dict[str, int] = {}
        self._successors: dict[str, str] = {}  # of withdrawn records, whose marks must stay
        self._paths: dict[str, str] = {}
        self._sharing = Sharing()
        self._scanned: dict[Sensor | None, tuple[int, Any]] = {}  # so many records, and their ground
        if not history:
            self._take_numbers()
            return
        if not (self.folder / RECORDS_FILE).is_file():
            raise UsageError(
                f"{folder} has no {RECORDS_FILE}; name the --out folder of `sar-detect run` or `stream`"
            )
        self.refresh()

    def finds(self) -> list[Find]:
        """People, then clues, then weak candidates, the likeliest first. Ranks change; numbers do not."""
        finds = self.catalogue.finds.values()
        return sorted(
            finds, key=lambda find: (find.is_weak, find.is_clue, -find.evidence, find.number or sys.maxsize)
        )

    @property
    def pictures(self) -> list[PictureRecord]:
        return [record for record in self.records.values() if isinstance(record, PictureRecord)]

    @property
    def unheld(self) -> int:
        """The weak candidates under `weak_from`."""
        return sum(self._unheld.values())

    @property
    def warnings(self) -> list[str]:
        """Why the finds may not be all."""
        return self.record_warnings + steps_to_do(self.folder, (name for name, _ in self.runs.unfinished()))

    @property
    def record_warnings(self) -> list[str]:
        """Without the app's steps, for a run that may be one of them."""
        warnings = [
            f"NOT FINISHED: the search of {name} is still running, or was stopped"
            + (f", with {left:,} file{'s' * (left > 1)} still to search." if left else ".")
            for name, left in self.runs.unfinished()
        ]
        if damage := self._replay.damage:
            more = f" and {len(damage) - 1:,} more lines" * (len(damage) > 1)
            warnings.append(f"DAMAGED, and passed over: {damage[0]}{more}. What was there may be missing.")
        return warnings

    @property
    def is_damaged(self) -> bool:
        return bool(self._replay.records.damaged)

    @property
    def has_news(self) -> bool:
        return self._replay.has_news

    @property
    def sensors(self) -> list[Sensor]:
        """Those whose pictures have been searched."""
        return sorted({record.sensor for record in self.pictures if record.was_searched})

    @property
    def colours(self) -> dict[str, int]:
        """How many of the `colour_pictures` have been searched for each colour."""
        return dict(Counter(name for r in self.pictures if r.sensor == "colour" for name in r.colours))

    @property
    def colour_pictures(self) -> int:
        return sum(record.was_searched and record.sensor == "colour" for record in self.pictures)

    def twin_views(self, find: Find) -> list[tuple[PictureRecord, Box]]:
        """The find's place in the other sensor's photos of that moment, if they have no sighting of it."""
        views: dict[str, tuple[PictureRecord, Box]] = {}
        seen_in = {each.seen[0][0].key for each in find.members}
        for record, sighting in (each.seen[0] for each in find.observations):
            for twin in (self.records.get(key) for key in record.twins if key not in seen_in):
                if isinstance(twin, PictureRecord) and twin.sensor != record.sensor:
                    box = Alignment.of(record, twin).box_in_twin(sighting.box)
                    views.update({twin.key: (twin, box)} if box else {})
            if views:
                break
        return list(views.values())

    def coverage(self, area: Area | None = None, sensor: Sensor | None = None) -> Coverage:
        """The ground that `sensor` has scanned, or else any."""
        from sar_detect.mission.coverage import measure_coverage, scanned_ground

        pictures = [record for record in self.pictures if sensor in (None, record.sensor)]
        count, ground = self._scanned.get(sensor, (0, None))
        for start in range(count, len(pictures), _PICTURES_AT_ONCE):
            ground = scanned_ground(pictures[start : start + _PICTURES_AT_ONCE], ground)
        self._scanned[sensor] = len(pictures), ground
        return measure_coverage(pictures, area, ground)

    def refresh(self) -> None:
        """Take in what a search or a reviewer has added since."""
        replay = self._replay
        actions = list(replay.actions.read())  # first, so that their records are there to be read
        self._take_alerts()
        for run in filter(None, replay.runs.read()):
            self.runs.take(run)
        for record in filter(None, replay.records.read()):
            self._take(record, replay.records.start)
        moves = {move.id: move.path for move in replay.moves.read() if move}
        self._paths.update(moves)
        for record in self.records.values() if moves else ():
            record.path = moves.get(record.file_id, record.path)
        replay.refuse_if_too_new()
        for number in replay.damaged_numbers():
            self.catalogue.reserve(number)
        self.catalogue.number_the_rest()
        for action in actions:
            self.verdicts.apply(action, self._marked(action) if action else None, self.observation)

    def take_changes(self) -> tuple[Iterable[str], Iterable[FindKey]]:
        """The keys of the records and finds that have come, changed or gone since the last call."""
        changes = self.changed_records, self.catalogue.changed
        self.changed_records, self.catalogue.changed = {}, {}
        return changes

    def whole(self, record: PictureRecord) -> PictureRecord:
        """A record as its line has it, with all that is not held, and with its finds' numbers of now."""
        start = self._starts.get(record.key)
        whole = copy(record) if start is None else self._replay.records.read_at(start)
        assert isinstance(whole, PictureRecord)
        whole.path = record.path
        self.catalogue.stamp(whole)
        return whole

    def observation(self, sighting_id: str) -> Observation | None:
        """That of a sighting, which is fetched if it is a weak one that is not held."""
        match = sighting_id not in self.catalogue.observations and _RECORD_OF_SIGHTING.match(sighting_id)
        if match and isinstance(record := self.records.get(match[1]), PictureRecord):
            for sighting in [each for each in self.whole(record).weak if each.id == sighting_id][:1]:
                record.weak.append(sighting)
                self._unheld[record.key] -= 1
                self.catalogue.add((record, sighting))
        return self.catalogue.observations.get(sighting_id)

    def sighting(self, sighting_id: str) -> Seen:
        if not (each := self.observation(sighting_id)):
            raise UsageError("This mission has no such sighting.")
        return next(seen for seen in each.seen if seen[1].id == sighting_id)

    # What a search does. It writes the record afterwards.

    def add(self, record: Record | Alert) -> None:
        """Take in a line that has just been made. A record gets its finds' numbers."""
        if isinstance(record, Alert):
            self.alerts[record.number] = record
            return self.catalogue.take_alert(record)
        held = self._take(copy(record), None)
        if isinstance(held, PictureRecord) and isinstance(record, PictureRecord):
            self.catalogue.number_new(held)
            self.catalogue.stamp(record)

    def forget(self, keep: int) -> None:
        """Hold only the latest records, so that a live search can go on for days."""
        while len(self.records) > keep:
            self._withdraw(next(iter(self.records)))
        self.take_changes()

    # What a reviewer does. These five act as the reviewer at this computer.

    def judge(self, sighting_ids: Sequence[str], verdict: Label | None, note: str = "") -> None:
        self.reviewer().judge(sighting_ids, verdict, note)

    def split(self, sighting_id: str) -> None:
        self.reviewer().split(sighting_id)

    def join(self, sighting_id: str, number: int) -> None:
        self.reviewer().join(sighting_id, number)

    def mark(self, record_key: str, box: Box) -> str:
        return self.reviewer().mark(record_key, box)

    def undo(self) -> list[str]:
        return self.reviewer().undo()

    def reviewer(self, name: str | None = None) -> Reviewer:
        return Reviewer(self, name or self.verdicts.host)

    def _marked(self, action: Action) -> Seen | None:
        key = action.record or ""
        while key not in self.records and key in self._successors:
            key = self._successors[key]
        record = self.records.get(key)
        if not (action.mark and isinstance(record, PictureRecord)):
            return None
        action.mark.finder = "reviewer"
        locate_mark(record, action.mark)
        return record, action.mark

    def _take(self, record: Record, start: int | None) -> Record:
        key = record.key
        for withdrawn in record.replaces:
            if withdrawn != key and withdrawn in self.records:
                self._withdraw(withdrawn)
                self._successors[withdrawn] = key
        self._successors.pop(key, None)
        self.runs.settle(record)
        record.path = self._paths.get(record.file_id, record.path)
        if isinstance(record, PictureRecord):
            self._thin(record)
        record = self._replace(self.records[key], record) if key in self.records else record
        self.records[key], self.changed_records[key] = record, None
        self.counts[type(record), record.status] += 1
        if isinstance(record, PictureRecord):
            self.catalogue.take(record)
            self._follow_marks(record)
            if start is not None:
                self._starts[key] = start
                if isinstance(record, FrameRecord):
                    thin_frame(record)
        return record

    def _thin(self, record: PictureRecord) -> None:
        held, count = self.catalogue.observations, len(record.weak)
        record.weak = [s for s in record.weak if s.track or s.score >= self.weak_from or s.id in held]
        if count > len(record.weak) or record.key in self._unheld:
            self._unheld[record.key] = count - len(record.weak)
        self._sharing.share(record)

    def _replace(self, old: Record, new: Record) -> Record:
        """The old objects take the new values, since observations refer to them."""
        if not (isinstance(old, PictureRecord) and isinstance(new, PictureRecord) and type(old) is type(new)):
            self._withdraw(old.key)
            return new
        self.counts[type(old), old.status] -= 1
        if (old.footprint, old.sensor) != (new.footprint, new.sensor):
            self._scanned = {}
        earlier = {sighting.id: sighting for sighting in old.sightings}
        for sightings in new.detections, new.weak:
            sightings[:] = [_overwrite(earlier.pop(s.id), s) if s.id in earlier else s for s in sightings]
        for sighting in earlier.values():
            self.catalogue.remove((old, sighting))
        return _overwrite(old, new)

    def _withdraw(self, key: str) -> None:
        record = self.records.pop(key)
        self.counts[type(record), record.status] -= 1
        self.changed_records[key] = None
        if isinstance(record, PictureRecord):
            self._scanned = {}
            for sighting in record.sightings:
                self.catalogue.remove((record, sighting))

    def _follow_marks(self, record: PictureRecord) -> None:
        for each in self.verdicts.marks:
            marked, mark = each.seen[0]
            if marked is record or marked.key in record.replaces:
                each.seen[0] = record, mark
                locate_mark(record, mark)
                self.catalogue.changed[each.key] = None

    def _take_alerts(self) -> None:
        for alert in filter(None, self._replay.alerts.read()):
            self.add(alert)

    def _take_numbers(self) -> None:
        """Nothing that the folder holds may keep a live search from starting."""
        catalogue = self.catalogue
        unnumbered: set[object] = set()
        with suppress(OSError):
            self._take_alerts()
        with suppress(OSError):
            for record in self._replay.records.read():
                for sighting in record.detections if isinstance(record, PictureRecord) else ():
                    for number in filter(None, (sighting.find, *sighting.also)):
                        catalogue.reserve(number)
                    if record:
                        note = unnumbered.discard if sighting.find else unnumbered.add
                        note((record.id, sighting.track or sighting.id))
        for number in self._replay.damaged_numbers():
            catalogue.reserve(number)
        number = 0
        for _ in (
            [*unnumbered, *self.alerts] if unnumbered else ()
        ):  # readers may need as many for release 0.1.0
            number = next_number(number)
        catalogue.highest = max(catalogue.highest, number)


def _overwrite(old: Any, new: Any) -> Any:
    for name in old.__struct_fields__:
        setattr(old, name, getattr(new, name))
    return old
