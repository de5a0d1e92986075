"""The options that several commands share for putting finds on the map."""

from __future__ import annotations

import argparse
import re
import sys
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from sar_detect.geo.areas import Area
    from sar_detect.mission.locating import Locator


def add_geo_arguments(parser: argparse.ArgumentParser) -> None:
    # argparse would take a southern latitude with its comma, "-33.9,", for an option.
    parser._negative_number_matcher = re.compile(r"-\.?\d")
    add = parser.add_argument_group("positions").add_argument
    add(
        "--dem",
        action="append",
        metavar="FILE",
        help="a GeoTIFF elevation model, or a folder of tiles; repeat it for more (default: measured ground)",
    )
    add(
        "--takeoff",
        type=degrees,
        nargs=2,
        metavar=("LAT", "LON"),
        help="with --dem: where the aircraft took off",
    )
    add(
        "--dem-datum",
        choices=("sea-level", "ellipsoid"),
        help="what the model's heights are measured from, if its file does not say",
    )
    add(
        "--height",
        type=float,
        metavar="M",
        help="the height above the ground, in metres, in place of the tags'",
    )
    add("--pitch", type=float, metavar="DEG", help="likewise the camera's pitch: -90 is straight down")
    add("--heading", type=float, metavar="DEG", help="likewise its heading, clockwise from north")
    add("--fov", type=float, metavar="DEG", help="likewise its horizontal field of view, before digital zoom")
    add(
        "--trust-tags",
        action="store_true",
        help="place pictures by their tags and these options alone, not by what their overlap measures",
    )


def add_area_argument(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--area", type=Path, metavar="FILE", help="the search area (GeoJSON, KML or GPX), to give its gaps"
    )


def area_from(args: argparse.Namespace) -> Area | None:
    if args.area is None:
        return None
    from sar_detect.geo.areas import read_area

    return read_area(args.area)


def degrees(text: str) -> float:
    """Maps copy a position with a comma after its latitude."""
    return float(text.rstrip(","))


def locator_from(args: argparse.Namespace) -> Locator:
    from sar_detect.mission.locating import Locator

    locator = Locator(
        args.dem,
        args.dem_datum,
        args.takeoff,
        args.height,
        args.pitch,
        args.heading,
        args.fov,
        args.trust_tags,
    )
    if locator.tiles and args.takeoff is None and args.height is None:
        note = "Without RTK, --takeoff LAT LON makes positions much closer."
        if locator.tiles[0].datum_is_assumed:
            note = f"Taking its heights as {locator.tiles[0].datum} heights (see --dem-datum). {note}"
        print(f"{args.dem[0]}: {note}", file=sys.stderr)
    return locator
