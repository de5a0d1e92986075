"""A trained cascade is one thing: the folder that `sar-train fit` wrote.

msgspec reads the annotations at run time, so they keep to Python 3.8.
"""

import json
import os
from pathlib import Path
from typing import Iterable, List, Optional, Sequence, Type, TypeVar, Union

import msgspec

from sar_detect.errors import UsageError
from sar_detect.files import write_atomically
from sar_detect.models.bundle import BUNDLED, bundled_model

DESCRIPTION = "cascade.json"
FORMAT_VERSION = 1
_BUNDLED_PREFIX = "bundled:"
_USUAL_NAMES = ("scout", "expert", "expert_large", "judge", "sieve")

_Fields = TypeVar("_Fields")


class _Description(msgspec.Struct):
    models: List[str]  # files in the folder, or "bundled:NAME"
    format_version: int = FORMAT_VERSION


class _Ssod(msgspec.Struct):
    teachers: List[str] = []


class _Settings(msgspec.Struct):
    """What training noted when it began one model."""

    search_with: List[str] = []
    role: Optional[str] = None
    start_from: Optional[str] = None
    distil: Optional[str] = None
    ssod: Optional[_Ssod] = None


def model_files(paths: Iterable[Union[str, os.PathLike]]) -> List[Path]:
    """The paths, with each folder replaced by the models to search with."""
    return [file for path in map(Path, paths) for file in (_models_in(path) if path.is_dir() else [path])]


def describe_folder(folder: Path, models: Sequence[Path]) -> None:
    """Of models that are in it, or bundled."""
    names = [_BUNDLED_PREFIX + model.stem if model.parent == BUNDLED else model.name for model in models]
    write_atomically(
        folder / DESCRIPTION, msgspec.json.format(msgspec.json.encode(_Description(names))) + b"\n"
    )


def _models_in(folder: Path) -> List[Path]:
    names = _described(folder) if (folder / DESCRIPTION).exists() else _trained(folder)
    names = names or [f"{name}.onnx" for name in _USUAL_NAMES if (folder / f"{name}.onnx").is_file()]
    if not names:
        raise UsageError(
            f"{folder} holds no trained cascade: give the --out of `sar-train fit`, or each model's file"
        )
    files = [
        bundled_model(name[len(_BUNDLED_PREFIX) :]) if name.startswith(_BUNDLED_PREFIX) else folder / name
        for name in names
    ]
    for file in files:
        if not file.is_file():
            raise UsageError(
                f"{folder} lacks {file.name}: copy the whole folder, or repeat `sar-train fit` to finish it"
            )
    return files


def _described(folder: Path) -> List[str]:
    description = _read(folder / DESCRIPTION, _Description)
    if description.format_version > FORMAT_VERSION:
        raise UsageError(f"{folder} was trained by a later sar-detect: upgrade this one")
    return description.models


def _trained(folder: Path) -> List[str]:
    """Without a description, the settings say what `Recipe.products` did."""
    settings = {path.parent.name: _read(path, _Settings) for path in sorted(folder.glob("*/settings.json"))}
    if chosen := next((each.search_with for each in settings.values() if each.search_with), None):
        return [name if name.startswith(_BUNDLED_PREFIX) else f"{name}.onnx" for name in chosen]
    teachers = {
        name
        for each in settings.values()
        for name in (each.start_from, each.distil, *(each.ssod.teachers if each.ssod else ()))
    }
    files = [
        f"{name}.onnx" for name, each in settings.items() if name not in teachers and each.role != "teacher"
    ]
    # The first expert screens every candidate, so it is the smallest.
    return sorted(files, key=lambda name: (folder / name).stat().st_size if (folder / name).exists() else 0)


def _read(path: Path, kind: Type[_Fields]) -> _Fields:
    try:
        return msgspec.convert(json.loads(path.read_bytes()), kind)
    except (ValueError, msgspec.ValidationError) as error:
        raise UsageError(f"{path} cannot be read ({error}): mend it, or give each model's file") from error
