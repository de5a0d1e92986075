import json

import pytest

from sar_detect import Mission
from sar_detect.cli.main import sar_detect
from sar_detect.detections import Detections
from sar_detect.errors import SarError, UsageError
from sar_detect.store.actions import Action, append_action
from sar_detect.store.folder import Writer
from sar_detect.store.records import FileRecord, PhotoRecord, Run
from tests.folders import read_records, unfinished, write

# As the first release wrote them. Every later release must read these very bytes.
VERSION_1_RECORDS = (
    '{"source":"été/a.JPG","status":"searched","width":40,"height":30,"detections":[{"box":[1.0,2.0,11.0,22.0],'
    '"score":0.9,"lat":46.8,"lon":-91.9,"error_m":4.0,"id":"aa-1-2-11-22"}],"id":"aa","format_version":1}\n'
    '{"source":"b.JPG","status":"failed","reason":"the file ends early","id":"bb","format_version":1}\n'
)
VERSION_1_VERDICTS = '{"sightings":["aa-1-2-11-22"],"verdict":"clue","note":"red","format_version":1}\n'


def add(folder, *names):
    write(
        folder, [PhotoRecord(source=name, status="searched", id=name, width=40, height=30) for name in names]
    )


def sources(folder):
    return [record.source for record in read_records(folder)]


@pytest.mark.parametrize(
    "saved",
    [str, lambda text: "\ufeff" + text, lambda text: text.replace("\n", "\r\n\r\n"), str.rstrip],
    ids=["clean", "BOM", "CRLF and blank lines", "no last line end"],
)
def test_version_1_opens_however_an_editor_saved_it(tmp_path, saved):
    (tmp_path / "detections.jsonl").write_bytes(saved(VERSION_1_RECORDS).encode())
    (tmp_path / "verdicts.jsonl").write_bytes(saved(VERSION_1_VERDICTS).encode())
    append_action(tmp_path, Action(sightings=["other"], verdict="not"))
    mission = Mission(tmp_path)
    first, second = mission.records.values()
    assert (type(first), first.source, type(second), second.status) == (
        PhotoRecord,
        "été/a.JPG",
        FileRecord,
        "failed",
    )
    (find,) = mission.finds()
    assert (find.number, find.position.lat, find.verdict, find.note, mission.warnings) == (
        1,
        46.8,
        "clue",
        "red",
        [],
    )


def test_a_later_format_is_refused_by_readers(tmp_path):
    (tmp_path / "detections.jsonl").write_bytes(b'{"source":"a","status":"searched","format_version":2}\n')
    with pytest.raises(SarError, match="newer"):
        Mission(tmp_path)


@pytest.mark.parametrize(
    "text", [VERSION_1_RECORDS.encode("utf-16"), VERSION_1_RECORDS.replace("\n", "\r").encode()]
)
def test_a_file_of_which_nothing_can_be_read_never_looks_empty(tmp_path, text, capsys):
    (tmp_path / "detections.jsonl").write_bytes(text)
    assert (
        sar_detect(["report", str(tmp_path), "--format", "csv"]) == 1 and "UTF-8" in capsys.readouterr().err
    )


@pytest.mark.parametrize(
    "text", [b'{"source":"a",', b'{"source":"a","status":"fine"}', b"\xff\0", b"[]", b'{"kind":"x"}']
)
def test_a_damaged_line_is_named_and_the_rest_are_read(tmp_path, text):
    add(tmp_path, "a")
    with (tmp_path / "detections.jsonl").open("ab") as file:
        file.write(text + b"\n")
    add(tmp_path, "b")
    assert sources(tmp_path) == ["a", "b"] and "line 2 of detections.jsonl" in Mission(tmp_path).warnings[0]


def test_an_undo_after_a_damaged_verdict_leaves_the_one_before(tmp_path):
    (tmp_path / "detections.jsonl").write_bytes(VERSION_1_RECORDS.encode())
    (tmp_path / "verdicts.jsonl").write_text(VERSION_1_VERDICTS + '{"sigh\n{"undo":true}\n')
    assert Mission(tmp_path).finds()[0].verdict == "clue"


@pytest.mark.parametrize("tail", [b'{"source":"c","sta', b'{"source":"\xc3', bytes(100)])
def test_a_torn_last_line_is_passed_over_then_removed(tmp_path, tail):
    add(tmp_path, "a")
    with (tmp_path / "detections.jsonl").open("ab") as file:
        file.write(tail)
    assert sources(tmp_path) == ["a"]
    add(tmp_path, "b")
    assert sources(tmp_path) == ["a", "b"]


def test_a_line_that_is_being_written_is_not_read_in_halves(tmp_path):
    first, second = VERSION_1_RECORDS.encode().splitlines(keepends=True)
    path = tmp_path / "detections.jsonl"
    path.write_bytes(first + second[:20])
    mission = Mission(tmp_path)
    assert list(mission.records) == ["aa"]
    path.write_bytes(first + second)
    mission.refresh()
    assert list(mission.records) == ["aa", "bb"] and not mission.warnings


@pytest.mark.parametrize(("sizes", "left"), [((101, 102, 109), []), ((201, 202, 203), ["first"])])
def test_a_second_card_with_raw_files_of_one_size_does_not_finish_a_search_of_0_1_0(tmp_path, sizes, left):
    def card(*jpeg_sizes):
        raws = {f"{number}.DNG": [24_000_000] for number in range(len(jpeg_sizes))}
        return {**raws, **{f"{n}.JPG": [size] for n, size in enumerate(jpeg_sizes)}}

    with Writer(tmp_path) as writer:
        writer.append(Run(inputs="first", sizes=card(101, 102, 103)))
        writer.append(Run(inputs="second", sizes=card(*sizes), finished=True))
    assert unfinished(tmp_path) == left


def test_only_a_searched_photo_has_a_list_of_detections(tmp_path):
    write(tmp_path, [PhotoRecord(source=status, status=status) for status in ("searched", "failed")])
    searched, failed = map(json.loads, (tmp_path / "detections.jsonl").read_text().splitlines())
    assert searched["detections"] == [] and "detections" not in failed


def test_a_second_writer_is_refused(tmp_path):
    with Writer(tmp_path), pytest.raises(UsageError, match="another search"):
        Writer(tmp_path)


def test_weak_candidates_are_kept_apart():
    record = PhotoRecord(source="a", status="searched")
    record.add_detections(Detections([[0, 0, 9, 9], [20, 0, 29, 9]], [0.3, 0.29]), 0.3)
    assert ([s.score for s in record.detections], [s.score for s in record.weak]) == ([0.3], [0.29])


def test_undo_takes_back_verdicts_and_marks_in_turn(tmp_path):
    add(tmp_path, "a")
    mission = Mission(tmp_path)
    mission.judge([mission.mark("a", (0, 0, 9, 9))], "clue")
    for wanted in ["clue"], ["person"], [], []:
        assert (
            [find.verdict for find in mission.finds()]
            == [f.verdict for f in Mission(tmp_path).finds()]
            == wanted
        )
        mission.undo()


def test_the_number_in_a_damaged_verdict_is_not_given_again(tmp_path):
    add(tmp_path, "a")
    Mission(tmp_path).mark("a", (0, 0, 9, 9))
    path = tmp_path / "verdicts.jsonl"
    path.write_bytes(path.read_bytes().replace(b"person", b"per\0on"))
    mission = Mission(tmp_path)
    mission.mark("a", (20, 0, 29, 9))
    assert [find.number for find in mission.finds()] == [902]


@pytest.mark.parametrize("field", ['"unseen":[8,8,"AAAA"]', '"taken_at":"2027-01-0QT10:00:00"'])
def test_damage_inside_a_value_is_found_when_the_line_is_read(tmp_path, field):
    (tmp_path / "detections.jsonl").write_bytes(VERSION_1_RECORDS.replace('"height":30', field).encode())
    assert "line 1 of detections.jsonl" in Mission(tmp_path).warnings[0]


@pytest.mark.parametrize(("verdict", "note"), [("yes", ""), ("person", None)])
def test_a_verdict_that_could_not_be_read_back_is_refused(tmp_path, verdict, note):
    add(tmp_path, "a")
    mission = Mission(tmp_path)
    with pytest.raises(UsageError):
        mission.judge([mission.mark("a", (0, 0, 9, 9))], verdict, note)
    assert Mission(tmp_path).warnings == []
