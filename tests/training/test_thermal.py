import numpy as np
import pytest

from sar_detect import Detector
from sar_detect.training.recipe import read_recipe
from sar_detect.training.starting import declared_spec
from sar_detect.training.warm_people import draw_warm_person, posed
from tests.training.drawn import run_fit


def test_the_thermal_recipe_trains_a_model_that_declares_its_sensor(drawn, tmp_path):
    first = next(iter(read_recipe("thermal").models.values())).model_dump(mode="json", exclude_unset=True)
    models = {"tiny": {**first, "batch": 16, "epochs": 1, "steps_per_epoch": 4}}
    assert run_fit(drawn / "labels.json", tmp_path / "run", models=models, drawn_ground={"thermal": 1}) == 0
    assert declared_spec(tmp_path / "run/tiny.safetensors").sensor == "thermal"
    with Detector(tmp_path / "run/tiny.onnx") as detector:
        assert detector.first_sensor == "thermal"


@pytest.mark.parametrize("angle_deg", [0, 40, 90, 200])
def test_a_pasted_person_fills_their_box(angle_deg):
    rng = np.random.default_rng(angle_deg)
    for _ in range(5):
        cover = posed(rng, draw_warm_person(rng), 24, angle_deg)[..., 0]
        rows, columns = np.nonzero(cover > 0.1)
        assert 20 < np.sqrt(cover.size) < 32
        assert np.ptp(rows) > 0.4 * cover.shape[0] and np.ptp(columns) > 0.4 * cover.shape[1]
