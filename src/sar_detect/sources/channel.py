"""A UDP, TCP or serial link that keeps itself open.

pymavlink's own connections will not do: they print to standard output, and hide a failed write.
"""

from __future__ import annotations

import math
import os
import re
import socket
import time
from contextlib import suppress
from typing import Callable

import serial

from sar_detect.errors import UsageError
from sar_detect.sources.background import Background
from sar_detect.sources.frames import explain

_RETRY_S = 0.5
_TIMEOUT_S = 1.0
_SILENT_PEER_S = 10
_NETWORK = re.compile(r"(udp|udpin|udpout|tcp):(?://)?([\w.-]*):(\d{1,5})/?")
_SERIAL = re.compile(r"(?:serial:(?://)?)?(/dev/.+?|COM\d+)(?:[,:](\d+))?")


def is_channel(name: str) -> bool:
    return bool(re.match(r"(udp|udpin|udpout|tcp|serial):", name) or _SERIAL.fullmatch(name))


class Channel(Background):
    """`name` is udpin:HOST:PORT, udpout:HOST:PORT, tcp:HOST:PORT or DEVICE,BAUD. Plain udp means `udp`.

    `on_data` is called on the channel's own thread.
    """

    def __init__(self, name: str, udp: str, on_data: Callable[[bytes], None] = lambda _: None) -> None:
        super().__init__("link", patience_s=0.3)
        network, device = _NETWORK.fullmatch(name), _SERIAL.fullmatch(name)
        if network and 0 < int(network[3]) < 2**16 and (network[2] or network[1] in ("udp", "udpin")):
            self.kind = udp if network[1] == "udp" else network[1]
            self.address = (network[2] or "0.0.0.0", int(network[3]))
        elif device:
            self.kind, self.address = "serial", (device[1], int(device[2] or 57600))
        else:
            raise UsageError(
                f"{name.rpartition('@')[2]} is no link: give udpin:HOST:PORT (listen), "
                "udpout:HOST:PORT (send), tcp:HOST:PORT, or a serial port such as /dev/ttyTHS1,57600"
            )
        self.name = name
        self.openings = 0
        self.failure: str | None = "not open yet"
        self._on_data = on_data
        self._write: Callable[[bytes], object] | None = None

    def has_name(self, name: str) -> bool:
        """However it is spelt. A port that is opened twice gives each reader half of the bytes."""
        other = Channel(name, udp="udpin")
        if self.kind == "serial":
            return os.path.realpath(other.address[0]) == os.path.realpath(self.address[0])
        return (other.kind, other.address) == (self.kind, self.address)

    def send(self, data: bytes) -> None:
        """Raises OSError if the link is known to be down."""
        write = self._write
        if write is None:
            raise OSError(self.failure)
        try:
            write(data)
        except OSError as error:
            self._write, self.failure = None, explain(error)  # part may have gone, so start afresh
            raise

    def _work(self) -> None:
        while not self._stop.is_set():
            try:
                if self.kind == "serial":
                    self._serve_serial()
                elif self.kind == "tcp":
                    self._serve_tcp()
                else:
                    self._serve_udp()
            except Exception as error:  # an unplugged adapter raises more than OSError
                self._write, self.failure = None, explain(error)
            self._stop.wait(_RETRY_S)

    def _serve(self, read: Callable[[], bytes], write: Callable[[bytes], object]) -> None:
        self._write, self.failure = write, None
        self.openings += 1
        while self._write is not None and not self._stop.is_set():
            with suppress(socket.timeout):
                self._on_data(read())

    def _serve_serial(self) -> None:
        with serial.Serial(*self.address, timeout=0.2, write_timeout=_TIMEOUT_S, exclusive=True) as port:
            self._serve(lambda: port.read(port.in_waiting or 1), port.write)

    def _serve_tcp(self) -> None:
        with socket.create_connection(self.address, _TIMEOUT_S * 5) as port:
            port.settimeout(_TIMEOUT_S)
            # Without it, a vanished peer goes unnoticed for a quarter of an hour.
            if hasattr(socket, "TCP_USER_TIMEOUT"):
                port.setsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, 1000 * _SILENT_PEER_S)

            def read() -> bytes:
                if data := port.recv(2**16):
                    return data
                raise OSError("closed by the other end")

            self._serve(read, port.sendall)

    def _serve_udp(self) -> None:
        with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as port:
            port.settimeout(0.2)
            if self.kind == "udpout":
                port.setsockopt(socket.SOL_SOCKET, socket.SO_BROADCAST, 1)
                port.connect(self.address)  # so that a refusal comes back as an error
                return self._serve(lambda: port.recv(2**16), port.send)
            port.bind(self.address)
            heard_s: dict[tuple[str, int], float] = {}

            def read() -> bytes:
                nonlocal heard_s
                data, peer = port.recvfrom(2**16)
                now_s = time.monotonic()
                is_new = not heard_s
                heard_s = {**{p: s for p, s in heard_s.items() if now_s - s < _SILENT_PEER_S}, peer: now_s}
                self.openings += is_new  # until now there was nobody to write to
                return data

            self._serve(read, lambda data: [port.sendto(data, peer) for peer in heard_s])


class Courier(Channel):
    """TCP with a connection for each message, to a peer that reads one only when it closes."""

    def __init__(self, name: str) -> None:
        super().__init__(name, "udpout")
        self._failed_s = -math.inf

    def send(self, data: bytes) -> None:
        if time.monotonic() - self._failed_s < _RETRY_S:
            raise OSError(self.failure)
        try:
            with socket.create_connection(self.address, _TIMEOUT_S * 5) as port:
                port.sendall(data)
                port.shutdown(socket.SHUT_WR)
                # Closing with a server's greeting unread would reset the connection, and might lose the data.
                deadline_s = time.monotonic() + _TIMEOUT_S
                port.settimeout(_TIMEOUT_S)
                with suppress(socket.timeout):
                    while port.recv(2**16) and time.monotonic() < deadline_s:
                        pass
        except OSError as error:
            self._failed_s, self.failure = time.monotonic(), explain(error)
            raise
        self.openings += self._failed_s > -math.inf  # messages may have gone astray before the failure showed
        self._failed_s, self.failure = -math.inf, None

    def _work(self) -> None:
        """There is nothing to keep open."""
