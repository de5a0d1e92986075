import shutil
import sys
from dataclasses import replace

import cv2
import numpy as np
import pytest
import torch
from PIL import Image

from sar_detect.cli.main import sar_train
from sar_detect.errors import UsageError
from sar_detect.training.mask_library import MaskLibrary, show_library
from sar_detect.training.masks import LARGEST_PATCH_PX, cut_patch, mask_name, read_masks, with_mask
from sar_detect.training.recipe import Paste
from sar_detect.training.sampler import CropSampler
from tests.training.drawn import PASTE, model_recipe, run_fit


@pytest.fixture(scope="module")
def true_masks(drawn):
    return read_masks(drawn / "masks")


def choose(photos, first_masks, scores, **paste):
    """The library when people have these scores, by their number, and all others were found."""
    sampler = CropSampler(photos, model_recipe(), {}, [0])
    person_scores = np.array([scores.get(person, 0.9) for person in range(len(sampler.xyxy))])
    return MaskLibrary(first_masks, torch.device("cpu")).choose(sampler, person_scores, Paste(**paste))


def missed(library):
    return [name[: -len("-missed")] for name in library if name.endswith("-missed")]


def name_of(photos, person):
    labels = photos[person // 4].labels
    return mask_name(labels.path, labels.xyxy[person % 4])


def test_the_library_is_bounded_and_takes_the_worst_missed_first(photos, true_masks):
    library = choose(photos, true_masks, {3: 0.4, 9: 0.1, 20: 0.3, 21: 0.2, 30: np.nan}, capacity=20)
    assert len(library) == 20
    assert missed(library) == [name_of(photos, person) for person in (9, 21, 20)]


def test_pseudo_labels_are_not_cut_out(photos, true_masks):
    photos = [replace(photos[0], is_pseudo_labelled=True), *photos[1:]]
    assert missed(choose(photos, true_masks, {0: 0.1, 5: 0.1})) == [name_of(photos, 5)]


def test_plain_copy_paste_needs_no_first_masks(photos):
    (rgba,) = choose(photos, {}, {2: 0.1}, method="rectangles").values()
    _, _, width, height = cv2.boundingRect(rgba[..., 3].copy())
    x1, y1, x2, y2 = photos[0].labels.xyxy[2]
    assert (width, height) == pytest.approx((x2 - x1, y2 - y1), abs=2)


def test_the_segmenter_learns_from_first_masks_to_mask_other_people(photos, drawn, true_masks, monkeypatch):
    monkeypatch.setattr("sar_detect.training.mask_library.SEGMENTER_BATCH", 8)
    first_masks = read_masks(drawn / "masks", ["photo0", "photo1"])
    library = choose(photos, first_masks, dict.fromkeys(range(8), 0.1), segmenter_steps=200)
    overlaps = []
    for name in missed(library):
        ours, true = (rgba[..., 3] > 127 for rgba in (library[f"{name}-missed"], true_masks[name]))
        overlaps.append((ours & true).sum() / (ours | true).sum())
    assert len(overlaps) >= 4 and np.mean(overlaps) > 0.55  # the whole box scores about 0.4


@pytest.mark.parametrize("wrong", [np.s_[:0], np.s_[:], np.s_[10:50, 20:40], np.s_[28:32, 28:32]])
def test_a_mask_that_cannot_be_the_person_is_refused(wrong):
    patch, xyxy = np.random.default_rng(0).integers(0, 256, (60, 60, 3), np.uint8), np.array([20, 10, 40, 50])
    probability = np.zeros((60, 60), np.float32)
    assert with_mask(patch, xyxy, cv2.ellipse(probability.copy(), ((30, 30), (18, 38), 0), 1, -1)) is not None
    probability[wrong] = 1
    assert with_mask(patch, xyxy, probability) is None


def test_a_person_who_is_a_mere_blot_gives_no_mask():
    probability = cv2.ellipse(np.zeros((60, 60), np.float32), ((30, 30), (18, 38), 0), 1, -1)
    assert with_mask(np.full((60, 60, 3), 20, np.uint8), np.array([20, 10, 40, 50]), probability) is None


def test_a_patch_at_the_photos_corner_keeps_its_person_in_the_box():
    rgb = np.zeros((500, 500, 3), np.uint8)
    rgb[2:202, 400:498] = 255
    patch, (x1, y1, x2, y2) = cut_patch(rgb, np.array([400, 2, 498, 202]))
    assert patch.shape == (LARGEST_PATCH_PX, LARGEST_PATCH_PX, 3)
    assert cv2.boundingRect(patch[..., 0] // 128) == pytest.approx((x1, y1, x2 - x1, y2 - y1), abs=1)


def test_a_users_large_tight_cut_out_becomes_a_patch(tmp_path):
    rgba = np.full((600, 300, 4), 255, np.uint8)
    rgba[:100, :100, 3] = 0
    Image.fromarray(rgba).save(tmp_path / "hiker.PNG")
    (tmp_path / "._hiker.png").write_bytes(b"macOS leaves these")
    (patch,) = read_masks(tmp_path).values()
    assert patch.shape == (128, 128, 4)
    assert cv2.boundingRect(patch[..., 3] // 128) == pytest.approx((43, 21, 43, 85), abs=1)


def test_unusable_masks_are_named(tmp_path):
    with pytest.raises(UsageError, match="not a folder of PNG masks"):
        read_masks(tmp_path)
    Image.new("RGB", (30, 30)).save(tmp_path / "a.png")
    with pytest.raises(UsageError, match=r"a\.png holds no mask"):
        read_masks(tmp_path)
    (tmp_path / "a.png").write_bytes(b"\x89PNG")
    with pytest.raises(UsageError, match=r"a\.png cannot be read"):
        read_masks(tmp_path)


def test_a_shown_library_holds_nothing_older_and_can_be_given_back_as_masks(photos, true_masks, tmp_path):
    show_library(true_masks, tmp_path)
    library = choose(photos, true_masks, {0: 0.1}, capacity=10)
    show_library(library, tmp_path)
    assert read_masks(tmp_path).keys() == library.keys()
    assert missed(library) and not any("photo0@" in name for name in read_masks(tmp_path, ["photo0"]))


def test_nobody_from_a_held_out_or_withheld_photo_is_pasted(drawn, tmp_path, monkeypatch):
    masks = shutil.copytree(drawn / "masks", tmp_path / "masks")
    shutil.copy(next(masks.glob("photo1@*")), masks / "photo1.png")
    offered, trained_on, cut_batch = set(), set(), CropSampler.__getitem__

    def spy(sampler, step):
        if sampler.recipe.paste:
            offered.update(rgba.tobytes() for rgba in sampler.mined.masks)
            trained_on.update(photo.labels.path.stem for photo in sampler.photos)
        return cut_batch(sampler, step)

    monkeypatch.setattr(CropSampler, "__getitem__", spy)
    recipe = {"hold_out": ["site1"], "label_share": 0.5}
    models = {"tiny": {"paste": {**PASTE, "capacity": 99}, "epochs": 2, "role": "teacher"}}
    assert run_fit(drawn / "labels.json", tmp_path / "run", "--masks", masks, models=models, **recipe) == 0
    assert len(trained_on) == 4 and not trained_on & {"photo1", "photo5", "photo9"}
    allowed = {name: rgba for name, rgba in read_masks(masks).items() if name.split("@")[0] in trained_on}
    assert offered == {rgba.tobytes() for rgba in allowed.values()}
    assert missed([file.stem for file in (tmp_path / "run/tiny/masks").iterdir()])


def test_without_masks_the_run_says_what_it_pastes_or_refuses(drawn, tmp_path, caplog, capsys):
    models = {"tiny": {"paste": PASTE, "role": "teacher"}}
    assert run_fit(drawn / "labels.json", tmp_path / "a", models=models) == 0
    assert "only drawn people are pasted" in caplog.text
    assert run_fit(drawn / "labels.json", tmp_path / "b", "--set", "paste.drawn_share=0", models=models) == 2
    assert "nobody to paste: give --masks" in capsys.readouterr().err


def test_the_masks_command_names_the_extra_that_it_needs(drawn, tmp_path, monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "transformers", None)
    assert sar_train(["masks", str(drawn / "labels.json"), "--out", str(tmp_path)]) == 1
    assert "[masks]" in capsys.readouterr().err
