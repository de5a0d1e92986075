"""`sar-detect app`."""

from __future__ import annotations

import argparse
import gc
import sys
import threading
import time
import webbrowser
from contextlib import closing, suppress
from pathlib import Path

from sar_detect.cli.main import sar_detect
from sar_detect.cli.page_options import add_page_arguments, show_until
from sar_detect.errors import SarError, UsageError

_ADDRESS_FILE, _LOCK_FILE, _LOG_FILE = ".app.address", ".app.lock", "app.log"
_LONGEST_START_S = 60
_ERROR_ICON = 0x10


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--searches",
        type=Path,
        metavar="DIR",
        help="where to keep the results, a folder for each search (default: sar-detect in Documents)",
    )
    add_page_arguments(parser)


def main(args: argparse.Namespace) -> int:
    try:
        return _start(args)
    except (SarError, OSError) as error:
        if sys.platform == "win32" and sys.__stderr__ is None:  # or the shortcut would seem to do nothing
            import ctypes

            ctypes.windll.user32.MessageBoxW(None, str(error), "sar-detect", _ERROR_ICON)
        raise


def _start(args: argparse.Namespace) -> int:
    from filelock import FileLock, Timeout
    from platformdirs import user_documents_dir

    home = (args.searches or Path(user_documents_dir(), "sar-detect")).absolute()
    try:
        home.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise UsageError(f"cannot keep searches in {home} ({error.strerror}); use --searches") from None
    if sys.stderr is None:  # started from a shortcut, with no console
        sys.stdout = sys.stderr = (home / _LOG_FILE).open("a", encoding="utf-8", buffering=1)
    lock = FileLock(home / _LOCK_FILE, timeout=0)
    for _ in range(10 * _LONGEST_START_S):  # another start may be in the middle of starting, or of ending
        with suppress(Timeout), lock:
            return _serve(home, args)
        with suppress(OSError):
            url = (home / _ADDRESS_FILE).read_text()
            print(f"sar-detect is already running, at {url}")
            if not args.no_browser:
                webbrowser.open(url)
            return 0
        time.sleep(0.1)
    raise SarError(f"another sar-detect app is using {home}, but does not answer; end it, and start again")


def _serve(home: Path, args: argparse.Namespace) -> int:
    address = home / _ADDRESS_FILE
    address.unlink(missing_ok=True)  # a kill leaves it
    gc.set_threshold(200_000)  # by default, collecting takes a third of the time to read a large mission
    from sar_detect.files import write_atomically
    from sar_detect.review.serving import LOOPBACK, Server, usual_port
    from sar_detect.review.start.app import create_start_app
    from sar_detect.review.start.library import Library

    is_over = threading.Event()
    with closing(Library(home, sar_detect)) as library:
        app = create_start_app(library, is_over.set)
        with closing(Server(app, LOOPBACK, args.port, usual_port(home))) as server:
            write_atomically(address, server.url.encode())
            print(
                f"sar-detect is at {server.url}\nSearches are kept in {home}. Stop with Ctrl+C.", flush=True
            )
            show_until(is_over, server.url, args)
            address.unlink(missing_ok=True)
    return 0
