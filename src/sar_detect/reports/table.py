"""The finds as CSV, one to a row."""

from __future__ import annotations

import csv
import io
from typing import Any

from sar_detect.geo.coordinates import coordinate_formats
from sar_detect.reports.contents import Document, Report
from sar_detect.reports.features import find_facts

COLUMNS = (
    *("number", "rank", "verdict", "score", "sightings", "lat", "lon", "error_m"),
    *("DDM", "DMS", "UTM", "MGRS"),
    *("no_position", "aircraft_lat", "aircraft_lon", "source", "time_s", "taken_at", "note", "accuracy"),
    *("evidence", "also", "finder", "colour", "sensor", "disputed", "reviewers"),
)


def write_csv(report: Report) -> Document:
    text = io.StringIO(newline="")
    writer = csv.writer(text)
    writer.writerow(COLUMNS)
    for entry in report.entries:
        row = {**find_facts(entry), **(coordinate_formats(*entry.position[:2]) if entry.position else {})}
        row.update(accuracy=entry.accuracy, also=" ".join(map(str, entry.find.also)))
        writer.writerow(_inert(row.get(column)) for column in COLUMNS)
    return Document(text.getvalue().encode("utf-8-sig"), [])  # Excel needs the BOM to read UTF-8


def _inert(value: Any) -> Any:
    """Spreadsheets run text that starts like a formula."""
    if not isinstance(value, str):
        return value
    text = value.replace("\0", "")
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text
