"""Cameras and HDMI capture sticks, by name, on Windows, macOS and Linux."""

from __future__ import annotations

import sys
from contextlib import suppress
from typing import Any
from urllib.parse import parse_qsl, unquote

import av

from sar_detect.errors import UsageError
from sar_detect.sources.feeds import open_container

SCHEME = "device"
_SIZES = ("1920x1080", "1280x720")
# A stick's own first mode is often 640x480, or 1080p at 5 frames a second. macOS takes only an exact rate.
_RATES = ("30", "30000/1001", "60", "60000/1001", "25", "50")
_MODES = [{"video_size": size, "framerate": rate} for size in _SIZES for rate in _RATES]
_V4L2_MODES = [{**_MODES[0], "input_format": "mjpeg"}, _MODES[0]]  # a driver takes its nearest size and rate
# FFmpeg's format, what goes before a device's name, the options that it needs, and the modes to try.
_SYSTEMS: dict[str, tuple[str, str, dict[str, str], list[dict[str, str]]]] = {
    "win32": ("dshow", "video=", {"rtbufsize": "64M"}, _MODES),  # the default is under one raw 1080p frame
    "darwin": ("avfoundation", "", {}, _MODES),
}
_LINUX = ("v4l2", "", {}, _V4L2_MODES)  # type: ignore[var-annotated]


def check_device(source: str) -> None:
    if not hasattr(av, "enumerate_input_devices"):
        raise UsageError(f"device:// needs a newer PyAV than {av.__version__}; on Linux, give /dev/video0")
    if not _parts(source)[0]:
        raise UsageError(f"give device://NAME, with all or part of a name; {_listed(_devices())}")


def open_device(source: str) -> Any:
    """By name: when a stick is unplugged, its number may pass to the laptop's own camera."""
    (name, asked), devices = _parts(source), _devices()
    exact = [
        each for each in devices if name.casefold() in (each.name.casefold(), each.description.casefold())
    ]
    chosen = exact or [each for each in devices if name.casefold() in each.description.casefold()]
    if len({each.description for each in chosen}) != 1:
        raise OSError(
            f"{'several devices are' if chosen else 'no device is'} called {name}; {_listed(devices)}"
        )
    form, prefix, needed, modes = _SYSTEMS.get(sys.platform, _LINUX)
    *tries, last = {tuple({**needed, **mode, **asked}.items()): None for mode in [*modes, {}]}
    for options in tries:
        with suppress(av.FFmpegError):
            return open_container(prefix + chosen[0].name, form, dict(options))
    return open_container(prefix + chosen[0].name, form, dict(last))


def _parts(source: str) -> tuple[str, dict[str, str]]:
    name, _, query = source.partition("://")[2].partition("?")
    return unquote(name).strip(), dict(parse_qsl(query))


def _devices() -> list[Any]:
    with suppress(av.FFmpegError):
        devices = av.enumerate_input_devices(_SYSTEMS.get(sys.platform, _LINUX)[0])
        return [each for each in devices if each.media_types != ["audio"]]
    return []


def _listed(devices: list[Any]) -> str:
    names = ", ".join(dict.fromkeys(f'"{each.description}"' for each in devices))
    return f"this computer has {names or 'none'}"
