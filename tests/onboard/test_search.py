import errno
import os
import threading
import time

import numpy as np
import pytest

from sar_detect import Detector
from sar_detect.bench.stream import rate_and_delay
from sar_detect.errors import UsageError
from sar_detect.geo.plane import Plane
from sar_detect.mission.locating import Locator
from sar_detect.onboard.navigation import Navigation, read_log
from sar_detect.onboard.recorder import Recorder, folder_bytes
from sar_detect.onboard.search import LiveSearch
from sar_detect.search.captures import Result
from sar_detect.sources.live import Camera
from sar_detect.store.folder import Writer
from sar_detect.store.records import Alert, FrameRecord, GapRecord, Sighting
from sar_detect.synthetic.panning import write_video
from tests.folders import read_records
from tests.sources.test_mavlink import START_S, packed, position
from tests.video import ground_with, wait_for, with_clock, write_subtitles, write_turned


@pytest.fixture(scope="module")
def detector(model_options):
    with Detector(model_options[1], person_px=(16, 60), backend="onnxruntime") as detector:
        yield detector


def play(path, detector, folder):
    alerts, search = [], LiveSearch(Navigation(Camera(str(path))), Locator())
    with Recorder(folder, 1e9) as recorder:
        search.run(detector, recorder, [alerts.append], threading.Event())
    return search, alerts


def test_a_slow_detector_drops_frames_and_builds_no_backlog(clip, detector, tmp_path, monkeypatch):
    search = detector.search
    monkeypatch.setattr(detector, "search", lambda *picture: time.sleep(0.3) or search(*picture))
    live, _ = play(clip, detector, tmp_path)
    frames = [record for record in read_records(tmp_path) if record.was_searched]
    assert live.searched + live.dropped == 60
    assert live.searched == len(frames) < 30
    assert frames[-1].frame == 59


def test_a_frozen_picture_is_a_gap_and_the_person_in_it_is_still_told(detector, tmp_path):
    write_video(tmp_path / "frozen.mp4", [ground_with([(100, 100)], (320, 240))] * 59)
    _, alerts = play(tmp_path / "frozen.mp4", detector, tmp_path / "out")
    records = read_records(tmp_path / "out")
    frames, (gap,) = [r for r in records if r.was_searched], [r for r in records if not r.was_searched]
    assert (gap.status, gap.reason) == ("failed", "the picture is frozen")
    assert gap.time_s < 1 and gap.end_s == 1.933 and frames[-1].status == "partial"
    assert {alert.number for alert in alerts} == {1}


@pytest.mark.parametrize("turn_deg", [0, 90, 180, 270])
def test_a_turned_picture_that_freezes_under_a_clock_is_placed_where_it_stopped(detector, tmp_path, turn_deg):
    path = tmp_path / "a.mp4"
    write_video(path, with_clock([ground_with([(100, 100)], (320, 240))] * 30, 30))
    write_turned(path, turn_deg)
    write_subtitles(path, 10)
    camera, alerts = Camera(str(path)), []
    live = LiveSearch(
        Navigation(camera, *read_log(path.with_suffix(".SRT"), camera, None)), Locator(fov_deg=90)
    )
    with Recorder(tmp_path / "out", 1e9) as recorder:
        live.run(detector, recorder, [alerts.append], threading.Event())
    (gap,) = [record for record in read_records(tmp_path / "out") if not record.was_searched]
    assert (gap.reason, gap.time_s) == ("the picture is frozen", 0)
    assert Plane(46, 9).to_metres(np.array([[alerts[-1].lon, alerts[-1].lat]]))[0] == pytest.approx(
        [-6, 2], abs=0.3
    )


def test_a_hover_with_a_sensors_noise_is_not_frozen(detector, tmp_path):
    rng, ground = np.random.default_rng(0), ground_with(size_wh=(320, 240)) // 2
    write_video(
        tmp_path / "hover.mp4", (ground + rng.integers(0, 8, ground.shape, np.uint8) for _ in range(30))
    )
    assert play(tmp_path / "hover.mp4", detector, tmp_path / "out")[0].gaps == 0


def test_a_full_disk_does_not_stop_the_alerts(clip, detector, tmp_path, monkeypatch):
    def refuse(*_, **__):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr("sar_detect.onboard.recorder.Writer", refuse)
    monkeypatch.setattr("sar_detect.onboard.recorder.free_bytes", lambda _: 0)
    live, alerts = play(clip, detector, tmp_path)
    assert {alert.number for alert in alerts} == {1, 2}
    assert "disk full" in live.health().warnings


def test_disk_use_is_bounded_and_what_goes_unrecorded_is_a_gap(tmp_path):
    rgb = ground_with(size_wh=(320, 240))
    with Recorder(tmp_path, 400_000) as recorder:
        for number in range(1900):
            seen = [Sighting((5, 5, 30, 30), 0.9)] if number < 700 and number % 100 == 0 else []
            record = FrameRecord(
                source="a" * 100, status="searched", frame=number, time_s=number, detections=seen
            )
            recorder.add(Result(record, None, seen), rgb if seen else None)
    assert folder_bytes(tmp_path) < 400_000 + rgb.nbytes / 4
    records = read_records(tmp_path)
    (gap,) = [record for record in records if record.status == "failed"]
    assert (gap.time_s, gap.end_s) == (records.index(gap), None)
    assert recorder.warning == "disk full"


def test_a_stalled_disk_loses_no_find_or_gap_and_owns_up_to_the_rest(tmp_path, monkeypatch):
    monkeypatch.setattr("sar_detect.onboard.recorder._MOST_WAITING", 1)
    rgb, recorder = ground_with(size_wh=(320, 240)), Recorder(tmp_path, 1e9)
    for number in range(8):
        seen = [Sighting((5, 5, 30, 30), 0.9)] if number == 5 else []
        record = FrameRecord(source="a", status="searched", frame=number, time_s=number, detections=seen)
        recorder.add(Result(record, None, seen), rgb if seen else None)
    recorder.add(GapRecord(source="a", status="failed", reason="no signal", time_s=8, end_s=9))
    with recorder:  # only now does it write
        pass
    lines = [
        (record.time_s, getattr(record, "end_s", None), record.reason) for record in read_records(tmp_path)
    ]
    slow = "searched, but not recorded: disk too slow"
    assert lines == [
        (0, None, None),
        (1, None, None),
        (2, 4, slow),
        (5, None, None),
        (6, 7, slow),
        (8, 9, "no signal"),
    ]


def test_a_gap_that_the_disk_refused_is_written_when_it_recovers(tmp_path, monkeypatch):
    def refuse(*_):
        raise OSError(errno.EIO, "Input/output error")

    with Recorder(tmp_path, 1e9) as recorder:
        with monkeypatch.context() as patch:
            patch.setattr(Writer, "append", refuse)
            recorder.add(GapRecord(source="a", status="failed", reason="no signal", time_s=1, end_s=9))
            assert wait_for(lambda: recorder.failure) == "not recording (input/output error)"
        recorder.add(Result(FrameRecord(source="a", status="searched", frame=0, time_s=9), None, []))
    assert [record.status for record in read_records(tmp_path)] == ["failed", "searched"]
    assert recorder.failure is None


def test_a_gap_is_forced_to_the_disk_even_when_only_an_alert_follows(tmp_path, monkeypatch):
    recorder, synced = Recorder(tmp_path, 1e9), []
    monkeypatch.setattr(os, "fsync", lambda file: synced.append(os.fstat(file).st_ino))
    recorder.add(GapRecord(source="a", status="failed", reason="no signal", time_s=1))
    recorder.add(Alert(number=1, revision=1, unix_s=0, score=1, id="a", track=1, box=(0, 0, 9, 9)))
    with recorder:
        pass
    assert synced == [(tmp_path / name).stat().st_ino for name in ("detections.jsonl", "alerts.jsonl")]


def test_results_that_a_stuck_disk_never_took_are_a_failure(tmp_path, monkeypatch):
    is_free = threading.Event()
    monkeypatch.setattr("sar_detect.onboard.recorder._LAST_WRITES_S", 0.01)
    monkeypatch.setattr(Writer, "append", lambda *_: is_free.wait())
    with Recorder(tmp_path, 1e9) as recorder:
        recorder.add(GapRecord(source="a", status="failed", reason="no signal", time_s=1))
    assert recorder.failure == "the last results were not recorded"
    is_free.set()


def test_results_in_one_tick_of_a_coarse_clock_give_no_rate(clip):
    live = LiveSearch(Navigation(Camera(str(clip))), Locator())
    live._camera.started_monotonic_s, live._idle, live._trouble = 0, None, lambda _: None
    live._results_s.extend([time.monotonic()] * 2)
    assert live.health().fps == 0


def test_a_log_is_never_lined_up_with_the_video_by_a_guess(clip, tmp_path):
    log = tmp_path / "flight.tlog"
    log.write_bytes(b"".join(packed(second, position(46 + second / 1e4)) for second in range(60)))
    camera = Camera(str(clip))
    with pytest.raises(UsageError, match="--telemetry-offset"):
        read_log(log, camera, None)
    telemetry, start_s = read_log(log, camera, 30)
    assert start_s == START_S + 30
    assert Navigation(camera, telemetry, start_s, delay_s=0.5).tags_at(2, (320, 240)).pose.lat == 46.00315


def test_rate_and_delay_leave_out_the_warm_up():
    frames = [
        FrameRecord(source="a", status="searched", frame=n, time_s=n / 10, age_ms=age_ms, dropped=2)
        for n, age_ms in enumerate([900] * 20 + np.arange(101).tolist())
    ]
    figures = rate_and_delay(frames)
    assert (figures["searched_fps"], figures["latency_p95_ms"], figures["dropped"]) == (10, 95, 202)


@pytest.mark.parametrize(("people", "kept"), [(2, 10), (8, 4)])
def test_a_crowd_does_not_fill_the_disk_with_whole_frames(tmp_path, people, kept):
    rgb = np.zeros((48, 64, 3), np.uint8)
    with Recorder(tmp_path, 1e9) as recorder:
        for number in range(10):
            seen = [Sighting(box=(x, 0, x + 9, 9), score=0.9, id=f"{number}-{x}") for x in range(people)]
            frame = FrameRecord(
                source="a", id="a", status="searched", frame=number, time_s=number / 10, detections=seen
            )
            recorder._write_pictures(Result(frame, None, seen[:1]), rgb)
    assert len(list((tmp_path / "frames").iterdir())) == kept
