"""The mission as the page receives it: once, the likeliest finds first, and from then on what changes."""

from __future__ import annotations

import secrets
import threading
from pathlib import Path
from typing import Any

from sar_detect.mission.finds import Find, FindKey
from sar_detect.mission.mission import Mission
from sar_detect.mission.plan import plan_version
from sar_detect.review.learning import Learner
from sar_detect.store.pictures import can_be_shown
from sar_detect.store.records import FrameRecord, GapRecord, PictureRecord, Record, WindowRecord

_FIRST_PART, _LATER_PARTS = 300, 3000  # finds and photos in one answer
_MOST_ORDERED = 300  # each verdict brings a new order, so nobody gets to its end


class Listing:
    """Hold `lock` to use `mission`. A cursor says how much of the log of changes a page has had."""

    def __init__(self, folder: Path) -> None:
        self.lock = threading.RLock()
        self._open(Mission(folder))

    def _open(self, mission: Mission) -> None:
        self.mission, self._epoch = mission, secrets.token_hex(4)
        self.learner, self._learnt = Learner(), 0  # so much of the log
        mission.take_changes()
        mission.verdicts.changed_looks.clear()
        self._order = {key: place for place, key in enumerate(mission.records)}
        finds = [find.key for find in mission.finds()]
        photos = [(key,) for key, record in mission.records.items() if _is_listed(record)]
        # A tuple holds a record's key.
        self._log: list[FindKey | tuple[str]] = [*finds[:_FIRST_PART], *photos, *finds[_FIRST_PART:]]
        self._photos_end = min(len(finds), _FIRST_PART) + len(photos)
        self._first_photos = {key for (key,) in photos}
        self._heading_for, self._heading = self._heading_version, self._new_heading()

    def hold_weak_from(self, score: float) -> None:
        scores = [
            settings.get("min_score", 1) for settings in self.mission.runs.settings.values() if settings
        ]
        if self.mission.records and score < min(self.mission.weak_from, max(scores, default=1)):
            self._open(Mission(self.mission.folder, score))

    def is_current(self, cursor: str) -> bool:
        with self.lock:
            self.catch_up()
            return cursor == f"{self._epoch}-{len(self._log)}"

    def since(self, cursor: str, min_score: float) -> dict[str, Any]:
        """With a cursor that is not from this log, the page must start afresh."""
        self.catch_up()
        epoch, _, count = cursor.partition("-")
        is_afresh = epoch != self._epoch or not count.isdecimal()
        start = 0 if is_afresh else int(count)
        part = self._log[start : start + (_FIRST_PART if is_afresh else _LATER_PARTS)]
        mission, finds, photos = self.mission, {}, {}
        for key in part:
            if isinstance(key, tuple):
                photos[key[0]] = mission.records.get(key[0])
            else:
                finds[key] = mission.catalogue.finds.get(key)
        if start <= self._learnt < start + len(part):  # in step with the first page, which it barely delays
            gone = [key for key, find in finds.items() if not find]
            self.learner.take([find for find in finds.values() if find], gone, mission.runs.min_score)
            self._learnt = start + len(part)
        is_whole = start + len(part) == len(self._log)
        listed = [_find_for_page(find) for find in finds.values() if find]
        needed = {each["photo"] for find in listed for each in find["sightings"]}
        needed = needed - self._first_photos if start >= self._photos_end else needed
        keys = needed.union(key for key, record in photos.items() if record and _is_listed(record))
        ordered = sorted((key for key in keys if key in mission.records), key=self._order.__getitem__)
        return {
            "name": mission.name,
            "cursor": f"{self._epoch}-{start + len(part)}",
            "afresh": is_afresh,
            "more": not is_whole,
            "order": self.learner.order(min_score, _MOST_ORDERED) if is_whole else [],
            "min_score": mission.runs.min_score,
            **self._heading,
            "pictures": sum(count for (_, status), count in mission.counts.items() if status != "skipped"),
            "searched": sum(count for (_, status), count in mission.counts.items() if status == "searched"),
            "finds": listed,
            "photos": [self._photo_for_page(mission.records[key]) for key in ordered],
            "gone_finds": [key for key, find in finds.items() if not find],
            "gone_photos": [key for key, record in photos.items() if not record],
        }

    def catch_up(self) -> None:
        if has_news := self.mission.has_news:
            self.mission.refresh()
        records, finds = self.mission.take_changes()
        for key in records:
            self._order.setdefault(key, len(self._order))
        looks = self.mission.verdicts.changed_looks
        self._log += [*finds, *((key,) for key in (*records, *looks))]
        looks.clear()
        # The warnings take a pass over all the files that are waiting, so not every look renews them.
        version = self._heading_version
        if has_news or records or finds or version != self._heading_for:
            before, self._heading_for, self._heading = self._heading, version, self._new_heading()
            if before != self._heading:
                self._log.append(0)  # no find has this number; it only moves the cursor on

    @property
    def _heading_version(self) -> object:
        """Actions count, since each reads the news too."""
        return len(self.mission.verdicts.ids), plan_version(self.mission.folder)

    def _new_heading(self) -> dict[str, Any]:
        return {"warnings": self.mission.warnings, "host": self.mission.verdicts.host}

    def _photo_for_page(self, record: Record) -> dict[str, Any]:
        picture = record if isinstance(record, PictureRecord) else None
        lat, lon = (picture and picture.place) or (None, None)
        part = f"at {record.time_s:.1f} s" if isinstance(record, (FrameRecord, GapRecord)) else ""
        return {
            "key": record.key,
            "order": self._order[record.key],
            "source": record.source,
            "part": record.part if isinstance(record, WindowRecord) else part,
            "is_window": isinstance(record, WindowRecord),
            "sensor": picture and picture.sensor,
            "has_twins": bool(picture and picture.twins),
            "looked": self.mission.verdicts.looked.get(record.key, ()),
            "status": record.status,
            "reason": record.reason,
            "can_be_shown": can_be_shown(record),
            "width": picture and picture.width,
            "height": picture and picture.height,
            "lat": lat,
            "lon": lon,
        }


def _is_listed(record: Record) -> bool:
    """Not the many live frames that were searched well and not kept."""
    return record.status != "searched" or can_be_shown(record)


def _find_for_page(find: Find) -> dict[str, Any]:
    """A track can have thousands of sightings. It lists those whose frames can be shown."""
    sightings = []
    for index, each in enumerate(find.observations):
        shown = each.shown
        others = [seen for seen in each.seen if seen is not shown and can_be_shown(seen[0])]
        for record, sighting in sorted([shown, *others], key=lambda seen: not can_be_shown(seen[0])):
            score = None if sighting.marked else sighting.score
            sightings.append(
                {
                    "id": sighting.id,
                    "photo": record.key,
                    "box": sighting.box,
                    "score": score,
                    "observation": index,
                }
            )
            sightings[-1].update({"judged": True} if each.is_judged else {})
    place = find.shown[1]
    # There can be a hundred thousand, so what is seldom set is left out.
    seldom: dict[str, Any] = {"also": find.also, "is_weak": find.is_weak, "verdict": find.verdict}
    seldom.update(on_terrain=place.on_terrain, no_position=place.no_position, looks=find.looks)
    if (title := find.title) != "possible person":
        seldom.update(
            title=title.replace("possible person, ", ""), is_clue=find.is_clue, colours=find.colours
        )
    if opinions := find.opinions:
        seldom.update(opinions=[each[:3] for each in opinions], is_disputed=find.is_disputed)
    return {
        "key": find.key,
        "number": find.number,
        "score": find.score,
        "evidence": find.evidence,
        "seen": sum(len(each.seen) for each in find.members),
        "sightings": sightings,
        "lat": place.lat,
        "lon": place.lon,
        "error_m": place.error_m,
        **{name: value for name, value in seldom.items() if value},
    }
