"""Measure registration on real flights: `python -m benchmarks.registration FLIGHTS PART...`.

FLIGHTS holds a folder of photos for each of brighton, caliterra, lewis, garfield_msp and seneca.
docs/registration.md says what each part measures. Times are processor time on one thread.
"""

from __future__ import annotations

import argparse
import json
import re
import shutil
import tempfile
import time
from collections import Counter
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Iterator

import cv2
import numpy as np
import psutil

from benchmarks.pasted_people import Truth, paste_people
from sar_detect import Detector, Mission, search_files
from sar_detect.boxes import iou
from sar_detect.geo.camera import Pose
from sar_detect.geo.plane import Plane
from sar_detect.geo.projection import Position, Projection
from sar_detect.mission.finds import Find
from sar_detect.mission.locating import Locator, projection_of, view_of
from sar_detect.registration.features import take_features
from sar_detect.registration.survey import Survey
from sar_detect.sources.photos import read_photo
from sar_detect.sources.tags import read_tags
from sar_detect.store.records import PhotoRecord, Sighting

FLIGHTS = ("caliterra", "lewis", "garfield_msp", "seneca")
GROUP, GROUP_REACH_M = Plane(46.842473, -91.993870), 2.5
# Each keeps the length of what it replaces, so the file stays whole.
BRIGHTON_EDITS = {
    "as it is": (rb"^$", lambda found: b""),
    "gimbal angles zeroed": (
        rb'(?<=Gimbal)(\w+Degree=")([^"]+)',
        lambda f: f[1] + b"0".rjust(len(f[2]), b"0"),
    ),
    "heights of 125 m": (rb'(RelativeAltitude=")([^"]+)', lambda f: f[1] + b"125.".ljust(len(f[2]), b"0")),
}
CHECKS = np.array([[0.5, 0.5], [0.2, 0.2], [0.8, 0.2], [0.2, 0.8], [0.8, 0.8]])
PASTING_SEED = 4  # the rules for merging were designed on seeds 1 to 3
SAME_BOX_IOU = 0.05  # low, since a box may hold a person with their shadow
spent_s: Counter[str] = Counter()


@contextmanager
def timed(stage: str) -> Iterator[None]:
    start = time.process_time()
    yield
    spent_s[stage] += time.process_time() - start


def registered(
    photos: list[Path], work: Path, locator: Locator | None = None, only_fixes: bool = False
) -> dict[Path, PhotoRecord]:
    """As `run` places them, without the search."""
    locator, records = locator or Locator(), {}
    with tempfile.TemporaryDirectory(dir=work) as folder, closing(Survey(Path(folder, "survey"))) as survey:
        for path in photos:
            rgb, tags = read_photo(path), read_tags(path)
            tags = tags._replace(pose=Pose(lat=tags.pose.lat, lon=tags.pose.lon)) if only_fixes else tags
            record = PhotoRecord(source=str(path), status="searched", width=rgb.shape[1], height=rgb.shape[0])
            locator.locate(record, tags)
            records[record.key] = record
            with timed("features"):
                features = take_features(rgb).pack()
            with timed("ties"):
                survey.add(record.key, tags.pose.fix, "colour", features)
        with timed("solving and placing"):
            for key, measurement in survey.measure(lambda key: view_of(records[key])):
                records[key].measured = measurement
                locator.locate(records[key])
    return {Path(key): record for key, record in records.items()}


def held_out_ties(records: dict[Path, PhotoRecord]) -> Iterator[tuple[Path, Path, np.ndarray]]:
    """By OpenCV's own SIFT, which registration does not use, between each photo and six near it."""
    sift, clahe, features = cv2.SIFT.create(1500, contrastThreshold=0.015), cv2.createCLAHE(3), []
    for path, record in records.items():
        size_wh = 640, 640 * record.height // record.width
        grey = cv2.resize(
            cv2.cvtColor(read_photo(path), cv2.COLOR_RGB2GRAY), size_wh, interpolation=cv2.INTER_AREA
        )
        spots, looks = sift.detectAndCompute(clahe.apply(grey), None)
        features.append((cv2.KeyPoint.convert(spots) + 0.25, np.sqrt(looks / looks.sum(1, keepdims=True))))
    paths, fixes = list(records), np.array([record.tagged_pose.fix[::-1] for record in records.values()])
    places = Plane(*fixes[0, ::-1]).to_metres(fixes)
    nearest = np.argsort(np.linalg.norm(places[:, None] - places, axis=2), axis=1)[:, [1, 2, 3, 5, 8, 12]]
    for a, b in sorted({(min(a, b), max(a, b)) for a, row in enumerate(nearest.tolist()) for b in row}):
        apart = 1 - features[a][1] @ features[b][1].T
        best, second = np.partition(apart, 1, axis=1)[:, :2].T
        spots = np.hstack([features[a][0], features[b][0][apart.argmin(axis=1)]])[best < 0.55 * second]
        for fit, tolerance_px in (cv2.findHomography, 25), (cv2.findFundamentalMat, 1.5):
            fits = fit(spots[:, :2], spots[:, 2:], cv2.RANSAC, tolerance_px)[1] if len(spots) >= 20 else None
            spots = spots[:0] if fits is None else spots[fits.ravel() > 0]
        if len(spots) >= 15:
            scales = np.repeat([records[paths[at]].width / 640 for at in (a, b)], 2)
            yield paths[a], paths[b], spots[:40] * scales


def apart_m(a: Position | Plane, b: Position | Sighting) -> float:
    return float(np.hypot(*Plane(a.lat, a.lon).to_metres(np.array([[b.lon, b.lat]]))[0]))


def print_flights(data: Path, work: Path) -> None:
    count = 0
    spent_s.clear()
    for name in FLIGHTS:
        records = registered(sorted((data / name).iterdir()), work)
        views, rows = {path: projection_of(record) for path, record in records.items()}, []
        for a, b, spots in held_out_ties(records):
            for one, other in zip(views[a].locate(spots[:, :2]), views[b].locate(spots[:, 2:])):
                if not (isinstance(one, str) or isinstance(other, str)):
                    rows.append((apart_m(one, other), min(one.error_m, other.error_m)))
        apart, radii = np.transpose(rows)
        measured, placed = (
            sum(bool(getattr(r, field)) for r in records.values()) for field in ("measured", "ground")
        )
        print(
            f"{name}: {measured} measured, {placed} placed of {len(records)}; {len(apart):,} held-out ties "
            f"{np.median(apart):.2f} m apart ({np.percentile(apart, 90):.1f} m at the 90th percentile), "
            f"{np.mean(apart <= radii):.1%} within the smaller radius (median {np.median(radii):.1f} m)"
        )
        count += len(records)
    print(
        "ms a photo:",
        ", ".join(f"{stage} {1000 * seconds / count:.1f}" for stage, seconds in spent_s.items()),
    )


def print_brighton(data: Path, work: Path) -> None:
    """The group's boxes are those that the unaltered flight puts within `GROUP_REACH_M` of its best find."""
    boxes: dict[str, list] = {}
    for name, (pattern, edit) in BRIGHTON_EDITS.items():
        card = work / f"brighton, {name}"
        shutil.rmtree(card, ignore_errors=True)
        card.mkdir()
        for path in (data / "brighton").iterdir():
            (card / path.name).write_bytes(re.sub(pattern, edit, path.read_bytes()))
        finds = search_files(card, card / "results").finds()
        every = [(find, Path(record.source).name, seen) for find in finds for record, seen in find.sightings]
        for _, photo, seen in () if boxes else list(every):
            if apart_m(finds[0].position, seen) < GROUP_REACH_M:
                boxes.setdefault(photo, []).append(seen.box)
        group = [
            (find.number, apart_m(GROUP, seen), seen.error_m)
            for find, photo, seen in every
            if photo in boxes and iou(np.array([seen.box]), np.array(boxes[photo])).max() > 0.5
        ]
        numbers, errors, radii = zip(*group)
        print(
            f"{name}: {len(group)} sightings in {len(boxes)} photos, at worst {max(errors):.1f} m out, "
            f"{np.less(errors, radii).sum()} inside their radius; finds of {list(Counter(numbers).values())}"
        )


def pasted_flight(data: Path, work: Path, name: str) -> tuple[Mission, Truth]:
    """The photos are kept in `work`, and so are the results, which a later call goes on from."""
    card, truth = work / name, work / f"{name}.json"
    if not truth.exists():
        records = registered(sorted((data / name).iterdir()), work)
        views: dict[Path, Projection] = {path: projection_of(r) for path, r in records.items() if r.measured}
        truth.write_text(json.dumps(paste_people(views, card, len(views) // 2, PASTING_SEED)))
    search_files(card, work / f"{name} results")
    return Mission(work / f"{name} results", weak_from=0), json.loads(truth.read_text())


def people_in(find: Find, truth: Truth) -> list[list[int]]:
    """For each sighting, the pasted people that its box overlaps, the most first."""
    shown = []
    for record, seen in find.sightings:
        people = truth[Path(record.source).name]
        overlaps = iou(np.array([seen.box]), np.reshape([box for _, box in people], (-1, 4)))[0]
        shown.append([people[at][0] for at in np.argsort(-overlaps) if overlaps[at] > SAME_BOX_IOU])
    return shown


def false_alarms(ranked: list[tuple[float, set]], people: int, share: float) -> int | None:
    """Passed, going down the ranks, before `share` of the people are found."""
    found, passed = set(), 0
    for _, shown in sorted(ranked, key=lambda item: -item[0]):
        found, passed = found | shown, passed + (not shown)
        if len(found) >= share * people:
            return passed
    return None


def print_pasted(data: Path, work: Path) -> None:
    """Strictly, a box shows whom it overlaps most. Loosely, a box over two people may show either."""
    people, every, mixed = 0, 0, Counter()
    finds_of = {"strictly": Counter(), "loosely": Counter()}
    ranked: dict[str, list] = {"single photos": [], "finds by score": [], "finds by evidence": []}
    for name in FLIGHTS:
        mission, truth = pasted_flight(data, work, name)
        people += len({person for boxes in truth.values() for person, _ in boxes})
        for find in mission.finds():
            shown, every = people_in(find, truth), every + (not find.is_weak)
            own = [{(name, person) for person in overlapped[:1]} for overlapped in shown]
            ranked["single photos"] += zip((seen.score for _, seen in find.sightings), own)
            ranked["finds by score"].append((find.score, set().union(*own)))
            ranked["finds by evidence"].append((find.evidence + (not find.is_weak), set().union(*own)))
            if any(own) and not find.is_weak:
                ((person, _),) = Counter(overlapped[0] for overlapped in shown if overlapped).most_common(1)
                finds_of["strictly"].update(set().union(*own))
                finds_of["loosely"][name, person] += 1
                mixed["strictly"] += any(overlapped[:1] != [person] for overlapped in shown)
                mixed["loosely"] += any(person not in overlapped for overlapped in shown)
    for way, counts in finds_of.items():
        print(
            f"{way}: of {people} people, {len(counts)} give a find and {list(counts.values()).count(1)} "
            f"exactly one; {mixed[way]} of {every} finds mix a person with something else"
        )
    for kind, items in ranked.items():
        print(
            f"false alarms at 80, 90 and 95% found, {kind}:",
            *(false_alarms(items, people, s) for s in (0.8, 0.9, 0.95)),
        )


def print_cost(data: Path, work: Path) -> None:
    """What whole runs take beyond those with --trust-tags. Only a quiet machine gives true figures."""
    extra_s, count = np.zeros(2), 0
    # Measured heights change the sizes searched, which would swamp the difference.
    with Detector(person_px=(20, 160)) as detector:
        for name in FLIGHTS:
            for trust_tags, sign in (True, -1), (False, 1):
                with tempfile.TemporaryDirectory(dir=work) as folder:
                    start_s = time.perf_counter(), time.process_time()
                    mission = search_files(data / name, folder, detector, Locator(trust_tags=trust_tags))
                    extra_s += sign * np.subtract((time.perf_counter(), time.process_time()), start_s)
            count += len(mission.pictures)
    print("ms a photo: {:.1f} on the clock, {:.1f} of processor time".format(*(1000 * extra_s / count)))


def print_subsets(data: Path, work: Path, size: int = 29) -> None:
    """Short flights of a fixed wing, with no tag but the fix, against the whole flight with all its tags."""
    whole = registered(paths := sorted((data / "seneca").iterdir()), work)
    for start in range(0, len(paths) - size + 1, 23):
        rows = []
        for path, record in registered(paths[start : start + size], work, only_fixes=True).items():
            xy = CHECKS * (record.width, record.height)
            for one, other in zip(projection_of(record).locate(xy), projection_of(whole[path]).locate(xy)):
                if not (isinstance(one, str) or isinstance(other, str)):
                    rows.append((apart_m(one, other), one.error_m))
        errors, radii = np.transpose(rows)
        print(
            f"from photo {start}: {len(rows) / len(CHECKS):.0f} of {size} placed, "
            f"{np.median(errors):.1f} m apart ({np.percentile(errors, 90):.1f} m at the 90th percentile), "
            f"{np.mean(errors <= radii):.0%} inside their radius (median {np.median(radii):.1f} m)"
        )


def print_growth(_: Path, work: Path, counts: tuple[int, ...] = (1_000, 20_000)) -> None:
    """On a simulated survey, from its features on."""
    from tests.registration import flights

    for count in counts:
        rng, side = np.random.default_rng(0), round(count**0.5)
        shots = flights.strips(rng, side, side)
        views = [flights.view_of(shot, rng) for shot in shots]
        spent_s.clear()
        with tempfile.TemporaryDirectory(dir=work) as folder, closing(
            Survey(Path(folder, "survey"))
        ) as survey:
            for number, (shot, view) in enumerate(zip(shots, views)):
                features = shot.features(rng).pack()
                with timed("ties"):
                    survey.add(str(number), view.pose.fix, "colour", features)
            with timed("solving"):
                measured = {
                    int(key): each
                    for key, each in survey.measure(lambda key, views=views: views[int(key)])
                    if each
                }
            disk_mb = Path(folder, "survey").stat().st_size / 1e6
        errors, _ = flights.errors_and_radii(shots, dict(list(measured.items())[::50]))
        costs = ", ".join(f"{stage} {1000 * seconds / len(shots):.1f}" for stage, seconds in spent_s.items())
        print(
            f"{len(measured):,} of {len(shots):,} measured, {np.median(errors):.1f} m out; "
            f"ms a photo: {costs}; {psutil.Process().memory_info().rss / 1e6:.0f} MB held, "
            f"{disk_mb:.0f} MB of disk"
        )


def main() -> None:
    parts = {
        "flights": print_flights,
        "brighton": print_brighton,
        "pasted": print_pasted,
        "subsets": print_subsets,
        "cost": print_cost,
        "growth": print_growth,
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, metavar="FLIGHTS")
    parser.add_argument("parts", nargs="+", choices=parts)
    parser.add_argument("--work", type=Path, help="keeps the pasted flights between runs")
    args = parser.parse_args()
    cv2.setNumThreads(1)
    with tempfile.TemporaryDirectory() as scratch:
        for part in args.parts:
            (args.work or Path(scratch)).mkdir(exist_ok=True)
            parts[part](args.data, args.work or Path(scratch))


if __name__ == "__main__":
    main()
