import json
import shutil

import pytest

from sar_detect import Detector, UsageError
from sar_detect.models.bundle import bundled_model
from sar_detect.models.folders import DESCRIPTION, describe_folder, model_files
from tests.models import blob_cascade, picture_with


def trained(folder, **models):
    """As the release without descriptions left it. Later models' files are smaller."""
    for number, (name, settings) in enumerate(models.items()):
        (folder / name).mkdir()
        noted = {
            "search_with": [],
            "role": None,
            "start_from": None,
            "distil": None,
            "ssod": None,
            "epochs": 1,
        }
        (folder / name / "settings.json").write_text(json.dumps({**noted, **settings}))
        if settings.get("role") != "teacher":
            (folder / f"{name}.onnx").write_bytes(bytes(100 - number))


def test_a_described_folder_searches_wherever_it_is_moved(tmp_path):
    (folder := tmp_path / "fit").mkdir()
    describe_folder(folder, blob_cascade(folder))
    moved = shutil.move(folder, tmp_path / "búsqueda 2")
    with Detector(moved, person_px=(20, 40)) as detector:
        assert [model.role for model in detector.models] == ["scout", "expert"]
        assert len(detector.detect(picture_with([(20, 30, 46, 60)], (128, 128)))) == 1


def test_bundled_models_are_named_and_not_copied(tmp_path):
    describe_folder(tmp_path, [bundled_model("judge")])
    assert json.loads((tmp_path / DESCRIPTION).read_text())["models"] == ["bundled:judge"]
    assert model_files([tmp_path, "other.onnx"])[0] == bundled_model("judge")


def test_without_a_description_the_settings_choose(tmp_path):
    chosen = {"search_with": ["scout", "expert"]}
    trained(tmp_path, first_scout=chosen, expert=chosen, scout=chosen)
    assert [file.stem for file in model_files([tmp_path])] == ["scout", "expert"]


def test_those_that_only_taught_are_left_out_and_the_smallest_expert_screens(tmp_path):
    trained(
        tmp_path,
        first={},
        teacher={"role": "teacher", "ssod": {"teachers": ["first"], "share": 0.5}},
        big={"role": "expert", "distil": "teacher"},
        small={"role": "expert", "start_from": "bundled:expert"},
    )
    assert [file.stem for file in model_files([tmp_path])] == ["small", "big"]


def test_the_models_alone_are_known_by_their_usual_names(tmp_path):
    for name in ("expert_large", "expert", "scout", "first_scout"):
        (tmp_path / f"{name}.onnx").touch()
    assert [file.stem for file in model_files([tmp_path])] == ["scout", "expert", "expert_large"]


def test_unfinished_training_is_no_scout_alone(tmp_path):
    trained(tmp_path, scout={}, expert={})
    (tmp_path / "expert.onnx").unlink()
    with pytest.raises(UsageError, match=r"lacks expert.onnx.*repeat `sar-train fit`"):
        Detector(tmp_path)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (None, "holds no trained cascade"),
        ('{"models": []}', "holds no trained cascade"),
        ('{"models": "scout.onnx"', "cannot be read"),
        ('{"models": ["a.onnx"], "format_version": 2}', "upgrade"),
    ],
)
def test_a_folder_that_is_no_cascade_never_means_the_bundled_models(tmp_path, text, message):
    if text:
        (tmp_path / DESCRIPTION).write_text(text)
    with pytest.raises(UsageError, match=message):
        Detector(tmp_path)
