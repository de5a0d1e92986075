"""Several reviewers. They all use this computer's loopback address."""

import json
import re

import cv2
import numpy as np
import pytest

from sar_detect import Mission
from sar_detect.cli.main import sar_detect
from sar_detect.errors import UsageError
from sar_detect.review import dealing, sharing
from sar_detect.review.guard import SECRET
from sar_detect.review.serving import LOOPBACK
from tests.review.driving import GUESTS_HOST, card, until


def ids(mission, number):
    return [sighting.id for _, sighting in mission.find(number).sightings]


@pytest.fixture
def guest(app):
    client = app.test_client()
    client.environ_base[SECRET] = "secret"
    assert client.get("/?key=secret").status_code == 302
    return client


@pytest.mark.parametrize("path", ["/", "/?key=wrong", "/?key=é", "/api/mission", "/photo", "/page/app.js"])
def test_nothing_is_shared_without_the_secret(app, path):
    assert app.test_client().get(path, environ_base={SECRET: "secret"}).status_code == 403


def test_a_guest_can_neither_share_nor_pass_for_another(guest, mission):
    verdict = {"sightings": ids(mission, 1), "verdict": "not"}
    assert guest.get("/api/mission").json["is_guest"]
    assert {
        guest.get("/api/share").status_code,
        guest.post("/api/share", json={"on": False}).status_code,
    } == {403}
    assert guest.post("/api/verdict", json={**verdict, "by": " "}).status_code == 400
    assert guest.post("/api/verdict", json={**verdict, "by": "host"}).status_code == 409
    assert guest.post("/api/name", json={"name": "Anna", "device": "a"}).json == {"name": "Anna"}
    assert guest.post("/api/name", json={"name": "anna ", "device": "b"}).status_code == 409
    assert mission.actions == []


@pytest.mark.parametrize("address", ["0.0.0.0", "laptop"])
def test_only_an_address_of_a_local_network_is_shared_on(mission, address, capsys):
    assert sar_detect(["review", str(mission.folder), "--no-browser", "--share-on", address]) == 2
    assert "local network" in capsys.readouterr().err


def test_an_action_sent_twice_is_done_once_and_none_for_another_search(app, mission):
    client, verdict = app.test_client(), {"sightings": ids(mission, 1), "verdict": "not"}
    assert client.post("/api/verdict", json=verdict, headers={"Search": "other"}).status_code == 409
    for kind, id_ in ("verdict", "a"), ("verdict", "b"), ("undo", "c"), ("undo", "c"), ("verdict", "b"):
        client.post(f"/api/{kind}", json={**verdict, "id": id_})
    assert [action.id for action in mission.actions] == ["a"]


def test_a_hand_is_dealt_again_when_its_holder_has_gone(monkeypatch):
    dealer, wanted = dealing.Dealer(), list("abcdef")
    assert (dealer.deal("Anna", "1", wanted), dealer.deal("Ben", "2", wanted)) == (list("abcd"), list("ef"))
    monkeypatch.setattr(dealing, "_ABSENT_S", -1)
    assert dealer.deal("Ben", "2", wanted) == list("abcd")


@pytest.mark.parametrize(("verdict", "outcome"), [("person", "person"), (None, "unsure")])
def test_a_rejection_erases_nobody_s_verdict_or_note(app, mission, verdict, outcome):
    opened = Mission(mission.folder)
    opened.reviewer("Anna").judge(ids(mission, 1), verdict, "red coat")
    opened.reviewer("Ben").judge(ids(mission, 1), "not", "a rock")
    find = mission.find(1)
    assert (find.verdict, find.is_disputed, find.note) == (outcome, True, "red coat; a rock")
    assert "red coat" in app.test_client().get("/export/gpx").text
    opened.reviewer("Anna").undo()
    assert opened.reviewer("Anna").undo() == []
    assert (mission.find(1).verdict, mission.find(1).note) == ("not", "a rock")
    lines = (mission.folder / "verdicts.jsonl").read_text().splitlines()
    assert [json.loads(line)["by"] for line in lines] == ["Anna", "Ben", "Anna"]


def test_an_undo_keeps_what_others_have_made_of_a_mark_or_a_split(mission):
    opened = Mission(mission.folder)
    anna, ben = opened.reviewer("Anna"), opened.reviewer("Ben")
    mark = anna.mark(mission.first_record.key, (1, 1, 9, 9))
    anna.split(ids(mission, 1)[1])
    ben.judge([mark], "clue")
    ben.judge(ids(mission, 902), "person")
    anna.undo()
    anna.undo()
    assert (mission.find(901).verdict, mission.find(1).verdict, mission.find(1).also) == (
        "clue",
        "person",
        [902],
    )


def test_the_host_keeps_their_verdicts_when_they_give_a_name(app, mission):
    Mission(mission.folder).judge(ids(mission, 1), "person")
    Mission(mission.folder).judge(ids(mission, 2), "person")
    app.test_client().post("/api/name", json={"name": "Anna", "device": "a"})
    Mission(mission.folder).undo()
    Mission(mission.folder).judge(ids(mission, 1), "not")
    assert mission.verdicts(2) == {1: "not"} and mission.find(1).opinions[0].by == "Anna"


def test_a_guest_joins_by_the_code_and_is_dealt_other_finds(page, open_page, mission, monkeypatch):
    from playwright.sync_api import expect

    monkeypatch.setattr(sharing, "local_addresses", lambda: [LOOPBACK])
    mission.add("more.jpg", (0.45, 400), (0.44, 500), (0.43, 600), (0.42, 700))
    expect(page.locator(".card")).to_have_count(7)
    page.click("#share")
    page.keyboard.type("Anna\n")
    page.click("#share-start")
    page.wait_for_function("() => document.querySelector('#share-code').naturalWidth")
    picture = cv2.imdecode(np.frombuffer(page.locator("#share-code").screenshot(), np.uint8), 0)
    link = cv2.QRCodeDetector().detectAndDecode(picture)[0]
    assert link == page.text_content("#share-link") and re.search(r"key=[\w-]{22}$", link)
    page.keyboard.press("Escape")

    phone = open_page(link.replace(LOOPBACK, GUESTS_HOST), viewport={"width": 390, "height": 750})
    phone.fill("#own-name", "Ben")
    phone.keyboard.press("Enter")
    assert not phone.evaluate("isSecureContext") and "key" not in phone.url
    expect(phone.locator("#source")).to_have_text("#5 · more.jpg")
    expect(card(page, 5)).to_contain_text("With Ben")
    page.keyboard.press("t")
    page.keyboard.type("red coat\n")
    for key, number in zip("pnnn", (2, 3, 4, 4)):  # the rest are Ben's
        page.keyboard.press(key)
        expect(page.locator("#source")).to_contain_text(f"#{number} ")
    mission.verdicts(5)

    phone.click("#find-filters [data-verdict=person]")
    expect(phone.locator("#opinions")).to_have_text("Anna: Personred coat")
    phone.locator("#coordinates button").first.click()
    expect(phone.locator("#toast")).to_contain_text("Copied 46.8")
    phone.click("#verdicts [data-verdict=not]")
    expect(card(page, 1)).to_contain_text("Disputed")
    page.keyboard.press("Backspace")
    expect(page.locator("#toast")).to_have_text("Undid “Not” on #4")
    assert until(lambda: mission.actions[-1].by == "Ben") and mission.find(1).verdict == "person"

    page.click("#share")
    page.click("#share-stop")
    expect(phone.locator("#alarm")).to_contain_text("not answering")
    page.click("#share-start")
    expect(phone.locator("#alarm")).to_contain_text("Scan the QR code")


def test_a_note_on_a_find_that_has_reopened_stands_against_another_s_rejection(mission):
    Mission(mission.folder).reviewer("Anna").judge(ids(mission, 2), "not")
    mission.add("late.jpg", (0.7, 100))
    Mission(mission.folder).reviewer("Anna").note(ids(mission, 2), "it has moved")
    Mission(mission.folder).reviewer("Ben").decide([ids(mission, 2)], "not")
    find = mission.find(2)
    assert (find.verdict, find.is_disputed, find.note) == ("unsure", True, "it has moved")


def test_one_address_that_cannot_be_used_does_not_stop_the_sharing(app, monkeypatch):
    def server(app, address, real=sharing.Server, **more):
        if address != LOOPBACK:
            raise UsageError(f"cannot use {address}")
        return real(app, address, **more)

    monkeypatch.setattr(sharing, "Server", server)
    for addresses, status in (["127.0.0.2"], 400), (["127.0.0.2", LOOPBACK, "127.0.0.3"], 200):
        app.extensions["sharing"].addresses = addresses
        assert app.test_client().post("/api/share", json={"on": True}).status_code == status
    assert len(app.extensions["sharing"].links) == 1


def test_a_sheet_is_that_of_the_find_with_the_number_before_one_that_had_it(app, mission):
    opened = Mission(mission.folder)
    opened.judge(ids(mission, 1), "person")
    opened.join(ids(mission, 2)[0], 1)
    unread = (mission.folder / "verdicts.jsonl").rename(mission.root / "unread")  # by a running search
    mission.add("late.jpg", (0.7, 100))
    unread.rename(mission.folder / "verdicts.jsonl")
    assert 2 in mission.find(1).also and mission.find(2).shown[0].source == "late.jpg"
    assert "<h1>#2 " in app.test_client().get("/export/sheet?find=2").text
