"""What the start screen was told about a search. msgspec reads these annotations at run time."""

from pathlib import Path
from typing import List, Optional

import msgspec
from msgspec import Struct, field

from sar_detect.files import write_atomically

PLAN_FILE = "app.json"


class Step(Struct):
    """One `sar-detect run`."""

    title: str
    inputs: List[str] = field(default_factory=list)
    options: List[str] = field(default_factory=list)


class Plan(Struct):
    cards: List[str] = field(default_factory=list)
    area: Optional[str] = None  # the name of a copy in the results folder
    maps: List[str] = field(default_factory=list)
    dem: Optional[str] = None
    colours: List[str] = field(default_factory=list)
    steps: List[Step] = field(default_factory=list)  # still to do, in order

    def save(self, folder: Path) -> None:
        write_atomically(folder / PLAN_FILE, msgspec.json.encode(self))


def read_plan(folder: Path) -> Plan:
    """A search from the command line has none. A damaged one loses no result, so it counts as none too."""
    try:
        return msgspec.json.decode((folder / PLAN_FILE).read_text("utf-8-sig"), type=Plan)
    except (OSError, ValueError, msgspec.DecodeError):
        return Plan()
