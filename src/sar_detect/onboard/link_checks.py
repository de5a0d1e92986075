"""Checks before a flight of what can spoil a link that opens without complaint."""

from __future__ import annotations

import os
import time
from contextlib import suppress
from pathlib import Path
from typing import Iterable, Iterator

from sar_detect.checks import Check
from sar_detect.sources.mavlink import MavlinkLink

_COUNTED_S, _LEAST_RATE_HZ = 2, 2.5


def check_mavlink(links: Iterable[MavlinkLink]) -> Iterator[Check]:
    """Only what is wrong."""
    for link in links:
        port = link.channel.address[0]
        if link.channel.kind == "serial" and _has_login_prompt(port):
            cure = "sudo systemctl disable nvgetty (or that port's serial-getty@), and reboot"
            yield Check("serial port", f"a login prompt holds {port}, and takes its bytes", "problem", cure)
        if link.doubt:
            cure = "name the video's own, with --mavlink-system or --mavlink-camera"
            yield Check("telemetry", f"the link carries {link.doubt}", "problem", cure)
        rate_hz = link.telemetry.fixes.count_since(time.monotonic() - _COUNTED_S) / _COUNTED_S
        if link.requests_rates and 0 < rate_hz < _LEAST_RATE_HZ:
            detail = (
                f"positions come {rate_hz:g} times a second, so alerts will be placed badly, or not at all"
            )
            cure = "have that port send less else (on PX4, MAV_1_MODE Minimal), or raise its baud rate"
            yield Check("telemetry", detail, "warning", cure)


def _has_login_prompt(port: str) -> bool:
    """A Xavier starts one on its header's port. Only root may see its open files, but anyone its command."""
    device = Path(port).resolve()
    for path in Path("/proc").glob("[0-9]*/cmdline"):
        with suppress(OSError):
            program, *arguments = os.fsdecode(path.read_bytes()).split("\0")
            if program.endswith("getty") and device in (Path("/dev", each) for each in arguments):
                return True
    return False
