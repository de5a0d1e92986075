"""What a search did and did not cover, in plain words."""

from __future__ import annotations

from collections import Counter
from functools import lru_cache
from pathlib import PurePath
from typing import Iterator, Sequence

from sar_detect.geo.ground import IF_LEVEL
from sar_detect.mission.finds import Find
from sar_detect.mission.mission import Mission
from sar_detect.store.identity import printable
from sar_detect.store.pictures import FINDS_FOLDER
from sar_detect.store.records import (
    FileRecord,
    FrameRecord,
    GapRecord,
    PhotoRecord,
    Placement,
    Status,
    WindowRecord,
)

_STATUS_WORDS: dict[Status, str] = {
    "searched": "searched",
    "partial": "partly searched",
    "skipped": "left out as copies or RAW files",
    "failed": "NOT searched",
}
_KINDS = {
    "Files": (PhotoRecord, FileRecord),
    "Mosaic windows": (WindowRecord,),
    "Video frames": (FrameRecord, GapRecord),
}
_MOST_FAULTS, _MOST_FINDS = 20, 8


def summarise(mission: Mission, notes: Sequence[str] = ()) -> str:
    """The whole folder, earlier runs too. `notes` are about this run."""
    lines = [
        *_counts(mission),
        *notes,
        *_placements(mission),
        *_faults(mission, "partial", "Partly searched, so look at these yourself or fly them again:"),
        *_faults(mission, "failed", "NOT searched:"),
        *_finds(mission),
    ]
    for warning in mission.warnings:
        lines += ["", f"{warning} Running a card again searches whatever the results lack of it."]
    # A file's name must not be able to send codes to the terminal.
    return "\n".join("".join(c if c.isprintable() else ascii(c)[1:-1] for c in line) for line in lines)


def _counts(mission: Mission) -> Iterator[str]:
    for title, kinds in _KINDS.items():
        counts = {
            words: sum(mission.counts[k, status] for k in kinds) for status, words in _STATUS_WORDS.items()
        }
        if any(counts.values()):
            yield f"{title}: " + ", ".join(f"{count:,} {words}" for words, count in counts.items() if count)


def _placements(mission: Mission) -> Iterator[str]:
    """Position options stay with their pictures, so they must not be forgotten."""
    for options, count in Counter(_options(record.placement) for record in mission.pictures).items():
        if options:
            yield f"Placed with {options}: {count:,} picture{'s' * (count > 1)}"


@lru_cache(maxsize=None)
def _options(given: Placement) -> str:
    words = [f"--dem {PurePath(path).name}" for path, _ in given.dem]
    words += [f"--takeoff {given.takeoff[0]} {given.takeoff[1]}"] if given.takeoff else []
    numbers = {
        "height": given.height_m,
        "pitch": given.pitch_deg,
        "heading": given.heading_deg,
        "fov": given.fov_deg,
    }
    words += [f"--{name} {value:g}" for name, value in numbers.items() if value is not None]
    if any(given.takeoff_rise_m):
        words.append("(altitudes suggest another take-off, so radii are wider; give each flight its own)")
    return " ".join(words)


def _faults(mission: Mission, status: Status, title: str) -> Iterator[str]:
    faults = Counter(
        (record.source, record.reason) for record in mission.records.values() if record.status == status
    )
    if faults:
        yield from ("", title)
    for (source, reason), times in list(faults.items())[:_MOST_FAULTS]:
        yield f"  {source}: {reason}" + (f" ({times:,} times)" if times > 1 else "")
    if len(faults) > _MOST_FAULTS:
        yield f"  and {len(faults) - _MOST_FAULTS:,} more, which the review page lists"


def _finds(mission: Mission) -> Iterator[str]:
    every_find = [find for find in mission.finds() if find.verdict != "not"]
    finds = [find for find in every_find if find.verdict or not find.is_weak]
    yield ""
    if finds:
        yield f"Possible people: {len(finds):,}, with pictures in {printable(mission.folder / FINDS_FOLDER)}"
        yield from map(_describe, finds[:_MOST_FINDS])
    if len(finds) > _MOST_FINDS:
        yield f"  and {len(finds) - _MOST_FINDS:,} more"
    if any(find.position and not find.position.on_terrain for find in finds[:_MOST_FINDS]):
        yield f"Each radius holds 9 times in 10, {IF_LEVEL}. In hills, use --dem."
    if not finds and any(record.was_searched for record in mission.pictures):
        yield "No finds. The detector misses people, so this does not show that nobody is there."
    if weak := len(every_find) - len(finds) + mission.unheld:
        yield f"Weaker candidates, kept for review: {weak:,}"


def _describe(find: Find) -> str:
    place = find.position
    where = f"{place.lat:.6f}, {place.lon:.6f} within {place.error_m:g} m" if place else "no position"
    record, _ = find.shown
    when = f" at {record.time_s:.1f} s" if isinstance(record, FrameRecord) else ""
    when = f" {record.part}" if isinstance(record, WindowRecord) else when
    again = f", seen {len(find.sightings)} times" if len(find.sightings) > 1 else ""
    verdict = f": {find.verdict}" if find.verdict else ""
    return f"  #{find.number:<3} {find.score:.2f}  {where}  {record.source}{when}{again}{verdict}"
