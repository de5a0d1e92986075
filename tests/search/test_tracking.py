import numpy as np
import pytest

from sar_detect.detections import Detections
from sar_detect.search.looks import ALIKE, LOOK_SIZE, measure_looks
from sar_detect.search.tracking import Tracker

HD = (1920, 1080)
COLOURS = (170, 60, 50), (50, 70, 150)


def shift(x, y):
    return np.array([[1, 0, x], [0, 1, y], [0, 0, 1.0]])


def boxes(*people):
    """From x, y and score."""
    rows = np.reshape(people, (-1, 3))
    return Detections(np.hstack([rows[:, :2] - 15, rows[:, :2] + 15]), rows[:, 2])


def fly(frames, step_xy=(0, 0), is_measured=True, tracker=None, fps=15):
    """Each frame lists people by their place on the ground. Gives the tracks of each frame's boxes."""
    tracker = tracker or Tracker(0.3)
    motion = shift(*step_xy) if is_measured else None
    return [
        tracker.update(
            boxes(*[(x + n * step_xy[0], y + n * step_xy[1], s) for x, y, s in people]), motion, HD, n / fps
        )
        for n, people in enumerate(frames)
    ]


def test_neighbours_keep_their_tracks_though_the_camera_jumps_further_than_they_stand_apart():
    frames = fly([[(500, 20, 0.9), (500, 55, 0.5)]] * 8, step_xy=(40, 120))
    assert {tuple(track.number for track in frame) for frame in frames} == {(1, 2)}


def test_a_runner_keeps_one_track():
    frames = fly([[(500 + 9 * n, 100, 0.8)] if n % 4 < 2 else [] for n in range(40)], step_xy=(0, 15))
    assert {track.number for frame in frames for track in frame} == {1}


def test_a_person_hidden_for_seconds_is_the_same_person_and_clutter_does_not_lead_the_track_off():
    clutter = [[(500 + 20 * n, 100, 0.05)] for n in range(2, 50)]
    frames = fly([[(500, 100, 0.8)]] * 5 + clutter + [[(500, 100, 0.8)]], step_xy=(0, 10))
    assert frames[-1] == frames[0]


@pytest.mark.parametrize(("x", "numbers"), [(505, {1}), (580, {1, 2})])
def test_whoever_turns_up_some_way_from_a_lost_track_gets_their_own(x, numbers):
    frames = fly([[(500, 500, 0.9)]] * 15 + [[]] * 30 + [[(x, 500, 0.9)]] * 15, fps=10)
    assert {track.number for frame in frames for track in frame} == numbers


def test_over_featureless_ground_a_person_still_gives_one_track():
    frames = fly([[(500, 100, 0.8)]] * 20, step_xy=(0, 40), is_measured=False)
    assert {frame[0].number for frame in frames} == {1}


@pytest.mark.parametrize(
    ("scores", "is_person"),
    [
        ([0.9], False),
        ([0.5, 0, 0, 0, 0.4], False),
        ([0.1] * 30, False),
        ([0.4] * 4, False),
        ([0.9] * 3, True),
        ([0.7, 0] * 8, True),
        ([0.25, 0.4] * 8, True),
        ([0.05] * 30 + [0.6] * 5, True),
    ],
)
def test_evidence_is_gathered_across_frames(scores, is_person):
    frames = fly([[(500, 500, score)] if score else [] for score in [*scores, 0, 0, 0, 0]])
    assert (frames[0][0].evidence >= 0.3) == is_person


@pytest.mark.parametrize("fps", [4, 10, 30, 60])
def test_evidence_depends_on_how_long_something_is_seen_and_not_on_the_frame_rate(fps):
    tracker = Tracker(0.3)
    for n in range(3 * fps):
        steady, brief = tracker.update(
            boxes((100, 100, 0.8), (500, 500, 0.8 if fps <= n < 1.5 * fps else 0.05)),
            shift(0, 0),
            HD,
            n / fps,
        )
    assert steady.evidence == pytest.approx(0.8) and 0.4 < brief.evidence < 0.62
    assert len(steady.recent) <= fps + 1


def test_a_slow_search_trusts_two_sightings_but_a_gap_adds_nothing():
    (track,), *_ = fly([[], [(500, 500, 0.9)], [(500, 500, 0.9)], [], []], fps=1)[1:]
    assert track.evidence == pytest.approx(0.9)
    tracker = Tracker(0.3)
    tracker.update(boxes((500, 500, 0.9)), None, HD, 30)
    (track,) = tracker.update(boxes((500, 500, 0.9)), shift(0, 0), HD, 30.05)
    assert track.evidence < 0.5


def test_a_single_frame_decides_when_there_will_be_no_other():
    tracker = Tracker(0.3)
    _, (leaving, staying), _ = fly(
        [[], [(500, 500, 0.7), (500, -300, 0.4)], []], fps=1, step_xy=(0, 400), tracker=tracker
    )
    assert leaving.evidence >= 0.3 > staying.evidence
    (last,) = tracker.update(boxes((100, 100, 0.4)), shift(0, 0), HD, 2.05)
    tracker.conclude()
    assert last.evidence >= 0.3 > staying.evidence


def test_after_a_break_the_same_pixels_are_not_the_same_person():
    tracker = Tracker(0.3)
    before = fly([[(500, 500, 0.9)]] * 5, tracker=tracker)[-1]
    assert tracker.update(boxes((500, 500, 0.9)), None, HD, 5) != before


def test_tracks_do_not_pile_up():
    tracker = Tracker(0.3)
    for n in range(600):
        tracker.update(boxes((100, 10, 0.9), (1000, 10, 0.05)), shift(0, 200), HD, n / 15)
    assert len(tracker.tracks) < 40


def look_of(rgb):
    return measure_looks(np.full((9, 9, 3), rgb, np.uint8), np.array([[0, 0, 9, 9]]))[0]


RED, BLUE = map(look_of, COLOURS)


def follow(frames, fps=10, seed=0):
    """Each frame gives x, y, score and look by name. The camera wanders. Gives each name's tracks."""
    rng, tracker, numbers, camera_xy = np.random.default_rng(seed), Tracker(0.3), {}, np.zeros(2)
    for n, people in enumerate(frames):
        camera_xy = camera_xy + (step_xy := rng.normal(0, 8, 2))
        found = boxes(
            *[(*(camera_xy + np.array(p[:2]) + rng.normal(0, 1, 2)), p[2]) for p in people.values()]
        )
        looks = np.reshape([p[3] + rng.normal(0, 0.7, LOOK_SIZE) for p in people.values()], (-1, LOOK_SIZE))
        for name, track in zip(people, tracker.update(found, shift(*step_xy), HD, n / fps, looks=looks)):
            numbers.setdefault(name, set()).add(track.number)
    return numbers


@pytest.mark.parametrize("fps", [4, 10, 30])
@pytest.mark.parametrize(
    ("aside_px", "look", "hidden_s", "is_same"),
    [
        (0, RED, 2.5, True),
        (0, BLUE, 2.5, False),
        (0, BLUE, 0, False),
        (150, RED, 2.5, False),
        (0, RED, 6, False),
        (0, RED * np.nan, 2.5, False),
    ],
)
def test_only_the_same_look_on_the_same_course_continues_a_hidden_walker(
    fps, aside_px, look, hidden_s, is_same
):
    def people(time_s):
        if time_s < 2:
            return {"first": (300 + 50 * time_s, 500, 0.9, RED)}
        return {"second": (300 + 50 * time_s, 500 + aside_px, 0.9, look)} if time_s >= 2 + hidden_s else {}

    numbers = follow([people(n / fps) for n in range(10 * fps)], fps)
    assert numbers == {"first": {1}, "second": {1 if is_same else 2}}


def test_someone_else_on_the_spot_where_a_person_stood_gets_their_own_track():
    numbers = follow([{"a": (500, 500, 0.9, RED)}] * 20 + [{}] * 50 + [{"b": (500, 500, 0.9, BLUE)}] * 5)
    assert numbers == {"a": {1}, "b": {2}}


def test_a_hidden_walker_does_not_take_a_companion_in_the_same_uniform():
    def people(n):
        first = {"first": (300 + 5 * n, 500, 0.9, RED)} if n < 20 else {}
        return {**first, **({"second": (300 + 5 * n, 545 - n, 0.9, RED)} if n >= 17 else {})}

    assert follow([people(n) for n in range(60)]) == {"first": {1}, "second": {2}}


@pytest.mark.parametrize("seed", range(10))
def test_walkers_who_cross_and_cast_shadows_keep_their_tracks(seed):
    rng = np.random.default_rng(seed)
    paces_xy, frames = rng.uniform(-8, 8, (2, 2)), []
    for n in range(-30, 30):
        (red_xy, blue_xy), people = (900, 500) + n * paces_xy, {}
        for name, xy, look in ("red", red_xy, RED), ("blue", blue_xy, BLUE):
            people.update({name: (*xy, 0.9, look)} if rng.random() < 0.8 or n < -25 else {})
            people.update(
                {f"by {name}": (*xy + 12, rng.uniform(0, 0.4), look / 2)} if rng.random() < 0.5 else {}
            )
        frames.append(people)
    numbers = follow(frames, seed=seed)
    assert len(numbers["red"]) == len(numbers["blue"]) == 1 and numbers["red"] != numbers["blue"]


def test_a_walker_who_stops_behind_a_bush_keeps_their_track():
    walk = [{"a": (300 + 6 * n, 500, 0.9, RED)} for n in range(30)]
    assert follow(walk + [{}] * 25 + walk[-1:] * 5) == {"a": {1}}


def test_someone_at_rest_who_is_hidden_for_a_moment_is_not_the_one_who_turns_up_some_steps_away():
    numbers = follow([{"a": (500, 500, 0.9, RED)}] * 20 + [{}] * 8 + [{"b": (575, 500, 0.9, RED)}] * 5)
    assert numbers == {"a": {1}, "b": {2}}


def test_clothes_are_told_apart_in_deep_shade():
    red, black = (look_of(rgb) for rgb in ((33, 20, 22), (22, 22, 24)))
    assert np.linalg.norm(red - black) < ALIKE
    numbers = follow([{"a": (500, 500, 0.9, red)}] * 20 + [{}] * 50 + [{"b": (500, 500, 0.9, black)}] * 5)
    assert numbers == {"a": {1}, "b": {2}}


def test_someone_glimpsed_once_stays_a_find_of_their_own_when_another_comes_by():
    numbers = follow([{}, {"a": (500, 500, 0.5, RED)}, {}, {}] + [{"b": (510, 500, 0.9, BLUE)}] * 5)
    assert numbers == {"a": {1}, "b": {2}}
