import numpy as np
import pytest

from sar_detect import Detector, UsageError
from sar_detect.runtime.presets import PRESETS
from sar_detect.runtime.scoring import cut_windows
from tests.models import COLOURS, JUDGE_PX, blob_cascade, blob_model, judge_model, picture_with
from tests.runtime.checks import assert_boxes

PERSON, STONE = (100, 100, 130, 130), (300, 300, 330, 330)
CROWD = [(x, y, x + 24, y + 24) for x in range(40, 600, 70) for y in range(40, 440, 70)]


def scene(people, stones):
    picture = picture_with(people)
    for x1, y1, x2, y2 in stones:
        picture[y1 - 20 : y2 + 20, x1 - 20 : x2 + 20] = 0
        picture[y1:y2, x1:x2] = COLOURS["red"]
    return picture


def windows_judged(search):
    return search.model_pixels[-1] // JUDGE_PX**2


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")
    return [*blob_cascade(folder), judge_model(folder / "judge.onnx")]


@pytest.mark.parametrize("options", [{}, {"dense": True}, {"preset": "accurate"}, {"weights": [0, 1]}])
def test_only_the_judges_doubt_counts_and_what_it_rejects_is_kept_as_weak(models, options):
    search = Detector(models, **options).search(scene([PERSON], [STONE]))
    assert_boxes(search.detections[:1], [PERSON])
    assert_boxes(search.detections[1:], [STONE])
    odds = 9 * np.exp([0, -6 * 30 / 32])
    assert search.detections.scores == pytest.approx(odds / (1 + odds), abs=0.01)
    assert windows_judged(search) == 2


def test_each_box_has_its_own_embedding(models):
    embeddings = Detector(models).search(scene([PERSON], [STONE])).embeddings
    ground = picture_with([], (4, 4))[0, 0]
    np.testing.assert_allclose(embeddings, [ground / np.linalg.norm(ground), [0, 0, 1]], atol=0.02)
    assert Detector(models).search(picture_with([])).embeddings.shape == (0, 3)
    assert Detector(models[:2]).search(picture_with([PERSON])).embeddings is None


@pytest.mark.parametrize(
    ("score", "opinion", "is_in_doubt"), [(0.98, 2, False), (0.98, -4, True), (0.5, 6, True)]
)
def test_the_large_expert_is_asked_only_where_doubt_is_left(models, tmp_path, score, opinion, is_in_doubt):
    large = blob_model(tmp_path / "large.onnx", "expert")
    judge = judge_model(tmp_path / "judge.onnx", opinion, opinion)
    search = Detector(
        [models[0], blob_model(tmp_path / "first.onnx", "expert", score=score), large, judge], "fast"
    ).search(picture_with([PERSON]))
    assert_boxes(search.detections, [PERSON])
    assert bool(search.model_pixels[2]) == is_in_doubt


@pytest.mark.parametrize(("stones", "is_reported"), [(2, True), (4, False)])
def test_a_box_that_looks_like_several_rejected_ones_sinks_with_them(models, stones, is_reported):
    picture = scene([PERSON], [STONE, *CROWD[-stones:]])
    picture[280:295, 280:295] = (0, 0, 255)  # the judge likes this one, and embeds it as it does the others
    search = Detector(models).search(picture)
    assert_boxes(search.detections.with_min_score(0.25), [PERSON, STONE] if is_reported else [PERSON])


def test_doubt_counts_for_less_where_the_judge_sees_less(models):
    scores = (
        Detector(models).search(scene([], [(100, 100, 112, 112), (300, 300, 340, 340)])).detections.scores
    )
    assert np.log(scores / (1 - scores) / 9) == pytest.approx([-6 * 12 / 32, -6], abs=0.3)


def test_a_crowd_is_only_sampled(models):
    search = Detector(models).search(scene(CROWD, []))
    assert_boxes(search.detections.with_min_score(0.8), CROWD)
    assert windows_judged(search) == search.embeddings.any(1).sum() == PRESETS["balanced"].judged_sample


@pytest.mark.parametrize("person", [0, 17, len(CROWD) - 1])
def test_a_flood_is_no_crowd_and_its_one_person_comes_first(models, person):
    search = Detector(models).search(scene([CROWD[person]], CROWD[:person] + CROWD[person + 1 :]))
    assert_boxes(search.detections.with_min_score(0.25), [CROWD[person]])
    assert windows_judged(search) == len(CROWD)


def test_it_judges_any_model_and_in_batches_of_a_fixed_size(tmp_path):
    engines = [blob_model(tmp_path / "plain.onnx"), judge_model(tmp_path / "judge.onnx", batch=4)]
    assert_boxes(Detector(engines).detect(scene(CROWD[:3], CROWD[3:9])), CROWD[:3])
    with pytest.raises(UsageError, match="one judge"):
        Detector([*engines, engines[1]])


def test_a_judge_alone_scores_the_bundled_models_boxes(models):
    assert [model.role for model in Detector(models[2]).models] == [
        "judge",
        "scout",
        "expert",
        "expert",
        "sieve",
    ]


@pytest.mark.parametrize("box", [(0, 0, 20, 20), (620, 460, 640, 480), (200, 0, 600, 400), (7, 9, 17, 19)])
def test_a_box_is_in_the_middle_of_its_window_wherever_it_lies(box):
    (window,) = cut_windows(picture_with([box]), np.array([box], np.float32), JUDGE_PX, 2)
    rows, columns = np.nonzero(window[..., 0] > 170)
    assert [rows.min(), columns.min(), rows.max(), columns.max()] == pytest.approx([12, 12, 35, 35], abs=1)


def test_in_a_flood_the_large_expert_sees_only_what_the_judge_leaves(models, tmp_path):
    engines = [*models[:2], blob_model(tmp_path / "large.onnx", "expert"), models[2]]
    search = Detector(engines).search(scene(CROWD[:1], CROWD[1:]))
    assert_boxes(search.detections.with_min_score(0.25), CROWD[:1])
    assert len(search.detections) == len(CROWD)
    assert search.model_pixels[2] == Detector(engines).search(scene(CROWD[:1], [])).model_pixels[2]
