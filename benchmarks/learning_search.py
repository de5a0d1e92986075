"""Paste real people into survey photos and search them, for benchmarks/learning.py to review.

python benchmarks/learning_search.py PHOTOS... --masks MASKS [--masks OTHERS] --out DIR

Each whole photo gets one person from each folder of masks (see `sar-train masks`). A trial then keeps ten of
them and leaves out the rest, so that one search serves any number of trials. The tags are dropped:
with them, overlapping photos would show that nobody is where a person was pasted into only one.
"""

import argparse
import json
from pathlib import Path

import numpy as np
from PIL import Image

from sar_detect import Detector, search_files
from sar_detect.sources.discovery import find_photos
from sar_detect.training.compositing import composite, cut_out
from sar_detect.training.crops import Crop
from sar_detect.training.masks import read_masks

WINDOW_PX, PERSON_PX, LEAST_SIDE_PX = 256, (28, 56), 1500


def paste_person(rng, rgb, masks):
    """At a random place where they can be made out, as training pastes them. Gives the box."""
    while True:
        y, x = (int(rng.integers(side - WINDOW_PX)) for side in rgb.shape[:2])
        window, none = np.s_[y : y + WINDOW_PX, x : x + WINDOW_PX], np.empty((0, 4), np.float32)
        crop = Crop(rgb[window].copy(), none, np.empty(0), np.empty(0), none, np.eye(3), 1.0)
        sprite = cut_out(rng, masks[rng.integers(len(masks))])
        box = composite(rng, crop, sprite, rng.uniform(*PERSON_PX), rng.uniform(0, 360), is_person=True)
        if box is not None:
            rgb[window] = crop.rgb
            return (box[0] + (x, y, x, y)).tolist()


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("photos", nargs="+")
    parser.add_argument("--masks", type=Path, action="append", required=True)
    parser.add_argument("--out", type=Path, required=True)
    args = parser.parse_args()
    rng, card, pasted = np.random.default_rng(0), args.out / "card", []
    libraries = {folder.name: list(read_masks(folder).values()) for folder in args.masks}
    for path in find_photos(args.photos):
        name = f"{path.parent.name}/{path.name}"
        (card / name).parent.mkdir(parents=True, exist_ok=True)
        with Image.open(path) as image:
            rgb = np.array(image)
        for library, masks in libraries.items() if min(rgb.shape[:2]) >= LEAST_SIDE_PX else ():
            pasted.append({"photo": name, "masks": library, "box": paste_person(rng, rgb, masks)})
        Image.fromarray(rgb).save(card / name, quality=95)
    (args.out / "pasted.json").write_text(json.dumps(pasted))
    with Detector(person_px=(20, 160)) as detector:  # a whole photo's default, also for tiles of one
        search_files(card, args.out / "results", detector)


if __name__ == "__main__":
    main()
