"""From RTP datagrams to whole coded pictures, for H.264 (RFC 6184) and H.265 (RFC 7798).

FFmpeg's receiver must be told the codec and the payload type beforehand, and bare RTP announces neither.
"""

from __future__ import annotations

import struct
from typing import Iterable, Iterator, NamedTuple

START_CODE = b"\0\0\0\1"
CLOCK_HZ = 90_000
_HEADER = struct.Struct(">BBHII")
_MOST_WAITING = 16  # datagrams that may overtake one before it counts as lost
_MOST_LATE = 256  # further behind than this, the sender has started counting anew
_MOST_PICTURE_BYTES = 2**24


class Datagram(NamedTuple):
    sender: tuple[int, int]  # its payload type and SSRC
    number: int
    stamp: int
    ends_picture: bool
    payload: bytes


class CodedPicture(NamedTuple):
    data: bytes  # in Annex B form
    stamp: int
    is_key: bool
    has_loss: bool  # in it, or since the one before


class _Syntax(NamedTuple):
    header_bytes: int
    type_shift: int
    type_mask: int
    aggregate: int
    fragment: int
    key_types: tuple[int, ...]

    def type_of(self, unit: bytes) -> int:
        return unit[0] >> self.type_shift & self.type_mask


_SYNTAXES = {
    "h264": _Syntax(1, 0, 31, 24, 28, (5, 7)),
    "hevc": _Syntax(2, 1, 63, 48, 49, (16, 17, 18, 19, 20, 21, 32)),
}


def parse(data: bytes) -> Datagram | None:
    """None if it is no RTP, or is RTCP."""
    if len(data) <= _HEADER.size or data[0] >> 6 != 2 or 64 <= data[1] & 127 < 96:
        return None
    flags, kind, number, stamp, ssrc = _HEADER.unpack_from(data)
    start = _HEADER.size + 4 * (flags & 15)
    if flags & 0x10:  # an extension
        start += 4 + 4 * int.from_bytes(data[start + 2 : start + 4], "big")
    end = max(len(data) - (data[-1] if flags & 0x20 else 0), 0)
    return Datagram((kind & 127, ssrc), number, stamp, kind > 127, data[start:end])


def whole_units(codec: str, payload: bytes) -> list[bytes]:
    """The NAL units of a payload that is no fragment."""
    syntax, units = _SYNTAXES[codec], []
    if len(payload) < syntax.header_bytes or syntax.type_of(payload) == syntax.fragment:
        return []
    if syntax.type_of(payload) != syntax.aggregate:
        return [payload]
    at = syntax.header_bytes
    while at + 2 < len(payload):
        end = at + 2 + int.from_bytes(payload[at : at + 2], "big")
        units.append(payload[at + 2 : end])
        at = end
    return [unit for unit in units if unit]


def in_order(datagrams: Iterable[Datagram]) -> Iterator[tuple[Datagram, bool]]:
    """Each once, with whether any were lost just before it."""
    waiting: dict[int, Datagram] = {}
    due = None
    for datagram in datagrams:
        due = datagram.number if due is None else due
        if not 0 < (due - datagram.number) % 2**16 <= _MOST_LATE:
            waiting[datagram.number] = datagram
        while due in waiting or len(waiting) > _MOST_WAITING:
            number = min(((each - due) % 2**16, each) for each in waiting)[1]
            yield waiting.pop(number), number != due
            due = (number + 1) % 2**16


def pictures(codec: str, datagrams: Iterable[Datagram]) -> Iterator[CodedPicture]:
    syntax = _SYNTAXES[codec]
    data, stamp, is_key, has_loss, is_in_unit = bytearray(), 0, False, False, False
    for datagram, is_after_loss in in_order(datagrams):
        if data and (datagram.stamp != stamp or len(data) > _MOST_PICTURE_BYTES):  # no end was marked
            yield CodedPicture(bytes(data), stamp, is_key, has_loss or is_after_loss)
            data, is_key, has_loss, is_in_unit = bytearray(), False, False, False
        payload, stamp, has_loss = datagram.payload, datagram.stamp, has_loss or is_after_loss
        units, size = whole_units(codec, payload), syntax.header_bytes
        if len(payload) > size and syntax.type_of(payload) == syntax.fragment:
            flags, part = payload[size], payload[size + 1 :]
            if flags & 0x80:  # the first: the unit's header is the payload's, with the unit's own type
                first = payload[0] ^ (syntax.fragment ^ flags & syntax.type_mask) << syntax.type_shift
                units, is_in_unit = [bytes([first]) + payload[1:size] + part], True
            elif is_in_unit := is_in_unit and not is_after_loss:
                data += part
        for unit in units:
            data += START_CODE + unit
            is_key = is_key or syntax.type_of(unit) in syntax.key_types
        if data and datagram.ends_picture:
            yield CodedPicture(bytes(data), stamp, is_key, has_loss)
            data, is_key, has_loss, is_in_unit = bytearray(), False, False, False
