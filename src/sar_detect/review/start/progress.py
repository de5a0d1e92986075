"""How far a search has come, and what it still lacks, as the start screen tells it."""

from __future__ import annotations

from typing import Any, Iterator

from sar_detect.mission.mission import Mission
from sar_detect.mission.plan import Plan
from sar_detect.store.records import PictureRecord


def progress_of(mission: Mission, plan: Plan, is_running: bool) -> dict[str, Any]:
    return {
        "files": len({file.fingerprint for own in mission.runs.files.values() for file in own}),
        "left": len(mission.runs.waiting),
        "pictures": len(mission.records),
        "faulty": sum(n for (_, status), n in mission.counts.items() if status in ("failed", "partial")),
        "is_unfinished": bool(plan.steps or mission.runs.unfinished()),
        "shortfalls": [] if is_running else list(_shortfalls(mission, plan)),
        "needs_camera": not is_running and bool(files_without_camera(mission)),
    }


def files_without_camera(mission: Mission) -> list[str]:
    """Those that have a GPS fix, but that nothing places unless the camera's height or angles are given."""
    pictures = [r for r in mission.pictures if r.was_searched and r.aircraft and r.aircraft.fix]
    placed = {record.path for record in pictures if record.ground and not _has_given_camera(record)}
    return list(dict.fromkeys(r.path for r in pictures if r.path and r.path not in placed))


def _has_given_camera(record: PictureRecord) -> bool:
    given = record.placement
    return (given.height_m, given.pitch_deg, given.heading_deg, given.fov_deg) != (None,) * 4


def _shortfalls(mission: Mission, plan: Plan) -> Iterator[str]:
    searched = mission.colours
    for colour in plan.colours:
        if left := mission.colour_pictures - searched.get(colour, 0):
            yield f"Pictures NOT searched for {colour}: {left:,}. Put the card in, and add it again."
    if plan.dem and (level := sum(record.ground == "level" for record in mission.pictures)):
        yield f"Pictures that are not wholly on the elevation model: {level:,}."
    if unplaced := sum(record.was_searched and not record.ground for record in mission.pictures):
        yield f"Pictures with no position: {unplaced:,}."
