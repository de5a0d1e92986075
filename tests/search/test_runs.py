"""Settings belong to a run, nothing unfinished is forgotten, and a find's number never changes."""

import csv
import json
import os
import shutil
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from unittest import mock

import numpy as np
import pytest

from sar_detect import Mission, UsageError
from sar_detect.cli.main import sar_detect
from sar_detect.mission.appearance import unpack
from sar_detect.mission.finds import next_number
from sar_detect.runtime.cascade import Cascade
from sar_detect.search.pipeline import Pipeline
from tests.folders import read_records, unfinished, write
from tests.geo.scenes import east_north
from tests.models import blob_model
from tests.search.flights import FOV, photo
from tests.video import write_flight

RELEASED = Path(__file__).parents[1] / "store/release-0.1.0"


def stopped_after(photos):
    real, calls = Pipeline.finish, iter(range(photos))

    def finish(*given):
        if next(calls, None) is None:
            raise KeyboardInterrupt
        return real(*given)

    return mock.patch.object(Pipeline, "finish", finish)


def card(seed):
    """Always the same names, sizes, times and tags."""
    for number in range(5):
        photo(f"card/{number}.jpg", 50 * number, [], seed=seed)
        os.truncate(f"card/{number}.jpg", 150_000)
        os.utime(f"card/{number}.jpg", (0, 0))


def test_a_second_card_with_the_same_names_and_sizes_does_not_finish_the_first(command, capsys):
    card(1)
    with stopped_after(2):
        assert command("run", "card") == 130
    shutil.move("card", "first")
    card(2)
    capsys.readouterr()
    assert command("run", "card") == 0 and "3 files still to search" in capsys.readouterr().out
    assert command("run", "first") == 0 and unfinished("results") == [] and len(read_records("results")) == 10


def test_a_file_that_was_repaired_before_it_was_reached_is_not_owed_for_ever(command):
    card(1)
    whole = Path("card/4.jpg").read_bytes()
    Path("card/4.jpg").write_bytes(whole[:100])
    with stopped_after(2):
        command("run", "card")
    Path("card/4.jpg").write_bytes(whole)
    assert command("run", "card") == 0 and unfinished("results") == []


def test_each_run_has_its_own_settings_and_searches_again_only_when_asked(command, capsys, tmp_path):
    photo("card/a.jpg", 0, [(-12, 2)])
    write_flight(tmp_path / "card/b.mp4", [(150, 120)], length=400)
    command("run", "card", *FOV)
    mission = Mission("results")
    for find in mission.finds():
        mission.judge([find.shown[1].id], "person")
    before = {find.number: (find.position, find.verdict, len(find.sightings)) for find in mission.finds()}

    photo("card/c.jpg", 100, [(0, 100)])
    assert command("run", "card", "--min-score", 0.5) == 0 and "add --again" in capsys.readouterr().out
    mission.refresh()
    settings = {r.source[5:]: mission.runs.settings[r.run] for r in mission.records.values()}
    assert [settings[name]["min_score"] for name in ("a.jpg", "b.mp4", "c.jpg")] == [0.25, 0.25, 0.5]
    assert settings["c.jpg"]["backends"] == ["onnxruntime fp32"]

    assert command("run", "card", "--again", "--engine", blob_model(tmp_path / "new.onnx", score=0.99)) == 0
    after = {find.number: find for find in Mission("results").finds()}
    assert {n: (after[n].position, after[n].verdict, len(after[n].sightings)) for n in before} == before
    assert len(after) == 3 and all(find.score > 0.92 for find in after.values())


def test_a_second_search_adds_what_the_first_missed(command, tmp_path):
    photo("card/a.jpg", 0, [(-12, 2)])
    command("run", "card", *FOV, "--min-score", 0.95)
    assert Mission("results").finds() == []
    command("run", "card", "--again")
    assert [(find.number, len(find.sightings)) for find in Mission("results", 0).finds()] == [(1, 1)]


@pytest.mark.parametrize("name", ["detections.jsonl", "alerts.jsonl", "searches.jsonl", "settings.json"])
@pytest.mark.parametrize(
    "text", [b'{"source":\xff\n', b'{"source":"a","inputs":"a","status":"failed","format_version":9}\n']
)
def test_nothing_in_the_folder_keeps_a_live_search_from_alerting(command, tmp_path, name, text):
    shutil.copytree(RELEASED / "results", "results")
    Path("results", name).write_bytes(text + Path("results", name).read_bytes())
    clip = write_flight(tmp_path / "clip.mp4", [(150, 120)], length=300)
    assert command("stream", clip, "--min-score", 0.3) == 0
    assert json.loads(Path("results/alerts.jsonl").read_bytes().splitlines()[-1])["number"] > 6


def test_a_damaged_line_s_picture_is_searched_again_and_its_number_is_not_reused(command):
    photo("card/a.jpg", 0, [(0, 0)]), photo("card/b.jpg", 100, [(0, 100)])
    command("run", "card", *FOV)
    Path("results/detections.jsonl").write_bytes(Path("results/detections.jsonl").read_bytes()[:-9] + b"\n")
    assert command("run", "card", *FOV) == 0
    assert {find.number: find.shown[0].source[5:] for find in Mission("results").finds()} == {
        1: "a.jpg",
        3: "b.jpg",
    }


def test_a_mark_keeps_its_place_and_picture_and_renumbers_nothing(command, table):
    photo("card/a.jpg", 0, [(-12, 2)]), photo("card/b.jpg", 6, [(3, 6)])
    command("run", "card", *FOV)
    before, mission = table(), Mission("results")
    mission.mark(next(iter(mission.records)), (170, 50, 190, 70))  # a metre from the other photo's find
    shutil.rmtree("card")
    after = table()
    assert {n: (row["lat"], row["lon"]) for n, row in after.items() if n != 901} == {
        n: (row["lat"], row["lon"]) for n, row in before.items()
    }
    marked = Mission("results").finds()[0]
    assert (marked.number, after[901]["rank"], after[901]["sightings"]) == (901, "1", "1")
    assert east_north(marked.position) == pytest.approx((2, 6), abs=0.2)
    assert Path("results", marked.shown[1].picture).is_file()
    mission.join(marked.shown[1].id, 2)
    assert (table()[2]["also"], table()[2]["verdict"], len(table())) == ("901", "person", 2)


def test_a_mark_on_a_photo_that_failed_outlasts_further_failures_and_its_search(command):
    photo("card/a.jpg", 0, [])
    for stage in "sar_detect.runtime.cascade.Cascade.search", "sar_detect.search.photos.read_photo_bytes":
        with mock.patch(stage, side_effect=MemoryError):
            assert command("run", "card", *FOV) == 1
        mission = Mission("results")
        mission.mark(next(iter(mission.records)), (150, 10, 170, 30))
    assert command("run", "card", *FOV) == 0
    mission.refresh()
    for (find,) in mission.finds(), Mission("results").finds():
        assert (find.number, find.shown[0].status) == (901, "searched")
        assert east_north(find.position) == pytest.approx((0, 10), abs=0.3)


def test_a_reader_that_follows_a_folder_agrees_with_one_that_opens_it_afresh(command):
    def state(mission):
        return {
            f.key: (f.verdict, f.also, f.position, {s.id for _, s in f.sightings}) for f in mission.finds()
        }

    rng, mission = np.random.default_rng(0), write("results")
    for step in range(12):
        photo(f"card/{step}.jpg", step, [(-8, 6), (-4, 6), (7, 5)], height_m=rng.choice([16, 30]))
        command("run", "card", *FOV, *[[], ["--height", 16], ["--reset-positions"]][step % 3])
        given = {number for find in mission.finds() for number in (find.number, *find.also)}
        mission.refresh()
        assert given <= {number for find in mission.finds() for number in (find.number, *find.also)}
        one, other = (rng.choice(mission.finds()) for _ in range(2))
        with suppress(UsageError):
            [
                partial(mission.judge, [one.shown[1].id], rng.choice(["person", "not"]).item()),
                partial(mission.split, one.sightings[-1][1].id),
                partial(mission.join, one.shown[1].id, other.number),
                mission.undo,
            ][step % 4]()
        assert state(mission) == state(Mission("results"))


def test_the_search_and_the_reviewers_never_give_the_same_number():
    ours, theirs = [0], [0]
    for _ in range(3000):
        ours.append(next_number(ours[-1])), theirs.append(next_number(theirs[-1], for_reviewer=True))
    assert len({*ours, *theirs}) == 6001 and ours[:900] == list(range(900)) and theirs[1] == 901


def test_a_split_keeps_verdicts_and_the_number_stays_with_what_was_shown(command):
    photo("card/a.jpg", 0, [(0, 3)]), photo("card/b.jpg", 6, [(1, 3)])
    command("run", "card", *FOV)
    mission = Mission("results")
    (find,) = mission.finds()
    mission.judge([sighting.id for _, sighting in find.sightings], "clue", "a pack")
    position = find.position
    mission.split(find.shown[1].id)
    finds = {find.number: find for find in Mission("results").finds()}
    assert finds[1].position == position != finds[901].position
    assert {(find.verdict, find.note) for find in finds.values()} == {("clue", "a pack")}


@pytest.mark.parametrize(("colour", "finds"), [("red", 1), ("blue", 2)])
def test_things_that_look_different_do_not_merge(command, tmp_path, colour, finds):
    (
        photo("card/a.jpg", 0, [(0, 3)]),
        photo("card/b.jpg", 6, [(0, 3)], colour={"red": (220, 30, 30), "blue": (30, 30, 220)}[colour]),
    )
    command("run", "card", *FOV, "--engine", blob_model(tmp_path / "blue.onnx", colour="blue"))
    assert len(Mission("results").finds()) == finds


def test_each_sighting_s_embedding_is_stored_compactly(command):
    def search(*given, real=Cascade.search):
        return [replace(each, embeddings=vectors[: len(each.detections)]) for each in real(*given)]

    vectors = np.random.default_rng(0).normal(size=(2, 128)).astype(np.float32) * [[1], [0]]
    photo("card/a.jpg", 0, [(-12, 2), (12, 2)])
    with mock.patch.object(Cascade, "search", search):
        command("run", "card")
    judged, unjudged = (sighting.embedding for sighting in read_records("results")[0].detections)
    assert (len(judged), unjudged) == (128, None)
    assert unpack(judged) @ vectors[0] / np.linalg.norm(vectors[0]) > 0.999


def what_is_shown(rows):
    return sorted(
        (row["verdict"], row["sightings"], row["source"][-3:], row["note"], row["lat"][:7]) for row in rows
    )


def test_a_folder_of_release_0_1_0_opens_whole_and_takes_further_runs(command, table, tmp_path, capsys):
    shutil.copytree(RELEASED, ".", dirs_exist_ok=True)
    with Path("finds.csv").open(encoding="utf-8-sig", newline="") as file:
        released = list(csv.DictReader(file))
    before = table()
    assert what_is_shown(before.values()) == what_is_shown(released) and Mission("results").warnings == []
    for alert in Mission("results").alerts.values():
        assert Mission("results").catalogue.finds[alert.number].shown[1].track == alert.track
    assert (
        sar_detect(["report", "results"]) == 0
        and "No picture: " not in Path("results/reports/report.html").read_text("utf-8").partition("Clue")[2]
    )

    command("stream", write_flight(tmp_path / "clip.mp4", [(150, 120)], length=300))
    Path("card/DJI_0004.JPG").write_bytes(Path("card/DJI_0003.JPG").read_bytes() + b"\0")  # it was cut off
    assert command("run", "card", *FOV) == 0 and "add --again" in capsys.readouterr().out
    after = table()
    assert "Release 0.1.0 searched" in capsys.readouterr().out
    # The repaired photo and the clip bring three sightings, which may join finds that are there.
    gained = [int(after[number]["sightings"]) - int(row["sightings"]) for number, row in before.items()]
    as_before = ({**after[number], "sightings": row["sightings"]} for number, row in before.items())
    assert what_is_shown(as_before) == what_is_shown(released)
    assert min(gained) == 0 and sum(gained) + len(after) - len(before) == 3
    assert [record.status for record in read_records("results") if not record.was_searched] == ["skipped"]
    assert command("run", "--height", 12) == 0
    assert {number: (row["verdict"], row["note"]) for number, row in table().items()} == {
        number: (row["verdict"], row["note"]) for number, row in after.items()
    }


@pytest.mark.parametrize("searched", [0, 1])
def test_a_card_copied_over_a_longer_one_does_not_finish_it(command, searched):
    card(1)
    with stopped_after(searched):
        command("run", "card")
    for number in range(3):
        photo(f"card/{number}.jpg", 1000 + number, [])
    assert command("run", "card") == 0
    assert Mission("results").runs.unfinished() == [("card", 3 - searched)]


def test_a_card_copied_over_a_longer_one_does_not_make_its_failures_good(command):
    card(1)
    os.truncate("card/1.jpg", 5000)
    assert command("run", "card") == 1
    photo("card/0.jpg", 1000, []), photo("card/1.jpg", 1001, [])
    command("run", "card")
    assert [record.source for record in read_records("results") if record.status == "failed"] == [
        "card/1.jpg"
    ]


def test_a_weak_candidate_keeps_its_number_when_a_later_search_raises_it(command):
    photo("card/a.jpg", 0, [(0, 3)])
    command("run", "card", *FOV, "--min-score", 0.95)
    follower = Mission("results", weak_from=0)
    follower.judge([follower.finds()[0].shown[1].id], "person")
    follower.mark(next(iter(follower.records)), (10, 10, 30, 30))
    photo("card/b.jpg", 6, [(0, 3)])
    for options in ["card", "--again", *FOV], ["--height", 17]:
        assert command("run", *options) == 0
        follower.refresh()
        for mission in follower, Mission("results"):
            finds = {find.number: (find.verdict, len(find.sightings)) for find in mission.finds()}
            assert finds == {901: ("person", 2), 902: ("person", 1)}


def test_a_new_sighting_does_not_join_the_find_that_its_thing_was_split_from(command):
    photo("card/a.jpg", 0, [(0, 3)]), photo("card/b.jpg", 4, [(3.5, 3)])
    command("run", "card", *FOV)
    mission = Mission("results")
    (find,) = mission.finds()
    mission.split(find.sightings[-1][1].id)
    photo("card/c.jpg", 5, [(7, 3)])
    command("run", "card", *FOV)
    assert len(Mission("results").catalogue.finds[1].sightings) == 1
