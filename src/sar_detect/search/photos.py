"""The search of a run's photos, and what becomes of their RAW files."""

from __future__ import annotations

from pathlib import Path
from typing import Iterator, Sequence

from sar_detect.errors import SarError
from sar_detect.search.ledger import Ledger
from sar_detect.search.pipeline import Capture, Pipeline
from sar_detect.sources.photos import decode_photo, read_photo_bytes
from sar_detect.sources.tags import read_tags
from sar_detect.sources.thermal import THERMAL
from sar_detect.store.identity import content_id, printable
from sar_detect.store.records import PhotoRecord, Record


def search_photos(ledger: Ledger, paths: Sequence[Path], raws: Sequence[Path]) -> Iterator[Record]:
    mission, pipeline = ledger.mission, Pipeline(ledger.detector, ledger.locator)
    thermal, searched = [], {}

    def load(capture: Capture) -> None:
        data = read_photo_bytes(capture.origin)
        capture.record.id, capture.tags = content_id(data), read_tags(data)
        earlier = mission.records.get(capture.record.id)
        if isinstance(earlier, PhotoRecord) and earlier.was_searched:
            if not ledger.again:
                return
            capture.earlier = mission.whole(earlier)
        pipeline.prepare(capture, decode_photo(data, capture.origin), capture.origin, ledger.sizer(capture))
        if capture.tags.is_thermal or capture.fault == THERMAL:
            raise SarError(THERMAL)

    captures = (Capture(PhotoRecord(**ledger.about(path), status="searched"), path) for path in paths)
    for capture, result in pipeline.search_every(captures, load, mission.folder):
        path, id_, capture.rgb = capture.origin, capture.record.id, None
        if result and result.record.reason == THERMAL:
            thermal.append(capture)
        elif result and not result.record.was_searched:
            yield ledger.leave(path, "failed", str(result.record.reason), capture)
        else:
            searched[_stem(path)] = path
            if id_ in ledger.originals:
                yield ledger.leave_copy(path, id_)
            elif result:
                ledger.originals[id_] = path
                ledger.note_move(path, [capture.earlier] if capture.earlier else [])
                yield ledger.close(path, result.record)
            else:
                ledger.named[id_] = capture.tags
                yield ledger.pass_over(path, mission.records[id_])
    for capture in thermal:  # last, so that hundreds of them do not bury other failures in the summary
        yield ledger.leave(capture.origin, "failed", THERMAL, capture)
    for path in raws:
        if jpeg := searched.get(_stem(path)):
            yield ledger.leave(path, "skipped", f"the RAW file of {printable(jpeg.name)}")
        else:
            yield ledger.leave(
                path, "failed", "a RAW file with no searched JPEG beside it; convert it to JPEG"
            )


def _stem(path: Path) -> Path:
    return path.with_name(path.stem.lower())
