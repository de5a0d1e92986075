"""The review page, in real Chromium."""

import errno
import http.server
import threading

import pytest

from sar_detect import Mission
from tests.review.driving import card, numbers, until

expect = pytest.importorskip("playwright.sync_api").expect


def expect_verdicts(page, *verdicts):
    for number, verdict in enumerate(verdicts, 1):
        expect(page.locator(".card", has_text=f"#{number}")).to_have_attribute("data-verdict", verdict)


def press_and_save(page, key):
    with page.expect_response(
        lambda response: response.request.method == "POST" and "seat" not in response.url
    ):
        page.keyboard.press(key)


def test_keys_give_verdicts_that_reach_the_disk_and_can_be_undone(page, mission):
    page.keyboard.press("t")
    page.keyboard.type("punc <b>red</b> coat")
    for key in ("Enter", "p", "n", "c"):
        press_and_save(page, key)
    assert mission.verdicts(4) == {1: "person", 2: "not", 3: "clue"}
    page.reload()
    expect_verdicts(page, "person", "not", "clue")
    card(page, 1).click()
    expect(page.locator("#note")).to_have_value("punc <b>red</b> coat")
    page.keyboard.press("Control+z")
    expect_verdicts(page, "person", "not", "unreviewed")
    expect(page.locator("#toast")).to_have_text("Undid “Clue” on #3")
    expect(page.locator("#source")).to_have_text("#3 · c.jpg")


def test_a_card_shows_each_observation_and_one_can_be_split_off(page, mission):
    expect(page.locator(".card", has_text="#1").locator("img")).to_have_count(2)
    expect(page.get_by_text("if the ground is at take-off level ±10 m")).to_be_visible()
    page.keyboard.press("s")
    press_and_save(page, "x")
    expect(page.locator("#source")).to_contain_text("#901 · <img")
    press_and_save(page, "p")
    page.reload()
    expect_verdicts(page, "unreviewed", "unreviewed", "unreviewed")
    expect(page.locator(".card", has_text="#901")).to_have_attribute("data-verdict", "person")


def test_a_find_joins_another_when_the_reviewer_says_so(page):
    page.locator(".card", has_text="#3").click()
    page.on("dialog", lambda dialog: dialog.accept("#2"))
    page.keyboard.press("j")
    expect(page.locator("#source")).to_have_text("#2 (also #3) · c.jpg")
    expect(page.locator(".card")).to_have_count(2)
    page.keyboard.press("Backspace")
    expect(page.locator("#source")).to_have_text("#3 · c.jpg")


def test_the_selection_stays_while_the_mission_is_sent_afresh(page, monkeypatch):
    monkeypatch.setattr("sar_detect.review.listing._FIRST_PART", 1)
    page.locator(".card", has_text="#3").click()
    page.locator("#threshold").fill("0.05")
    expect(page.locator(".card")).to_have_count(4)
    expect(page.locator("#source")).to_have_text("#3 · c.jpg")


def test_a_better_find_moves_no_card_and_goes_first_in_a_list_chosen_afresh(page, mission):
    mission.add("late.jpg", (0.99, 500))
    expect(page.locator(".card")).to_have_count(4)
    assert numbers(page) == [1, 2, 3, 4]
    expect(page.locator("#source")).to_have_text("#1 · a.jpg")
    page.click("#find-filters [data-verdict=unreviewed]")
    expect(page.locator("#source")).to_have_text("#4 · late.jpg")


def test_a_find_that_was_raised_from_a_weak_box_is_listed(page, mission):
    mission.add("faint.jpg", (0.2, 500), min_score=0.1)
    expect(card(page, 4)).to_be_visible()


def test_observations_that_do_not_fit_on_the_card_are_not_rejected_unseen(page, mission):
    for number in range(8):
        last = mission.add(f"{number}.jpg", (0.7 - number / 100, 0))
    page.reload()
    crops = page.locator(".card", has_text="#1").locator("img")
    expect(crops).to_have_count(9)
    expect(page.locator("#verdicts button").first).to_be_enabled()
    press_and_save(page, "n")
    expect(crops).to_have_count(1)
    expect(page.locator("#source")).to_have_text("#1 · 7.jpg")
    press_and_save(page, "p")
    expect(page.locator(".card")).to_have_count(4)
    labels = {id_: action.verdict for action in mission.actions for id_ in action.sightings}
    assert labels.pop(last.detections[0].id) == "person" and list(labels.values()) == ["not"] * 9


def test_a_sighting_that_joins_a_clue_is_still_to_review(page, mission):
    press_and_save(page, "c")
    mission.add("late.jpg", (0.7, 0))
    expect(card(page, 1)).to_contain_text("Clue + new")
    expect(page.locator("#find-filters [data-verdict=unreviewed] b")).to_have_text("3")


@pytest.mark.parametrize(
    ("p", "n", "bracket", "two"),
    [("\u0437", "\u0442", "\u0445", "2"), ("\u0e22", "\u0e37", "\u0e1a", "/"), ("Process",) * 4],
    ids=["Russian", "Thai", "an input method"],
)
def test_keys_work_on_a_keyboard_of_another_script(page, p, n, bracket, two):
    for key, code in ((p, "KeyP"), ("\u00e7", "KeyP"), (n, "KeyN"), (bracket, "BracketLeft")):
        page.dispatch_event("body", "keydown", {"key": key, "code": code})
    expect_verdicts(page, "person", "not", "unreviewed")
    expect(page.locator("#threshold-value")).to_have_text("0.25")
    page.dispatch_event("body", "keydown", {"key": two, "code": "Digit2"})
    expect(page.locator("body")).to_have_attribute("data-view", "photos")


def test_a_held_key_rejects_one_find_only(page):
    for _ in range(3):
        page.keyboard.down("n")
    expect_verdicts(page, "not", "unreviewed", "unreviewed")


def test_threshold_sightings_coordinates_and_map(page):
    page.keyboard.press("s")
    expect(page.locator("#source")).to_have_text("#1 · <img src=x onerror=alert(1)>.jpg")
    expect(page.locator("#coordinates button")).to_have_count(5)
    page.locator("#coordinates button", has_text="MGRS").click()
    expect(page.locator("#toast")).to_contain_text("Copied")
    assert page.evaluate("navigator.clipboard.readText()").replace(" ", "").startswith("15TWM76")

    page.locator("#threshold").fill("0.05")
    expect(page.locator(".card")).to_have_count(4)
    weak_crop = page.locator(".card", has_text="Weak").locator("img")
    expect(weak_crop).to_have_js_property("naturalWidth", 384)

    page.keyboard.press("3")
    expect(page.locator("#coverage-figure")).to_contain_text("ha scanned")


def test_a_missed_person_is_marked_where_the_box_was_drawn(page, mission):
    page.keyboard.press("2")
    expect(page.locator("#source")).to_have_text("1 of 1 · empty.jpg")
    page.locator("#mark").click()
    canvas = page.locator("#viewer canvas").bounding_box()
    scale = min(canvas["width"] / 640, canvas["height"] / 480)
    x, y = canvas["x"] + canvas["width"] / 2, canvas["y"] + canvas["height"] / 2
    page.mouse.move(x, y)
    page.mouse.down()
    page.mouse.move(x + 40 * scale, y + 60 * scale)
    page.mouse.up()
    expect(page.locator("#toast")).to_have_text("Marked as a person")
    expect(page.locator("#source")).to_have_text("#901 · empty.jpg")
    find = Mission(mission.folder).finds()[0]
    record, mark = find.shown
    assert mark.box == pytest.approx((320, 240, 360, 300), abs=2) and (record.source, find.verdict) == (
        "empty.jpg",
        "person",
    )
    page.locator("#unsearched").click()
    expect(page.locator("#viewer-note")).to_have_text("NOT searched: the file ends early")


def test_a_new_sighting_from_a_running_search_reopens_a_rejected_find(page, mission):
    press_and_save(page, "n")
    press_and_save(page, "p")
    mission.add("late.jpg", (0.7, 0))
    expect(page.locator("#searched")).to_contain_text("5 of 6")
    expect_verdicts(page, "unreviewed", "person")
    expect(page.locator("#source")).to_have_text("#3 · c.jpg")


def test_verdicts_that_the_disk_refuses_are_told_of_and_saved_once_it_has_room(page, mission, monkeypatch):
    def full(*_, **__):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr("sar_detect.store.actions.append_to_journal", full)
    page.keyboard.press("p")
    page.keyboard.press("n")
    expect(page.locator("#alarm")).to_contain_text("2 changes NOT SAVED yet. No space")
    monkeypatch.undo()
    expect(page.locator("#alarm")).to_be_hidden()
    assert mission.verdicts(2) == {1: "person", 2: "not"}


def test_a_refused_join_is_told_of(page):
    page.on("dialog", lambda dialog: dialog.accept("77"))
    page.keyboard.press("j")
    expect(page.locator("#alarm")).to_contain_text("NOT SAVED: the joining of #1. There is no other find #77")


def test_a_download_comes_with_notes_on_what_it_lacks(page):
    page.locator("#export").click()
    with page.expect_download() as download:
        page.locator("#export-dialog a", has_text="CalTopo").click()
    assert download.value.suggested_filename == "caltopo.json"
    assert '"Marker"' in download.value.path().read_text()
    expect(page.locator("#export-notes")).to_contain_text("1 NOT searched")


def test_a_small_window_needs_no_sideways_scrolling(page):
    page.set_viewport_size({"width": 380, "height": 740})
    assert page.evaluate("document.documentElement.scrollWidth") <= 380
    page.locator("#verdicts button", has_text="Clue").click()
    expect(page.locator("#find-filters [data-verdict=clue] b")).to_have_text("1")


def test_space_steps_across_a_photo_records_that_and_goes_on(page, mission):
    page.set_viewport_size({"width": 380, "height": 740})
    page.keyboard.press("2")
    page.locator("#photo-filters button", has_text="All").click()
    page.locator(".row", has_text="a.jpg").click()
    expect(page.locator("#zoom")).to_be_enabled()
    for part in (1, 2):
        page.keyboard.press("Space")
        expect(page.locator("#toast")).to_have_text(f"Part {part} of 2")
    page.keyboard.press("Space")
    expect(page.locator("#source")).to_contain_text("2 of 5")
    expect(page.locator(".row", has_text="a.jpg")).to_contain_text("✓")
    assert until(lambda: Mission(mission.folder).verdicts.looked) == {mission.first_record.key: ["Host"]}


def test_a_long_note_is_shown_whole_and_from_the_right(page):
    page.keyboard.press("t")
    page.keyboard.insert_text("\u05d0\u05d3\u05dd \u05dc\u05d9\u05d3 \u05d4\u05e2\u05e5 " * 25)
    press_and_save(page, "Enter")
    expect(page.locator("#note")).to_have_css("direction", "rtl")
    assert page.eval_on_selector("#note", "(note) => note.value && note.scrollHeight <= note.clientHeight")


def test_photos_of_one_name_are_told_apart(page, mission):
    for name in "F:/DCIM/100/DJI_1.JPG", "F:/DCIM/101/DJI_1.JPG", "F:/DCIM/101/DJI_1.JPG":
        mission.add(name.replace("/", "\\"))
    page.keyboard.press("2")
    names = ["empty.jpg", "100/DJI_1.JPG", "101/DJI_1.JPG (1 of 2)", "101/DJI_1.JPG (2 of 2)"]
    expect(page.locator(".row")).to_have_count(4)
    assert sorted(page.locator(".row bdi").all_text_contents()) == sorted(names)


def test_verdicts_rank_anew_only_what_is_off_the_screen_and_look_alikes_go_together(page, mission):
    for n in range(1, 8):  # #4 to #31 are rocks, and rank after the first three
        mission.add(f"{n}.jpg", *((0.49 - n / 100, 1000 * n + 100 * k, 0) for k in range(4)))
    mission.add("last.jpg", (0.31, 9000, 1))
    expect(page.locator("#find-filters [data-verdict=all] b")).to_have_text("32")
    card(page, 4).click()
    before = numbers(page)
    page.keyboard.press("n")
    until(lambda: 32 in numbers(page))
    in_sight = numbers(page).index(32)
    assert in_sight > 8 and numbers(page)[:in_sight] == before[:in_sight]

    expect(page.locator("#alike b")).to_have_text("27")
    page.keyboard.press("a")
    page.locator("#sheet-tiles button", has_text="#6").click()
    expect(page.locator("#sheet-unseen")).to_be_visible()
    expect(page.locator("#sheet-reject")).not_to_have_text("Reject 26 finds")
    for tile in page.locator("#sheet-tiles button").all()[::5]:
        tile.scroll_into_view_if_needed()
    page.get_by_role("button", name="Reject 26 finds").dblclick()
    assert mission.verdicts(27) == {n: "not" for n in range(4, 32) if n != 6}
    expect(page.locator("#source")).to_contain_text("#6 ")
    page.keyboard.press("Backspace")
    expect(page.locator("#toast")).to_have_text("Undid “Not” on 26 look-alikes")
    until(lambda: len(mission.actions) == 1)


def test_another_page_can_neither_read_nor_post(browser, url, mission):
    other = http.server.HTTPServer(("127.0.0.1", 0), http.server.BaseHTTPRequestHandler)
    threading.Thread(target=other.serve_forever, args=(0.01,), daemon=True).start()
    sighting = mission.first_sighting.id
    page = browser.new_page()
    page.goto(f"http://127.0.0.1:{other.server_port}/")
    outcomes = page.evaluate(
        """async ([url, id]) => {
            const body = JSON.stringify({sightings: [id], verdict: "not"});
            const headers = {"Content-Type": "application/json"};
            const tries = await Promise.allSettled([
                fetch(url + "api/mission"),
                fetch(url + "api/verdict", {method: "POST", mode: "no-cors", body}),
                fetch(url + "api/verdict", {method: "POST", headers, body}),
                Object.assign(new Image(), {src: url + "crop?id=" + id}).decode(),
                fetch(location.href),
            ]);
            return tries.map(({status}) => status);
        }""",
        [url, sighting],
    )
    page.close()
    other.shutdown()
    assert outcomes == ["rejected"] * 4 + ["fulfilled"] and mission.actions == []
