"""`sar-detect run`."""

from __future__ import annotations

import argparse
import os
import shlex
from pathlib import Path
from typing import TYPE_CHECKING, Any, Sequence

from sar_detect.cli.detector_options import add_detector_arguments, detector_from
from sar_detect.cli.geo_options import add_geo_arguments, locator_from
from sar_detect.errors import SarError

if TYPE_CHECKING:
    from sar_detect.mission.locating import Locator


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("inputs", nargs="+", metavar="INPUT", help="photos, videos, folders or globs")
    parser.add_argument(
        "--out",
        type=Path,
        default=Path("results"),
        metavar="DIR",
        help="the results folder; a run goes on from what it holds (default: %(default)s)",
    )
    add_detector_arguments(parser)
    add_geo_arguments(parser)


def main(args: argparse.Namespace) -> int:
    status = search(args.inputs, args, locator_from(args))
    print(f"\nCheck the finds with: sar-detect review {quoted(args.out)}")
    return status


def search(names: Sequence[str], args: argparse.Namespace, locator: Locator, **more_settings: Any) -> int:
    """Search into `args.out`, showing progress and then a summary. Returns the exit status."""
    from tqdm import tqdm

    from sar_detect.mission.results import ResultsWriter
    from sar_detect.mission.search import FolderSearch, find_inputs
    from sar_detect.mission.summary import summarise

    inputs = find_inputs(names, locator)
    known: list[Path] = []
    detections = failures = 0
    with detector_from(args) as detector:
        settings = {**detector.settings, "geo": locator.settings, **more_settings}
        with ResultsWriter(args.out, settings) as results:
            try:
                with tqdm(total=len(inputs.to_search), unit="file", leave=False, miniters=0) as progress:
                    for outcome in FolderSearch(inputs, detector, locator, results).search(names):
                        detections += outcome.detections
                        failures += outcome.status == "failed"
                        if not outcome.is_new:
                            known.append(outcome.path)
                        at = "" if outcome.time_s is None else f", video at {outcome.time_s:.0f} s"
                        progress.set_postfix_str(
                            f"{detections} sightings, {failures} failed{at}", refresh=False
                        )
                        progress.update(outcome.time_s is None)
            except OSError as error:
                raise SarError(
                    f"cannot write to {args.out} ({error.strerror}). What was finished is safe: "
                    "put that right, and run the same command again"
                ) from error
            finally:
                print(summarise(args.out, inputs, known))
    return 1 if failures else 0


def quoted(path: Path) -> str:
    """As it must be typed in this system's shell."""
    return f'"{path}"' if os.name == "nt" else shlex.quote(str(path))
