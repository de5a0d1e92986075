"""Stand-ins for the other ends of the links, on loopback. Each does what its maker's source does."""

import socket
import socketserver
import threading
import time
from contextlib import contextmanager, suppress
from xml.etree import ElementTree

from pymavlink.dialects.v20 import ardupilotmega as mavlink


class Atak(socketserver.StreamRequestHandler):
    """commoncommo's tcpsocketmanagement.cpp: all that a connection brought is one event, once it closes."""

    def handle(self):
        with suppress(ElementTree.ParseError):
            self.server.events.append(ElementTree.fromstring(self.rfile.read()))


class TakServer(socketserver.BaseRequestHandler):
    """StreamingCotProtocol.java: events are cut from the stream as they come. It also talks back."""

    def handle(self):
        self.server.connections += 1
        self.request.sendall(b'<event type="t-x-takp-v"></event>')
        text = b""
        with suppress(OSError):
            while data := self.request.recv(4096):
                *whole, text = (text + data).split(b"</event>")
                for part in whole:
                    self.server.events.append(
                        ElementTree.fromstring(part[part.index(b"<event") :] + b"</event>")
                    )


class _Server(socketserver.ThreadingTCPServer):
    allow_reuse_address = daemon_threads = True


@contextmanager
def serving(handler, port=0):
    with _Server(("127.0.0.1", port), handler) as server:
        server.events, server.connections, server.port = [], 0, server.server_address[1]
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()


class ArduPilot:
    """It reports only what it is asked for, and gives each camera's field of view in turn, with no name."""

    def __init__(self, port, system=7, fovs_deg=(60,), lost_requests=0):
        self.requests, self.fovs_deg = [], fovs_deg
        self._address, self._lost = ("127.0.0.1", port), lost_requests
        self._mav, self._asked = mavlink.MAVLink(None, system, 1), set()
        self._stop, self._thread = threading.Event(), threading.Thread(target=self._fly, daemon=True)

    def __enter__(self):
        self._thread.start()
        return self

    def __exit__(self, *_):
        self._stop.set()
        self._thread.join()

    def _fly(self):
        mav = self._mav
        with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as radio:
            radio.setblocking(False)
            while not self._stop.wait(0.1):
                boot_ms = int(time.monotonic() * 1000) % 2**32
                reports = [
                    mav.heartbeat_encode(
                        mavlink.MAV_TYPE_QUADROTOR, mavlink.MAV_AUTOPILOT_ARDUPILOTMEGA, 0, 0, 4
                    ),
                    mav.global_position_int_encode(boot_ms, 460_000_000, 90_000_000, 0, 50_000, 0, 0, 0, 0),
                    mav.attitude_encode(boot_ms, 0, 0, 0, 0, 0, 0),
                    *(fov_status(fov_deg, boot_ms) for fov_deg in self.fovs_deg),
                ]
                for report in reports:
                    if report.get_msgId() in (mavlink.MAVLINK_MSG_ID_HEARTBEAT, *self._asked):
                        radio.sendto(report.pack(mav), self._address)
                        mav.seq = (mav.seq + 1) % 256
                with suppress(OSError):
                    while True:
                        for message in mav.parse_buffer(radio.recv(2048)):
                            self._obey(message)

    def _obey(self, message):
        if message.get_type() == "COMMAND_LONG":
            self.requests.append(message)
            is_ours = (message.target_system, message.target_component) == (self._mav.srcSystem, 1)
            if message.param1 == mavlink.MAVLINK_MSG_ID_CAMERA_FOV_STATUS and self._lost:
                self._lost -= 1
            elif is_ours and message.command == mavlink.MAV_CMD_SET_MESSAGE_INTERVAL:
                self._asked.add(message.param1)


def fov_status(fov_deg, boot_ms=0):
    return mavlink.MAVLink_camera_fov_status_message(boot_ms, 0, 0, 0, 0, 0, 0, [1, 0, 0, 0], fov_deg, 40)
