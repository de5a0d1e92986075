"""The search of an orthomosaic, a window at a time."""

from __future__ import annotations

from collections import defaultdict
from functools import partial
from itertools import product
from pathlib import Path
from typing import Iterable, Iterator, cast

import numpy as np
from msgspec.structs import replace

from sar_detect.boxes import iou
from sar_detect.mission.places import locate_window
from sar_detect.runtime.scales import PERSON_PX_LIMITS
from sar_detect.search.captures import Capture
from sar_detect.search.ledger import Ledger
from sar_detect.search.parts import Parts, search_in_parts
from sar_detect.sources.mosaics import Mosaic, Window
from sar_detect.sources.quality import restore_and_judge
from sar_detect.sources.thermal import NO_COLOUR, recognise_sensor
from sar_detect.store.records import Mask, Record, Sighting, WindowRecord

_SAME_BOX_IOU = 0.3
_NO_CELL = (-2, -2)  # of windows from before a change of the grid, which any of today's may overlap
# Black, white or grey would be judged as darkness or fog, and spoil the verdict on the rest of the window.
_PLAIN_GROUND, _MOST_FILL = (96, 108, 72), 0.2


def search_mosaic(ledger: Ledger, path: Path) -> Iterator[Record]:
    return search_in_parts(ledger, path, "mosaic", _search_windows)


def _search_windows(parts: Parts) -> Iterator[Record]:
    done = {record.key: record for record in parts.done if isinstance(record, WindowRecord)}
    with Mosaic(parts.path) as mosaic:
        if _place_anew(parts.ledger, mosaic, done.values()) or not parts.is_finished:
            yield from parts.write(_records(parts, mosaic, done))
        else:
            yield parts.pass_over()


def _place_anew(ledger: Ledger, mosaic: Mosaic, done: Iterable[WindowRecord]) -> bool:
    """A GIS keeps a corrected grid in a file beside the mosaic, which is itself unchanged."""
    placed = ledger.tally.placed
    for record in done:
        grid = mosaic.grid(record.rect, _size_wh(record))
        if grid and grid != record.grid:
            whole = replace(cast(WindowRecord, ledger.mission.whole(record)), grid=grid, replaces=[])
            locate_window(whole)
            ledger.append(whole)
            ledger.tally.placed += 1
    return ledger.tally.placed > placed


def _withdraw_failures(parts: Parts, mosaic: Mosaic) -> None:
    """Those of a damaged copy that lay in its place, which had another id but the same windows."""
    mission = parts.ledger.mission
    keys = [
        record.key
        for record in (mission.pictures if mission.counts[WindowRecord, "failed"] else ())
        if isinstance(record, WindowRecord)
        and (record.status, record.path) == ("failed", parts.file.path)
        and record.grid
        and record.grid == mosaic.grid(record.rect, _size_wh(record))
    ]
    if keys and parts.ledger.detector:
        parts.ledger.append(replace(parts.file, replaces=keys))


def _records(parts: Parts, mosaic: Mosaic, done: dict[str, WindowRecord]) -> Iterator[Record]:
    ledger, windows = parts.ledger, mosaic.windows()
    pipeline, seams = ledger.pipeline(), _Seams()
    _withdraw_failures(parts, mosaic)

    def capture_of(window: Window) -> Capture:
        record = WindowRecord(
            **ledger.about(parts.path),
            id=_window_id(parts.file.id, window),
            status="searched",
            width=window.size_wh[0],
            height=window.size_wh[1],
            rect=window.rect,
            own=window.own,
            grid=mosaic.grid(window.rect, window.size_wh),
        )
        return Capture(record, window, keeps=partial(seams.keeps, window, ledger.min_score))

    def load(capture: Capture) -> None:
        record, window = capture.record, capture.origin
        assert isinstance(record, WindowRecord)
        if not ledger.plan(capture, done.get(record.key)):
            return
        pixels = mosaic.read(window.rect, window.size_wh, _PLAIN_GROUND)
        if pixels is None or pixels.is_blank_in(window.own):
            return
        record.blank = Mask.of(pixels.blank) if pixels.blank.any() else None
        if record.grid and record.grid.person_px < PERSON_PX_LIMITS[0]:  # there would be only false alarms
            locate_window(record)
            return
        is_filled = pixels.blank.mean() > _MOST_FILL
        ground, capture.sensor = pixels.inner_part() if is_filled else pixels.rgb, "colour"
        if ledger.sensor is None and recognise_sensor(ground) != "colour":  # a window's size tells nothing
            capture.sensor, capture.fault = "both", NO_COLOUR
        elif is_filled and ledger.sensor != "thermal":
            capture.fault = _fault_of(ground)
        pipeline.prepare(capture, pixels.rgb, parts.path)
        if record.grid:
            capture.extra_person_px, capture.sizes_are_known = record.grid.sizes_px, True

    cells = {_window_id(parts.file.id, window): window.cell for window in windows}
    for key, record in done.items():
        seams.note(
            Window(cells.get(key, _NO_CELL), record.rect, _size_wh(record), record.own), record.sightings
        )
    searches = pipeline.search_every(map(capture_of, windows), load, ledger.mission.folder)
    for count, (capture, result) in enumerate(searches, 1):
        ledger.tally.within = f"window {count:,} of {len(windows):,}"
        if result and (result.record.was_searched or not capture.earlier):
            seams.note(capture.origin, result.record.sightings)
            yield result.record
        elif capture.record.status == "partial" and not capture.earlier:
            yield capture.record


def _fault_of(ground: np.ndarray) -> str | None:
    """What spoils all of a window's ground. Beside much fill, blur or fog could pass."""
    fault, unseen = restore_and_judge(ground)[1]
    return fault if unseen is not None and unseen.all() else None


def _window_id(file_id: str, window: Window) -> str:
    return "{}-x{}y{}w{}h{}".format(file_id, *window.rect[:2], *window.size_wh)


def _size_wh(record: WindowRecord) -> tuple[int, int]:
    return record.width or 1, record.height or 1


class _Seams:
    """Gives each thing to one window.

    Two windows never draw quite the same box, so a strict border could lose a person who stands on it. The
    parts that they answer for overlap a little instead, and there the first to see a thing keeps it.
    """

    def __init__(self) -> None:
        # By cell: boxes in the mosaic's pixels, and their scores.
        self._seen: dict[tuple[int, int], np.ndarray] = defaultdict(lambda: np.empty((0, 5)))

    def note(self, window: Window, sightings: list[Sighting]) -> None:
        rows = [(*window.in_mosaic(each.box), each.score) for each in sightings]
        self._seen[window.cell] = np.vstack([self._seen[window.cell], np.reshape(rows, (-1, 5))])

    def keeps(self, window: Window, min_score: float, sighting: Sighting) -> bool:
        (left, top, right, bottom), (x1, y1, x2, y2) = window.own, sighting.box
        if not (left <= (x1 + x2) / 2 <= right and top <= (y1 + y2) / 2 <= bottom):
            return False
        box, (column, row) = np.array([window.in_mosaic(sighting.box)]), window.cell
        for cell in (_NO_CELL, *product(range(column - 1, column + 2), range(row - 1, row + 2))):
            if cell != window.cell and len(seen := self._seen[cell]):
                scores = seen[iou(box, seen[:, :4])[0] >= _SAME_BOX_IOU, 4]
                if len(scores) and not scores.max() < min_score <= sighting.score:
                    return False
        return True
