"""`sar-detect calibrate`: a float ONNX model, or a trained folder, and photos to int8."""

from __future__ import annotations

import argparse
from pathlib import Path
from typing import TYPE_CHECKING

from sar_detect.cli.detector_options import add_class_argument
from sar_detect.cli.label_options import LABELS_HELP, add_label_arguments
from sar_detect.cli.model_output import output_path, search_advice
from sar_detect.errors import SarError, UsageError

if TYPE_CHECKING:
    from sar_detect.calibration.accuracy import AccuracyChange
    from sar_detect.calibration.calibrate import Calibrated

CHECKED_PHOTOS = 32


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "model",
        type=Path,
        metavar="MODEL",
        help="a trained folder, or an ONNX file: ours, YOLOv5's or Ultralytics'",
    )
    parser.add_argument(
        "inputs", nargs="+", metavar="PHOTOS", help="files, folders or globs; some photos must show people"
    )
    parser.add_argument(
        "--out", type=Path, metavar="FILE.onnx", help="default: MODEL-int8.onnx, in the current folder"
    )
    parser.add_argument("--labels", type=Path, help=f"also report AP50 on these: {LABELS_HELP}")
    add_label_arguments(parser)
    add_class_argument(parser.add_argument)


def main(args: argparse.Namespace) -> int:
    from sar_detect.calibration.accuracy import compare
    from sar_detect.calibration.calibrate import calibrate, calibrate_cascade
    from sar_detect.evaluation.labels import read_labels
    from sar_detect.models.folders import model_files
    from sar_detect.models.graphs import save_model
    from sar_detect.models.int8 import save_calibration
    from sar_detect.sources.discovery import find_photos

    is_folder, models = args.model.is_dir(), model_files([args.model])
    if is_folder and (args.out or args.classes):
        raise UsageError("--out and --class are for one ONNX file: a folder is calibrated where it is")
    out = args.model if is_folder else output_path(args.out, f"{args.model.stem}-int8.onnx", args.model)
    labels = read_labels(args.labels, args.photos, args.person_class) if args.labels else []
    photos = find_photos(args.inputs)
    if is_folder:
        results = calibrate_cascade(models, photos)
    else:
        results = {args.model: calibrate(args.model, photos, classes=args.classes)}
    for model, result in results.items():
        _print_calibration(f"{model.name}: " * is_folder, result)

    samples = min((result.samples for result in results.values()), key=lambda each: len(each.unused_photos))
    to_check = [*samples.unused_photos, *samples.photos_with_people][:CHECKED_PHOTOS]
    forms = {model: result.model for model, result in results.items()}
    change = compare(models, forms, to_check, labels, args.classes)
    used = {path.resolve() for path in set(photos) - set(samples.unused_photos)}
    seen = sum(path.resolve() in used for path in change.photos)
    print(f"Checked on {len(change.photos)} photos, of which calibration saw {seen}: {change.comparison}.")
    _print_accuracy(change)
    if change.is_broken:
        unwritten = "nothing was written" if is_folder else f"{out} was not written"
        cure = f"give more photos with people, or use {args.model} as it is"
        raise SarError(f"int8 loses too many people, so {unwritten}: {cure}")
    if is_folder:
        for model, result in results.items():
            save_calibration(result.calibration, model)
        print(f'Wrote each calibration beside its model. Search with: sar-detect run PHOTOS --engine "{out}"')
        print(f'On a Jetson, first: sar-detect build "{out}" --precision int8')
    else:
        save_model(forms[args.model], out)
        print(f"Wrote {out}. {search_advice(args.model, out)}")
    return 0


def _print_calibration(label: str, result: Calibrated) -> None:
    samples, floats = result.samples, len(result.calibration.float_layers)
    print(
        f"{label}Calibrated on {len(samples.people)} windows with people and {len(samples.ground)} of ground."
    )
    print(
        f"{result.layers - floats} of {result.layers} layers are int8; {floats} sensitive ones stay in float."
    )


def _print_accuracy(change: AccuracyChange) -> None:
    from sar_detect.calibration.accuracy import TARGET_AP50_LOSS
    from sar_detect.evaluation.comparison import ENOUGH_PEOPLE

    if change.scores:
        fp32, int8 = change.scores
        verdict = "within" if change.ap50_loss <= TARGET_AP50_LOSS else "NOT within"
        print(f"AP50 {fp32.ap50:.3f} -> {int8.ap50:.3f}, {verdict} the target of {TARGET_AP50_LOSS}.")
        print(f"Found {fp32.found:.3f} -> {int8.found:.3f}, at two false alarms a photo.")
    else:
        print("Give --labels to measure the change in AP50.")
    if change.comparison.people < ENOUGH_PEOPLE:
        print(f"UNVERIFIED: it takes {ENOUGH_PEOPLE} people to tell whether int8 loses any.")
