"""A web server on one address, in threads of its own."""

from __future__ import annotations

import logging
import socket
import threading
import zlib
from contextlib import suppress
from pathlib import Path
from typing import Any

from waitress import wasyncore
from waitress.server import create_server

from sar_detect.errors import UsageError
from sar_detect.store.identity import printable

LOOPBACK = "127.0.0.1"
_USUAL_PORTS = range(20_000, 30_000)  # under those that systems hand out, and none that browsers block
_THREADS = 48  # each open page keeps one waiting for news, and another for live video


def usual_port(folder: Path) -> int:
    """The same at every start: a browser keeps unsent verdicts by address, and tries that address again."""
    return _USUAL_PORTS[zlib.crc32(printable(folder.resolve()).encode()) % len(_USUAL_PORTS)]


class Server:
    """Takes `port` or fails. Without one it takes `usual`, or any other if that is in use."""

    def __init__(self, app: Any, address: str, port: int = 0, usual: int = 0) -> None:
        if not 0 <= port <= 65535:
            raise UsageError(f"the port must be from 0 to 65535, not {port}")
        self._channels: dict[int, Any] = {}
        listener = _listen(address, port, usual)
        self.url = f"http://{address}:{listener.getsockname()[1]}/"
        self._server = create_server(
            app, self._channels, sockets=[listener], threads=_THREADS, max_request_body_size=1 << 24
        )
        logging.getLogger("waitress.queue").setLevel(logging.ERROR)  # a page of crops always queues
        self._thread = threading.Thread(target=self._server.run, daemon=True)
        self._thread.start()

    def close(self) -> None:
        """Requests in hand are finished first."""
        self._server.task_dispatcher.shutdown()
        trigger = self._server.trigger
        with trigger.lock:  # or a request could wake the loop first, which would close the trigger under us
            trigger.thunks.append(lambda: wasyncore.close_all(self._channels))
            trigger.pull_trigger()
        self._thread.join()


def _listen(address: str, port: int, usual: int) -> socket.socket:
    """Waitress's own socket would, on Windows, share its port with a review that is already open."""
    if not port:
        with suppress(OSError):
            return socket.create_server((address, usual))
    try:
        return socket.create_server((address, port))
    except OSError as error:
        what, cure = (f"port {port}", "; leave --port out") if port else (address, "")
        raise UsageError(f"cannot use {what} ({error.strerror}){cure}") from None
