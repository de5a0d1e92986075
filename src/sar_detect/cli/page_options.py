"""What `app` and `review` have in common: a page to open, and a server to keep up until it is stopped."""

from __future__ import annotations

import argparse
import threading
import webbrowser
from contextlib import suppress


def add_page_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--port", type=int, default=0, help="the port on 127.0.0.1 (default: the same at each start)")
    add("--no-browser", action="store_true", help="only print the page's address")


def show_until(is_over: threading.Event, url: str, args: argparse.Namespace) -> None:
    """Or until Ctrl+C."""
    if not args.no_browser:
        threading.Thread(target=webbrowser.open, args=(url,), daemon=True).start()
    with suppress(KeyboardInterrupt):
        while not is_over.wait(0.2):  # on Windows, Ctrl+C does not end a wait
            pass
