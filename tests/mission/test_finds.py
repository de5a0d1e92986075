import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from benchmarks.positions import labelled_flight
from sar_detect import Mission
from sar_detect.geo.camera import Pose
from sar_detect.mission.appearance import pack
from tests.folders import finds_of, write
from tests.geo.scenes import east_north, pose, searched


def photo(north, people, scores=None, true_height_m=50, drift=(0, 0), **fields):
    """A photo from `north` metres up the line, of people at metres east and north."""
    xy = (np.reshape(people, (-1, 2)) - (0, north)) * (1, -1) * 2000 / true_height_m + (2000, 1500)
    return searched(pose(drift[0], north + drift[1]), xy, scores, **fields)


def frame(number, people, tracks, **options):
    record = photo(number, people, source="clip.mp4", frame=number, **options)
    for sighting, track in zip(record.sightings, tracks):
        sighting.track = track
    return record


def ids(find):
    return [sighting.id for _, sighting in find.sightings]


def sizes(records):
    return [len(find.sightings) for find in finds_of(records)]


def test_val_flight_is_the_right_five_people(shared):
    assert labelled_flight(shared) == [[1], [3, 8, 11], [4, 7, 13], [5, 9, 12], [6]]


def test_agreement_raises_the_rank_but_not_past_a_clear_detection():
    records = [photo(n, [(0, 10), (-30, 10)], [0.5, 0.15]) for n in range(0, 24, 3)]
    records.append(photo(500, [(0, 500), (30, 500)], [0.95, 0.6]))
    finds = finds_of(records)
    assert [(find.score, len(find.sightings)) for find in finds] == [(0.95, 1), (0.5, 8), (0.6, 1), (0.15, 8)]
    assert finds[1].shown[1] == records[3].detections[0]  # the one from straight above
    assert [find.number for find in finds] == [2, 1, 3, None]


def test_weak_finds_come_last_and_have_no_number():
    records = [photo(n, [(0, 10)], [0.29]) for n in range(0, 24, 3)]
    records += [photo(500, [(0, 500)], [0.31]), frame(0, [(0, 0)], [1], scores=[0.2])]
    records += [frame(1, [(0, 0), (30, 0)], [1, 2], scores=[0.5, 0.1])]
    finds = finds_of(records)
    assert [(find.score, len(find.sightings)) for find in finds] == [(0.5, 2), (0.31, 1), (0.29, 8), (0.1, 1)]
    assert [find.number for find in finds] == [2, 1, None, None]


def test_a_person_seen_again_after_a_long_flight_is_one_find():
    away = [photo(100 * n, [(0, 100 * n)]) for n in range(1, 40)]
    assert sizes([photo(0, [(0, 5)]), *away, photo(5, [(0, 5)])]) == [2] + [1] * 39


def test_neighbours_keep_their_identities_when_the_fix_drifts_by_more_than_their_spacing():
    people = [(0, 10), (1, 10), (2, 10)]
    records = [photo(0, people), photo(20, people, drift=(1.6, 0))]
    finds = finds_of(records)
    assert len(finds) == len(people)
    for find in finds:
        assert len(find.sightings) == 2 and len({sighting.box[0] for _, sighting in find.sightings}) == 1


def test_a_wrong_height_does_not_split_a_person_yet_the_same_distance_across_does():
    assert sizes([photo(n, [(0, 20)], true_height_m=75) for n in (0, 40)]) == [2]
    assert sizes([photo(0, [(0, 20)]), photo(40, [(13, 20)])]) == [1, 1]


def test_a_weak_candidate_does_not_take_a_detections_place():
    best, _ = finds_of([photo(0, [(0, 5)]), photo(10, [(1.5, 5), (0, 5)], [0.7, 0.1])])
    assert [sighting.score for _, sighting in best.sightings] == [0.8, 0.7]


def test_a_faint_person_is_not_rejected_with_a_rock_at_the_same_place():
    assert sizes([photo(0, [(0, 5)], [0.9]), photo(10, [(0, 5)], [0.2])]) == [1, 1]


@pytest.mark.parametrize(
    ("verdicts", "parts"),
    [
        (["not", "person", None], {1: [0.8, 0.7], 901: [0.9]}),
        (["not", "not", None], {1: [0.9, 0.8, 0.7]}),
    ],
)
def test_rejected_sightings_leave_a_find_that_is_kept(tmp_path, verdicts, parts):
    records = [photo(5 * n, [(0, 5)], [score]) for n, score in enumerate([0.9, 0.8, 0.7])]
    mission = write(tmp_path, records)
    for record, verdict in zip(records, verdicts):
        mission.judge([record.detections[0].id], verdict)
    for finds in mission.finds(), Mission(tmp_path).finds():
        assert {find.number: [sighting.score for _, sighting in find.sightings] for find in finds} == parts


@given(
    st.lists(st.lists(st.tuples(st.integers(-6, 6), st.integers(0, 9)), max_size=5, unique=True), max_size=6)
)
def test_each_sighting_is_in_one_find_and_no_find_has_two_in_a_photo(people):
    records = [photo(number, each) for number, each in enumerate(people)]
    finds = finds_of(records)
    assert sorted(id_ for find in finds for id_ in ids(find)) == sorted(
        sighting.id for record in records for sighting in record.sightings
    )
    assert all(len({record.key for record, _ in find.sightings}) == len(find.sightings) for find in finds)
    assert len(finds) >= max(map(len, people), default=0)


def test_doubtful_neighbours_do_not_split_a_clear_person():
    records = [photo(0, [(0, 5), (0, 10)], [0.9, 0.4]), photo(10, [(0, 5), (0, -1)], [0.85, 0.4])]
    assert [sighting.score for _, sighting in finds_of(records)[0].sightings] == [0.9, 0.85]


def test_in_clutter_the_weakest_candidates_are_kept_unmerged():
    clutter = [(east, north) for east in range(-40, 40, 8) for north in range(-20, 20, 8)]
    assert sizes([photo(n, clutter, [0.1] * 50) for n in (0, 1)]) == [2] * 32 + [1] * 36


def test_sightings_without_a_position_stay_finds():
    records = [searched(Pose(), [(100, 100)], source=name) for name in "ab"]
    assert [(find.position, len(find.sightings)) for find in finds_of(records)] == [(None, 1)] * 2


@pytest.mark.parametrize(("verdict", "then"), [("not", None), ("person", "person")])
def test_a_new_sighting_reopens_a_rejected_find(tmp_path, verdict, then):
    mission = write(tmp_path, [photo(0, [(0, 5)])])
    mission.judge(ids(mission.finds()[0]), verdict)
    (find,) = write(tmp_path, [photo(10, [(0, 5)])]).finds()
    assert (find.number, find.verdict) == (1, then)


def test_a_track_is_one_observation_with_or_without_positions():
    records = [frame(number, [(0, 5)], [7]) for number in range(5)]
    for record in records[:3]:
        record.detections[0].lat = record.detections[0].error_m = None
    (find,) = finds_of(records)
    assert (len(find.sightings), find.evidence) == (5, pytest.approx(find.score))
    assert east_north(find.position) == pytest.approx((0, 5), abs=0.1)
    assert sizes(records[:3]) == [3]


def test_tracks_merge_unless_they_share_a_frame():
    first = [frame(0, [(0, 0)], [1]), frame(1, [(0, 0), (0, 2)], [1, 2]), frame(2, [(0, 2)], [2])]
    assert sizes(first) == [2, 2]
    assert sizes([frame(0, [(0, 0)], [1]), frame(9, [(0, 0)], [2]), photo(5, [(0, 0)])]) == [3]


def test_a_find_s_position_is_that_of_the_sighting_that_it_shows():
    (find,) = finds_of([photo(0, [(0, 25)], [0.9]), photo(24, [(1, 25)], [0.7])])
    assert find.shown[1].score == 0.9 and east_north(find.position) == pytest.approx((0, 25), abs=0.1)


@pytest.mark.parametrize(("likeness", "finds"), [(0.6, 1), (0.1, 2)])
def test_things_of_one_colour_that_the_judge_tells_apart_do_not_merge(likeness, finds):
    records = [searched(pose(north=north), [(2000, 1500 + 40 * north)]) for north in (0, 20)]
    for record, vector in zip(records, [(1, 0), (likeness, (1 - likeness**2) ** 0.5)]):
        (record.detections[0].embedding,), record.detections[0].colours = pack(np.array([vector])), b"\1\2"
    assert len(finds_of(records)) == finds


@pytest.mark.parametrize(("apart_m", "finds"), [(0.8, 1), (2.0, 2)])
def test_measured_photos_tell_neighbours_two_metres_apart(apart_m, finds):
    records = [searched(pose(east=east), [(2000, 1500)]) for east in (0, apart_m)]
    for record in records:
        record.detections[0].size_m, record.detections[0].spread_m = 0.8, (0.2, 0, 0)
    assert len(finds_of(records)) == finds
