"""This computer's drives and folders. A browser tells a page no paths, so the page chooses from these."""

from __future__ import annotations

import os
from contextlib import suppress
from pathlib import Path
from typing import Any, Sequence

import platformdirs
import psutil

from sar_detect.errors import UsageError
from sar_detect.sources.discovery import VIDEO_SUFFIXES
from sar_detect.sources.photos import PHOTO_SUFFIXES
from sar_detect.store.folder import RECORDS_FILE
from sar_detect.store.identity import printable, stored_path

_MOUNTS = ("/media/", "/run/media/", "/mnt/", "/Volumes/")
_MOST_LISTED = 2000


def drives() -> list[dict[str, Any]]:
    """Cards first. Every camera writes a DCIM folder."""
    found = []
    for partition in psutil.disk_partitions():
        root = Path(partition.mountpoint)
        if root.drive or partition.mountpoint.startswith(_MOUNTS):
            found.append({**_entry(root), "is_card": os.path.isdir(root / "DCIM")})  # noqa: PTH112  (it never raises)
    return sorted(found, key=lambda drive: not drive["is_card"])


def places() -> list[dict[str, Any]]:
    usual = (
        platformdirs.user_desktop_dir(),
        platformdirs.user_documents_dir(),
        platformdirs.user_downloads_dir(),
        platformdirs.user_pictures_dir(),
    )
    return [_entry(path) for path in (Path.home(), *map(Path, usual)) if path.is_dir()] + drives()


def given_path(text: str) -> Path:
    """Windows' "Copy as path" adds quotes."""
    path = Path(os.path.expanduser(stored_path(text.strip().strip('"'))))  # noqa: PTH111  (it never raises)
    if not (path.is_absolute() and os.path.exists(path)):  # noqa: PTH110
        raise UsageError(f"There is no {printable(path)} on this computer. Is the card still in?")
    return path


def list_folder(path: Path, suffixes: Sequence[str]) -> dict[str, Any]:
    """A folder, or a file's: its subfolders, its files with one of `suffixes`, and what it has to search."""
    folder = path if path.is_dir() else path.parent
    folders: list[Path] = []
    files: list[Path] = []
    try:
        entries = sorted(os.scandir(folder), key=lambda entry: entry.name.casefold())
    except OSError as error:
        raise UsageError(f"{printable(folder)} cannot be opened ({error.strerror}).") from None
    for entry in entries:
        with suppress(OSError):
            if not entry.name.startswith((".", "$")):
                (folders if entry.is_dir() else files).append(Path(entry.path))
    chosen = [path for path in files if path.suffix.lower() in suffixes]
    return {
        **_entry(folder),
        "named": printable(path),
        "parent": printable(folder.parent) if folder.parent != folder else None,
        "folders": [_entry(path) for path in folders[:_MOST_LISTED]],
        "files": [_entry(path) for path in chosen[:_MOST_LISTED]],
        "unlisted": sum(max(len(each) - _MOST_LISTED, 0) for each in (folders, chosen)),
        "photos": sum(path.suffix.lower() in PHOTO_SUFFIXES for path in files),
        "videos": sum(path.suffix.lower() in VIDEO_SUFFIXES for path in files),
        "is_search": folder / RECORDS_FILE in files,
    }


def _entry(path: Path) -> dict[str, Any]:
    return {"name": printable(path.name or path), "path": printable(path)}
