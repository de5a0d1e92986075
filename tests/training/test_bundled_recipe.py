import pytest
import torch
import yaml

from sar_detect import Detector
from sar_detect.cli.main import sar_train
from sar_detect.models.bundle import bundled_model
from sar_detect.runtime.presets import PRESETS
from sar_detect.training.fit import final_architecture
from sar_detect.training.recipe import RECIPES, read_recipe
from sar_detect.training.starting import declared_spec
from tests.training.drawn import draw_set

MODELS = PRESETS["balanced"].models


@pytest.mark.parametrize("name", MODELS)
def test_it_describes_the_model_that_is_shipped(name):
    recipe, shipped = read_recipe("bundled"), declared_spec(bundled_model(name))
    assert tuple(recipe.products) == MODELS
    assert final_architecture(recipe, name) == shipped.architecture
    assert (recipe.models[name].role, recipe.models[name].person_px) == (shipped.role, shipped.person_px)


def test_every_step_of_it_runs_in_miniature(tmp_path, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    recipe = yaml.safe_load((RECIPES / "bundled.yaml").read_text())
    recipe["drawn_ground"] = {"snow": 1}
    recipe["models"]["teacher"]["architecture"] = {"backbone": "convnext_atto", "width": 16, "zoom": 2}
    for name in ("first_judge", "judge"):
        recipe["models"][name]["architecture"] = {"transformer": "test_vit", "blocks": 1, "side_px": 64}
    for model in recipe["models"].values():
        model.update(pretrained=False, epochs=1, steps_per_epoch=2, batch=8)
    (tmp_path / "recipe.yaml").write_text(yaml.safe_dump(recipe, sort_keys=False))
    labelled, unlabelled, out = draw_set(tmp_path / "a", 3), draw_set(tmp_path / "b", 1, 1), tmp_path / "out"
    options = ["--unlabelled", unlabelled / "images", "--recipe", tmp_path / "recipe.yaml", "--out", out]
    assert sar_train(list(map(str, ["fit", labelled / "labels.json", *options]))) == 0
    with Detector([out / f"{name}.onnx" for name in MODELS]) as detector:
        assert [model.role for model in detector.models] == ["scout", "expert", "expert", "judge", "sieve"]
        assert detector.models[2].backend.metadata != detector.models[1].backend.metadata
    assert (out / "drawn/snow_0.jpg").exists() and len(list(out.glob("pseudo-labels-*.json"))) == 2
