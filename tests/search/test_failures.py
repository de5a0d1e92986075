"""One picture's trouble is its own. Only a dead device or a full disk ends a run."""

import errno
from unittest import mock

import cv2
import onnxruntime
import pytest

from sar_detect import Detector, DeviceError, SarError
from sar_detect.cli.main import sar_detect
from sar_detect.mission.locating import Locator
from sar_detect.runtime.backends import choice
from sar_detect.runtime.cascade import Cascade
from sar_detect.search import photos
from sar_detect.store import pictures
from tests.folders import read_records, unfinished
from tests.models import picture_with
from tests.video import write_flight

BOX = (100, 80, 130, 120)
STICKY = "CUDA failure 700: an illegal memory access was encountered"


@pytest.fixture
def run(tmp_path, blob, monkeypatch):
    """Searches three photos, of which b.png alone is 200 px high."""
    monkeypatch.chdir(tmp_path)
    (tmp_path / "card").mkdir()
    for name, height in (("a", 190), ("b", 200), ("c", 210)):
        cv2.imwrite(f"card/{name}.png", picture_with([BOX], (256, height))[..., ::-1])
    return lambda *more: sar_detect(["run", "card", "--engine", str(blob), "--backend", "onnxruntime", *more])


def failures(tmp_path):
    return {r.source[5:]: r.reason for r in read_records(tmp_path / "results") if not r.was_searched}


STAGES = {
    "decoding": (photos, "decode_photo", lambda data, path: path.name == "b.png"),
    "sizing": (Locator, "extra_person_px", lambda self, tags, size_wh, like: size_wh[1] == 200),
    "searching": (Cascade, "search", lambda self, jobs, recall=None: any(len(job[0]) == 200 for job in jobs)),
    "locating": (Locator, "locate", lambda self, record, *_, **__: record.height == 200),
    "picturing": (pictures, "find_picture", lambda rgb, box: len(rgb) == 200),
}


@pytest.mark.parametrize(
    ("stage", "error", "options"),
    [
        ("decoding", ZeroDivisionError("trouble"), []),
        ("sizing", ValueError("trouble \udce9"), []),
        ("searching", SarError("trouble"), []),
        ("searching", IndexError("trouble"), ["--frame-px", "256", "--batch", "3"]),
        ("locating", OSError(errno.EIO, "trouble"), []),
        ("picturing", cv2.error("trouble"), []),
    ],
)
def test_only_the_picture_at_fault_fails_and_a_later_run_retries_it(run, tmp_path, stage, error, options):
    owner, name, is_at_fault = STAGES[stage]
    real = getattr(owner, name)

    def fussy(*arguments, **more):
        if is_at_fault(*arguments, **more):
            raise error
        return real(*arguments, **more)

    with mock.patch.object(owner, name, fussy):
        assert run(*options) == 1
    assert list(failures(tmp_path)) == ["b.png"] and "trouble" in failures(tmp_path)["b.png"]
    assert unfinished(tmp_path / "results") == []
    assert run(*options) == 0
    assert [len(record.detections) for record in read_records(tmp_path / "results")] == [1, 1, 1]


def test_a_full_disk_is_not_blamed_on_a_picture(run, tmp_path, capsys):
    with mock.patch.object(pictures, "_write", side_effect=OSError(errno.ENOSPC, "No space left on device")):
        assert run() == 1
    assert "No space left" in capsys.readouterr().err and failures(tmp_path) == {}


@pytest.mark.parametrize("kind", ["photos", "video"])
def test_a_dead_device_ends_the_run_and_blames_no_picture(run, tmp_path, capsys, kind):
    if kind == "video":
        assert run() == 0
        write_flight(tmp_path / "card/d.mp4", length=260), write_flight(tmp_path / "card/e.mp4", length=280)
    with mock.patch.object(onnxruntime.InferenceSession, "run", side_effect=RuntimeError(STICKY)):
        assert run() == 1
    assert "has stopped working" in capsys.readouterr().err
    assert list(failures(tmp_path)) == (["d.mp4"] if kind == "video" else [])  # it did not reach its end
    assert unfinished(tmp_path / "results") == ["card"]
    assert run() == 0 and failures(tmp_path) == {}


@pytest.mark.parametrize(
    ("errors", "is_dead"),
    [([STICKY] * 2, True), (["a kernel failed"], False), (["CUDA failure 2: out of memory"] * 2, False)],
)
def test_a_device_is_dead_only_if_it_fails_again_with_memory_to_spare(blob, errors, is_dead):
    def failing(*arguments, real=onnxruntime.InferenceSession.run, left=iter(errors)):  # noqa: B008
        if message := next(left, None):
            raise RuntimeError(message)
        return real(*arguments)

    detector = Detector([blob], backend="onnxruntime")
    with mock.patch.object(onnxruntime.InferenceSession, "run", failing), pytest.raises(SarError) as caught:
        detector.detect(picture_with([BOX]))
    assert isinstance(caught.value, DeviceError) == is_dead and errors[0] in str(caught.value)


def test_search_many_raises_unless_it_is_told_to_keep_going(blob, tmp_path):
    good = picture_with([BOX])
    items = [good, tmp_path / "gone.jpg", good[..., :2], good]
    with Detector([blob], backend="onnxruntime", frame_px=640, batch=4) as detector:
        with pytest.raises(SarError, match=r"gone\.jpg"):
            list(detector.search_many(items))
        pictures, (first, gone, wrong, last) = zip(*detector.search_many(items, keep_going=True))
    assert len(first.detections.with_min_score(0.5)) == len(last.detections.with_min_score(0.5)) == 1
    assert pictures[1] == items[1] and "gone.jpg" in str(gone) and "RGB uint8" in str(wrong)


def test_a_cache_that_cannot_be_written_is_no_silent_step_down_from_int8():
    refusing = mock.patch(
        "sar_detect.models.int8.int8_form", side_effect=PermissionError(errno.EACCES, "denied")
    )
    with refusing, mock.patch.object(choice, "_int8_is_faster"), pytest.raises(
        SarError, match="--precision fp32"
    ):
        Detector()
