"""Video that is sent to a UDP port, in whichever form, among whatever else arrives there.

Left to itself, FFmpeg spends seconds guessing the format of garbage, and loses the key frames that come
meanwhile. So it only receives the datagrams, and is then shown those of a stream that has been recognised.
"""

from __future__ import annotations

import re
import time
from contextlib import contextmanager, suppress
from fractions import Fraction
from types import SimpleNamespace
from typing import Any, Iterable, Iterator, NamedTuple

import av

from sar_detect.sources import rtp
from sar_detect.sources.feeds import READ_S, Feed, feed_of, is_video, open_container

BUFFER_BYTES = 2**22  # a key frame arrives in one burst
_DATAGRAMS = {"raw_packet_size": "65536", "buffer_size": str(BUFFER_BYTES), "overrun_nonfatal": "1"}
_YIELDING_S = 0.3  # a stream that gives no picture for this long gives way to another
_TS_BYTES, _TS_SYNC, _TS_TABLE = 188, b"\x47", b"\x47\x40\x00"  # that table lists the programmes
_FEWEST_SYNCS = 3  # in a row, that are no chance
_TS_IN_RTP = 33
# What comes before a key frame: an SPS with a known profile, or a VPS.
_PARAMETERS = {
    "h264": re.compile(b"\0\0\1[\x27\x47\x67][\x2c\x42\x4d\x58\x64\x6e\x7a\xf4]"),
    "hevc": re.compile(b"\0\0\1\x40\x01..\xff\xff", re.DOTALL),
}


class Form(NamedTuple):
    name: str  # FFmpeg's: mpegts, h264 or hevc
    sender: tuple[int, int] | None = None  # of RTP


class Port:
    """Stays open from one stream to the next, so that it misses no key frame between them."""

    def __init__(self, url: str) -> None:
        self.form: Form | None = None  # of the last stream
        self._url = f"udp:{url.partition(':')[2]}"
        self._container: Any = None
        self._datagrams: Iterator[av.Packet] = iter(())
        self._unread: bytes | None = None
        self._pictured_s = 0.0

    def close(self) -> None:
        container, self._container, self._datagrams = self._container, None, iter(())
        if container is not None:
            with suppress(av.FFmpegError):
                container.close()

    @contextmanager
    def open(self) -> Iterator[Feed]:
        """The next stream to begin."""
        if self._container is None:
            self._container = open_container(self._url, "data", _DATAGRAMS)
            self._datagrams = self._container.demux()
        self.form = form = self._await_stream()
        self._pictured_s = time.monotonic()
        data = self._follow(form)
        if form.sender:
            ours = (each for each in map(rtp.parse, data) if each and each.sender == form.sender)
            if form.name != "mpegts":
                stream = SimpleNamespace(codec_context=av.CodecContext.create(form.name, "r"))
                yield Feed(stream, self._noted(map(_as_packet, rtp.pictures(form.name, ours))))
                return
            data = (each.payload for each, _ in rtp.in_order(ours))
        file = _File(transport_packets(data) if form.name == "mpegts" else data)
        with feed_of(open_container(file, form.name, {}, (-1, -1))) as feed:
            yield feed._replace(packets=self._noted(feed.packets))

    def _receive(self) -> bytes | None:
        data, self._unread = self._unread, None
        if data is None:
            with suppress(av.FFmpegError, StopIteration):
                return bytes(next(self._datagrams))
            self.close()  # FFmpeg reads no more after a time-out
        return data

    def _await_stream(self) -> Form:
        end_s = time.monotonic() + READ_S
        while (data := self._receive()) is not None:
            if form := form_begun_by(data):
                self._unread = data
                return form
            if time.monotonic() > end_s:
                raise OSError("data arrives, but no video begins in it")
        raise OSError("timed out")

    def _follow(self, form: Form) -> Iterator[bytes]:
        while (data := self._receive()) is not None:
            idle_s = time.monotonic() - self._pictured_s
            if idle_s > READ_S or (idle_s > _YIELDING_S and form_begun_by(data) not in (None, form)):
                self._unread = data
                return
            yield data

    def _noted(self, packets: Iterable[av.Packet]) -> Iterator[av.Packet]:
        for packet in packets:
            self._pictured_s = time.monotonic() if is_video(packet) else self._pictured_s
            yield packet


def form_begun_by(data: bytes) -> Form | None:
    """None for garbage, and for the middle of a stream."""
    datagram = rtp.parse(data)
    if datagram and datagram.sender[0] == _TS_IN_RTP and _is_aligned(datagram.payload):
        return Form("mpegts", datagram.sender) if _has_table(datagram.payload) else None
    if (start := _first_sync(data)) is not None:
        return Form("mpegts") if _has_table(data[start:]) else None
    for codec, parameters in _PARAMETERS.items():
        units = rtp.whole_units(codec, datagram.payload) if datagram else []
        if datagram and any(parameters.match(rtp.START_CODE + unit, 1) for unit in units):
            return Form(codec, datagram.sender)
    return next((Form(codec) for codec, parameters in _PARAMETERS.items() if parameters.search(data)), None)


def transport_packets(datagrams: Iterable[bytes]) -> Iterator[bytes]:
    """Whole ones only. Some senders, FFmpeg among them, cut them across datagrams."""
    rest = b""
    for data in datagrams:
        if _is_aligned(rest + data):
            data = rest + data
        elif (start := _first_sync(data)) is not None:
            data = data[start:]
        else:
            continue
        end = len(data) - len(data) % _TS_BYTES
        rest = data[end:]
        yield data[:end]


def _is_aligned(data: bytes) -> bool:
    return not data[::_TS_BYTES].strip(_TS_SYNC)


def _first_sync(data: bytes) -> int | None:
    if data and len(data) % _TS_BYTES == 0 and _is_aligned(data):
        return 0
    end = max(min(_TS_BYTES, len(data) - (_FEWEST_SYNCS - 1) * _TS_BYTES), 0)
    starts = (match.start() for match in re.finditer(_TS_SYNC, data[:end]))
    return next((start for start in starts if _is_aligned(data[start:])), None)


def _has_table(data: bytes) -> bool:
    return any(data.startswith(_TS_TABLE, start) for start in range(0, len(data), _TS_BYTES))


def _as_packet(picture: rtp.CodedPicture) -> av.Packet:
    packet = av.Packet(picture.data)
    packet.pts, packet.time_base = picture.stamp, Fraction(1, rtp.CLOCK_HZ)
    packet.is_keyframe, packet.is_corrupt = picture.is_key, picture.has_loss
    return packet


class _File:
    def __init__(self, parts: Iterable[bytes]) -> None:
        self._parts, self._part = filter(None, parts), b""

    def read(self, size: int) -> bytes:
        part = self._part or next(self._parts, b"")
        self._part = part[size:]
        return part[:size]
