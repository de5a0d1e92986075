"""`sar-detect export`: a checkpoint to an ONNX model."""

from __future__ import annotations

import argparse
from pathlib import Path

from sar_detect.cli.detector_options import add_class_argument
from sar_detect.cli.model_output import output_path
from sar_detect.cli.shell import quoted


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "checkpoint", type=Path, help="a .safetensors file from sar-train, or a YOLOv5 v6 or v7 .pt file"
    )
    parser.add_argument(
        "--out", type=Path, metavar="FILE.onnx", help="default: the checkpoint's name, in the current folder"
    )
    add_class_argument(parser.add_argument)
    parser.add_argument(
        "--sensor", choices=("colour", "thermal"), help="what a YOLOv5 file was trained on (default: colour)"
    )


def main(args: argparse.Namespace) -> int:
    from sar_detect.export.checkpoints import export_checkpoint

    out = output_path(args.out, f"{args.checkpoint.stem}.onnx", args.checkpoint)
    export = export_checkpoint(args.checkpoint, out, args.classes, args.sensor)
    print(
        f"Wrote {out}: strides {', '.join(map(str, export.spec.strides))}; finds {', '.join(export.classes)}."
    )
    print(
        f"It agrees with PyTorch at every batch position, to within {export.largest_error:.1g} in any logit."
    )
    print(f"Search with it: sar-detect run PHOTOS --engine {quoted(out)}")
    return 0
