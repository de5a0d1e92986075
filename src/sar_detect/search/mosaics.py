"""The search of an orthomosaic, a window at a time."""

from __future__ import annotations

from functools import partial
from itertools import product
from pathlib import Path
from typing import Iterator

import numpy as np

from sar_detect.boxes import iou
from sar_detect.mission.locating import locate_window
from sar_detect.runtime.scales import PERSON_PX_LIMITS
from sar_detect.search.ledger import Ledger
from sar_detect.search.parts import Parts, search_in_parts
from sar_detect.search.pipeline import Capture, Pipeline
from sar_detect.sources.mosaics import Mosaic, Window
from sar_detect.store.records import Mask, Record, Sighting, WindowRecord

_SAME_BOX_IOU = 0.3
# Black, white or grey would be judged as darkness or fog, and spoil the verdict on the rest of the window.
_PLAIN_GROUND = (96, 108, 72)


def search_mosaic(ledger: Ledger, path: Path) -> Iterator[Record]:
    return search_in_parts(ledger, path, "mosaic", _search_windows)


def _search_windows(parts: Parts) -> Iterator[Record]:
    if parts.is_finished:
        yield parts.pass_over()
        return
    with Mosaic(parts.path) as mosaic:
        yield from parts.write(_records(parts, mosaic))


def _records(parts: Parts, mosaic: Mosaic) -> Iterator[Record]:
    ledger, windows = parts.ledger, mosaic.windows()
    done = {record.key: record for record in parts.done if isinstance(record, WindowRecord)}
    pipeline, seams = Pipeline(ledger.detector, ledger.locator), _Seams()

    def capture_of(window: Window) -> Capture:
        record = WindowRecord(
            **ledger.about(parts.path),
            id=_window_id(parts.file.id, window),
            status="searched",
            width=window.size_wh[0],
            height=window.size_wh[1],
            rect=window.rect,
            own=window.own,
            grid=mosaic.grid(window),
        )
        return Capture(record, window, keeps=partial(seams.keeps, window, ledger.detector.min_score))

    def load(capture: Capture) -> None:
        record, window = capture.record, capture.origin
        assert isinstance(record, WindowRecord)
        capture.earlier = ledger.mission.whole(done[record.key]) if record.key in done else None
        if capture.earlier and not ledger.again:
            return
        if (pixels := mosaic.read(window.rect, window.size_wh, _PLAIN_GROUND)) is None:
            return
        record.blank = Mask.of(pixels.blank) if pixels.blank.any() else None
        if record.grid and record.grid.person_px < PERSON_PX_LIMITS[0]:  # there would be only false alarms
            locate_window(record)
            return
        pipeline.prepare(capture, pixels.rgb, parts.path)
        if record.grid:
            capture.extra_person_px, capture.sizes_are_known = record.grid.sizes_px, True

    for window in windows:
        if record := done.get(_window_id(parts.file.id, window)):
            seams.note(window, record.sightings)
    searches = pipeline.search_every(map(capture_of, windows), load, ledger.mission.folder)
    for count, (capture, result) in enumerate(searches, 1):
        ledger.tally.within, capture.rgb = f"window {count:,} of {len(windows):,}", None
        if result and (result.record.was_searched or not capture.earlier):
            seams.note(capture.origin, result.record.sightings)
            yield result.record
        elif capture.record.status == "partial" and not capture.earlier:
            yield capture.record


def _window_id(file_id: str, window: Window) -> str:
    return "{}-x{}y{}".format(file_id, *window.rect[:2])


class _Seams:
    """Gives each thing to one window.

    Two windows never draw quite the same box, so a strict border could lose a person who stands on it. The
    parts that they answer for overlap a little instead, and there the first to see a thing keeps it.
    """

    def __init__(self) -> None:
        self._seen: dict[tuple[int, int], np.ndarray] = {}  # boxes in the mosaic's pixels, and their scores

    def note(self, window: Window, sightings: list[Sighting]) -> None:
        rows = [(*window.in_mosaic(each.box), each.score) for each in sightings]
        self._seen[window.cell] = np.reshape(rows, (-1, 5))

    def keeps(self, window: Window, min_score: float, sighting: Sighting) -> bool:
        (left, top, right, bottom), (x1, y1, x2, y2) = window.own, sighting.box
        if not (left <= (x1 + x2) / 2 <= right and top <= (y1 + y2) / 2 <= bottom):
            return False
        box, (column, row) = np.array([window.in_mosaic(sighting.box)]), window.cell
        for cell in product(range(column - 1, column + 2), range(row - 1, row + 2)):
            if cell != window.cell and len(seen := self._seen.get(cell, np.empty(0))):
                scores = seen[iou(box, seen[:, :4])[0] >= _SAME_BOX_IOU, 4]
                if len(scores) and not scores.max() < min_score <= sighting.score:
                    return False
        return True
