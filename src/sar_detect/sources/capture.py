"""Opens a live source by its name: a URL, a V4L2 device, a CSI camera or a GStreamer pipeline.

GStreamer runs as its own program, so it does not matter how Python or OpenCV was built, and a camera driver
that crashes or hangs is only a lost signal.
"""

from __future__ import annotations

import atexit
import io
import logging
import os
import re
import shlex
import shutil
import signal
import socket
import struct
import subprocess
import sys
import threading
from collections import deque
from contextlib import contextmanager, suppress
from functools import lru_cache
from typing import Any, ContextManager, Iterator
from urllib.parse import parse_qsl, unquote, urlsplit

import av

from sar_detect.errors import UsageError

_SCHEMES = ("rtsp", "rtsps", "udp", "rtp", "tcp", "srt", "rtmp", "http", "https", "csi")
_TIMEOUTS_S = (5.0, 2.0)  # to open, and for each read
_GSTREAMER_TIMEOUTS_S = (15.0, 3.0)  # a CSI camera is slow to start
# By default FFmpeg studies a stream for seconds before it gives the first frame.
_QUICK_START = {"analyzeduration": "100000", "fpsprobesize": "0"}
_BUFFER_BYTES = 2**22  # a key frame arrives in one burst
_NETWORK = {
    "rtsp_flags": "prefer_tcp",
    "allowed_media_types": "video",
    "buffer_size": str(_BUFFER_BYTES),
    "overrun_nonfatal": "1",
    "max_delay": "100000",
}
_JETSON_DOWNLOAD = "nvvidconv ! video/x-raw,format=I420"
# GStreamer pads rows of other widths, which FFmpeg does not expect. The muxer ends the pipeline when the size
# changes, and the next attempt takes the new one.
_HAND_OVER = (
    "videoconvert ! videoscale ! video/x-raw,format=I420,width=[8,16384,8],height=[2,16384,2]"
    " ! matroskamux streamable=true"
)
_DECODED_IN_HARDWARE = ("rtsp", "udp", "rtp")
_PIPELINE_AT_FAULT = re.compile("erroneous pipeline|missing a plug-in|Internal data stream error")
_refused_by_hardware: set[str] = set()
_SECRETS = (
    re.compile(r"(?<=://)(?:(?!\s!\s).)+(?=@)"),  # up to the last @, since passwords hold any character
    re.compile(r"""(?i)(?:pass\w*|pw\w*|token|key|secret|auth\w*|sign\w*)\s*=\s*("[^"]*"|'[^']*'|[^\s&]+)"""),
)


def redact(text: str) -> str:
    """`text` without the passwords of any URL or pipeline in it."""
    return _hide(text, text)


def check_source(source: str) -> None:
    """Refuse at once what no amount of reconnecting would open."""
    if not (_is_pipeline(source) or _is_device(source) or _scheme(source) in _SCHEMES):
        raise UsageError(
            f"{redact(source)}: no such file. A live source is a URL (rtsp://, udp://, rtp://...), "
            "a device (/dev/video0), a Jetson's CSI camera (csi://0) or a GStreamer pipeline"
        )
    try:
        if _scheme(source) in ("udp", "rtp") and urlsplit(source).port is None:
            raise ValueError
        pipeline = _pipeline_for(source)
        shlex.split(pipeline or "")
    except ValueError:
        raise UsageError(
            f"{redact(source)}: its port, camera number or quotes are missing or wrong"
        ) from None
    if pipeline and sys.platform == "win32":
        raise UsageError("GStreamer sources need Linux or macOS; give the camera's rtsp:// or udp:// address")
    if pipeline and not shutil.which("gst-launch-1.0"):
        raise UsageError("this source needs the program gst-launch-1.0: sudo apt install gstreamer1.0-tools")


def open_source(source: str) -> ContextManager[Any]:
    """A PyAV container. Opening or reading it raises OSError or av.FFmpegError when the signal fails."""
    pipeline = _pipeline_for(source)
    if pipeline:
        return _open_pipeline(pipeline, source)
    if _is_device(source):
        device, _, query = source.partition("?")
        return _open(device, "v4l2", dict(parse_qsl(query)))
    if _scheme(source) == "rtp":  # bare RTP does not describe itself; this is what ground stations assume
        url = urlsplit(source)
        host = url.hostname or "0.0.0.0"
        description = f"v=0\nc=IN IP4 {host}\nm=video {url.port} RTP/AVP 96\na=rtpmap:96 H264/90000\n"
        options = {**_NETWORK, "protocol_whitelist": "udp,rtp", "localaddr": host}
        return _open(io.BytesIO(description.encode()), "sdp", options)
    return _open(source, None, _NETWORK)


def _open(file: Any, form: str | None, options: dict[str, str], timeouts_s: Any = _TIMEOUTS_S) -> Any:
    return av.open(
        file,
        "r",
        form,
        container_options={**_QUICK_START, **options},
        timeout=timeouts_s,
        metadata_errors="replace",
    )


def _pipeline_for(source: str) -> str | None:
    if _is_pipeline(source):
        return re.sub(r"!\s*appsink\b[^!]*$", "", source)  # so that pipelines written for OpenCV work
    if _scheme(source) == "csi":
        url = urlsplit(source)
        mode = {"width": "1920", "height": "1080", "fps": "30", **dict(parse_qsl(url.query))}
        return (
            f"nvarguscamerasrc sensor-id={int(url.netloc or 0)} ! video/x-raw(memory:NVMM),format=NV12,"
            f"width={int(mode['width'])},height={int(mode['height'])},framerate={int(mode['fps'])}/1"
            f" ! {_JETSON_DOWNLOAD}"
        )
    if (
        _scheme(source) not in _DECODED_IN_HARDWARE
        or source in _refused_by_hardware
        or not _has_jetson_decoder()
    ):
        return None
    if _scheme(source) == "rtsp":
        head = f"rtspsrc location={shlex.quote(source)} latency=100 ! application/x-rtp,media=video"
    else:
        url = urlsplit(source)
        head = f"udpsrc address={url.hostname or '0.0.0.0'} port={url.port} buffer-size={_BUFFER_BYTES}"
        if url.scheme == "rtp":
            head += (
                " caps=application/x-rtp,media=video,encoding-name=H264,clock-rate=90000 ! rtpjitterbuffer"
            )
    return f"{head} ! decodebin ! {_JETSON_DOWNLOAD}"  # decodebin ranks the hardware decoder first


@lru_cache(maxsize=None)
def _has_jetson_decoder() -> bool:
    inspect = shutil.which("gst-inspect-1.0")
    return inspect is not None and all(
        subprocess.run([inspect, "--exists", element], capture_output=True).returncode == 0
        for element in ("nvv4l2decoder", "nvvidconv")
    )


@contextmanager
def _open_pipeline(pipeline: str, source: str) -> Iterator[Any]:
    # Not standard output, to which NVIDIA's elements print. A socket, since its reads can time out.
    ours, theirs = socket.socketpair()
    ours.setsockopt(socket.SOL_SOCKET, socket.SO_RCVTIMEO, struct.pack("ll", 0, 100_000))
    keeps_time = _is_pipeline(source)  # a user's may read a file, which must not play at full speed
    tail = f"{_HAND_OVER} ! fdsink fd={theirs.fileno()} sync={keeps_time}"
    command = ["gst-launch-1.0", "-q", *shlex.split(f"{pipeline} ! {tail}")]
    with ours:
        with theirs:
            process = subprocess.Popen(
                command,
                env={**os.environ, "LANGUAGE": "C"},  # its errors are read
                stdout=subprocess.DEVNULL,
                stderr=subprocess.PIPE,
                pass_fds=[theirs.fileno()],
                text=True,
                errors="replace",
            )
        atexit.register(process.kill)  # or a pipeline that is waiting for a signal would outlive us
        errors: deque[str] = deque(maxlen=1)
        lines = (line for line in process.stderr or () if re.match("ERROR: from|WARNING: erroneous", line))
        listener = threading.Thread(target=errors.extend, args=(lines,), daemon=True)
        listener.start()
        try:
            try:
                container = _open(f"pipe:{ours.fileno()}", "matroska", {}, _GSTREAMER_TIMEOUTS_S)
            except av.FFmpegError:
                listener.join(1)
                raise _failure(errors[0] if errors else "it gave no picture", source) from None
            with container:
                yield container
        finally:
            process.send_signal(signal.SIGINT)  # lets it release the camera
            with suppress(subprocess.TimeoutExpired):
                process.wait(1)
            process.kill()
            atexit.unregister(process.kill)
            listener.join()
            process.communicate()


def _failure(complaint: str, source: str) -> OSError:
    cause = _hide(complaint.split(": ", 2)[-1].strip(), source)
    if _scheme(source) in _DECODED_IN_HARDWARE and _PIPELINE_AT_FAULT.search(complaint):
        logging.getLogger(__name__).warning("the hardware decoder failed (%s); decoding on the CPU", cause)
        _refused_by_hardware.add(source)
    return OSError(f"the pipeline failed: {cause}")


def _hide(text: str, source: str) -> str:
    found = [secret for pattern in _SECRETS for secret in pattern.findall(source)]
    for secret in sorted({*found, *map(unquote, found)}, key=len, reverse=True):
        text = re.sub(rf"(?<![A-Za-z0-9]){re.escape(secret)}(?![A-Za-z0-9])", "***", text)
    return text


def _scheme(source: str) -> str:
    return source.partition("://")[0] if "://" in source else ""


def _is_device(source: str) -> bool:
    return source.startswith("/dev/")


def _is_pipeline(source: str) -> bool:
    return re.match(r"\s*\w+(\s.*)?!|\s*\w+src(\s|$)", source, re.DOTALL) is not None
