"""The live search never goes quiet: it goes on and says what is wrong, or ends, to be started again."""

import socket
import threading
import time
from contextlib import contextmanager
from itertools import count

import pytest

from benchmarks.stream_rig import Aircraft, free_port
from sar_detect import Detector
from sar_detect.errors import DeviceError, SarError
from sar_detect.mission.locating import Locator
from sar_detect.onboard.annotation import VideoFile
from sar_detect.onboard.navigation import Navigation
from sar_detect.onboard.recorder import Recorder
from sar_detect.onboard.search import LiveSearch
from sar_detect.search.captures import Result
from sar_detect.search.pipeline import Pipeline
from sar_detect.sources.live import Camera
from sar_detect.store.folder import Writer
from tests.folders import read_records
from tests.video import wait_for

HANG = """
import itertools, threading
from sar_detect import Detector
from sar_detect.search import newest
newest._HUNG_S = 1
search, calls = Detector.search, itertools.count()
Detector.search = lambda *given: search(*given) if next(calls) < 4 else threading.Event().wait()
Detector.close = lambda _: threading.Event().wait()
"""
HANG_AT_START = """
import ctypes
from sar_detect.cli import stream
stream._STARTING_S = 1
stream.detector_from = lambda _: ctypes.PyDLL(None).pause()  # which keeps Python's lock
"""


@pytest.fixture(scope="module")
def detector(model_options):
    with Detector(model_options[1], person_px=(16, 60), backend="onnxruntime") as detector:
        yield detector


@pytest.fixture(autouse=True)
def impatient(monkeypatch):
    monkeypatch.setattr("sar_detect.sources.background._RESTART_S", 0.01)
    monkeypatch.setattr("sar_detect.onboard.search._BLIND_S", 0.2)


@pytest.fixture
def url(clip):
    url = f"udp://127.0.0.1:{free_port(socket.SOCK_DGRAM)}"
    with Aircraft(clip, url, "mpegts"):
        yield url


def play(source, detector, folder):
    alerts, live = [], LiveSearch(Navigation(Camera(str(source))), Locator())
    with Recorder(folder, 1e9) as recorder:
        live.run(detector, recorder, [alerts.append], threading.Event())
    return live, {alert.number for alert in alerts}


@contextmanager
def flying(url, detector, folder):
    live, stop = LiveSearch(Navigation(Camera(url)), Locator()), threading.Event()
    with Recorder(folder, 1e9) as recorder:
        thread = threading.Thread(target=live.run, args=(detector, recorder, [], stop))
        thread.start()
        try:
            wait_for(lambda: live.health().searching)
            yield live
        finally:
            stop.set()
            thread.join()


def fail(monkeypatch, owner, name, when=lambda _: True, error=None):
    real, calls = getattr(owner, name), count()

    def failing(*given, **named):
        if when(next(calls)):
            raise error or ValueError("trouble")
        return real(*given, **named)

    monkeypatch.setattr(owner, name, failing)


@pytest.mark.parametrize(("owner", "name"), [(Detector, "search"), (Pipeline, "finish")])
def test_a_frame_that_fails_has_its_own_line(clip, detector, tmp_path, monkeypatch, owner, name):
    fail(monkeypatch, owner, name, lambda call: call == 2)
    live, numbers = play(clip, detector, tmp_path)
    records = read_records(tmp_path)
    (failed,) = [record for record in records if record.status == "failed"]
    assert "trouble" in failed.reason and failed.frame < records[-1].frame == 59
    assert (live.failed, numbers) == (1, {1, 2})


def test_the_heartbeat_says_so_while_frames_keep_failing(url, detector, tmp_path, monkeypatch):
    with flying(url, detector, tmp_path) as live:
        with monkeypatch.context() as patch:
            fail(patch, Detector, "search")
            wait_for(lambda: live.health().trouble == "its search failed (ValueError: trouble)")
        wait_for(lambda: live.health().searching)


def test_the_heartbeat_says_so_while_any_fault_of_the_picture_lasts(url, detector, tmp_path, monkeypatch):
    with flying(url, detector, tmp_path) as live:
        monkeypatch.setattr("sar_detect.sources.frames.Frame.fault", "blurred")
        wait_for(lambda: live.health().trouble == "blurred")


def test_a_dead_device_ends_the_search_with_a_gap(clip, detector, tmp_path, monkeypatch):
    fail(monkeypatch, Detector, "search", lambda call: call > 2, DeviceError("the GPU died"))
    with pytest.raises(DeviceError):
        play(clip, detector, tmp_path)
    gap = read_records(tmp_path)[-1]
    assert (gap.status, gap.reason, gap.end_s) == ("failed", "the GPU died", 2)


def test_a_hung_device_ends_the_program_with_a_gap_and_a_last_heartbeat(stream, url):
    search = stream(url, prelude=HANG)
    assert search.wait() == 1
    *_, frame, gap = read_records(search.folder)
    assert (gap.status, gap.time_s) == ("failed", frame.time_s) and gap.end_s > gap.time_s + 1
    assert (search.heartbeat["state"], search.heartbeat["trouble"]) == ("NOT SEARCHING", gap.reason)
    assert "the detector hangs" in gap.reason and "Traceback" not in search.errors


def test_a_hang_that_stops_every_thread_ends_the_program_too(stream, clip):
    search = stream(clip, prelude=HANG_AT_START)
    assert search.wait() == 1 and "Timeout" in search.errors


@pytest.mark.parametrize(
    ("owner", "name", "calls", "reasons"),
    [
        (Result, "save_pictures", 1, []),
        (Writer, "append", 3, ["searched, but not recorded: not recording"]),
    ],
)
def test_a_recorder_that_dies_starts_again_and_owns_up(
    clip, detector, tmp_path, monkeypatch, owner, name, calls, reasons
):
    fail(monkeypatch, owner, name, lambda call: call < calls)
    live, numbers = play(clip, detector, tmp_path)
    records = read_records(tmp_path)
    assert [record.reason for record in records if record.status == "failed"] == reasons
    assert (records[-1].frame, numbers) == (59, {1, 2})
    assert "recorder failed" in live.health().warnings


@pytest.mark.parametrize(("owner", "job"), [(Recorder, "recorder"), (Camera, "camera")])
def test_a_thread_that_keeps_dying_ends_the_search(url, detector, tmp_path, monkeypatch, owner, job):
    fail(monkeypatch, owner, "_work")
    with pytest.raises(SarError, match=f"the {job} keeps failing"):
        play(url, detector, tmp_path)


def test_a_hung_camera_ends_the_search_with_a_gap(url, detector, tmp_path, monkeypatch):
    monkeypatch.setattr("sar_detect.sources.live._HUNG_S", 0.2)
    monkeypatch.setattr("sar_detect.sources.capture.Source.open", lambda _: time.sleep(60))
    with pytest.raises(SarError, match="the camera hangs"):
        play(url, detector, tmp_path)
    assert [record.reason for record in read_records(tmp_path)] == ["the camera hangs"]


def test_a_recorder_that_hangs_is_told(url, detector, tmp_path, monkeypatch):
    is_free = threading.Event()
    monkeypatch.setattr("sar_detect.onboard.recorder._STALLED_S", 0.5)
    monkeypatch.setattr(Writer, "append", lambda *_: is_free.wait())
    with flying(url, detector, tmp_path) as live:
        wait_for(lambda: "recording has stalled" in live.health().warnings)
        is_free.set()


def test_an_annotated_video_that_dies_is_told(tmp_path):
    with Recorder(tmp_path, 1e9) as recorder, VideoFile(tmp_path / "a.mp4", recorder) as video:
        video.show(0, "no picture")
        assert wait_for(lambda: video.failure) == "annotated video stopped"
