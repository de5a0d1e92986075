"""Runs on pictures whose tags hold little more than a fix. North is up in `GROUND`."""

from dataclasses import replace
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
from PIL import ExifTags, Image

from sar_detect import Detector, Mission, search_files
from sar_detect.cli.main import sar_detect
from sar_detect.detections import Detections
from sar_detect.geo.plane import Plane
from sar_detect.mission.evidence import NOTHING_SEEN, sized, weighed
from sar_detect.runtime.cascade import Cascade
from sar_detect.search import registering
from sar_detect.store.folder import SURVEY_FILE
from tests.folders import clear_finds, read_frames
from tests.geo.scenes import east_north, lat_lon
from tests.models import COLOURS
from tests.search.test_video import LENGTH, PEOPLE_XY, assert_placed
from tests.video import ground_with, write_flight, write_subtitles

PIXEL_M = 0.08
GROUND = ground_with(size_wh=(640, 800))
SHOTS = [(0, top) for top in range(0, 500, 110)] + [(160, top) for top in range(440, -1, -110)]
PEOPLE = [(300, 330), (318, 330), (100, 600)]
_XMP = """<x:xmpmeta xmlns:x="adobe:ns:meta/"><rdf:RDF xmlns:rdf="http://www.w3.org/1999/02/22-rdf-syntax-ns#">
<rdf:Description xmlns:d="http://www.dji.com/drone-dji/1.0/"
 d:GpsLatitude="{:.8f}" d:GpsLongitude="{:.8f}" {}/>
</rdf:RDF></x:xmpmeta>"""
HIGH = 'd:RelativeAltitude="300" d:GimbalYawDegree="0" d:GimbalPitchDegree="-90" d:GimbalRollDegree="0"'


def card(folder, numbers=range(10), people=PEOPLE, tags="", side_px=10, hidden_in=(), water=(), day=1):
    """The second strip's photos are upside down. The first of `people` is left out of those `hidden_in`."""
    Path(folder).mkdir(exist_ok=True)
    for number in numbers:
        (left, top), ground = SHOTS[number], GROUND.copy()
        if number in water:
            ground = ground_with(size_wh=(640, 800), seed=100 + number)  # waves never look the same twice
        for (x, y), side in list(zip(people, np.broadcast_to(side_px, len(people))))[number in hidden_in :]:
            ground[y - side // 2 : y + side // 2, x - side // 2 : x + side // 2] = COLOURS["red"]
        rgb = np.rot90(ground[top : top + 360, left : left + 480], 2 * (number >= 5))
        xmp = _XMP.format(*lat_lon((left + 240) * PIXEL_M, -(top + 180) * PIXEL_M), tags).encode()
        body = b"http://ns.adobe.com/xap/1.0/\0" + xmp
        segment = b"\xff\xe1" + (len(body) + 2).to_bytes(2, "big") + body
        exif = Image.Exif()
        exif[ExifTags.IFD.Exif] = {ExifTags.Base.DateTimeOriginal: f"2024:05:0{day} 12:00:{3 * number:02}"}
        Image.fromarray(rgb).save(
            f"{folder}/{number}.jpg", quality=95, subsampling=0, extra=segment, exif=exif
        )
    return folder


def places(people=PEOPLE):
    return pytest.approx(np.array(sorted(people)) * [PIXEL_M, -PIXEL_M], abs=0.5)


def found():
    return np.array(sorted(east_north(find.position) for find in clear_finds("results")))


def test_photos_with_only_a_fix_are_placed_and_each_person_is_one_find(command, capsys):
    assert command("run", card("card")) == 0
    assert found() == places()
    assert "Measured by their overlap: 10 of 10" in capsys.readouterr().out
    assert Mission("results").coverage().scanned_m2 == pytest.approx(640 * 800 * PIXEL_M**2, rel=0.06)
    lines = Path("results/detections.jsonl").read_bytes()
    assert command("run", "card") == 0 and Path("results/detections.jsonl").read_bytes() == lines


def test_wrong_tags_are_overruled_unless_they_are_to_be_trusted(command, capsys):
    command("run", card("card", tags=HIGH), "--fov", 70)
    summary = capsys.readouterr().out
    assert found() == places() and "Files: 10 searched" in summary
    assert (
        "heading given was wrong, and is overruled: 5 (5.jpg, 6.jpg" in summary and "height given" in summary
    )
    command("run", "--trust-tags")
    assert {(record.measured, record.status) for record in Mission("results").pictures} == {(None, "partial")}
    command("run", "--reset-positions")
    assert found() == places()


def test_a_photo_of_water_learns_from_its_neighbours_that_its_tags_are_wrong(command, capsys):
    command("run", card("card", people=[(130, 250)], tags=HIGH, water=[1]), "--fov", 70)
    assert (
        "neighbours' height, or a wider radius for a doubtful heading: 1 (1.jpg)" in capsys.readouterr().out
    )
    (record,) = (record for record in Mission("results").pictures if not record.measured)
    assert record.status == "searched" and record.hint.yaw_sigma_deg is None
    assert east_north(record.detections[0]) == pytest.approx((130 * PIXEL_M, -250 * PIXEL_M), abs=1)

    command("run", card("turned", people=[(560, 250)], tags=HIGH, water=[8]), "--fov", 70, "--out", "other")
    (record,) = (record for record in Mission("other").pictures if not record.measured)
    error_m = np.hypot(*np.subtract(east_north(record.detections[0]), (560 * PIXEL_M, -250 * PIXEL_M)))
    assert record.hint.yaw_sigma_deg > 60 and 20 < error_m < record.detections[0].error_m
    command("run", "--trust-tags", "--out", "other")
    assert not any(record.hint for record in Mission("other").pictures)


def test_a_second_card_ties_to_the_first_and_verdicts_stay(command):
    command("run", card("first", [1]))
    mission = Mission("results")
    left = min(mission.finds(), key=lambda find: find.shown[1].box[0])
    assert left.position is None
    mission.judge([left.shown[1].id], "person")
    Path("first/1.jpg").unlink()
    command("run", card("second", [0, *range(2, 10)]))
    kept = Mission("results").catalogue.finds[left.number]
    assert found() == places() and kept.verdict == "person" and len(kept.sightings) == 6
    assert east_north(kept.position) == pytest.approx((24, -26.4), abs=0.5)


@pytest.mark.parametrize("content", [None, b"torn" * 5000])
def test_a_stopped_run_goes_on_even_without_its_survey(command, content):
    with mock.patch.object(registering.Registrar, "measure", side_effect=KeyboardInterrupt):
        assert command("run", card("card")) != 0
    if content:
        Path("results", SURVEY_FILE).write_bytes(content)
    assert command("run", "card") == 0 and found() == places()


def test_finds_are_placed_while_the_run_goes_on(tmp_path, blob, monkeypatch):
    monkeypatch.setattr(registering, "_FIRST", 7)
    monkeypatch.setattr(registering, "_LAST", 1)
    placed = []

    def count(_):
        placed.append(sum(bool(find.position) for find in Mission(tmp_path / "out").finds()))

    with Detector(blob, backend="onnxruntime", person_px=(6, 60)) as detector:
        search_files(card(tmp_path / "card"), tmp_path / "out", detector, on_record=count)
    assert placed[:7] == [0] * 7 and placed[7] == 3


def test_a_thing_that_other_views_lack_sinks_but_stays(command):
    command("run", card("card", hidden_in=[0, 2, 7, 8, 9], people=[(300, 330), (400, 330)]))
    seen_often, seen_once = clear_finds("results")
    assert (len(seen_often.sightings), len(seen_once.sightings), seen_once.looks) == (6, 1, 6)
    assert seen_often.evidence > seen_often.score == seen_once.score > seen_once.evidence > 0.25


def test_ground_that_was_empty_the_day_before_sinks_nobody(command):
    command("run", card("before", people=[]))
    command("run", card("today", [1, 2], people=PEOPLE[:1], day=2))
    (find,) = clear_finds("results")
    assert find.looks == 2 and find.evidence > find.score


def test_a_second_look_can_find_what_the_first_search_passed_by(command):
    def look(self, rgb, xyxy, person_px):
        looked.append(rgb[int(xyxy[0, 1::2].mean()), int(xyxy[0, ::2].mean())])
        return mock.Mock(detections=Detections(xyxy, np.full(len(xyxy), 0.8)))

    looked = []
    card("card", people=PEOPLE[:1], hidden_in=[0, 2, 7, 8, 9])
    with mock.patch.multiple(Detector, can_look=True, look=look):
        command("run", "card")
    (find,) = clear_finds("results")
    assert len(looked) == 5 and find.evidence > find.score


def test_weak_boxes_on_one_spot_add_up_to_a_find(command):
    command("run", card("card", people=PEOPLE[:1]), "--min-score", 0.95)
    (find,) = Mission("results").finds()
    assert find.number == 1 and find.score == 0.95 < find.evidence
    assert Path("results", find.shown[1].picture).exists()


def test_a_box_far_larger_than_a_person_ranks_low(command):
    command("run", card("card", people=[(300, 330), (400, 330)], side_px=[50, 10]))
    person, giant = clear_finds("results")
    assert (person.shown[1].size_m, giant.shown[1].size_m) == pytest.approx((0.8, 4), abs=0.2)
    assert giant.evidence < 0.25


@pytest.mark.parametrize("is_stopped", [False, True])
def test_photos_are_searched_again_for_their_true_sizes(tmp_path, blob, monkeypatch, capsys, is_stopped):
    monkeypatch.setattr("sar_detect.detector.default_person_px", lambda size_wh: (20.0, 160.0))
    monkeypatch.setattr("sar_detect.geo.projection.PERSON_M", 1.15)
    options = ["--out", tmp_path / "out", "--engine", blob, "--backend", "onnxruntime"]
    arguments = ["run", *map(str, [card(tmp_path / "card"), *options])]
    if is_stopped:
        with mock.patch.object(registering.Registrar, "measure", side_effect=KeyboardInterrupt):
            sar_detect(arguments)
    assert sar_detect(arguments) == 0
    assert "measured height gives: 10" in capsys.readouterr().out
    assert {(r.status, r.person_px[0]) for r in Mission(tmp_path / "out").pictures} == {("searched", 10)}


def test_evidence_adds_up_within_bounds():
    assert weighed(0.45, [0.45]) > weighed(0.8, []) == 0.8 > weighed(0.8, [NOTHING_SEEN])
    assert weighed(0.9, [NOTHING_SEEN] * 50) > 0.5 and weighed(0.2, [0.2] * 50) < weighed(0.9, [0.9])
    assert sized(0.9, 0.4) == sized(0.9, None) == 0.9 > sized(0.9, 0.3) > 0.8 > 0.5 > sized(0.9, 0.08) > 0


@pytest.mark.parametrize("is_late", [False, True])
def test_subtitles_with_only_a_fix_place_a_recording(command, tmp_path, is_late):
    video = write_flight(tmp_path / "DJI_0001.MP4", PEOPLE_XY, LENGTH)
    if is_late:
        command("run", video)
    write_subtitles(video, 24, gimbal="")
    assert command("run", video) == 0
    assert_placed("results", PEOPLE_XY)
    assert all(frame.measured for frame in read_frames("results"))


def test_subtitles_with_only_a_fix_place_live_video(command, tmp_path):
    video = write_flight(tmp_path / "DJI_0001.MP4", PEOPLE_XY, LENGTH, px_a_frame=4)
    write_subtitles(video, 12, gimbal="")
    assert command("stream", video) == 0
    finds = clear_finds("results")
    true_m = (np.array(PEOPLE_XY) - [160, LENGTH - 120]) * [0.1, -0.1]
    for find in finds:
        at = Plane(46, 9).to_metres(np.array([[find.position.lon, find.position.lat]]))
        assert np.hypot(*(true_m - at).T).min() < min(find.position.error_m, 3)
    assert len(finds) == 3 and all(alert.error_m for alert in Mission("results").alerts.values())


def test_a_box_that_repeats_a_person_joins_them_but_a_neighbour_does_not(command):
    def search(self, *arguments, **options):
        searches = real(self, *arguments, **options)
        for at, each in enumerate(searches):
            found = each.detections.with_min_score(0.5)
            with_shadows = Detections(found.xyxy + np.array([0, 0, 0, 8]), found.scores / 2)
            searches[at] = replace(each, detections=Detections.concatenate([found, with_shadows]))
        return searches

    real = Cascade.search
    with mock.patch.object(Cascade, "search", search):
        command("run", card("card"))
    assert found() == places() and len(Mission("results").finds()) == len(PEOPLE)
