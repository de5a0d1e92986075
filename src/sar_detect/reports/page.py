"""What is printed: the report, and a find's sheet. Each is one HTML file, with its pictures inside it."""

from __future__ import annotations

import base64
import math
from collections import defaultdict
from typing import Any, Sequence

import jinja2
import segno

from sar_detect.errors import UsageError
from sar_detect.geo.coordinates import coordinate_formats
from sar_detect.reports import contents
from sar_detect.reports.contents import CONFIRMED, Document, Entry, Report
from sar_detect.reports.paper_map import Cartographer
from sar_detect.reports.pictures import lacking, pictured_entries, pictures_of
from sar_detect.reports.regions import regions_of
from sar_detect.store.records import Record

_MOST_GAPS = 30
_LEAST_SHARE_MAPPED = 0.1  # of the pictures, for a far group with no confirmed find to get a map of its own


def write_html(report: Report) -> Document:
    cards = [(entry, pictures_of(report, entry)) for entry in pictured_entries(report)]
    cartographer = Cartographer(report)
    regions = regions_of(report.mission, report.coverage, (entry.find for entry in report.entries))
    least_pictures = max(_LEAST_SHARE_MAPPED * sum(region.pictures for region in regions), 2)
    maps, unmapped = [], []
    for region in regions:
        where = "" if region is regions[0] else contents.elsewhere(region, regions[0])
        is_confirmed = any(find.verdict in CONFIRMED for find in region.finds)
        if not where or is_confirmed or region.has_area or region.pictures >= least_pictures:
            maps.append((where, cartographer.of_region(region)))
        else:
            unmapped.append(where)
    page = _rendered(
        "page.html",
        report=report,
        cards=cards,
        listed=report.entries[len(cards) :],
        shortfalls=_by_reason(report.shortfalls),
        gaps=report.coverage.gaps[:_MOST_GAPS],
        maps=maps,
        unmapped=unmapped,
    )
    return Document(page, lacking([pictures for _, pictures in cards]) + cartographer.notes)


def write_sheets(report: Report, numbers: Sequence[int] = ()) -> Document:
    """A page for each of these finds, or else for each confirmed one."""
    entries = [_numbered(report, number) for number in numbers]
    entries = entries or [entry for entry in report.entries if entry.verdict in CONFIRMED]
    if not entries:
        raise UsageError(
            "No find has been confirmed as a person or a clue yet, so there is no sheet to give."
        )
    cartographer = Cartographer(report)
    sheets = [(e, pictures_of(report, e), cartographer.of_find(e), _qr_code(e)) for e in entries]
    notes = [f"{contents.counted(len(sheets), 'sheet')}: {', '.join(entry.name for entry in entries)}."]
    notes += [f"{e.name} has no position, so no QR code: {e.no_position}." for e in entries if e.no_position]
    notes += lacking([sheet[1] for sheet in sheets]) + cartographer.notes
    return Document(_rendered("sheet.html", report=report, sheets=sheets), notes)


def _numbered(report: Report, number: int) -> Entry:
    """A number that was joined to another may be in use again, and its own find then comes first."""
    named = (entry for entry in report.all_entries if number in (entry.find.number, *entry.find.also))
    entry = min(named, key=lambda entry: entry.find.number != number, default=None)
    if entry is None:
        raise UsageError(f"There is no find #{number}.")
    if entry.verdict == "not":
        raise UsageError(f"#{number} has been rejected, so it gets no sheet.")
    return entry


def _qr_code(entry: Entry) -> str | None:
    """A geo: address needs no network. Android drops a pin only at what its query names."""
    if not entry.position:
        return None
    place = "{:.6f},{:.6f}".format(*entry.position[:2])
    return segno.make_qr(f"geo:{place}?q={place}", error="q").png_data_uri(scale=8)


def _rendered(template: str, report: Report, **values: Any) -> bytes:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("sar_detect.reports", "templates"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["inline"] = lambda jpeg: f"data:image/jpeg;base64,{base64.b64encode(jpeg).decode()}"
    environment.globals.update(coordinate_formats=coordinate_formats, ceil=math.ceil, contents=contents)
    page = environment.get_template(template).render(report=report, heading=report.heading, **values)
    return page.encode(errors="replace")


def _by_reason(records: list[Record]) -> list[tuple[str, str, list[str]]]:
    """Status, reason and the pictures' names, with the failures first."""
    names: dict[tuple[str, str], dict[str, None]] = defaultdict(dict)
    for record in records:
        names[record.status, record.reason or ""][contents.picture_name(record)] = None
    return [(*key, list(names[key])) for key in sorted(names)]
