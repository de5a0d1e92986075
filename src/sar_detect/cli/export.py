"""`sar-detect export`: a checkpoint to an ONNX model."""

from __future__ import annotations

import argparse
from pathlib import Path

from sar_detect.cli.model_output import output_path


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "checkpoint", type=Path, help="a .safetensors file from sar-train, or a YOLOv5 v6 or v7 .pt file"
    )
    parser.add_argument(
        "--out", type=Path, metavar="FILE.onnx", help="default: the checkpoint's name, in the current folder"
    )
    parser.add_argument(
        "--class",
        dest="classes",
        action="append",
        default=[],
        metavar="NAME",
        help="a class of a YOLOv5 file that counts as a person; may be repeated (default: found by name)",
    )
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
    print(f"Search with it: sar-detect run PHOTOS --engine {out}")
    return 0
