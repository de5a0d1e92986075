"""The rate and delay of `sar-detect stream` with its defaults, over RTSP with MAVLink.

python benchmarks/stream_speed.py LABELS.json... [--size 3840x2160] [--seconds 20] [--people 20] [OPTIONS]

Other options go to `stream`. On a busy machine, only the CPU time means anything.
"""

from __future__ import annotations

import argparse
import json
import os
import subprocess
import tempfile
import time
from pathlib import Path

from stream_rig import Aircraft, RtspServer, add_flight_arguments, flight_over, start_stream

from sar_detect import Mission
from sar_detect.bench.stream import WARM_UP_S, rate_and_delay


def cpu_s(pid: int) -> float:
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    add_flight_arguments(parser, size="1920x1080")
    parser.add_argument("--seconds", type=float, default=20)
    args, options = parser.parse_known_args()
    clip, _ = flight_over(args, seconds=args.seconds + 5)
    with tempfile.TemporaryDirectory() as name, RtspServer(Path(name)) as server:
        with Aircraft(clip, server.url) as aircraft:
            arguments = [server.url, *aircraft.options, "--out", f"{name}/out", "--alert-json", *options]
            stream = start_stream(*arguments, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL)
            assert stream.stdout is not None
            next(line for line in stream.stdout if json.loads(line).get("state") == "searching")
            time.sleep(WARM_UP_S)
            used_s = -cpu_s(stream.pid)
            time.sleep(args.seconds)
            used_s += cpu_s(stream.pid)
            stream.terminate()
            stream.communicate()
        records = list(Mission(Path(name) / "out").records.values())
    figures = {**rate_and_delay(records), "gaps": sum(record.status == "failed" for record in records)}
    print(json.dumps({**figures, "cores_used": round(used_s / args.seconds, 2)}))


if __name__ == "__main__":
    main()
