"""`sar-detect review`."""

from __future__ import annotations

import argparse
import gc
import threading
from contextlib import closing
from pathlib import Path

from sar_detect.cli.geo_options import add_area_argument, area_from
from sar_detect.cli.page_options import add_page_arguments, show_until
from sar_detect.cli.report import add_map_argument, basemaps_from


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("folder", type=Path, metavar="DIR", help="the results folder of `run` or `stream`, finished or not")
    add_area_argument(parser)
    add_map_argument(parser)
    add_page_arguments(parser)
    add("--share", action="store_true", help="let others on the local network review, by a secret link")
    add("--share-on", metavar="ADDRESS", help="share on this address of the computer only")


def main(args: argparse.Namespace) -> int:
    gc.set_threshold(200_000)  # by default, collecting takes a third of the time to read a large mission
    from sar_detect.review.app import create_app
    from sar_detect.review.serving import LOOPBACK, Server, usual_port

    app = create_app(args.folder, area_from(args), basemaps_from(args))
    sharing = app.extensions["sharing"]
    sharing.addresses = [args.share_on] if args.share_on else []
    with closing(Server(app, LOOPBACK, args.port, usual_port(args.folder))) as server:
        if args.share or args.share_on:
            sharing.start()
        lines = [f"Review at {server.url}", *(f"Others join at {link}" for link in sharing.links)]
        lines += ["Share, on the page, shows that as a QR code."] * bool(sharing.links)
        print(*lines, "Each verdict is saved at once. Stop with Ctrl+C.", sep="\n", flush=True)
        show_until(threading.Event(), server.url, args)
        sharing.stop()
    return 0
