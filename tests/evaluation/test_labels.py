import json
import subprocess
import sys
from unittest.mock import Mock

import numpy as np
import pytest
from PIL import Image

from sar_detect.cli.main import sar_train
from sar_detect.errors import UsageError
from sar_detect.evaluation.labels import read_labels

PERSON, REGION = [20, 10, 60, 40], [100, 50, 150, 90]
YOLO_PERSON, YOLO_REGION = "0.2 0.25 0.2 0.3", "0.625 0.7 0.25 0.4"


def write(root, files):
    """None stands for a 200x100 photo."""
    for name, content in files.items():
        path = root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        if content is None:
            Image.new("RGB", (200, 100)).save(path)
        else:
            path.write_bytes(content if isinstance(content, bytes) else content.encode())


def voc(*objects, extra=""):
    items = [
        f"<object><name>{name}</name><difficult>{difficult}</difficult><bndbox><xmin>{x1}</xmin><xmax>{x2}</xmax>"
        f"<ymin>{y1}</ymin><ymax>{y2}</ymax></bndbox></object>"
        for name, difficult, (x1, y1, x2, y2) in objects
    ]
    return f"<annotation>{''.join(items)}{extra}</annotation>"


def coco(*annotations, classes=("person",), **image):
    return json.dumps(
        {
            "images": [{"id": 7, "file_name": "a.jpg", "width": 200, "height": 100, **image}],
            "annotations": [{"image_id": 7, "category_id": 1, **annotation} for annotation in annotations],
            "categories": [{"id": number, "name": name} for number, name in enumerate(classes, 1)],
        }
    )


COCO_PERSON, COCO_REGION = {"bbox": [20, 10, 40, 30]}, {"bbox": [100, 50, 50, 40]}
HERIDAL = "<filename>ZRI_1</filename><source><database>HERIDAL database</database></source>"
SETS = {
    "coco": (
        "set.json",
        {
            "set.json": coco(
                COCO_PERSON,
                {**COCO_REGION, "iscrowd": 1},
                {**COCO_REGION, "category_id": 2},
                classes=("Person", "car"),
            ),
            "a.jpg": None,
        },
    ),
    "tinyperson": (
        "annotations/tiny_set_train.json",
        {
            "annotations/tiny_set_train.json": coco(
                {**COCO_PERSON, "category_id": 2, "ignore": False},
                {**COCO_REGION, "uncertain": True},
                classes=("sea_person", "earth_person"),
                file_name="labeled_images/a.jpg",
            ),
            "train/labeled_images/a.jpg": None,
            "test/labeled_images/a.jpg": b"not this one",
        },
    ),
    "heridal": (
        "trainImages",
        {
            "trainImages/labels/train_ZRI_1.xml": voc(
                ("human", 0, PERSON), ("human", 1, REGION), extra=HERIDAL
            ),
            "trainImages/train_ZRI_1.JPG": None,
        },
    ),
    "visdrone": (
        ".",
        {
            "annotations/a.txt": "20,10,40,30,1,2,0,0,\n100,50,50,40,0,0,0,0\n"
            "5,5,9,9,1,4,0,0\n5,5,9,0,1,1,0,0",
            "images/a.jpg": None,
            "README.txt": "10 clips, 2019",
        },
    ),
    "yolo": (
        "labels/val",
        {
            "data.yaml": "names:\n  0: car\n  1: pedestrian\n  2: ignore\n",
            "labels/val/a.txt": f"\ufeff0 {YOLO_REGION}\r\n\r\n1\t{YOLO_PERSON} \r\n2 {YOLO_REGION}",
            "images/val/a.png": None,
            "images/train/a.png": b"not this one",
        },
    ),
    "yolo outlines": (
        "valid",
        {
            "data.yaml": "names: [ignored regions, human]",
            "valid/labels/a.rf.1.txt": f"1 .1 .1 .3 .2 .2 .4\n0 {YOLO_REGION}",
            "valid/images/a.rf.1.jpg": None,
        },
    ),
}


@pytest.mark.parametrize("name", SETS)
def test_each_format_gives_the_same_person_and_ignore_region(tmp_path, name):
    labels, files = SETS[name]
    write(tmp_path, files)
    (photo,) = read_labels(tmp_path / labels)
    assert photo.size_wh == (200, 100)
    np.testing.assert_allclose(photo.xyxy, [PERSON], atol=1e-4)
    np.testing.assert_allclose(photo.ignore_xyxy, [REGION], atol=1e-4)


AFO = {
    "PART_1/1category/a.txt": f"0 {YOLO_PERSON}\n0 {YOLO_REGION}",
    "PART_1/6categories/a.txt": f"0 {YOLO_PERSON}\n2 {YOLO_REGION}",
    "PART_1/train.txt": "a.jpg\n",
    "PART_2/images/a.jpg": None,
}


def test_afo_boats_are_not_people(tmp_path):
    write(tmp_path, AFO)
    (photo,) = read_labels(tmp_path)
    np.testing.assert_allclose(photo.xyxy, [PERSON], atol=1e-4)
    with pytest.raises(UsageError, match="6categories"):
        read_labels(tmp_path / "PART_1/1category", photos=tmp_path)


def test_a_photo_without_a_label_file_shows_nobody_only_in_the_labels_own_folder(tmp_path):
    write(tmp_path, {"labels/a.txt": f"0 {YOLO_PERSON}", "images/a.jpg": None, "images/b.jpg": None})
    assert [(p.path.name, len(p.xyxy)) for p in read_labels(tmp_path)] == [("a.jpg", 1), ("b.jpg", 0)]
    (tmp_path / "images").rename(tmp_path / "whole flight")
    assert [photo.path.name for photo in read_labels(tmp_path)] == ["a.jpg"]


def test_a_link_back_to_the_set_does_not_repeat_its_photos(tmp_path):
    write(tmp_path, {"labels/a.txt": f"0 {YOLO_PERSON}", "images/a.jpg": None, "images/b.jpg": None})
    (tmp_path / "latest").symlink_to(tmp_path)
    assert [photo.path.name for photo in read_labels(tmp_path)] == ["a.jpg", "b.jpg"]


def test_clips_whose_frames_share_names_keep_their_own_labels(tmp_path):
    write(tmp_path, {f"images/clip{clip}/{frame}.jpg": None for clip in "123" for frame in "12"})
    write(tmp_path, {f"labels/clip{clip}/1.txt": f"0 {YOLO_PERSON}\n" * int(clip) for clip in "123"})
    people = {(photo.path.parent.name, photo.path.stem): len(photo.xyxy) for photo in read_labels(tmp_path)}
    assert people == {(f"clip{n}", frame): n * (frame == "1") for n in (1, 2, 3) for frame in "12"}


def test_unnamed_classes_are_not_guessed(tmp_path):
    write(tmp_path, {"a.txt": f"0 {YOLO_REGION}\n1 {YOLO_PERSON}", "a.jpg": None})
    with pytest.raises(UsageError, match="--person-class"):
        read_labels(tmp_path)
    np.testing.assert_allclose(read_labels(tmp_path, person_classes=["1"])[0].xyxy, [PERSON], atol=1e-4)


def test_boxes_are_in_the_upright_photo(tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.new("RGB", (100, 200)).save(tmp_path / "a.jpg", exif=exif)
    write(tmp_path, {"a.txt": f"0 {YOLO_PERSON}", "sideways.json": coco(COCO_PERSON, width=100, height=200)})
    np.testing.assert_allclose(read_labels(tmp_path / "a.txt")[0].xyxy, [PERSON], atol=1e-4)
    with pytest.raises(UsageError, match="upright it is 200x100"):
        read_labels(tmp_path / "sideways.json")


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.json", "[]", "not a usable COCO"),
        ("a.json", '{"images": []}', "'categories' is missing"),
        ("a.json", coco({**COCO_PERSON, "image_id": 8}), "image 8"),
        ("a.json", coco({"bbox": [20, 10, -5, 30]}), "inside out"),
        ("a.json", coco({"bbox": [300, 10, 5, 30]}), "off its 200x100"),
        ("a.json", coco({"bbox": [float("nan"), 10, 5, 30]}), "nan"),
        ("a.json", coco(COCO_PERSON, file_name="b.jpg"), "b.jpg, which is not under"),
        ("a.json", coco(COCO_PERSON, classes=("car",)), "classes car"),
        ("a.json", coco(COCO_PERSON, classes=("person", "person_lying")), "which are people"),
        ("a.json", coco(COCO_PERSON, classes=("person", "child")), "which are people"),
        ("a.txt", "1.020;10;40;30;1;1;0;0", "line 1: expected 8 whole numbers"),
        ("a.xml", "<annotation><object>", "not a usable VOC"),
        ("a.xml", "<annotation><object><name>human</name></object></annotation>", "lacks one of xmin"),
        ("a.txt", "0 40 25 40 30", "line 1: expected fractions"),
        ("a.txt", "\n0 0,2 0,25 0,2 0,3", "line 2: .*decimal point"),
        ("a.txt", "1,1,20,10,40,30,1,1,0,0", "line 1"),
        ("a.txt", "#N/A,10,40,30,1,1,0,0", "line 1: .*#N/A"),
        ("a.txt", "# a comment\n#DIV/0!,10,40,30,1,1,0,0", "line 2: .*#DIV/0!"),
        ("a.csv", "", "not a label file"),
    ],
)
def test_bad_labels_name_the_file_and_the_cause(tmp_path, name, content, cause):
    write(tmp_path, {name: content, "a.jpg": None})
    with pytest.raises(UsageError, match=f"{name}.*{cause}"):
        read_labels(tmp_path / name)


def test_convert_merges_sets_into_a_file_that_reads_the_same(tmp_path, capsys):
    sets = []
    for name in ("heridal", "visdrone", "tinyperson"):
        write(tmp_path / name, SETS[name][1])
        sets.append(str(tmp_path / name / SETS[name][0]))
    write(tmp_path / "afo", AFO)
    out = tmp_path / "merged/vhta.json"
    call = ["convert", *sets, str(tmp_path / "afo"), "--out", str(out)]
    assert sar_train(call) == 0
    photos = read_labels(out)
    assert [(p.source, p.group, len(p.ignore_xyxy)) for p in photos] == [
        ("HERIDAL", "ZRI", 1),
        ("VisDrone", "a", 1),
        ("tiny_set_train", "", 1),
        ("afo", "", 0),
    ]
    np.testing.assert_allclose([photo.xyxy for photo in photos], [[PERSON]] * 4)
    assert sar_train(call) == 2
    assert "exists already" in capsys.readouterr().err
    assert sar_train(["convert", sets[0], sets[0], "--out", str(tmp_path / "twice.json")]) == 2


def test_convert_on_a_full_disk_leaves_no_file_in_the_way_of_another_try(tmp_path, monkeypatch):
    write(tmp_path, SETS["coco"][1])
    call = ["convert", str(tmp_path / "set.json"), "--out", str(tmp_path / "merged.json")]
    with monkeypatch.context() as patch:
        patch.setattr("os.fsync", Mock(side_effect=OSError("No space left on device")))
        assert sar_train(call) == 1
    assert sar_train(call) == 0


def test_reading_coco_needs_only_numpy_and_pillow(tmp_path):
    write(tmp_path, SETS["coco"][1])
    absent = "cv2", "simplejpeg", "msgspec", "yaml", "faster_coco_eval", "matplotlib"
    script = (
        f"import sys; sys.modules.update(dict.fromkeys({absent}));"
        "from sar_detect.evaluation.labels import read_labels; read_labels(sys.argv[1])"
    )
    subprocess.run([sys.executable, "-c", script, tmp_path / "set.json"], check=True)


@pytest.mark.parametrize(
    ("published", "coco_set", "count"),
    [("yolo", "val_campus", 3), ("visdrone", "val_city", 3), ("voc/train_ZRI_2004.xml", "val_wild", 1)],
)
def test_published_labels_are_the_people_in_the_coco_sets(shared, published, coco_set, count):
    expected = {photo.path: photo for photo in read_labels(shared / f"aerial/{coco_set}.json")}
    photos = read_labels(shared / "labels" / published, photos=shared / "aerial")
    assert len(photos) == count
    for photo in photos:
        np.testing.assert_allclose(photo.xyxy, expected[photo.path].xyxy, atol=0.11)
