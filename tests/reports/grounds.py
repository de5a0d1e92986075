"""Flights and maps whose colours tell where on the ground each pixel is."""

import io
import sqlite3
from contextlib import closing

import cv2
import numpy as np
from PIL import Image

from sar_detect.reports.mercator import View, to_world, world_m
from sar_detect.store.thumbnails import save_thumbnail
from tests.folders import write
from tests.geo.scenes import LAT, LON, lat_lon, pose, searched

GREEN, RED = (60, 140, 60), (250, 0, 0)


def view_round(lat=LAT, lon=LON, pixel_m=0.25, side_px=512):
    x, y = to_world(np.array([[lon, lat]]))[0]
    return View.round(x, y, pixel_m / world_m(y), side_px, side_px)


def red_spot(rgba, view):
    """The latitude and longitude of the middle of what is red."""
    rows, columns = np.nonzero((rgba[..., 0] > 150) & (rgba[..., 1] < 70) & (rgba[..., 3] > 0))
    return view.lonlat(np.array([[columns.mean(), rows.mean()]]) + 0.5)[0, ::-1]


def fly(folder, records, **settings):
    """Their thumbnails are green, with a red spot on each box. They have no originals."""
    mission = write(folder, records, **settings)
    for record in records:
        rgb = np.full((288, 384, 3), GREEN, np.uint8)
        for each in record.detections:
            middle = np.reshape(each.box, (2, 2)).mean(0) * 384 / record.width - 0.5
            cv2.circle(rgb, (middle * 16).round().astype(int), 4 * 16, RED, cv2.FILLED, shift=4)
        save_thumbnail(folder, record, rgb)
    return mission


def survey_with_a_stray(folder):
    """200 x 75 m with two finds, and a photo 17 km to the east."""
    records = [searched(pose(east), [(2000, 1500)] * (east != 50)) for east in (0, 50, 100)]
    return fly(folder, [*records, searched(pose(17_000))])


def write_mbtiles(path, levels, lat=LAT, lon=LON, facts=()):
    """`levels` gives each zoom's colour, and how many tiles it reaches from a red spot 20 m to the north."""
    with closing(sqlite3.connect(path)) as file:
        file.execute("CREATE TABLE metadata (name, value)")
        file.execute("CREATE TABLE tiles (zoom_level, tile_column, tile_row, tile_data)")
        file.executemany("INSERT INTO metadata VALUES (?, ?)", dict(facts).items())
        for zoom, (colour, reach) in levels.items():
            spot = to_world(np.array([[lon, lat + lat_lon(0, 20)[0] - LAT]]))[0] * 2**zoom
            for step in np.ndindex(2 * reach + 1, 2 * reach + 1):
                column, row = (spot.astype(int) + step - reach).tolist()
                rgb, content = np.full((256, 256, 3), colour, np.uint8), io.BytesIO()
                middle = ((spot - (column, row)) * 256 - 0.5) * 16
                cv2.circle(rgb, middle.round().astype(int), 5 * 16, RED, cv2.FILLED, shift=4)
                Image.fromarray(rgb).save(content, "PNG")
                row = row if dict(facts).get("scheme") == "xyz" else 2**zoom - 1 - row
                file.execute(
                    "INSERT INTO tiles VALUES (?, ?, ?, ?)", (zoom, column % 2**zoom, row, content.getvalue())
                )
        file.commit()
    return path
