import json
import os
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from sar_detect.detections import Detections
from sar_detect.evaluation.labels import LabelledPhoto
from sar_detect.training import surveys
from sar_detect.training.batch import NO_ID
from sar_detect.training.photo_set import cache_photos, split_photos
from sar_detect.training.pseudo_labels import certainty, prune, pseudo_label, with_pseudo_labels
from sar_detect.training.recipe import Recipe, Ssod
from sar_detect.training.sampler import CropSampler
from tests.models import blob_model, picture_with
from tests.training.drawn import model_recipe, run_fit

SSOD = Ssod(teachers=["unused"])
RED = np.array([[40, 50, 66, 80], [200, 120, 228, 150]], np.float32)


@pytest.fixture
def red_set(tmp_path):
    """A labelled photo and an unlabelled one, in which people are red rectangles."""
    for name, xyxy in (("labelled", RED), ("unlabelled", RED + 30)):
        Image.fromarray(picture_with(xyxy, (320, 240))).save(tmp_path / f"{name}.png")
    labelled = LabelledPhoto(tmp_path / "labelled.png", (320, 240), RED, RED[:0])
    split = split_photos([labelled], [tmp_path / "unlabelled.png"], Recipe(models={"a": model_recipe()}))
    return cache_photos(split, tmp_path / "cache")


def test_certainty_is_one_minus_the_entropy_in_bits():
    assert certainty(np.array([0.5, 0.75, 0.89, 1])) == pytest.approx([0, 0.1887, 0.5, 1], abs=1e-3)


def test_sure_boxes_become_weighted_labels_and_doubtful_ones_are_ignored(photos):
    xyxy = np.arange(16, dtype=np.float32).reshape(4, 4)
    photo = with_pseudo_labels(photos[0], Detections(xyxy, [1, 0.75, 0.5, 0.2]), SSOD)
    assert photo.labels.xyxy.tolist() == xyxy[:2].tolist()
    assert photo.box_weights == pytest.approx([1, 0.1887], abs=1e-3)
    assert photo.labels.ignore_xyxy.tolist() == xyxy[2:3].tolist()


@pytest.mark.parametrize("ratio", [1, 4])
def test_the_ratio_and_the_loss_weights_reach_the_batch(photos, ratio):
    guessed = replace(photos[0], is_pseudo_labelled=True, box_weights=np.full(4, 0.5, np.float32))
    ssod = {"teachers": ["unused"], "ratio": ratio, "labelled_weight": 2, "unlabelled_weight": 0.25}
    batch = CropSampler([guessed, *photos[1:]], model_recipe(batch=400, ssod=ssod), {}, [0])[0]
    is_pseudo = batch.photo_ids == NO_ID  # which keeps it out of mining
    assert is_pseudo.float().mean() == pytest.approx(1 / (1 + ratio), abs=0.06)
    assert batch.crop_weights.tolist() == np.where(is_pseudo, 0.25, 2).tolist()
    assert batch.box_weights.tolist() == np.where(is_pseudo[batch.box_crops], 0.125, 2).tolist()


@pytest.mark.parametrize(("asked", "photo_id"), [({}, NO_ID), ({"mine_false_alarms": True}, 0)])
def test_unlabelled_photos_give_hard_negatives_only_if_asked(photos, asked, photo_id):
    ssod = {"teachers": ["unused"], "unlabelled_weight": 0.5, **asked}
    both = [replace(photos[0], is_pseudo_labelled=True), photos[1]]
    batch = CropSampler(both, model_recipe(batch=40, ssod=ssod), {}, [0])[0]
    assert set(zip(batch.photo_ids.tolist(), batch.crop_weights.tolist())) == {(photo_id, 0.5), (1, 1)}


@pytest.mark.parametrize(("capacity", "kept"), [(4, "acd"), (2, "cd"), (1, "d")])
def test_pruning_drops_the_weak_and_keeps_the_order(capacity, kept):
    ap50s = dict(zip(map(Path, "abcd"), (0.65, 0.5, 0.7, 0.8)))
    assert prune(ap50s, capacity) == list(map(Path, kept))


def test_a_blind_teacher_is_pruned_and_does_not_lower_the_scores(red_set, tmp_path):
    teachers = [
        blob_model(tmp_path / "scout.onnx", "scout"),
        blob_model(tmp_path / "good.onnx", "expert"),
        blob_model(tmp_path / "blind.onnx", "expert", colour="blue"),
    ]
    (photo,) = pseudo_label(teachers, red_set, SSOD, tmp_path)
    assert np.sort(photo.labels.xyxy, 0) == pytest.approx(RED + 30, abs=2.5)
    assert photo.box_weights == pytest.approx(certainty(np.array([0.9, 0.9])), abs=0.02)


def test_teachers_label_once_until_they_or_the_photos_change(red_set, tmp_path, monkeypatch):
    opened, detector = [], surveys.Detector
    monkeypatch.setattr(surveys, "Detector", lambda *a, **k: opened.append(a) or detector(*a, **k))
    teachers = [blob_model(tmp_path / "teacher.onnx")]
    first, again = (pseudo_label(teachers, red_set, SSOD, tmp_path)[0] for _ in range(2))
    assert len(opened) == 1 and len(first.labels.xyxy) == 2
    assert np.array_equal(first.labels.xyxy, again.labels.xyxy)
    pseudo_label(teachers, replace(red_set, fingerprint="other"), SSOD, tmp_path)
    assert len(opened) == 2
    blob_model(teachers[0], colour="blue")
    assert not len(pseudo_label(teachers, red_set, SSOD, tmp_path)[0].labels.xyxy)


@pytest.mark.skipif(not hasattr(os, "fork"), reason="only forked workers can hang")
def test_workers_are_no_forks_of_a_process_that_has_run_threads(drawn, tmp_path, monkeypatch):
    monkeypatch.setattr(os, "fork", lambda: pytest.fail("a fork inherits locks whose threads it lacks"))
    models = {"tiny": {"role": "teacher", "ssod": {"teachers": [str(blob_model(tmp_path / "blob.onnx"))]}}}
    assert (
        run_fit(drawn / "labels.json", tmp_path / "run", "--workers", 1, models=models, label_share=0.8) == 0
    )


def test_one_command_goes_from_teachers_to_a_scout_and_an_expert(drawn, tmp_path, capsys, caplog):
    extra = tmp_path / "card"
    extra.mkdir()
    Image.fromarray(picture_with(RED, (160, 160))).save(extra / "Ünlabelled <1>.jpg")
    (extra / "empty.jpg").touch()
    (extra / "cut.jpg").write_bytes((extra / "Ünlabelled <1>.jpg").read_bytes()[:-200])
    ssod = {"teachers": ["first"]}
    models = {
        "first": {},
        "large": {"role": "teacher", "ssod": ssod},
        "scout": {"role": "scout", "start_from": "first", "ssod": ssod},
        "expert": {"role": "expert", "distil": "large", "ssod": ssod},
    }
    out, options = tmp_path / "run", ("--unlabelled", extra, "--unlabelled", drawn / "images")
    assert run_fit(drawn / "labels.json", out, *options, models=models, label_share=0.9) == 0
    assert f'--engine "{out}"\n' in capsys.readouterr().out
    assert sorted(file.stem for file in out.glob("*.onnx")) == ["expert", "first", "scout"]
    assert "distil_loss" in (out / "expert/curves.csv").read_text()
    (boxes,) = out.glob("pseudo-labels-*.json")
    withheld, unlabelled = (Path(row["photo"]) for row in json.loads(boxes.read_text())["photos"])
    assert (withheld.parent, unlabelled.name) == (drawn / "images", "Ünlabelled <1>.jpg")
    assert "empty.jpg" in caplog.text and "cut.jpg" in caplog.text
