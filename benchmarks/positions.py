"""Measure positions, merging and coverage: `python -m benchmarks.positions DATA`."""

from __future__ import annotations

import argparse
import json
import statistics
import tempfile
import time
from pathlib import Path
from typing import Any, Callable

import numpy as np
import pyproj
import shapely

from benchmarks.registration import registered
from sar_detect import Mission
from sar_detect.detections import Detections
from sar_detect.geo.areas import Area
from sar_detect.geo.camera import Lens, Pose
from sar_detect.geo.plane import Plane
from sar_detect.mission.coverage import measure_coverage
from sar_detect.mission.locating import Locator, projection_of
from sar_detect.reports.formats import render_report
from sar_detect.sources.tags import Tags, read_tags
from sar_detect.store.folder import Writer
from sar_detect.store.records import PhotoRecord

REFERENCE = "field/photos/dji_p4rtk_reference"
SURVEY_WH, SURVEY_LENS, SURVEY_HEIGHT_M = (4000, 3000), Lens.from_fov(73.7), 50.0  # 75 m by 56 m a photo


def located(
    locator: Locator, name: str, tags: Tags, size_wh: Any, xyxy: Any, scores: Any = None
) -> PhotoRecord:
    """The record that a search writes when the detector gives these boxes."""
    record = PhotoRecord(
        source=name, status="searched", width=size_wh[0], height=size_wh[1], person_px=(8, 160)
    )
    xyxy = np.reshape(xyxy, (-1, 4))
    record.add_detections(Detections(xyxy, np.full(len(xyxy), 0.9) if scores is None else scores), 0.3)
    locator.locate(record, tags)
    return record


def write(folder: Path, records: list[PhotoRecord]) -> None:
    with Writer(folder) as writer:
        mission = Mission(folder)
        for record in records:
            mission.add(record)
            writer.append(record, durable=False)


def grouped(records: list[PhotoRecord]) -> list[list[str]]:
    """The ids of each find's sightings."""
    with tempfile.TemporaryDirectory() as folder:
        write(Path(folder), records)
        return [[sighting.id for _, sighting in find.sightings] for find in Mission(folder, 0).finds()]


def check_points(shared: Path, locator: Locator) -> tuple[np.ndarray, np.ndarray]:
    """The error and the radius of each sighting of a check point, in metres."""
    crs, *rows = (shared / REFERENCE / "checkpoints.txt").read_text().splitlines()
    to_map = pyproj.Transformer.from_crs("EPSG:4326", crs, always_xy=True)
    with tempfile.TemporaryDirectory() as work:
        records = registered(sorted((shared / REFERENCE).glob("100_*.tif")), Path(work), locator)
    errors, radii = [], []
    for east, north, _, x, y, name, _ in map(str.split, rows):
        (sighting,) = projection_of(records[shared / REFERENCE / name]).locate(
            np.array([[x, y]], float) + 0.5
        )
        errors.append(
            np.hypot(*np.subtract(to_map.transform(sighting.lon, sighting.lat), [float(east), float(north)]))
        )
        radii.append(sighting.error_m)
    return np.array(errors), np.array(radii)


def labelled_flight(shared: Path) -> list[list[int]]:
    """The annotation ids of val_flight's boxes, grouped into finds."""
    labels = json.loads((shared / "aerial/val_flight.json").read_text())
    records, ids = [], {}
    for image in labels["images"]:
        people = [a for a in labels["annotations"] if a["image_id"] == image["id"] and not a["iscrowd"]]
        boxes = [[x, y, x + w, y + h] for x, y, w, h in (person["bbox"] for person in people)]
        tags = read_tags(shared / "aerial" / image["file_name"])
        records.append(located(Locator(), image["file_name"], tags, (image["width"], image["height"]), boxes))
        ids.update({sighting.id: person["id"] for sighting, person in zip(records[-1].detections, people)})
    return sorted(sorted(ids[id_] for id_ in find) for find in grouped(records))


def survey(photos: int, things: int, seed: int = 0) -> tuple[list[PhotoRecord], dict[str, int]]:
    """A simulated survey with typical sensor errors, over ground 8 m below the take-off.

    Each thing is noticed in about half the photos that show it. Also gives the thing behind each sighting.
    """
    rng, plane, locator = np.random.default_rng(seed), Plane(46.8, 8.2), Locator()
    rows = round((photos * 2) ** 0.5)
    cameras = np.array(
        [(n // rows * 55, (n % rows) * (1 - n // rows % 2 * 2) % rows * 28) for n in range(photos)]
    )
    truth = rng.uniform(0, cameras.max(axis=0), (things, 2))
    px_per_m = SURVEY_LENS.focal_px(SURVEY_WH) / (SURVEY_HEIGHT_M + 8)
    records, thing_of = [], {}
    for number, camera in enumerate(cameras):
        xy = (truth - camera) * [px_per_m, -px_per_m] + np.divide(SURVEY_WH, 2)
        seen = np.flatnonzero(((xy > 20) & (xy < np.subtract(SURVEY_WH, 20))).all(axis=1))
        seen = seen[rng.random(len(seen)) < 0.5]
        lon, lat = plane.to_lonlat(camera + rng.normal(0, 1, (1, 2)))[0].tolist()
        yaw, pitch = rng.normal([0, -90], [3, 0.7]).tolist()
        tags = Tags(
            Pose(lat=lat, lon=lon, height_m=SURVEY_HEIGHT_M, yaw_deg=yaw, pitch_deg=pitch), SURVEY_LENS
        )
        boxes, scores = np.hstack([xy[seen] - 20, xy[seen] + 20]), np.sort(rng.beta(1, 4, len(seen)))[::-1]
        records.append(located(locator, f"DJI_{number:05}.JPG", tags, SURVEY_WH, boxes, scores))
        thing_of.update(zip((sighting.id for sighting in records[-1].sightings), seen.tolist()))
    return records, thing_of


def median_ms(work: Callable[[], Any], repeats: int) -> float:
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        work()
        times.append(1000 * (time.perf_counter() - start))
    return statistics.median(times)


def print_accuracy(shared: Path) -> None:
    for name, locator in (
        ("surface model", Locator(shared / REFERENCE / "dsm.tif")),
        ("measured ground", Locator()),
        ("tags alone, surface model", Locator(shared / REFERENCE / "dsm.tif", trust_tags=True)),
        ("tags alone, level ground", Locator(trust_tags=True)),
    ):
        errors, radii = check_points(shared, locator)
        print(
            f"{name}: median error {np.median(errors):.1f} m, worst {errors.max():.1f} m, "
            f"{(errors <= radii).sum()} of {len(errors)} inside their radius, "
            f"median radius {np.median(radii):.1f} m ({np.median(radii) / np.median(errors):.1f}x)"
        )
    print("val_flight's boxes, grouped:", labelled_flight(shared))


def print_loading(photos: int) -> None:
    records, thing_of = survey(photos, 5 * photos)
    detected = {sighting.id for record in records for sighting in record.detections}
    finds = grouped(records)
    mixed = sum(len({thing_of[id_] for id_ in find}) > 1 for find in finds)
    strong = [{thing_of[id_] for id_ in detected.intersection(find)} for find in finds]
    print(
        f"simulated: {photos:,} photos, {len(thing_of):,} sightings of {len(set(thing_of.values())):,} "
        f"things; {len(finds):,} finds, {mixed:,} of them mixing things; counting detections only, "
        f"{sum(map(bool, strong)):,} finds, {sum(len(things) > 1 for things in strong):,} mixing"
    )
    area = shapely.from_wkt([record.footprint for record in records])
    area = Area(shapely.box(*shapely.total_bounds(area)))
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        write(folder, records)
        for step, work in {
            "finds": lambda: Mission(folder).finds(),
            "coverage": lambda: measure_coverage(records, area),
            **{
                f"report {f}": lambda f=f: render_report(Mission(folder), f, area)
                for f in ("caltopo", "csv", "html")
            },
        }.items():
            print(f"  {step}: {median_ms(work, 3):.0f} ms")


def print_cost_per_photo(shared: Path) -> None:
    corners = np.random.default_rng(0).uniform(0, 880, (10, 2))
    boxes, path = np.hstack([corners, corners + 20]), shared / REFERENCE / "100_0005_0018.tif"
    photo, tags = (shared / "aerial/val_flight/DJI_0031.JPG").read_bytes(), read_tags(path)
    print(f"reading a photo's tags: {median_ms(lambda: read_tags(photo), 50):.2f} ms")
    for name, locator in (
        ("level ground", Locator()),
        ("surface model", Locator(shared / REFERENCE / "dsm.tif")),
    ):

        def work(locator: Locator = locator) -> None:
            locator.extra_person_px(tags, (5472, 3648))
            located(locator, "photo", tags, (5472, 3648), boxes * 4)

        print(f"scales, 10 positions and a footprint, {name}: {median_ms(work, 50):.2f} ms")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("shared", type=Path, help="the folder of sample data")
    parser.add_argument("--photos", type=int, default=2000, help="in the simulated survey")
    args = parser.parse_args()
    print_accuracy(args.shared)
    print_cost_per_photo(args.shared)
    print_loading(args.photos)


if __name__ == "__main__":
    main()
