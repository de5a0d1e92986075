"""Opens a live source by its name: a URL, a device, a CSI camera or a GStreamer pipeline."""

from __future__ import annotations

import logging
import re
import shlex
import shutil
import sys
from contextlib import ExitStack, contextmanager
from itertools import chain
from typing import ContextManager, Iterator
from urllib.parse import parse_qsl, unquote, urlsplit

from sar_detect.errors import UsageError
from sar_detect.sources import devices, gstreamer
from sar_detect.sources.feeds import Feed, feed_of, is_video, open_container
from sar_detect.sources.frames import Decoder
from sar_detect.sources.udp import BUFFER_BYTES, Port

_SCHEMES = ("rtsp", "rtsps", "udp", "rtp", "tcp", "srt", "rtmp", "http", "https", "csi", devices.SCHEME)
_NETWORK = {
    "rtsp_flags": "prefer_tcp",
    "allowed_media_types": "video",
    "buffer_size": str(BUFFER_BYTES),
    "max_delay": "100000",
}
# Each wait for a caller ends by itself, so no time-out cuts a greeting short. Sound may come before video.
_LISTENING = {"listen": "1", "timeout": "2", "analyzeduration": "1000000"}
_LISTENING_TIMEOUTS_S = (15.0, 10.0)  # an app that has been hung up on may not call again by itself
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
            f"{redact(source)}: no such file. A live source is a URL (rtsp://, udp://, rtp://, rtmp://...), "
            "a device (device://NAME, /dev/video0), a Jetson's CSI camera (csi://0) or a GStreamer pipeline"
        )
    if _scheme(source) == devices.SCHEME:
        devices.check_device(source)
    try:
        if (_is_udp(source) and urlsplit(source).port is None) or (
            _listens(source) and urlsplit(source).port == 0
        ):
            raise ValueError
        pipeline = _own_pipeline(source)
        shlex.split(pipeline or "")
    except ValueError:
        raise UsageError(
            f"{redact(source)}: its port, camera number or quotes are missing or wrong"
        ) from None
    if pipeline and sys.platform == "win32":
        raise UsageError("GStreamer sources need Linux or macOS; give a URL, or device://NAME")
    if pipeline and not shutil.which("gst-launch-1.0"):
        raise UsageError("this source needs the program gst-launch-1.0: sudo apt install gstreamer1.0-tools")


class Source:
    """Is opened again after each loss of the signal. That raises OSError or av.FFmpegError while it lasts."""

    def __init__(self, name: str) -> None:
        self.waits_for_sender = _is_udp(name) or _listens(name)
        self._name = name
        self._port = Port(name) if _is_udp(name) else None
        self._may_use_hardware = (_is_udp(name) or _scheme(name) == "rtsp") and gstreamer.has_jetson_decoder()
        self._decoder_pipeline: str | None = None  # for as long as it gives pictures

    def close(self) -> None:
        if self._port:
            self._port.close()

    @contextmanager
    def open(self) -> Iterator[Feed]:
        own = _own_pipeline(self._name)
        if not (own or self._decoder_pipeline):
            with self._open_plainly() as feed:
                codec = feed.stream.codec_context
                # The hardware's pipeline would lose the KLV, and the time stamps that tie it to the frames.
                if not self._may_use_hardware or feed.has_klv or codec.name not in gstreamer.HARDWARE_CODECS:
                    yield feed
                    return
                self._decoder_pipeline = gstreamer.decoder_pipeline(
                    self._name, self._port.form if self._port else None, codec.name, _reorders(feed)
                )
            self.close()
        with ExitStack() as stack:
            try:
                # A user's pipeline may read a file, which must not play at full speed.
                opening = gstreamer.open_pipeline(
                    own or str(self._decoder_pipeline), _is_pipeline(self._name)
                )
                feed = stack.enter_context(opening)
            except gstreamer.PipelineError as error:
                cause, self._decoder_pipeline = _hide(error.cause, self._name), None
                if not own and error.is_own_fault:
                    logging.getLogger(__name__).warning(
                        "the hardware decoder failed (%s); decoding on the CPU", cause
                    )
                    self._may_use_hardware = False
                raise OSError(f"the pipeline failed: {cause}") from None
            yield feed

    def _open_plainly(self) -> ContextManager[Feed]:
        address, _, query = self._name.partition("?")
        if self._port:
            return self._port.open()
        if _scheme(self._name) == devices.SCHEME:
            return feed_of(devices.open_device(self._name))
        if _is_device(self._name):
            return feed_of(open_container(address, "v4l2", dict(parse_qsl(query))))
        if _listens(self._name):
            try:
                return feed_of(open_container(address, "live_flv", _LISTENING, _LISTENING_TIMEOUTS_S))
            except TimeoutError:
                raise OSError("waiting for the app to send") from None
        return feed_of(open_container(self._name, None, _NETWORK))


def _reorders(feed: Feed) -> bool:
    """Whether it has B-frames, which only a decoder that has seen its parameters can tell."""
    decoder = Decoder(feed.stream, frame_threads=False)
    frames = chain.from_iterable(map(decoder.decode, filter(is_video, feed.packets)))
    if next(frames, None) is None:
        raise OSError("the source ended")
    return bool(feed.stream.codec_context.has_b_frames)


def _own_pipeline(source: str) -> str | None:
    if _is_pipeline(source):
        return re.sub(r"!\s*appsink\b[^!]*$", "", source)  # so that pipelines written for OpenCV work
    return gstreamer.camera_pipeline(source) if _scheme(source) == "csi" else None


def _hide(text: str, source: str) -> str:
    found = [secret for pattern in _SECRETS for secret in pattern.findall(source)]
    for secret in sorted({*found, *map(unquote, found)}, key=len, reverse=True):
        text = re.sub(rf"(?<![A-Za-z0-9]){re.escape(secret)}(?![A-Za-z0-9])", "***", text)
    return text


def _scheme(source: str) -> str:
    return source.partition("://")[0] if "://" in source else ""


def _is_udp(source: str) -> bool:
    return _scheme(source) in ("udp", "rtp")


def _listens(source: str) -> bool:
    return _scheme(source) == "rtmp" and bool(re.search(r"[?&]listen(=1|=true)?(&|$)", source))


def _is_device(source: str) -> bool:
    return source.startswith("/dev/")


def _is_pipeline(source: str) -> bool:
    return re.match(r"\s*\w+(\s.*)?!|\s*\w+src(\s|$)", source, re.DOTALL) is not None
