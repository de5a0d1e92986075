"""The bundled models on real photos. Each limit leaves a little room for another CPU's rounding."""

import pytest

from benchmarks.thermal import PALETTES
from sar_detect import Detector
from sar_detect.detector import Picture
from sar_detect.evaluation.labels import read_labels
from sar_detect.evaluation.metrics import evaluate
from sar_detect.evaluation.scoring import load_picture, score_detector
from sar_detect.sources.photos import read_photo


@pytest.fixture(scope="module")
def detector():
    with Detector() as opened:
        yield opened


@pytest.mark.parametrize(
    ("name", "least_found", "most_false_alarms", "least_ap50"),
    [
        ("val_wild", 35, 12, 0.85),
        ("val_flight", 8, 5, 0.55),
        ("val_campus", 327, 320, 0.725),
        ("val_city", 935, 820, 0.72),
    ],
)
def test_people_found_and_false_alarms(shared, detector, name, least_found, most_false_alarms, least_ap50):
    scores = score_detector(detector, read_labels(shared / "aerial" / f"{name}.json"))
    reported = scores.at_min_score(detector.min_score)
    assert reported.recall.count >= least_found
    assert reported.false_alarms <= most_false_alarms
    assert scores.ap50 >= least_ap50


@pytest.mark.parametrize(("folder", "most_finds"), [("flood", 1), ("scree", 7)])
def test_ground_that_fools_the_detectors_gives_few_finds(shared, detector, folder, most_finds):
    ((_, search),) = detector.search_many((shared / "cases" / folder).glob("*.jpg"), load_picture)
    assert len(search.detections) > 5 * most_finds
    assert len(search.detections.with_min_score(detector.min_score)) <= most_finds


def test_the_person_on_the_scree_comes_first(shared, detector):
    ((_, search),) = detector.search_many((shared / "cases/scree").glob("*.jpg"), load_picture)
    assert search.detections.xyxy[0] == pytest.approx([3342, 282, 3423, 342], abs=15)


@pytest.mark.parametrize("palette", ["white-hot", "black-hot", "ironbow"])
def test_people_found_in_thermal_video_with_no_flag(shared, detector, palette):
    photos = read_labels(shared / "thermal" / "val_thermal.json")[::3]
    searches = detector.search_many(photos, lambda photo: Picture(PALETTES[palette](read_photo(photo.path))))
    scores = evaluate(photos, [search.detections for _, search in searches])
    assert scores.found_at(1).value >= 0.66
    assert scores.at_min_score(detector.min_score).false_alarms_per_photo <= 6.5
