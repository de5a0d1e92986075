"""Makes records small enough for a Mission to hold hours of video, or a card of 20,000 photos."""

from __future__ import annotations

import sys
from typing import Any

from sar_detect.store.records import FrameRecord, PictureRecord

_NO_EVIDENCE: dict[int, float] = {}


class Sharing:
    """Equal values become one object, since a number or a name takes more memory than a reference to it."""

    def __init__(self) -> None:
        self._previous: PictureRecord | None = None
        self._floats: dict[Any, Any] = {}  # all are rounded, so there are few
        self._integers: dict[Any, Any] = {}

    def share(self, record: PictureRecord) -> None:
        # A video's frames repeat them all.
        for name in "source", "path", "id", "run", "lens", "placement", "colours":
            if getattr(record, name) == getattr(self._previous, name, None):
                setattr(record, name, getattr(self._previous, name, None))
        self._previous, rounded, integer = record, self._floats.setdefault, self._integers.setdefault
        if record.measured:
            record.aircraft = record.measured.pose
        for each in record.sightings:
            each.size_m = rounded(each.size_m, each.size_m)
            each.box = tuple(map(rounded, each.box, each.box))
            each.spread_m = each.spread_m and tuple(map(rounded, each.spread_m, each.spread_m))
            each.score, each.error_m = rounded(each.score, each.score), rounded(each.error_m, each.error_m)
            if each.track:
                each.track, each.find = integer(each.track, each.track), integer(each.find, each.find)
                each.picture = each.picture and sys.intern(each.picture)


def thin_frame(record: FrameRecord) -> None:
    """Once it is stored and its tracks have their evidence. Only pictured sightings keep an embedding."""
    record.evidence = _NO_EVIDENCE
    for each in record.sightings:
        each.embedding = each.embedding if each.id in (each.picture or "") else None
