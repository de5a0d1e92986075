import pytest

from sar_detect import Detector, UsageError
from tests.models import blob_cascade, blob_model, judge_model
from tests.runtime.checks import assert_boxes
from tests.runtime.test_judging import CROWD, PERSON, STONE, scene


@pytest.fixture(scope="module")
def detectors(tmp_path_factory):
    return blob_cascade(tmp_path_factory.mktemp("models"))


def sieve(folder, for_it=2, against=-12):
    return judge_model(folder / "sieve.onnx", for_it, against, role="sieve")


def test_plain_ground_costs_the_expert_nothing(detectors, tmp_path):
    search = Detector([*detectors, sieve(tmp_path)]).search(scene([PERSON], [STONE]))
    alone = Detector(detectors).search(scene([PERSON], []))
    assert_boxes(search.detections, [PERSON])
    assert search.detections.scores == pytest.approx(alone.detections.scores)
    assert search.model_pixels[1] == alone.model_pixels[1]


def test_mere_doubt_stops_nobody_whom_the_scout_likes(detectors, tmp_path):
    found = Detector([*detectors, sieve(tmp_path, against=-7)]).detect(scene([PERSON], [STONE]))
    assert_boxes(found, [PERSON, STONE])


def test_a_crowd_is_not_sifted(detectors, tmp_path):
    found = Detector([*detectors, sieve(tmp_path, for_it=5)]).detect(scene(CROWD[:14], CROWD[-1:]))
    assert_boxes(found, [*CROWD[:14], CROWD[-1]])


def test_in_a_flood_what_only_the_expert_doubts_is_sifted_too(tmp_path):
    scout, expert = (
        blob_model(tmp_path / "a.onnx", "scout"),
        blob_model(tmp_path / "b.onnx", "expert", score=0.4),
    )
    search = Detector([scout, expert, sieve(tmp_path, against=-7)]).search(scene(CROWD[:1], CROWD[1:]))
    assert_boxes(search.detections, CROWD[:1])


def test_a_dense_search_is_not_sifted(detectors, tmp_path):
    found = Detector([*detectors, sieve(tmp_path)], dense=True).detect(scene([PERSON], [STONE]))
    assert_boxes(found, [PERSON, STONE])


def test_two_sieves_are_refused(detectors, tmp_path):
    with pytest.raises(UsageError, match="one sieve"):
        Detector([*detectors, sieve(tmp_path), sieve(tmp_path)])
