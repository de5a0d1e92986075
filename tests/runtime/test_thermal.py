"""The detector on thermal pictures: which models search them, and the hot spots."""

import shutil

import cv2
import numpy as np
import pytest

from sar_detect import Detector, UsageError
from sar_detect.boxes import centres, iou
from sar_detect.engines.check import drawn_pictures
from sar_detect.models.bundle import bundled_model
from sar_detect.runtime import sensor_models
from sar_detect.runtime.heat import strengthened
from sar_detect.runtime.hot_spots import MOST_SPOTS, find_hot_spots
from sar_detect.synthetic.thermal_ground import draw_thermal_scene
from tests.models import blob_model, picture_with

PEOPLE_XY = np.array([(90, 80), (300, 200), (500, 420), (150, 400)])
SCENE = draw_thermal_scene(np.random.default_rng(3), (640, 512), PEOPLE_XY.tolist())
GROUND = np.random.default_rng(0).normal(90, 2, (512, 640)).astype(np.uint8)
NO_BOXES = np.empty((0, 4))


@pytest.fixture(scope="module")
def detector():
    with Detector() as opened:
        yield opened


def finds_everyone(found):
    return (np.linalg.norm(centres(found.xyxy[:4])[:, None] - PEOPLE_XY, axis=2).min(0) < 4).all()


@pytest.mark.parametrize(
    "paint",
    [np.copy, cv2.bitwise_not, lambda rgb: cv2.applyColorMap(rgb, cv2.COLORMAP_JET)[..., ::-1]],
    ids=["white hot", "black hot", "rainbow"],
)
def test_people_are_found_in_each_palette_with_no_flag(detector, paint):
    search = detector.search(paint(SCENE))
    assert finds_everyone(search.detections.with_min_score(0.5))
    assert (search.sensor, search.finders[:4], search.fault) == ("thermal", ("thermal",) * 4, None)


def test_stills_get_two_views_and_live_video_one(detector):
    with Detector(preset="live") as live, Detector(tta=False) as plain:
        pixels = [each.search(SCENE).model_pixels[0] for each in (live, plain, detector)]
    assert pixels[0] == pixels[1] == 640 * 512 == pixels[2] / 2


def test_a_faint_picture_is_strengthened_without_clipping_a_warm_body():
    rgb = np.full((64, 64, 3), 100, np.uint8)
    rgb[20:36, 20:36] = 130
    shown = strengthened(rgb)[..., 0].astype(int)
    assert shown[28, 28] - shown[5, 5] == 90 and shown[28, 28] < shown[20, 28] < 255


def test_a_16_bit_tiff_is_searched_by_its_path(detector, tmp_path):
    cv2.imwrite(str(tmp_path / "a.tif"), SCENE[..., 0].astype(np.uint16) + 7300)
    assert finds_everyone(detector.detect(tmp_path / "a.tif"))


def test_a_grey_photo_keeps_all_that_the_colour_models_find(detector):
    grey = np.dstack([cv2.cvtColor(drawn_pictures()[0], cv2.COLOR_RGB2GRAY)[:256]] * 3)
    search, as_colour = detector.search(grey), detector.search(grey, sensor="colour")
    found, expected = (s.detections.with_min_score(detector.min_score) for s in (search, as_colour))
    assert search.sensor == "both" and len(search.finders) == len(search.detections) == len(search.embeddings)
    assert len(expected) > 3 and (iou(found.xyxy, expected.xyxy).max(0) > 0.45).all()


def test_a_grey_picture_counts_as_searched_only_if_it_may_be_thermal(detector):
    assert detector.search(cv2.resize(SCENE[:100], None, fx=2, fy=2)).fault is None
    for copies in (2, 4):  # too sharp, and too large
        assert "no natural colour" in detector.search(np.tile(GROUND[:180, :, None], (1, copies, 3))).fault


def test_only_the_models_that_are_needed_open(monkeypatch):
    opened, model = [], sensor_models.Model
    monkeypatch.setattr(
        sensor_models, "Model", lambda backend, label, *_: opened.append(label) or model(backend)
    )
    with Detector(sensor="thermal") as thermal:
        assert thermal.search(drawn_pictures()[0][:128, :128]).sensor == "thermal"
    with Detector(bundled_model("scout")) as colour:
        assert opened == [str(bundled_model(name)) for name in ("thermal", "scout")]
        assert finds_everyone(colour.detect(SCENE)) and len(opened) == 3


def test_each_given_model_searches_its_own_sensor_s_pictures(tmp_path):
    thermal = shutil.copy(bundled_model("thermal"), tmp_path / "mine.onnx")
    with Detector([blob_model(tmp_path / "blob.onnx"), thermal], weights=[1, 2]) as both:
        assert finds_everyone(both.detect(SCENE))
        assert len(both.settings["models"]) == len(both.settings["thermal_models"]) == 1


def test_a_model_of_one_s_own_searches_thermal_pictures_as_they_are_stored(tmp_path):
    with Detector(blob_model(tmp_path / "blob.onnx"), sensor="thermal") as own:
        search = own.search(picture_with([(100, 100, 120, 130)]))
    assert search.finders[0] == "thermal" and search.detections.scores[0] == pytest.approx(0.9, abs=0.01)


def test_an_unknown_sensor_is_refused():
    with pytest.raises(UsageError, match="colour or thermal"):
        Detector(sensor="radar")


@pytest.mark.parametrize("paint", [np.copy, cv2.bitwise_not], ids=["white hot", "black hot"])
def test_a_few_warm_pixels_are_reported_under_the_people(detector, paint):
    rgb = SCENE.copy()
    rgb[300:302, 420:422] += 90
    search = detector.search(paint(rgb))
    found = search.detections.with_min_score(detector.min_score)
    assert finds_everyone(found) and (np.abs(centres(found.xyxy) - (421, 301)).max(1) < 3).sum() == 1


def test_edges_lines_dead_pixels_and_known_people_are_no_hot_spots():
    grey = GROUND.copy()
    grey[:100, :200], grey[200:203], grey[300, 300], grey[400:404, 400:404], grey[450:453, 50:53] = [200] * 5
    grey[350:354, 100:104] = 0
    spots = find_hot_spots(grey, True, np.array([[398, 398, 408, 408]]))
    assert centres(spots.xyxy) == pytest.approx(np.array([[51.5, 451.5]]), abs=1.5)


@pytest.mark.parametrize(("stones", "expected"), [(2, 2), (6, MOST_SPOTS), (14, 0)])
def test_warm_stones_do_not_flood(stones, expected):
    grey = GROUND.copy()
    for x in range(40, 40 * stones + 1, 40):
        grey[100:104, x : x + 4] = 160
    assert len(find_hot_spots(grey, False, NO_BOXES)) == expected
