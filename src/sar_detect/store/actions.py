"""The lines of verdicts.jsonl. msgspec reads these annotations at run time, so they keep to Python 3.8."""

from datetime import datetime, timezone
from pathlib import Path
from typing import List, Literal, Optional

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
    by: str = ""  # the reviewer's name; without it, the host's
    id: str = ""  # lines that share one are undone together
    of: str = ""  # the id of what is undone
    only: Optional[Literal["verdict", "note"]] = None  # the other stays as it was
    looked: Optional[bool] = None  # whether `record` has been looked through
    host: bool = False  # `by` is the reviewer at the folder's computer from now on


def append_action(folder: Path, action: Action, durable: bool = True) -> None:
    """A durable one is on the disk when this returns. Hold `reviewers_lock`."""
    at = datetime.now(timezone.utc).isoformat(timespec="seconds")
    append_to_journal(folder / VERDICTS_FILE, action, durable, at=at)


def reviewers_lock(folder: Path) -> FileLock:
    return FileLock(folder / ".verdicts.lock")
