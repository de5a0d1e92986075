import json
from unittest import mock

import pytest

from sar_detect.detections import Detections
from sar_detect.errors import SarError, UsageError
from sar_detect.mission.journal import read_journal
from sar_detect.mission.records import Record, Sighting
from sar_detect.mission.results import ResultsWriter, read_records
from sar_detect.mission.unfinished import SearchNote
from sar_detect.mission.verdicts import Action, Verdict, append_action, joint_verdict, read_reviewed

# As the first release wrote them. Every later release must read these very bytes.
VERSION_1_RECORDS = (
    '{"source":"été/a.JPG","status":"searched","width":40,"height":30,"detections":[{"box":[1.0,2.0,11.0,22.0],'
    '"score":0.9,"lat":46.8,"lon":-91.9,"error_m":4.0,"id":"aa-1-2-11-22"}],"id":"aa","format_version":1}\n'
    '{"source":"b.JPG","status":"failed","reason":"the file ends early","id":"bb","format_version":1}\n'
)
VERSION_1_VERDICTS = '{"sightings":["aa-1-2-11-22"],"verdict":"clue","note":"red","format_version":1}\n'


def write(folder, *names, settings=None):
    with ResultsWriter(folder, settings or {"preset": "balanced"}) as results:
        for name in names:
            results.append(Record(source=name, status="searched", id=name))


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
    (first, second), verdicts = read_reviewed(tmp_path)
    assert (first.source, first.detections[0].lat, second.status) == ("été/a.JPG", 46.8, "failed")
    assert verdicts == {first.detections[0].id: Verdict("clue", "red"), "other": Verdict("not")}


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (b'{"source":"a","status":"searched","format_version":2}\n', "newer"),
        (b'{"source":"a",\n', "line 1 .* damaged"),
        (b'{"source":"a","status":"fine"}\n', "status"),
        (VERSION_1_RECORDS.encode("utf-16"), "UTF-8"),
        (VERSION_1_RECORDS.replace("\n", "\r").encode(), "damaged"),
    ],
)
def test_what_cannot_be_read_is_refused_with_its_cause(tmp_path, text, cause):
    (tmp_path / "detections.jsonl").write_bytes(text)
    with pytest.raises(SarError, match=cause):
        read_records(tmp_path)


@pytest.mark.parametrize("tail", [b'{"source":"c","sta', b'{"source":"\xc3', bytes(100)])
def test_a_torn_last_line_is_passed_over_then_mended(tmp_path, tail):
    write(tmp_path, "a")
    with (tmp_path / "detections.jsonl").open("ab") as file:
        file.write(tail)
    assert sources(tmp_path) == ["a"]
    write(tmp_path, "b")
    assert sources(tmp_path) == ["a", "b"]


def test_a_line_that_is_being_written_is_not_read_in_halves(tmp_path):
    first, second = VERSION_1_RECORDS.encode().splitlines(keepends=True)
    arriving = mock.MagicMock()
    arriving.open.return_value.__enter__.return_value = [first, second[:20], second[20:]]
    assert [record.id for record in read_journal(arriving, Record)] == ["aa"]


def test_a_second_card_with_raw_files_of_the_same_size_does_not_finish_the_first():
    def card(*jpeg_sizes):
        raws = {f"{number}.DNG": [24_000_000] for number in range(len(jpeg_sizes))}
        return SearchNote("card", {**raws, **{f"{n}.JPG": [size] for n, size in enumerate(jpeg_sizes)}})

    assert card(101, 102, 109).covers(card(101, 102, 103))
    assert not card(201, 202, 203).covers(card(101, 102, 103))


def test_only_a_searched_photo_has_a_list_of_detections(tmp_path):
    with ResultsWriter(tmp_path, {}) as results:
        results.append(Record(source="a", status="searched"))
        results.append(Record(source="b", status="failed", reason="the file is empty"))
    searched, failed = map(json.loads, (tmp_path / "detections.jsonl").read_text().splitlines())
    assert searched["detections"] == [] and "detections" not in failed


def test_other_settings_are_refused_and_change_nothing(tmp_path):
    write(tmp_path, "a", settings={"preset": "fast", "person_px": (20, 160)})
    with pytest.raises(UsageError, match="preset was fast, now paper"):
        write(tmp_path, "b", settings={"preset": "paper", "person_px": (20, 160)})
    write(tmp_path, "c", settings={"person_px": (20, 160), "preset": "fast"})
    assert sources(tmp_path) == ["a", "c"]


def test_a_second_writer_is_refused(tmp_path):
    with ResultsWriter(tmp_path, {}), pytest.raises(UsageError, match="another search"):
        ResultsWriter(tmp_path, {})


def test_weak_candidates_are_kept_apart():
    record = Record(source="a", status="searched")
    record.add_detections(Detections([[0, 0, 9, 9], [20, 0, 29, 9]], [0.3, 0.29]), 0.3)
    assert ([s.score for s in record.detections], [s.score for s in record.weak]) == ([0.3], [0.29])


def test_undo_takes_back_verdicts_and_marks_in_turn(tmp_path):
    write(tmp_path, "a")
    mark = Sighting((0, 0, 9, 9), 1.0, marked=True, id="m")
    append_action(tmp_path, Action(sightings=["m"], verdict="person", record="a", mark=mark))
    append_action(tmp_path, Action(sightings=["m"], verdict="clue"))
    for wanted in ([mark], {"m": Verdict("clue")}), ([mark], {"m": Verdict("person")}), ([], {}), ([], {}):
        (record,), verdicts = read_reviewed(tmp_path)
        assert (record.detections, verdicts) == wanted
        append_action(tmp_path, Action(undo=True))


@pytest.mark.parametrize(
    ("ids", "label"),
    [("n", "not"), ("n new", None), ("n p", "person"), ("p new", "person"), ("n u", "unsure")],
)
def test_a_find_takes_its_most_hopeful_verdict(ids, label):
    verdicts = {"n": Verdict("not"), "p": Verdict("person"), "u": Verdict("unsure")}
    assert joint_verdict(ids.split(), verdicts).label == label
