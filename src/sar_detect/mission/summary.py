"""What a search did and did not cover, in plain words."""

from __future__ import annotations

from collections import Counter
from pathlib import Path
from typing import Iterator, Sequence

from sar_detect.geo.ground import IF_LEVEL
from sar_detect.mission.finds import Find, group_finds
from sar_detect.mission.identity import printable
from sar_detect.mission.pictures import FINDS_FOLDER
from sar_detect.mission.records import Record, Status
from sar_detect.mission.results import read_records
from sar_detect.mission.unfinished import unfinished_searches
from sar_detect.sources.discovery import Inputs

_STATUS_WORDS: dict[Status, str] = {
    "searched": "searched",
    "partial": "partly searched",
    "skipped": "left out as twins or copies",
    "failed": "NOT searched",
}
_MOST_FAULTS, _MOST_FINDS, _MOST_NAMES = 20, 8, 3


def summarise(folder: Path, inputs: Inputs, known: Sequence[Path]) -> str:
    """The whole folder, earlier runs too, and what this run passed over: `known` is what it had before."""
    records = read_records(folder)
    passed_over = (
        ("Done by an earlier run", known),
        ("Hidden, so left out", inputs.hidden),
    )
    lines = [
        *_counts(records),
        *(f"{title}: {_some(paths)}" for title, paths in passed_over if paths),
        *_kinds(inputs.others),
        *_faults(records, "partial", "Partly searched, so look at these yourself or fly them again:"),
        *_faults(records, "failed", "NOT searched:"),
        *_finds(records, folder),
    ]
    for name in unfinished_searches(folder):
        lines += ["", f"NOT FINISHED: the search of {name} was stopped. Run it again to search the rest."]
    # A file's name must not be able to send codes to the terminal.
    return "\n".join("".join(c if c.isprintable() else ascii(c)[1:-1] for c in line) for line in lines)


def _counts(records: Sequence[Record]) -> Iterator[str]:
    for title, is_video in (("Files", False), ("Video frames", True)):
        counts = Counter(record.status for record in records if (record.time_s is not None) == is_video)
        if counts:
            told = (
                f"{counts[status]:,} {words}" for status, words in _STATUS_WORDS.items() if counts[status]
            )
            yield f"{title}: {', '.join(told)}"


def _some(paths: Sequence[Path]) -> str:
    names = ", ".join(printable(path.name) for path in paths[:_MOST_NAMES])
    return f"{len(paths):,} ({names}{', ...' if len(paths) > _MOST_NAMES else ''})"


def _kinds(paths: Sequence[Path]) -> Iterator[str]:
    """Every kind is named, so that one that holds imagery cannot hide among hundreds of logs."""
    kinds = Counter(printable(path.suffix.lower() or path.name) for path in paths)
    if kinds:
        yield "Not photos or video: " + ", ".join(f"{count:,} {kind}" for kind, count in kinds.most_common())


def _faults(records: Sequence[Record], status: Status, title: str) -> Iterator[str]:
    faults = Counter((record.source, record.reason) for record in records if record.status == status)
    if faults:
        yield from ("", title)
    for (source, reason), times in list(faults.items())[:_MOST_FAULTS]:
        yield f"  {source}: {reason}" + (f" ({times:,} times)" if times > 1 else "")
    if len(faults) > _MOST_FAULTS:
        yield f"  and {len(faults) - _MOST_FAULTS:,} more, which the review page lists"


def _finds(records: Sequence[Record], folder: Path) -> Iterator[str]:
    every_find = group_finds(records)
    finds = [find for find in every_find if not find.is_weak]
    yield ""
    if finds:
        yield f"Possible people: {len(finds):,}, with pictures in {printable(folder / FINDS_FOLDER)}"
        yield from map(_describe, finds[:_MOST_FINDS])
    if len(finds) > _MOST_FINDS:
        yield f"  and {len(finds) - _MOST_FINDS:,} more"
    if any(find.position and not find.position.on_terrain for find in finds[:_MOST_FINDS]):
        yield f"Each radius holds 9 times in 10, {IF_LEVEL}. In hills, use --dem."
    if not finds and any(record.was_searched for record in records):
        yield "No finds. The detector misses people, so this does not show that nobody is there."
    if len(every_find) > len(finds):
        yield f"Weaker candidates, kept for review: {len(every_find) - len(finds):,}"


def _describe(find: Find) -> str:
    place = find.position
    where = f"{place.lat:.6f}, {place.lon:.6f} within {place.error_m:g} m" if place else "no position"
    record, _ = find.sightings[0]
    when = "" if record.time_s is None else f" at {record.time_s:.1f} s"
    again = f", seen {len(find.sightings)} times" if len(find.sightings) > 1 else ""
    return f"  {find.score:.2f}  {where}  {record.source}{when}{again}"
