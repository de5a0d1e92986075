"""The entry points. A command's module is imported only when it is called, which keeps `--help` quick."""

from __future__ import annotations

import argparse
import importlib
import io
import sys
import warnings
from typing import Mapping, Sequence

from sar_detect.errors import SarError, UsageError

DETECT_COMMANDS = {
    "app": "search a card and check the finds, all in a browser",
    "demo": "search a synthetic flight, start to finish",
    "run": "search photos and recorded video",
    "stream": "search live video, and alert the ground",
    "review": "check the finds in a browser",
    "report": "write the finds for a map or for print",
    "eval": "score the detector against labels",
    "export": "turn a checkpoint into an ONNX model",
    "calibrate": "make an int8 model from an ONNX model and photos",
    "build": "make TensorRT engines for this GPU",
    "shortcut": "put the app on the desktop",
    "doctor": "check this machine's set-up",
}
TRAIN_COMMANDS = {
    "fit": "go from labelled and unlabelled photos to exported models",
    "masks": "cut people out for copy-paste, with SAM",
    "convert": "merge labelled sets into one COCO file with one person class",
}
_EXTRAS = {"export": "export", "fit": "train", "masks": "masks"}  # by the command that needs them


def sar_detect(argv: Sequence[str] | None = None) -> int:
    return _dispatch("sar-detect", "Find lost people in drone photos and video.", DETECT_COMMANDS, argv)


def sar_detect_app() -> int:
    """For a desktop shortcut, which opens no console."""
    return sar_detect(["app", *sys.argv[1:]])


def sar_train(argv: Sequence[str] | None = None) -> int:
    return _dispatch("sar-train", "Train detectors for sar-detect.", TRAIN_COMMANDS, argv)


def sar_bench(argv: Sequence[str] | None = None) -> int:
    return _call("bench", argparse.ArgumentParser("sar-bench"), argv)


def _dispatch(program: str, about: str, commands: Mapping[str, str], argv: Sequence[str] | None) -> int:
    argv = sys.argv[1:] if argv is None else argv
    parser = argparse.ArgumentParser(program, description=about)
    parser.add_argument(
        "--version", action="version", version=_version() if argv[:1] == ["--version"] else ""
    )
    subparsers = parser.add_subparsers(dest="command", metavar="COMMAND", required=True)
    for name, summary in commands.items():
        subparsers.add_parser(name, help=summary)
    name = parser.parse_args(argv[:1]).command
    return _call(name, argparse.ArgumentParser(f"{program} {name}", description=commands[name]), argv[1:])


def _version() -> str:
    from importlib.metadata import version  # it takes as long to import as all the rest of `--help`

    return f"sar-detect {version('sar-detect')}"


def _call(name: str, parser: argparse.ArgumentParser, argv: Sequence[str] | None) -> int:
    """Run `cli/<name>.py`, which has `add_arguments(parser)` and `main(args)`."""
    if isinstance(sys.stdout, io.TextIOWrapper):  # not every console can show every file name
        sys.stdout.reconfigure(errors="backslashreplace")
    warnings.filterwarnings("ignore", module=r"PIL\.")  # they name no file, and we report what matters
    try:
        command = importlib.import_module(f"sar_detect.cli.{name}")
        command.add_arguments(parser)
        return command.main(parser.parse_intermixed_args(argv))
    except (SarError, OSError) as error:
        print(f"{parser.prog}: {error}", file=sys.stderr)
        return 2 if isinstance(error, UsageError) else 1
    except ModuleNotFoundError as error:
        if name not in _EXTRAS:
            raise
        cure = f'in the sar-detect checkout, run: pip install ".[{_EXTRAS[name]}]"'
        print(f"{parser.prog}: this needs {error.name}; {cure}", file=sys.stderr)
        return 1
    except MemoryError:
        print(f"{parser.prog}: there is not enough memory; close other programs", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print(f"{parser.prog}: stopped before the end", file=sys.stderr)
        return 130
