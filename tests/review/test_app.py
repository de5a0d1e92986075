"""The review server, without a browser."""

import json
import socket
import urllib.request
from contextlib import contextmanager

import numpy as np
import pytest

from sar_detect import Mission
from sar_detect.cli.main import sar_detect
from sar_detect.geo.areas import read_area
from sar_detect.geo.camera import Lens, Pose
from sar_detect.geo.plane import Plane
from sar_detect.mission.locating import Locator
from sar_detect.review.app import create_app
from sar_detect.sources.tags import Tags
from sar_detect.store.records import PhotoRecord
from tests.folders import read_records, write
from tests.geo.scenes import pose, searched
from tests.review.driving import command


@pytest.fixture
def client(mission):
    return create_app(mission.folder).test_client()


def first_sighting(client):
    return client.get("/api/mission").json["finds"][0]["sightings"][0]["id"]


@pytest.mark.parametrize(
    "headers",
    [
        {"Host": "elsewhere.test"},
        {"Origin": "http://localhost:1"},
        {"Origin": "null"},
        {"Sec-Fetch-Site": "same-site"},
    ],
)
def test_other_pages_are_refused(client, mission, headers):
    verdict = {"sightings": [first_sighting(client)], "verdict": "not"}
    assert client.get("/api/mission", headers=headers).status_code == 403
    assert client.post("/api/verdict", json=verdict, headers=headers).status_code == 403
    assert client.post("/api/verdict", data=json.dumps(verdict), content_type="text/plain").status_code == 415
    assert mission.actions == []


@pytest.mark.parametrize(
    ("route", "body"),
    [
        ("verdict", {"sightings": ["nobody"], "verdict": "not"}),
        ("verdict", {"sightings": [], "verdict": "maybe"}),
        ("mark", {"record": "nothing", "box": [0, 0, 9, 9]}),
        ("mark", {"box": [700, 0, 720, 9]}),
    ],
)
def test_a_wrong_request_saves_nothing(client, mission, route, body):
    key = client.get("/api/mission").json["photos"][0]["key"]
    assert client.post(f"/api/{route}", json={"record": key, **body}).status_code == 400
    assert mission.actions == []


def test_only_the_mission_s_own_pictures_are_served(mission):
    outside = (mission.root / "4.jpg").read_bytes()
    record = read_records(mission.folder)[0]
    (mission.folder / record.detections[0].picture).unlink()
    (mission.folder / record.detections[0].picture).symlink_to(mission.root / "4.jpg")
    client = create_app(mission.folder).test_client()
    crop = client.get("/crop", query_string={"id": record.detections[0].id})
    assert crop.status_code == 200 and crop.data != outside
    assert client.get("/photo", query_string={"key": str(mission.root / "4.jpg")}).status_code == 400
    assert client.get("/page/../app.py").status_code == 404


def test_another_card_s_photo_is_never_shown_under_the_boxes(client, mission):
    (mission.root / "4.jpg").replace(mission.root / "1.jpg")
    answer = client.get("/photo", query_string={"key": client.get("/api/mission").json["photos"][0]["key"]})
    assert answer.status_code == 500 and "now another photo" in answer.text
    assert client.get("/crop", query_string={"id": first_sighting(client)}).status_code == 200


@pytest.mark.parametrize("name", ["caltopo", "html", "gpx", "kml", "geojson", "csv"])
def test_exports_follow_the_page_s_threshold(client, name):
    weak_lat = "46.80269"
    assert f'href="export/{name}"' in client.get("/").text
    assert weak_lat not in client.get(f"/export/{name}?min_score=0.3").text
    assert weak_lat in client.get(f"/export/{name}?min_score=0.05").text


def test_only_searched_ground_counts_and_a_mark_gets_a_position(tmp_path):
    plane, locator = Plane(46.8, -92.0), Locator()
    for east_m, status in ((0, "searched"), (100, "partial")):  # each shows 100 x 75 m
        lon, lat = plane.to_lonlat(np.array([[east_m, 0.0]]))[0].tolist()
        record = PhotoRecord(
            source=status, status=status, reason="blurred" if east_m else None, width=4000, height=3000
        )
        pose = Pose(lat=lat, lon=lon, height_m=50.0, yaw_deg=0.0, pitch_deg=-90.0)
        locator.locate(record, Tags(pose, Lens.from_fov(90)))
        write(tmp_path, [record])
    ring = plane.to_lonlat(np.array([(0, -20), (100, -20), (100, 20), (0, 20), (0, -20)], float)).tolist()
    shapes = [{"type": "Polygon", "coordinates": [ring]}, {"type": "LineString", "coordinates": ring[:2]}]
    (tmp_path / "area.geojson").write_text(json.dumps(shapes))
    client = create_app(tmp_path, read_area(tmp_path / "area.geojson")).test_client()
    ground = client.get("/api/map").json
    assert ground["share"] == pytest.approx(0.5, abs=0.05) and len(ground["gaps"]) == 1
    assert "open line" in ground["area_warning"]
    assert "<Polygon>" in client.get("/export/gaps").text

    client.post("/api/mark", json={"record": "searched", "box": [2980, 1480, 3020, 1520]})
    (find,) = client.get("/api/mission").json["finds"]
    assert plane.to_metres(np.array([[find["lon"], find["lat"]]]))[0] == pytest.approx([25, 0], abs=0.5)
    assert find["verdict"] == "person" and find["error_m"] > 0


def test_a_folder_without_results_is_a_wrong_call(tmp_path, capsys):
    assert sar_detect(["review", str(tmp_path), "--no-browser"]) == 2
    assert "no detections.jsonl" in capsys.readouterr().err


def test_a_weak_find_is_listed_when_asked_for_or_judged(client, mission):
    *strong, weak = client.get("/api/mission?min_score=0").json["finds"]
    assert (
        weak["number"] is None
        and create_app(mission.folder).test_client().get("/api/mission").json["finds"] == strong
    )
    client.post("/api/verdict", json={"sightings": [weak["sightings"][0]["id"]], "verdict": "person"})
    last = create_app(mission.folder).test_client().get("/api/mission").json["finds"][-1]
    assert (last["number"], last["verdict"], last["lat"]) == (901, "person", weak["lat"])


def test_a_page_is_sent_only_what_has_changed(client, mission):
    cursor = client.get("/api/mission").json["cursor"]
    mission.add("late.jpg", (0.7, 100))
    assert client.get(f"/api/wait?since={cursor}").json["has_news"]
    news = client.get(f"/api/mission?since={cursor}").json
    assert [(find["number"], find["seen"]) for find in news["finds"]] == [(2, 2)] and not news["afresh"]
    assert {photo["source"] for photo in news["photos"]} == {"late.jpg"}
    assert client.get(f"/api/mission?since={news['cursor']}").json["finds"] == []
    assert create_app(mission.folder).test_client().get(f"/api/mission?since={cursor}").json["afresh"]


def test_the_first_answer_is_small_and_holds_the_best_finds_of_a_large_mission(tmp_path):
    scores = np.linspace(0.4, 0.9, 1000).tolist()
    write(tmp_path, [searched(pose(100 * n), [(2000, 1500)], [score]) for n, score in enumerate(scores)])
    client = create_app(tmp_path).test_client()
    first = client.get("/api/mission").json
    rest = client.get(f"/api/mission?since={first['cursor']}").json
    assert (len(first["finds"]), first["finds"][0]["score"], first["more"]) == (300, 0.9, True)
    assert (len(rest["finds"]), rest["more"]) == (700, False)


def test_a_port_in_use_is_a_wrong_call(mission, capsys):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert sar_detect(["review", str(mission.folder), "--port", str(taken.getsockname()[1])]) == 2
    assert "leave --port out" in capsys.readouterr().err


@contextmanager
def given_a_verdict(mission, prelude=""):
    """The real command, once it has answered a verdict."""
    sighting = mission.first_sighting.id
    with command("review", mission.folder, prelude=prelude) as (server, url):
        body = json.dumps({"sightings": [sighting], "verdict": "person"}).encode()
        request = urllib.request.Request(f"{url}api/verdict", body, {"Content-Type": "application/json"})
        urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request).close()
        yield server
    assert Mission(mission.folder).observation(sighting).review.verdict == "person"


def test_a_verdict_survives_a_kill(mission):
    with given_a_verdict(mission) as server:
        server.kill()


def test_ctrl_c_in_the_middle_of_a_verdict_saves_it_and_ends_quietly(mission):
    interrupting = (
        "import signal, time, _thread, sar_detect.store.actions as v; real = v.append_to_journal\n"
        "signal.signal(signal.SIGINT, signal.default_int_handler)\n"  # a background job ignores it
        "def late(*a, **k):\n"
        "    _thread.interrupt_main(); time.sleep(1.5); real(*a, **k)\n"
        "v.append_to_journal = late"
    )
    with given_a_verdict(mission, interrupting) as server:
        assert (server.wait(60), server.stderr.read()) == (0, "")
