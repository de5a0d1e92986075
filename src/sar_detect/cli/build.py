"""`sar-detect build`"""

from __future__ import annotations

import argparse
import shlex
import signal
import sys
from pathlib import Path
from typing import Sequence

from sar_detect.cli.detector_options import add_class_argument
from sar_detect.cli.model_output import search_advice
from sar_detect.errors import UsageError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "model",
        nargs="?",
        type=Path,
        metavar="MODEL",
        help="an ONNX file or a trained folder (default: the bundled models)",
    )
    add("--precision", choices=("fp16", "fp32", "int8"), help="default: fp16, or int8 for an int8 model")
    add(
        "--check",
        nargs="+",
        default=[],
        metavar="PHOTOS",
        help="photos with people, on which to compare the engine with the fp32 model (default: drawn ones)",
    )
    add_class_argument(add)
    add("--out", type=Path, metavar="FILE.engine", help="default: beside the ONNX file")
    add("--for-trtexec", action="store_true", help="only prepare the files, and print trtexec 8's command")


def main(args: argparse.Namespace) -> int:
    from sar_detect.engines.build import build_engine, prepare_for_trtexec
    from sar_detect.models.bundle import BUNDLED
    from sar_detect.models.folders import model_files
    from sar_detect.runtime.backends.tensorrt.engine_file import card_path

    is_file = bool(args.model) and not args.model.is_dir()
    if is_file and args.model.suffix.lower() != ".onnx":
        raise UsageError(f"{args.model} is not an .onnx file; `sar-detect export` makes one of a checkpoint")
    if args.out and (not is_file or args.out.suffix.lower() not in (".engine", ".plan", ".trt")):
        raise UsageError("--out needs one ONNX file, and a name that ends in .engine, .plan or .trt")
    if args.classes and not is_file:
        raise UsageError("--class needs another tool's ONNX file: our models hold only people")
    models = model_files([args.model]) if args.model else sorted(BUNDLED.glob("*.onnx"))
    photos = _photos_by_model(args.check, models)
    precisions = _precisions(args.precision, models, args.model)
    out = (args.out or args.model.with_suffix(".engine")) if is_file else None
    if out and not args.out and out.exists() and not card_path(out).exists():
        raise UsageError(f"{out} is another tool's: choose a name with --out, or the same to replace it")
    if args.for_trtexec:
        search = ["sar-detect", "run", "PHOTOS"]
        for model in models:
            file = out or Path(f"{model.stem}.engine")
            print(prepare_for_trtexec(model, precisions[model], file, args.classes))
            search += ["--engine", str(file)]
        print(f"After trtexec, search with: {shlex.join(search)}", file=sys.stderr)
        return 0

    # Python would hear Ctrl-C only when TensorRT has finished. Dying at once is safe: writes are atomic.
    handler = signal.signal(signal.SIGINT, signal.SIG_DFL)
    try:
        engines = []
        for model in models:
            print(f"Building {model.name}. On a Jetson the first build takes many minutes.", flush=True)
            engines.append(build_engine(model, precisions[model], photos[model], classes=args.classes))
            print(f"The {engines[-1].card.precision} engine is {engines[-1].card.check}")
    finally:
        signal.signal(signal.SIGINT, handler)
    for engine in engines:
        engine.make_default()
    if out:
        engines[0].copy_to(out)
        print(f"Wrote {out} and {out.name}.json; keep them together. {search_advice(args.model, out)}")
    else:
        searches = f'searches with `--engine "{args.model}"`' if args.model else "searches"
        print(f"From now on, {searches} on this machine use these engines.")
    return 0


def _photos_by_model(inputs: Sequence[str], models: Sequence[Path]) -> dict[Path, list[Path]]:
    """Among several models, each gets its own sensor's photos. With none, it is checked on drawn ones."""
    from sar_detect.models.graphs import spec_in
    from sar_detect.sources.discovery import find_photos
    from sar_detect.sources.photos import read_photo
    from sar_detect.sources.thermal import recognise_sensor

    # A bad photo is better met now than after the build.
    sensors = {photo: recognise_sensor(read_photo(photo), photo) for photo in find_photos(inputs)}
    if inputs and not sensors:
        raise UsageError(f"there are no photos in {', '.join(inputs)}")
    if len(models) == 1 or not sensors:
        return {model: list(sensors) for model in models}
    wanted = {model: getattr(spec_in(model), "sensor", "colour") for model in models}
    return {
        model: [p for p, sensor in sensors.items() if sensor in (wanted[model], "both")] for model in models
    }


def _precisions(asked: str | None, models: Sequence[Path], given: Path | None) -> dict[Path, str | None]:
    """A bundled model that has no int8 form is built in fp16."""
    from sar_detect.models.bundle import BUNDLED
    from sar_detect.models.int8 import int8_form

    is_set = not given or given.is_dir()
    lacking = [model for model in models if asked == "int8" and is_set and not int8_form(model)]
    if any(model.parent != BUNDLED for model in lacking):
        raise UsageError(f'int8 needs photos first: run `sar-detect calibrate "{given}" PHOTOS`')
    return {model: "fp16" if model in lacking else asked for model in models}
