"""A run's bookkeeping: every file ends in a line, or is known to have one already."""

from __future__ import annotations

from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Iterable, Sequence

import numpy as np
from msgspec.structs import replace

from sar_detect.detector import Detector
from sar_detect.errors import SarError
from sar_detect.mission.locating import Locator
from sar_detect.mission.mission import Mission
from sar_detect.runtime.presets import PRESETS
from sar_detect.search.captures import Capture
from sar_detect.search.pipeline import Pipeline
from sar_detect.search.placing import locator_like, place_like
from sar_detect.search.registering import Registrar
from sar_detect.search.resuming import Resumption
from sar_detect.sources.photos import read_photo_size
from sar_detect.sources.tags import Tags
from sar_detect.sources.thermal import has_sensor_size, has_thermal_name
from sar_detect.store.folder import Writer
from sar_detect.store.identity import printable
from sar_detect.store.records import (
    FileRecord,
    Move,
    PhotoRecord,
    PictureRecord,
    Record,
    Sensor,
    Status,
    WindowRecord,
)


@dataclass
class Tally:
    """What one run did, beside what the folder holds."""

    files: int = 0
    within: str = ""  # how far it is through a long file
    known: list[Path] = field(default_factory=list)  # done by an earlier run
    other_settings: int = 0  # of those
    placed: int = 0  # pictures placed anew
    resized: int = 0  # files searched again, for the sizes that their measured height calls for
    missed: list[Path] = field(default_factory=list)  # to which colours could not be added
    unused_tiles: list[Path] = field(default_factory=list)


def lacks_colours(record: PictureRecord, colours: Iterable[str]) -> bool:
    return record.was_searched and record.sensor == "colour" and any(n not in record.colours for n in colours)


def min_score_of(mission: Mission) -> float:
    return mission.runs.min_score or PRESETS["balanced"].min_score


@dataclass
class Ledger:
    """What the searches of photos, recordings and mosaics share in one run."""

    run_id: str
    mission: Mission
    writer: Writer
    detector: Detector | None  # None to add colours to what has been searched, and do nothing else
    locator: Locator
    resumption: Resumption
    registrar: Registrar
    tally: Tally
    named: dict[str, Tags | None]  # this run's pictures, with the tags of those done before
    again: bool
    reset: bool
    colours: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        self.originals: dict[str, Path] = {}  # the first of this run's files to have each id
        self._keys: dict[str, dict[str, None]] = defaultdict(dict)  # by the id of their file
        for key, record in self.mission.records.items():
            self._keys[record.file_id][key] = None

    @property
    def min_score(self) -> float:
        return self.detector.min_score if self.detector else min_score_of(self.mission)

    @property
    def sensor(self) -> Sensor | None:
        return self.detector.sensor if self.detector else None

    def pipeline(self, samples: Iterable[np.ndarray] = ()) -> Pipeline:
        return Pipeline(self.detector, self.locator, self.colours, samples, self.min_score)

    def plan(self, capture: Capture, earlier: PictureRecord | None) -> bool:
        """Note in a capture what is left to do, after `earlier`. False if nothing is."""
        if not (earlier and earlier.was_searched):
            return self.detector is not None
        capture.needs_people = self._needs_people(earlier, capture.tags.is_thermal)
        is_left = capture.needs_people or lacks_colours(earlier, self.colours)
        if is_left or not isinstance(earlier, PhotoRecord):  # a frame's tracks go on through it
            capture.earlier = self.mission.whole(earlier)
        return is_left

    def is_done(self, record: PictureRecord) -> bool:
        return not (self._needs_people(record) or lacks_colours(record, self.colours))

    def _needs_people(self, record: PictureRecord, is_tagged_thermal: bool = False) -> bool:
        if self.again or self.sensor not in (None, record.sensor):
            return True
        if self.detector is None or "thermal_models" in self.mission.runs.settings.get(record.run, ()):
            return False
        # A release that had no thermal model searched it with the colour ones.
        return self.sensor is None and (
            is_tagged_thermal
            or "thermal" in (record.reason or "")
            or has_sensor_size((record.width or 0, record.height or 0))
            or has_thermal_name(Path(record.source))
        )

    def miss(self, path: Path) -> None:
        """A file to which colours could not be added. Its search for people stands."""
        self.tally.missed.append(path)
        self.tally.files += 1

    def records_of(self, file_id: str) -> list[Record]:
        records = self.mission.records
        return [records[key] for key in self._keys.get(file_id, ()) if key in records]

    def about(self, path: Path) -> dict[str, Any]:
        """The fields that all of a file's records share."""
        return {"source": printable(path), "path": printable(path.absolute()), "run": self.run_id}

    def sizer(self, capture: Capture) -> Locator | None:
        """A picture is searched again for the sizes that its corrected position calls for."""
        if capture.earlier is None or self.reset:
            return None
        return locator_like(capture.earlier, self.locator.placement)

    def pass_over(self, path: Path, record: Record) -> Record:
        """An earlier run searched it. It may since have moved, or have failed to be read."""
        self.originals.setdefault(record.file_id, path)
        self.note_move(path, [record])
        self.tally.known.append(path)
        earlier, now = (
            self.mission.runs.settings.get(record.run, {}),
            self.detector.settings if self.detector else {},
        )
        is_other = any(earlier.get(name, value) != value for name, value in now.items())
        self.tally.other_settings += record.was_searched and (is_other or not record.run)  # 0.1.0 named none
        if self.resumption.made_good_by(path) and isinstance(record, PictureRecord):
            return self.close(path, replace(self.mission.whole(record), path=printable(path.absolute())))
        self.tally.files += 1
        return record

    def note_move(self, path: Path, records: Sequence[Record]) -> None:
        for record in records:
            if record.path != printable(path.absolute()):
                self.writer.append(Move(record.file_id, printable(path.absolute())), durable=False)

    def leave_copy(self, path: Path, file_id: str) -> Record:
        return self.leave(path, "skipped", f"a copy of {printable(self.originals[file_id])}")

    def leave(
        self,
        path: Path,
        status: Status,
        reason: str,
        capture: Capture | None = None,
        replaces: Sequence[str] = (),
    ) -> Record:
        """A file that is not searched."""
        about = {**self.about(path), "status": status, "reason": reason, "id": self.resumption.noted[path].id}
        record: Record = FileRecord(**about)
        if capture and not capture.record.width:
            with suppress(SarError):  # the start of a cut-off photo can still be looked at
                capture.record.width, capture.record.height = read_photo_size(path)
        if capture and (capture.record.width or capture.tags != Tags()):
            # So that the map can show where it was taken, and a reviewer can mark a person in it.
            record = photo = PhotoRecord(**about, width=capture.record.width, height=capture.record.height)
            with suppress(Exception):  # this may be the very thing that failed
                self.locator.locate(photo, capture.tags)
        earlier = self.mission.records.get(record.key)
        if isinstance(earlier, PhotoRecord) and not getattr(record, "width", None):  # it may have been marked
            record = replace(earlier, **about)
        if earlier and earlier.status == status == "skipped" and not self.resumption.made_good_by(path):
            return self.pass_over(path, earlier)
        return self.close(path, record, replaces)

    def close(self, path: Path, record: Record, replaces: Sequence[str] = ()) -> Record:
        """Write a file's last line."""
        made_good = (self.mission.records[key] for key in self.resumption.made_good_by(path))
        # A window that has just failed again stays failed.
        keys = [r.key for r in made_good if not (isinstance(r, WindowRecord) and r.run == self.run_id)]
        record.replaces = [key for key in dict.fromkeys([*replaces, *keys]) if key != record.key]
        record.fingerprint = self.resumption.noted[path].fingerprint
        self.tally.files, self.tally.within = self.tally.files + 1, ""
        return self.append(record)

    def append(self, record: Record) -> Record:
        earlier = self.mission.records.get(record.key)
        if isinstance(earlier, PictureRecord) and isinstance(record, PictureRecord) and not self.reset:
            place_like(record, earlier)
        self.mission.add(record)
        self.writer.append(record)
        self.named.setdefault(record.key, None)
        self._keys[record.file_id][record.key] = None
        return record
