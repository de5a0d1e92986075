"""Alerts for each of the three walkers in UAV123's `group2`: 895 frames of real video, at 10 a second.

python benchmarks/stream_walkers.py FOLDER_OF_FRAMES [--cache FILE] [--sheet FILE.png]

Every frame is searched once. The tracker is then run on all of them, and on every second and third, as a
slower machine would. Who a box shows is told by the shirt, so it is model-labelled: check it on the sheet.
That fails after the first minute, when they join two others in the shade, so alerts are then only counted.
"""

from __future__ import annotations

import argparse
import pickle
from collections import Counter
from itertools import groupby
from pathlib import Path
from typing import Any, Iterator

import cv2
import numpy as np

from sar_detect import Detector
from sar_detect.detections import Detections
from sar_detect.onboard import BUNDLED_ALERT_SCORE
from sar_detect.runtime.presets import PRESETS
from sar_detect.runtime.recalling import Recall
from sar_detect.runtime.scoring import cut_windows
from sar_detect.search.looks import measure_looks
from sar_detect.search.tracking import Track, Tracker
from sar_detect.sources.motion import ground_motion
from sar_detect.sources.photos import read_photo

FPS, SIZE_WH = 10, (1280, 720)
SHIRTS = ("white", "green", "black")
LEAST_RUN_S = 1.0  # of boxes of one shirt, for a track to count as having followed it
TILE_PX, TILES = 64, 28


def search(paths: list[Path]) -> Iterator[tuple[Detections, Any]]:
    before, recall = None, Recall()
    with Detector(preset="live") as detector:
        for rgb in map(read_photo, paths):
            grey = cv2.resize(cv2.cvtColor(rgb, cv2.COLOR_RGB2GRAY), None, fx=0.5, fy=0.5)
            motion, before = None if before is None else ground_motion(before, grey, SIZE_WH), grey
            yield detector.search(rgb, None, "colour", recall).detections, motion


def shirt(rgb: np.ndarray, box: np.ndarray, score: float) -> str | None:
    """Only of a whole person who stands in the light."""
    size = box[2:] - box[:2]
    (left, top), (right, bottom) = (box[:2] + np.array([[0.3, 0.2], [0.7, 0.42]]) * size).astype(int)
    red, green, blue = np.median(rgb[top : bottom + 1, left : right + 1].reshape(-1, 3), 0)
    if score < 0.8 or size[1] < 1.2 * size[0] or np.median(cut_windows(rgb, box[None], 8, 2)) < 60:
        return None
    if green > 80:
        return "white" if blue > max(130, red - 15) else None
    return "green" if green - blue >= 3 else "black" if blue >= green else None


def alerted(frames: list[tuple], every: int) -> list[list[tuple[int, Any, np.ndarray]]]:
    """For each track that raises an alert, the frame, the shirt and the picture of its good boxes."""
    tracker, motion = Tracker(PRESETS["live"].min_score), np.eye(3)
    seen: dict[Track, list] = {}
    for number, (found, step, looks, shirts, tiles) in enumerate(frames):
        motion = None if motion is None or step is None else step @ motion
        if number % every == 0:
            tracks, motion = tracker.update(found, motion, SIZE_WH, number / FPS, looks=looks), np.eye(3)
            for track, score, *box in zip(tracks, found.scores, shirts, tiles):
                seen.setdefault(track, []).extend([(number, *box)] * int(score > 0.5))
    tracker.conclude()
    return [boxes for track, boxes in seen.items() if track.evidence >= BUNDLED_ALERT_SCORE]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--cache", type=Path, help="keeps the detector's boxes for the next run")
    parser.add_argument("--sheet", help="a picture with a row for each alert's track")
    args = parser.parse_args()
    paths = sorted(args.folder.glob("*.jpg"))
    is_cached = args.cache and args.cache.exists()
    searches = pickle.loads(args.cache.read_bytes()) if is_cached else list(search(paths))
    if args.cache and not is_cached:
        args.cache.write_bytes(pickle.dumps(searches))
    frames = []
    for rgb, (found, motion) in zip(map(read_photo, paths), searches):
        shirts = [shirt(rgb, box, score) for box, score in zip(found.xyxy, found.scores)]
        tiles = cut_windows(rgb, found.xyxy, TILE_PX, 1.8)
        frames.append((found, motion, measure_looks(rgb, found.xyxy), shirts, tiles))
    print("| Frames a second | First minute: white | Green | Black | Others | Changed walker | Whole clip |")
    print("|---" * 7 + "|")
    for every in (1, 2, 3):
        tracks, counts, changed = alerted(frames, every), Counter(), 0
        for boxes in (boxes for boxes in tracks if boxes[0][0] < 60 * FPS):
            shirts = [name for number, name, _ in boxes if name and number < 60 * FPS]
            runs = {name for name, run in groupby(shirts) if len(list(run)) >= LEAST_RUN_S * FPS / every}
            counts[max(SHIRTS, key=shirts.count) if shirts else None] += 1
            changed += len(runs) > 1
        print(
            f"| {FPS / every:.1f}",
            *(counts[name] for name in (*SHIRTS, None)),
            changed,
            f"{len(tracks)} |",
            sep=" | ",
        )
        if args.sheet and every == 1:
            rows = [
                [boxes[at] for at in np.linspace(0, len(boxes) - 1, TILES, dtype=int)] for boxes in tracks
            ]
            tiles = [
                [cv2.putText(t.copy(), str(n), (0, 10), 0, 0.4, (255, 255, 0)) for n, _, t in r] for r in rows
            ]
            cv2.imwrite(args.sheet, np.vstack(list(map(np.hstack, tiles)))[..., ::-1])


if __name__ == "__main__":
    main()
