"""The paper's Table 6, small: MMD, ISCP and SSOD against a baseline, on HIT-UAV's tiny people.

python benchmarks/ablation.py LABELS OUT   # LABELS is the hit-uav.json that thermal_data.py writes
"""

import argparse
import json
import logging
from pathlib import Path

from sar_detect import Detector
from sar_detect.evaluation.labels import read_labels
from sar_detect.evaluation.metrics import evaluate
from sar_detect.training.fit import fit
from sar_detect.training.recipe import Recipe, read_recipe

BASELINE = {
    "sensor": "thermal",
    "architecture": {"backbone": "small", "widths": [16, 32, 48]},
    "person_px": [6, 64],
    "crop_px": 64,
    "batch": 32,
    "optimizer": "muon",
    "epochs": 4,
    "steps_per_epoch": 250,
    "learning_rate": 0.006,
    "assign": "iou",
    "box_loss": {"ciou": 2.5},
    "paste": {"share": 0},  # which keeps the changes of camera, so that ISCP differs by its pastes alone
}
ISCP = {"paste": {"share": 0.9, "count": 3, "capacity": 500}}
FEW_LABELS = {
    "baseline": {},
    "ISCP": ISCP,
    "SSOD-own-mined": {"ssod": {"teachers": ["baseline"], "ratio": 1, "mine_false_alarms": True}},
    "SSOD-own": {"ssod": {"teachers": ["baseline"], "ratio": 1}},
    # This teacher has seen the withheld labels, so the row is the most that SSOD can give.
    "SSOD-bundled": {"ssod": {"teachers": ["bundled:thermal"], "ratio": 1}},
}
# Each table's share of the labels, and its rows' changes to the baseline. The weights make the losses about
# equal for a box of IoU 0.5.
TABLES = {
    "boxes": (
        1.0,
        {
            "CIoU": {},
            "MMD": {"assign": "mmd", "box_loss": {"mmd": 9}},
            "MMD-and-CIoU": {"assign": "mmd", "box_loss": {"mmd": 4.5, "ciou": 1.25}},
        },
    ),
    "labels": (0.04, FEW_LABELS),
    "fewest-labels": (0.008, {name: FEW_LABELS[name] for name in ("baseline", "SSOD-own", "SSOD-bundled")}),
}


def train_and_score(labels, out, table, seed):
    """AP50, AP and the share found at one false alarm a frame, by row, on the held-out flights."""
    label_share, rows = TABLES[table]
    hold_out = read_recipe("thermal").hold_out
    trained = [photo for photo in labels if photo.group not in hold_out][::2]
    recipe = Recipe(
        seed=seed,
        hold_out=[],
        label_share=label_share,
        sources={"HIT-UAV": {"upright": 0.85}},
        search_with=list(rows),
        models={name: {**BASELINE, **changes} for name, changes in rows.items()},
    )
    photos, results = [photo for photo in labels if photo.group in hold_out], {}
    for name, file in zip(rows, fit(recipe, trained, out)):
        with Detector(file, sensor="thermal") as detector:
            searches = detector.search_many(photo.path for photo in photos)
            scores = evaluate(photos, [search.by_models for _, search in searches])
        results[name] = scores.ap50, scores.coco.ap, scores.found_at(1).value
    return results


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("labels", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("--tables", nargs="+", choices=TABLES, default=list(TABLES))
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1])
    args = parser.parse_args()
    logging.basicConfig(level=logging.INFO, format="%(message)s")
    labels = read_labels(args.labels)
    for table in args.tables:
        results = []
        for seed in args.seeds:
            file = args.out / f"{table}-{seed}.json"
            if not file.exists():
                file.write_text(json.dumps(train_and_score(labels, file.with_suffix(""), table, seed)))
            results.append(json.loads(file.read_text()))
        print("\n| For each seed | AP50 | AP | Found at one false alarm a frame |\n|---|---|---|---|")
        for row in results[0]:
            columns = zip(*(result[row] for result in results))
            print(f"| {row} |", " | ".join(", ".join(f"{v:.3f}" for v in column) for column in columns), "|")


if __name__ == "__main__":
    main()
