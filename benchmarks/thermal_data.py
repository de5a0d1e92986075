"""Writes the labels that the recipe `thermal` trains on.

python benchmarks/thermal_data.py HIT_UAV OUT GROUND...

HIT_UAV is that data set's normal_json folder. Each GROUND is a folder of survey photos with nobody in them.
"""

import argparse
import json
from collections import defaultdict
from pathlib import Path

import cv2
import numpy as np

from sar_detect.evaluation.convert import write_coco
from sar_detect.evaluation.labels import LabelledPhoto
from sar_detect.sources.discovery import find_photos

PERSON, DONT_CARE = 0, 4
NO_BOXES = np.empty((0, 4), np.float32)


def hit_uav(folder):
    """A name gives night or day, height and angle. With the date, the first two tell one flight's clips."""
    for part in ("train", "val", "test"):
        labels = json.loads((folder / "annotations" / f"{part}.json").read_text())
        boxes = defaultdict(list)
        for label in labels["annotation"]:
            x, y, width, height = label["bbox"]
            boxes[label["image_id"], label["category_id"]].append([x, y, x + width, y + height])
        for image in labels["images"]:
            people, unsure = (
                np.float32(boxes[image["id"], kind]).reshape(-1, 4) for kind in (PERSON, DONT_CARE)
            )
            is_night, height_m = image["filename"].split("_")[:2]
            flight = f"{image['date_captured']}-{'night' if int(is_night) else 'day'}-{height_m}m"
            size_wh = image["width"], image["height"]
            yield LabelledPhoto(folder / part / image["filename"], size_wh, people, unsure, "HIT-UAV", flight)


def ground(folder, out):
    """At a quarter of their size, survey photos show the ground about as coarsely as a thermal camera."""
    for photo in find_photos([folder]):
        small, path = (
            cv2.imread(str(photo), cv2.IMREAD_REDUCED_COLOR_4),
            out / f"{folder.name}_{photo.stem}.jpg",
        )
        cv2.imwrite(str(path), small)
        yield LabelledPhoto(path, small.shape[1::-1], NO_BOXES, NO_BOXES, "survey", folder.name)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("hit_uav", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("ground", type=Path, nargs="*")
    args = parser.parse_args()
    (args.out / "ground").mkdir(parents=True)
    write_coco(list(hit_uav(args.hit_uav)), args.out / "hit-uav.json")
    surveys = [photo for folder in args.ground for photo in ground(folder, args.out / "ground")]
    write_coco(surveys, args.out / "ground.json")


if __name__ == "__main__":
    main()
