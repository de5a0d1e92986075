"""What `sar-detect app` was told to do in a folder. msgspec reads these annotations at run time."""

from pathlib import Path
from typing import Iterable, List, Optional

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


def plan_version(folder: Path) -> object:
    """It changes when the plan does."""
    try:
        status = (folder / PLAN_FILE).stat()
    except OSError:
        return None
    return status.st_mtime_ns, status.st_size


def steps_to_do(folder: Path, begun: Iterable[str]) -> List[str]:
    """A warning of the steps that the records know nothing of yet, such as a second card."""
    known = [[name] for name in begun]
    titles = [step.title for step in read_plan(folder).steps if step.inputs not in known]
    return [f"STILL TO DO: {'; '.join(titles)}."] * bool(titles)
