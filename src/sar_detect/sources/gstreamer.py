"""Video from a GStreamer pipeline, and the pipelines for a Jetson's camera and decoder.

GStreamer runs as its own program, so it does not matter how Python or OpenCV was built, and a camera driver
that crashes or hangs is only a lost signal.
"""

from __future__ import annotations

import atexit
import os
import re
import shlex
import shutil
import signal
import socket
import struct
import subprocess
import threading
from collections import deque
from contextlib import contextmanager, suppress
from functools import lru_cache
from typing import Iterator
from urllib.parse import parse_qsl, urlsplit

import av

from sar_detect.sources.feeds import Feed, feed_of, open_container
from sar_detect.sources.rtp import CLOCK_HZ
from sar_detect.sources.udp import BUFFER_BYTES, Form

HARDWARE_CODECS = {"h264": "h264", "hevc": "h265"}  # by FFmpeg's name, GStreamer's
_TIMEOUTS_S = (15.0, 3.0)  # a CSI camera is slow to start
_ENDING_S = 10.0
_DECODER, _DOWNLOAD = "nvv4l2decoder", "nvvidconv ! video/x-raw,format=I420"
_AT_ONCE = "disable-dpb=true"  # or the decoder holds pictures back, in case they have to be reordered
# GStreamer pads rows of other widths, which FFmpeg does not expect. The muxer ends the pipeline when the size
# changes, and the next attempt takes the new one.
_HAND_OVER = (
    "videoconvert ! videoscale ! video/x-raw,format=I420,width=[8,16384,8],height=[2,16384,2]"
    " ! matroskamux streamable=true"
)


class PipelineError(OSError):
    """It gave no picture. The text may hold a password."""

    @property
    def is_own_fault(self) -> bool:
        return bool(re.search("erroneous pipeline|missing a plug-in|Internal data stream error", str(self)))

    @property
    def cause(self) -> str:
        return str(self).split(": ", 2)[-1].strip()


def camera_pipeline(source: str) -> str:
    url = urlsplit(source)
    mode = {"width": "1920", "height": "1080", "fps": "30", **dict(parse_qsl(url.query))}
    return (
        f"nvarguscamerasrc sensor-id={int(url.netloc or 0)} ! video/x-raw(memory:NVMM),format=NV12,"
        f"width={int(mode['width'])},height={int(mode['height'])},framerate={int(mode['fps'])}/1"
        f" ! {_DOWNLOAD}"
    )


def decoder_pipeline(source: str, form: Form | None, codec: str, reorders: bool) -> str:
    """`form` is that of UDP, or None for RTSP. `decodebin` would give no way to set the decoder."""
    url, name = urlsplit(source), HARDWARE_CODECS[codec]
    head = f"udpsrc address={url.hostname or '0.0.0.0'} port={url.port} buffer-size={BUFFER_BYTES}"
    if form is None:
        head = f"rtspsrc location={shlex.quote(source)} latency=100 ! rtp{name}depay"
    elif form.sender:
        carried = "mp2t" if form.name == "mpegts" else name
        head += f" caps=application/x-rtp,media=video,encoding-name={carried.upper()},clock-rate={CLOCK_HZ}"
        head += f" ! rtpjitterbuffer latency=50 ! rtp{carried}depay"
    if form and form.name == "mpegts":
        head += " ! video/mpegts,systemstream=true ! tsdemux"
    return f"{head} ! {name}parse ! {_DECODER} {'' if reorders else _AT_ONCE} ! {_DOWNLOAD}"


@lru_cache(maxsize=None)
def has_jetson_decoder() -> bool:
    inspect = shutil.which("gst-inspect-1.0")
    return inspect is not None and all(
        subprocess.run([inspect, "--exists", element], capture_output=True).returncode == 0
        for element in ("nvv4l2decoder", "nvvidconv")
    )


@contextmanager
def open_pipeline(pipeline: str, keeps_time: bool) -> Iterator[Feed]:
    # Not standard output, to which NVIDIA's elements print. A socket, since its reads can time out.
    ours, theirs = socket.socketpair()
    ours.setsockopt(socket.SOL_SOCKET, socket.SO_RCVTIMEO, struct.pack("ll", 0, 100_000))
    tail = f"{_HAND_OVER} ! fdsink fd={theirs.fileno()} sync={keeps_time}"
    with ours:
        with theirs:
            process = subprocess.Popen(
                ["gst-launch-1.0", "-q", *shlex.split(f"{pipeline} ! {tail}")],
                env={**os.environ, "LANGUAGE": "C"},  # its errors are read
                stdout=subprocess.DEVNULL,
                stderr=subprocess.PIPE,
                pass_fds=[theirs.fileno()],
                text=True,
                errors="replace",
                restore_signals=False,  # if we die, it gets an error and ends in good order, not a SIGPIPE
                start_new_session=True,  # Ctrl-C would be its first SIGINT, and a second is fatal
            )
        ending = threading.Lock()

        def end() -> None:
            """Argus's daemon may never again open a camera whose client was killed in mid-capture."""
            with ending:
                process.send_signal(signal.SIGINT)
                with suppress(OSError):
                    ours.shutdown(socket.SHUT_RDWR)  # or it would wait for ever to hand over its last frame
                with suppress(subprocess.TimeoutExpired):
                    process.wait(_ENDING_S)
                process.kill()

        atexit.register(end)  # or a pipeline that is waiting for a signal would outlive us
        errors: deque[str] = deque(maxlen=1)
        lines = (line for line in process.stderr or () if re.match("ERROR: from|WARNING: erroneous", line))
        listener = threading.Thread(target=errors.extend, args=(lines,), daemon=True)
        listener.start()
        try:
            try:
                container = open_container(f"pipe:{ours.fileno()}", "matroska", {}, _TIMEOUTS_S)
            except av.FFmpegError:
                listener.join(1)
                raise PipelineError(errors[0] if errors else "it gave no picture") from None
            with feed_of(container) as feed:
                yield feed
        finally:
            end()
            atexit.unregister(end)
            listener.join()
            process.communicate()
