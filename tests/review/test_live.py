import time

import numpy as np
import pytest

from sar_detect.onboard.alerts import Health
from sar_detect.onboard.page_screen import PageScreen
from sar_detect.store.live import LiveFiles, LiveState
from tests.review.driving import until

COUNT_TONES = """
const start = OscillatorNode.prototype.start;
window.tones = [];
OscillatorNode.prototype.start = function (time) {
  tones.push(this.frequency.value);
  start.call(this, time);
};
"""


def test_pictures_are_made_only_while_a_page_asks_for_them(mission, app):
    client = app.test_client()
    assert client.get("/api/live").json is None and client.get("/live.jpg").status_code == 404
    with PageScreen(mission.folder, lambda: Health(None, fps=12)) as screen:
        until(lambda: client.get("/api/live").json)
        assert not screen.is_wanted
        until(lambda: client.get("/api/live?pictures").json and screen.is_wanted)
    assert client.get("/api/live").json["has_ended"]


@pytest.mark.parametrize("ago_s", [10, -10])
def test_a_search_that_has_fallen_silent_is_not_searching(mission, app, ago_s):
    LiveFiles(mission.folder).write(LiveState(unix_s=time.time() - ago_s, trouble=None))
    assert app.test_client().get("/api/live").json["trouble"] == "the search has stopped answering"


def test_the_page_shows_the_picture_sounds_an_alert_and_tells_of_trouble(
    mission, url, open_page, monkeypatch
):
    expect, health = pytest.importorskip("playwright.sync_api").expect, [Health(None, fps=12, alerts=4)]
    with PageScreen(mission.folder, lambda: health[-1]) as screen:
        until(LiveFiles(mission.folder).read)
        page = open_page(url)
        page.evaluate(f"() => {{ {COUNT_TONES} }}")
        expect(page.locator("#live-state")).to_have_text("Searching")
        page.click("#live-size")
        expect(page.locator("#live-sound")).to_have_text("Sound is on")
        until(lambda: screen.is_wanted)
        screen.show(0, np.zeros((90, 160, 3), np.uint8))
        expect(page.locator("#live img")).to_have_js_property("naturalWidth", 160)
        assert page.evaluate("tones") == []

        health.append(Health(None, fps=12, alerts=6))
        expect(page.locator("#live-news")).to_have_text("2 new alerts")
        assert min(page.evaluate("tones.splice(0)")) > 800

        monkeypatch.setattr("sar_detect.review.live_routes._STALE_S", 0)
        expect(page.locator("#live-stale")).to_contain_text("s old")
        health.append(Health("no signal <b>", alerts=6))
        expect(page.locator("#live-state")).to_have_text("NOT SEARCHING: no signal <b>")
        assert max(page.evaluate("tones")) < 400
        health.append(Health("stopped", alerts=6))
    expect(page.locator("#live-state")).to_have_text("NOT SEARCHING: the live search has stopped")
    expect(page.locator("#live img")).to_be_hidden()
