"""Time `sar-detect review` on a large made-up mission, in real Chromium.

python benchmarks/review.py [--photos 20000] [--weak 50]
python benchmarks/review.py --live-minutes 60

The records are generated, with no detector. The last few are added while the page is open.
"""

import argparse
import re
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from itertools import islice
from pathlib import Path

import numpy as np
import psutil
from playwright.sync_api import sync_playwright

from sar_detect import Detections, Lens, Locator, Mission, Pose
from sar_detect.geo.plane import Plane
from sar_detect.sources.tags import Tags
from sar_detect.store.folder import Writer, new_run
from sar_detect.store.pictures import find_picture
from sar_detect.store.records import FrameRecord, PhotoRecord
from sar_detect.synthetic.terrain import draw_terrain

SIZE_WH, PX_PER_M, PHOTOS_A_LINE = np.array([4000, 3000]), 40, 50
STEP_M = np.array([100, 37.5])  # each spot is in two photos
THINGS_A_PHOTO, CHANGES = 5.5, 10
FPS, TRACKS_A_MINUTE, FRAMES_A_TRACK = 23, 130, 50
PLANE, LOCATOR, RNG = Plane(46.8, -92.0), Locator(), np.random.default_rng(0)
CROPS_LOADED = """() => {
    const crops = [...document.querySelectorAll(".card img")];
    return crops.length && crops.every((crop) => crop.naturalWidth);
}"""
RANK_ANEW = """async (key) => {
    const { mission } = await import("./page/mission.js");
    const [before, start] = [mission.order, performance.now()];
    document.body.dispatchEvent(new KeyboardEvent("keydown", { key, bubbles: true }));
    while (mission.order === before) await new Promise((resolve) => setTimeout(resolve));
    return performance.now() - start;
}"""
NOTE_CHANGES = """() => {
    const count = document.querySelector("#searched");
    window.changedAt = {};
    new MutationObserver(() => (changedAt[parseInt(count.textContent.replaceAll(",", ""))] ??= Date.now()))
        .observe(count, { childList: true });
}"""


def filled(record, centre_m, xy, scores):
    record.width, record.height = SIZE_WH.tolist()
    for sighting in record.add_detections(Detections(np.hstack([xy - 20, xy + 20]), scores), 0.3):
        sighting.colours = bytes([50] * 10)
    for sighting in record.detections:
        sighting.picture, sighting.embedding = "crop.jpg", RNG.integers(40, 60, 128, np.int8).tobytes()
    lon, lat = PLANE.to_lonlat(np.array([centre_m], float))[0].tolist()
    LOCATOR.locate(
        record, Tags(Pose(lat=lat, lon=lon, height_m=50.0, yaw_deg=0.0, pitch_deg=-90.0), Lens.from_fov(90))
    )
    return record


def photos(count, weak):
    centres_m, things = (
        np.column_stack(np.divmod(np.arange(count), PHOTOS_A_LINE)) * STEP_M,
        int(THINGS_A_PHOTO * count),
    )
    things_m = centres_m[RNG.integers(count, size=things)] + RNG.uniform(-0.5, 0.5, (things, 2)) * STEP_M
    for number, centre_m in enumerate(centres_m):
        if number % PHOTOS_A_LINE == 0:
            line_m = things_m[np.abs(things_m[:, 0] - centre_m[0]) < STEP_M[0]]
        xy = (line_m - centre_m) * (PX_PER_M, -PX_PER_M) + SIZE_WH / 2
        xy = xy[((xy > 0) & (xy < SIZE_WH)).all(1)]
        scores = np.concatenate([RNG.uniform(0.3, 1, len(xy)), RNG.uniform(0.05, 0.29, weak)])
        xy = np.vstack([xy, RNG.uniform(20, SIZE_WH - 20, (weak, 2))])
        yield filled(
            PhotoRecord(source=f"card/DJI_{number:04}.JPG", status="searched", id=f"{number:020x}"),
            centre_m,
            xy,
            scores,
        )


def frames(count):
    """A straight flight at 5 m/s, with as many tracks as docs/streaming.md measured."""
    starts = np.sort(RNG.integers(count, size=count * TRACKS_A_MINUTE // (60 * FPS)))
    start_xy, means = (
        RNG.uniform(20, SIZE_WH * (1, 0.8), (len(starts), 2)),
        RNG.uniform(0.15, 0.6, len(starts)),
    )
    for number in range(count):
        tracks = np.arange(*np.searchsorted(starts, [number - FRAMES_A_TRACK, number], "right"))
        xy = start_xy[tracks] + np.outer(number - starts[tracks], [0, 5 * PX_PER_M / FPS])
        scores = means[tracks] * RNG.uniform(0.5, 1.5, len(tracks))
        record = FrameRecord(
            source="rtsp://camera",
            status="searched",
            id="live-20270101-120000-abcd",
            frame=number,
            time_s=round(number / FPS, 3),
        )
        filled(record, (0, 5 * number / FPS), xy, scores)
        for sighting, track in zip(record.sightings, [*tracks[scores >= 0.3], *tracks[scores < 0.3]]):
            sighting.track, sighting.picture = int(track) + 1, "crop.jpg"
            record.evidence[sighting.track] = round(float(means[track]), 2)
        yield record


def cpu_s(server, browser):
    metrics = {each["name"]: each["value"] for each in browser.send("Performance.getMetrics")["metrics"]}
    return sum(server.cpu_times()[:2]) + metrics["TaskDuration"]


def measure(page, folder, add, count):
    command = [sys.executable, "-c", "import sys, sar_detect.cli.main as m; sys.exit(m.sar_detect())"]
    start = time.perf_counter()

    def tell(what):
        nonlocal start
        used_s = sum(process.cpu_times()[:2])
        print(f"{what:40} {time.perf_counter() - start:6.2f} s; the server's CPU so far: {used_s:.2f} s")
        start = time.perf_counter()

    with subprocess.Popen(
        [*command, "review", folder, "--no-browser"], stdout=subprocess.PIPE, text=True
    ) as server:
        try:
            process = psutil.Process(server.pid)
            url = re.search(r"http://\S+", server.stdout.readline())[0]
            tell("command to its address")
            page.goto(url, wait_until="commit")
            page.wait_for_function(CROPS_LOADED)
            tell("address to a screen of crops")
            page.wait_for_function(
                "() => !document.querySelector('#searched').textContent.includes('loading')"
            )
            tell(f"the rest of {page.locator('#find-filters b').first.text_content()} finds")
            with page.expect_response("**/api/verdict"):
                page.keyboard.press("n")
            tell("key to verdict on disk")
            browser = page.context.new_cdp_session(page)
            browser.send("Performance.enable", {"timeDomain": "threadTicks"})
            delays_ms, before_s = [], cpu_s(process, browser)
            for key in "pnnnnnnnnn":
                page.wait_for_timeout(500)
                delays_ms.append(page.evaluate(RANK_ANEW, key))
            print(
                f"a verdict is saved, and the finds ranked anew, in {statistics.median(delays_ms):.0f} ms "
                f"(worst {max(delays_ms):.0f}), and {100 * (cpu_s(process, browser) - before_s):.0f} ms "
                "of CPU, the server's and the page's"
            )
            page.evaluate(NOTE_CHANGES)
            delays_ms, sizes = [], []
            for number in range(count + 1, count + CHANGES + 1):
                page.wait_for_timeout(500)
                with page.expect_response("**/api/mission*") as answer:
                    add(1)
                    written_ms = 1000 * time.time()
                delays_ms.append(
                    page.wait_for_function(f"() => changedAt[{number}]").json_value() - written_ms
                )
                sizes.append(len(answer.value.body()))
            print(
                f"a new line reaches the page in {statistics.median(delays_ms):.0f} ms "
                f"(worst {max(delays_ms):.0f}), and {max(sizes) / 1e3:.1f} KB at most"
            )
            start = time.perf_counter()
            page.keyboard.press("3")
            page.wait_for_function(
                "() => document.querySelector('#coverage-figure').textContent.includes(' ha ')"
            )
            tell("the map")
            peak = re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{server.pid}/status").read_text())[1]
            print(f"the server's peak memory: {int(peak) / 1e3:.0f} MB")
        finally:
            server.terminate()


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--photos", type=int, default=20_000)
    parser.add_argument("--weak", type=int, default=50, help="candidates under the threshold, in each photo")
    parser.add_argument("--live-minutes", type=int, help="of live results, in place of photos")
    parser.add_argument("--out", type=Path, help="keep the results folder here")
    args = parser.parse_args()
    count = args.live_minutes * 60 * FPS if args.live_minutes else args.photos
    records = frames(count + CHANGES) if args.live_minutes else photos(count + CHANGES, args.weak)
    with tempfile.TemporaryDirectory() as scratch, Writer(args.out or Path(scratch)) as writer:
        mission = Mission(writer.folder)
        writer.append(new_run("card", {"min_score": 0.3}))
        (writer.folder / "crop.jpg").write_bytes(
            find_picture(draw_terrain(RNG, (800, 800), 40), (380, 380, 420, 420))
        )

        def add(many):
            for record in islice(records, many):
                mission.add(record)
                mission.forget(1000)
                writer.append(record, durable=False)

        add(count)
        with sync_playwright() as playwright:
            browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
            page = browser.new_page(viewport={"width": 1920, "height": 1080})
            page.set_default_timeout(300_000)
            measure(page, writer.folder, add, count)


if __name__ == "__main__":
    main()
