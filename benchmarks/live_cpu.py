"""The CPU time that a live frame takes outside the models, which is what limits a board with a GPU.

python benchmarks/live_cpu.py VIDEO [--frames 40] [--every 3] [--profile]

The models run once, and their answers are then played back. Decoding is left out: a Jetson has a decoder.
"""

from __future__ import annotations

import argparse
import cProfile
import pstats
import time
from collections import Counter
from itertools import cycle, islice
from typing import Any, Iterable, Iterator

import av
import cv2
import numpy as np

from sar_detect import Detector
from sar_detect.mission.locating import Locator
from sar_detect.runtime.backends.base import Backend
from sar_detect.runtime.recalling import Recall
from sar_detect.search.captures import frame_capture
from sar_detect.search.pipeline import Pipeline
from sar_detect.sources.frames import Frame
from sar_detect.sources.motion import ground_motion
from sar_detect.store.records import FileRecord

PASSES = 7


class Playback:
    def __init__(self, backend: Backend) -> None:
        self._backend, self._infer, self._answers = backend, backend.infer, []
        vars(backend).update(infer=self._record, on_gpu=True)  # for a GPU's batches

    def _record(self, batches: Iterable[np.ndarray]) -> Iterator[list[np.ndarray]]:
        for outputs in self._infer(batches):
            self._answers.append([output.astype(np.float16) for output in outputs])  # as an engine's are
            yield self._answers[-1]

    def start(self) -> None:
        answers = cycle(self._answers)
        vars(self._backend).update(infer=lambda batches: (next(answers) for _ in batches))


def fly(detector: Detector, pictures: list[av.VideoFrame], step_s: float) -> dict[str, float]:
    """Milliseconds a frame, by stage."""
    pipeline, session = Pipeline(detector, Locator()), FileRecord(source="video", status="searched")
    totals: Counter[str] = Counter()

    def timed(stage: str, function: Any, *arguments: Any) -> Any:
        start = time.thread_time()
        result = function(*arguments)
        totals[stage] += (time.thread_time() - start) * 1000 / len(pictures)
        return result

    before, recall = None, Recall()
    for number, picture in enumerate(pictures):
        frame = Frame(picture, 0, False, number, number * step_s)
        capture = frame_capture(session, frame)
        rgb, thumbnail = timed("convert", lambda frame: (frame.rgb, frame.thumbnail), frame)
        timed("recognise", pipeline.prepare, capture, rgb)
        search = timed("search", detector.search, rgb, None, capture.sensor, recall)
        if before is not None:
            capture.motion = timed("motion", ground_motion, before, thumbnail, frame.size_wh)
        timed("track", pipeline.finish, capture, search)
        before = thumbnail
    return totals


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("video")
    parser.add_argument("--frames", type=int, default=40)
    parser.add_argument("--every", type=int, default=3, help="search one frame in so many")
    parser.add_argument("--profile", action="store_true")
    args = parser.parse_args()
    cv2.setNumThreads(1)
    with av.open(args.video) as container:
        step_s = args.every / float(container.streams.video[0].average_rate or 30)
        pictures = list(islice(container.decode(video=0), 0, args.frames * args.every, args.every))
    with Detector(preset="live") as detector:
        playbacks = [Playback(model.backend) for model in detector.models]
        fly(detector, pictures, step_s)
        for playback in playbacks:
            playback.start()
        passes = [fly(detector, pictures, step_s) for _ in range(PASSES)]
        medians = {stage: np.median([each[stage] for each in passes]) for stage in passes[0]}
        print(*(f"{stage} {ms:.2f}," for stage, ms in medians.items()), f"all {sum(medians.values()):.2f} ms")
        if args.profile:
            with cProfile.Profile(time.thread_time) as profile:
                fly(detector, pictures, step_s)
            pstats.Stats(profile).strip_dirs().sort_stats("cumulative").print_stats(90)


if __name__ == "__main__":
    main()
