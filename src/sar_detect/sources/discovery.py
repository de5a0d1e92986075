"""From the files, folders and globs that a user names, to every file that they hold, sorted by kind."""

from __future__ import annotations

import glob
import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import Callable, Iterable

from sar_detect.errors import UsageError
from sar_detect.sources.mosaics import kind_of_map
from sar_detect.sources.photos import PHOTO_SUFFIXES, RAW_SUFFIXES

VIDEO_SUFFIXES = frozenset(
    {".mp4", ".mov", ".m4v", ".ts", ".mts", ".m2ts", ".mkv", ".avi", ".webm", ".mpg", ".mpeg", ".wmv", ".flv"}
    | {".h264", ".h265", ".264", ".265", ".hevc", ".mjpeg", ".3gp", ".mxf", ".m2t", ".asf"}
)
# Imagery that cannot be read is still listed with the photos, so that it is reported as not searched.
_UNREADABLE_IMAGERY = frozenset(
    {".heic", ".heif", ".hif", ".avif", ".jxl", ".jp2", ".gif", ".ppm", ".pgm", ".psd"}
    | {".insp", ".insv", ".osv", ".360", ".seq", ".irg"}
)
_ARCHIVES = (".zip", ".7z", ".rar", ".tar", ".tgz")
# Files that stand for imagery which is not at hand.
_STAND_INS = {
    ".icloud": "it is still in iCloud; download it",
    **dict.fromkeys(_ARCHIVES, "it is an archive, and may hold photos; unpack it"),
}
# What cameras write beside photos and videos: logs, and small copies that must not pass for the real thing.
_SIDECARS = frozenset(
    {".srt", ".lrf", ".lrv", ".thm", ".scr", ".mrk", ".xmp", ".nav", ".obs", ".bin", ".rtk", ".tlog", ".db"}
)
_SYSTEM_FOLDERS = frozenset({"system volume information", "$recycle.bin", "__macosx", "lost+found", "@eadir"})
_PICTURE_SIGNATURES = (b"\xff\xd8\xff", b"\x89PNG")


@dataclass
class Inputs:
    """Each file is in one list, once, under the path by which the user named it."""

    photos: list[Path] = field(default_factory=list)
    videos: list[Path] = field(default_factory=list)
    mosaics: list[Path] = field(default_factory=list)  # among `photos` until `sort_out_maps`
    elevations: list[Path] = field(default_factory=list)  # likewise
    raws: list[Path] = field(default_factory=list)
    hidden: list[Path] = field(default_factory=list)  # files and whole folders
    others: list[Path] = field(default_factory=list)
    unreadable: dict[Path, str] = field(default_factory=dict)  # with the reason
    folders: list[Path] = field(default_factory=list)  # those that were listed whole

    @property
    def to_search(self) -> list[Path]:
        return [*self.unreadable, *self.photos, *self.raws, *self.mosaics, *self.videos]

    def sort_out_maps(self) -> None:
        """Take from the photos those TIFF files that have a grid."""
        photos, self.photos = self.photos, []
        lists = {"mosaic": self.mosaics, "elevation": self.elevations, None: self.photos}
        for path in photos:
            lists[kind_of_map(path)].append(path)


def find_photos(inputs: Iterable[str | os.PathLike[str]]) -> list[Path]:
    """The photos among files, folders (with their subfolders) and globs, without hidden ones."""
    found = discover(inputs)
    for path, reason in found.unreadable.items():
        if path.suffix.lower() not in _ARCHIVES:  # a data set often lies beside the archive that it came in
            raise UsageError(f"{path}: {reason}")
    return found.photos


def discover(
    inputs: Iterable[str | os.PathLike[str]], is_excluded: Callable[[Path], bool] = lambda _: False
) -> Inputs:
    """Sort all that `inputs` hold, but for what `is_excluded` within them. A name of nothing is refused."""
    walk = _Walk(is_excluded)
    for name in inputs:
        expanded = os.path.expanduser(name)  # noqa: PTH111  (Windows shells expand neither ~ nor *)
        if os.path.lexists(expanded):
            walk.add(Path(expanded), named=True)
            continue
        matches = _matches(Path(expanded)) if _is_pattern(expanded) else []
        if not matches:
            cure = "; Windows misreads a backslash before a closing quote" if '"' in expanded else ""
            raise UsageError(f"{name}: no such file or folder{cure}")
        for match in matches:
            walk.add(Path(match), named=False)
    return walk.found


def _is_pattern(text: str) -> bool:
    return glob.escape(text) != text


def _matches(pattern: Path) -> list[str]:
    """`*.jpg` also means `*.JPG`: cameras differ, and half a card must not go unsearched for that."""
    if _is_pattern(pattern.name) and pattern.suffix[1:].isalnum():
        any_case = "".join(f"[{letter.lower()}{letter.upper()}]" for letter in pattern.suffix[1:])
        pattern = pattern.with_suffix(f".{any_case}")
    # Brackets in the name of a folder that exists are no pattern.
    folder = next(filter(os.path.isdir, pattern.parents), Path(pattern.anchor))
    pattern = glob.escape(str(folder)) / pattern.relative_to(folder)
    return sorted(glob.glob(str(pattern), recursive=True))  # noqa: PTH207  (it may be absolute)


class _Walk:
    def __init__(self, is_excluded: Callable[[Path], bool]) -> None:
        self.found = Inputs()
        self._is_excluded = is_excluded
        self._seen: set[str] = set()

    def add(self, path: Path, named: bool) -> None:
        stand_in = _STAND_INS.get(path.suffix.lower())
        is_hidden = path.name.startswith("._" if named or stand_in else ".")
        if is_hidden or path.name.lower() in _SYSTEM_FOLDERS:  # a shell's `card/*` names those too
            self.found.hidden.append(path)
            return
        real_path = os.path.realpath(path)  # links are followed, and may form loops
        if real_path in self._seen or (not named and self._is_excluded(path)):
            return
        self._seen.add(real_path)
        try:
            if path.is_dir():
                for child in sorted(path.iterdir()):
                    self.add(child, named=False)
                self.found.folders.append(path)
            elif stand_in:
                self.found.unreadable[path] = stand_in
            elif path.is_file():
                self._list_for(path, named).append(path)
            else:
                self.found.unreadable[path] = "it is a broken link, or is not an ordinary file"
        except OSError as error:
            self.found.unreadable[path] = f"it cannot be read ({str(error.strerror).lower()})"

    def _list_for(self, path: Path, named: bool) -> list[Path]:
        suffix = path.suffix.lower()
        if suffix in VIDEO_SUFFIXES:
            return self.found.videos
        if suffix in RAW_SUFFIXES:
            return self.found.raws
        if suffix in _SIDECARS:
            return self.found.others
        if named or suffix in PHOTO_SUFFIXES or suffix in _UNREADABLE_IMAGERY:
            return self.found.photos
        with path.open("rb") as file:  # recovery tools and uploads lose suffixes
            head = file.read(8)
        if head.startswith(_PICTURE_SIGNATURES):
            return self.found.photos
        return self.found.videos if head[4:] == b"ftyp" else self.found.others
