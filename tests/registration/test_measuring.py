import numpy as np
import pytest
from msgspec.json import encode
from msgspec.structs import replace

from sar_detect.geo.camera import Lens
from sar_detect.registration import survey
from sar_detect.registration.features import Features, match, take_features
from sar_detect.registration.measuring import measure
from sar_detect.registration.ties import Tie, tie_from_matches
from tests.geo.scenes import lat_lon
from tests.registration.flights import (
    CHECKS,
    SIZE_WH,
    errors_and_radii,
    hills,
    level,
    projection_of,
    strips,
    surveyed,
    view_of,
)
from tests.video import ground_with


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def fly(tmp_path, rng, shots, ground=level, **tags):
    views = [view_of(shot, rng, **tags) for shot in shots]
    return surveyed(tmp_path / "survey", views, [shot.features(rng, ground) for shot in shots])


def tie_between(a, b, rng):
    return tie_from_matches(match(a.features(rng), b.features(rng)), has_moved=True)


@pytest.mark.parametrize(
    ("flight", "tags"),
    [
        ({}, {}),
        ({}, {"lag_s": 1.0}),
        ({}, {"lens": None, "altitude_m": None}),
        ({"ground": hills}, {}),
        ({"pitch_deg": -50, "height_m": 60, "wobble_deg": 2}, {}),
    ],
    ids=["fixes alone", "late fixes", "no lens or altitude", "hills", "oblique"],
)
def test_fixes_and_ties_place_a_flight(tmp_path, rng, flight, tags):
    shots, ground = strips(rng, length=6, **flight), flight.get("ground", level)
    measured = fly(tmp_path, rng, shots, ground, **tags)
    errors, radii = errors_and_radii(shots, measured, ground)
    assert len(measured) == len(shots) and np.median(errors) < 2
    assert (errors < radii).all() and np.median(radii) < 9


@pytest.mark.parametrize(("ground", "lag_s"), [(hills, 0), (level, 0.7)])
def test_one_straight_strip_owns_up_to_its_unknown_roll_and_lag(tmp_path, rng, ground, lag_s):
    shots = strips(rng, count=1, ground=ground)
    errors, radii = errors_and_radii(shots, fly(tmp_path, rng, shots, ground, lag_s=lag_s), ground)
    assert len(errors) == len(shots) * len(CHECKS) and (errors < radii).all() and np.median(radii) < 30


def test_wrong_tags_are_overruled_and_named(tmp_path, rng):
    shots = strips(rng, count=2, length=5, wobble_deg=0.5)
    views = [
        view_of(shot, rng, noise_m=0.5, yaw_deg=0, pitch_deg=-90, height_m=240) for shot in shots
    ]  # the second strip flies south
    measured = surveyed(tmp_path / "survey", views, [shot.features(rng) for shot in shots])
    assert [measured[at].overruled for at in range(10)] == [("height",)] * 5 + [("heading", "height")] * 5
    assert errors_and_radii(shots, measured)[0].max() < 2.5


@pytest.mark.parametrize("drift_m", [lambda time_s: 110 * np.sin(time_s / 40), lambda time_s: 0.8 * time_s])
def test_a_drifting_altitude_does_not_tilt_the_flight(tmp_path, rng, drift_m):
    shots = strips(rng, count=4, length=5)
    views = [view_of(shot, rng, altitude_m=500 + drift_m(shot.time_s)) for shot in shots]
    measured = surveyed(tmp_path / "survey", views, [shot.features(rng) for shot in shots])
    assert np.median(errors_and_radii(shots, measured)[0]) < 3


def test_a_hover_measures_nothing(tmp_path, rng):
    (shot,) = strips(rng, count=1, length=1)
    shots = [shot._replace(angles=(10 * turn, -90, 0), time_s=turn) for turn in range(8)]
    assert fly(tmp_path, rng, shots) == {}


@pytest.mark.parametrize("count", [1, 2], ids=["a chain", "a block"])
@pytest.mark.parametrize("fault", ["turned", "shifted", "one row out"])
def test_a_false_tie_moves_no_position(rng, count, fault):
    shots = strips(rng, count, length=8, wobble_deg=1)
    views = {
        at: view_of(shot, rng, noise_m=0.5, yaw_deg=180 * (at // 8), pitch_deg=-90)
        for at, shot in enumerate(shots)
    }
    pairs = [(at, at + 1) for at in range(len(shots) - 1)]
    pairs += [(at, other) for at in range(7 * (count - 1)) for other in (15 - at, 14 - at) if other > 8]
    ties = {(a, b): tie_between(shots[a], shots[b], rng) for a, b in pairs}
    spots = ties[3, 4].spots.copy()
    spots[:, 2:] = {"turned": 1 - spots[:, 2:], "shifted": spots[:, 2:] + [0.2, 0]}.get(
        fault, spots[:, 2:] - [0, 0.25]
    )
    with_false = measure(views, {**ties, (3, 4): Tie(spots, ties[3, 4].on_plane)})
    without = measure(views, {pair: tie for pair, tie in ties.items() if pair != (3, 4)})
    errors = errors_and_radii(shots, with_false)[0]
    assert errors == pytest.approx(errors_and_radii(shots, without)[0], abs=0.3) and errors.max() < 4


def test_a_few_doubtful_spots_in_a_corner_do_not_bend_a_strip(rng):
    shots = strips(rng, count=1, wobble_deg=3)
    views = {at: view_of(shot, rng, noise_m=0.5) for at, shot in enumerate(shots)}
    ties = {(at, at + 1): tie_between(shots[at], shots[at + 1], rng) for at in range(7)}
    spots = ties[6, 7].spots
    corner = spots[np.argsort(np.hypot(*(spots[:, :2] - 0.1).T))[:12]]
    measured = measure(views, {**ties, (6, 7): Tie(corner + rng.normal(0, 0.003, corner.shape), 12)})
    assert len(measured) >= 7 and np.median(errors_and_radii(shots, measured)[0]) < 2


def test_a_wild_fix_is_overruled(tmp_path, rng):
    shots = strips(rng, count=2, length=5)
    views = [view_of(shot, rng) for shot in shots]
    lat, lon = lat_lon(*np.add(shots[7].place[:2], [-60, 40]))
    views[7] = views[7]._replace(pose=replace(views[7].pose, lat=lat, lon=lon))
    measured = surveyed(tmp_path / "survey", views, [shot.features(rng) for shot in shots])
    assert measured[7].overruled == ("position",) and errors_and_radii(shots, measured)[0].max() < 6


def test_a_large_flight_is_solved_in_parts(tmp_path, rng, monkeypatch):
    for name, most in ("_WHOLE", 12), ("_PART", 12), ("_RIM", 8):
        monkeypatch.setattr(survey, name, most)
    shots = strips(rng, count=4, length=6)
    errors, radii = errors_and_radii(shots, fly(tmp_path, rng, shots))
    assert len(errors) == len(shots) * len(CHECKS) and np.median(errors) < 2.5 and (errors < radii).all()


def test_a_place_is_found_again_in_its_picture(tmp_path, rng):
    shots = strips(rng, count=2, length=3, ground=hills)
    view = projection_of(fly(tmp_path, rng, shots, hills)[1])
    lonlat = np.array([(at.lon, at.lat) for at in view.locate(CHECKS)] + [lat_lon(900, 0)[::-1]])
    assert (
        view.pixels(lonlat)[:-1] == pytest.approx(CHECKS, abs=5) and np.isnan(view.pixels(lonlat)[-1]).all()
    )


@pytest.mark.parametrize("orientation", range(1, 9))
def test_pixels_undo_rays(rng, orientation):
    distortion = (-0.2, 0.1, 0.001, -0.002, -0.02)
    lens = Lens(
        focal=(0.7, 0.71), centre=(0.01, -0.02), distortion=distortion, skew=0.02, orientation=orientation
    )
    xy = rng.uniform(0.1, 0.9, (20, 2)) * SIZE_WH
    assert lens.pixels(3 * lens.rays(xy, SIZE_WH), SIZE_WH) == pytest.approx(xy, abs=0.05)


def test_features_tie_the_same_ground_however_it_is_turned_and_no_other():
    ground = ground_with(size_wh=(640, 800))
    first, turned, mirrored, other = (
        Features.unpack(take_features(np.ascontiguousarray(rgb)).pack())
        for rgb in (
            ground[:480],
            ground[240:720][::-1, ::-1],
            ground[240:720, ::-1],
            ground_with(seed=1)[:240],
        )
    )
    spots = tie_from_matches(match(first, turned), has_moved=True).spots
    assert np.median(spots[:, :2] + spots[:, 2:], axis=0) == pytest.approx([1, 1.5], abs=0.002)
    assert [tie_from_matches(match(first, each), has_moved=True) for each in (mirrored, other, first)] == [
        None
    ] * 3


@pytest.mark.parametrize("size_wh", [(1, 1), (4000, 30), (50, 50), (640, 480)])
def test_a_blank_or_tiny_picture_has_no_features(size_wh):
    blank = take_features(np.full((*size_wh[::-1], 3), 90, np.uint8))
    assert blank.pack() == b"" and tie_from_matches(match(blank, blank), has_moved=True) is None


ODD_TAGS = [
    {},
    {"altitude_m": 1e12},
    {"height_m": -40.0, "altitude_m": None},
    {"lat": 46.8, "lon": 9.0},
    {"lat": 89.9999, "lon": 179.9999},
    {"yaw_deg": 10.0, "pitch_deg": 80.0, "roll_deg": 90.0},
    {"position_sigma_m": 0.2, "altitude_sigma_m": 0.2, "zoom": 30.0},
]


@pytest.mark.filterwarnings("error")
def test_nonsense_gives_sound_measurements_or_none(rng, cases=12):
    shots = strips(rng, count=2, length=3)
    features = [shot.features(rng) for shot in shots]
    true_ties = {(a, a + 1): tie_from_matches(match(*features[a : a + 2]), True) for a in range(5)}
    for _ in range(cases):
        odd, share = ODD_TAGS[rng.integers(len(ODD_TAGS))], rng.choice([0.2, 1])
        views = {
            at: view_of(shot, rng, **(odd if rng.random() < share else {})) for at, shot in enumerate(shots)
        }
        ties = dict(true_ties)
        for _ in range(rng.integers(4)):
            first = rng.uniform(0, rng.choice([0.05, 1]), (14, 2))
            second = first @ rng.normal(np.eye(2), rng.choice([0, 1])) + rng.normal(
                0, rng.choice([0, 0.2]), 2
            )
            ties[tuple(np.sort(rng.choice(6, 2, replace=False)).tolist())] = Tie(
                np.hstack([first, second]), 14
            )
        for each in measure(views, ties).values():
            assert (
                np.isfinite(each.grid).all()
                and each.pose.fix
                and b":null" not in encode(each, enc_hook=float)
            )
            assert projection_of(each).footprint(8).too_far <= 1
