"""The rate, delay and CPU time of `sar-detect stream` on 640x512 thermal video, with no option given.

python benchmarks/thermal_live.py FRAMES [--fps 30] [--seconds 10] [--palette inferno] [STREAM OPTIONS]

FRAMES is a folder of thermal stills, which are joined end to end and flown over. A higher --fps than the
camera's shows how much time is to spare.
"""

from __future__ import annotations

import argparse
import json
import math
import tempfile
import time
from itertools import islice
from pathlib import Path

import cv2
import numpy as np

from sar_detect import Mission
from sar_detect.bench.stream import WARM_UP_S, rate_and_delay
from sar_detect.cli.main import sar_detect
from sar_detect.sources.discovery import find_photos
from sar_detect.sources.photos import read_photo
from sar_detect.synthetic.panning import pan, write_video

SIZE_WH = 640, 512
PX_A_SECOND = 120  # 8 m/s, where a person is 12 px
PALETTES = {"grey": None, "inferno": cv2.COLORMAP_INFERNO, "jet": cv2.COLORMAP_JET}


def write_clip(path: Path, stills: list[Path], seconds: float, fps: int, palette: int | None) -> None:
    count = math.ceil(seconds * PX_A_SECOND / SIZE_WH[1]) + 1
    chosen = (stills[at] for at in np.linspace(0, len(stills) - 1, count).astype(int))
    ground = np.vstack([cv2.resize(read_photo(still), SIZE_WH) for still in chosen])
    if palette is not None:
        ground = cv2.applyColorMap(ground, palette)[..., ::-1]
    write_video(path, islice(pan(ground, SIZE_WH[1], PX_A_SECOND / fps), round(seconds * fps)), fps)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("frames", type=Path)
    parser.add_argument("--fps", type=int, default=30)
    parser.add_argument("--seconds", type=float, default=10)
    parser.add_argument("--palette", choices=PALETTES, default="grey")
    args, options = parser.parse_known_args()
    with tempfile.TemporaryDirectory() as name:
        clip, out = Path(name, "clip.mp4"), Path(name, "out")
        write_clip(
            clip, find_photos([args.frames]), WARM_UP_S + args.seconds, args.fps, PALETTES[args.palette]
        )
        start_s = time.process_time()
        sar_detect(["stream", str(clip), "--out", str(out), *options])
        cpu_s, mission = time.process_time() - start_s, Mission(out)
    cost = {"cpu_ms_a_frame_with_the_start": round(1000 * cpu_s / len(mission.pictures), 1)}
    print(json.dumps({**rate_and_delay(list(mission.records.values())), **cost, "sensors": mission.sensors}))


if __name__ == "__main__":
    main()
