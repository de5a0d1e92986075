"""Labelled photos with one person class, from COCO, VOC, YOLO or VisDrone labels."""

from __future__ import annotations

import os
import re
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Collection, Sequence

import numpy as np
from PIL import Image

from sar_detect.boxes import areas
from sar_detect.errors import UsageError
from sar_detect.evaluation import label_formats as formats
from sar_detect.evaluation.label_formats import Entry
from sar_detect.evaluation.photo_index import PhotoIndex, files_under, is_counterpart, root_of_set
from sar_detect.models.classes import PERSON_NAME

KIND_OF_PERSON = re.compile(r"(?<![a-z])((wo)?m[ae]n|child(ren)?|hiker|casualty)(?![a-z])", re.IGNORECASE)
IGNORED_NAME = re.compile(r"ignored?([ _-]?regions?)?", re.IGNORECASE)
CLASS_NAME_FILES = ("*.yaml", "*.yml", "*.names", "classes.txt")
# AFO labels each photo three times. Only its six-class folder tells people from boards and buoys.
AFO_FOLDER, AFO_CLASSES = "6categories", ("human", "board", "boat", "buoy", "sailboat", "kayak")
AFO_COARSE_FOLDERS = ("1category", "2categories")
EXIF_ORIENTATION = 0x0112


@dataclass(frozen=True, eq=False)
class LabelledPhoto:
    """Boxes are float32 (N, 4), in upright pixels. An ignore region counts as neither person nor ground."""

    path: Path
    size_wh: tuple[int, int]
    xyxy: np.ndarray
    ignore_xyxy: np.ndarray
    source: str = ""  # the data set
    group: str = ""  # the site or clip


def read_labels(
    path: str | Path, photos: str | Path | None = None, person_classes: Collection[str] = ()
) -> list[LabelledPhoto]:
    """Read a COCO file, or one VOC, YOLO or VisDrone file, or a folder of them.

    Photos are looked for under `photos`, or else beside the labels as published sets lay them out.
    `person_classes` gives the names (or numbers, without names) of the classes to keep, if they are unusual.
    """
    path = Path(os.path.abspath(path))  # noqa: PTH100 (resolving a link would part labels from their photos)
    if not path.exists():
        raise UsageError(f"{path} does not exist")
    index = PhotoIndex(
        Path(photos).absolute() if photos else root_of_set(path if path.is_dir() else path.parent)
    )
    entries, classes = _parse(path, index)
    people = _person_classes(path, classes, entries, person_classes)

    located: dict[Path, Entry] = {}
    for entry in entries:
        photo = index.find(entry.photo_names, entry.file)
        if photo is None:
            raise UsageError(
                f"{entry.file} labels the photo {entry.photo_names[-1]}, which is not under {index.root}: "
                "name the photos' folder with --photos"
            )
        if located.setdefault(photo, entry) is not entry:
            raise UsageError(f"{photo} is labelled twice, in {located[photo].file} and {entry.file}")
    if path.is_dir() and entries[0].file.suffix.lower() != ".json":
        _add_photos_of_nobody(located, index)
    return [_labelled_photo(photo, entry, people) for photo, entry in located.items()]


def _parse(path: Path, index: PhotoIndex) -> tuple[list[Entry], set[str]]:
    """The entries, and the classes that the set declares."""
    files = _label_files(path, index) if path.is_dir() else [path]
    names_near = lru_cache(maxsize=None)(_class_names)
    entries: list[Entry] = []
    classes: set[str] = set()
    for file in files:
        suffix = file.suffix.lower()
        if suffix == ".json":
            entries, names = formats.parse_coco(file)
            classes.update(names)
        elif suffix == ".xml":
            entries.append(formats.parse_voc(file))
        elif suffix == ".txt":
            entries.append(formats.parse_rows(file, names_near(file.parent)))
            classes.update(names_near(file.parent) if entries[-1].is_normalised else ["pedestrian"])
        else:
            raise UsageError(
                f"{file} is not a label file: give a COCO .json file, or a folder of .xml or .txt"
            )
    if not entries:
        raise UsageError(f"{path} holds no COCO, VOC, YOLO or VisDrone labels")
    return entries, classes


def _label_files(folder: Path, index: PhotoIndex) -> list[Path]:
    files = [
        file
        for file in files_under(folder, (".xml", ".txt"))
        if (file.parent == folder or file.parent.name not in AFO_COARSE_FOLDERS)
        and (
            file.suffix.lower() == ".xml"
            or file.stem.lower() in index.by_stem
            or formats.holds_rows_of_numbers(file)
        )
    ]
    if files:
        return files
    files = list(files_under(folder, (".json",)))
    if len(files) > 1:
        raise UsageError(f"{folder} holds {len(files)} JSON files: name the one to read, such as {files[0]}")
    return files


def _class_names(label_folder: Path) -> Sequence[str]:
    if label_folder.name in AFO_COARSE_FOLDERS:
        raise UsageError(f"{label_folder} does not tell people from other objects: use AFO's {AFO_FOLDER}")
    if label_folder.name == AFO_FOLDER:
        return AFO_CLASSES
    root = root_of_set(label_folder)
    # Some tools write set/train/labels, with the names in set/data.yaml.
    beside_splits = [root.parent] if root.name.lower() in ("train", "val", "valid", "test") else []
    for folder in (label_folder, label_folder.parent if root != label_folder else root, root, *beside_splits):
        for pattern in CLASS_NAME_FILES:
            for file in sorted(folder.glob(pattern)):
                if not file.name.startswith(".") and (names := formats.parse_class_names(file)):
                    return names
    return ()


def _person_classes(path: Path, declared: set[str], entries: list[Entry], asked: Collection[str]) -> set[str]:
    classes = declared | {label.class_name for entry in entries for label in entry.labels}
    listed = ", ".join(sorted(classes)[:20])
    if asked:
        if unknown := {name.lower() for name in asked} - {name.lower() for name in classes}:
            raise UsageError(f"{path} has no class {', '.join(sorted(unknown))}; its classes are {listed}")
        return {name for name in classes if name.lower() in {wanted.lower() for wanted in asked}}
    people = {name for name in classes if PERSON_NAME.fullmatch(name.strip())}
    is_unclear = any(PERSON_NAME.search(name) or KIND_OF_PERSON.search(name) for name in classes - people)
    if is_unclear or (not people and classes - {"0"}):
        raise UsageError(f"{path} has the classes {listed}: say which are people with --person-class")
    return people or {"0"}  # a YOLO set of one unnamed class


def _add_photos_of_nobody(located: dict[Path, Entry], index: PhotoIndex) -> None:
    """YOLO sets and HERIDAL have no label file for a photo with nobody in it."""
    neighbours = {
        photo.parent: entry
        for photo, entry in located.items()
        if is_counterpart(entry.file.parent, photo.parent)
    }
    for namesakes in index.by_stem.values():
        taken = {photo.parent for photo in namesakes if photo in located}  # a.png may be a copy of a.jpg
        for photo in namesakes:
            if photo.parent in neighbours and photo.parent not in taken:
                taken.add(photo.parent)
                neighbour = neighbours[photo.parent]
                located[photo] = Entry(neighbour.file, [], source=neighbour.source)


def _labelled_photo(photo: Path, entry: Entry, people: set[str]) -> LabelledPhoto:
    width, height = size_wh = _upright_size_wh(photo)
    if entry.size_wh not in (None, size_wh):
        raise UsageError(
            f"{entry.file} takes {photo.name} to be {'x'.join(map(str, entry.size_wh or ()))} px, "
            f"but upright it is {width}x{height}: its boxes would land in the wrong place"
        )
    labels = [
        label
        for label in entry.labels
        if label.class_name in people or IGNORED_NAME.fullmatch(label.class_name)
    ]
    corner = np.array([width, height, width, height])
    xyxy = np.array([label.xyxy for label in labels]).reshape(-1, 4) * (corner if entry.is_normalised else 1)
    is_sound = np.isfinite(xyxy).all(1) & (
        np.maximum(xyxy[:, :2], 0) <= np.minimum(xyxy[:, 2:], size_wh)
    ).all(1)
    if not is_sound.all():
        raise UsageError(
            f"{entry.file} has a box for {photo.name} that is inside out or off its {width}x{height} px: "
            f"corners {xyxy[~is_sound][0].round(1).tolist()}"
        )
    xyxy = xyxy.clip(0, corner).astype(np.float32)
    is_person = np.array([label.class_name in people and not label.is_doubtful for label in labels], bool)
    has_area = areas(xyxy) > 0  # VisDrone has a few boxes of no height
    return LabelledPhoto(
        photo, size_wh, xyxy[has_area & is_person], xyxy[has_area & ~is_person], entry.source, entry.group
    )


def _upright_size_wh(photo: Path) -> tuple[int, int]:
    try:
        with Image.open(photo) as image:
            # Pillow turns a TIFF itself, and would decode a whole PNG to look for tags behind its pixels.
            has_tags = image.format != "TIFF" and "exif" in image.info
            is_on_its_side = has_tags and image.getexif().get(EXIF_ORIENTATION) in (5, 6, 7, 8)
            return (image.height, image.width) if is_on_its_side else image.size
    except (OSError, Image.DecompressionBombError) as error:
        raise UsageError(f"{photo} cannot be read: {error}") from error
