"""The formats that `sar-detect report` writes. A writer is imported only when it is used."""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple, Sequence

if TYPE_CHECKING:
    from sar_detect.geo.areas import Area
    from sar_detect.mission.mission import Mission
    from sar_detect.reports.basemap import Basemap
    from sar_detect.reports.contents import Document, Report


class Format(NamedTuple):
    file_name: str
    media_type: str


FORMATS = {
    "caltopo": Format("caltopo.json", "application/json"),  # CalTopo imports only this ending
    "geojson": Format("finds.geojson", "application/geo+json"),
    "kml": Format("finds.kml", "application/vnd.google-earth.kml+xml"),
    "kmz": Format("finds.kmz", "application/vnd.google-earth.kmz"),  # with pictures
    "gpx": Format("finds.gpx", "application/gpx+xml"),
    "gaps": Format("gaps.kml", "application/vnd.google-earth.kml+xml"),  # only the ground to fly again
    "csv": Format("finds.csv", "text/csv"),
    "coco": Format("labels.json", "application/json"),
    "html": Format("report.html", "text/html"),
    "sheet": Format("sheets.html", "text/html"),  # a page for each confirmed find
}
_NO_AREA = "Without --area, the only gaps known are the holes inside the scanned ground."


def render_report(
    mission: Mission,
    name: str,
    area: Area | None = None,
    min_score: float | None = None,
    basemaps: Sequence[Basemap] = (),
    numbers: Sequence[int] = (),
) -> Document:
    """The report in one of FORMATS. The mission must hold the weak candidates from `min_score` up.

    `numbers` are the finds to give sheets for, in place of all the confirmed ones.
    """
    from sar_detect.reports.contents import Report

    report = Report(mission, area, min_score, basemaps)
    if name == "sheet":
        from sar_detect.reports.page import write_sheets

        return write_sheets(report, numbers)
    document = _written(report, name)
    return document if name == "coco" else document._replace(notes=report.summary() + document.notes)


def _written(report: Report, name: str) -> Document:
    if name == "html":
        from sar_detect.reports.page import write_html

        return write_html(report)
    if name == "coco":
        from sar_detect.reports.labels import write_coco

        return write_coco(report)
    if name == "csv":
        from sar_detect.reports.table import write_csv

        return write_csv(report)
    if name == "kmz":
        from sar_detect.reports.kmz import write_kmz

        return write_kmz(report)
    from sar_detect.reports import features, maps

    if name == "gaps":  # flight planners take outlines only
        document = maps.write_kml(list(features.without_holes(features.gap_features(report))), report)
        return document if report.coverage.area else document._replace(notes=[_NO_AREA])
    writer = {
        "caltopo": maps.write_caltopo,
        "geojson": maps.write_geojson,
        "kml": maps.write_kml,
        "gpx": maps.write_gpx,
    }[name]
    return writer(features.all_features(report), report)
