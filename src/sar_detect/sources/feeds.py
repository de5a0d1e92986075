"""What every kind of live source gives once it is open."""

from __future__ import annotations

import time
from contextlib import contextmanager
from typing import Any, Iterator, NamedTuple

import av

from sar_detect.sources.embedded import klv_streams
from sar_detect.sources.frames import video_stream

OPEN_S, READ_S = 5.0, 2.0  # the time-outs
# By default FFmpeg studies a stream for seconds before it gives the first frame.
_QUICK_START = {"analyzeduration": "100000", "fpsprobesize": "0"}
_AGAIN_S = 0.004


class Feed(NamedTuple):
    """Reading the packets raises OSError or av.FFmpegError when the signal fails."""

    stream: Any  # the video's, or anything else with its `codec_context`
    packets: Iterator[av.Packet]  # of the video, and of any KLV
    has_klv: bool = False


def is_video(packet: av.Packet) -> bool:
    return packet.stream is None or packet.stream.type == "video"


def open_container(
    file: Any, form: str | None, options: dict[str, str], timeouts_s: tuple[float, float] = (OPEN_S, READ_S)
) -> Any:
    options = {**_QUICK_START, **options}
    return av.open(file, "r", form, container_options=options, timeout=timeouts_s, metadata_errors="replace")


@contextmanager
def feed_of(container: Any) -> Iterator[Feed]:
    with container:
        stream, klv = video_stream(container), klv_streams(container)
        yield Feed(stream, _packets(container, [stream, *klv]), bool(klv))


def _packets(container: Any, streams: list[Any]) -> Iterator[av.Packet]:
    heard_s = time.monotonic()
    while time.monotonic() - heard_s < READ_S:
        try:
            for packet in container.demux(*streams):
                if packet.size:
                    heard_s = time.monotonic()
                    yield packet
            return
        except av.error.BlockingIOError:  # macOS's devices say so between any two frames
            time.sleep(_AGAIN_S)
    raise OSError("timed out")
