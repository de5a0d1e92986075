"""`sar-detect calibrate`: a float ONNX model and photos to an int8 model."""

from __future__ import annotations

import argparse
from pathlib import Path
from typing import TYPE_CHECKING

from sar_detect.cli.label_options import LABELS_HELP, add_label_arguments
from sar_detect.cli.model_output import output_path
from sar_detect.errors import SarError

if TYPE_CHECKING:
    from sar_detect.calibration.accuracy import AccuracyChange

CHECKED_PHOTOS = 32


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", type=Path, metavar="MODEL.onnx", help="ours, or from YOLOv5 or Ultralytics")
    parser.add_argument(
        "inputs", nargs="+", metavar="PHOTOS", help="files, folders or globs; some photos must show people"
    )
    parser.add_argument(
        "--out", type=Path, metavar="FILE.onnx", help="default: MODEL-int8.onnx, in the current folder"
    )
    parser.add_argument("--labels", type=Path, help=f"also report AP50 on these: {LABELS_HELP}")
    add_label_arguments(parser)


def main(args: argparse.Namespace) -> int:
    from sar_detect.calibration.accuracy import compare
    from sar_detect.calibration.calibrate import calibrate
    from sar_detect.evaluation.labels import read_labels
    from sar_detect.models.graphs import save_model
    from sar_detect.sources.discovery import find_photos

    out = output_path(args.out, f"{args.model.stem}-int8.onnx", args.model)
    labels = read_labels(args.labels, args.photos, args.person_class) if args.labels else []
    photos = find_photos(args.inputs)
    result = calibrate(args.model, photos)
    samples, floats = result.samples, len(result.calibration.float_layers)
    print(f"Calibrated on {len(samples.people)} windows with people and {len(samples.ground)} of ground.")
    print(
        f"{result.layers - floats} of {result.layers} layers are int8; {floats} sensitive ones stay in float."
    )

    to_check = [*samples.unused_photos, *samples.photos_with_people][:CHECKED_PHOTOS]
    change = compare(args.model, result.model, to_check, labels)
    used = {path.resolve() for path in set(photos) - set(samples.unused_photos)}
    seen = sum(path.resolve() in used for path in change.photos)
    print(f"Checked on {len(change.photos)} photos, of which calibration saw {seen}: {change.comparison}.")
    _print_accuracy(change)
    if change.is_broken:
        raise SarError(f"int8 loses too many people, so {out} was not written: use {args.model} as it is")
    save_model(result.model, out)
    print(f"Wrote {out}. Search with it: sar-detect run PHOTOS --engine {out}")
    return 0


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
