"""The colour finder, on drawn ground."""

import cv2
import numpy as np
import pytest

from sar_detect import UsageError
from sar_detect.boxes import centres
from sar_detect.colour.finder import ColourFinder, worn
from sar_detect.colour.names import NAMES, is_of_the_ground, parse_colours, swatch
from tests.video import ground_with

ORANGE, BLUE, LEAF = (240, 110, 25), (30, 90, 200), (205, 125, 50)
CLEAR = 0.25


def ground(*patches, size_wh=(1200, 900)):
    rgb = ground_with(size_wh=size_wh)
    for x, y, (width, height), colour in patches:
        rgb[y : y + height, x : x + width] = colour
    return cv2.GaussianBlur(rgb, (0, 0), 0.7)


def autumn(*patches):
    leaves = np.random.default_rng(1).integers(0, 880, (1500, 2)).tolist()
    return ground(*((x, y, (6, 6), np.multiply(LEAF, 0.8 + x % 5 / 20)) for x, y in leaves), *patches)


def find(rgb, name, samples=()):
    finder = ColourFinder(name, samples)
    return finder.rank(finder.scan(rgb))[finder.names[0]]


@pytest.mark.parametrize("name", [name for name in NAMES if swatch(name) and not is_of_the_ground(name)])
def test_each_colour_is_found_in_sun_and_shade_by_name_by_hex_and_as_unusual(name):
    dye = np.array(list(bytes.fromhex(swatch(name)[1:])))
    rgb = ground((301, 200, (15, 8), dye), (800, 601, (8, 15), 0.45 * dye))
    for wanted in name, swatch(name), "unusual":
        found = centres(find(rgb, wanted).with_min_score(CLEAR).xyxy)
        np.testing.assert_allclose(sorted(found.tolist()), [(308, 204), (804, 608)], atol=3)
    assert not find(rgb, "orange" if name in ("blue", "turquoise", "purple") else "blue")


@pytest.mark.parametrize("side", [5, 40, 300])
def test_a_scrap_or_a_tent_is_one_patch(side):
    (box,) = find(ground((401, 301, (side, side), ORANGE)), "orange").with_min_score(CLEAR).xyxy
    np.testing.assert_allclose(box, (401, 301, 401 + side, 301 + side), atol=3 + side / 10)


def test_cloth_is_found_in_each_corner():
    corners = [(x, y, (12, 12), BLUE) for x in (0, 1189) for y in (0, 889)]
    assert len(find(ground(*corners, size_wh=(1201, 901)), "blue").with_min_score(CLEAR)) == 4


def test_autumn_leaves_do_not_flood_the_list():
    found = find(autumn((1000, 400, (15, 8), (255, 90, 0))), "orange")
    np.testing.assert_allclose(centres(found.xyxy)[0], (1007, 404), atol=3)
    assert len(found.with_min_score(CLEAR)) <= 4


def test_the_specks_of_a_sharpened_picture_of_scree_are_not_clues():
    stones = cv2.GaussianBlur(np.random.default_rng(0).normal(size=(900, 1200)), (0, 0), 2.5) > 0.02
    rgb = cv2.GaussianBlur(
        np.where(stones[..., None], (235, 200, 160), (70, 45, 32)).astype(np.uint8), (0, 0), 1
    )
    rgb[400:408, 600:615] = ORANGE
    rgb = cv2.addWeighted(rgb, 2.4, cv2.GaussianBlur(rgb, (0, 0), 1.5), -1.4, 0)
    found = find(rgb, "orange").with_min_score(CLEAR)
    np.testing.assert_allclose(centres(found.xyxy), [(607, 404)], atol=3)


def test_a_colour_that_is_common_elsewhere_in_the_flight_is_less_unusual():
    rgb = ground((300, 200, (15, 8), LEAF))
    assert find(rgb, "unusual", [autumn()]).scores.max(initial=0) < find(rgb, "unusual").scores[0] - 0.2


@pytest.mark.parametrize("shape", [(1, 1), (2, 3), (5, 400), (64, 64)])
def test_any_picture_can_be_searched(shape):
    noise = np.random.default_rng(0).integers(0, 256, (*shape, 3), np.uint8)
    for rgb in noise, noise * 0, np.full_like(noise, ORANGE):
        for name in "orange", "black", "unusual":
            xyxy = find(rgb, name).xyxy
            assert (xyxy >= 0).all() and (xyxy[:, 2:] <= np.maximum(shape[::-1], 2)).all()


def test_a_person_wears_what_the_ground_round_them_lacks():
    rgb = ground((100, 100, (20, 20), (15, 15, 18)), (300, 100, (20, 20), BLUE), (500, 0, (200, 300), BLUE))
    people = np.array([(x, 100, x + 20, 140) for x in (100, 300, 600)], float)
    assert (worn(rgb, people, "blue") > 0.4).tolist() == [False, True, False]
    assert (worn(rgb, people, "black") > 0.4).tolist() == [True, False, False]


def test_colours_are_read_as_people_type_them():
    typed = ["Orange", " orange,GRAY", "FF6A00", "#ff6a00", "#f60", "light blue"]
    assert parse_colours(typed) == ("orange", "grey", "#ff6a00", "#ff6600", "#82beeb")
    for wrong in "oragne", "", "#ff6a0", "<b>":
        with pytest.raises(UsageError, match="is no colour"):
            parse_colours(wrong)
