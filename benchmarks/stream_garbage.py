"""How soon frames come again after garbage on UDP, from the moment that the video is back.

python benchmarks/stream_garbage.py CLIP [--seconds 1 3 7]

CLIP must repeat its parameter sets, as those do that stream_speed.py leaves in the user's cache folder.
"""

from __future__ import annotations

import argparse
import os
import socket
import time
from pathlib import Path

from stream_rig import Aircraft, free_port

from sar_detect.sources.live import Camera


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("clip", type=Path)
    parser.add_argument("--seconds", type=float, nargs="+", default=[1, 3, 7], help="of each bout of garbage")
    args = parser.parse_args()
    for scheme, form in ("udp", "mpegts"), ("udp", "h264"), ("rtp", "rtp"):
        address, delays_s = ("127.0.0.1", free_port(socket.SOCK_DGRAM)), []
        url = "{}://{}:{}".format(scheme, *address)
        with Camera(url) as camera, socket.socket(type=socket.SOCK_DGRAM) as sender:
            for seconds in [args.seconds[0], *args.seconds]:  # the first comes before any video
                end_s = time.monotonic() + seconds
                while time.monotonic() < end_s:
                    sender.sendto(os.urandom(1316), address)
                    time.sleep(0.002)
                camera.take(0)
                with Aircraft(args.clip, url, form) as aircraft:
                    while not (arrival := camera.take(1)) or arrival.frame.damaged:
                        assert time.monotonic() < end_s + 20, f"no picture came over {url}"
                    delays_s.append(time.time() - aircraft.signal_returns_unix_s[0])
                    time.sleep(0.5)
        print(f"{scheme} {form}:", *(f"{delay_s:.2f}" for delay_s in delays_s), "s")


if __name__ == "__main__":
    main()
