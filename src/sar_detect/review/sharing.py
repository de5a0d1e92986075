"""Opens one review to other devices on the local network, for those who have its secret."""

from __future__ import annotations

import ipaddress
import secrets
import socket
import threading
from typing import Any, Iterable, Sequence

from sar_detect.errors import UsageError
from sar_detect.review.guard import SECRET
from sar_detect.review.serving import Server


class Sharing:
    """Guests get servers of their own, which hold nothing but `app`. Each start has a new secret."""

    def __init__(self, app: Any, port: int) -> None:
        self._app, self._port, self._secret = app, port, ""
        self._servers: list[Server] = []
        self._turn = threading.Lock()
        self.addresses: Sequence[str] = ()  # to use, in place of all that the computer has

    @property
    def links(self) -> list[str]:
        """One for each network that this computer is on."""
        return [f"{server.url}?key={self._secret}" for server in self._servers]

    def start(self) -> None:
        with self._turn:
            if self._servers:
                return
            addresses = self.addresses or local_addresses()
            if not addresses:
                raise UsageError(
                    "This computer is on no local network. Join a Wi-Fi network or a phone's hotspot, or "
                    "turn on its own hotspot. It needs no internet."
                )
            if strangers := [address for address in addresses if not _is_local(address)]:
                raise UsageError(f"{strangers[0]} is not an IPv4 address of a local network")
            self._secret = secrets.token_urlsafe(16)
            for address in addresses:
                try:
                    self._servers.append(Server(self._serve_guest, address, usual=self._port))
                except UsageError:  # an adapter can be listed before its address can be used
                    if address == addresses[-1] and not self._servers:
                        raise

    def stop(self) -> None:
        with self._turn:
            while self._servers:
                self._servers.pop().close()

    def _serve_guest(self, environ: dict[str, Any], start_response: Any) -> Iterable[bytes]:
        return self._app({**environ, SECRET: self._secret}, start_response)


def local_addresses() -> list[str]:
    """This computer's, the likeliest first. Containers and virtual machines mostly have those in 172."""
    import psutil

    is_up = {name for name, state in psutil.net_if_stats().items() if state.isup}
    every = (each for name, own in psutil.net_if_addrs().items() if name in is_up for each in own)
    addresses = {each.address for each in every if each.family == socket.AF_INET}
    usable = (address for address in addresses if _is_local(address) and not address.startswith("127."))
    return sorted(usable, key=lambda at: (at.startswith("169."), not at.startswith("192."), at))


def _is_local(text: str) -> bool:
    try:
        address = ipaddress.IPv4Address(text)
    except ValueError:
        return False
    return not (address.is_global or address.is_unspecified or address.is_multicast)
