"""Pairs a thermal photo with the colour ones taken with it, and the sightings on which they agree."""

from __future__ import annotations

import re
from collections import defaultdict
from datetime import datetime
from pathlib import PurePath
from typing import Hashable, Iterable, Iterator, NamedTuple

import numpy as np

from sar_detect.mission.association import best_pairs
from sar_detect.mission.finds import agreed
from sar_detect.mission.twins import Alignment
from sar_detect.store.records import PhotoRecord, PictureRecord, Record, Sighting, boxes_of

# DJI_0007_T beside DJI_0007_W, with or without a time before the number; Autel's IRX_0007 beside MAX_0007.
_NUMBERED = re.compile(
    r"(?:DJI_(?:\d{14}_)?(\d{4})_(?:[TWVZ]|THRM|WIDE|ZOOM)|(?:IRX|MAX)_(\d+))(?![a-z\d])", re.I
)
_SENSOR_WORD = re.compile(r"(?<![a-z])(thermal|infrared|lwir|ir|[trvwz]|rgb|vis(ible|ual)?|colou?r)(?![a-z])")
_NAMESAKES_S, _OTHERS_S = 3, 1  # how far apart their clocks may read
_SAME_PLACE_DEG = 5e-5
_MOST_WEAK = 5  # of each photo: among more, some would agree by chance


class _Shot(NamedTuple):
    key: str
    sensor: str
    folder: PurePath
    name: str  # without what tells the sensor
    is_numbered: bool  # by a camera that gives twins one number
    second: int | None
    fix: tuple[float, float] | None

    @classmethod
    def of(cls, record: PhotoRecord) -> _Shot:
        path = PurePath(record.path or record.source)
        numbered = _NUMBERED.search(path.stem)
        name = (
            (numbered[1] or numbered[2]) if numbered else _SENSOR_WORD.sub("", path.stem.lower()).strip("_- ")
        )
        taken_at = record.taken_at and datetime.fromisoformat(record.taken_at)
        second = round((taken_at - datetime(2000, 1, 1)).total_seconds()) if taken_at else None
        return cls(
            record.key, record.sensor, path.parent, name, bool(numbered), second, record.tagged_pose.fix
        )

    def seconds_from(self, other: _Shot) -> int | None:
        return None if self.second is None or other.second is None else abs(self.second - other.second)

    def is_beside(self, other: _Shot) -> bool:
        if self.fix and other.fix:
            return bool(np.abs(np.subtract(self.fix, other.fix)).max() <= _SAME_PLACE_DEG)
        return self.folder == other.folder


class Shots:
    """A folder's photos, by name and by time."""

    def __init__(self, records: Iterable[Record]) -> None:
        self._index: dict[Hashable, dict[str, _Shot]] = defaultdict(dict)
        self._paired: set[str] = set()
        self._waiting = [each for each in records if isinstance(each, PhotoRecord) and each.was_searched]
        self._sensors = {record.sensor for record in self._waiting}

    def add(self, record: PhotoRecord) -> list[str]:
        """The keys of its twins among those added before."""
        self._waiting.append(record)
        self._sensors.add(record.sensor)
        if len(self._sensors) == 1:  # most folders never need the index
            return []
        for each in self._waiting:
            shot = _Shot.of(each)
            for slot in shot.name, shot.second:
                self._index[slot][shot.key] = shot
            self._paired.update([each.key] * bool(each.twins))
        self._waiting = []
        keys = [twin.key for twin in list(self._namesakes(shot)) or self._nearest_in_time(shot)]
        self._paired.update([*keys, record.key] if keys else ())
        return keys

    def _namesakes(self, shot: _Shot) -> Iterator[_Shot]:
        for other in self._index[shot.name].values():
            seconds = shot.seconds_from(other)
            is_together = shot.folder == other.folder if seconds is None else seconds <= _NAMESAKES_S
            if other.sensor != shot.sensor and is_together:
                yield other

    def _nearest_in_time(self, shot: _Shot) -> list[_Shot]:
        if shot.second is None:
            return []
        near = [
            other
            for second in range(shot.second - _OTHERS_S, shot.second + _OTHERS_S + 1)
            for other in self._index.get(second, {}).values()
            if other.sensor != shot.sensor and other.key not in self._paired
            if not (shot.is_numbered and other.is_numbered) and shot.is_beside(other)
        ]
        return sorted(near, key=lambda other: shot.seconds_from(other) or 0)[:1]


def pair(record: PictureRecord, twin: PictureRecord, min_score: float) -> None:
    """Link two photos, and each of `record`'s sightings to the same thing in `twin`.

    Weak candidates that the other sensor bears out become detections.
    """
    record.twins, twin.twins = (
        [*dict.fromkeys([*a.twins, b.key])] for a, b in ((record, twin), (twin, record))
    )
    alignment = Alignment.of(record, twin)
    own, others = (_candidates(each, _MOST_WEAK * alignment.is_known) for each in (record, twin))
    linked = {id_ for each in (*own, *others) if each.twin for id_ in (each.id, each.twin)}
    own = [each for each in own if each.id not in linked]
    others = [each for each in others if not any(mine.twin == each.id for mine in record.sightings)]
    scores = np.array([[agreed(a.score, b.score) for b in others] for a in own]).reshape(
        len(own), len(others)
    )
    fits = np.maximum(1 - alignment.misfits(boxes_of(own), boxes_of(others)) ** 2, 0)
    for at, twins_at in best_pairs(fits * scores * (scores >= min_score)).items():
        own[at].twin = others[twins_at].id
        for photo, sighting in (record, own[at]), (twin, others[twins_at]):
            sighting.score = max(sighting.score, min_score)  # or readers' thresholds would hide it
            photo.promote(sighting)


def _candidates(record: PictureRecord, most_weak: int) -> list[Sighting]:
    weak = sorted((each for each in record.weak if not each.is_clue), key=lambda each: -each.score)
    return [each for each in record.detections if not each.is_clue] + weak[:most_weak]
