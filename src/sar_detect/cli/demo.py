"""`sar-detect demo`."""

from __future__ import annotations

import argparse
from pathlib import Path

from sar_detect.cli.detector_options import add_detector_arguments
from sar_detect.cli.run import search
from sar_detect.cli.shell import program, quoted
from sar_detect.errors import UsageError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--out",
        type=Path,
        default=Path("demo"),
        metavar="DIR",
        help="for the flight and its results (default: %(default)s)",
    )
    add_detector_arguments(parser)


def main(args: argparse.Namespace) -> int:
    from sar_detect.mission.locating import Locator
    from sar_detect.store.folder import Replay
    from sar_detect.synthetic.flight import write_flight

    settings = Replay(args.out).first_settings
    if settings and not settings.get("synthetic"):
        raise UsageError(f"{args.out} holds a real search; give the demo another --out")
    folder = args.out / "synthetic_flight"
    flight = write_flight(folder)
    print(
        f"Drew a SYNTHETIC flight in {folder}: {len(flight.photos)} geotagged photos of "
        f"{len(flight.people_lat_lon)} people, one photo blurred.\n"
        "It shows how a search works, not how well the detector does on real ground.\n"
    )
    status = search([str(photo) for photo in flight.photos], args, Locator(), synthetic=True)
    print(f"\nCheck the finds with: {program()} review {quoted(args.out)} --area {quoted(flight.area)}")
    return status
