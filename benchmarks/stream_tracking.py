"""People found, alerts a person and false alerts a minute, against single frames, on one live flight.

python benchmarks/stream_tracking.py LABELS.json... [STREAM OPTIONS]

Boxes are matched to labels by where the flight was, which frame numbers and MAVLink positions tell.
"""

from __future__ import annotations

import argparse
import subprocess
import tempfile
from collections import Counter
from pathlib import Path

import numpy as np
from stream_rig import (
    METRES_A_PIXEL,
    SPEED_M_S,
    START,
    Aircraft,
    RtspServer,
    add_flight_arguments,
    flight_over,
    start_stream,
)

from sar_detect import Mission
from sar_detect.boxes import centres, sizes_px
from sar_detect.cli.stream_options import BUNDLED_ALERT_SCORE
from sar_detect.store.records import Box


def fly(clip: Path, folder: Path, options: list[str]) -> None:
    with RtspServer(folder) as server:
        aircraft = Aircraft(clip, server.url, loops=False)
        arguments = [server.url, *aircraft.options, "--out", folder / "out", "--alert-json", *options]
        with (folder / "lines").open("w") as lines:
            stream = start_stream(*arguments, stdout=lines, stderr=subprocess.DEVNULL)
        while "no signal" not in (folder / "lines").read_text():  # it is ready, and waiting for pictures
            assert stream.poll() is None, "sar-detect stream ended"
            aircraft.landed.wait(0.2)
        with aircraft:
            aircraft.landed.wait()
        stream.terminate()
        stream.wait()


def print_scores(mission: Mission, people: np.ndarray, fps: int) -> None:
    """`people` are boxes in pixels of the first frame, so that those ahead have negative y."""
    alerts, min_score = mission.alerts.values(), mission.runs.min_score
    frames = {r.frame: r for r in mission.pictures if r.was_searched and r.aircraft and r.aircraft.fix}
    north_m = START.to_metres(np.array([record.aircraft.fix[::-1] for record in frames.values()]))[:, 1]
    # Frame numbers are exact where arrival times jitter. It joined at a key frame, so on a whole second.
    joined_s = np.round(np.median(north_m / SPEED_M_S - np.array(list(frames)) / fps))
    flown_px = {number: (joined_s + number / fps) * SPEED_M_S / METRES_A_PIXEL for number in frames}

    def person_at(frame: int, box: Box) -> int | None:
        xy = centres(np.array(box)) - [0, flown_px[frame]]
        distances = np.linalg.norm(centres(people) - xy, axis=1) / sizes_px(people)
        return int(distances.argmin()) if len(people) and distances.min() < 0.75 else None

    minutes = np.ptp([record.time_s for record in frames.values()]) / 60
    chances = sum(
        abs(centres(people)[:, 1] + flown_px[n] - r.height / 2) < r.height / 2 for n, r in frames.items()
    )
    boxes = [(n, s, person_at(n, s.box)) for n, record in frames.items() for s in record.detections]
    latest = {alert.number: alert for alert in alerts if alert.frame in frames}.values()
    print(f"{np.count_nonzero(chances)} people, {minutes:.1f} minutes, {len(frames)} frames\n")
    print("| Counted | People found | Each, how many times | False a minute |")
    print("|---" * 4 + "|")

    def print_row(title: str, people_told: Counter) -> None:
        false = people_told.pop(None, 0)
        each = sum(people_told.values()) / max(len(people_told), 1)
        print(f"| {title} | {len(people_told)} | {each:.2f} | {false / minutes:.1f} |")

    print_row("Alerts", Counter(person_at(alert.frame, alert.box) for alert in latest))
    shown = (max(find.members, key=lambda each: each.seen[0][1].score).seen[0] for find in mission.finds())
    print_row("Finds", Counter(person_at(r.frame, s.box) for r, s in shown if r.frame in frames))
    tracks = {(s.track, person) for _, s, person in boxes if s.score >= min_score}
    print_row(f"Tracks with a box at {min_score:g}", Counter(person for _, person in tracks))
    for least in (min_score, BUNDLED_ALERT_SCORE):
        seen = {(n, person) for n, s, person in boxes if s.score >= least and person is not None}
        counts = Counter(person for _, person in seen)
        in_one_frame = sum(min(count / max(chances[person], 1), 1) for person, count in counts.items())
        print(f"| One frame at {least:g}, on average | {in_one_frame:.1f} | | |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    add_flight_arguments(parser, size="1920x1080")
    args, options = parser.parse_known_args()
    clip, people = flight_over(args)
    with tempfile.TemporaryDirectory() as name:
        fly(clip, Path(name), options)
        print_scores(Mission(Path(name) / "out"), people, args.fps)


if __name__ == "__main__":
    main()
