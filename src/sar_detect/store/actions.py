"""The lines of verdicts.jsonl. msgspec reads these annotations at run time, so they keep to Python 3.8."""

from datetime import datetime, timezone
from pathlib import Path
from typing import List, Optional

from filelock import FileLock
from msgspec import field

from sar_detect.store.journal import Line, append_to_journal
from sar_detect.store.records import Label, Sighting

VERDICTS_FILE = "verdicts.jsonl"


class Action(Line, kw_only=True):
    """One thing that a reviewer did. docs/formats.md lists the kinds."""

    sightings: List[str] = field(default_factory=list)
    verdict: Optional[Label] = None
    note: str = ""
    record: Optional[str] = None  # the key of the record in which `mark` was drawn
    mark: Optional[Sighting] = None  # a person whom the detector missed
    apart: bool = False  # the sightings are not what the rest of their find is
    join: bool = False  # they are what `find` is
    find: Optional[int] = None  # the number that they have from now on
    undo: bool = False
    by: str = ""  # the reviewer's name


def append_action(folder: Path, action: Action) -> None:
    """It is on the disk when this returns. Hold `reviewers_lock`."""
    at = datetime.now(timezone.utc).isoformat(timespec="seconds")
    append_to_journal(folder / VERDICTS_FILE, action, at=at)


def reviewers_lock(folder: Path) -> FileLock:
    return FileLock(folder / ".verdicts.lock")
