"""The start screen and the review page, in real Firefox."""

import os
import shutil
from contextlib import closing

import pytest

from sar_detect.cli.main import sar_detect
from sar_detect.review.serving import LOOPBACK, Server
from sar_detect.review.start.app import create_start_app
from sar_detect.review.start.library import Library
from tests.review.driving import until


@pytest.fixture
def firefox(tmp_path):
    marionette = pytest.importorskip("marionette_driver.marionette")
    program = shutil.which("firefox") or shutil.which("firefox-esr")
    if not program:
        pytest.skip("needs Firefox on PATH")
    log = str(tmp_path / "firefox.log")
    browser = marionette.Marionette(
        app="fxdesktop", bin=os.path.realpath(program), headless=True, port=0, gecko_log=log
    )
    browser.start_session()
    browser.timeout.implicit = 60
    browser.set_window_rect(width=1366, height=768)
    yield browser
    browser.quit(in_app=False)
    browser.cleanup()


def test_a_volunteer_opens_a_search_judges_notes_marks_and_sees_the_map(firefox, mission, tmp_path):
    from marionette_driver.keys import Keys

    def element(selector):
        return firefox.find_element("css selector", selector)

    def press(text):
        firefox.actions.sequence("key", "keys").send_keys(text).perform()

    def shows(selector, text):
        until(lambda: text in element(selector).text)

    library = Library(tmp_path, sar_detect)  # the mission's folder is in it
    with closing(Server(create_start_app(library, lambda: None), LOOPBACK)) as server:
        firefox.navigate(server.url)
        element("#searches a").click()
        shows("#status", "Finished")
        element("#review").click()
        shows("#source", "#1 · a.jpg")
        press(f"t1 man in green{Keys.ENTER}ptslip{Keys.ESCAPE}")
        button = element("#verdicts [data-verdict=not]")
        firefox.actions.sequence("pointer", "mouse", {"pointerType": "mouse"}).click(button).click().perform()
        assert mission.verdicts(3) == {1: "person", 2: "not"}
        firefox.refresh()
        shows("#source", "#3 · c.jpg")
        element("#undo:enabled")
        press(f"{Keys.BACK_SPACE}c")
        until(lambda: mission.find(2).verdict == "clue")
        element("#coordinates button:nth-child(5)").click()
        shows("#toast", "Copied 15T")

        press("2")
        shows("#source", "empty.jpg")
        element("#mark:enabled").click()
        element("#viewer canvas").click()
        press(f"tby the tree{Keys.ENTER}3")
        shows("#map", "ha scanned")
        assert mission.verdicts(5) == {1: "person", 2: "clue", 901: "person"}
        assert [mission.find(number).note for number in (1, 2, 901)] == ["1 man in green", "", "by the tree"]
        assert not element("#alarm").is_displayed()
