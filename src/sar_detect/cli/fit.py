"""sar-train fit"""

from __future__ import annotations

import argparse
import logging
import os
from pathlib import Path

from sar_detect.cli.label_options import LABELS_HELP, add_label_arguments
from sar_detect.errors import UsageError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("labels", nargs="+", type=Path, metavar="LABELS", help=LABELS_HELP)
    add_label_arguments(parser)
    parser.add_argument(
        "--unlabelled",
        action="append",
        default=[],
        metavar="PHOTOS",
        help="a folder or glob of photos without labels; repeat for several",
    )
    parser.add_argument(
        "--masks", type=Path, metavar="DIR", help="first masks, such as `sar-train masks` makes"
    )
    parser.add_argument(
        "--recipe",
        help="verdicts (the default for a review's labels), fine-tune (the default for others), bundled, "
        "thermal, paper, or a YAML file",
    )
    parser.add_argument(
        "--set",
        action="append",
        default=[],
        metavar="KEY=VALUE",
        help="change the recipe, as in epochs=5, seed=1 or expert.paste.count=3",
    )
    parser.add_argument(
        "--out",
        type=Path,
        default=Path("runs/fit"),
        metavar="DIR",
        help="an unfinished run here is resumed (default: %(default)s)",
    )
    parser.add_argument(
        "--workers",
        type=int,
        metavar="N",
        help="processes that cut crops (default: none, or plenty for a GPU)",
    )


def main(args: argparse.Namespace) -> int:
    from sar_detect.evaluation.judged import read_judged
    from sar_detect.evaluation.labels import read_labels
    from sar_detect.sources.discovery import find_photos
    from sar_detect.training.recipe import read_recipe

    if (args.workers or 0) < 0:
        raise UsageError("--workers cannot be negative")
    sets = [(path, read_labels(path, args.photos, args.person_class)) for path in args.labels]
    labelled = [photo for _, photos in sets for photo in photos]
    judged = {photo: boxes for each in sets for photo, boxes in read_judged(*each).items()}
    is_review = judged and all(photo.path in judged for photo in labelled) and not args.unlabelled
    recipe = read_recipe(args.recipe or ("verdicts" if is_review else "fine-tune"), args.set)
    unlabelled = find_photos(args.unlabelled)
    if args.unlabelled and not unlabelled:
        raise UsageError(f"there are no photos in {', '.join(args.unlabelled)}")

    from sar_detect.training.comparing import Comparison
    from sar_detect.training.fit import fit

    logging.basicConfig(format="%(message)s")
    logging.getLogger("sar_detect").setLevel(
        logging.INFO if os.environ.get("RANK", "0") == "0" else logging.ERROR
    )
    comparisons: list[Comparison] = []
    models = fit(recipe, labelled, args.out, unlabelled, args.masks, args.workers, judged, comparisons.append)
    engines = f'--engine "{args.out}"'
    if models:
        print(f"Test with:   sar-detect eval LABELS {engines}")
    if models and not any(comparison.faults for comparison in comparisons):
        print(f"Search with: sar-detect run PHOTOS {engines}")
    for comparison in comparisons:
        print(f"\n{comparison}")
    return 0
