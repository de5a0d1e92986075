"""The options that choose and tune the detector, for every command that searches."""

from __future__ import annotations

import argparse
import re
from typing import TYPE_CHECKING, Callable

from sar_detect.runtime.backends.choice import BACKENDS, PRECISIONS
from sar_detect.runtime.presets import PRESETS

if TYPE_CHECKING:
    from sar_detect.detector import Detector


def add_detector_arguments(parser: argparse.ArgumentParser) -> None:
    """A command changes the default preset with `parser.set_defaults(preset=...)`."""
    add = parser.add_argument_group("detector").add_argument
    add("--preset", choices=list(PRESETS), default="balanced", help="how hard to look (default: %(default)s)")
    add("--min-score", type=float, metavar="S", help="report people from this score up, 0 to 1")
    add(
        "--person-px",
        type=_size_range,
        metavar="MIN-MAX",
        help="the sizes of person to search for (default: 20-160 in a 12 MP photo, 8-160 in an HD frame)",
    )
    add(
        "--engine",
        action="append",
        default=[],
        metavar="PATH",
        help="an ONNX model, a TensorRT engine or a trained folder, in place of the bundled models; "
        "repeat it for an ensemble",
    )
    add_class_argument(add)
    add(
        "--sensor", choices=("colour", "thermal"), help="what took the pictures (default: each is recognised)"
    )
    add("--backend", choices=BACKENDS, help="the runtime (default: the fastest installed)")
    add("--precision", choices=PRECISIONS, help="the arithmetic (default: the fastest that keeps accuracy)")

    add = parser.add_argument_group("the paper's methods").add_argument
    add(
        "--weight",
        action="append",
        type=float,
        metavar="W",
        help="a model's vote; give one for each --engine",
    )
    add("--tta", action="store_true", default=None, help="also look at flipped and scaled views")
    add("--no-tta", action="store_false", default=None, dest="tta", help="look at one view only")
    add("--views", dest="tta", metavar="LIST", help="the views for TTA, as zooms and flips: 1,h,0.83v")
    add("--fusion", choices=("wbf", "nms"), default="wbf", help="how votes are merged (default: %(default)s)")
    add(
        "--frame-px",
        type=int,
        metavar="PX",
        help="search whole frames resized to this longer side, not tiles",
    )
    add("--dense", action="store_true", help="run the experts on every tile, with no scout")
    add("--batch", type=int, metavar="N", help="tiles, windows or whole frames in each batch")


def add_class_argument(add: Callable[..., object]) -> None:
    add(
        "--class",
        action="append",
        default=[],
        dest="classes",
        metavar="CLASS",
        help="the name or number of a class of your model that is people; repeat for several "
        "(default: known by name)",
    )


def detector_from(args: argparse.Namespace) -> Detector:
    from sar_detect.detector import Detector

    return Detector(
        args.engine,
        args.preset,
        min_score=args.min_score,
        person_px=args.person_px,
        backend=args.backend,
        precision=args.precision,
        weights=args.weight,
        tta=args.tta,
        fusion=args.fusion,
        frame_px=args.frame_px,
        dense=args.dense,
        batch=args.batch,
        sensor=args.sensor,
        classes=args.classes,
    )


def _size_range(text: str) -> tuple[float, float]:
    match = re.fullmatch(r"(\d+\.?\d*)\s*[-,:]\s*(\d+\.?\d*)", text.strip())
    if not match:
        raise argparse.ArgumentTypeError(f"give the smallest and largest size, as in 20-160, not {text!r}")
    return float(match[1]), float(match[2])
