"""Searches from a stand-in aircraft. Arguments: a scratch folder, then the command of the Python to test."""

import json
import re
import socket
import subprocess
import sys
import time
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import rasterio
from PIL import Image

from benchmarks.stream_rig import FOV_DEG, METRES_A_PIXEL, START, Aircraft, free_port
from sar_detect.synthetic.flight import write_flight as write_photos
from tests.folders import read_records
from tests.models import blob_model
from tests.video import HEIGHT, WIDTH, wait_for, write_flight

PROGRAM = "import sys; from sar_detect.cli.main import sar_detect; sys.exit(sar_detect())"
TAKEOFF_ABOVE_M = 3
PATIENCE_S = 600


def write_valley(path):
    """Level, with the take-off on a terrace to its south. It is packed as national surveys pack theirs."""
    heights_m = np.full((600, 100), 700, np.float32)
    heights_m[-50:] += TAKEOFF_ABOVE_M
    lon, lat = START.to_lonlat(np.zeros((1, 2)))[0]
    grid = rasterio.Affine(1e-4, 0, lon - 0.005, 0, -1e-4, lat + 0.05)
    packing = {"compress": "lzw", "predictor": 3, "tiled": True}
    with rasterio.open(path, "w", "GTiff", 100, 600, 1, "EPSG:4326", grid, "float32", **packing) as file:
        file.write(heights_m, 1)
    return ["--dem", path, "--takeoff", lat - 0.008, lon]


def search_live(folder, command):
    """With a tiny model, since under qemu the bundled ones would take many seconds over a frame."""
    people_xy = [(100, y) for y in range(100, 1200, 200)]
    clip = write_flight(folder / "clip.mp4", people_xy, length=1200, px_a_frame=250 / 30)
    model = ["--engine", blob_model(folder / "blob.onnx"), "--person-px", "16-60"]
    url, lines = f"udp://127.0.0.1:{free_port(socket.SOCK_DGRAM)}", folder / "alerts.jsonl"

    def placed():
        assert search.poll() is None, "the search ended"
        whole = map(json.loads, lines.read_text().split("\n")[:-1])
        return next((line for line in whole if line["type"] == "alert" and "lat" in line), None)

    with socket.socket(type=socket.SOCK_DGRAM) as atak, Aircraft(clip, url, "mpegts") as aircraft:
        atak.bind(("127.0.0.1", 0))
        atak.settimeout(PATIENCE_S)
        options = [*aircraft.options, *model, *write_valley(folder / "valley.tif"), "--out", folder / "live"]
        options += ["--alert-json", "--alert-cot", f"udp://127.0.0.1:{atak.getsockname()[1]}"]
        with lines.open("w") as file:
            search = subprocess.Popen([*command, "stream", url, *map(str, options)], stdout=file)
        try:
            alert = wait_for(placed, PATIENCE_S)
            wait_for(lambda: re.search(r"46\.8\d+,9\.49\d+", str(aircraft.texts)), PATIENCE_S)
            while "person" not in ElementTree.fromstring(atak.recv(65536)).find("detail/contact").get(
                "callsign"
            ):
                assert search.poll() is None, "the search ended"
            search.terminate()
            assert search.wait(PATIENCE_S) == 0
        finally:
            search.kill()

    person_m, aircraft_m = START.to_metres(
        np.array([[alert["lon"], alert["lat"]], [alert["aircraft_lon"], alert["aircraft_lat"]]])
    )
    metres_a_pixel = METRES_A_PIXEL + TAKEOFF_ABOVE_M * np.tan(np.radians(FOV_DEG / 2)) / (WIDTH / 2)
    from_middle_px = np.reshape(alert["box"], (2, 2)).mean(0) - (WIDTH / 2, HEIGHT / 2)
    assert alert["ground"] == "terrain" and abs(from_middle_px[0] + 60) < 4, alert
    assert np.allclose(person_m - aircraft_m, from_middle_px * (1, -1) * metres_a_pixel, atol=0.15), alert
    print("A live alert, placed on the elevation model, went out over MAVLink and to ATAK")


def search_photo(folder, command):
    """With the bundled models, against this machine's own result."""
    with Image.open(write_photos(folder / "flight").photos[4]) as photo:
        photo.crop((492, 1002, 748, 1258)).save(folder / "person.png")
    options = ["--preset", "live", "--person-px", "24-48", "--backend", "onnxruntime", "--precision", "fp32"]
    best = []
    for name, program in ("here", [sys.executable, "-c", PROGRAM]), ("there", command):
        arguments = ["run", folder / "person.png", "--out", folder / name, *options]
        subprocess.run([*program, *arguments], check=True, stdout=subprocess.DEVNULL, timeout=PATIENCE_S)
        (record,) = read_records(folder / name)
        best.append(max(record.detections, key=lambda sighting: sighting.score))
    here, there = best
    assert abs(here.score - there.score) < 0.02 and np.allclose(here.box, there.box, atol=0.5), best
    print(f"The bundled models give a drawn person {there.score:.2f}, and {here.score:.2f} on this machine")


if __name__ == "__main__":
    for search in search_live, search_photo:
        start_s = time.monotonic()
        search(Path(sys.argv[1]), [*sys.argv[2:], "-c", PROGRAM])
        print(f"  in {time.monotonic() - start_s:.0f} s", flush=True)
