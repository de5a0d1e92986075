import re
import shutil
from contextlib import ExitStack, closing

import numpy as np
import pytest
from PIL import Image

from sar_detect import Mission
from sar_detect.detections import Detections
from sar_detect.mission.appearance import pack
from sar_detect.review.app import create_app
from sar_detect.review.serving import LOOPBACK, Server
from sar_detect.store.identity import file_id
from sar_detect.store.pictures import save_pictures
from sar_detect.store.records import PhotoRecord
from tests.folders import read_records, write
from tests.models import picture_with
from tests.review.driving import GUESTS_HOST, until

SETTINGS = {"min_score": 0.3}


class Card:
    """A results folder to which a test adds photos, as a running search does."""

    def __init__(self, root):
        self.root, self.folder, self.count = root, root / "results", 0

    def add(self, name, *people, status="searched", reason=None, min_score=SETTINGS["min_score"]):
        """Each person is a score, a distance north in metres, and perhaps a number for their look."""
        boxes = [(60 + 120 * index, 200, 90 + 120 * index, 240) for index in range(len(people))]
        self.count += 1
        rgb, path = picture_with(boxes), self.root / f"{self.count}.jpg"
        Image.fromarray(rgb).save(path, comment=f"{self.count}")
        record = PhotoRecord(source=name, status=status, reason=reason, path=str(path), id=file_id(path))
        record.width, record.height = 640, 480
        for box, (score, north_m, *look) in zip(boxes, people):
            record.add_detections(Detections([box], [score]), min_score)
            (sighting,) = (each for each in record.sightings if each.box == box)
            sighting.lat, sighting.lon, sighting.error_m = 46.8 + north_m / 111_200, -92.0, 4.0
            if look:
                (sighting.embedding,) = pack(np.eye(128)[look] + 0.3 * np.eye(128)[[64 + self.count]])
        self.folder.mkdir(exist_ok=True)
        save_pictures(self.folder, record, rgb, record.detections)
        write(self.folder, [record], **SETTINGS)
        return record

    @property
    def actions(self):
        return Mission(self.folder).verdicts.actions

    def verdicts(self, count):
        """By number, once there are so many actions."""
        until(lambda: len(self.actions) >= count)
        assert len(self.actions) == count
        return {find.number: find.verdict for find in Mission(self.folder).finds() if find.verdict}

    def find(self, number):
        return Mission(self.folder).catalogue.finds[number]

    @property
    def first_record(self):
        return read_records(self.folder)[0]

    @property
    def first_sighting(self):
        return self.first_record.detections[0]


@pytest.fixture
def mission(tmp_path):
    """Three finds, the best of them seen twice; a weak candidate; an empty photo; and a failed one."""
    mission = Card(tmp_path)
    mission.add("a.jpg", (0.9, 0), (0.6, 100))
    mission.add("<img src=x onerror=alert(1)>.jpg", (0.8, 0))
    mission.add("c.jpg", (0.5, 200), (0.1, 300))
    mission.add("empty.jpg")
    mission.add("cut.jpg", status="failed", reason="the file ends early")
    return mission


@pytest.fixture
def app(mission):
    app = create_app(mission.folder)
    yield app
    app.extensions["sharing"].stop()


@pytest.fixture
def url(app):
    with closing(Server(app, LOOPBACK)) as server:
        yield server.url


@pytest.fixture(scope="module")
def browser():
    sync_api = pytest.importorskip("playwright.sync_api")
    program = next(filter(None, map(shutil.which, ["chromium", "chromium-browser", "google-chrome"])), None)
    if not program:
        pytest.skip("needs Chromium on PATH")
    sync_api.expect.set_options(timeout=20_000)
    rules = [f"--host-resolver-rules=MAP {GUESTS_HOST} {LOOPBACK}", "--no-proxy-server"]
    with sync_api.sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=rules)


@pytest.fixture
def open_page(browser):
    """Each is another device. None may fail, or ask anything of another server."""
    errors = []

    def opened(url, **device):
        page = stack.enter_context(closing(browser.new_context(**device))).new_page()
        origin = re.match(r"http://[^/]+", url)[0]
        page.on("pageerror", lambda error: errors.append(error.stack))
        page.on("request", lambda request: origin in request.url or errors.append(request.url))
        page.goto(url)
        return page

    with ExitStack() as stack:
        yield opened
    assert not errors


@pytest.fixture
def page(url, open_page):
    page = open_page(url, permissions=["clipboard-read", "clipboard-write"])
    page.wait_for_selector(".card[aria-selected=true]")
    return page
