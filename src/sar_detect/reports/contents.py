"""What every report says, whatever its format."""

from __future__ import annotations

import math
import uuid
from collections import Counter
from dataclasses import dataclass
from datetime import datetime, timedelta
from functools import cached_property
from pathlib import PurePath
from typing import TYPE_CHECKING, Iterator, NamedTuple, Sequence

import shapely

from sar_detect.errors import SarError
from sar_detect.geo.areas import Area
from sar_detect.geo.ground import IF_LEVEL
from sar_detect.mission.coverage import Coverage
from sar_detect.mission.finds import Find
from sar_detect.mission.mission import Mission
from sar_detect.store.records import FrameRecord, GapRecord, PictureRecord, Record, Sighting, WindowRecord

if TYPE_CHECKING:
    from sar_detect.reports.basemap import Basemap
    from sar_detect.reports.regions import Region

# The verdicts that are reported, the most urgent first, with colours that read on paper and on a map.
COLOURS = {"person": "#d92d20", "clue": "#0e8a84", "unsure": "#7a4fd6", "unreviewed": "#c77700"}
CONFIRMED = ("person", "clue")
SCANNED_COLOUR, THERMAL_COLOUR, GAP_COLOUR, AREA_COLOUR = "#2f7fd1", "#e07b00", "#e0457b", "#222222"
NOT_CLEAR = "Scanned ground is not clear ground: the detector misses people, above all under cover."


class Document(NamedTuple):
    content: bytes
    notes: list[str]  # what the file leaves out, for whoever asked for it


@dataclass(frozen=True)
class Entry:
    """One reported find."""

    rank: int
    find: Find
    verdict: str
    note: str

    @property
    def name(self) -> str:
        """A weak candidate has no number until it has a verdict."""
        return f"#{self.find.number}" if self.find.number else f"Weak in {PurePath(self.record.source).name}"

    @property
    def title(self) -> str:
        return f"{self.name} {self.standing}"

    @property
    def standing(self) -> str:
        """The verdict, and what the finder took it for where that adds anything."""
        grounds = self.find.title
        if self.verdict != "unreviewed":
            grounds = grounds.partition(", ")[2] if grounds.startswith("possible") else grounds
        remarks = ["disputed"] * self.find.is_disputed + [grounds] * (grounds not in ("", "possible person"))
        return self.verdict + f" ({', '.join(remarks)})" * bool(remarks)

    @property
    def reviewers(self) -> str:
        """Who said what, as in "Anna: person; Ben: not"."""
        return "; ".join(f"{each.by}: {each.verdict or 'a note'}" for each in self.find.opinions)

    @property
    def judgement(self) -> str:
        lead = "DISPUTED." if self.find.is_disputed else "Judged by"
        return self.reviewers and f"{lead} {self.reviewers}."

    @property
    def notes(self) -> list[tuple[str, str]]:
        """Each with its writer's name, if the find has had several reviewers."""
        opinions = self.find.opinions
        return [(each.by * (len(opinions) > 1), each.note) for each in opinions if each.note]

    @property
    def record(self) -> PictureRecord:
        return self.find.shown[0]

    @property
    def sighting(self) -> Sighting:
        return self.find.shown[1]

    @property
    def position(self) -> tuple[float, float, float] | None:
        """Latitude, longitude and the 90% radius."""
        position = self.find.position
        return position[:3] if position else None

    @property
    def no_position(self) -> str | None:
        return None if self.position else self.sighting.no_position or "the picture has no pose"

    @property
    def aircraft(self) -> tuple[float, float] | None:
        return self.record.aircraft.fix if self.record.aircraft else None

    @property
    def evidence(self) -> str:
        origin = "Marked by a reviewer" if self.sighting.marked else f"Score {self.find.score:.2f}"
        also = ", ".join(f"#{number}" for number in self.find.also)
        return f"{origin}, {counted(len(self.find.sightings), 'sighting')}{also and ', also called '}{also}"

    @property
    def ground(self) -> str | None:
        """What the position rests on."""
        if self.find.position is None:
            return None
        return "terrain" if self.find.position.on_terrain else "level"

    @property
    def accuracy(self) -> str:
        if not self.position:
            return f"No position: {self.no_position}"
        proviso = f", {IF_LEVEL}" if self.ground == "level" else ""
        return f"Within {math.ceil(self.position[2])} m, 9 times in 10{proviso}"

    @property
    def description(self) -> str:
        facts = f"{self.accuracy}. {self.evidence}, shown in {picture_name(self.record)}."
        notes = "; ".join(f"{by}: {note}" if by else note for by, note in self.notes)
        return " ".join(filter(None, [facts, self.judgement, notes and f"Note: {notes}"]))


class Report:
    """It leaves out rejected finds, and those under `min_score` on which nobody has said anything."""

    def __init__(
        self,
        mission: Mission,
        area: Area | None = None,
        min_score: float | None = None,
        basemaps: Sequence[Basemap] = (),
    ) -> None:
        if mission.is_damaged and not mission.records:  # an empty map would say that nobody was found
            raise SarError(f"no line of the results in {mission.name} can be read; they must be UTF-8 JSON")
        self.mission, self._area, self._min_score, self.basemaps = mission, area, min_score, basemaps
        is_synthetic = any(settings.get("synthetic") for settings in mission.runs.settings.values())
        self.name = mission.name + " (synthetic)" * is_synthetic

    @cached_property
    def all_entries(self) -> list[Entry]:
        finds = enumerate(self.mission.finds(), 1)
        return [Entry(rank, find, find.verdict or "unreviewed", find.note) for rank, find in finds]

    @cached_property
    def entries(self) -> list[Entry]:
        usual = self.mission.runs.min_score

        def is_strong(find: Find) -> bool:
            if self._min_score is None:
                return not find.is_weak
            # Other views, or a wanted colour, can make a find of a box under the search's minimum.
            return max(find.score, 0 if find.is_weak else usual) >= self._min_score

        return [
            entry
            for verdict in COLOURS
            for entry in self.all_entries
            if entry.verdict == verdict and (verdict != "unreviewed" or entry.note or is_strong(entry.find))
        ]

    @cached_property
    def coverage(self) -> Coverage:
        return self.mission.coverage(self._area)

    @cached_property
    def sensors(self) -> dict[str, Coverage]:
        """Each one's own coverage, if a thermal camera took part."""
        sensors = self.mission.sensors
        return {each: self.mission.coverage(self._area, each) for each in sensors if "thermal" in sensors}

    @property
    def thermal_ground(self) -> shapely.MultiPolygon | None:
        """If it is not simply all the ground scanned."""
        return self.sensors["thermal"].scanned if len(self.sensors) > 1 else None

    @property
    def heading(self) -> str:
        """For each page of paper, which may be all that a crew holds."""
        days = sorted({record.taken_at[:10] for record in self.mission.pictures if record.taken_at})
        flown = f"Flown {' to '.join(dict.fromkeys([days[0], days[-1]]))} · " if days else ""
        return f"{flown}Written {datetime.now().astimezone():%Y-%m-%d %H:%M %z} · Datum WGS 84"

    @cached_property
    def warnings(self) -> list[str]:
        return self.mission.warnings

    @property
    def shortfalls(self) -> list[Record]:
        """What was not searched, or not in full."""
        return [record for record in self.mission.records.values() if record.status in ("failed", "partial")]

    @cached_property
    def about(self) -> str:
        """For a map file, which is passed on without the notes that came with it."""
        return " ".join([NOT_CLEAR, *self.summary()])

    def summary(self) -> list[str]:
        return list(self._summary())

    def _summary(self) -> Iterator[str]:
        yield from self.warnings
        shown = Counter(entry.verdict for entry in self.entries)
        rejected = sum(entry.verdict == "not" for entry in self.all_entries)
        weak = len(self.all_entries) - len(self.entries) - rejected + self.mission.unheld
        finds = ", ".join(f"{shown[verdict]:,} {verdict}" for verdict in COLOURS)
        yield f"Finds: {finds}. Left out: {rejected:,} rejected, {weak:,} weak and unreviewed."
        if disputed := [entry.name for entry in self.entries if entry.find.is_disputed]:
            yield f"Reviewers disagree about {', '.join(disputed)}."
        yield from self._pictures()
        coverage = self.coverage
        yield f"Ground scanned: {_coverage_text(coverage)}."
        for sensor, own in self.sensors.items():
            yield f"By the {sensor} camera: {_coverage_text(own)}."
        if self._area and self._area.warning:
            yield self._area.warning
        if level := sum(record.ground == "level" for record in self.mission.pictures):
            yield (
                f"Level ground was assumed in all or part of {counted(level, 'picture')}. In hills, "
                "positions and scanned ground can then be further off than stated."
            )
        if unjudged := sum(not record.run and bool(record.footprint) for record in self.mission.pictures):
            yield (
                f"Release 0.1.0 searched {counted(unjudged, 'picture')}, and may have counted fog, darkness "
                "or a frozen picture as scanned. `sar-detect run` with --again judges them anew."
            )
        if coverage.unmapped:
            yield f"{counted(coverage.unmapped, 'searched picture')} could not be put on the map."

    def _pictures(self) -> Iterator[str]:
        mission = self.mission
        files: Counter[str] = Counter()
        windows: Counter[str] = Counter()
        for (kind, state), count in mission.counts.items():
            (windows if kind is WindowRecord else files)[state] += count * (kind is not GapRecord)
        for title, status in ("Photos and frames", files), ("Parts of orthomosaics", windows):
            if +status or not (+windows or status is windows):
                yield (
                    f"{title}: {status['searched']:,} searched, {status['partial']:,} partly searched, "
                    f"{status['failed']:,} NOT searched, {status['skipped']:,} skipped."
                )
        if lost := mission.counts[GapRecord, "failed"]:
            yield f"Video NOT searched: {counted(lost, 'break')}."
        asked = {name: 0 for each in mission.runs.settings.values() for name in each.get("colours", ())}
        for colour, count in {**asked, **mission.colours}.items():
            yield f"Colour search, {colour}: {count:,} of {counted(mission.colour_pictures, 'picture')}."
        if looked := sum(key in mission.records for key in mission.verdicts.looked):
            yield f"Looked through by eye: {counted(looked, 'picture')}."


def _coverage_text(coverage: Coverage) -> str:
    text = area_text(coverage.scanned_m2)
    if coverage.share is not None and coverage.area_m2 is not None:
        percent = math.floor(1000 * coverage.share) / 10  # so that an area with a gap never reads 100%
        text += f", covering {percent:g}% of the {area_text(coverage.area_m2)} search area"
    gaps_m2 = sum(gap.area_m2 for gap in coverage.gaps)
    return text + f", with {counted(len(coverage.gaps), 'gap')} ({area_text(gaps_m2)})" * bool(coverage.gaps)


def elsewhere(region: Region, main: Region) -> str:
    """As in "1 picture and 2 finds, 17 km to the north"."""
    counts = (region.pictures, "picture"), (len(region.finds), "find")
    things = ["part of the search area"] * region.has_area + [counted(*each) for each in counts if each[0]]
    return f"{' and '.join(things) or 'a find'}, {region.way_from(main)}"


def heart_of(gap: shapely.Geometry) -> shapely.Point:
    """A place well inside it, even if it is a ring or a crescent."""
    depth = gap.area / (gap.length or 1)
    parts = shapely.get_parts(gap.simplify(depth / 4).buffer(-depth, 1) or gap)
    return max(parts, key=shapely.area, default=gap).representative_point()


def stable_id(*names: str) -> str:
    """The same in every export, so that importing again updates a marker instead of doubling it."""
    return str(uuid.uuid5(uuid.NAMESPACE_OID, "/".join(("sar-detect", *names))))


def picture_name(record: Record) -> str:
    if isinstance(record, FrameRecord):
        return f"{record.source} at {timedelta(seconds=int(record.time_s))}"
    if isinstance(record, GapRecord):
        end = "the end" if record.end_s is None else timedelta(seconds=math.ceil(record.end_s))
        return f"{record.source} from {timedelta(seconds=int(record.time_s))} to {end}"
    return f"{record.source} {record.part}" if isinstance(record, WindowRecord) else record.source


def area_text(area_m2: float) -> str:
    return f"{area_m2:,.0f} m²" if area_m2 < 10_000 else f"{area_m2 / 10_000:,.1f} ha"


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"
