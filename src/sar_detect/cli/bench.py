"""`sar-bench`"""

from __future__ import annotations

import argparse
import json
import tempfile
import time
from pathlib import Path
from typing import TYPE_CHECKING, Any, Sequence

from sar_detect.bench.rows import METHODS, PAPER_DEVICES, choose_rows
from sar_detect.cli.detector_options import add_class_argument
from sar_detect.cli.label_options import LABELS_HELP, add_label_arguments
from sar_detect.errors import UsageError
from sar_detect.files import write_atomically
from sar_detect.runtime.backends.choice import BACKENDS

if TYPE_CHECKING:
    import numpy as np

    from sar_detect.evaluation.labels import LabelledPhoto

FORMAT_VERSION = 1
MOST_PHOTOS_TIMED = 4
MOST_SECONDS = 86_400
_BUILDS_NOTICE = (
    "Each row's engines are built first, which on a Jetson may take hours in all; --method chooses fewer.\n"
    "bench.json is saved after every row."
)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.description = "Time the presets and the paper's Table 7 on this machine."
    add = parser.add_argument
    add(
        "inputs",
        nargs="*",
        metavar="PHOTO",
        help="photos or folders to time on (default: a drawn 12 MP photo)",
    )
    add(
        "--device", choices=("tx2", "xavier-nx", "orin", "v100", "cpu"), help="check that this is that device"
    )
    add("--estimate", action="store_true", help="project the times of --device, from any machine")
    add(
        "--seconds",
        type=float,
        default=60,
        metavar="S",
        help="rows that do not fit are left out (default: 60)",
    )
    add("--method", action="append", choices=METHODS, help="time only these rows; repeatable")
    add(
        "--engine",
        action="append",
        type=Path,
        default=[],
        metavar="PATH",
        help="your own model or trained folder; repeatable",
    )
    add_class_argument(add)
    add("--backend", choices=BACKENDS, help="the runtime (default: the fastest installed)")
    add("--out", type=Path, metavar="DIR", help="for bench.json and bench.png (default: a new folder here)")
    add(
        "--stream",
        nargs="?",
        const="",
        metavar="SOURCE",
        help="time the live search instead, on a video or camera (default: drawn 1080p, 4K and thermal)",
    )
    add("--labels", type=Path, help=f"also measure AP on {LABELS_HELP}")
    add_label_arguments(parser)


def main(args: argparse.Namespace) -> int:
    from sar_detect.bench import report
    from sar_detect.bench.devices import choose_backend, describe_machine
    from sar_detect.bench.estimate import estimate
    from sar_detect.bench.plot import plot_outcomes
    from sar_detect.bench.row_setup import RowSetup, finds_boxes
    from sar_detect.bench.suite import Outcome, run_rows
    from sar_detect.evaluation.labels import read_labels
    from sar_detect.models.folders import model_files

    if not 0 < args.seconds <= MOST_SECONDS:
        raise UsageError(f"--seconds must be above 0 and at most {MOST_SECONDS}")
    if args.estimate and args.device in (None, "cpu"):
        raise UsageError("--estimate needs --device tx2, xavier-nx, orin or v100")
    if args.stream is not None and (args.estimate or args.labels or args.method or args.inputs):
        raise UsageError("--stream takes no photos, --labels, --method or --estimate")
    args.engine = model_files(args.engine)
    machine = describe_machine()
    backend = choose_backend(machine, "cpu" if args.estimate else args.device, args.backend)
    out = args.out or Path(time.strftime("sar-bench-%Y%m%d-%H%M%S"))
    if args.stream is not None:
        return _stream(args, machine, backend, out)
    labelled = read_labels(args.labels, args.photos, args.person_class) if args.labels else []
    every_row = choose_rows(args.engine, list(filter(finds_boxes, args.engine)), bool(labelled))
    rows = [row for row in every_row if row.method in (args.method or METHODS)]
    if not rows:
        raise UsageError("those methods need more detectors given with --engine: two for an ensemble")
    photos = _photos_to_time(args.inputs, labelled)
    out.mkdir(parents=True, exist_ok=True)

    # Beside the paper's times go like figures: it lowers the precision only in rows of their own.
    precision = "fp32" if args.device in PAPER_DEVICES else None
    with tempfile.TemporaryDirectory() as folder:
        row_setup = RowSetup(Path(folder), photos, backend, precision, args.classes)
        if args.estimate:
            _finish(*estimate(rows, row_setup, args.device), args.device, out)
            return 0
        print(report.machine_text(machine), end="\n\n", flush=True)
        if backend == "tensorrt":
            print(_BUILDS_NOTICE, end="\n\n", flush=True)

        def figures(outcomes: list[Outcome]) -> dict[str, Any]:
            return {"estimate": False, "machine": machine, "rows": report.to_json(outcomes, args.device)}

        outcomes = run_rows(
            rows, row_setup, args.seconds, labelled, lambda so_far: _save(figures(so_far), args.device, out)
        )
    _finish(report.to_text(outcomes, args.device), figures(outcomes), args.device, out)
    plot_outcomes(outcomes, out / "bench.png")
    return int(any(outcome.failed for outcome in outcomes))


def _stream(args: argparse.Namespace, machine: dict[str, Any], backend: str | None, out: Path) -> int:
    from sar_detect.bench.report import machine_text, streams_text
    from sar_detect.bench.stream import time_streams
    from sar_detect.cli.stream_options import DEFAULT_PRESET
    from sar_detect.detector import Detector

    with Detector(args.engine, DEFAULT_PRESET, backend=backend, classes=args.classes) as detector:
        out.mkdir(parents=True, exist_ok=True)
        print(machine_text(machine), end="\n\n", flush=True)
        streams = time_streams(detector, args.stream or None, args.seconds)
    _finish(streams_text(streams), {"machine": machine, "streams": streams}, args.device, out)
    return 0


def _photos_to_time(inputs: Sequence[str], labelled: Sequence[LabelledPhoto]) -> list[np.ndarray]:
    if not inputs and not labelled:
        from sar_detect.bench.row_setup import drawn_photo

        return [drawn_photo()]
    from sar_detect.sources.discovery import find_photos
    from sar_detect.sources.photos import read_photo

    paths = find_photos(inputs) if inputs else [photo.path for photo in labelled]
    if not paths:
        raise UsageError(f"there are no photos in {', '.join(inputs)}")
    return [read_photo(path) for path in paths[:: -(-len(paths) // MOST_PHOTOS_TIMED)]]


def _finish(text: str, figures: dict[str, Any], device: str | None, out: Path) -> None:
    print(text)
    _save(figures, device, out)
    print(f"\nResults: {out}")


def _save(figures: dict[str, Any], device: str | None, out: Path) -> None:
    content = {"format_version": FORMAT_VERSION, "device": device, **figures}
    write_atomically(out / "bench.json", f"{json.dumps(content, indent=1)}\n".encode())
