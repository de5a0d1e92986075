"""`sar-detect app`, from a card to an export."""

import json
import shutil
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import Mock

import psutil
import pytest
from PIL import Image
from werkzeug.test import Client

from sar_detect import Mission
from sar_detect.cli.main import sar_detect
from sar_detect.mission.plan import Plan, Step
from sar_detect.review.start import browsing
from sar_detect.review.start.app import create_start_app
from sar_detect.review.start.library import Library
from sar_detect.search import files
from tests.folders import write
from tests.models import blob_model, picture_with
from tests.review.driving import command, until

RING = [[-92, 46.8], [-91.99, 46.8], [-91.99, 46.81], [-92, 46.8]]


@pytest.fixture
def library(tmp_path):
    (tmp_path / "searches").mkdir()
    library = Library(tmp_path / "searches", sar_detect)
    yield library
    library.close()


@pytest.fixture
def client(library):
    return Client(create_start_app(library, lambda: None))


def test_a_card_is_searched_resumed_after_a_kill_marked_and_exported(open_page, tmp_path):
    from playwright.sync_api import expect

    photos, home = tmp_path / "card [1]" / "DCIM", tmp_path / "searches"
    photos.mkdir(parents=True)
    for number in range(2):
        Image.fromarray(picture_with([(60 + number, 200, 90, 240)])).save(photos / f"{number}.jpg")
    whole = (photos / "1.jpg").read_bytes()
    (photos / "1.jpg").write_bytes(whole[: len(whole) * 2 // 3])
    (tmp_path / "area.geojson").write_text(json.dumps({"type": "Polygon", "coordinates": [RING]}))

    with command("app", "--searches", home) as (server, url):
        page = open_page(url)
        page.click("#choose")
        page.wait_for_selector("#places button")
        page.fill("#path", str(tmp_path))
        page.keyboard.press("Enter")
        page.click("#entries button:has-text('card [1]')")
        expect(page.locator("#holds")).to_have_text("1 folder")
        page.click("#pick")
        expect(page.locator("#stop")).to_be_visible()
        children = psutil.Process(server.pid).children()
    until(lambda: not any(each.is_running() and each.status() != psutil.STATUS_ZOMBIE for each in children))

    with command("app", "--searches", home) as (server, _):
        page.click("#resume")
        page.click("#add-area")
        page.click("#up")
        page.wait_for_selector("#entries button:has-text('area.geojson')")
        page.fill("#path", str(tmp_path / "area.geojson"))  # pasted, with no Enter
        page.click("#pick")
        expect(page.locator("#has-area")).to_contain_text("area.geojson")
        page.click("#add-colour")
        page.click("#swatches button:has-text('orange')")
        expect(page.locator("#has-colours")).to_contain_text("orange")
        expect(page.locator("#status")).to_have_text("Finished", timeout=120_000)
        expect(page.locator("#counts")).to_have_text("2 of 2 files done")

        page.click("#review")
        page.click("#unsearched")
        page.click(".row:has-text('1.jpg')")
        expect(page.locator("#viewer-note")).to_have_text("NOT searched: the file ends early")
        page.click("#mark")
        page.click("#viewer canvas")
        expect(page.locator("#source")).to_have_text("#901 · 1.jpg")
        page.click("#back")
        page.click("#export")
        with page.expect_download() as download:
            page.click("#export-dialog a:has-text('CSV')")
        assert "901" in download.value.path().read_text()

        with command("app", "--searches", home) as (second, same_url):
            assert (same_url, second.wait(60)) == (url, 0)
        page.goto(url)
        page.on("dialog", lambda dialog: dialog.accept())
        page.click("#quit")
        assert (server.wait(60), server.stderr.read()) == (0, "")
    (folder,) = (path for path in home.iterdir() if path.is_dir())
    assert Mission(folder).colours == {"orange": 1}


def test_an_earlier_search_is_opened_where_it_lies(client, library, mission):
    id_ = client.post("/api/searches", json={"path": f'"{mission.folder}"'}).json["id"]
    assert [search["id"] for search in Library(library.home, sar_detect).listed()] == [id_]
    assert len(client.get(f"/search/{id_}/api/mission").json["finds"]) == 3
    assert client.get("/search/other/api/mission").status_code == 404

    for deed, choice in (
        ("area", "1.jpg"),
        ("map", "1.jpg"),
        ("dem", "1.jpg"),
        ("card", "none"),
        ("colour", ""),
    ):
        answer = client.post(f"/api/searches/{id_}/{deed}", json={"path": str(mission.root / choice)})
        assert answer.status_code == 400, answer.text
    assert not client.get(f"/api/searches/{id_}").json["steps"]


def test_an_elevation_model_is_added_while_the_search_runs(client, shared):
    flight, dem = shared / "cases" / "takeoff", shared / "cases" / "takeoff" / "dem.tif"
    id_ = client.post("/api/searches", json={"path": str(next(flight.glob("*.[jJ][pP][gG]")))}).json["id"]
    client.post(f"/api/searches/{id_}/dem", json={"path": str(dem)})
    state = until(lambda: not (now := client.get(f"/api/searches/{id_}").json)["is_running"] and now)
    assert (state["problem"], state["is_unfinished"]) == (None, False)
    assert Mission(state["folder"]).pictures[0].placement.dem[0][0] == str(dem.resolve())


def test_a_colour_that_could_not_be_looked_for_is_told_of(client, mission):
    search = "/api/searches/" + client.post("/api/searches", json={"path": str(mission.folder)}).json["id"]
    (mission.root / "1.jpg").unlink()
    client.post(f"{search}/colour", json={"colour": "Orange"})
    assert "NOT searched for orange: 1." in until(lambda: client.get(search).json["shortfalls"])[0]


def test_a_step_that_fails_or_is_stopped_never_looks_finished(client, tmp_path):
    (tmp_path / "empty").mkdir()
    search = (
        "/api/searches/" + client.post("/api/searches", json={"path": str(tmp_path / "empty")}).json["id"]
    )
    state = client.post(f"{search}/stop", json={}).json
    assert (state["is_running"], state["is_unfinished"]) == (False, True)
    client.post(f"{search}/resume", json={})
    assert "no photos or videos" in until(lambda: client.get(search).json["problem"])
    state = client.post(f"{search}/skip", json={}).json
    assert (state["steps"], state["cards"]) == ([], [])


def test_a_search_from_the_command_line_is_resumed_with_its_options(client, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("card").mkdir()
    for number in range(2):
        Image.fromarray(picture_with([(60 + number, 200, 90, 240)])).save(f"card/{number}.jpg")
    options = "--preset fast --person-px 8-60 --views 1,h --min-score 0 --heading 0 --fov 70 --trust-tags"
    blob_model(Path("mine.onnx"))
    with monkeypatch.context() as patch:
        patch.setattr(files, "search_photos", Mock(side_effect=KeyboardInterrupt))
        assert (
            sar_detect(["run", "card", "--engine", "mine.onnx", "--colour", "red", *options.split()]) == 130
        )
    monkeypatch.chdir("card")
    begun = client.post("/api/searches", json={"path": str(tmp_path / "results")})
    search = f"/api/searches/{begun.json['id']}"
    client.post(f"{search}/resume", json={})
    state = until(lambda: not (now := client.get(search).json)["is_running"] and now)
    assert (state["problem"], state["is_unfinished"], state["pictures"]) == (None, False, 2)
    first, resumed = (each for id_, each in Mission(state["folder"]).runs.settings.items() if id_)
    assert resumed == first and first["geo"] == {"heading_deg": 0, "fov_deg": 70, "trust_tags": True}


def test_a_card_that_is_waiting_its_turn_is_named_in_the_page_and_in_every_map(app, mission, capsys):
    client = app.test_client()
    cursor = client.get("/api/mission").json["cursor"]
    Plan(steps=[Step("Searching E:", ["E:"])]).save(mission.folder)
    assert client.get(f"/api/wait?since={cursor}").json["has_news"]
    assert client.get(f"/api/mission?since={cursor}").json["warnings"] == ["STILL TO DO: Searching E:."]
    assert Mission(mission.folder).warnings == ["STILL TO DO: Searching E:."]
    for name in "html", "kml", "gpx", "gaps":
        assert "STILL TO DO: Searching E:." in client.get(f"/export/{name}").text
    assert sar_detect(["report", str(mission.folder), "--format", "csv"]) == 0
    assert "STILL TO DO" in capsys.readouterr().out


def test_a_camera_is_given_for_the_pictures_that_lack_it_and_no_lost_model_holds_that_up(
    client, shared, tmp_path
):
    card, folder = tmp_path / "card", tmp_path / "results"
    card.mkdir()
    for case in "night/*_T.JPG", "takeoff/*.[jJ][pP][gG]":
        shutil.copy(min((shared / "cases").glob(case)), card)
    assert sar_detect(["run", str(card), "--out", str(folder)]) == 0
    Plan(dem=str(tmp_path / "gone.tif")).save(folder)
    search = "/api/searches/" + client.post("/api/searches", json={"path": str(folder)}).json["id"]
    state = client.get(search).json
    assert state["needs_camera"] and "Pictures with no position: 1." in state["shortfalls"]
    for wrong in {}, {"pitch": 90}, {"roll": 1}:
        assert client.post(f"{search}/camera", json={"camera": wrong}).status_code == 400
    client.post(f"{search}/camera", json={"camera": {"fov": 40, "pitch": -90}})
    state = until(lambda: not (now := client.get(search).json)["is_running"] and now)
    assert state["problem"] is None
    placed = {each.sensor: (bool(each.ground), each.placement.fov_deg) for each in Mission(folder).pictures}
    assert placed == {"thermal": (True, 40), "colour": (True, None)}


def test_searches_that_are_open_in_several_tabs_stay_open(library, tmp_path):
    folders = [write(tmp_path / name, []).folder for name in "abcd"]
    searches = {id_: library.get(id_) for id_ in map(library.begin, folders)}
    assert all(library.get(id_) is search for id_, search in searches.items())


def test_the_start_screen_is_not_among_what_is_shared(client, library, mission):
    id_ = client.post("/api/searches", json={"path": str(mission.folder)}).json["id"]
    shared = library.get(id_).review.test_client()
    assert {shared.get(path).status_code for path in ("/api/start", "/api/folder", "/api/searches")} == {404}
    assert client.get("/api/folder", headers={"Origin": "http://localhost:1"}).status_code == 403


def test_cards_are_offered_first(tmp_path, monkeypatch):
    for name in "stick", "card/DCIM":
        (tmp_path / name).mkdir(parents=True)
    mounted = [SimpleNamespace(mountpoint=str(tmp_path / name)) for name in ("stick", "card")]
    monkeypatch.setattr(psutil, "disk_partitions", lambda: mounted)
    monkeypatch.setattr(browsing, "_MOUNTS", (str(tmp_path),))
    assert [(each["name"], each["is_card"]) for each in browsing.drives()] == [
        ("card", True),
        ("stick", False),
    ]


def test_it_starts_with_no_console(tmp_path):
    program = "import sys, sar_detect.cli.main as m; sys.stdout = sys.stderr = None; m.sar_detect_app()"
    log = Path(tmp_path, "app.log")
    with subprocess.Popen([sys.executable, "-c", program, "--searches", tmp_path, "--no-browser"]) as app:
        try:
            assert "http://127.0.0.1:" in until(lambda: log.exists() and log.read_text())
        finally:
            app.kill()
