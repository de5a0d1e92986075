"""Time the map on a generated survey, in CPU seconds: `python benchmarks/map.py --photos 2000 20000`."""

import argparse
import math
import tempfile
import time
from pathlib import Path

import cv2
import numpy as np

from sar_detect.geo.camera import Lens, Pose
from sar_detect.geo.plane import Plane
from sar_detect.mission.locating import Locator
from sar_detect.review.app import create_app
from sar_detect.review.map_routes import TILE_PX
from sar_detect.sources.tags import Tags
from sar_detect.store.folder import Writer
from sar_detect.store.records import PhotoRecord
from sar_detect.store.thumbnails import save_thumbnail

SCREEN_PX = 1000
STEPS_M = (60, 20)  # between lines, and along them: each photo shows 80 x 60 m


def write_survey(folder, count):
    rng, locator = np.random.default_rng(0), Locator()
    ground = cv2.resize(rng.integers(40, 200, (96, 128, 3), np.uint8), (384, 288))
    along = math.ceil(math.sqrt(count * STEPS_M[0] / STEPS_M[1]))
    metres = np.column_stack(np.divmod(np.arange(count), along)) * STEPS_M + rng.normal(0, 1, (count, 2))
    with Writer(folder) as writer:
        for number, (lon, lat) in enumerate(Plane(46.8, 9).to_lonlat(metres).tolist()):
            record = PhotoRecord(source=f"{number}.jpg", status="searched", width=4000, height=3000)
            pose = Pose(lat=lat, lon=lon, height_m=55, yaw_deg=rng.normal(0, 3), pitch_deg=-90)
            locator.locate(record, Tags(pose, Lens.from_fov(72)))
            save_thumbnail(folder, record, ground)
            writer.append(record, durable=False)


def timed(title, work, *arguments):
    start = time.process_time()
    result = work(*arguments)
    print(f"  {title}: {time.process_time() - start:.2f} s")
    return result


def fetch_screen(client, x, y, side):
    zoom = round(math.log2(SCREEN_PX / side / TILE_PX))
    columns, rows = (
        range(int((at - side / 2) * 2**zoom), int((at + side / 2) * 2**zoom) + 1) for at in (x, y)
    )
    assert 200 in {client.get(f"/tiles/photos/{zoom}/{i}/{j}").status_code for i in columns for j in rows}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--photos", type=int, nargs="+", default=[2000])
    cv2.setNumThreads(1)
    for count in parser.parse_args().photos:
        with tempfile.TemporaryDirectory() as folder:
            write_survey(Path(folder), count)
            print(f"{count:,} photos")
            client = create_app(Path(folder)).test_client()
            left, top, right, bottom = timed("outlines", client.get, "/api/map").json["regions"][0]["bounds"]
            x, y, side = (left + right) / 2, (top + bottom) / 2, max(right - left, bottom - top)
            timed("the whole search on a screen", fetch_screen, client, x, y, side)
            timed("300 m of it on a screen", fetch_screen, client, x, y, 300 / 27.4e6)
            assert timed("the html report", client.get, "/export/html").status_code == 200


if __name__ == "__main__":
    main()
