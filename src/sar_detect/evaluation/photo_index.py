"""Finding the photo that a label is about, in the folder layouts that published sets use."""

from __future__ import annotations

import os
import re
from collections import defaultdict
from functools import cached_property
from pathlib import Path, PurePosixPath
from typing import Iterator, Sequence

from sar_detect.errors import UsageError

PHOTO_SUFFIXES = (".jpg", ".jpeg", ".png", ".tif", ".tiff", ".bmp", ".webp")
LABEL_FOLDERS = ("labels", "annotations", "6categories")
PHOTO_FOLDERS = ("images", "jpegimages")


def files_under(folder: Path, suffixes: Sequence[str]) -> Iterator[Path]:
    # Not rglob: sets are often put together from links to folders, which it does not follow.
    for parent, folders, names in os.walk(folder, followlinks=True):
        folders[:] = sorted(name for name in folders if name[0] != "." and not _is_loop(Path(parent, name)))
        for name in sorted(names):
            if name.lower().endswith(tuple(suffixes)) and not name.startswith("."):
                yield Path(parent, name)


def root_of_set(label_folder: Path) -> Path:
    """The folder that holds both labels and photos: `set` for `set`, `set/labels` and `set/labels/train`."""
    for folder in (label_folder, label_folder.parent):
        if folder.name.lower() in LABEL_FOLDERS:
            return folder.parent
    return label_folder


def is_counterpart(label_folder: Path, photo_folder: Path) -> bool:
    """Whether, by convention, the first holds the labels of all the photos in the second."""

    def place(folder: Path) -> list[str]:
        return [part for part in folder.parts if part.lower() not in LABEL_FOLDERS + PHOTO_FOLDERS]

    return place(label_folder) == place(photo_folder)


class PhotoIndex:
    """The photos under a folder, by name."""

    def __init__(self, root: Path) -> None:
        self.root = root

    @cached_property
    def by_stem(self) -> dict[str, list[Path]]:
        photos = defaultdict(list)
        for path in files_under(self.root, PHOTO_SUFFIXES):
            photos[path.stem.lower()].append(path)
        return dict(photos)

    def find(self, names: Sequence[str], label_file: Path) -> Path | None:
        """Of several photos with one name, take that whose path is most like the label file's."""
        for name in names:
            as_path = PurePosixPath(name)
            has_suffix = as_path.suffix.lower() in PHOTO_SUFFIXES
            if has_suffix and (self.root / name).is_file():
                return self.root / name
            candidates = self.by_stem.get((as_path.stem if has_suffix else as_path.name).lower())
            if not candidates:
                continue
            words = _words(f"{label_file}/{name}")
            likeness = [(len(words & _words(str(path))), -len(path.parts)) for path in candidates]
            most = max(likeness)
            best = [path for path, like in zip(candidates, likeness) if like == most]
            if len(best) > 1:
                raise UsageError(
                    f"{label_file} could be about {best[0]} or {best[1]}: name their folder with --photos"
                )
            return best[0]
        return None


def _is_loop(folder: Path) -> bool:
    return folder.is_symlink() and any(map(folder.samefile, folder.parents))


def _words(path: str) -> set[str]:
    return set(re.split(r"[\W_]+", path.lower()))
