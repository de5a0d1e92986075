"""From a review's verdicts to a better judge, and `fit`'s last word on what it has made."""

import json
from dataclasses import replace

import cv2
import numpy as np
import pytest
from PIL import Image

from sar_detect import Detector, Mission
from sar_detect.cli.main import sar_detect, sar_train
from sar_detect.evaluation.judged import Judged
from sar_detect.models.int8 import int8_form
from sar_detect.synthetic.figures import draw_figure
from sar_detect.synthetic.sprites import paste
from sar_detect.training import comparing, refitting, stand_ins
from sar_detect.training.comparing import Comparison, Tally
from sar_detect.training.fit import _with_a_test
from sar_detect.training.photo_set import Split
from tests.training.drawn import SIZE_WH, draw_set, run_fit


@pytest.fixture(autouse=True)
def few_stand_ins(monkeypatch):
    monkeypatch.setattr(refitting, "LEAST_STAND_INS", 30)
    monkeypatch.setattr(comparing, "STAND_INS", 8)
    monkeypatch.setattr(stand_ins, "_FIGURES", 12)


def field_of_scarecrows(seed):
    """Four copies of one figure, each turned and lit in its own way."""
    rng, scarecrow = np.random.default_rng(seed), draw_figure(np.random.default_rng(3), 40)
    tints = rng.normal((95, 115, 75), 7, (4, 5, 3)).astype(np.uint8)
    rgb = cv2.resize(tints, SIZE_WH, interpolation=cv2.INTER_CUBIC)
    for x, y in (80, 60), (240, 60), (80, 180), (240, 180):
        paste(rgb, scarecrow.transformed(rng.uniform(0.8, 1), rng.uniform(0, 360)), x, y)
    return rgb


def test_rejections_alone_teach_the_judge(tmp_path, capsys):
    for seed in range(4):
        Image.fromarray(field_of_scarecrows(seed)).save(tmp_path / f"{seed}.png")
    results, out = tmp_path / "results", tmp_path / "run"
    assert sar_detect(["run", *map(str, tmp_path.glob("*.png")), "--out", str(results)]) == 0
    mission = Mission(results)
    for find in mission.finds():
        mission.judge([sighting.id for _, sighting in find.sightings], "not")
    assert sar_detect(["report", str(results), "--format", "coco"]) == 0
    command = ["fit", str(results / "reports/labels.json"), "--out", str(out), "--set", "weight_decay=0.3"]
    assert sar_train(command) == 0
    said = capsys.readouterr().out
    assert "raise fewer false alarms" in said and "CANNOT TELL whether they miss more real people" in said
    assert int8_form(out / "judge.onnx")
    with Detector(out / "judge.onnx") as detector:
        assert len(detector.detect(field_of_scarecrows(9))) <= 1
    assert sar_train([*command, "--set", "seed=1"]) == 2
    assert "choose another --out" in capsys.readouterr().err


def test_a_model_that_training_spoilt_is_called_worse_and_not_offered(drawn, tmp_path, capsys):
    spoilt = {"start_from": "bundled:scout", "learning_rate": 0.3, "steps_per_epoch": 4}
    assert run_fit(drawn / "labels.json", tmp_path / "run", models={"scout": spoilt}, hold_out=0.1) == 0
    said = capsys.readouterr().out
    assert "WORSE: the new models" in said and "Search with" not in said


def test_detectors_can_be_fine_tuned_on_photos_of_nobody_but_a_judge_needs_verdicts(tmp_path, capsys):
    labels = draw_set(tmp_path / "set", count=1) / "labels.json"
    labels.write_text(json.dumps({**json.loads(labels.read_text()), "annotations": []}))
    models = {"scout": {"start_from": "bundled:scout", "paste": {"share": 1}}}
    assert run_fit(labels, tmp_path / "run", models=models) == 0
    assert "CANNOT TELL whether the new models are worse" in capsys.readouterr().out
    assert sar_train(["fit", str(labels), "--recipe", "verdicts", "--out", str(tmp_path / "judge")]) == 2
    assert "these labels list none" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("people", "after", "word"),
    [
        (12, Tally(10, 90, 70), "WORSE: the new models raise more false alarms. "),
        (12, Tally(9, 90, 0), "WORSE: the new models find fewer people, though they raise fewer false"),
        (12, Tally(10, 70, 10), "WORSE: the new models find fewer drawn people"),
        (12, Tally(10, 88, 12), "NO CLEAR DIFFERENCE"),
        (12, Tally(10, 90, 4), "BETTER"),
        (0, Tally(0, 90, 4), "CANNOT TELL whether they miss more real people"),
    ],
)
def test_the_last_word(people, after, word):
    assert word in str(Comparison(5, people, 100, Tally(min(people, 10), 90, 10), after))


def test_people_are_held_out_if_there_are_any_and_nothing_tested_is_learnt_from(labelled):
    empty = [replace(photo, xyxy=photo.xyxy[:0], group=photo.path.name) for photo in labelled[1:]]
    assert _with_a_test(Split([labelled[0], *empty[1:]], empty[:1], []), False).held_out[-1] is labelled[0]
    assert labelled[0] in _with_a_test(Split([labelled[0], *empty], [], []), True).labelled
    assert len(_with_a_test(Split([replace(p, group="one") for p in labelled], [], []), True).held_out) == 3

    rock, stump = (Judged((0, 0, 9, 9), False, name) for name in ("rock", "stump"))
    judged = {empty[0].path: [rock, stump], empty[1].path: [rock]}
    assert refitting.lessons_of(judged, Split(empty[:1], empty[1:2], [])) == {empty[0].path: [stump]}
