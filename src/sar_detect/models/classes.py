"""Which class names mean a person."""

from __future__ import annotations

import re
from typing import Sequence

CHOICE_KEY = "person_classes"  # in a model's metadata: what --class chose when the file was made, as JSON

PERSON_NAME = re.compile(
    r"((sea|earth)[ _-]?)?(people|(person|pedestrian|human|swimmer|floater|victim|survivor)s?)", re.IGNORECASE
)
# What YOLO trainers call a class that has no name, as when all classes are trained as one.
_PLACEHOLDER = re.compile(r"item|object|(class)?_?0", re.IGNORECASE)


def person_classes(names: Sequence[str]) -> list[int]:
    """The indices of a model's classes that are people."""
    if len(names) == 1 and _PLACEHOLDER.fullmatch(names[0]):
        return [0]
    return [index for index, name in enumerate(names) if PERSON_NAME.fullmatch(name.strip())]


def class_indices(names: Sequence[str] | None, choice: str) -> list[int]:
    """What a name, or else a number from 0, means among these classes. Any number may be an unnamed class."""
    wanted = choice.strip().casefold()
    named = [index for index, name in enumerate(names or ()) if name.strip().casefold() == wanted]
    is_number = wanted.isdecimal() and len(wanted) < 10 and (names is None or int(wanted) < len(names))
    return named or ([int(wanted)] if is_number else [])


def class_advice(names: Sequence[str] | None) -> str:
    if names is None:
        return "It does not name them, so choose the people by number, as in --class 0"
    listed = ", ".join(f"{index} {name}" for index, name in enumerate(names[:100]))
    return f"Choose the people with --class, by name or number: {listed}"
