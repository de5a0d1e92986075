import json
from itertools import islice

import numpy as np
import pytest

from sar_detect.cli.main import sar_detect
from sar_detect.errors import SarError
from sar_detect.geo.plane import Plane
from sar_detect.mission.finds import group_finds
from sar_detect.mission.frames import FrameLog
from sar_detect.mission.results import read_records
from sar_detect.sources.video import Video
from tests.models import blob_model
from tests.video import HEIGHT, WIDTH, damage, write_flight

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
    return lambda *arguments: sar_detect(["run", *map(str, [*arguments, *options])])


@pytest.fixture
def video(tmp_path):
    return write_flight(tmp_path / "DJI_0001.MP4", PEOPLE_XY, LENGTH)


def test_each_person_is_one_find_with_a_picture(run, video, tmp_path):
    assert run(video) == 0
    records = read_records(tmp_path / "out")
    assert {record.status for record in records} == {"searched"}
    assert (records[0].frame, records[-1].frame, records[-1].time_s) == (0, 60, 2)
    assert len(records) < 12
    finds = [find for find in group_finds(records) if find.score > 0.5]
    assert len(finds) == 3
    assert all((tmp_path / "out" / seen.picture).exists() for find in finds for _, seen in find.sightings)


def test_subtitles_beside_the_video_put_people_on_the_map(run, video, tmp_path):
    origin, cues = Plane(46, 9), []
    for second in range(3):
        lon, lat = origin.to_lonlat(np.array([[0, 240 * second * METRES_A_PIXEL]]))[0]
        body = (
            f"[latitude: {lat:.7f}] [longitude: {lon:.7f}] [rel_alt: 16] [gb_yaw: 0 gb_pitch: -90 gb_roll: 0]"
        )
        cues.append(f"{second + 1}\n00:00:0{second},000 --> 00:00:0{second + 1},000\n{body}\n")
    video.with_suffix(".SRT").write_text("\n".join(cues))
    assert run(video, "--fov", 90) == 0
    finds = [find for find in group_finds(read_records(tmp_path / "out")) if find.score > 0.5]
    found_m = origin.to_metres(np.array([(find.position.lon, find.position.lat) for find in finds]))
    true_m = (np.array(PEOPLE_XY) - [WIDTH / 2, LENGTH - HEIGHT / 2]) * [1, -1] * METRES_A_PIXEL
    assert found_m[np.argsort(found_m[:, 0])] == pytest.approx(true_m, abs=1)


@pytest.mark.parametrize(
    ("error", "status"), [(KeyboardInterrupt(), 130), (SarError("the GPU failed"), 1), (MemoryError(), 1)]
)
def test_an_interrupted_video_is_failed_until_a_later_run_finishes_it(
    run, video, tmp_path, monkeypatch, error, status
):
    add = FrameLog.add

    def add_until_stopped(log, frame, *more):
        if frame.number > 15:
            raise error
        return add(log, frame, *more)

    with monkeypatch.context() as patch:
        patch.setattr(FrameLog, "add", add_until_stopped)
        assert run(video) == status
    assert [r.frame for r in read_records(tmp_path / "out") if r.status == "failed"] == [None]

    assert run(video) == 0
    records = read_records(tmp_path / "out")
    assert {record.status for record in records} == {"searched"}
    assert sum(find.score > 0.5 for find in group_finds(records)) == 3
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


def test_a_thermal_video_is_never_called_searched(run, video, tmp_path):
    thermal = write_flight(tmp_path / "DJI_0001_T.MP4", length=260)
    colour = video.rename(tmp_path / "DJI_0001_V.mp4")
    assert run(thermal) == 1  # its twin lies beside it, but has not been searched
    assert run(thermal, colour) == run(thermal, colour) == 0
    assert [r.status for r in read_records(tmp_path / "out") if "_T" in r.source] == ["skipped"]
