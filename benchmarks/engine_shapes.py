"""How often the bundled engines change shape in a live flight, and their buffers, on the tests' TensorRT.

PYTHONPATH=. python benchmarks/engine_shapes.py VIDEO [--tensorrt 8.2] [--frames 20] [--every 24]
"""

from __future__ import annotations

import argparse
import shutil
import sys
import tempfile
from collections import Counter
from itertools import islice
from pathlib import Path

import av

from sar_detect import Detector
from sar_detect.models.bundle import BUNDLED
from tests.engines.conftest import GENERATIONS, install_doubles, unchecked_engine


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("video")
    parser.add_argument("--tensorrt", choices=GENERATIONS, default="8.2")
    parser.add_argument("--frames", type=int, default=20)
    parser.add_argument("--every", type=int, default=24, help="search one frame in so many")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder, install_doubles(args.tensorrt, Path(folder)) as machine:
        engines = [
            unchecked_engine(Path(shutil.copy(path, folder))) for path in sorted(BUNDLED.glob("*.onnx"))
        ]
        runs, changes, last = Counter(), Counter(), {}
        context = sys.modules["tensorrt"].IExecutionContext
        run = context._run

        def counted(self, *arguments):
            shape = self._shapes[0]
            runs[shape] += 1
            changes[shape] += last.get(id(self), shape) != shape
            last[id(self)] = shape
            return run(self, *arguments)

        context._run = counted
        with Detector(engines, "live") as detector, av.open(args.video) as container:
            held = 2 * sum(len(block.data) for block in machine.memory.values())  # each has a pinned twin
            for picture in islice(container.decode(video=0), 0, args.frames * args.every, args.every):
                detector.search(picture.to_ndarray(format="rgb24"))
    print(
        *(f"{count} x {shape}" for shape, count in sorted(runs.items(), key=lambda run: run[0][::-1])),
        sep="\n",
    )
    print(
        f"{sum(changes.values())} of {sum(runs.values())} runs changed shape; {held / 1e6:.0f} MB of buffers"
    )


if __name__ == "__main__":
    main()
