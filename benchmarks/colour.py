"""Pastes scraps of cloth on survey flights, and prints how many the colour finder finds, as Markdown.

python benchmarks/colour.py FLIGHT... [--photos 16] [--size 15 8] [--colour orange]

Each photo gets six scraps of one colour at a time, three of them in shade. A scrap is found when a clue from
the default minimum score up lies on it. The finder was designed on Garfield, Lewis and HERIDAL's scree.
"""

from __future__ import annotations

import argparse
import time
from pathlib import Path

import cv2
import numpy as np
from cloth import DYES, scatter

from sar_detect.boxes import centres
from sar_detect.colour.finder import ColourFinder
from sar_detect.runtime.presets import PRESETS
from sar_detect.sources.discovery import find_photos
from sar_detect.sources.photos import read_photo

VIVID = ("orange", "red", "yellow", "blue", "pink", "purple")
SCRAPS, ON_IT_PX = 6, 10


def measure(photos: list[np.ndarray], name: str, size_wh: tuple[float, float], seed: int) -> np.ndarray:
    """The share found in sun and in shade, the other clues a photo, and CPU milliseconds for 12 MP."""
    dyes = DYES.get(name) or [dye for each in VIVID for dye in DYES[each]]
    finder, rows = ColourFinder(name, [photos[len(photos) // 2]]), []  # a run samples one photo in 12
    for index, photo in enumerate(photos):
        pasted, scraps = scatter(photo, dyes, size_wh, SCRAPS, seed + index)
        start_s = time.process_time()
        clues = finder.rank(finder.scan(pasted))[name].with_min_score(PRESETS["balanced"].min_score)
        cost_ms = 1000 * (time.process_time() - start_s) * 12e6 / photo[..., 0].size
        is_on = np.linalg.norm(centres(clues.xyxy)[:, None] - scraps, axis=2) < ON_IT_PX
        found = is_on.any(0)
        rows.append((found[::2].mean(), found[1::2].mean(), np.sum(~is_on.any(1)), cost_ms))
    return np.mean(rows, axis=0)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("flights", nargs="+", type=Path)
    parser.add_argument("--photos", type=int, default=16, help="of each flight, spread evenly")
    parser.add_argument("--size", type=float, nargs=2, default=(15, 8), help="of a scrap, in pixels")
    parser.add_argument("--colour", action="append", choices=[*DYES, "unusual"])
    parser.add_argument("--seed", type=int, default=5000)
    args = parser.parse_args()
    cv2.setNumThreads(1)
    print("| Flight | Colour | Found in sun | In shade | Other clues a photo | CPU ms for 12 MP |")
    print("|---|---|---|---|---|---|")
    for flight in args.flights:
        paths = find_photos([flight])
        photos = [read_photo(paths[at]) for at in np.linspace(0, len(paths) - 1, args.photos).astype(int)]
        results = {
            name: measure(photos, name, tuple(args.size), args.seed + 1000 * index)
            for index, name in enumerate(args.colour or [*DYES, "unusual"])
        }
        if not args.colour:
            results["the six vivid ones"] = np.mean([results[name] for name in VIVID], axis=0)
        for name, (sun, shade, others, cost_ms) in results.items():
            print(f"| {flight.name} | {name} | {sun:.0%} | {shade:.0%} | {others:.1f} | {cost_ms:.0f} |")


if __name__ == "__main__":
    main()
