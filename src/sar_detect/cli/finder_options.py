"""The option that says what to look for besides people."""

from __future__ import annotations

import argparse

from sar_detect.colour.names import NAMES


def add_finder_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument_group("clothing and gear").add_argument(
        "--colour",
        "--color",
        action="append",
        default=[],
        metavar="COLOUR",
        help=f"also find patches of this colour; repeat it for more. A hex value, or {', '.join(NAMES)}",
    )
