"""Searches again what was searched for the wrong sizes of person, now that its height has been measured."""

from __future__ import annotations

from collections import Counter
from dataclasses import replace
from typing import Collection, Iterable, Iterator

from sar_detect.geo.projection import LARGEST_PERSON_PX, SMALLEST_PERSON_PX
from sar_detect.mission.locating import projection_of
from sar_detect.search.ledger import Ledger, Tally
from sar_detect.search.photos import search_photos
from sar_detect.search.recordings import search_recording
from sar_detect.store.records import FrameRecord, PictureRecord, Record

_SHARE_OF_FRAMES = 0.2  # of a video's, since it is searched again whole


def search_at_true_sizes(ledger: Ledger, keys: Iterable[str], runs: Collection[str]) -> Iterator[Record]:
    """Of the pictures with these keys, those searched by one of `runs`, if this run has their files."""
    if ledger.detector is None or any(ledger.detector.settings[name] for name in ("person_px", "frame_px")):
        return
    pictures = [
        record
        for record in map(ledger.mission.records.get, keys)
        if isinstance(record, PictureRecord) and record.run in runs and record.id in ledger.originals
    ]
    every, wrong = Counter(r.id for r in pictures), Counter(r.id for r in pictures if _has_wrong_sizes(r))
    videos = {record.id for record in pictures if isinstance(record, FrameRecord)}
    paths = {
        id_: ledger.originals[id_] for id_, count in wrong.items() if count > _SHARE_OF_FRAMES * every[id_]
    }
    if not paths:
        return
    ledger.tally.resized, ledger.tally.within = len(paths), "again at the measured sizes"
    again = replace(ledger, tally=Tally(), again=True, reset=False)
    yield from search_photos(again, [path for id_, path in paths.items() if id_ not in videos], [])
    for id_ in sorted(videos & paths.keys()):
        yield from search_recording(again, paths[id_])


def _has_wrong_sizes(record: PictureRecord) -> bool:
    if not ((record.measured or record.hint) and record.person_px and record.status == "partial"):
        return False
    usual_px, (smallest, largest) = projection_of(record).usual_person_px or 0, record.person_px
    return SMALLEST_PERSON_PX <= usual_px < smallest or largest < min(usual_px, LARGEST_PERSON_PX)
