"""Thermal pictures go through the same pipeline, and a colour twin neither hides them nor is hidden."""

from datetime import datetime
from pathlib import Path

import cv2
import numpy as np
import pytest

from sar_detect import Lens, Mission
from sar_detect.mission.summary import summarise
from sar_detect.mission.twins import Alignment
from sar_detect.search.twins import Shots, pair
from sar_detect.store.folder import RECORDS_FILE, RUNS_FILE
from sar_detect.store.identity import content_id, note_input
from sar_detect.store.journal import append_to_journal
from sar_detect.store.records import FileRecord, PhotoRecord, Run, Sighting
from sar_detect.synthetic.thermal_ground import draw_thermal_scene
from tests.folders import read_records, write
from tests.video import ground_with, write_flight

WIDE, NARROW = Lens.from_fov(84), Lens.from_fov(45)


def thermal_picture(size_wh=(640, 512), people=()):
    """Its red rectangles are people to the stand-in colour model, and warm things to the thermal finders."""
    rgb = np.dstack([cv2.GaussianBlur(ground_with(size_wh=size_wh)[..., 1], None, 1)] * 3)
    for x, y in people:
        rgb[y - 8 : y + 8, x - 6 : x + 6] = 220, 30, 30
    return rgb


def colour_picture(people=()):
    rgb = ground_with(size_wh=(1200, 900))
    for x, y in people:
        rgb[y - 10 : y + 10, x - 8 : x + 8] = 220, 30, 30
    return rgb


def save(name, rgb):
    Path("card").mkdir(exist_ok=True)
    cv2.imwrite(f"card/{name}", rgb[..., ::-1])


def by_name():
    return {record.source[5:]: record for record in read_records(Path("results"))}


def photo(name, sensor, second=None, lens=None, size_wh=(640, 512), **sightings):
    taken_at = None if second is None else datetime(2024, 1, 1, 12, 0, second).isoformat()
    return PhotoRecord(
        source=name, id=name, status="searched", sensor=sensor, taken_at=taken_at, lens=lens,
        width=size_wh[0], height=size_wh[1], **sightings,
    )  # fmt: skip


def at(x, y, score):
    return Sighting((x - 5, y - 5, x + 5, y + 5), score)


def test_each_picture_is_searched_as_what_it_is_and_the_option_overrules_that(command):
    save("DJI_0006_W.JPG", colour_picture())
    save("DJI_0006_T.JPG", thermal_picture((320, 240), [(100, 100)]))
    save("renamed.png", draw_thermal_scene(np.random.default_rng(3), (640, 512), [(300, 200)]))
    save("grey.png", thermal_picture((2000, 600), [(300, 200)]))
    assert command("run", "card") == 0
    assert {name: (record.status, record.sensor) for name, record in by_name().items()} == {
        "DJI_0006_W.JPG": ("searched", "colour"),
        "DJI_0006_T.JPG": ("searched", "thermal"),
        "renamed.png": ("searched", "thermal"),
        "grey.png": ("partial", "colour"),
    }
    best = {name: record.detections[0] for name, record in by_name().items() if record.detections}
    assert best["renamed.png"].finder == "thermal" and "grey.png" in best
    assert "Thermal pictures: 2;" in summarise(Mission("results"))

    command("run", "card/grey.png", "--sensor", "thermal")
    grey = by_name()["grey.png"]
    assert (grey.status, grey.sensor) == ("searched", "thermal")
    assert best["grey.png"].find in [each.find for each in grey.detections]


@pytest.mark.parametrize("order", ["VT", "TW"])
def test_a_person_whom_both_cameras_show_is_one_find_and_ranks_first(command, order):
    for letter in order:
        is_thermal = letter == "T"
        rgb = thermal_picture(people=[(420, 256)]) if is_thermal else colour_picture([(700, 450), (600, 250)])
        save(f"DJI_0006_{letter}.png", rgb)
        command("run", f"card/DJI_0006_{letter}.png")
    for _ in range(2):
        mission = Mission("results")
        both, alone = [find for find in mission.finds() if find.finders != ["hotspot"]][:2]
        assert both.title == "possible person, thermal and colour" and both.position is None
        assert both.evidence > both.score and mission.twin_views(both) == []
        ((twin, (left, top, right, bottom)),) = mission.twin_views(alone)
        assert twin.sensor == "thermal" and left < 320 < right and top < 100 and bottom < 256
        command("run", "--height", 40, "--pitch", -90)


def test_what_earlier_releases_left_out_or_searched_in_colour_is_searched_once(command):
    for number in 1, 2, 3:
        save(f"DJI_000{number}_T.png", thermal_picture(people=[(100 * number, 100)]))
    video = write_flight(Path("card/DJI_0007_T.MP4"), length=260)
    first, second, third = sorted(Path("card").glob("*.png"))
    Path("results").mkdir()
    append_to_journal(Path("results", RUNS_FILE), Run(inputs="card", id="old", settings={"preset": "fast"}))
    for path, status in (first, "skipped"), (second, "failed"), (video, "skipped"):
        reason = "the thermal twin of x" if status == "skipped" else "it is thermal"
        line = FileRecord(source=str(path), status=status, reason=reason, id=note_input(path).id)
        append_to_journal(Path("results", RECORDS_FILE), line)
    line = PhotoRecord(source=str(third), status="searched", id=content_id(third.read_bytes()), run="old")
    append_to_journal(Path("results", RECORDS_FILE), line)
    assert command("run", "card") == 0
    assert {(r.status, r.sensor) for r in read_records(Path("results"))} == {("searched", "thermal")}
    lines = Path("results", RECORDS_FILE).read_bytes()
    command("run", "card")
    assert Path("results", RECORDS_FILE).read_bytes() == lines


@pytest.mark.parametrize(
    ("colour", "colour_s", "thermal", "thermal_s", "are_twins"),
    [
        ("a/DJI_20240101120001_0007_V.JPG", 1, "a/DJI_20240101120002_0007_T.JPG", 2, True),
        ("a/MAX_0007.JPG", None, "a/IRX_0007 (1).JPG", None, True),
        ("rgb/0007.jpg", 1, "thermal/0007.tif", 1, True),
        ("a/DJI_0002.jpg", 5, "a/DJI_0001_R.JPG", 5, True),
        ("a/scene_rgb.jpg", None, "a/scene_thermal.jpg", None, True),
        ("a/DJI_0006_W.JPG", 1, "a/DJI_0007_T.JPG", 2, False),
        ("a/DJI_0007_W.JPG", 1, "a/DJI_0007_T.JPG", 40, False),
        ("a/DJI_0007_W.JPG", None, "b/DJI_0007_T.JPG", None, False),
    ],
)
def test_twins_are_known_by_name_and_time(colour, colour_s, thermal, thermal_s, are_twins):
    shots = Shots([photo(colour, "colour", colour_s)])
    assert shots.add(photo(thermal, "thermal", thermal_s)) == [colour] * are_twins


def test_the_lenses_say_which_sightings_agree_and_two_faint_ones_make_a_find():
    scale = WIDE.focal_px((4000, 3000)) / NARROW.focal_px((640, 512))
    x, y = 2000 + 200 * scale, 1500 - 100 * scale
    thermal = photo("t", "thermal", lens=NARROW, weak=[at(520, 156, 0.2)], detections=[at(100, 400, 0.9)])
    elsewhere = at(100 * 4000 / 640, 400 * 3000 / 512, 0.9)  # where it would be with one lens
    colour = photo("c", "colour", None, WIDE, (4000, 3000), weak=[at(x + 30, y, 0.2)], detections=[elsewhere])
    pair(thermal, colour, 0.25)
    assert [each.twin for each in thermal.detections] == [None, colour.detections[1].id]
    assert thermal.detections[1].score == colour.detections[1].score == 0.25
    assert thermal.weak == colour.weak == [] and (thermal.twins, colour.twins) == (["c"], ["t"])


def test_two_people_in_one_photo_stay_two_finds_though_a_thermal_one_shows_them_as_one(tmp_path):
    thermal = photo("t", "thermal", detections=[at(320, 256, 0.9)])
    colour = photo("c", "colour", detections=[at(320, 256, 0.9), at(330, 256, 0.8)])
    for sighting in thermal.detections + colour.detections:
        sighting.lat, sighting.lon, sighting.error_m = 46.0, 9.0, 5.0
    pair(colour, thermal, 0.25)
    mission = write(tmp_path, [thermal, colour])
    for _ in range(2):
        assert [find.sensors for find in mission.finds()] == [["colour", "thermal"], ["colour"]]
        mission.catalogue.regroup()


def test_a_place_maps_into_its_twin_unless_that_does_not_show_it():
    thermal, colour = photo("t", "thermal", lens=NARROW), photo("c", "colour", None, WIDE, (4000, 3000))
    for x, y in np.random.default_rng(0).uniform(20, 490, (50, 2)):
        box = Alignment.of(thermal, colour).box_in_twin(at(x, y, 1).box)
        left, top, right, bottom = Alignment.of(colour, thermal).box_in_twin(box)
        assert ((left + right) / 2, (top + bottom) / 2) == pytest.approx((x, y), abs=5)
    assert Alignment.of(colour, thermal).box_in_twin(at(100, 100, 1).box) is None


def test_ground_is_scanned_for_each_sensor(tmp_path):
    for sensor, east in ("colour", 0.002), ("thermal", 0.001):
        record = photo(sensor, sensor)
        record.footprint = f"POLYGON ((1 0, {1 + east} 0, {1 + east} 0.001, 1 0.001, 1 0))"
        append_to_journal(tmp_path / RECORDS_FILE, record)
    mission = Mission(tmp_path)
    either, colour, thermal = (mission.coverage(sensor=s).scanned_m2 for s in (None, "colour", "thermal"))
    assert either == pytest.approx(colour) == pytest.approx(2 * thermal, rel=1e-3)
    assert f"Thermal pictures: 1; {thermal:,.0f} square metres" in summarise(mission)
