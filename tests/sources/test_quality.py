import cv2
import numpy as np
import pytest

from benchmarks.spoiling import bare_ground, d_log, grain, h264, haze, jpeg, night, patchy_haze, third
from sar_detect.sources.photos import read_photo
from sar_detect.sources.quality import quality_fault, restore_and_judge
from sar_detect.sources.thermal import recognise_sensor
from sar_detect.synthetic.terrain import draw_terrain

SHAPE = (720, 960, 3)
FOG = "fog, cloud or sky"
CHANGES = {
    "as drawn": (lambda rgb: rgb, None),
    "slightly soft": (lambda rgb: cv2.GaussianBlur(rgb, (0, 0), 1), None),
    "dusk": (lambda rgb: rgb / 3, None),
    "thin haze": (lambda rgb: haze(rgb, 0.5), None),
    "log profile": (lambda rgb: d_log(rgb, 1), "dim and flat, as in a log profile"),
    "haze that leaves a sixth": (lambda rgb: haze(rgb, 0.17), FOG),
    "late dusk": (lambda rgb: rgb / 7, "underexposed"),
    "tiny": (lambda rgb: rgb[:5, :7], None),
    "thick haze": (lambda rgb: haze(rgb, 0.06), FOG),
    "blue cloud": (lambda rgb: haze(rgb, 0.02, (185, 200, 215)), FOG),
    "white, grainy cloud": (lambda rgb: grain(haze(rgb, 0.02, (235, 235, 235)), 6), FOG),
    "cloud at dusk": (lambda rgb: haze(rgb, 0.01, (60, 62, 66)), FOG),
    "featureless": (lambda rgb: np.full_like(rgb, 120), FOG),
    "out of focus": (lambda rgb: cv2.GaussianBlur(rgb, (0, 0), 5), "blurred"),
    "smeared": (lambda rgb: cv2.blur(rgb, (25, 1)), "blurred by motion"),
    "dim log profile": (lambda rgb: rgb / 4 + 24 + 60 * third(SHAPE, 0.01), "underexposed"),
    "dark": (lambda rgb: rgb / 20, "underexposed"),
    "noisy night": (lambda rgb: jpeg(grain(rgb / 8 + 10, 10), 70), "too noisy to show a person"),
    "high gain": (lambda rgb: night(rgb, 10), "too noisy to show a person"),
    "blown": (lambda rgb: rgb * 5, "overexposed"),
}
PLAIN = {
    "snow": (232, 235, 242),
    "sand": (205, 180, 135),
    "pale sand": (215, 205, 185),
    "field": (135, 150, 128),
    "water": (45, 70, 85),
}


@pytest.fixture(scope="module")
def ground():
    return draw_terrain(np.random.default_rng(0), SHAPE[1::-1], 30).astype(np.float32)


def local_contrast(rgb):
    grey = cv2.cvtColor(rgb, cv2.COLOR_RGB2GRAY).astype(np.float32)
    return cv2.blur(grey, (3, 3)) - cv2.blur(grey, (21, 21))


@pytest.mark.parametrize("name", CHANGES)
def test_faults_are_named_and_hide_the_whole_picture(ground, name):
    change, fault = CHANGES[name]
    visibility = restore_and_judge(jpeg(change(ground)))[1]
    assert visibility.fault == fault
    assert not fault or visibility.unseen.all()


def test_cloud_that_a_video_codec_made_flat_is_still_cloud(ground):
    assert quality_fault(h264(haze(ground, 0.04))) == FOG


@pytest.mark.parametrize("name", PLAIN)
def test_plain_ground_is_no_fault(name):
    assert restore_and_judge(jpeg(bare_ground(SHAPE, PLAIN[name], 4)))[1] == (None, None)


def test_snow_without_any_tint_is_not_thermal():
    assert recognise_sensor(jpeg(bare_ground(SHAPE, (228, 228, 228), 5))) == "colour"


def test_smooth_drifts_are_not_blur():
    assert quality_fault(jpeg(cv2.GaussianBlur(bare_ground(SHAPE, PLAIN["snow"], 7), (0, 0), 3))) is None


def test_a_person_on_snow_keeps_their_colours():
    snow = jpeg(bare_ground(SHAPE, PLAIN["snow"], 4))
    snow[300:330, 400:415], snow[330:350, 400:415] = (200, 40, 40), (40, 60, 130)
    restored = restore_and_judge(snow)[0]
    assert np.abs(restored.astype(int) - snow)[300:350, 400:415].mean() < 15


def test_a_good_picture_is_searched_as_it_is(ground):
    rgb = jpeg(ground)
    restored, visibility = restore_and_judge(rgb)
    assert restored is rgb and visibility == (None, None)


@pytest.mark.parametrize(
    "spoil",
    [
        lambda rgb: haze(rgb, 0.2, (190, 205, 220)),
        lambda rgb: patchy_haze(rgb, 0.25),
        lambda rgb: rgb * 0.2,
        lambda rgb: haze(rgb, 1 - 0.8 * third(SHAPE, 0.05)),
        lambda rgb: rgb * (1 - 0.82 * third(SHAPE, 0.005)),
    ],
    ids=["haze", "patchy haze", "dusk", "haze over a third", "shade over a third"],
)
def test_lost_contrast_comes_back_and_the_input_is_untouched(ground, spoil):
    spoiled = jpeg(spoil(ground))
    spoiled.setflags(write=False)
    pictures = jpeg(ground), spoiled, restore_and_judge(spoiled)[0]
    clear, before, after = (local_contrast(rgb)[:, :150].ravel() for rgb in pictures)
    assert before.std() < 0.35 * clear.std() and after.std() > 2 * before.std()
    assert np.corrcoef(clear, after)[0, 1] > 0.8


def test_cloud_and_noise_are_not_stretched_into_false_alarms(ground):
    for rgb in jpeg(haze(ground, 0.005)), jpeg(grain(ground * 0 + 25, 8), 75):
        assert restore_and_judge(rgb)[0] is rgb


@pytest.mark.parametrize(
    ("spoil", "fault"),
    [
        (lambda rgb, part: haze(rgb, 1 - 0.99 * part), f"partly {FOG}"),
        (lambda rgb, part: rgb * (1 - 0.98 * part), "partly underexposed"),
        (lambda rgb, part: haze(rgb, 0.01 + 0.99 * part), f"mostly {FOG}"),
    ],
)
def test_only_the_hidden_part_is_unseen(ground, spoil, fault):
    visibility = restore_and_judge(jpeg(spoil(ground, third(SHAPE, 0.01))))[1]
    hidden = (third(visibility.unseen.shape, 0.01)[..., 0] > 0.5) ^ fault.startswith("mostly")
    assert visibility.fault == fault and np.mean(visibility.unseen == hidden) > 0.95


def test_a_small_cloud_is_unseen_but_no_fault(ground):
    rgb = jpeg(ground)
    rgb[200:450, 300:600] = 200
    visibility = restore_and_judge(rgb)[1]
    assert visibility.fault is None and visibility.unseen.mean() == pytest.approx(0.11, abs=0.02)


def test_pictures_of_any_shape_are_restored_to_that_shape():
    rng = np.random.default_rng(0)
    for height, width in [(192, 192), (193, 30_000), (9001, 197), *rng.integers(150, 700, (10, 2))]:
        blocks = rng.integers(170, 200, (height // 8, width // 8, 3), np.uint8)
        rgb = cv2.resize(blocks, (width, height))
        assert restore_and_judge(rgb)[0].shape == rgb.shape


def test_hardly_any_real_photo_by_day_is_flagged(shared):
    photos = ((path, read_photo(path)) for path in (shared / "aerial").glob("*/*"))
    faults = {path.name: quality_fault(rgb) for path, rgb in photos if np.median(rgb[::16, ::16]) > 16}
    assert faults["0000316_00401_d_0000521.jpg"] == "blurred by motion"
    assert sum(map(bool, faults.values())) < 0.02 * len(faults)
