"""Recognising thermal pictures, undoing their palettes and reading their raw counts."""

import io
import struct
from pathlib import Path

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from benchmarks.spoiling import jpeg
from sar_detect.sources.palettes import undo_palette
from sar_detect.sources.photos import PhotoError, decode_photo, read_photo
from sar_detect.sources.quality import heat_fault
from sar_detect.sources.radiometric import read_heat
from sar_detect.sources.thermal import has_thermal_name, recognise_sensor
from sar_detect.synthetic.terrain import draw_terrain
from sar_detect.synthetic.thermal_ground import draw_thermal_ground

HEAT = draw_thermal_ground(np.random.default_rng(1), 640)[:512]
COUNTS = HEAT.astype(np.uint16) * 2 + 18000


def ramp(*colours):
    table = cv2.resize(np.array([colours], np.uint8), (256, 1))[0]
    return lambda heat: table[heat]


def colour_map(code):
    return lambda heat: cv2.applyColorMap(heat, code)[..., ::-1].copy()


PALETTES = {
    "white hot": lambda heat: np.dstack([heat] * 3),
    "black hot": lambda heat: np.dstack([255 - heat] * 3),
    "red hot": ramp((0, 0, 0), (85, 85, 85), (170, 170, 170), (255, 255, 255), (255, 60, 60)),
    "ironbow": ramp((0, 0, 40), (110, 0, 150), (220, 50, 60), (250, 150, 0), (255, 245, 120)),
    "inferno": colour_map(cv2.COLORMAP_INFERNO),
    "jet": colour_map(cv2.COLORMAP_JET),
    "a rainbow of its own": ramp(
        (160, 0, 200), (0, 60, 255), (0, 230, 190), (40, 140, 0), (250, 200, 0), (220, 0, 0)
    ),
}


def agreement(a, b):
    return np.corrcoef(a.ravel(), b.ravel())[0, 1]


def encoded(pixels, kind, **options):
    file = io.BytesIO()
    Image.fromarray(pixels).save(file, kind, **options)
    return file.getvalue()


def with_segments(rgb, marker, content, header=b""):
    chunks = [header + content[at : at + 65000] for at in range(0, len(content), 65000)]
    data = encoded(rgb, "JPEG", quality=90)
    return data[:2] + b"".join(struct.pack(">BBH", 255, marker, len(c) + 2) + c for c in chunks) + data[2:]


def flir_file(pixels):
    record = struct.pack("<3H26x", 2, 640, 512) + pixels
    directory = bytes(32) + struct.pack(">H10x2I12x", 1, 128, len(record))
    return struct.pack(">4s16x3I32x", b"FFF", 100, 64, 2) + directory + record


def radiometric(maker, rgb):
    if maker == "dji":
        return with_segments(rgb, 0xE3, COUNTS.astype("<u2").tobytes())
    pixels = COUNTS.astype("<u2").tobytes() if maker == "flir" else encoded(COUNTS.byteswap(), "PNG")
    return with_segments(rgb, 0xE1, flir_file(pixels), b"FLIR\0\1\0\0")


@pytest.mark.parametrize("name", PALETTES)
def test_each_palette_is_undone(name):
    assert abs(agreement(undo_palette(jpeg(PALETTES[name](HEAT))), HEAT)) > 0.95


@pytest.mark.parametrize("name", PALETTES)
def test_each_palette_is_known_at_a_sensor_s_size_and_suspected_at_others(name):
    rgb = PALETTES[name](HEAT)
    enlarged = cv2.resize(rgb, (1280, 720))
    assert recognise_sensor(rgb) == recognise_sensor(enlarged, Path("FLIR0042.jpg")) == "thermal"
    assert recognise_sensor(enlarged) == "both"


@pytest.mark.parametrize("name", ["black hot", "ironbow", "inferno", "jet"])
def test_a_picture_of_little_contrast_is_still_known(name):
    assert recognise_sensor(jpeg(PALETTES[name](HEAT // 6 + 30))) == "thermal"


@pytest.mark.parametrize("gain", [1, 0.2])
@pytest.mark.parametrize(
    "paint", [ramp((0, 0, 0), (255, 204, 140)), colour_map(cv2.COLORMAP_CIVIDIS)], ids=["sepia", "cividis"]
)
def test_a_pale_palette_is_suspected_at_a_sensor_s_size(paint, gain):
    assert recognise_sensor(jpeg(paint(np.uint8((HEAT - 128.0) * gain + 128)))) != "colour"


def test_a_pale_or_noisy_rainbow_is_known_and_undone():
    assert recognise_sensor(jpeg(PALETTES["jet"](HEAT[:320] // 12 + 118))) == "both"
    noisy = (HEAT + np.random.default_rng(0).normal(0, 8, HEAT.shape)).clip(0, 255).astype(np.uint8)
    assert np.abs(undo_palette(jpeg(PALETTES["jet"](noisy))) - noisy.astype(int)).mean() < 8


def test_a_small_warm_thing_keeps_its_contrast_through_a_rainbow():
    heat = np.full((512, 640), 105, np.uint8)
    heat[:, 320:] = np.linspace(0, 255, 320)
    heat[101:113, 100:103] = 145
    assert undo_palette(jpeg(PALETTES["jet"](heat)))[101:113, 100:103].mean() > 135.5  # colour alone: 133


@pytest.mark.parametrize("level", [2, 215])
def test_a_small_picture_is_suspected_however_dark_or_pale(level):
    assert recognise_sensor(PALETTES["white hot"](HEAT[:320] // 20 + level)) == "both"


def test_grey_that_an_encoder_has_tinted_is_still_grey():
    tinted = np.clip(PALETTES["white hot"](HEAT) + np.array([-2, 0, -3]), 0, 255).astype(np.uint8)
    assert recognise_sensor(tinted) == "thermal"


def test_a_name_does_not_make_a_large_grey_photo_thermal():
    grey = cv2.resize(PALETTES["white hot"](HEAT), (4000, 3000), interpolation=cv2.INTER_NEAREST)
    assert recognise_sensor(grey, Path("thermal springs.jpg")) == "both"


@pytest.mark.parametrize(
    ("level", "shade"), [(220, (1.1, 1, 0.8)), (30, (0.6, 0.4, 0.2))], ids=["snow", "night"]
)
def test_a_dull_scene_is_not_thermal(level, shade):
    scene = np.clip(level + (cv2.resize(HEAT, (960, 720))[..., None] / 4 - 32) * shade, 0, 255).astype(
        np.uint8
    )
    assert recognise_sensor(scene, Path("thermal springs.jpg")) == "colour"


def test_natural_colour_is_not_thermal_at_any_size_unless_tags_say_so():
    rgb = draw_terrain(np.random.default_rng(0), (704, 704), 20)[:512, :640]
    assert (recognise_sensor(rgb), recognise_sensor(rgb, is_tagged=True)) == ("colour", "thermal")


@pytest.mark.parametrize(
    ("name", "is_thermal"),
    [
        ("DJI_0007_T (1).MP4", True),
        ("Copy of dji_20240101120000_0007_t.mov", True),
        ("DJI_20200101120000_0007_THRM.MP4", True),
        ("irx_0007-2.mp4", True),
        ("DJI_0007_W.MP4", False),
        ("DJI_0007_Trail.MP4", False),
        ("thermal springs.MP4", False),
    ],
)
def test_only_a_maker_s_name_is_proof(name, is_thermal):
    assert has_thermal_name(Path(name)) == is_thermal


@given(st.integers(0, 2**32 - 1), st.integers(1, 90), st.integers(1, 90), st.integers(1, 12))
def test_any_picture_gives_a_grey_one_of_its_size(seed, width, height, blots):
    rgb = cv2.resize(
        np.random.default_rng(seed).integers(0, 256, (blots, blots, 3), np.uint8), (width, height)
    )
    grey = undo_palette(rgb)
    assert (grey.shape, grey.dtype) == ((height, width), np.uint8)


@pytest.mark.parametrize("maker", ["dji", "flir", "flir png"])
def test_raw_counts_show_what_the_palette_has_clipped(maker):
    rgb = PALETTES["black hot"](HEAT.clip(0, np.median(HEAT).astype(np.uint8)))
    heat, is_clipped = read_heat(radiometric(maker, rgb), rgb), np.median(HEAT) < HEAT
    assert agreement(heat[is_clipped], HEAT[is_clipped]) > 0.8


def test_raw_counts_are_enlarged_to_the_picture_but_not_used_for_another_view():
    enlarged = cv2.resize(PALETTES["inferno"](HEAT), (1280, 1024))
    assert read_heat(radiometric("dji", enlarged), enlarged).shape == (1024, 1280)
    zoomed = enlarged[256:768, 320:960].copy()
    assert read_heat(radiometric("dji", zoomed), zoomed) is None


def test_whole_counts_stand_in_for_a_picture_that_ends_early_if_they_show_its_view():
    rgb = PALETTES["inferno"](HEAT)
    shown = decode_photo(radiometric("dji", rgb)[:-9000], "a.jpg")
    assert agreement(shown[-32:, :, 1], HEAT[-32:]) > 0.8
    with pytest.raises(PhotoError, match="ends early"):
        decode_photo(radiometric("dji", rgb[::-1].copy())[:-9000], "a.jpg")


@pytest.mark.parametrize("length", [0, 10, 70, 130, 170, 5000])
def test_damaged_counts_leave_the_picture_to_be_searched(length):
    rgb = PALETTES["white hot"](HEAT)
    content = flir_file(encoded(COUNTS, "PNG"))[:length]
    assert read_heat(with_segments(rgb, 0xE1, content, b"FLIR\0\1\0\0"), rgb) is None


@pytest.mark.parametrize("degrees", [False, True], ids=["counts", "temperatures"])
def test_a_fire_does_not_flatten_a_person_in_a_deep_tiff(degrees):
    counts = COUNTS // 8 + 5000
    counts[100:114, 100:106] += 60
    counts[300:340, 300:340] = 60000
    rgb = decode_photo(encoded(counts.astype(np.float32) / 100 - 80 if degrees else counts, "TIFF"), "a.tif")
    assert rgb[100:114, 100:106].mean() - rgb[100:114, 110:116].mean() > 50
    assert recognise_sensor(rgb) == "thermal"


def test_temperatures_are_read_at_a_size_that_colour_cameras_have_too():
    rgb = decode_photo(encoded(HEAT[:480].astype(np.float32) / 10, "TIFF"), "a.tif")
    assert agreement(rgb[..., 1], HEAT[:480]) > 0.7


def test_a_map_of_heights_is_no_thermal_picture():
    with pytest.raises(PhotoError, match="measurements"):
        decode_photo(encoded(HEAT.astype(np.float32), "TIFF", tiffinfo={34735: (1, 1, 0, 0)}), "dem.tif")


def test_only_a_picture_without_any_detail_is_blank():
    noise = np.random.default_rng(0).normal(0, 1, HEAT.shape)
    assert all("blank" in heat_fault((120 + deviation * noise).astype(np.uint8)) for deviation in (0, 2, 20))
    assert heat_fault(HEAT // 10) is None


def test_real_pictures_are_told_apart_without_their_tags(shared):
    thermal = [*sorted(shared.glob("thermal/*/*.jpg"))[::10], *shared.glob("field/photos/*thermal*.JPG")]
    colour = sorted(shared.glob("aerial/train/*.jpg"))[::10]
    assert len(thermal) > 10 and all(recognise_sensor(read_photo(path)) != "colour" for path in thermal)
    assert len(colour) > 10 and all(recognise_sensor(read_photo(path)) == "colour" for path in colour)


@pytest.mark.parametrize("name", ["dji_m3t_thermal_oblique.JPG", "dji_xt2_thermal_level.jpg"])
def test_real_cameras_counts_are_read(shared, name):
    path = shared / "field/photos" / name
    rgb = read_photo(path)
    assert agreement(read_heat(path.read_bytes(), rgb), rgb[..., 1]) > 0.7
