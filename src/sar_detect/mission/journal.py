"""Files of JSON lines that only grow. A kill, a power cut or a full disk can tear only the last line."""

from __future__ import annotations

import codecs
import os
from pathlib import Path
from typing import Any, Iterator, TypeVar

import msgspec

from sar_detect.errors import SarError

FORMAT_VERSION = 1


class Line(msgspec.Struct, omit_defaults=True, kw_only=True):
    """The base of whatever a results folder stores. Unknown keys are ignored."""

    format_version: int = FORMAT_VERSION


LineType = TypeVar("LineType", bound=Line)


def decode_line(text: bytes, kind: type[LineType], where: str) -> LineType:
    try:
        line = msgspec.json.decode(text.lstrip(codecs.BOM_UTF8), type=kind)
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise SarError(f"{where} is damaged, or is not UTF-8 JSON ({error}); mend it") from None
    if line.format_version > FORMAT_VERSION:
        raise SarError(f"{where} has format version {line.format_version}; install a newer sar-detect")
    return line


def encode_line(line: Line, **more: Any) -> bytes:
    return (
        msgspec.json.encode({**msgspec.to_builtins(line), **more, "format_version": FORMAT_VERSION}) + b"\n"
    )


def read_journal(path: Path, kind: type[LineType]) -> Iterator[LineType]:
    """Every whole line, also while another process appends. A file that is not there has none."""
    if not path.exists():
        return
    with path.open("rb") as file:
        for number, text in enumerate(file, 1):
            if _is_torn(text):
                return  # its rest may arrive, and would be read as a line of its own
            if text.strip():
                yield decode_line(text, kind, f"line {number} of {path}")


def append_to_journal(path: Path, line: Line, durable: bool = True, **more: Any) -> None:
    """A durable line, and all before it, are on the disk when this returns. Use one writer at a time."""
    with path.open("a+b", buffering=0) as file:
        whole_size = file.seek(0, os.SEEK_END)
        file.seek(max(whole_size - 1, 0))
        text = encode_line(line, **more)
        if file.read(1) not in (b"", b"\n"):
            file.seek(0)
            tail = file.readall().rpartition(b"\n")[2]
            if _is_torn(tail):
                whole_size = file.truncate(whole_size - len(tail))
            else:
                text = b"\n" + text
        try:
            while text:  # a filling disk takes part of a write before it refuses the rest
                text = text[file.write(text) :]
            if durable:
                os.fsync(file.fileno())
        except OSError:
            file.truncate(whole_size)
            raise


def _is_torn(text: bytes) -> bool:
    """A last line that an editor left without its line end is whole."""
    if text.endswith(b"\n"):
        return False
    if text.lstrip(codecs.BOM_UTF8)[:1] not in (b"{", b"\0"):  # not our writing: let the decoder complain
        return False
    try:
        msgspec.json.decode(text.lstrip(codecs.BOM_UTF8), type=msgspec.Raw)
    except msgspec.DecodeError:
        return text.count(b"\r") == 0
    return False
