import io
import struct
import zlib

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageOps

from sar_detect.sources.photos import PhotoError, decode_photo, read_photo, read_photo_size, rgb_from_pil

RGB = np.zeros((48, 80, 3), np.uint8)
RGB[:16, :32], RGB[32:, 48:] = (250, 10, 10), (10, 10, 250)
NOISE = np.random.default_rng(0).integers(0, 256, (96, 128, 3), np.uint8)


def encoded(rgb, file_format="JPEG", **options):
    file = io.BytesIO()
    Image.fromarray(rgb).save(file, file_format, **options)
    return file.getvalue()


def assert_alike(found, wanted):
    assert found.shape == wanted.shape and found.dtype == np.uint8 and found.flags.c_contiguous
    assert np.abs(found.astype(int) - wanted).mean() < 4


@pytest.mark.parametrize("suffix", [".jpg", ".png", ".tif", ".webp"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_every_orientation_is_upright_by_every_route(tmp_path, suffix, orientation):
    undo = {2: 0, 3: 3, 4: 1, 5: 5, 6: 2, 7: 6, 8: 4}.get(orientation)
    stored = Image.fromarray(RGB) if undo is None else Image.fromarray(RGB).transpose(undo)
    exif = Image.Exif()
    exif[0x0112] = orientation
    path = tmp_path / f"수색 été{suffix}"
    stored.save(path, exif=exif)
    assert_alike(read_photo(path), RGB)
    assert read_photo_size(path) == (80, 48)
    with path.open("rb") as file:
        assert_alike(rgb_from_pil(Image.open(file)), RGB)


@pytest.mark.parametrize(
    ("mode", "suffix"), [("RGBA", ".tif"), ("RGBA", ".png"), ("CMYK", ".jpg"), ("P", ".png")]
)
def test_other_colour_modes_become_rgb(tmp_path, mode, suffix):
    path = tmp_path / f"a{suffix}"
    Image.fromarray(RGB).convert(mode, palette=Image.Palette.ADAPTIVE).save(path)
    assert_alike(read_photo(path), RGB)


def test_twelve_bits_in_a_sixteen_bit_file_are_not_black():
    rgb = decode_photo(encoded(np.array([[0, 2048, 4095]], np.uint16), "TIFF"), "a.tif")
    assert rgb[0].tolist() == [[0] * 3, [128] * 3, [255] * 3]


def test_a_jpeg_with_a_preview_gives_the_full_picture():
    data = encoded(RGB, "MPO", save_all=True, append_images=[Image.new("RGB", (16, 16))])
    assert Image.open(io.BytesIO(data)).format == "MPO"
    assert_alike(decode_photo(data, "DJI_0001.JPG"), RGB)


def test_padding_is_not_damage():
    data = encoded(RGB)
    assert_alike(decode_photo(data[:-2] + bytes(40) + data[-2:] + b"trailer", "a.jpg"), RGB)
    assert_alike(decode_photo(data.replace(b"\xff\xdb", b"\0\0\xff\xdb", 1), "a.jpg"), RGB)


def png_claiming(width, height):
    data = encoded(RGB, "PNG")
    header = b"IHDR" + struct.pack(">II", width, height) + data[24:29]
    return data[:12] + header + struct.pack(">I", zlib.crc32(header)) + data[33:]


JPEG = encoded(NOISE)
BAD_FILES = {
    "empty.jpg": (b"", "empty"),
    "text.jpg": (b"hello", "not a JPEG"),
    "cut.jpg": (JPEG[: len(JPEG) // 2], "ends early"),
    "cut.png": (encoded(NOISE, "PNG")[:9000], "ends early"),
    "cut_and_closed.jpg": (JPEG[: len(JPEG) // 2] + b"\xff\xd9", "damaged"),
    "hole.jpg": (JPEG[:2000] + JPEG[4000:], "damaged"),
    "heights.tif": (encoded(np.ones((8, 8), np.float32), "TIFF"), "not a photo"),
    "pages.tif": (encoded(RGB, "TIFF", save_all=True, append_images=[Image.fromarray(RGB)]), "several"),
    "raw.dng": (encoded(RGB, "TIFF"), "RAW"),
    "large.png": (png_claiming(16000, 16000), "250 megapixels"),
    "vast.png": (png_claiming(90000, 90000), "250 megapixels"),
}


@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
@pytest.mark.parametrize("name", BAD_FILES)
def test_a_bad_file_fails_with_its_name_and_cause(tmp_path, name):
    data, cause = BAD_FILES[name]
    (tmp_path / name).write_bytes(data)
    with pytest.raises(PhotoError, match=f"{name}: .*{cause}"):
        read_photo(tmp_path / name)


@pytest.mark.filterwarnings("ignore")
@given(st.sampled_from(["JPEG", "PNG", "WEBP"]), st.integers(0, 700), st.binary(min_size=1, max_size=3))
def test_any_damage_gives_a_picture_or_a_photo_error(file_format, at, junk):
    data = encoded(NOISE, file_format)
    try:
        assert decode_photo(data[:at] + junk + data[at + len(junk) :], "a").shape[2] == 3
    except PhotoError as error:
        assert error.reason


def test_real_files_match_pillow_or_fail(shared):
    failed = set()
    for path in (shared / "field").rglob("*"):
        if path.suffix.lower() not in (".jpg", ".png", ".tif"):
            continue
        try:
            rgb = read_photo(path)
        except PhotoError:
            failed.add(path.name)
            continue
        if "grey16" in path.name:
            assert rgb.max() > 200 and rgb.std() > 5
        elif "truncated" in path.name:  # its raw counts are whole, and show the corner that its picture lacks
            assert rgb[-16:, -64:].std() > 2
        else:
            with Image.open(path) as image:
                assert_alike(rgb, np.asarray(ImageOps.exif_transpose(image).convert("RGBA"))[..., :3])
    assert failed == {"dsm.tif", "skydio_x2_dem.tif"}
