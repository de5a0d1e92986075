import pytest

from sar_detect.errors import UsageError
from sar_detect.sources.discovery import discover, find_photos


@pytest.fixture
def card(tmp_path):
    names = (
        "A.JPG b.jpg sub/c.png A.DNG clip.MP4 clip.SRT clip.LRF phone.HEIC notes.txt ._A.JPG .Trashes/d.jpg"
    )
    for name in [*names.split(), "System Volume Information/e.jpg"]:
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_bytes(b"x")
    for name in ("FILE0001.CHK", "clip.THM"):
        (tmp_path / name).write_bytes(b"\xff\xd8\xff\xe1")
    return tmp_path


def names(paths):
    return {path.name for path in paths}


def test_every_file_of_a_card_is_accounted_for(card):
    found = discover([card])
    assert names(found.photos) == {"A.JPG", "b.jpg", "c.png", "phone.HEIC", "FILE0001.CHK"}
    assert (names(found.videos), names(found.raws)) == ({"clip.MP4"}, {"A.DNG"})
    assert names(found.hidden) == {"._A.JPG", ".Trashes", "System Volume Information"}
    assert names(found.others) == {"clip.SRT", "clip.LRF", "clip.THM", "notes.txt"}


@pytest.mark.parametrize(
    ("pattern", "wanted"),
    [
        ("*.jpg", {"A.JPG", "b.jpg"}),
        ("?.jpg", {"A.JPG", "b.jpg"}),
        ("**/*.PNG", {"c.png"}),
        ("s*", {"c.png"}),
    ],
)
def test_globs(card, pattern, wanted):
    assert names(find_photos([card / pattern])) == wanted


def test_a_name_with_brackets_is_a_name(tmp_path):
    (tmp_path / "day [1].jpg").touch()
    assert names(find_photos([tmp_path / "day [1].jpg"])) == {"day [1].jpg"}


def test_a_glob_in_a_folder_with_brackets_stays_in_that_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for folder, name in (("day [1]", "a.jpg"), ("day 1", "b.jpg")):
        (tmp_path / folder).mkdir()
        (tmp_path / folder / name).touch()
    assert names(find_photos(["day [1]/*.jpg"])) == {"a.jpg"}


def test_a_file_reached_twice_is_listed_once_and_a_broken_link_is_reported(card):
    (card / "sub/loop").symlink_to(card)
    (card / "gone.jpg").symlink_to(card / "nowhere")
    found = discover([card / "A.JPG", card, card / "*.JPG"])
    assert len(found.photos) == 5
    assert names(found.unreadable) == {"gone.jpg"}


def test_imagery_that_is_not_at_hand_is_reported(tmp_path):
    for name in ("flight 2.ZIP", ".DJI_0001.JPG.icloud", "._flight 2.ZIP"):
        (tmp_path / name).touch()
    (tmp_path / "clip.MP4.part").write_bytes(b"\0\0\0\x18ftypmp42")
    found = discover([tmp_path])
    assert names(found.unreadable) == {"flight 2.ZIP", ".DJI_0001.JPG.icloud"}
    assert names(found.videos) == {"clip.MP4.part"}


@pytest.mark.parametrize("name", ["missing", "*.tiff", ""])
def test_a_name_of_nothing_is_refused(card, name, monkeypatch):
    monkeypatch.chdir(card)
    with pytest.raises(UsageError, match="no such file"):
        discover([card, name])
