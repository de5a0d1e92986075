"""Colour patches in the results of photos, mosaics, recordings and live video."""

import json
from pathlib import Path
from unittest import mock

import cv2
import numpy as np
import pytest

from sar_detect import Detector, Mission
from sar_detect.cli.main import sar_detect
from sar_detect.mission.summary import summarise
from sar_detect.onboard.destinations import StatusText
from sar_detect.search.files import add_colours
from sar_detect.sources import mosaics
from sar_detect.store.folder import RECORDS_FILE
from sar_detect.store.records import Alert
from sar_detect.synthetic.panning import pan, write_video
from tests.models import blob_model
from tests.video import ground_with

PINK, PALE_PINK = (255, 30, 130), (250, 110, 190)  # the stand-in model takes only the first for a person


def scene(size_wh=(640, 480), seed=0):
    """Two people, of whom the second is in pink, and a pink scrap."""
    rgb = ground_with([(100, 100)], size_wh, seed)
    rgb[138:162, 190:210], rgb[200:208, 292:308] = PINK, PALE_PINK
    return rgb


@pytest.fixture
def card(tmp_path):
    (tmp_path / "card").mkdir()
    for number in range(3):
        cv2.imwrite(str(tmp_path / f"card/{number}.png"), scene(seed=number)[..., ::-1])
    return tmp_path / "card"


def titles():
    return [find.title for find in Mission("results").finds() if not find.is_weak]


def lines():
    return Path("results", RECORDS_FILE).read_bytes()


def test_a_person_of_the_colour_rises_and_a_clue_follows_even_doubtful_people(command, card):
    doubtful = blob_model(card.parent / "doubtful.onnx", score=0.3)
    options = "--backend", "onnxruntime", "--person-px", "8-60", "--colour", "pink", "--colour", "fa50a5"
    assert sar_detect(["run", "card/0.png", "--engine", str(doubtful), *options]) == 0
    wearer, other, clue = Mission("results").finds()
    assert (wearer.is_clue, bool(wearer.colours), other.title) == (False, True, "possible person")
    assert wearer.score == other.score < wearer.evidence and clue.is_clue and clue.score > other.score
    stored = json.loads(lines().splitlines()[-1])["detections"]
    assert [each["finder"] for each in stored] == ["person", "person", "colour"]
    assert stored[2]["matches"].keys() == {"pink", "#fa50a5"} and "lat" not in stored[2]
    assert "Possible people: 2," in (summary := summarise(Mission("results"))) and "clues: 1," in summary


def test_a_faint_person_of_the_colour_becomes_a_find_that_reports_show(command, card, table):
    faint = blob_model(card.parent / "faint.onnx", score=0.15)
    options = "--backend", "onnxruntime", "--person-px", "8-60", "--colour", "pink"
    sar_detect(["run", "card/0.png", "--engine", str(faint), *options])
    assert titles() == ["possible person, pink", "possible clue, pink"]
    assert [(row["finder"], row["colour"]) for row in table().values()] == [
        ("person", "pink"),
        ("colour", "pink"),
    ]


@pytest.mark.parametrize("inputs", [["card"], []])
def test_adding_a_colour_keeps_numbers_and_verdicts_and_searches_for_nobody(command, card, inputs):
    command("run", "card")
    mission = Mission("results")
    mission.judge([mission.finds()[0].shown[1].id], "person")
    before = {find.shown[1].id: (find.number, find.verdict) for find in mission.finds()}
    with mock.patch.object(Detector, "_in_colour", side_effect=lambda pictures: [1 / 0 for _ in pictures]):
        assert command("run", *inputs, "--colour", "pink") == 0
    mission.refresh()
    assert {f.shown[1].id: (f.number, f.verdict) for f in mission.finds() if not f.is_clue} == before
    assert titles() == ["possible person, pink"] * 3 + ["possible person"] * 3 + ["possible clue, pink"] * 3
    done = lines()
    assert command("run", *inputs, "--colour", "PINK") == 0 and lines() == done
    command("run", "card", "--again")
    assert titles().count("possible clue, pink") == 3 and Mission("results").colours == {"pink": 3}


def test_an_addition_that_is_stopped_or_lacks_a_photo_says_so_and_goes_on(command, card, capsys):
    command("run", "card")
    with pytest.raises(KeyboardInterrupt):
        add_colours("results", "pink", mock.Mock(side_effect=KeyboardInterrupt))
    assert "NOT FINISHED" in Mission("results").warnings[0]
    (card / "2.png").rename("moved.png")
    assert command("run", "--colour", "pink") == 1
    assert "pink: ONLY 2 of 3" in capsys.readouterr().out
    assert command("run", "moved.png", "--colour", "pink") == 0
    mission = Mission("results")
    assert mission.colours == {"pink": 3} and not mission.warnings and len(mission.records) == 3
    assert titles().count("possible clue, pink") == 3


@pytest.mark.parametrize("how", ["run", "later", "stream"])
def test_a_clue_in_video_is_one_track_of_its_own(command, tmp_path, how):
    write_video(tmp_path / "clip.mp4", pan(scene((320, 400)), 320, 2))
    if how == "later":
        command("run", "clip.mp4")
        add_colours("results", ["pink"])
    else:
        command(how, "clip.mp4", "--colour", "pink", *["--alert-score", 0.3] * (how == "stream"))
    assert titles() == ["possible person, pink", "possible person", "possible clue, pink"]
    mission = Mission("results")
    assert {record.status for record in mission.records.values()} == {"searched"}
    alerts = {(alert.finder, alert.colour) for alert in mission.alerts.values()}
    assert alerts == (
        {("person", "pink"), ("person", None), ("colour", "pink")} if how == "stream" else set()
    )


@pytest.mark.parametrize("is_later", [False, True])
def test_a_clue_on_the_seam_of_a_mosaic_is_found_once_and_placed(command, monkeypatch, is_later):
    rasterio = pytest.importorskip("rasterio")
    monkeypatch.setattr(mosaics, "_SIDE_PX", 320)
    grid = {"crs": "EPSG:32633", "transform": rasterio.Affine(0.035, 0, 500_000, 0, -0.035, 6_650_000)}
    with rasterio.open("map.tif", "w", "GTiff", 600, 300, 3, dtype=np.uint8, **grid) as file:
        file.write(scene((600, 300)).transpose(2, 0, 1))
    command("run", "map.tif", *["--colour", "pink"] * (not is_later))
    (clue,) = [find for find in add_colours("results", "pink").finds() if find.is_clue]
    assert clue.position.lon == pytest.approx(15.000188, abs=1e-5)


@pytest.mark.parametrize("place", [(6.1, 9.2, 5), (-46.84245, -101.99382, 250)])
def test_a_clue_on_the_radio_never_passes_for_a_person(place):
    link, (lat, lon, error_m) = mock.Mock(), place
    about = {"revision": 1, "unix_s": 0, "score": 1, "id": "", "track": 1, "box": (0, 0, 1, 1)}
    where = {"lat": lat, "lon": lon, "error_m": error_m, "ground": "level"}
    StatusText(link).send_alert(Alert(number=120, finder="colour", colour="orange", **about, **where), False)
    text = link.send.call_args[0][0].text
    assert "clue #120" in text and f"{lon:.5f} +-{error_m}m " in text and text.endswith("l")
