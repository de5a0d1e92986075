"""Each format, read back by a library that did not write it."""

import csv
import json
import os
import re
import shutil
import sys
import uuid
import zipfile
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
import shapely
from PIL import Image

from sar_detect import Mission
from sar_detect.cli.main import sar_detect
from sar_detect.evaluation.labels import read_labels
from sar_detect.geo.areas import read_area
from sar_detect.geo.camera import Pose
from sar_detect.geo.shapes import shapes_in
from sar_detect.reports import pictures
from sar_detect.reports.contents import area_text
from sar_detect.reports.formats import FORMATS
from sar_detect.store.actions import Action, append_action
from sar_detect.store.folder import Writer
from sar_detect.store.identity import file_id, printable
from sar_detect.store.records import GapRecord, Input, Run
from tests.folders import read_records, write
from tests.geo.scenes import GEOD, SIZE_WH, lat_lon, pose, searched

NOTE = '=1+1 <img src=x onerror="document.title=1"> & "red", Ångström\x0b\nsecond line'
PERSON = lat_lon(10, 0)
TITLES = ["#1 person", "#3 clue", "#4 unreviewed", "#5 unreviewed", "#6 unreviewed"]


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    """A ring of photos round a hole, and one find of each kind."""
    root = tmp_path_factory.mktemp("mission")
    Image.new("RGB", SIZE_WH, "olive").save(root / "blank.jpg")
    shots = [
        (pose(0, 0), [(2400, 1500), (600, 1500), (3800, 2900), (200, 200)], [0.9, 0.85, 0.4, 0.1]),
        (pose(5, 0), [(2200, 1500)], [0.8]),
        (pose(yaw_deg=None, north=500), [(100, 100)], [0.7]),
        (Pose(), [(100, 100)], [0.6]),
        (pose(90, 0), [(2000, 1500)], [0.35]),
        *((pose(east, north), [], None) for east, north in [(-90, 0), (-90, 70), (90, 70)]),
        *((pose(east, 140), [], None) for east in (-90, 0, 90)),
    ]
    records = []
    for number, (camera, points, scores) in enumerate(shots):
        path = root / f"{number}.jpg"
        path.write_bytes((root / "blank.jpg").read_bytes() + bytes(number))
        records.append(
            searched(camera, points, scores, source=f"@<b>{number}.jpg", path=str(path), id=file_id(path))
        )
    write(
        root / "results",
        [*records, searched(pose(0, 70), source="cut.jpg", status="failed", reason="the file ends early")],
    )
    first, second = read_records(root / "results")[:2]
    person, rock, clue = (sighting.id for sighting in first.detections)
    append_action(
        root / "results", Action(sightings=[person, second.detections[0].id], verdict="person", note=NOTE)
    )
    append_action(root / "results", Action(sightings=[rock], verdict="not"))
    append_action(root / "results", Action(sightings=[clue], verdict="clue"))
    corners = [lat_lon(*xy)[::-1] for xy in shapely.box(-200, -100, 200, 300).exterior.coords]
    (root / "area.json").write_text(json.dumps({"type": "Polygon", "coordinates": [corners]}))
    return root


@pytest.fixture
def folder(original, tmp_path):
    return shutil.copytree(original / "results", tmp_path / "Vallée & co")


@pytest.fixture
def report(original, folder):
    def written(name, *options):
        area = str(original / "area.json")
        assert sar_detect(["report", str(folder), "--format", name, "--area", area, *options]) == 0
        return folder / "reports" / FORMATS[name].file_name

    return written


def rows(path):
    with path.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def is_in_hole(polygons):
    return any(polygon.contains(shapely.Point(lat_lon(1, 70)[::-1])) for polygon in polygons)


def test_geojson(report):
    geojson = pytest.importorskip("geojson")
    collection = geojson.loads(report("geojson").read_text(encoding="utf-8"))
    assert collection.is_valid
    finds = {
        f.properties["title"].rpartition("#")[2]: f
        for f in collection.features
        if f.properties["kind"] == "find"
    }
    person, at_aircraft = finds["1 person"], finds["4 unreviewed"]
    assert sorted(finds) == sorted(title[1:] for title in TITLES)
    assert person.geometry.coordinates[::-1] == pytest.approx(PERSON, abs=1e-6)
    assert (person.properties["note"], person.properties["sightings"]) == (NOTE, 2)
    assert 4 < person.properties["error_m"] < 8
    assert at_aircraft.geometry is None and at_aircraft.properties["lat"] is None
    assert at_aircraft.properties["aircraft_lat"] == pytest.approx(lat_lon(0, 500)[0])
    polygons = [
        shapely.geometry.shape(f.geometry) for f in collection.features if f.properties["kind"] == "gap"
    ]
    assert is_in_hole(polygons) and all(polygon.exterior.is_ccw for polygon in polygons)


def test_caltopo(report, capsys):
    geojson = pytest.importorskip("geojson")
    collection = geojson.loads(report("caltopo").read_text(encoding="utf-8"))
    assert (
        collection.is_valid and "NOT on this map, for want of a position: 1 find" in capsys.readouterr().out
    )
    assert len({uuid.UUID(feature.id) for feature in collection.features}) == len(collection.features)
    folders = {f.id for f in collection.features if f.properties["class"] == "Folder" and f.geometry is None}
    assert {f.properties["folderId"] for f in collection.features if f.geometry} == folders
    markers = {f.properties["title"]: f for f in collection.features if f.properties["class"] == "Marker"}
    assert list(markers) == ["#1 person", "#3 clue", "#6 unreviewed", "AIRCRAFT when it saw #4 unreviewed"]
    assert markers["#1 person"].geometry.coordinates[::-1] == pytest.approx(PERSON, abs=1e-6)
    assert "Within" in markers["#1 person"].properties["description"]
    scanned = [f.geometry.coordinates for f in collection.features if f.properties["title"] == "Scanned"]
    assert scanned and not is_in_hole(shapely.Polygon(rings[0]) for rings in scanned)


def test_a_marker_keeps_its_id_when_its_rank_and_verdict_change(report, folder):
    def id_of(title):
        features = json.loads(report("caltopo").read_bytes())["features"]
        return next(feature["id"] for feature in features if feature["properties"]["title"] == title)

    before, late = id_of("#6 unreviewed"), searched(pose(90, 5), [(2000, 1700)], [0.99])
    write(folder, [late])
    append_action(folder, Action(sightings=[late.detections[0].id], verdict="person"))
    assert id_of("#6 person") == before


def test_kml(report):
    fastkml = pytest.importorskip("fastkml")
    path = report("kml")
    assert fastkml.validator.validate(file_to_validate=path)
    placemarks = list(fastkml.utils.find_all(fastkml.KML.parse(path), of_type=fastkml.Placemark))
    person = placemarks[0]
    assert person.name == "#1 person" and (person.geometry.y, person.geometry.x) == pytest.approx(
        PERSON, abs=1e-6
    )
    assert "&lt;img" in person.description and "<" not in person.description
    assert not is_in_hole(shapely.geometry.shape(p.geometry) for p in placemarks if p.name == "Scanned")


def test_kmz_carries_each_find_s_pictures(report):
    fastkml = pytest.importorskip("fastkml")
    with zipfile.ZipFile(report("kmz")) as archive:
        first, *files = archive.namelist()
        kml = fastkml.KML.from_string(archive.read(first).decode().partition("?>")[2])
        assert {Image.open(archive.open(name)).size for name in files} == {(384, 384)}
    balloons = {p.name: p.description or "" for p in fastkml.utils.find_all(kml, of_type=fastkml.Placemark)}
    assert sorted(re.findall(r'<img src="(.*?)"', "".join(balloons.values()))) == sorted(files)
    assert balloons["#1 person"].count("<img") == 2 and "&lt;img src=x" in balloons["#1 person"]


def test_each_piece_of_a_gap_has_its_own_name_and_area(report):
    pieces = [f for f in json.loads(report("caltopo").read_bytes())["features"] if f["geometry"]]
    pieces = {f["properties"]["title"]: f for f in pieces if f["properties"]["title"].startswith("Gap")}
    assert list(pieces) == ["Gap 1-1", "Gap 1-2", "Gap 2"]
    for piece in pieces.values():
        area_m2 = abs(GEOD.geometry_area_perimeter(shapely.geometry.shape(piece["geometry"]))[0])
        assert piece["properties"]["description"].startswith(f"{area_text(area_m2)} not scanned.")
    for name in "gaps", "gpx":
        assert re.findall("<name>(Gap .*?)<", report(name).read_text("utf-8")) == list(pieces)


@pytest.mark.parametrize("name", ["html", "sheet", "kml", "gpx", "caltopo", "geojson", "csv"])
def test_a_disputed_find_is_reported_with_who_said_what(report, folder, name):
    mission = Mission(folder)
    ids = [sighting.id for _, sighting in mission.catalogue.finds[6].sightings]
    mission.reviewer("Anna").judge(ids, "person")
    mission.reviewer("Ben").judge(ids, "not")
    text = report(name).read_text("utf-8")
    assert "Anna: person; Ben: not" in text
    assert ",True,Anna" in text if name == "csv" else "#6 person (disputed)" in text.lower()


def test_each_sensor_has_its_own_coverage_and_finds_say_who_found_them(tmp_path, capsys):
    warm, clue = searched(pose(50, 0), [(2000, 1500)], sensor="thermal"), searched(pose(), [(400, 400)])
    warm.detections[0].finder = "thermal"
    clue.detections[0].finder, clue.detections[0].matches = "colour", {"orange": 0.9}
    write(tmp_path, [warm, clue])
    assert sar_detect(["report", str(tmp_path), "--format", "geojson"]) == 0
    said = capsys.readouterr().out
    assert "Ground scanned: 1.1 ha" in said and re.search("By the thermal camera: 7,(499|500) m²", said)
    facts = [
        f["properties"] for f in json.loads((tmp_path / "reports/finds.geojson").read_bytes())["features"]
    ]
    assert [(f["title"], f["finder"], f["colour"], f["sensor"]) for f in facts[:2]] == [
        ("#1 unreviewed (possible person, thermal)", "thermal", "", "thermal"),
        ("#2 unreviewed (possible clue, orange)", "colour", "orange", "colour"),
    ]
    assert [f["kind"] for f in facts[2:]] == ["scanned", "thermal"]


def test_gpx(report):
    gpx = pytest.importorskip("gpxpy").parse(report("gpx").read_text(encoding="utf-8"))
    person = gpx.waypoints[0]
    assert (person.latitude, person.longitude) == pytest.approx(PERSON, abs=1e-6)
    assert "Ångström" in person.description and len(gpx.waypoints) == 4
    outlines = [[(p.longitude, p.latitude) for p in track.segments[0].points] for track in gpx.tracks]
    assert is_in_hole(map(shapely.Polygon, outlines))


def test_the_gaps_are_the_area_of_the_next_flight(report, original, capsys):
    path = report("gaps")
    assert b"innerBoundaryIs" not in path.read_bytes()
    share = 1 - read_area(path).outline.area / read_area(original / "area.json").outline.area
    assert share == pytest.approx((280 * 215 - 80 * 65) / 400**2, abs=1e-3)
    assert "covering 34.3% of the 16.0 ha search area, with 2 gaps" in capsys.readouterr().out


def test_a_shape_left_out_of_the_area_is_named_with_the_share(folder, original, tmp_path, capsys):
    path = {"type": "LineString", "coordinates": [(9, 46), (9.1, 46)]}
    features = [json.loads((original / "area.json").read_text()), path]
    (tmp_path / "a.json").write_text(
        json.dumps([{"geometry": g, "properties": {"name": "B"}} for g in features])
    )
    assert sar_detect(["report", str(folder), "--area", str(tmp_path / "a.json")]) == 0
    for text in (capsys.readouterr().out, (folder / "reports/report.html").read_text("utf-8")):
        assert "NOT counted in the search area: the open line" in text


@pytest.mark.parametrize("lon", [179.9999, -179.9999])
@pytest.mark.parametrize("name", ["geojson", "caltopo", "kml", "gpx", "gaps"])
def test_maps_are_cut_at_the_antimeridian(tmp_path, name, lon, capsys):
    record = searched(pose(lon=lon), [(2000, 1500)])
    write(tmp_path, [record])
    append_action(tmp_path, Action(sightings=[record.detections[0].id], verdict="person"))
    ring = [(179.999, 46.799), (-179.999, 46.799), (-179.999, 46.801), (179.999, 46.801)]
    (tmp_path / "area").write_text(json.dumps({"type": "Polygon", "coordinates": [ring]}))
    options = ["--format", name, "--area", str(tmp_path / "area"), "--out", str(tmp_path / "map")]
    assert sar_detect(["report", str(tmp_path), *options]) == 0
    assert "7,500 m², covering 22% of the 3.4 ha" in capsys.readouterr().out
    rings = [ring for shape in shapes_in((tmp_path / "map").read_bytes()) for ring in shape.parts]
    assert all(np.abs(ring[:, 0]).max() <= 180 and np.ptp(ring[:, 0]) < 0.002 for ring in rings)
    share = 0.78 if name in ("gpx", "gaps") else 1
    assert read_area(tmp_path / "map").outline.area == pytest.approx(share * 0.002**2, rel=0.01)


def test_csv(report):
    table = rows(report("csv"))
    assert [f"#{row['number']} {row['verdict']}" for row in table] == TITLES
    person, _, at_aircraft, *_ = table
    assert (float(person["lat"]), float(person["lon"])) == pytest.approx(PERSON, abs=1e-6)
    assert (person["note"], person["source"], person["MGRS"][:3]) == ("'" + NOTE, "'@<b>0.jpg", "32T")
    assert person["accuracy"].endswith("if the ground is within about 10 m of the take-off's height")
    assert not at_aircraft["lat"] and at_aircraft["aircraft_lat"] and "heading" in at_aircraft["no_position"]


def test_a_sighting_split_off_is_reported_by_itself(report, folder):
    other = read_records(folder)[1].detections[0].id
    append_action(folder, Action(sightings=[other], apart=True))
    append_action(folder, Action(sightings=[other], verdict="person"))
    people = [(row["source"], row["sightings"]) for row in rows(report("csv")) if row["verdict"] == "person"]
    assert people == [("'@<b>0.jpg", "1"), ("'@<b>1.jpg", "1")]


def test_a_report_that_cannot_be_written_is_named(folder, capsys):
    path = folder / "verdicts.jsonl" / "finds.csv"
    assert sar_detect(["report", str(folder), "--format", "csv", "--out", str(path)]) == 1
    assert f"cannot write {path} (" in capsys.readouterr().err


def test_min_score_moves_only_unreviewed_finds(report):
    assert [row["verdict"] for row in rows(report("csv", "--min-score", "0.95"))] == ["person", "clue"]
    assert len(rows(report("csv", "--min-score", "0"))) == len(TITLES) + 1


def test_the_search_s_own_min_score_keeps_a_weak_box_that_became_a_find(tmp_path):
    record = searched(pose(), [(100, 100), (900, 900)], [0.2, 0.2])
    record.promote(record.weak[0])
    write(tmp_path, [record], min_score=0.3)
    for min_score, count in ("0.3", 1), ("0.4", 0):
        assert sar_detect(["report", str(tmp_path), "--format", "csv", "--min-score", min_score]) == 0
        assert len(rows(tmp_path / "reports/finds.csv")) == count


def test_coco_teaches_only_what_was_judged(report, original):
    first, second = read_labels(report("coco"))
    assert (first.path, second.path) == (original / "0.jpg", original / "1.jpg")
    np.testing.assert_array_equal(first.xyxy, [[2385, 1485, 2415, 1515]])
    np.testing.assert_array_equal(first.ignore_xyxy[:, 0], [3785, 185])  # the clue and the weak candidate


def test_coco_leaves_out_a_changed_photo(report, folder, original, capsys):
    changed = searched(pose(0, 900), [(100, 100)], path=str(original / "blank.jpg"), id="another")
    write(folder, [changed]).judge([changed.detections[0].id], "not")
    assert len(read_labels(report("coco"))) == 2
    assert "Left out 1 reviewed picture: moved or changed" in capsys.readouterr().out


@pytest.mark.skipif(sys.platform != "linux", reason="other systems refuse such a name")
def test_coco_finds_a_photo_whose_name_is_not_utf_8(report, folder, original, tmp_path):
    path = Path(shutil.copy(original / "blank.jpg", tmp_path / os.fsdecode(b"caf\xe9.jpg")))
    record = searched(pose(0, 900), [(100, 100)], path=printable(path))
    write(folder, [record])
    append_action(folder, Action(sightings=[record.detections[0].id], verdict="not"))
    assert path in [photo.path for photo in read_labels(report("coco"))]


def test_coco_knows_a_photo_as_large_as_a_video(report, monkeypatch):
    monkeypatch.setattr("sar_detect.store.identity._SAMPLE_BYTES", 16)
    assert len(read_labels(report("coco"))) == 2


def test_html_in_chromium(report, folder, browser, monkeypatch):
    monkeypatch.setattr(pictures, "UNREVIEWED_PICTURES", 2)
    with Writer(folder) as writer:
        writer.append(Run(inputs="card two", id="stopped", files=[Input("a.jpg", 1, "a", "a")]))
    write(folder, [GapRecord(source="clip.mp4", status="failed", reason="no signal", time_s=61.5, end_s=70)])
    path, requests = report("html"), []
    with browser.new_page() as tab:
        tab.on("request", lambda request: requests.append(request.url))
        tab.goto(path.as_uri())
        assert tab.title() == "Search report: Vallée & co"
        assert tab.evaluate("[...document.images].map(image => image.naturalWidth)") == [
            384,
            96,
            384,
            384,
            384,
        ]
        assert NOTE.partition("\x0b")[0] in tab.inner_text(".note")
        assert "The aircraft, not the person" in tab.locator("article").nth(2).inner_text()
        assert "#6" in tab.inner_text("#listed") and "cut.jpg" in tab.inner_text("#shortfalls")
        assert "clip.mp4 from 0:01:01 to 0:01:10" in tab.inner_text("#shortfalls")
        assert "NOT FINISHED: the search of card two" in tab.inner_text("#summary")
        assert tab.pdf().startswith(b"%PDF")
    assert [url for url in requests if not url.startswith("data:")] == [path.as_uri()]


@pytest.mark.parametrize("name", FORMATS)
def test_a_search_that_found_nothing(tmp_path, name, capsys):
    write(tmp_path, [searched(Pose())])
    assert sar_detect(["report", str(tmp_path), "--format", name]) == (2 if name in ("coco", "sheet") else 0)
    assert (
        name in ("coco", "sheet")
        or "1 searched picture could not be put on the map" in capsys.readouterr().out
    )


def test_wrong_calls_lose_nothing(folder, original, tmp_path):
    before, area = (folder / "verdicts.jsonl").read_bytes(), str(original / "area.json")
    for options in (
        ["--out", str(folder / "verdicts.jsonl")],
        ["--area", area, "--out", area],
        ["--min-score", "2"],
    ):
        assert sar_detect(["report", str(folder), *options]) == 2
    assert sar_detect(["report", str(tmp_path / "none")]) == 2
    assert (folder / "verdicts.jsonl").read_bytes() == before and not (tmp_path / "none").exists()


def test_want_of_memory_is_told_plainly(folder, monkeypatch, capsys):
    monkeypatch.setattr("sar_detect.cli.report.render_report", mock.Mock(side_effect=MemoryError))
    assert sar_detect(["report", str(folder)]) == 1 and "not enough memory" in capsys.readouterr().err
