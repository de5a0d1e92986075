"""Times sar-detect beside SAHI and supervision's slicer, from JPEG file to boxes, taking turns in one run.

    python benchmarks/peers/race.py DATA --peers PEERS/bin/python [--case presets] [--quick]

DATA holds aerial/ (the labelled sets), cases/ and foreign/yolov5n.pt. docs/benchmarks.md has the method.
"""

from __future__ import annotations

import argparse
import math
import os
import statistics
import sys
import time
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Callable, Sequence

from contenders import ColdOurs, ColdPeer, Ours, Peer, PeerProcess
from floor import floor_ms, peak_gflops
from inputs import write_48_megapixels, write_int8, write_peer_onnx
from platformdirs import user_cache_path

from sar_detect import Detector
from sar_detect.evaluation.labels import read_labels
from sar_detect.evaluation.metrics import FOUND_FALSE_ALARMS_PER_PHOTO, evaluate
from sar_detect.evaluation.tables import figure, table
from sar_detect.runtime.workers import CORES
from sar_detect.sources.discovery import find_photos

SETS = ("val_wild", "val_flight", "val_campus", "val_city")
TOOLS = ("supervision", "SAHI")
TURN_SECONDS = 1.5  # a quick contender goes through the photos again until its turn lasts this long


@dataclass
class Race:
    title: str
    photos: list[Path]
    ours: list[Ours]
    rivals: list[Peer | Ours]
    scored: Sequence[Peer | Ours] = ()
    rounds: int = 3
    repeats_photos: bool = True
    sets: Sequence[str] = SETS[:2]  # those of whole survey photos


class Cases:
    """Each public method sets up one race."""

    def __init__(self, args: argparse.Namespace, stack: ExitStack) -> None:
        self._args, self._stack = args, stack
        self._peers = PeerProcess(args.peers)
        stack.callback(self._peers.close)
        self._wild = sorted((args.data / "aerial/val_wild").glob("*.jpg"))
        self._yolo11n = self._made(
            "yolo11n-peer.onnx", lambda path: self._peers.call("export_yolo11n", path=path)
        )

    def presets(self) -> Race:
        ours = [self._ours(preset) for preset in ("balanced", "fast")]
        return Race("12 MP photos; peers with YOLO11n", self._wild, ours, self._rivals(self._yolo11n), ours)

    def survey(self) -> Race:
        if not self._args.survey:
            sys.exit("the case `survey` needs --survey FOLDER")
        photos = find_photos([self._args.survey])
        race = self._against_yolo11n("Survey photos of almost nobody", photos[:: math.ceil(len(photos) / 25)])
        return replace(race, rounds=3)

    def seedlings(self) -> Race:
        return self._against_yolo11n("A field of seedlings", find_photos([self._args.data / "cases/flood"]))

    def scree(self) -> Race:
        return self._against_yolo11n("Scree, from 9 px", find_photos([self._args.data / "cases/scree"]))

    def same_model(self) -> Race:
        checkpoint = self._args.data / "foreign/yolov5n.pt"
        model = self._made("stock-peer.onnx", lambda path: write_peer_onnx(checkpoint, path))
        training = sorted((self._args.data / "aerial/train").iterdir())
        int8 = self._made("stock-peer-int8.onnx", lambda path: write_int8(model, training, path))
        ours = [self._ours("fast", "same file", [model]), self._ours("fast", "same file, calibrated", [int8])]
        rivals = self._rivals(model)
        return Race(
            "12 MP photos; all with stock YOLOv5n at full scale",
            self._wild,
            ours,
            rivals,
            ours + rivals,
            2,
            sets=SETS,
        )

    def dense(self) -> Race:
        cascade, dense = self._ours("accurate"), self._ours("accurate", "the same experts, dense", dense=True)
        return Race("12 MP photos; no peer", self._wild, [cascade], [dense], [cascade, dense], rounds=1)

    def hd(self) -> Race:
        frames = [
            p.path for p in read_labels(self._args.data / "aerial/val_city.json") if p.size_wh[1] == 1080
        ]
        return self._against_yolo11n("HD frames of a city", frames[:4])

    def large(self) -> Race:
        photo = self._made("48mp.jpg", lambda path: write_48_megapixels(self._wild, path))
        return self._against_yolo11n("48 MP photos", [photo])

    def crowd(self) -> Race:
        return self._against_yolo11n(
            "12 MP photos of a crowd", [self._args.data / "aerial/train/MED_1036.jpg"]
        )

    def cold(self) -> Race:
        ours = ColdOurs("balanced", self._ours("balanced").detector)
        rivals = [ColdPeer(tool, self._peers, self._yolo11n) for tool in self._tools]
        return Race(
            "One 12 MP photo from a cold start",
            self._wild[:1],
            [ours],
            rivals,
            rounds=2,
            repeats_photos=False,
        )

    def onnxruntime(self) -> Race:
        return self._against_yolo11n("12 MP photos; all on ONNX Runtime", self._wild[1:3], "onnxruntime")

    @property
    def _tools(self) -> Sequence[str]:
        return TOOLS[:1] if self._args.quick else TOOLS

    def _against_yolo11n(self, title: str, photos: list[Path], runtime: str = "openvino") -> Race:
        ours = [self._ours(preset, backend=runtime) for preset in ("balanced", "fast")]
        return Race(title, photos, ours, self._rivals(self._yolo11n, runtime), rounds=2)

    def _ours(self, preset: str, name: str = "", engines: Sequence[Path] = (), **options) -> Ours:
        detector = Detector(engines or self._args.engine, preset, **options)
        return Ours(name or preset, self._stack.enter_context(detector))

    def _rivals(self, model: Path, runtime: str = "openvino") -> list[Peer | Ours]:
        return [Peer(tool, self._peers, model, runtime) for tool in self._tools]

    def _made(self, name: str, make: Callable[[Path], object]) -> Path:
        path = self._args.work / name
        if not path.exists():
            path.parent.mkdir(parents=True, exist_ok=True)
            make(path)
        return path


CASES = [name for name in vars(Cases) if not name.startswith("_")]


def take_turns(race: Race, quick: bool) -> dict[str, list[float]]:
    """Each contender's milliseconds a photo, in each round."""

    def seconds(contender, photos: list[Path]) -> float:
        start = time.perf_counter()
        contender.run(photos)
        return (time.perf_counter() - start) / len(photos)

    turns = []
    for contender in race.ours + race.rivals:
        is_pipelined = race.repeats_photos and isinstance(contender, Ours)
        warm_up_s = seconds(contender, race.photos[: CORES if is_pipelined else 1])
        # A folder keeps every core busy, which a turn of one photo would not.
        count = max(TURN_SECONDS / warm_up_s, CORES) if is_pipelined else 1
        turns.append((contender, race.photos * math.ceil(count / len(race.photos))))
    times = {contender.name: [] for contender, _ in turns}
    for _ in range(1 if quick else race.rounds):
        for contender, photos in turns:
            times[contender.name].append(1000 * seconds(contender, photos))
    return times


def report(race: Race, times: dict[str, list[float]], sets: dict[str, list]) -> str:
    median = {name: statistics.median(rounds) for name, rounds in times.items()}
    fastest_rival = min(median[rival.name] for rival in race.rivals)
    rows = []
    for contender in race.ours + race.rivals:
        name = contender.name
        row = {"Contender": name, "Arithmetic": "", "ms a photo": figure(median[name], 0)}
        if len(times[name]) > 1:
            row["Range"] = f"{min(times[name]):,.0f}-{max(times[name]):,.0f}"
        row["Speed-up"] = f"{fastest_rival / median[name]:.1f}x"
        if isinstance(contender, Ours):
            floor, gflops = floor_ms(contender, race.photos, overlapped=race.repeats_photos)
            row["Arithmetic"] = "+".join(
                dict.fromkeys(m.backend.precision for m in contender.detector.models)
            )
            row.update({"GFLOPs": figure(gflops, 0), "Floor, ms": figure(floor, 0)})
            row["Over floor"] = f"{median[name] / floor:.1f}x"
        if contender in race.scored:
            row.update(accuracy(contender, sets))
        rows.append(row)
    return f"### {race.title}\n\n{table(rows)}\n"


def accuracy(contender, sets: dict[str, list]) -> dict[str, str]:
    found = {name: contender.detections_to_score([p.path for p in photos]) for name, photos in sets.items()}
    scores = {name: evaluate(sets[name], found[name]) for name in sets}
    if len(sets) > 1:
        scores["pooled"] = evaluate(
            *([item for part in parts.values() for item in part] for parts in (sets, found))
        )
    shares = {name: part.found_at(FOUND_FALSE_ALARMS_PER_PHOTO) for name, part in scores.items()}
    return {
        f"{name} found, AP50": f"{share.count}/{share.total}, {scores[name].ap50:.3f}"
        for name, share in shares.items()
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    add = parser.add_argument
    add("data", type=Path, metavar="DATA")
    add("--peers", type=Path, required=True, metavar="PYTHON", help="the Python of the peers' environment")
    add("--case", action="append", choices=CASES, help="repeatable (default: all)")
    add("--survey", type=Path, metavar="FOLDER", help="a real flight, for the case of that name")
    add("--quick", action="store_true", help="one round, one peer, and scores on val_wild alone")
    add("--set", action="append", help="a set to score on; repeatable (default: two, or four for same_model)")
    add("--engine", action="append", default=[], help="in place of the bundled models")
    add("--work", type=Path, default=user_cache_path("sar-detect") / "peers", help="for the peers' models")
    args = parser.parse_args()

    # A cold start must not pay for compiling Python, which users do once: the warm-up fills this cache.
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    os.environ["PYTHONPYCACHEPREFIX"] = str(args.work / "bytecode")
    arithmetic = set()
    for case in args.case or CASES:
        with ExitStack() as stack:  # so that no race runs beside the models of the one before
            race = getattr(Cases(args, stack), case)()
            names = args.set or race.sets[: 1 if args.quick else None]
            sets = {name: read_labels(args.data / f"aerial/{name}.json") for name in names}
            print(report(race, take_turns(race, args.quick), sets), flush=True)
            arithmetic |= {
                (m.backend.name, m.backend.precision) for o in race.ours for m in o.detector.models
            }
    peaks = [
        f"{name} {precision} {peak_gflops(name, precision):,.0f}" for name, precision in sorted(arithmetic)
    ]
    print(
        f"Speed-up is over the fastest rival. Measured peak on {CORES} cores, in GFLOP/s: {', '.join(peaks)}."
    )


if __name__ == "__main__":
    main()
