"""People found in thermal pictures, in each palette and with no flag, and the time that a picture takes.

python benchmarks/thermal.py LABELS [--palette NAME]... [--worn]   # the photos are white hot
"""

import argparse
import time
from pathlib import Path

import cv2
import numpy as np
import simplejpeg

from sar_detect.cli.detector_options import add_detector_arguments, detector_from
from sar_detect.evaluation.labels import read_labels
from sar_detect.evaluation.metrics import evaluate
from sar_detect.sources.photos import read_photo


def coloured(colour_map):
    """As a camera would store it: in a JPEG, whose colour has half the resolution."""

    def paint(rgb):
        data = simplejpeg.encode_jpeg(cv2.applyColorMap(rgb, colour_map), 90, "BGR", colorsubsampling="420")
        return simplejpeg.decode_jpeg(data)

    return paint


PALETTES = {
    "white-hot": lambda rgb: rgb,
    "black-hot": cv2.bitwise_not,
    "ironbow": coloured(cv2.COLORMAP_INFERNO),
    "rainbow": coloured(cv2.COLORMAP_JET),
}


def worn(rgb):
    """As from a poor camera over a poor link: soft, at half the contrast, noisy and compressed."""
    soft = cv2.GaussianBlur(rgb[..., 1].astype(np.float32), (0, 0), 1.2)
    noisy = 50 + soft / 2 + 3 * np.random.default_rng(0).standard_normal(soft.shape, np.float32)
    return cv2.imdecode(cv2.imencode(".jpg", noisy.astype(np.uint8), [cv2.IMWRITE_JPEG_QUALITY, 40])[1], 1)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("labels", type=Path)
    parser.add_argument("--palette", action="append", choices=PALETTES)
    parser.add_argument("--worn", action="store_true", help=worn.__doc__)
    parser.add_argument("--every", type=int, default=1, help="search only one photo in this many")
    add_detector_arguments(parser)
    args = parser.parse_args()
    photos = read_labels(args.labels)[:: args.every]
    pictures = [worn(read_photo(photo.path)) if args.worn else read_photo(photo.path) for photo in photos]
    columns = "Palette", "Known as thermal", "AP50", "Found at 1 false alarm a frame", "Found by default"
    print(
        "|",
        " | ".join(columns),
        "| False alarms a frame | Of which hot spots | CPU ms |\n" + "|---" * 8 + "|",
    )
    with detector_from(args) as detector:
        for name in args.palette or PALETTES:
            painted = list(map(PALETTES[name], pictures))
            detector.search(painted[0])
            started = time.process_time()
            searches = [detector.search(rgb) for rgb in painted]
            cpu_ms = 1000 * (time.process_time() - started) / len(photos)
            scores = evaluate(photos, [search.detections for search in searches])
            default = scores.at_min_score(detector.min_score)
            known = [search.by_models for search in searches]
            spots = (
                default.false_alarms - evaluate(photos, known).at_min_score(detector.min_score).false_alarms
            )
            print(
                f"| {name} | {sum(s.sensor == 'thermal' and not s.fault for s in searches)}/{len(photos)} "
                f"| {scores.ap50:.3f} | {scores.found_at(1)} | {default.recall.value:.2f} "
                f"| {default.false_alarms_per_photo:.2f} | {spots / len(photos):.2f} | {cpu_ms:.0f} |"
            )


if __name__ == "__main__":
    main()
