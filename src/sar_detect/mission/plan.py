"""What `sar-detect app` was told to do in a folder. msgspec reads these annotations at run time."""

from pathlib import Path
from typing import List, Optional

import msgspec
from msgspec import Struct, field

from sar_detect.files import write_atomically
from sar_detect.mission.mission import Mission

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


def plan_version(folder: Path) -> object:
    """It changes when the plan does."""
    try:
        status = (folder / PLAN_FILE).stat()
    except OSError:
        return None
    return status.st_mtime_ns, status.st_size


def all_warnings(mission: Mission) -> List[str]:
    """The mission's own, and the steps of which its records know nothing yet, such as a second card."""
    begun = [[name] for name, _ in mission.runs.unfinished()]
    titles = [step.title for step in read_plan(mission.folder).steps if step.inputs not in begun]
    return mission.warnings + [f"STILL TO DO: {'; '.join(titles)}."] * bool(titles)
