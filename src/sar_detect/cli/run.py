"""`sar-detect run`."""

from __future__ import annotations

import argparse
import gc
from collections import Counter
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Any, Iterator, Sequence

from sar_detect.cli.detector_options import add_detector_arguments, detector_from
from sar_detect.cli.finder_options import add_finder_arguments
from sar_detect.cli.geo_options import add_geo_arguments, locator_from
from sar_detect.cli.shell import program, quoted
from sar_detect.colour.names import parse_colours
from sar_detect.errors import SarError, UsageError

if TYPE_CHECKING:
    from sar_detect.mission.locating import Locator
    from sar_detect.search.ledger import Tally
    from sar_detect.sources.discovery import Inputs

_MOST_NAMES = 3


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "inputs",
        nargs="*",
        metavar="INPUT",
        help="photos, videos, GeoTIFF mosaics, folders or globs; none, to add colours or positions to --out",
    )
    parser.add_argument(
        "--out",
        type=Path,
        default=Path("results"),
        metavar="DIR",
        help="the results folder; a run goes on from what it holds (default: %(default)s)",
    )
    parser.add_argument(
        "--again", action="store_true", help="also search what earlier runs did, keeping their finds"
    )
    parser.add_argument(
        "--reset-positions", action="store_true", help="drop the position options of earlier runs"
    )
    add_finder_arguments(parser)
    add_detector_arguments(parser)
    add_geo_arguments(parser)


def main(args: argparse.Namespace) -> int:
    from sar_detect.store.identity import printable

    colours = parse_colours(args.colour)
    # What the detector's own settings do not tell, so that the app can go on with this run.
    engines = [printable(Path(each).absolute()) for each in args.engine]
    noted = {"engines": engines, "again": args.again, "reset_positions": args.reset_positions}
    status = search(
        args.inputs, args, locator_from(args), args.again, args.reset_positions, colours, given=noted
    )
    print(f"\nCheck the finds with: {program()} review {quoted(args.out)}")
    return status


def search(
    names: Sequence[str],
    args: argparse.Namespace,
    locator: Locator,
    again: bool = False,
    reset: bool = False,
    colours: tuple[str, ...] = (),
    **settings: Any,
) -> int:
    """Search into `args.out`, showing progress and then a summary. Returns the exit status."""
    from tqdm import tqdm

    from sar_detect.mission.summary import summarise
    from sar_detect.search.files import FileSearch, find_inputs
    from sar_detect.sources.discovery import Inputs
    from sar_detect.store.folder import RECORDS_FILE, Writer
    from sar_detect.store.records import PictureRecord, Placement

    has_changes = colours or reset or locator.placement != Placement()
    if not names and not (has_changes and (args.out / RECORDS_FILE).exists()):
        raise UsageError(
            "name an INPUT to search, or give position options or --colour, and an --out of results"
        )
    inputs = find_inputs(names, locator) if names else Inputs()
    detections = failures = 0
    gc.set_threshold(200_000)  # by default, collecting takes a third of the time to read a large mission
    with ExitStack() as stack:
        detector = stack.enter_context(detector_from(args)) if names else None
        run = FileSearch(stack.enter_context(Writer(args.out)), locator, reset)
        try:
            if not (names or colours):
                run.place()
                return 0
            if not names:
                names, inputs, again = [run.mission.name], run.lacking(colours), False
            with tqdm(total=len(inputs.to_search), unit="file", leave=False, miniters=0) as progress:
                for record in run.search(names, inputs, detector, again, colours, **settings):
                    detections += len(record.detections) if isinstance(record, PictureRecord) else 0
                    failures += record.status == "failed"
                    at = run.tally.within and f", {run.tally.within}"
                    progress.set_postfix_str(f"{detections} sightings, {failures} failed{at}", refresh=False)
                    progress.update(run.tally.files - progress.n)
        except OSError as error:
            raise SarError(
                f"cannot write to {args.out} ({error.strerror}). What was finished is safe: "
                "put that right, and run the same command again"
            ) from error
        finally:
            print(summarise(run.mission, list(_notes(run.tally, inputs))))
    return 1 if failures or run.tally.missed else 0


def _notes(tally: Tally, inputs: Inputs) -> Iterator[str]:
    from sar_detect.store.identity import printable

    for title, paths in (
        ("Done by an earlier run", tally.known),
        ("NOT searched for the colour: unreadable, changed or moved (name their new place)", tally.missed),
        ("Hidden, so left out", inputs.hidden),
        ("Elevation models, so not searched (see --dem)", inputs.elevations),
        ("Elevation tiles that cover NONE of the flight", tally.unused_tiles),
    ):
        most = len(paths) if paths is tally.unused_tiles else _MOST_NAMES
        if names := ", ".join(printable(path.name) for path in paths[:most]):
            yield f"{title}: {len(paths):,} ({names}{', ...' * (len(paths) > most)})"
    if tally.other_settings:
        yield f"Of those, with other models or settings: {tally.other_settings:,}. To use these, add --again"
    if tally.resized:
        yield f"Files searched again, for the sizes that their measured height gives: {tally.resized:,}"
    if tally.placed:
        yield f"Pictures placed anew: {tally.placed:,}"
    # Every kind is named, so that one that holds imagery cannot hide among hundreds of logs.
    if kinds := Counter(printable(path.suffix.lower() or path.name) for path in inputs.others):
        yield "Not photos or video: " + ", ".join(f"{count:,} {kind}" for kind, count in kinds.most_common())
