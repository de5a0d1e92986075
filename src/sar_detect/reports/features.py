"""A report as things on a map, which each map format then writes in its own way."""

from __future__ import annotations

from typing import Any, Callable, Iterable, Iterator, NamedTuple

import numpy as np
import shapely

from sar_detect.geo.plane import Plane, cut_at_antimeridian
from sar_detect.reports.contents import (
    AREA_COLOUR,
    COLOURS,
    GAP_COLOUR,
    SCANNED_COLOUR,
    THERMAL_COLOUR,
    Entry,
    Report,
    area_text,
    picture_name,
    stable_id,
)
from sar_detect.store.records import FrameRecord

FOLDERS = {
    "person": "People",
    "clue": "Clues",
    "unsure": "Unsure",
    "unreviewed": "Not yet reviewed",
    "aircraft": "Finds without a position (shown at the aircraft)",
    "radius": "Error radii (90%)",
    "gap": "Gaps to fly again",
    "scanned": "Ground scanned (not cleared)",
    "thermal": "Ground scanned by the thermal camera (not cleared)",
    "area": "Search area",
}
_TURN = np.linspace(0, 2 * np.pi, 24, endpoint=False)
_CIRCLE = np.column_stack([np.cos(_TURN), np.sin(_TURN)]) / np.cos(np.pi / 24)  # its sides touch the circle


class Feature(NamedTuple):
    folder: str  # a key of FOLDERS
    id: str
    title: str
    description: str
    colour: str
    shape: shapely.Geometry | None  # a point or a polygon, in longitude and latitude
    facts: dict[str, Any]
    entry: Entry | None = None  # of a find's marker


def all_features(report: Report) -> list[Feature]:
    """In the order of FOLDERS."""
    coverage = report.coverage
    features = [feature for entry in report.entries for feature in _of_find(entry)]
    for folder, title, text, colour, shape in (
        ("scanned", "Scanned", report.about, SCANNED_COLOUR, coverage.scanned),
        ("thermal", "Scanned, thermal", report.about, THERMAL_COLOUR, report.thermal_ground),
        ("area", "Search area", "", AREA_COLOUR, coverage.area),
    ):
        for number, polygon in enumerate(shapely.get_parts(shape), 1):
            id_ = _ground_id(report, folder, number)
            features.append(Feature(folder, id_, title, text, colour, _tidy(polygon), {"kind": folder}))
    features = list(_in_pieces(features, cut_at_antimeridian)) + gap_features(report)
    order = list(FOLDERS)
    return sorted(features, key=lambda feature: order.index(feature.folder))


def gap_features(report: Report) -> list[Feature]:
    gaps = [
        Feature(
            "gap",
            _ground_id(report, "gap", number),
            f"Gap {number}",
            f"{area_text(gap.area_m2)} not scanned.",
            GAP_COLOUR,
            _tidy(gap.outline),
            {"kind": "gap", "area_m2": round(gap.area_m2)},
        )
        for number, gap in enumerate(report.coverage.gaps, 1)
    ]
    return list(_in_pieces(gaps, cut_at_antimeridian))


def without_holes(features: list[Feature]) -> Iterator[Feature]:
    """For programs that draw only outer rings, where a hole in the scanned ground would look scanned."""
    return _in_pieces(features, _cut_through_holes)


def _in_pieces(
    features: list[Feature], cut: Callable[[shapely.Polygon], Iterable[shapely.Polygon]]
) -> Iterator[Feature]:
    for feature in features:
        pieces = list(cut(feature.shape)) if isinstance(feature.shape, shapely.Polygon) else []
        if not pieces or pieces[0] is feature.shape:
            yield feature
            continue
        if feature.folder != "gap":
            for number, piece in enumerate(pieces):
                yield feature._replace(id=stable_id(feature.id, str(number)), shape=_tidy(piece))
            continue
        plane = Plane(*shapely.get_coordinates(feature.shape)[0, ::-1])
        areas_m2 = shapely.area(shapely.transform(pieces, plane.to_metres)).tolist()
        whole = feature.title
        for place, number in enumerate(np.argsort(areas_m2)[::-1].tolist(), 1):
            yield feature._replace(
                id=stable_id(feature.id, str(number)),
                title=f"{feature.title}-{place}",
                description=f"{area_text(areas_m2[number])} not scanned. It is a piece of {whole}.",
                shape=_tidy(pieces[number]),
                facts={**feature.facts, "area_m2": round(areas_m2[number])},
            )


def find_facts(entry: Entry) -> dict[str, Any]:
    lat, lon, error_m = entry.position or (None, None, None)
    aircraft_lat, aircraft_lon = entry.aircraft or (None, None)
    return {
        "number": entry.find.number,
        "also": entry.find.also,
        "rank": entry.rank,
        "verdict": entry.verdict,
        "score": entry.find.score,
        "evidence": entry.find.evidence,
        "sightings": len(entry.find.sightings),
        "lat": lat,
        "lon": lon,
        "error_m": error_m,
        "ground": entry.ground,
        "no_position": entry.no_position,
        "aircraft_lat": aircraft_lat,
        "aircraft_lon": aircraft_lon,
        "source": entry.record.source,
        "time_s": entry.record.time_s if isinstance(entry.record, FrameRecord) else None,
        "taken_at": entry.record.taken_at,
        "note": entry.note,
        "finder": " ".join(entry.find.finders),
        "colour": " ".join(entry.find.colours),
        "sensor": " ".join(entry.find.sensors),
        "disputed": entry.find.is_disputed,
        "reviewers": entry.reviewers,
    }


def _of_find(entry: Entry) -> Iterator[Feature]:
    id_, colour = stable_id(entry.find.members[0].seen[0][1].id), COLOURS[entry.verdict]
    feature = Feature(
        entry.verdict,
        id_,
        entry.title,
        entry.description,
        colour,
        None,
        {"kind": "find", **find_facts(entry)},
        entry,
    )
    if entry.position:
        lat, lon, error_m = entry.position
        yield feature._replace(shape=shapely.Point(lon, lat))
        if entry.verdict != "unreviewed":  # thousands of circles would bury the map
            circle = shapely.Polygon(Plane(lat, lon).to_lonlat(_CIRCLE * error_m).round(7))
            title = f"{entry.title}: {error_m:g} m"
            facts = {"kind": "radius"}
            yield Feature("radius", stable_id(id_, "radius"), title, entry.accuracy, colour, circle, facts)
    elif entry.aircraft:
        yield feature._replace(
            folder="aircraft",
            title=f"AIRCRAFT when it saw {entry.title}",
            description=f"This is where {picture_name(entry.record)} was taken from. {entry.description}",
            shape=shapely.Point(entry.aircraft[::-1]),
        )
    else:
        yield feature


def _ground_id(report: Report, folder: str, number: int) -> str:
    """Folders of different missions often share a name, but not their first photo."""
    return stable_id(next(iter(report.mission.records), report.name), folder, str(number))


def _tidy(polygon: shapely.Polygon) -> shapely.Polygon:
    """Wound as GeoJSON and KML ask, and to the millimetre."""
    return shapely.transform(shapely.geometry.polygon.orient(polygon), lambda lonlat: lonlat.round(8))


def _cut_through_holes(polygon: shapely.Polygon) -> Iterator[shapely.Polygon]:
    if not polygon.interiors:
        yield polygon
        return
    middles = sorted(sum(hole.bounds[::2]) / 2 for hole in polygon.interiors)
    cut = middles[len(middles) // 2]
    west, south, east, north = polygon.bounds
    for half in shapely.box([west, cut], south, [cut, east], north):
        for piece in shapely.get_parts(shapely.make_valid(polygon).intersection(half)):
            if piece.geom_type == "Polygon" and piece.area:
                yield from _cut_through_holes(piece)
