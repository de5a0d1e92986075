"""The options that `stream` and `doctor --preflight` share, and the file that can hold them."""

from __future__ import annotations

import argparse
import math
import re
from pathlib import Path
from typing import Any, Container, NoReturn

from sar_detect.cli.detector_options import add_detector_arguments
from sar_detect.cli.finder_options import add_finder_arguments
from sar_detect.cli.geo_options import add_geo_arguments
from sar_detect.colour.names import parse_colours
from sar_detect.errors import UsageError
from sar_detect.onboard import BUNDLED_ALERT_SCORE
from sar_detect.runtime.presets import PRESETS

DEFAULT_PRESET = "live"
_MAX_CONFIG_BYTES = 100_000


class _StoreAndNote(argparse.Action):
    """argparse does not tell an option that was left out from one that was given its default value."""

    def __call__(self, _: Any, args: argparse.Namespace, value: Any, option: str | None = None) -> None:
        setattr(args, self.dest, value)
        args.given = {*args.given, self.dest} if option else args.given


def add_stream_arguments(parser: argparse.ArgumentParser) -> None:
    parser.register("action", None, _StoreAndNote)
    add = parser.add_argument
    add(
        "source",
        nargs="?",
        metavar="SOURCE",
        help="rtsp://..., udp://..., rtp://..., rtmp://...?listen=1, device://NAME, /dev/video0, csi://0, "
        "a GStreamer pipeline or a file",
    )
    add(
        "--config",
        type=Path,
        metavar="FILE",
        help="a TOML file of these options; the command line overrules it",
    )
    add(
        "--out",
        type=Path,
        default=Path("results"),
        metavar="DIR",
        help="the results folder (default: %(default)s)",
    )
    add(
        "--max-disk-gb",
        type=_positive,
        default=10.0,
        metavar="GB",
        help="its most size (default: %(default)g)",
    )
    add("--annotate", action="store_true", help="also write a video with the finds marked, into that folder")

    add = parser.add_argument_group("telemetry").add_argument
    add(
        "--telemetry",
        metavar="FILE_OR_URL",
        help="MAVLink (udpin:HOST:PORT, tcp:HOST:PORT, DEVICE,BAUD), a .tlog or a DJI .srt",
    )
    add("--telemetry-offset", type=_finite, metavar="S", help="how far into that file the video starts")
    add(
        "--video-delay",
        type=_finite,
        default=0.0,
        metavar="S",
        help="from the lens to this program (default: 0)",
    )
    add(
        "--mount",
        type=_finite,
        nargs=3,
        metavar=("YAW", "PITCH", "ROLL"),
        help="the angles of a camera fixed to the airframe: 0 -90 0 looks down, with the nose at the top",
    )
    add(
        "--mavlink-system",
        type=_mavlink_id,
        metavar="ID",
        help="the aircraft's, where MAVLink carries several (default: the first to give a position)",
    )
    add(
        "--mavlink-camera",
        type=_mavlink_id,
        metavar="ID",
        help="likewise its camera: 1, 2... of the autopilot's, or a component from 100 (default: the first)",
    )

    add = parser.add_argument_group("alerts (none is sent unless named here)").add_argument
    add(
        "--alert-mavlink",
        metavar="LINK",
        help="STATUSTEXT: `telemetry` for that link, or udpout:HOST:PORT...",
    )
    add(
        "--alert-cot",
        metavar="LINK",
        help="Cursor-on-Target: udp://HOST:PORT or tcp://HOST:PORT for ATAK, stcp://HOST:PORT for a server",
    )
    add(
        "--video-out",
        metavar="URL",
        help="the marked video with the alerts: rtp://HOST:5600 for QGroundControl or Mission Planner, "
        "udp://HOST:PORT for ATAK or VLC",
    )
    add(
        "--video-kbps",
        type=_kbps,
        default=2000,
        metavar="N",
        help="its H.264's most kilobits a second (default: %(default)g)",
    )
    add(
        "--alert-text-only",
        action="store_true",
        help="send no alert's picture, as over a slow or public link",
    )
    add("--alert-json", action="store_true", help="JSON lines on standard output")
    add(
        "--alert-score",
        type=_score,
        metavar="S",
        help=f"the evidence that raises an alert; weaker finds are counted, and kept for review (default: "
        f"{BUNDLED_ALERT_SCORE}, or {PRESETS[DEFAULT_PRESET].min_score} for other models than the bundled "
        "ones; never under --min-score)",
    )
    add("--callsign", default="SAR", help="this aircraft's name in ATAK (default: %(default)s)")

    add_finder_arguments(parser)
    add_detector_arguments(parser)
    add_geo_arguments(parser)
    parser.set_defaults(preset=DEFAULT_PRESET, given=set())


def with_config(args: argparse.Namespace) -> argparse.Namespace:
    """`args`, with the config file's value for each option that the command line left out."""
    if args.config is not None:
        parser = _ConfigParser(str(args.config), add_help=False, allow_abbrev=False)
        add_stream_arguments(parser)
        configured = parser.parse_args(
            _as_arguments(_read_config(args.config), parser._option_string_actions)
        )
        given = args.given | {name for name, value in vars(args).items() if value != parser.get_default(name)}
        args = argparse.Namespace(**{**vars(configured), **{name: getattr(args, name) for name in given}})
    if not args.source:
        raise UsageError("name a SOURCE, or a --config file that has one")
    if args.alert_mavlink == "telemetry":
        if not args.telemetry or Path(args.telemetry).is_file():
            raise UsageError("--alert-mavlink telemetry needs a live MAVLink link as --telemetry")
        args.alert_mavlink = args.telemetry
    args.colour = parse_colours(args.colour)
    min_score = PRESETS[args.preset].min_score if args.min_score is None else args.min_score
    if args.alert_score and args.alert_score < min_score:  # such faint tracks are neither kept nor remembered
        raise UsageError(
            f"--alert-score {args.alert_score:g} is below the minimum score, {min_score:g}: "
            "lower --min-score too"
        )
    return args


class _ConfigParser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        from sar_detect.sources.capture import redact

        raise UsageError(f"{self.prog}: {redact(message)}")


def _read_config(path: Path) -> dict[str, Any]:
    import tomli

    try:
        with path.open(encoding="utf-8-sig") as file:
            text = file.read(_MAX_CONFIG_BYTES + 1)
        if len(text) > _MAX_CONFIG_BYTES:
            raise UsageError(f"{path} is too large to be a config file")
        return tomli.loads(text)
    except OSError as error:
        raise UsageError(f"cannot read {path} ({error.strerror})") from None
    except (tomli.TOMLDecodeError, UnicodeDecodeError) as error:
        raise UsageError(f"{path} is not TOML in UTF-8: {error}") from None


def _as_arguments(config: dict[str, Any], options: Container[str]) -> list[str]:
    """So that the file's values pass the same checks as the command line's."""
    arguments = [_as_word(config.pop("source"))] if "source" in config else []
    for key, value in config.items():
        option = "--" + key.replace("_", "-")
        if isinstance(value, bool):
            arguments += [option] if value or option not in options else ["--no-tta"] * (key == "tta")
        elif isinstance(value, list) and key not in ("engine", "class", "weight", "dem", "colour", "color"):
            arguments += [option, *map(str, value)]
        else:
            arguments += [
                f"{option}={_as_word(item)}" for item in (value if isinstance(value, list) else [value])
            ]
    return arguments


def _as_word(value: Any) -> str:
    """As a shell would pass it."""
    return re.sub(r"^~(?=[/\\]|$)", lambda _: str(Path.home()), str(value))


def _finite(text: str) -> float:
    try:
        if math.isfinite(float(text)):
            return float(text)
    except ValueError:
        pass
    raise argparse.ArgumentTypeError(f"{text!r} is not a number")


def _score(text: str) -> float:
    if _positive(text) >= 1:
        raise argparse.ArgumentTypeError(f"it must be less than 1, not {text}")
    return float(text)


def _mavlink_id(text: str) -> int:
    if not (text.isdecimal() and 0 < int(text) < 256):
        raise argparse.ArgumentTypeError(f"it must be a whole number from 1 to 255, not {text}")
    return int(text)


def _kbps(text: str) -> float:
    if not 200 <= _finite(text) <= 50_000:
        raise argparse.ArgumentTypeError(f"it must be from 200 to 50000, not {text}")
    return float(text)


def _positive(text: str) -> float:
    if _finite(text) <= 0:
        raise argparse.ArgumentTypeError(f"it must be more than 0, not {text}")
    return float(text)
