"""The map formats: GeoJSON, CalTopo's GeoJSON, KML and GPX."""

from __future__ import annotations

import html
import itertools
import re
from typing import Any, Mapping
from xml.etree.ElementTree import Element, SubElement, tostring

import msgspec
from shapely.geometry import mapping

from sar_detect.reports.contents import Document, Report, counted, stable_id
from sar_detect.reports.features import FOLDERS, Feature, without_holes

_FILL_OPACITY = {"gap": 0.35, "scanned": 0.15, "thermal": 0.0, "radius": 0.1, "area": 0.0}
_NOT_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]")


def write_geojson(features: list[Feature], report: Report) -> Document:
    """A find without a position has no geometry: the aircraft's place is only among its properties."""
    return _collection(
        [
            {
                "type": "Feature",
                "id": feature.id,
                "geometry": mapping(feature.shape)
                if feature.shape and feature.folder != "aircraft"
                else None,
                "properties": {**feature.facts, "title": feature.title, "description": feature.description},
            }
            for feature in features
        ],
        [],
    )


def write_caltopo(features: list[Feature], report: Report) -> Document:
    written, name = [], report.name
    placed = without_holes([feature for feature in features if feature.shape])
    for folder, members in itertools.groupby(placed, lambda feature: feature.folder):
        folder_id = stable_id(name, "folder", folder)
        properties = {"class": "Folder", "title": f"{name}: {FOLDERS[folder]}", "visible": True}
        written.append({"type": "Feature", "id": folder_id, "geometry": None, "properties": properties})
        for feature in members:
            properties = {"title": feature.title, "description": feature.description, "folderId": folder_id}
            if folder in _FILL_OPACITY:
                properties.update({"class": "Shape", "stroke": feature.colour, "stroke-width": 2})
                properties.update({"fill": feature.colour, "fill-opacity": _FILL_OPACITY[folder]})
            else:
                properties.update(
                    {"class": "Marker", "marker-symbol": "point", "marker-color": feature.colour}
                )
            geometry = mapping(feature.shape)
            written.append(
                {"type": "Feature", "id": feature.id, "geometry": geometry, "properties": properties}
            )
    return _collection(written, _unplaced(features))


def write_kml(features: list[Feature], report: Report, pictures: Mapping[str, str] | None = None) -> Document:
    """`pictures` has HTML to put before the descriptions of some features, by their ids."""
    root = Element("kml", xmlns="http://www.opengis.net/kml/2.2")
    document = _child(root, "Document", name=report.name, description=html.escape(report.about, quote=False))
    for folder, colour in dict.fromkeys((feature.folder, feature.colour) for feature in features):
        style = SubElement(document, "Style", id=f"{folder}-{colour[1:]}")
        _child(style, "IconStyle", color=_kml_colour(colour, 1))
        _child(style, "LineStyle", color=_kml_colour(colour, 1), width="2")
        _child(style, "PolyStyle", color=_kml_colour(colour, _FILL_OPACITY.get(folder, 0)))
    for folder, members in itertools.groupby(features, lambda feature: feature.folder):
        parent = _child(document, "Folder", name=FOLDERS[folder])
        for feature in members:
            placemark = _child(
                parent,
                "Placemark",
                name=feature.title,
                description=(pictures or {}).get(feature.id, "")
                + html.escape(feature.description, quote=False),  # viewers show it as HTML
                styleUrl=f"#{folder}-{feature.colour[1:]}",
            )
            if feature.shape and feature.shape.geom_type == "Point":
                _child(placemark, "Point", coordinates=_kml_coordinates(feature.shape))
            elif feature.shape:
                polygon = _child(placemark, "Polygon")
                for number, ring in enumerate([feature.shape.exterior, *feature.shape.interiors]):
                    side = _child(polygon, "innerBoundaryIs" if number else "outerBoundaryIs")
                    _child(side, "LinearRing", coordinates=_kml_coordinates(ring))
    return Document(tostring(root, "utf-8", xml_declaration=True), _unplaced(features))


def write_gpx(features: list[Feature], report: Report) -> Document:
    """Finds are waypoints and gaps are closed tracks. Other outlines would pass for gaps."""
    root = Element("gpx", version="1.1", creator="sar-detect", xmlns="http://www.topografix.com/GPX/1/1")
    _child(root, "metadata", name=report.name, desc=report.about)
    for feature in features:
        if feature.shape and feature.shape.geom_type == "Point":
            waypoint = _child(root, "wpt", name=feature.title, desc=feature.description, type=feature.folder)
            waypoint.attrib.update(lat=f"{feature.shape.y:.7f}", lon=_gpx_longitude(feature.shape.x))
    for feature in without_holes([feature for feature in features if feature.folder == "gap"]):
        segment = _child(_child(root, "trk", name=feature.title, desc=feature.description), "trkseg")
        for lon, lat in mapping(feature.shape)["coordinates"][0]:
            SubElement(segment, "trkpt", lat=f"{lat:.7f}", lon=_gpx_longitude(lon))
    return Document(tostring(root, "utf-8", xml_declaration=True), _unplaced(features))


def _gpx_longitude(lon: float) -> str:
    return f"{min(lon, 179.9999999):.7f}"  # GPX allows -180 but not 180


def _collection(features: list[Any], notes: list[str]) -> Document:
    return Document(msgspec.json.encode({"type": "FeatureCollection", "features": features}), notes)


def _unplaced(features: list[Feature]) -> list[str]:
    count = sum(feature.shape is None for feature in features)
    if not count:
        return []
    return [f"NOT on this map, for want of a position: {counted(count, 'find')}. See the html report."]


def _child(parent: Element, tag: str, **texts: str) -> Element:
    """Add an element, with one element of text inside it for each of `texts`."""
    child = SubElement(parent, tag)
    for name, text in texts.items():
        SubElement(child, name).text = _NOT_XML.sub("\ufffd", text)
    return child


def _kml_colour(colour: str, opacity: float) -> str:
    return f"{round(255 * opacity):02x}{colour[5:7]}{colour[3:5]}{colour[1:3]}"


def _kml_coordinates(shape: Any) -> str:
    return " ".join(f"{lon:.8f},{lat:.8f}" for lon, lat in shape.coords)
