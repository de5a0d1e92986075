import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sar_detect.boxes import from_centres
from sar_detect.runtime.scales import default_person_px, levels_for
from sar_detect.runtime.windows import PADDING_GREY, InputSizes, cut, tiles, windows_round

FREE = InputSizes(16, (32, 32), (4096, 4096))
FIXED = InputSizes(32, (640, 640), (640, 640))
sides = st.integers(1, 9000)


@given(sides, sides, st.floats(0.1, 2.5), st.integers(0, 120), st.sampled_from([FREE, FIXED]))
def test_tiles_are_full_size_cover_the_picture_and_are_fewest(width, height, scale, overlap, sizes):
    grid = tiles((width, height), scale, overlap, sizes, 640)
    for axis, length in enumerate((width, height)):
        starts, ends = np.unique(grid.rects[:, axis]), np.unique(grid.rects[:, axis + 2])
        (span,) = set(ends - starts)
        assert (starts[0], ends[-1]) == (0, max(length, span))
        assert (ends[:-1] - starts[1:] >= overlap).all()
        assert grid.input_wh[axis] <= 640
        assert span == pytest.approx(grid.input_wh[axis] / scale, abs=1 if scale >= 0.5 else 2)
        fewer = len(starts) - 1
        assert fewer == 0 or fewer * 640 / scale - (fewer - 1) * overlap < length
    assert len(grid.rects) == len(np.unique(grid.rects[:, 0])) * len(np.unique(grid.rects[:, 1]))


def test_a_few_pixels_more_make_no_sliver():
    grid = tiles((1290, 1298), 1, 100, FREE, 1024)
    assert (len(grid.rects), grid.input_wh) == (4, (704, 704))


@given(st.integers(0, 2**32 - 1), st.integers(1, 400), st.sampled_from([0.5, 1, 2]))
def test_every_candidate_is_whole_in_some_window(seed, count, scale):
    rng = np.random.default_rng(seed)
    xyxy = from_centres(rng.uniform(0, 600, (count, 2)), rng.uniform(10, 60, (count, 2)) / scale).clip(0, 600)
    rects = windows_round(xyxy, (600, 600), scale, FREE, 96).rects
    holds = ((rects[:, None, :2] <= xyxy[:, :2]) & (xyxy[:, 2:] <= rects[:, None, 2:])).all(2)
    assert holds.any(0).all()
    assert 0 <= rects.min() <= rects.max() <= 600


def test_neighbours_share_a_window():
    xyxy = np.array([[200, 200, 220, 230], [222, 200, 240, 230], [400, 200, 420, 230]], np.float32)
    assert len(windows_round(xyxy, (600, 600), 1, FREE, 96).rects) == 2


def test_only_windows_of_one_scale_are_shared():
    xyxy = np.array([[200, 200, 220, 230], [222, 200, 240, 230], [204, 204, 216, 216]], np.float32)
    rects = windows_round(xyxy, (600, 600), np.array([1, 1, 2]), FREE, 96).rects
    assert (rects[:, 2] - rects[:, 0]).tolist() == [96, 48]


def test_shrinking_a_long_way_skips_no_pixels():
    stripes = np.zeros((512, 512, 3), np.uint8)
    stripes[:, ::8] = 240
    out = np.empty((64, 64, 3), np.uint8)
    cut(stripes, np.array([0, 0, 512, 512]), out)
    assert (out == 30).all()


def test_a_small_picture_is_padded_not_stretched():
    out = np.empty((64, 64, 3), np.uint8)
    cut(np.zeros((20, 10, 3), np.uint8), np.array([0, 0, 32, 32]), out)
    assert (out[:40, :20] == 0).all()
    assert (out[40:] == PADDING_GREY).all() and (out[:, 20:] == PADDING_GREY).all()


@pytest.mark.parametrize(
    "size_wh, expected",
    [
        ((1280, 720), (8, 160)),
        ((1920, 1080), (8, 160)),
        ((4000, 2250), (20, 160)),
        ((3000, 4000), (20, 160)),
        ((8000, 6000), (20, 320)),
    ],
)
def test_default_sizes(size_wh, expected):
    assert default_person_px(size_wh) == expected


@given(st.floats(4, 400), st.floats(1, 50), st.sampled_from([(8, 80), (16, 64)]), st.sampled_from([1, 1.25]))
def test_some_level_shows_each_wanted_size_as_a_known_one(smallest, ratio, known, zoom):
    levels = levels_for((smallest, smallest * ratio), known, zoom)
    shown = np.geomspace(smallest, smallest * ratio)[:, None] * [level.scale for level in levels]
    assert ((shown >= known[0] * 0.99) & (shown <= known[1] * 1.01)).any(1).all()


def test_the_scout_needs_one_scale_for_a_12_mp_photo():
    assert [level.scale for level in levels_for((20, 160), (8, 80), 1.25)] == [0.5]
