"""Several labelled sets as one COCO file with one person class, as in the paper's Table 1."""

from __future__ import annotations

import json
import os
from pathlib import Path
from typing import Sequence

from sar_detect.errors import UsageError
from sar_detect.evaluation.coco import to_coco
from sar_detect.evaluation.labels import LabelledPhoto
from sar_detect.files import write_atomically


def write_coco(photos: Sequence[LabelledPhoto], path: Path) -> None:
    """The photos stay where they are, and the file names them relative to itself. It replaces no file."""
    if path.exists():
        raise UsageError(f"{path} exists already: remove it, or name another file")
    seen: set[Path] = set()
    for photo in photos:
        if photo.path.resolve() in seen:
            raise UsageError(f"{photo.path} is in two of the sets, so its people would count twice")
        seen.add(photo.path.resolve())
    folder = path.parent.resolve()
    text = json.dumps(to_coco(photos, [_name_from(folder, photo.path) for photo in photos]))
    write_atomically(path, text.encode())


def _name_from(folder: Path, photo: Path) -> str:
    is_on_same_drive = photo.drive == folder.drive
    return Path(os.path.relpath(photo, folder) if is_on_same_drive else photo).as_posix()
