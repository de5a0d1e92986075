"""What a search did and did not cover, in plain words."""

from __future__ import annotations

from collections import Counter
from functools import lru_cache
from pathlib import PurePath
from typing import Iterator, Sequence, get_args

from sar_detect.colour.names import is_of_the_ground
from sar_detect.geo.ground import IF_LEVEL
from sar_detect.geo.measurement import Tag
from sar_detect.mission.finds import Find
from sar_detect.mission.mission import Mission
from sar_detect.store.identity import printable
from sar_detect.store.pictures import FINDS_FOLDER
from sar_detect.store.records import (
    FileRecord,
    FrameRecord,
    GapRecord,
    PhotoRecord,
    PictureRecord,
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
_MOST_FAULTS, _MOST_FINDS, _MOST_CLUES, _MOST_NAMES = 20, 8, 5, 6


def summarise(mission: Mission, notes: Sequence[str] = ()) -> str:
    """The whole folder, earlier runs too. `notes` are about this run."""
    lines = [
        *_counts(mission),
        *_sensors(mission),
        *_colours(mission),
        *notes,
        *_placements(mission),
        *_measurements(mission),
        *_faults(mission, "partial", "Partly searched, so look at these yourself or fly them again:"),
        *_faults(mission, "failed", "NOT searched:"),
        *_finds(mission),
    ]
    for warning in mission.record_warnings:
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


def _sensors(mission: Mission) -> Iterator[str]:
    """What one sensor has scanned, the other has not: a colour camera shows nothing at night."""
    for sensor in mission.sensors if "thermal" in mission.sensors else ():
        pictures = [record for record in mission.pictures if record.was_searched and record.sensor == sensor]
        coverage = mission.coverage(sensor=sensor)
        ground = f"{coverage.scanned_m2:,.0f} square metres scanned"
        unmapped = f", not counting {coverage.unmapped:,} with no position" * bool(coverage.unmapped)
        yield f"{sensor.capitalize()} pictures: {len(pictures):,}; {ground}{unmapped}"


def _colours(mission: Mission) -> Iterator[str]:
    counts, every = mission.colours, mission.colour_pictures
    asked = (name for settings in mission.runs.settings.values() for name in settings.get("colours", ()))
    for name in dict.fromkeys(asked):
        count = counts.get(name, 0)
        share = f"all {every:,}" if count == every else f"ONLY {count:,} of {every:,}"
        doubt = "; the ground has it too, so many patches are missed" * is_of_the_ground(name)
        if every:
            yield f"Searched for {name}: {share} colour pictures{doubt}"
        else:
            yield f"NOT searched for {name}, since there are no colour pictures"


def _placements(mission: Mission) -> Iterator[str]:
    """Position options stay with their pictures, so they must not be forgotten."""
    for options, count in Counter(_options(record.placement) for record in mission.pictures).items():
        if options:
            yield f"Placed with {options}: {count:,} picture{'s' * (count > 1)}"


def _measurements(mission: Mission) -> Iterator[str]:
    pictures = [r for r in mission.pictures if r.was_searched and r.aircraft and r.aircraft.fix]
    measured = [(record, record.measured) for record in pictures if record.measured]
    if measured:
        heights_m = sorted(each.height_m for _, each in measured[:: len(measured) // 1000 + 1])
        low, high = (round(heights_m[len(heights_m) * share // 10]) for share in (1, 9))
        span = f"mostly {low} to {high} m up" if low < high else f"{low} m up"
        yield f"Measured by their overlap: {len(measured):,} of {len(pictures):,} pictures, {span}"
    for tag in get_args(Tag):
        if overruled := [record for record, each in measured if tag in each.overruled]:
            yield f"  The {tag} given was wrong, and is overruled: {_names(overruled)}"
    rest = [record for record in pictures if not (record.measured or record.placement.trust_tags)]
    for has_ground, words in (True, "placed by their tags"), (False, "left with NO positions"):
        if some := [record for record in rest if bool(record.ground) == has_ground]:
            yield f"Not measured (no overlap, or no movement), so {words}: {_names(some)}"
    if hinted := [record for record in rest if record.hint and record.ground]:
        yield f"  Given their neighbours' height, or a wider radius for a doubtful heading: {_names(hinted)}"


def _names(pictures: Sequence[PictureRecord]) -> str:
    names = list(dict.fromkeys(PurePath(record.source).name for record in pictures))
    return f"{len(pictures):,} ({', '.join(names[:_MOST_NAMES])}{', ...' * (len(names) > _MOST_NAMES)})"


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
    words += ["--trust-tags"] * bool(given.trust_tags)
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
    people, clues = ([find for find in finds if find.is_clue == is_clue] for is_clue in (False, True))
    pictures = printable(mission.folder / FINDS_FOLDER)
    yield ""
    for title, some, most in ("people", people, _MOST_FINDS), ("clues", clues, _MOST_CLUES):
        if some:
            yield f"Possible {title}: {len(some):,}, with pictures in {pictures}"
            yield from map(_describe, some[:most])
        if len(some) > most:
            yield f"  and {len(some) - most:,} more"
    if any(
        find.position and not find.position.on_terrain for find in people[:_MOST_FINDS] + clues[:_MOST_CLUES]
    ):
        yield f"Each radius holds 9 times in 10, {IF_LEVEL}. In hills, use --dem."
    if not people and any(record.was_searched for record in mission.pictures):
        none = "No possible people" if clues else "No finds"
        yield f"{none}. The detector misses people, so this does not show that nobody is there."
    if weak := len(every_find) - len(finds) + mission.unheld:
        yield f"Weaker candidates, kept for review: {weak:,}"


def _describe(find: Find) -> str:
    place = find.position
    where = f"{place.lat:.6f}, {place.lon:.6f} within {place.error_m:g} m" if place else "no position"
    record, _ = find.shown
    when = f" at {record.time_s:.1f} s" if isinstance(record, FrameRecord) else ""
    when = f" {record.part}" if isinstance(record, WindowRecord) else when
    again = f", seen {len(find.sightings)} times" if len(find.sightings) > 1 else ""
    if find.looks:
        seen_in = len({each.seen[0][0].key for each in find.members})
        again = f", seen in {seen_in} of {max(find.looks, seen_in)} views"
    verdict = f": {find.verdict}" if find.verdict else ""
    grounds = find.title.partition(", ")[2] if find.title.startswith("possible") else find.title
    grounds = grounds and f" ({grounds})"
    return f"  #{find.number:<3} {find.score:.2f}  {where}  {record.source}{when}{again}{grounds}{verdict}"
