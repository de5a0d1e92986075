"""A key must never land on the wrong find. In real Chromium."""

import time

import psutil
import pytest

from sar_detect import Detections, Mission
from sar_detect.store.records import FrameRecord
from tests.folders import write
from tests.review.driving import card, command, until

expect = pytest.importorskip("playwright.sync_api").expect


def choose(page, name):
    page.click(f"#find-filters [data-verdict={name}]")


def note(page, text, end="Enter"):
    page.keyboard.press("t")
    page.keyboard.type(text)
    page.keyboard.press(end)


def seen_again(page, mission, number, north_m, standing):
    mission.add("late.jpg", (0.4, north_m))
    expect(card(page, number)).to_contain_text(standing)
    page.wait_for_timeout(250)  # as long as it takes to notice


@pytest.fixture
def slow_disk(monkeypatch):
    from sar_detect.store import actions

    def late(*arguments, real=actions.append_to_journal, **more):
        time.sleep(0.2)
        real(*arguments, **more)

    monkeypatch.setattr(actions, "append_to_journal", late)


def test_a_note_leaves_the_selection_where_it_is(page, mission):
    card(page, 3).click()
    page.keyboard.press("u")
    mission.verdicts(1)
    seen_again(page, mission, 3, 200, "Unsure + new")
    choose(page, "unreviewed")
    card(page, 3).click()
    note(page, "a log")
    page.keyboard.press("n")
    assert mission.verdicts(3) == {3: "not"} and mission.find(3).note == "a log"


def test_a_find_that_reopens_under_a_note_keeps_the_note_and_the_verdict(page, mission):
    for key in "nn":
        page.keyboard.press(key)
    mission.verdicts(2)
    choose(page, "not")
    card(page, 2).click()
    page.keyboard.press("t")
    page.keyboard.type("red ")
    seen_again(page, mission, 2, 100, "seen 2")
    page.keyboard.type("coat\np")
    assert mission.verdicts(4) == {1: "not", 2: "person"}
    assert (mission.find(1).note, mission.find(2).note) == ("", "red coat")


def test_a_sighting_that_has_only_just_come_is_not_rejected(page, mission):
    page.evaluate(
        """() => new MutationObserver((_, observer) => {
            if (!document.querySelector("#sightings-title").textContent.startsWith("3")) return;
            observer.disconnect();
            document.body.dispatchEvent(new KeyboardEvent("keydown", {key: "n", bubbles: true}));
        }).observe(document.querySelector("#sightings-title"), {childList: true})"""
    )
    page.evaluate("() => { const now = performance.now(); performance.now = () => now; }")
    mission.add("late.jpg", (0.7, 0))
    assert mission.verdicts(1) == {} and len(mission.actions[0].sightings) == 2
    expect(page.locator("#source")).to_have_text("#1 · late.jpg")


def test_a_live_track_stays_selected_as_better_sightings_of_it_come(page, mission):
    def seen(frame, score):
        record = FrameRecord(source="feed", status="searched", id="live", frame=frame, time_s=frame)
        record.add_detections(Detections([(10, 10, 40, 40)], [score]), 0.3)[0].track = 1
        write(mission.folder, [record], min_score=0.3)

    seen(0, 0.5)
    card(page, 4).click()
    seen(1, 0.8)
    expect(page.locator("#source")).to_have_text("#4 · feed at 1.0 s")


def test_a_double_click_or_a_held_enter_is_one_verdict(page, mission):
    page.dblclick("#verdicts [data-verdict=not]")
    page.focus("#verdicts [data-verdict=unsure]")
    for _ in range(3):
        page.keyboard.down("Enter")
    expect(page.locator("#source")).to_have_text("#3 · c.jpg")
    assert mission.verdicts(2) == {1: "not", 2: "unsure"}


def test_a_verdict_straight_after_a_split_or_an_undo_lands_on_its_result(page, mission, slow_disk):
    page.keyboard.type("sxnn")  # the second N is for a find that has not been shown
    assert mission.verdicts(2) == {901: "not"}
    page.reload()
    expect(page.locator("#undo")).to_be_enabled()
    page.keyboard.press("Backspace")
    note(page, "1 man")
    page.keyboard.press("p")
    until(lambda: mission.find(901).verdict == "person")
    assert mission.verdicts(3) == {901: "person"} and mission.find(901).note == "1 man"
    page.keyboard.press("n")
    page.keyboard.press("Backspace")  # of a verdict that is still on its way
    page.keyboard.press("c")
    until(lambda: mission.actions[-1].verdict == "clue")
    assert sorted(mission.verdicts(4).values()) == ["clue", "person"]


def test_a_note_on_a_mark_is_no_shortcuts(page, mission, slow_disk):
    page.keyboard.press("2")
    note(page, "1 man in green")
    expect(page.locator("#toast")).to_contain_text("NOT saved")
    page.click("#mark")
    page.click("#viewer canvas")
    note(page, "1 man in green")
    assert mission.verdicts(2) == {901: "person"} and mission.find(901).note == "1 man in green"
    expect(page.locator("#position-title")).to_contain_text("No position: ")
    expect(page.locator("#note")).to_have_value("1 man in green")


def test_a_note_alone_confirms_nothing_and_stays_with_a_sighting_that_is_split_off(page, mission):
    card(page, 2).click()
    page.keyboard.press("p")
    mission.verdicts(1)
    seen_again(page, mission, 2, 100, "Person + new")
    card(page, 2).click()
    note(page, "waving")
    mission.verdicts(2)
    assert [each.is_judged for each in mission.find(2).observations] == [True, False]
    page.locator("#sightings button").first.click()
    page.keyboard.press("x")
    assert mission.verdicts(3) == {2: "person"}
    assert (mission.find(2).note, mission.find(901).note) == ("waving", "")


def test_what_is_done_while_the_server_is_away_is_sent_when_it_is_back(open_page, mission):
    with command("review", mission.folder) as (server, url):
        page = open_page(url)
        expect(page.locator("#source")).to_have_text("#1 · a.jpg")
        psutil.Process(server.pid).suspend()
        note(page, "red")
        page.keyboard.press("p")
        expect(page.locator("#alarm")).to_contain_text("2 changes NOT SAVED yet")
        psutil.Process(server.pid).resume()
        expect(page.locator("#alarm")).to_be_hidden()
        assert mission.verdicts(2) == {1: "person"}
    expect(page.locator("#alarm")).to_contain_text("not answering")
    page.keyboard.press("c")
    note(page, "a tarp")
    context = page.context
    page.close()
    with command("review", mission.folder) as (_, same_url):
        context.new_page().goto(same_url)
        assert mission.verdicts(4) == {1: "person", 2: "clue"}
    assert [find.note for find in Mission(mission.folder).finds()] == ["red", "", "a tarp"]


def test_a_pinch_zooms_and_marks_nobody_and_a_double_tap_is_one_verdict(url, open_page, mission):
    page = open_page(url, has_touch=True, viewport={"width": 820, "height": 1100})
    page.tap("#mark")
    scale = "async () => (await import('./page/render.js')).viewer.scale"
    before, box = page.evaluate(scale), page.locator("#viewer canvas").bounding_box()
    x, y, screen = (
        box["x"] + box["width"] / 2,
        box["y"] + box["height"] / 2,
        page.context.new_cdp_session(page),
    )

    def touch(kind, *offsets):
        points = [{"x": x + offset, "y": y + offset, "id": n} for n, offset in enumerate(offsets)]
        screen.send("Input.dispatchTouchEvent", {"type": f"touch{kind}", "touchPoints": points})

    for step in ("Start", 0), ("Move", -30), ("Start", -30, 30), ("Move", -60, 60), ("End",):
        touch(*step)
    assert page.evaluate(scale) == pytest.approx(2 * before, rel=0.05)
    page.wait_for_timeout(350)
    box = page.locator("#verdicts [data-verdict=not]").bounding_box()
    for at_s in time.time(), time.time() + 0.15:
        for kind, points in ("Start", [{"x": box["x"] + 9, "y": box["y"] + 9}]), ("End", []):
            screen.send(
                "Input.dispatchTouchEvent", {"type": f"touch{kind}", "touchPoints": points, "timestamp": at_s}
            )
    expect(page.locator("#source")).to_have_text("#2 · a.jpg")
    assert mission.verdicts(1) == {1: "not"}


def test_a_reload_keeps_the_place_and_escape_cancels_and_a_list_is_gone_through_in_order(page, mission):
    page.keyboard.type("uuu")
    mission.verdicts(3)
    page.locator("#threshold").fill("0.05")
    expect(page.locator(".card")).to_have_count(4)
    choose(page, "unsure")
    page.keyboard.press("u")
    page.reload()
    expect(page.locator("#source")).to_have_text("#2 · a.jpg")
    expect(page.locator("#threshold-value")).to_have_text("0.05")
    expect(page.locator("#find-filters [data-verdict=all] b")).to_have_text("4")
    note(page, "a slip", end="Escape")
    expect(page.locator("#note")).to_have_value("")
    page.keyboard.press("n")
    expect(page.locator("#source")).to_have_text("#3 · c.jpg")
    assert mission.verdicts(5) == {1: "unsure", 2: "not", 3: "unsure"} and not mission.find(2).note


def test_a_note_goes_on_after_the_photo_has_been_dragged(page, mission):
    page.keyboard.type("ta man ")
    box = page.locator("#viewer canvas").bounding_box()
    page.mouse.move(box["x"] + 20, box["y"] + 20)
    page.mouse.down()
    page.mouse.move(box["x"] + 60, box["y"] + 60)
    page.mouse.up()
    page.keyboard.type("near the pine\n")
    assert mission.verdicts(1) == {} and mission.find(1).note == "a man near the pine"


@pytest.mark.parametrize("is_saved", [False, True])
def test_an_undo_after_looking_through_a_photo_takes_back_that_and_no_verdict(page, mission, is_saved):
    page.keyboard.type("p2")
    expect(page.locator("#source")).to_contain_text("empty.jpg")
    expect(page.locator("#looked")).to_be_enabled()
    page.keyboard.press("l")
    if is_saved:
        mission.verdicts(2)
        page.keyboard.press("1")
        page.reload()
        expect(page.locator("#undo")).to_be_enabled()
    page.keyboard.press("Backspace")
    expect(page.locator("#toast")).to_have_text("Undid “Looked through” on empty.jpg")
    expect(page.locator("#source")).to_contain_text("empty.jpg")
    until(lambda: page.evaluate("!Object.keys(localStorage).some((key) => key.includes('outbox'))"))
    assert mission.verdicts(1) == {1: "person"} and not Mission(mission.folder).verdicts.looked


def test_no_threshold_hides_a_find_with_a_note(page, mission):
    card(page, 3).click()
    note(page, "a boot?")
    mission.verdicts(1)
    page.locator("#threshold").fill("0.7")
    expect(page.locator("#find-filters [data-verdict=all] b")).to_have_text("2")
    assert "a boot?" in page.request.get(f"{page.url}export/csv?min_score=0.7").text()
