import numpy as np
import pytest

from sar_detect import Detector
from sar_detect.detections import Detections
from sar_detect.runtime.recalling import Recall
from tests.models import blob_model, judge_model
from tests.runtime.test_judging import scene, windows_judged

SPOTS = np.array([(x, y, x + 30, y + 30) for x in range(50, 600, 120) for y in (60, 220)])


@pytest.fixture(scope="module")
def detector(tmp_path_factory):
    folder, roles = tmp_path_factory.mktemp("models"), (("scout", 0.9), ("expert", 0.5), ("expert", 0.9))
    models = [blob_model(folder / f"{at}.onnx", role, score=score) for at, (role, score) in enumerate(roles)]
    return Detector([*models, judge_model(folder / "judge.onnx")], "live")


def by_place(search):
    order = np.lexsort(search.detections.xyxy.round(-1).T)
    return np.column_stack([search.detections.scores, search.embeddings])[order]


def test_a_crowded_flight_gets_the_same_scores_for_a_part_of_the_work(detector):
    recall, judged, large_px = Recall(), [], []
    for frame in range(6):
        spots = SPOTS + np.array([0, 10, 0, 10]) * frame
        rgb = scene(spots[:7], spots[7:])
        search, afresh = detector.search(rgb, recall=recall), detector.search(rgb)
        np.testing.assert_allclose(by_place(search), by_place(afresh), atol=0.03)
        judged.append(windows_judged(search))
        large_px.append(search.model_pixels[2] / afresh.model_pixels[2])
    assert judged == [10, 2, 2, 2, 2, 2] and max(large_px[1:]) < 0.5


def test_a_person_in_the_place_of_a_rejected_stone_is_judged_at_once(detector):
    recall = Recall()
    detector.search(scene([], SPOTS), recall=recall)
    search = detector.search(scene(SPOTS, []), recall=recall)
    assert (search.detections.scores > 0.7).sum() == len(SPOTS)


def test_a_newcomer_does_not_get_the_answer_for_a_like_thing_nearby(detector):
    recall, spots = Recall(), SPOTS.copy()
    detector.search(scene([], spots), recall=recall)
    spots[[3, 6, 9]] += [0, 50, 0, 50]
    assert windows_judged(detector.search(scene([], spots), recall=recall)) == 3


def test_a_slow_search_looks_again_at_what_is_doubtful_before_it_has_gone_by(detector):
    recall = Recall()
    frames = (scene([], SPOTS + np.array([0, 40, 0, 40]) * frame) for frame in range(3))
    judged = [windows_judged(detector.search(rgb, recall=recall)) for rgb in frames]
    assert judged[0] == 10 and sum(judged[1:]) >= 10


def test_with_two_in_view_every_frame_is_judged_afresh(detector):
    recall = Recall()
    assert [windows_judged(detector.search(scene(SPOTS[:2], []), recall=recall)) for _ in range(3)] == [2] * 3


def test_a_chance_likeness_on_new_ground_gives_nobody_a_doubtful_answer(detector):
    recall = Recall()
    detector.search(scene([], SPOTS[:1]), recall=recall)
    search = detector.search(scene(SPOTS[4:], SPOTS[:1] + 40), recall=recall)
    assert windows_judged(search) == len(SPOTS[4:]) + 1


def test_in_a_crowd_the_judges_approval_lasts_longer_than_its_doubt(detector):
    for people, stones, fewest, most in (SPOTS, [], 0, 0), ([], SPOTS, 10, 10):
        recall, rgb = Recall(), scene(people, stones)
        judged = [windows_judged(detector.search(rgb, recall=recall)) for _ in range(11)]
        assert fewest <= sum(judged[6:]) <= most


@pytest.mark.parametrize(("step_px", "is_found"), [(10, False), (0, True)])
def test_in_a_crowd_someone_whom_the_edge_cuts_waits_only_while_they_are_coming_in(
    detector, step_px, is_found
):
    recall, down = Recall(), np.array([0, step_px, 0, step_px])
    detector.search(scene(SPOTS, []), recall=recall)
    cut = detector.search(scene([*SPOTS + down, (110, 0, 140, 22)], []), recall=recall)
    whole = detector.search(scene([*SPOTS + 2 * down, (110, 4, 140, 34)], []), recall=recall)
    assert [(each.detections.scores > 0.7).sum() - len(SPOTS) for each in (cut, whole)] == [is_found, 1]


def test_a_sieve_that_stops_nothing_rests_but_not_for_a_flood():
    class Sieve:
        passes_all, input_pixels = False, 0

        def sift(self, found):
            self.input_pixels = 0 if self.passes_all else len(found)
            return found

    recall, sifted = Recall(), []
    for count in [30] * 7 + [90, 5, 5, 5, 5, 5, 5]:
        recall.sift(sieve := Sieve(), Detections(np.zeros((count, 4)), np.ones(count)))
        sifted.append(sieve.input_pixels)
    assert sifted == [30, 0, 0, 0, 0, 30, 0, 90, 0, 0, 0, 0, 5, 5]
