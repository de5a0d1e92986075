"""The map in a browser."""

import io
from contextlib import closing

import numpy as np
import pytest
from PIL import Image

from sar_detect.reports.basemap import open_basemap
from sar_detect.review.app import create_app
from sar_detect.review.serving import LOOPBACK, Server
from tests.geo.scenes import pose, searched
from tests.reports.grounds import GREEN, fly, survey_with_a_stray, write_mbtiles
from tests.review.driving import until

BLUE = (0, 0, 200)


@pytest.fixture
def page(tmp_path, open_page):
    mission = survey_with_a_stray(tmp_path / "results")
    mission.judge([mission.finds()[0].shown[1].id], "person")
    own = open_basemap(write_mbtiles(tmp_path / "own.mbtiles", {15: (BLUE, 1)}))
    with closing(Server(create_app(mission.folder, basemaps=[own]), LOOPBACK)) as server:
        page = open_page(server.url, has_touch=True, viewport={"width": 1100, "height": 700})
        page.click("button[data-view=map]")
        yield page


def share_of(page, colour):
    rgb = np.array(Image.open(io.BytesIO(page.locator("#map canvas").screenshot())).convert("RGB"))
    return (np.abs(rgb - np.array(colour)) < 8).all(2).mean()


def test_it_frames_the_search_on_its_photos_and_the_user_s_map_and_pinches(page):
    until(lambda: share_of(page, GREEN) > 0.2 and share_of(page, BLUE) > 0.3)
    assert page.inner_text("#map-notes button") == "Elsewhere: 1 picture, 17 km to the east"
    before, box = share_of(page, GREEN), page.locator("#map canvas").bounding_box()
    x, y, touch = (
        box["x"] + box["width"] / 2,
        box["y"] + box["height"] / 2,
        page.context.new_cdp_session(page),
    )
    for kind, apart in ("touchStart", 30), ("touchMove", 50), ("touchMove", 70), ("touchEnd", 0):
        fingers = [{"x": x + side * apart, "y": y, "id": side + 1} for side in (-1, 1) if apart]
        touch.send("Input.dispatchTouchEvent", {"type": kind, "touchPoints": fingers})
    until(lambda: share_of(page, GREEN) > 2 * before)
    page.uncheck("#legend .photos input")
    until(lambda: share_of(page, GREEN) == 0)


def test_new_photos_appear_and_a_sheet_opens(page, tmp_path):
    until(lambda: share_of(page, GREEN) > 0.2)
    fly(tmp_path / "results", [searched(pose(east, 75)) for east in (0, 100)])
    until(lambda: share_of(page, GREEN) > 0.45)
    page.goto(f"{page.url.partition('#')[0]}export/sheet?find=1")
    assert page.inner_text("h1") == "#1 Person" and page.evaluate(
        "document.querySelector('.qr img').naturalWidth"
    )
