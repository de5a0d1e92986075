import json
from itertools import count, islice
from types import SimpleNamespace

import numpy as np
import pytest

from sar_detect import Locator, Mission
from sar_detect.cli.main import sar_detect
from sar_detect.detections import Detections
from sar_detect.errors import DeviceError
from sar_detect.geo.plane import Plane
from sar_detect.runtime.cascade import Cascade
from sar_detect.runtime.outcome import Search
from sar_detect.search.captures import Capture
from sar_detect.search.pipeline import Pipeline
from sar_detect.sources.video import Video
from sar_detect.store.records import FileRecord, FrameRecord
from sar_detect.synthetic.panning import pan, write_video
from tests.folders import clear_finds, read_records, write
from tests.models import blob_model
from tests.video import (
    HEIGHT,
    WIDTH,
    damage,
    ground_with,
    with_clock,
    write_flight,
    write_subtitles,
    write_turned,
)

PEOPLE_XY = [(100, 560), (135, 560), (220, 150)]
LENGTH, METRES_A_PIXEL = 720, 0.1


@pytest.fixture
def run(tmp_path):
    model = blob_model(tmp_path / "model.onnx")
    options = [
        "--out",
        tmp_path / "out",
        "--engine",
        model,
        "--person-px",
        "16-60",
        "--backend",
        "onnxruntime",
    ]
    return lambda *arguments: sar_detect(["run", *map(str, [*options, *arguments])])


@pytest.fixture
def video(tmp_path):
    return write_flight(tmp_path / "DJI_0001.MP4", PEOPLE_XY, LENGTH)


def test_each_person_is_one_find_with_a_picture(run, video, tmp_path):
    assert run(video) == 0
    records = read_records(tmp_path / "out")
    assert {record.status for record in records} == {"searched"}
    assert (records[0].frame, records[-1].frame, records[-1].time_s) == (0, 60, 2)
    assert len(records) < 12
    finds = clear_finds(tmp_path / "out")
    assert len(finds) == 3
    assert all((tmp_path / "out" / seen.picture).exists() for find in finds for _, seen in find.sightings)


def assert_placed(folder, people_xy):
    finds = clear_finds(folder)
    found_m = Plane(46, 9).to_metres(np.array([(find.position.lon, find.position.lat) for find in finds]))
    true_m = (np.array(people_xy) - [WIDTH / 2, LENGTH - HEIGHT / 2]) * [1, -1] * METRES_A_PIXEL
    assert found_m[np.argsort(found_m[:, 0])] == pytest.approx(true_m, abs=1)


@pytest.mark.parametrize("turn_deg", [0, 90, 180, 270])
@pytest.mark.parametrize(("more", "options"), [("", ["--fov", 90]), ("[focal_len: 17.3]", [])])
def test_subtitles_put_people_on_the_map_however_the_video_is_turned(
    run, video, tmp_path, turn_deg, more, options
):
    write_turned(video, turn_deg)
    write_subtitles(video, 24, more)
    assert run(video, *options) == 0
    assert read_records(tmp_path / "out")[0].width == (HEIGHT if turn_deg % 180 else WIDTH)
    assert_placed(tmp_path / "out", PEOPLE_XY)


def test_a_turned_video_without_the_cameras_angles_is_not_placed_by_a_guess(run, video, tmp_path):
    write_turned(video, 90)
    write_subtitles(video, 24, gimbal="")
    assert run(video, "--fov", 90, "--pitch", -90, "--heading", 0, "--trust-tags") == 0
    sightings = [seen for record in read_records(tmp_path / "out") for seen in record.detections]
    assert sightings and all(seen.lat is None and "rotation tag" in seen.no_position for seen in sightings)


@pytest.mark.parametrize("has_clock", [False, True])
def test_a_frozen_picture_scans_no_ground_and_its_person_stays_put(run, tmp_path, has_clock):
    frames = list(pan(ground_with(PEOPLE_XY[:1], (WIDTH, LENGTH)), HEIGHT, 8))
    frames[16:50] = [frames[15]] * 34
    write_video(tmp_path / "a.mp4", with_clock(frames[:50], 30) if has_clock else frames[:50])
    write_subtitles(tmp_path / "a.mp4", 24)
    assert run(tmp_path / "a.mp4", "--fov", 89, "--person-px", "8-60") == 1
    records = read_records(tmp_path / "out")
    (gap,) = [record for record in records if record.status == "failed"]
    assert (gap.reason, gap.time_s, gap.end_s) == ("the picture is frozen", 0.5, 1.633)
    assert Mission(tmp_path / "out").coverage().scanned_m2 == pytest.approx(32 * (24 + 12), rel=0.04)
    assert_placed(tmp_path / "out", PEOPLE_XY[:1])


@pytest.mark.parametrize(("owner", "name"), [(Cascade, "search"), (Pipeline, "finish")])
def test_a_frame_that_fails_has_its_own_line_and_is_searched_by_a_later_run(
    run, video, tmp_path, monkeypatch, owner, name
):
    real, calls = getattr(owner, name), count()
    with monkeypatch.context() as patch:
        patch.setattr(owner, name, lambda *given: 1 / 0 if next(calls) == 1 else real(*given))
        assert run(video) == 1
    records = read_records(tmp_path / "out")
    (failed,) = [record for record in records if record.status != "searched"]
    assert (failed.status, failed.time_s) == ("failed", round(failed.frame / 30, 3))
    assert "ZeroDivisionError" in failed.reason and records[-1].frame == 60
    assert len(clear_finds(tmp_path / "out")) == 3
    assert run(video) == 0
    assert [(r.frame, r.status) for r in sorted(read_records(tmp_path / "out"), key=lambda r: r.frame)] == [
        (record.frame, "searched") for record in records
    ]


@pytest.mark.parametrize(("error", "status"), [(KeyboardInterrupt(), 130), (DeviceError("the GPU died"), 1)])
def test_an_interrupted_video_is_failed_until_a_later_run_finishes_it(
    run, video, tmp_path, monkeypatch, error, status
):
    add = Pipeline.finish

    def add_until_stopped(pipeline, capture, *more):
        if capture.record.frame > 15:
            raise error
        return add(pipeline, capture, *more)

    with monkeypatch.context() as patch:
        patch.setattr(Pipeline, "finish", add_until_stopped)
        assert run(video) == status
    assert [type(r) for r in read_records(tmp_path / "out") if r.status == "failed"] == [FileRecord]

    assert run(video) == 0
    records = read_records(tmp_path / "out")
    assert {record.status for record in records} == {"searched"}
    assert len(clear_finds(tmp_path / "out")) == 3
    text = (tmp_path / "out" / "detections.jsonl").read_text()
    frames = [json.loads(line).get("frame") for line in text.splitlines()]
    assert [frame for frame in frames if frame is not None] == [record.frame for record in records]

    assert run(video.rename(tmp_path / "moved.mp4")) == 0
    assert (tmp_path / "out" / "detections.jsonl").read_text() == text


def test_a_damaged_video_never_looks_searched(run, video, tmp_path):
    damage(video, 0.25)
    assert run(video) == run(video) == 1
    records = read_records(tmp_path / "out")
    (gap,) = [record for record in records if record.status == "failed"]
    assert gap.reason == "the video is damaged"
    assert gap.time_s < 0.6 < gap.end_s
    assert records[-2].status == "searched"


def test_a_gap_goes_when_a_later_run_can_read_that_stretch(run, video, tmp_path, monkeypatch):
    decode = Video._decode
    with monkeypatch.context() as patch:
        patch.setattr(Video, "_decode", lambda *arguments: islice(decode(*arguments), 20))
        assert run(video) == 1
    assert run(video) == 0
    records = read_records(tmp_path / "out")
    assert ({record.status for record in records}, records[-1].frame) == ({"searched"}, 60)


def test_an_unreadable_video_is_one_failed_line(run, video, tmp_path):
    video.write_bytes(video.read_bytes()[:20_000])
    assert run(video) == 1
    (record,) = read_records(tmp_path / "out")
    assert (record.status, record.reason) == ("failed", "it is not a video, or its recording was cut off")


def test_a_thermal_video_is_known_by_its_name(run, video, tmp_path):
    thermal = write_flight(tmp_path / "DJI_0001_T.MP4", length=260)
    colour = video.rename(tmp_path / "DJI_0001_V.mp4")
    assert run(thermal, colour) == 0
    sensors = {(r.source[-5], r.sensor) for r in read_records(tmp_path / "out")}
    assert sensors == {("T", "thermal"), ("V", "colour")}


def test_a_track_ranks_by_its_stored_evidence_and_not_by_its_best_frame(tmp_path):
    def add(pipeline, number):
        scores = [0.6, 0.95] if number == 7 else [0.6]
        boxes = Detections(np.array([[10, 10, 30, 30], [200, 100, 220, 120]])[: len(scores)], scores)
        record = FrameRecord(source="a", status="searched", frame=number, time_s=number / 15)
        capture = Capture(record, motion=np.eye(3))
        pipeline.prepare(capture, ground_with())
        return pipeline.finish(
            capture,
            Search(boxes, (8, 60), None, {}, ()),
        ).record

    pipeline = Pipeline(SimpleNamespace(min_score=0.25, sensor=None), Locator())
    steady, flash = write(tmp_path, [add(pipeline, number) for number in range(30)]).finds()
    assert (steady.score, steady.evidence, flash.score) == (0.6, 0.6, 0.95) and flash.evidence < 0.3


@pytest.mark.parametrize("name", ["run", "stream"])
def test_people_a_frame_s_length_apart_are_not_one_find(command, tmp_path, name):
    """Seen from opposite edges of the frame, they fit one person on ground that is lower than thought."""
    people = [(60 + 70 * number % 200, 130 + 275 * number) for number in range(4)]
    clip = write_flight(tmp_path / "clip.mp4", people, length=1200)
    write_subtitles(clip, 24)
    command(name, clip, "--fov", 89, *["--alert-score", 0.99] * (name == "stream"))
    assert len(clear_finds("results")) == len(people)
