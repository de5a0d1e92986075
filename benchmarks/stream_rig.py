"""A stand-in aircraft on loopback, for the stream benchmarks and tests: a real RTSP server, and real MAVLink.

The clip is copied to the server packet by packet, never encoded again, and the positions keep step with it.
"""

from __future__ import annotations

import argparse
import hashlib
import itertools
import json
import math
import socket
import subprocess
import sys
import threading
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

import av
import numpy as np
from platformdirs import user_cache_path
from pymavlink.dialects.v20 import ardupilotmega as mavlink

from sar_detect.boxes import centres
from sar_detect.evaluation.labels import read_labels
from sar_detect.geo.plane import Plane
from sar_detect.sources.photos import read_photo
from sar_detect.synthetic.panning import pan, write_video

PASSWORD = "s3cret-word"
START = Plane(46.8, 9.5)
SPEED_M_S, METRES_A_PIXEL, FOV_DEG = 5.0, 0.02, 60.0
SYSTEM = 7
MARGIN_PX = 20
STALL_S = 0.25


def free_port(kind: int = socket.SOCK_STREAM) -> int:
    with socket.socket(socket.AF_INET, kind) as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def start_stream(*arguments: object, prelude: str = "", **options: Any) -> subprocess.Popen:
    """`prelude` is Python to run first, such as plants a fault."""
    program = f"{prelude}\nimport sys; from sar_detect.cli.main import sar_detect; sys.exit(sar_detect())"
    return subprocess.Popen([sys.executable, "-c", program, "stream", *map(str, arguments)], **options)


def add_flight_arguments(parser: argparse.ArgumentParser, size: str, fps: int = 30) -> None:
    parser.allow_abbrev = False  # what is not known here goes to `sar-detect stream`
    parser.add_argument("labels", nargs="+", type=Path, help="labelled photos to fly over")
    parser.add_argument("--empty", action="store_true", help="cut out the stretches that may show somebody")
    parser.add_argument("--people", type=int, default=0, help="paste on people until so many are in view")
    parser.add_argument("--size", default=size, help="of the frames (default: %(default)s)")
    parser.add_argument("--fps", type=int, default=fps, help="of the video (default: %(default)s)")


def flight_over(args: argparse.Namespace, seconds: float = math.inf) -> tuple[Path, np.ndarray]:
    """A clip that pans along the photos, cut into columns and laid end to end, at their own resolution.

    Also gives the people's boxes, in pixels of its first frame. The clip is cached, being slow to encode.
    """
    width, height = map(int, args.size.split("x"))
    columns, people, length, cut_outs = [], [], 0, []
    for photo in (photo for file in args.labels for photo in read_labels(file)):
        rgb = read_photo(photo.path)
        cut_outs += [_cut_out(rgb, box) for box in photo.xyxy] if args.people else []
        for left in np.linspace(0, rgb.shape[1] - width, rgb.shape[1] // width, dtype=int):
            column, xyxy = rgb[:, left : left + width], photo.xyxy
            if args.empty:
                is_empty = np.ones(len(rgb), bool)
                for x1, y1, x2, y2 in np.concatenate([xyxy, photo.ignore_xyxy]).astype(int):
                    if x2 > left and x1 < left + width:
                        is_empty[max(y1 - MARGIN_PX, 0) : y2 + MARGIN_PX] = False
                column, xyxy = column[is_empty], xyxy[:0]
            columns.insert(0, column)
            length += len(column)
            boxes = xyxy + np.tile([-left, height - length], 2)
            people.append(boxes[abs(centres(boxes)[:, 0] - width / 2) < width / 2])
    px_a_second = SPEED_M_S / METRES_A_PIXEL
    ground = np.concatenate(columns)[-int(min(length, height + seconds * px_a_second)) :]
    if args.people:
        pasted = _paste(ground, cut_outs, round(args.people * len(ground) / height))
        people = [pasted + np.tile([0, height - len(ground)], 2)]
    name = f"{args.size}-{args.fps}-{hashlib.sha256(ground).hexdigest()[:12]}.mp4"
    clip = user_cache_path("sar-detect", ensure_exists=True) / f"flight-{name}"
    if not clip.exists():
        write_video(clip.with_name(name), pan(ground, height, px_a_second / args.fps), args.fps)
        clip.with_name(name).rename(clip)
    return clip, np.concatenate(people)


def _cut_out(rgb: np.ndarray, box: np.ndarray) -> np.ndarray:
    x1, y1, x2, y2 = np.maximum(box + np.repeat([-MARGIN_PX, MARGIN_PX], 2), 0).astype(int)
    return rgb[y1:y2, x1:x2].copy()


def _paste(ground: np.ndarray, cut_outs: list[np.ndarray], count: int) -> np.ndarray:
    """Spread evenly, each blended in over its margin. Gives their boxes."""
    boxes = []
    for number, cut_out in zip(range(count), itertools.cycle(cut_outs)):
        height, width = cut_out.shape[:2]
        x, y = int(number * 0.382 % 1 * (ground.shape[1] - width)), number * (len(ground) - height) // count
        ramps = (np.minimum(np.arange(side), np.arange(side)[::-1]) / MARGIN_PX for side in (height, width))
        share = np.minimum.outer(*ramps).clip(0, 1)[..., None]
        place = ground[y : y + height, x : x + width]
        place[:] = share * cut_out + (1 - share) * place
        boxes.append([x + MARGIN_PX, y + MARGIN_PX, x + width - MARGIN_PX, y + height - MARGIN_PX])
    return np.array(boxes)


class RtspServer:
    """mediamtx, asking for a password."""

    def __init__(self, folder: Path) -> None:
        self._port = free_port()
        self.url = f"rtsp://pilot:{PASSWORD}@127.0.0.1:{self._port}/camera"
        user = {"user": "pilot", "pass": PASSWORD, "permissions": [{"action": "publish"}, {"action": "read"}]}
        config = {
            "rtspAddress": f"127.0.0.1:{self._port}",
            "rtspTransports": ["tcp"],
            **dict.fromkeys(("rtmp", "hls", "webrtc", "srt"), False),
            "authInternalUsers": [user],
            "paths": {"camera": {}},
        }
        self._config = folder / "mediamtx.yml"
        self._config.write_text(json.dumps(config))

    def __enter__(self) -> RtspServer:
        self.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.kill()

    def start(self) -> None:
        self._process = subprocess.Popen(["mediamtx", self._config], stdout=subprocess.DEVNULL)

    def kill(self) -> None:
        self._process.kill()
        self._process.wait()


class Aircraft:
    """Flies north with its camera straight down, and plays the ground station too."""

    def __init__(self, clip: Path, url: str, form: str = "rtsp", loops: bool = True) -> None:
        self.link = f"udpin:127.0.0.1:{free_port(socket.SOCK_DGRAM)}"
        self.heard: list[Any] = []
        self.signal_returns_unix_s: list[float] = []
        self.stalls_unix_s: list[tuple[float, float]] = []  # in which a busy machine kept it from sending
        self.landed = threading.Event()
        self._clip, self._url, self._form, self._loops = clip, url, form, loops
        self._thread = threading.Thread(target=self._fly, daemon=True)

    def __enter__(self) -> Aircraft:
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.landed.set()
        self._thread.join()

    @property
    def options(self) -> list[object]:
        return ["--telemetry", self.link, "--alert-mavlink", self.link, "--fov", FOV_DEG]

    @property
    def texts(self) -> list[str]:
        return [message.text for message in self.heard if message.get_type() == "STATUSTEXT"]

    def _fly(self) -> None:
        with av.open(str(self._clip)) as clip, socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as radio:
            radio.setblocking(False)
            source = clip.streams.video[0]
            packets = [(bytes(packet), packet.is_keyframe) for packet in clip.demux(source) if packet.size]
            fps, start_s, output = round(source.average_rate), time.monotonic(), None
            height_m = source.width * METRES_A_PIXEL / 2 / math.tan(math.radians(FOV_DEG / 2))
            for number, (data, is_key) in enumerate(itertools.cycle(packets) if self._loops else packets):
                if self.landed.wait(start_s + number / fps - time.monotonic()):
                    break
                if (late_s := time.monotonic() - start_s - number / fps) > STALL_S:
                    self.stalls_unix_s.append((time.time() - late_s, time.time()))
                if number % max(fps // 10, 1) == 0:
                    self._report(radio, SPEED_M_S * number / fps, height_m, with_heartbeats=number % fps == 0)
                try:
                    if output is None and is_key:
                        output = self._connect(source)
                    if output is not None:
                        packet = av.Packet(data)
                        packet.stream, packet.time_base = output.streams[0], 1 / source.average_rate
                        packet.pts = packet.dts = number
                        output.mux(packet)
                except av.FFmpegError:
                    output = _close(output)
            _close(output)
        self.landed.set()

    def _connect(self, source: Any) -> Any:
        options = {"rtsp_transport": "tcp"} if self._form == "rtsp" else {}
        output = av.open(self._url, "w", self._form, container_options=options)
        if hasattr(output, "add_stream_from_template"):
            output.add_stream_from_template(source)
        else:
            output.add_stream(template=source)
        output.start_encoding()
        self.signal_returns_unix_s.append(time.time())
        return output

    def _report(self, radio: socket.socket, north_m: float, height_m: float, with_heartbeats: bool) -> None:
        autopilot, station = mavlink.MAVLink(None, SYSTEM, 1), mavlink.MAVLink(None, 255, 190)
        lon, lat = (START.to_lonlat(np.array([[0, north_m]]))[0] * 1e7).round().astype(int).tolist()
        down = [math.sqrt(0.5), 0, -math.sqrt(0.5), 0]
        messages = [
            autopilot.global_position_int_encode(0, lat, lon, 0, round(height_m * 1000), 0, 0, 0, 0),
            autopilot.attitude_encode(0, 0.02, -0.1, 0, 0, 0, 0),
            autopilot.gimbal_device_attitude_status_encode(
                0, 0, 0, mavlink.GIMBAL_DEVICE_FLAGS_YAW_IN_VEHICLE_FRAME, down, 0, 0, 0, 0
            ),
        ]
        data = b"".join(message.pack(autopilot) for message in messages)
        if with_heartbeats:
            data += autopilot.heartbeat_encode(2, mavlink.MAV_AUTOPILOT_ARDUPILOTMEGA, 0, 0, 4).pack(
                autopilot
            )
            data += station.heartbeat_encode(
                mavlink.MAV_TYPE_GCS, mavlink.MAV_AUTOPILOT_INVALID, 0, 0, 4
            ).pack(station)
        radio.sendto(data, ("127.0.0.1", int(self.link.rpartition(":")[2])))
        with suppress(OSError):
            while True:
                self.heard += station.parse_buffer(radio.recv(2048))


def _close(output: Any) -> None:
    if output is not None:
        with suppress(av.FFmpegError):
            output.close()
