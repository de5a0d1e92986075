"""What the `coco` export teaches, in the cases that a real review has."""

import numpy as np
import pytest
from PIL import Image

from sar_detect.boxes import intersections, points_within
from sar_detect.cli.main import sar_detect
from sar_detect.evaluation.judged import read_judged
from sar_detect.evaluation.labels import read_labels
from sar_detect.mission.appearance import pack
from sar_detect.store.identity import file_id
from tests.folders import write
from tests.geo.scenes import SIZE_WH, pose, searched

PERSON, BUSH = pack(np.array([[1, 0.2, 0, 0], [0, 0, 1, 0.3]]))


@pytest.fixture
def shoot(tmp_path):
    def record(east, points, scores=None, embedding=None, **fields):
        path = tmp_path / f"{east}.png"
        Image.new("1", SIZE_WH).save(path)
        path.write_bytes(path.read_bytes() + str(east).encode())
        record = searched(pose(east), points, scores, path=str(path), id=file_id(path), **fields)
        record.sightings[0].embedding = embedding
        return record

    return record


def exported(folder):
    assert sar_detect(["report", str(folder), "--format", "coco"]) == 0
    photos = read_labels(folder / "reports/labels.json")
    return {photo.path.stem: photo for photo in photos}, read_judged(folder / "reports/labels.json", photos)


def judge(mission, record, verdict, which=0, by="Anna"):
    find = mission.catalogue.finds[mission.observation(record.sightings[which].id).key]
    mission.reviewer(by).judge([sighting.id for _, sighting in find.sightings], verdict)


def test_a_photo_that_missed_one_person_still_teaches_the_other_and_its_rejections(shoot, tmp_path):
    both, one = shoot(0, [(2000, 1500), (1000, 600)]), shoot(5, [(1800, 1500), (900, 700)])
    mission = write(tmp_path / "results", [both, one])
    mission.reviewer("Anna").split(one.sightings[1].id)
    for record, which, verdict in (both, 0, "person"), (both, 1, "person"), (one, 1, "not"):
        judge(mission, record, verdict, which)
    photos, _ = exported(mission.folder)
    assert (len(photos["0"].xyxy), len(photos["5"].xyxy)) == (2, 1)
    ignored = photos["5"].ignore_xyxy
    assert len(points_within(ignored, np.array([[800, 600]]))[0])  # where the missed person is
    assert not intersections(np.array([one.sightings[1].box]), ignored).any()


@pytest.mark.parametrize(("looks", "labels"), [("PPB", [1, 1, 0]), ("BPP", [0, 1, 1]), ("BP", [0, 0])])
def test_a_bush_that_joined_a_confirmed_find_is_not_labelled_a_person(shoot, tmp_path, capsys, looks, labels):
    records = [
        shoot(at, [(2000 - 40 * at, 1500)], [0.9 - at / 10], {"P": PERSON, "B": BUSH}[look])
        for at, look in enumerate(looks)
    ]
    mission = write(tmp_path / "results", records)
    first, *others = mission.finds()
    for other in others:
        mission.join(other.shown[1].id, first.number)
    (find,) = mission.finds()
    mission.judge([sighting.id for _, sighting in find.sightings], "person")
    photos, _ = exported(mission.folder)
    assert [len(photo.xyxy) for photo in photos.values()] == labels
    assert [len(photo.ignore_xyxy) for photo in photos.values()] == [1 - label for label in labels]
    assert ("No person label for #1" in capsys.readouterr().out) == (not any(labels))


def test_no_ignore_region_covers_a_rejected_box(shoot, tmp_path):
    record = shoot(0, [(500, 500), (503, 502), (525, 490), (900, 900)], [0.8, 0.1, 0.1, 0.1])
    mission = write(tmp_path / "results", [record])
    judge(mission, record, "not")
    photos, judged = exported(mission.folder)
    assert not intersections(np.array([record.sightings[0].box]), photos["0"].ignore_xyxy).any()
    assert len(points_within(photos["0"].ignore_xyxy, np.array([[535, 490], [900, 900]]))[0]) == 2
    assert [box[:2] for box in judged[photos["0"].path]] == [(record.sightings[0].box, False)]


def test_what_is_disputed_a_second_box_on_a_person_and_thermal_pictures_teach_nothing(
    shoot, tmp_path, capsys
):
    record, warm = shoot(0, [(500, 500), (510, 505), (3000, 900)]), shoot(300, [(9, 9)], sensor="thermal")
    mission = write(tmp_path / "results", [record, warm])
    for which, verdict, by in (
        (0, "person", "Anna"),
        (1, "not", "Anna"),
        (2, "person", "Anna"),
        (2, "not", "Ben"),
    ):
        judge(mission, record, verdict, which, by)
    judge(mission, warm, "not")
    photos, judged = exported(mission.folder)
    assert [box[:2] for boxes in judged.values() for box in boxes] == [(record.sightings[0].box, True)]
    assert photos["0"].ignore_xyxy.tolist() == [list(record.sightings[2].box)]
    assert "Left out 1 reviewed picture: thermal" in capsys.readouterr().out


def test_a_damaged_photo_with_a_mark_is_left_out(shoot, tmp_path):
    whole, cut = shoot(0, [(2000, 1500)]), shoot(500, [(2000, 1500)])
    cut.status, cut.reason, cut.detections = "failed", "the file ends early", []
    mission = write(tmp_path / "results", [whole, cut])
    judge(mission, whole, "not")
    mission.mark(cut.key, (10, 10, 50, 50))
    assert list(exported(mission.folder)[0]) == ["0"]
