"""Groups of sightings in measured photos, each given as its photo, metres east, look and score."""

from unittest import mock

import numpy as np
import pytest

from sar_detect.mission.appearance import pack
from sar_detect.mission.finds import Observation
from sar_detect.mission.repeats import join_repeats
from sar_detect.store.records import PhotoRecord, Sighting
from tests.geo.scenes import lat_lon

PX_A_METRE = 50
LOOKS = dict(zip("ab", pack(np.eye(2))))


def joined(*groups):
    photos, names = {}, {}

    def observed(photo, east_m, look, score=0.9, size_m=0.8):
        record = photos.setdefault(
            photo, PhotoRecord(source=str(photo), status="searched", measured=mock.ANY)
        )
        box = PX_A_METRE * (np.array([east_m, 0, east_m, 0]) + size_m / 2 * np.array([-1, -1, 1, 1]))
        sighting = Sighting(tuple(box), score, *lat_lon(east_m, 0), 5.0, (0.2, 0, 0), size_m=size_m)
        sighting.id, sighting.embedding = record.sighting_id(sighting.box), LOOKS[look]
        record.detections.append(sighting)
        each = Observation((record, sighting))
        names[each] = f"{look}{photo}"
        return each

    groups = [[observed(*each) for each in members] for members in groups]
    join_repeats(groups, 0)
    return sorted(" ".join(sorted(map(names.get, members))) for members in groups if members)


STILL = [(1, 0, "a"), (2, 0, "a")]


@pytest.mark.parametrize(
    ("other", "finds"),
    [
        ([(3, 3, "a")], ["a1 a2 a3"]),
        ([(3, 3, "b")], ["a1 a2", "b3"]),
        ([(3, 6, "a")], ["a1 a2", "a3"]),
        ([(3, 0.2, "b")], ["a1 a2 b3"]),
        ([(2, 3, "a"), (3, 3, "a")], ["a1 a2", "a2 a3"]),
    ],
    ids=["a few steps", "another look", "far", "the very spot", "both in one photo"],
)
def test_a_sighting_joins_a_person_only_if_it_can_be_nobody_else(other, finds):
    assert joined(STILL, other) == finds


def test_a_long_shadow_is_part_of_its_person():
    assert joined(STILL, [(1, 1.0, "b", 0.5, 2.4)]) == ["a1 a2 b1"]


def test_neighbours_whose_first_sightings_were_swapped_are_sorted_out():
    left, right = (
        [(photo, east_m, look) for photo in (1, 2, 3, 4)] for east_m, look in ((0, "a"), (1.3, "b"))
    )
    assert joined(right[:1] + left[1:], left[:1] + right[1:]) == ["a1 a2 a3 a4", "b1 b2 b3 b4"]


def test_two_clear_boxes_of_one_photo_stay_in_two_finds_however_alike():
    left = [(photo, 0, "a") for photo in (1, 2, 3)]
    assert joined(left, [(1, 1.3, "a"), (2, 1.3, "b"), (3, 1.3, "b")]) == ["a1 a2 a3", "a1 b2 b3"]
