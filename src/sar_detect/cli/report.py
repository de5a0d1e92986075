"""`sar-detect report`."""

from __future__ import annotations

import argparse
import gc
from pathlib import Path
from typing import TYPE_CHECKING

from sar_detect.cli.geo_options import add_area_argument, area_from
from sar_detect.errors import SarError, UsageError
from sar_detect.files import write_atomically
from sar_detect.reports.formats import FORMATS, render_report

if TYPE_CHECKING:
    from sar_detect.reports.basemap import Basemap


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("folder", type=Path, metavar="DIR", help="the --out folder of `run` or `stream`")
    add("--format", choices=FORMATS, type=str.lower, help="default: html, or with --find, sheet")
    add("--out", type=Path, metavar="FILE", help="default: a file in DIR/reports")
    add_area_argument(parser)
    add_map_argument(parser)
    add(
        "--find",
        type=find_number,
        action="append",
        default=[],
        metavar="N",
        help="the sheet of this find alone",
    )
    add("--min-score", type=float, metavar="S", help="for unreviewed finds (default: that of the search)")


def add_map_argument(parser: argparse.ArgumentParser) -> None:
    text = "your own map (MBTiles or GeoTIFF), to draw under the photos; repeat for several"
    parser.add_argument("--map", type=Path, action="append", default=[], metavar="FILE", help=text)


def basemaps_from(args: argparse.Namespace) -> list[Basemap]:
    if not args.map:
        return []
    from sar_detect.reports.basemap import open_basemap

    return [open_basemap(path) for path in args.map]


def find_number(text: str) -> int:
    return int(text.lstrip("#"))


def main(args: argparse.Namespace) -> int:
    if args.min_score is not None and not 0 <= args.min_score <= 1:
        raise UsageError(f"--min-score must be from 0 to 1, not {args.min_score:g}")
    args.format = args.format or ("sheet" if args.find else "html")
    if args.find and args.format != "sheet":
        raise UsageError("--find goes only with --format sheet")
    from sar_detect.mission.mission import Mission

    path = _destination(args)
    gc.set_threshold(200_000)  # by default, collecting takes much of the time to write a large report
    mission = Mission(args.folder, 1.0 if args.min_score is None else args.min_score)
    document = render_report(
        mission, args.format, area_from(args), args.min_score, basemaps_from(args), args.find
    )
    try:
        write_atomically(path, document.content)
    except OSError as error:  # Windows also refuses while a spreadsheet has the file open
        cure = "close it in other programs, or " if isinstance(error, PermissionError) else ""
        raise SarError(f"cannot write {path} ({error.strerror}); {cure}use another --out") from None
    print(*document.notes, f"Wrote {path}", sep="\n")
    return 0


def _destination(args: argparse.Namespace) -> Path:
    name = f"sheet-{args.find[0]}.html" if len(args.find) == 1 else FORMATS[args.format].file_name
    path = args.out or args.folder / "reports" / name
    path = path / name if path.is_dir() else path
    is_result = path.suffix.lower() == ".jsonl" or path.name.lower() == "settings.json"
    inputs = [each for each in (args.area, *args.map) if each and each.exists()]
    if path.exists() and (is_result or any(map(path.samefile, inputs))):
        raise UsageError(f"{path} is an input of this report; name another file with --out")
    return path
