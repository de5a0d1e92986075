"""`sar-detect run`, with a model that finds red rectangles."""

import errno
import json
import os
import shutil
import subprocess
import sys
import weakref
from pathlib import Path
from unittest import mock

import cv2
import numpy as np
import pytest
from PIL import ExifTags, Image

from sar_detect import Mission
from sar_detect.cli.main import sar_detect
from sar_detect.review.app import create_app
from sar_detect.runtime.cascade import Cascade
from sar_detect.runtime.workers import WORKERS
from sar_detect.search import files, photos
from sar_detect.search.pipeline import Pipeline
from sar_detect.sources.photos import decode_photo, read_photo
from sar_detect.store.pictures import _photo, find_picture, whole_rgb
from tests.folders import read_records, unfinished
from tests.models import blob_model, picture_with
from tests.video import write_flight

BOX = (100, 80, 130, 120)
COMMAND = [sys.executable, "-c", "import sys, sar_detect.cli.main as m; sys.exit(m.sar_detect())"]


@pytest.fixture(scope="module")
def options(tmp_path_factory):
    model = blob_model(tmp_path_factory.mktemp("model") / "blob.onnx")
    return ["--engine", str(model), "--backend", "onnxruntime", "--person-px", "20-60", "--no-tta"]


@pytest.fixture
def run(tmp_path, options, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return lambda *arguments: sar_detect(["run", *arguments, *options])


@pytest.fixture
def card(tmp_path):
    (tmp_path / "card").mkdir()
    return tmp_path / "card"


def photo(path, seed=0, boxes=(BOX,), model="FC220"):
    rgb = picture_with(boxes, (256, 192))
    rgb[-40:] = np.random.default_rng(seed).integers(90, 110, (40, 256, 1))
    exif = Image.Exif()
    exif[ExifTags.Base.Model] = model
    exif[ExifTags.IFD.Exif] = {ExifTags.Base.DateTimeOriginal: f"2025:06:01 10:{seed % 60:02}:00"}
    Image.fromarray(rgb).save(path, quality=95, subsampling=0, exif=exif, comment="x" * (seed % 97))
    return path


def lines(card):
    return [json.loads(line) for line in (card.parent / "results/detections.jsonl").read_bytes().splitlines()]


def statuses(card):
    return sorted((record.source[5:], record.status) for record in read_records(card.parent / "results"))


def test_a_find_has_its_box_and_a_picture_and_the_card_is_untouched(run, card, capsys):
    name = "=cmd <b>수색.JPG"
    before = photo(card / name).read_bytes()
    photo(card / "empty.jpg", 1, boxes=[])
    assert run("card") == 0
    found, empty = lines(card)
    assert (found["source"], found["status"]) == (os.path.join("card", name), "searched")  # noqa: PTH118
    assert (found["width"], found["height"], found["person_px"]) == (256, 192, [20, 60])
    (person,) = found["detections"]
    assert person["box"] == pytest.approx(BOX, abs=3)
    assert pytest.approx(read_photo(card.parent / "results" / person["picture"])[192, 192], abs=9) == [
        220,
        30,
        30,
    ]
    assert empty["detections"] == []
    assert len(list(card.iterdir())) == 2 and (card / name).read_bytes() == before
    assert "2 searched" in capsys.readouterr().out


@pytest.mark.parametrize("box", [(0, 0, 20, 30), (236, 162, 256, 192)])
def test_a_person_at_the_edge_is_in_the_middle_of_their_picture(box):
    picture = decode_photo(find_picture(picture_with([box], (256, 192)), box), "crop")
    assert picture[192, 192] == pytest.approx([220, 30, 30], abs=9)


def test_nothing_on_a_card_is_passed_over_in_silence(run, card, capsys):
    good = photo(card / "DJI_0001_W.JPG").read_bytes()
    photo(card / "DJI_0001_T.JPG", model="FLIR", boxes=[])
    photo(card / "DJI_0002_T.JPG", 2, model="FLIR")
    (card / "DJI_0002_W.JPG").write_bytes(photo(card / "DJI_0002_W.JPG", 2).read_bytes()[:-900])
    Image.new("RGB", (256, 192)).save(card / "dark.png")
    (card / "same.jpg").write_bytes(good)
    for name in ("DJI_0001_W.DNG", "alone.DNG", "zero1.jpg", "zero2.jpg", "clip.mp4", "._a.JPG", "log.txt"):
        (card / name).touch()
    assert run("card") == 1
    assert dict(statuses(card)) == {
        **dict.fromkeys(["DJI_0001_W.JPG", "DJI_0001_T.JPG", "DJI_0002_T.JPG"], "searched"),
        "dark.png": "partial",
        **dict.fromkeys(["DJI_0001_W.DNG", "same.jpg"], "skipped"),
        **dict.fromkeys(["DJI_0002_W.JPG", "alone.DNG", "clip.mp4"], "failed"),
        **dict.fromkeys(["zero1.jpg", "zero2.jpg"], "failed"),
    }
    summary = capsys.readouterr().out
    for told in ("DJI_0002_W.JPG", "ends early", "underexposed", "._a.JPG", "1 .txt"):
        assert told in summary
    before = statuses(card)
    assert run("card") == 1 and statuses(card) == before


def test_a_moved_folder_resumes_and_a_second_card_is_searched(run, card):
    photo(card / "DJI_0001.JPG", 1)
    run("card")
    results = card.parent / "results"
    Mission(results).judge([lines(card)[0]["detections"][0]["id"]], "person")
    moved = card.rename(card.with_name("moved"))
    assert run("moved") == 0 and len(lines(card)) == 1
    assert read_records(results)[0].path == str(moved / "DJI_0001.JPG")
    card.mkdir()
    photo(card / "DJI_0001.JPG", 2)
    assert run("card") == 0 and statuses(card) == [("DJI_0001.JPG", "searched")] * 2
    assert {find.number: find.verdict for find in Mission(results).finds()} == {1: "person", 2: None}


@pytest.mark.parametrize("kept_bytes", [0, 100, -900])
def test_a_repaired_photo_makes_its_failure_good(run, card, kept_bytes):
    photo(card / "a.jpg", 1)
    whole = photo(card / "b.jpg", 2).read_bytes()
    (card / "b.jpg").write_bytes(whole[:kept_bytes])
    assert run("card") == 1
    (card / "b.jpg").write_bytes(whole)
    assert run("card") == 0
    assert statuses(card) == [("a.jpg", "searched"), ("b.jpg", "searched")]


def pull_out_once_noted(patch, card):
    patch.setattr(files, "new_run", lambda *given, real=files.new_run: card.rename("away") and real(*given))


def test_a_card_that_was_pulled_out_leaves_no_failure_once_it_is_searched(run, card, monkeypatch):
    photo(card / "a.jpg")
    with monkeypatch.context() as patch:
        pull_out_once_noted(patch, card)
        assert run("card") == 1 and statuses(card) == [("a.jpg", "failed")]
    card.with_name("away").rename(card)
    assert run("card") == 0 and statuses(card) == [("a.jpg", "searched")]


@pytest.mark.parametrize("name", ["card", "another drive"])
def test_a_card_that_was_pulled_out_of_a_resumed_run_leaves_no_failure(run, card, monkeypatch, name):
    shutil.copy(photo(card / "a.jpg"), card / "copy.jpg")
    write_flight(card / "b.mp4", length=260)
    assert run("card") == 0
    before = statuses(card)
    with monkeypatch.context() as patch:
        pull_out_once_noted(patch, card)
        assert run("card") == 1 and len(statuses(card)) == len(before) + 2  # the copy's line is written over
    card.with_name("away").rename(name)
    assert run(name) == 0
    assert [status for _, status in statuses(card)].count("failed") == 0 and len(statuses(card)) == len(
        before
    )


def test_a_folder_that_was_refused_stays_failed_until_it_is_searched_whole(run, card, monkeypatch):
    def refusing(folder, real=Path.iterdir):
        if folder.name == "b":
            raise PermissionError(errno.EPERM, "Operation not permitted")
        return real(folder)

    (card / "b").mkdir()
    photo(card / "a.jpg"), photo(card / "b/1.jpg", 1), photo(card / "b/2.jpg", 2)
    with monkeypatch.context() as patch:
        patch.setattr(Path, "iterdir", refusing)
        assert run("card") == 1
    run("card/b/1.jpg")
    assert ("b", "failed") in statuses(card)
    assert run("card") == 0 and [status for _, status in statuses(card)] == ["searched"] * 3


def test_a_photo_fetched_from_icloud_makes_its_failure_good(run, card):
    photo(card / "a.jpg")
    (card / ".b.jpg.icloud").touch()
    assert run("card") == 1
    photo((card / ".b.jpg.icloud").rename(card / "b.jpg"), 1)
    assert run("card") == 0 and statuses(card) == [("a.jpg", "searched"), ("b.jpg", "searched")]


def test_an_archive_alone_is_a_wrong_call_that_leaves_no_failure(run, card, capsys):
    (card / "flight.zip").touch()
    assert run("card/flight.zip") == 2 and not (card.parent / "results").exists()
    assert "unpack it" in capsys.readouterr().err


def test_a_southern_take_off_may_be_pasted_with_its_comma(run, card, capsys):
    assert run("card", "--takeoff", "-33.9,", "151.2") == 2
    assert "need an elevation model" in capsys.readouterr().err


def test_a_second_card_does_not_hide_the_first_card_s_failure(run, card):
    photo(card / "a.jpg", 1)
    (card / "b.jpg").touch()
    run("card")
    photo(card / "a.jpg", 3), photo(card / "b.jpg", 4)
    run("card")
    assert statuses(card)[2:] == [("b.jpg", "failed"), ("b.jpg", "searched")]


def test_a_video_is_searched_once_and_a_cut_one_fails(run, card):
    write_flight(card / "a.mp4", [(150, 120)], length=400)
    run("card")
    frames = read_records(card.parent / "results")
    assert {frame.status for frame in frames} == {"searched"} and any(f.detections for f in frames)
    assert not frames[-1].picture and whole_rgb(card.parent / "results", frames[-1]).shape == (240, 320, 3)
    (card / "b.mp4").write_bytes((card / "a.mp4").read_bytes()[:2000])
    assert run("card") == 1
    assert statuses(card) == [("a.mp4", "searched")] * len(frames) + [("b.mp4", "failed")]


def test_a_video_that_exhausts_memory_does_not_stop_the_rest(run, card, monkeypatch):
    monkeypatch.setattr(Cascade, "search", mock.Mock(side_effect=MemoryError))
    for name, length in (("a.mp4", 260), ("b.mp4", 280)):
        write_flight(card / name, length=length)
    assert run("card") == 1 and set(statuses(card)) == {("a.mp4", "failed"), ("b.mp4", "failed")}
    assert unfinished(card.parent / "results") == []


def test_a_video_that_exhausted_memory_part_way_is_finished_under_another_name(run, card, monkeypatch):
    def fussy(self, frame, *more, real=Pipeline.finish):
        if len(lines(card)) > 2:
            raise MemoryError
        return real(self, frame, *more)

    write_flight(card / "a.mp4", length=800)
    with monkeypatch.context() as patch:
        patch.setattr(Pipeline, "finish", fussy)
        assert run("card") == 1
    before = statuses(card)
    (card / "a.mp4").rename(card / "b.mp4")
    assert run("card") == 0 and {status for _, status in statuses(card)} == {"searched"}
    assert len(statuses(card)) == len(before) and {status for _, status in before} == {"searched", "failed"}


def test_a_file_far_larger_than_its_picture_is_refused_unread(run, card):
    os.truncate(photo(card / "recovered.jpg"), 300_000_000)
    assert run("card") == 1 and "far larger than its picture" in lines(card)[0]["reason"]


def test_a_name_that_is_not_unicode_is_searched(run, card):
    shutil.move(photo(card / "a.jpg"), os.fsdecode(os.fsencode(card) + b"/caf\xe9.jpg"))
    assert run("card") == 0 and statuses(card) == [("caf\\xe9.jpg", "searched")]


@pytest.mark.parametrize("name", [b"caf\xe9", b"caf\\xe9"], ids=["not UTF-8", "with a backslash"])
def test_review_and_reports_show_pictures_whatever_their_path(run, card, name):
    folder = card / os.fsdecode(name)
    folder.mkdir()
    original = photo(card / "a.jpg").rename(folder / os.fsdecode(name + b".jpg"))
    write_flight(card / "b.mp4", length=260).rename(folder / "b.mp4")
    results = Path(os.fsdecode(b"results " + name))
    assert run("card", "--out", str(results)) == 0
    shutil.rmtree(results / "finds")
    client, records = create_app(results).test_client(), read_records(results)
    shown = [decode_photo(client.get(f"/photo?key={record.key}").data, "").shape for record in records[:2]]
    assert shown == [(192, 256, 3), (240, 320, 3)]
    assert "data:image/jpeg" in client.get("/export/html").text

    original.rename(folder / "gone.jpg")
    _photo.cache_clear()
    assert "have moved" in client.get(f"/photo?key={records[0].key}").text
    assert "have moved" in client.get("/export/html").text


def test_results_inside_the_input_are_not_searched(run, card):
    photo(card / "a.jpg")
    assert run(".") == run(".") == 0 and len(lines(card)) == 1


def test_wrong_calls_exit_with_2_and_write_nothing(run, card):
    assert run("card") == run("nowhere") == 2 and not (card.parent / "results").exists()
    assert run() == run("--height", "40") == 2 and not (card.parent / "results").exists()


def test_a_photo_that_exhausts_memory_does_not_stop_the_rest(run, card, monkeypatch):
    def fussy(self, jobs, recall=None, real=Cascade.search):
        if jobs[0][0].shape[0] == 300:
            raise MemoryError
        return real(self, jobs, recall)

    monkeypatch.setattr(Cascade, "search", fussy)
    photo(card / "a.jpg", 1), photo(card / "c.jpg", 2)
    cv2.imwrite(str(card / "b.png"), picture_with([], (300, 300)))
    assert run("card") == 1
    assert statuses(card) == [("a.jpg", "searched"), ("b.png", "failed"), ("c.jpg", "searched")]


def test_only_a_few_photos_are_ever_in_memory(run, card, monkeypatch):
    decoded, most = [], []

    def watched(data, path, real=decode_photo):
        rgb = real(data, path).copy()
        decoded.append(weakref.ref(rgb))
        most.append(sum(each() is not None for each in decoded))
        return rgb

    monkeypatch.setattr(photos, "decode_photo", watched)
    for seed in range(30):
        photo(card / f"{seed}.jpg", seed, model="FLIR" if seed % 3 == 0 else "FC220")
    run("card")
    assert len(decoded) == 30 and max(most) <= WORKERS + 3


def test_a_kill_loses_nothing_and_leaves_a_trace(run, card, options):
    for seed in range(60):
        photo(card / f"{seed}.jpg", seed)
    results = card.parent / "results"
    # It kills itself in the middle of its eleventh line.
    die = (
        "import os, sar_detect.store.folder as r; real = r.append_to_journal\n"
        "def dying(path, *a, **k):\n"
        "    if path.name == 'detections.jsonl' and path.read_bytes().count(b'\\n') == 10:\n"
        "        path.open('ab', buffering=0).write(b'{\"source\":\"ca'); os.kill(os.getpid(), 9)\n"
        "    real(path, *a, **k)\n"
        "r.append_to_journal = dying\n"
    )
    assert subprocess.run([*COMMAND[:2], die + COMMAND[2], "run", "card", *options]).returncode != 0
    assert len(read_records(results)) == 10 and unfinished(results) == ["card"]
    card.rename(card.with_name("moved"))
    assert run("moved") == 0
    assert len(lines(card)) == 60 and unfinished(results) == []


def test_a_full_disk_stops_with_a_message_and_loses_nothing(run, card, options):
    resource = pytest.importorskip("resource")
    for seed in range(40):
        photo(card / f"{seed}.jpg", seed, boxes=[])
    stopped = subprocess.run(
        [*COMMAND, "run", "card", *options],
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (8000, 8000)),
        env={**os.environ, "PYTHONDONTWRITEBYTECODE": "1"},
        capture_output=True,
        text=True,
    )
    assert stopped.returncode == 1 and "cannot write" in stopped.stderr and "Traceback" not in stopped.stderr
    assert "NOT FINISHED" in stopped.stdout and 0 < len(lines(card)) < 40
    assert run("card") == 0 and len(lines(card)) == 40
