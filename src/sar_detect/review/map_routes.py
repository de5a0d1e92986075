"""The routes of the map and of the reports. What only they need is imported when they are first used."""

from __future__ import annotations

import json
import threading
from typing import TYPE_CHECKING, Any, Sequence

from flask import Blueprint, Response, abort, request

from sar_detect.mission.mission import Mission
from sar_detect.review.web import as_json

if TYPE_CHECKING:
    from sar_detect.reports.mercator import Layer
    from sar_detect.reports.photo_map import PhotoMap
    from sar_detect.review.opened import Opened

TILE_PX, DEEPEST_ZOOM = 512, 22
_MAP_DEG = 3e-6  # a third of a metre, to which outlines are drawn
_MOST_NAMED_GAPS = 200


def map_routes(search: Opened) -> Blueprint:
    routes = Blueprint("map", __name__)
    latest: PhotoMap | None = None
    drawing = threading.Semaphore(2)  # several guests' maps must leave time for verdicts

    def renewed_photos() -> PhotoMap:
        from sar_detect.reports.photo_map import PhotoMap

        nonlocal latest
        with search.listing.lock:
            photos = PhotoMap(search.listing.mission, latest)
            if latest is None or latest.version != photos.version:
                latest = photos
            return latest

    @routes.get("/api/map")
    def ground() -> Response:
        with search.listing.lock:
            photos, facts = renewed_photos(), _ground(search)
        own = {
            "id": "own",
            "name": ", ".join(each.name for each in search.basemaps),
            "credit": " ".join(each.credit for each in search.basemaps).strip(),
            "version": "-".join(each.version for each in search.basemaps),
        }
        layers = [own] * bool(search.basemaps)
        layers += [{"id": "photos", "name": "Photos", "credit": "", "version": photos.version}] * bool(photos)
        return as_json({**facts, "layers": layers})

    @routes.get("/tiles/<any(photos, own):layer>/<int:zoom>/<int:column>/<int(signed=True):row>")
    def tile(layer: str, zoom: int, column: int, row: int) -> Response:
        if zoom > DEEPEST_ZOOM or column >= 2**zoom or abs(row) > 2 * 2**zoom:
            abort(404)
        layers = search.basemaps if layer == "own" else [latest or renewed_photos()]
        with drawing:
            content = _tile(layers, zoom, column, row)
        kind = "image/png" if content.startswith(b"\x89PNG") else "image/jpeg"
        headers = {"Cache-Control": "private, max-age=600"}  # the page adds the layer's version
        return Response(content, 200 if content else 204, headers, kind)

    @routes.get("/export/<name>")
    def export(name: str) -> Response:
        from sar_detect.reports.formats import FORMATS, render_report

        if name not in FORMATS:
            abort(404)
        min_score, numbers = request.args.get("min_score", type=float), request.args.getlist("find", int)
        # It has a Mission of its own, so that no reviewer waits while its maps are drawn.
        mission = Mission(search.listing.mission.folder, 1 if min_score is None else min_score)
        report = render_report(mission, name, search.area, min_score, search.basemaps, numbers)
        headers = {"File-Name": FORMATS[name].file_name, "Notes": json.dumps(report.notes)}
        shown = "inline" if name == "sheet" else "attachment"
        headers["Content-Disposition"] = f"{shown}; filename={FORMATS[name].file_name}"
        headers["Content-Security-Policy"] = "default-src 'none'; img-src data:; style-src 'unsafe-inline'"
        return Response(report.content, mimetype=FORMATS[name].media_type, headers=headers)

    return routes


def _ground(search: Opened) -> dict[str, Any]:
    import shapely

    from sar_detect.reports.contents import area_text, elsewhere, heart_of
    from sar_detect.reports.regions import regions_of

    def rings(polygons: Any) -> list[list[list[float]]]:
        every = shapely.get_rings(shapely.get_parts(shapely.simplify(polygons, _MAP_DEG))) if polygons else []
        return [shapely.get_coordinates(ring).round(6).tolist() for ring in every]

    mission, area = search.listing.mission, search.area
    coverage = mission.coverage(area)
    # Any other find lies in or beside its picture's ground, and there may be 100,000 of them.
    has_ground = not coverage.scanned.is_empty
    every = mission.catalogue.finds.values()
    finds = (f for f in every if not has_ground or any(each.review.opinions for each in f.members))
    regions = regions_of(mission, coverage, (find for find in finds if find.verdict != "not"))
    sensors = {name: mission.coverage(area, name) for name in mission.sensors if "thermal" in mission.sensors}
    return {
        "scanned": rings(coverage.scanned),
        "area": rings(coverage.area),
        "gaps": rings([gap.outline for gap in coverage.gaps]),
        "gap_names": [
            [f"Gap {number}, {area_text(gap.area_m2)}", *heart_of(gap.outline).coords[0], gap.area_m2]
            for number, gap in enumerate(coverage.gaps[:_MOST_NAMED_GAPS], 1)
        ],
        "scanned_m2": coverage.scanned_m2,
        "share": coverage.share,
        "unmapped": coverage.unmapped,
        "area_warning": area and area.warning,
        "on_level": any(record.ground == "level" for record in mission.pictures),
        "sensors": [
            {"name": name, "scanned": rings(each.scanned), "scanned_m2": each.scanned_m2, "share": each.share}
            for name, each in sensors.items()
        ],
        "regions": [
            {"bounds": region.bounds, "text": elsewhere(region._replace(finds=[]), regions[0])}
            for region in regions[:20]
        ],
    }


def _tile(layers: Sequence[Layer], zoom: int, column: int, row: int) -> bytes:
    """No bytes if there is nothing on it."""
    import cv2

    from sar_detect.reports.mercator import View, draw_layers

    rgba = draw_layers(layers, View.of_tile(zoom, column, row, TILE_PX))
    if not rgba[..., 3].any():
        return b""
    suffix = ".jpg" if rgba[..., 3].all() else ".png"
    channels = cv2.COLOR_RGBA2BGR if suffix == ".jpg" else cv2.COLOR_RGBA2BGRA
    return cv2.imencode(suffix, cv2.cvtColor(rgba, channels))[1].tobytes()
