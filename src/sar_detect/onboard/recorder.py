"""Writes a live search's results on its own thread. No slow, full or failing disk holds up the search."""

from __future__ import annotations

import errno
import math
import shutil
import time
from collections import deque
from contextlib import suppress
from pathlib import Path
from typing import Union

import numpy as np
from msgspec.structs import replace

from sar_detect.errors import SarError
from sar_detect.mission.numbers import Reservation
from sar_detect.search.captures import Result
from sar_detect.sources.background import Background
from sar_detect.sources.frames import explain
from sar_detect.store.folder import Writer
from sar_detect.store.journal import Line
from sar_detect.store.records import Alert, FrameRecord, GapRecord

Entry = Union[Result, Line]

_SYNC_S = 0.3
# Past these shares of the allowance go first whole frames, then the lines of frames that show nothing new.
_LARGE_FILES_SHARE, _EVERY_LINE_SHARE = 0.8, 0.95
_MOST_WAITING, _MOST_WAITING_PIXEL_BYTES = 2000, 256 * 2**20
_FULL_BYTES = 2**20
_LAST_WRITES_S = _STALLED_S = 5.0
_THUMBNAIL_BYTES = 32_000  # about
_BLOCK_BYTES = 4096
_CROWD, _CROWD_FRAME_S = 8, 0.25  # among so many finds, one is seen better in nearly every frame


def folder_bytes(folder: Path) -> int:
    return sum(path.stat().st_size + _BLOCK_BYTES for path in folder.rglob("*"))


def free_bytes(folder: Path) -> int:
    return shutil.disk_usage(
        next(p for p in (folder.absolute(), *folder.absolute().parents) if p.exists())
    ).free


class Recorder(Background):
    """Keeps `folder` under `max_bytes` by writing less, never by deleting."""

    def __init__(self, folder: Path, max_bytes: float) -> None:
        super().__init__("recorder", patience_s=_LAST_WRITES_S)
        self.folder = folder
        self.failure: str | None = None
        self._max_bytes = max_bytes
        self._results: Writer | None = None
        try:
            self._results = Writer(folder)
        except (OSError, SarError):
            if free_bytes(folder) > _FULL_BYTES:
                raise
        self._used_bytes = folder_bytes(folder)
        self._sizes = {path: path.stat().st_size for path in folder.glob("*.jsonl")}
        self._share = self._measure_share()
        self._waiting: deque[tuple[Entry, np.ndarray | None]] = deque()
        self._unrecorded: GapRecord | None = None  # a failed line for the frames that have none
        self._is_unrecorded_noted = False
        self._overflow: GapRecord | None = None  # likewise, for those that found the queue full
        self._unwritten: list[Line] = []  # gaps and alerts that the disk refused
        self._turn_s = time.monotonic()  # when the thread last came round
        self._reservation: Reservation | None = None
        self._whole_frame_s = -math.inf  # the time of the last that was kept

    def __exit__(self, *_: object) -> None:
        super().__exit__()
        if self._thread.is_alive() or self._waiting:
            self.failure = "the last results were not recorded"
        if self._reservation and self.failure is None:
            self._reservation.give_back()
        if self._results is not None:
            self._results.close()

    @property
    def has_room_for_large_files(self) -> bool:
        return self._share < _LARGE_FILES_SHARE and self.failure is None

    @property
    def warning(self) -> str | None:
        if self.failure is None and self._waiting and time.monotonic() - self._turn_s > _STALLED_S:
            return "recording has stalled"
        return self.failure or (None if self.has_room_for_large_files else "disk nearly full")

    def reserve_numbers(self, highest: int) -> int:
        """Call it before any alert, with the folder's highest number. New ones must lie above the result."""
        self._reservation = Reservation(self.folder)
        self._reservation.keep_ahead_of(highest)
        return max(highest, self._reservation.earlier)

    def add(self, entry: Entry, rgb: np.ndarray | None = None) -> None:
        """`rgb` is for a searched frame that needs pictures."""
        waiting = list(self._waiting)
        if len(waiting) > _MOST_WAITING and isinstance(entry, Result) and rgb is None:
            self.failure = "disk too slow"
            # The writer is far from the queue's end, so the line that waits there can still grow.
            if waiting[-1][0] is self._overflow:
                _extended(self._overflow, entry, self.failure)
            else:
                self._overflow = _extended(None, entry, self.failure)
                self._waiting.append((self._overflow, None))
            return
        pixel_bytes = sum(pixels.nbytes for _, pixels in waiting if pixels is not None)
        self._waiting.append((entry, rgb if pixel_bytes < _MOST_WAITING_PIXEL_BYTES else None))

    def count_growth(self, path: Path) -> None:
        """Charge a growing file in the folder to the allowance."""
        size = path.stat().st_size
        self._used_bytes += size - self._sizes.get(path, 0)
        self._sizes[path] = size

    def _work(self) -> None:
        is_last_round = False
        while not is_last_round:
            is_last_round = self._stop.wait(_SYNC_S)
            synced_s = self._turn_s = time.monotonic()
            while self._waiting:
                (entry, rgb), self._turn_s = self._waiting.popleft(), time.monotonic()
                # One sync serves a run of frames.
                is_frame_next = bool(self._waiting) and isinstance(self._waiting[0][0], Result)
                durable = not is_frame_next or time.monotonic() - synced_s > _SYNC_S
                synced_s = time.monotonic() if durable else synced_s
                try:
                    self._write(entry, rgb, durable)
                except (OSError, SarError) as error:
                    is_full = getattr(error, "errno", None) == errno.ENOSPC
                    self.failure = "disk full" if is_full else f"not recording ({explain(error)})"
                    self._leave_out(entry)
                except BaseException:  # the thread starts again, and must not have lost this in silence
                    self.failure = "not recording"
                    if rgb is None:
                        self._leave_out(entry)
                    else:  # a find's line matters more than its pictures
                        self._waiting.appendleft((entry, None))
                    raise

    def _write(self, entry: Entry, rgb: np.ndarray | None, durable: bool) -> None:
        if self._reservation:
            self._reservation.keep_ahead_of(_highest_number(entry))
        self._share = self._measure_share()
        if self._share >= 1:
            raise OSError(errno.ENOSPC, "the allowance is used up")
        if self._results is None:
            self._results = Writer(self.folder)
        while self._unwritten:
            self._append(self._results, self._unwritten[0])
            del self._unwritten[0]
        if not isinstance(entry, Result):
            self._append(self._results, entry)
        elif (rgb is not None and entry.to_picture) or self._share < _EVERY_LINE_SHARE:
            if rgb is not None:
                self._write_pictures(entry, rgb)
            self._append(self._results, entry.record, durable)
        else:
            self.failure = "disk full"
            self._leave_out(entry)
            if self._unrecorded and not self._is_unrecorded_noted:
                self._append(self._results, replace(self._unrecorded, end_s=None))
                self._is_unrecorded_noted = True
        if self._share < _EVERY_LINE_SHARE:
            if self._unrecorded:
                self._append(self._results, self._unrecorded)
            self._unrecorded, self._is_unrecorded_noted, self.failure = None, False, None

    def _append(self, results: Writer, line: Line, durable: bool = True) -> None:
        self.count_growth(results.append(line, durable))

    def _write_pictures(self, searched: Result, rgb: np.ndarray) -> None:
        is_keeping_up = sum(pixels is not None for _, pixels in list(self._waiting)) < 8
        frame = searched.record
        assert isinstance(frame, FrameRecord)
        is_too_soon = len(frame.detections) >= _CROWD and frame.time_s - self._whole_frame_s < _CROWD_FRAME_S
        is_wanted = searched.wants_thumbnail or not is_too_soon
        with suppress(OSError):  # the line may still fit
            searched.save_pictures(
                self.folder, rgb, self.has_room_for_large_files and is_keeping_up and is_wanted
            )
        self._whole_frame_s = frame.time_s if frame.picture else self._whole_frame_s
        for name in filter(None, [searched.record.picture, *(s.picture for s in searched.to_picture)]):
            with suppress(FileNotFoundError):
                self._used_bytes += (self.folder / name).stat().st_size + _BLOCK_BYTES
        self._used_bytes += _THUMBNAIL_BYTES * searched.wants_thumbnail

    def _leave_out(self, entry: Entry) -> None:
        if isinstance(entry, Result):
            self._unrecorded = _extended(self._unrecorded, entry, self.failure)
        else:
            self._unwritten.append(entry)

    def _measure_share(self) -> float:
        return self._used_bytes / max(min(self._max_bytes, self._used_bytes + free_bytes(self.folder)), 1)


def _highest_number(entry: Entry) -> int:
    if isinstance(entry, Result):
        return max((sighting.find or 0 for sighting in entry.record.sightings), default=0)
    return entry.number if isinstance(entry, Alert) else 0


def _extended(gap: GapRecord | None, result: Result, cause: str | None) -> GapRecord:
    """A gap that goes on to a frame for which there will be no line."""
    frame, reason = result.record, f"searched, but not recorded: {cause}"
    assert isinstance(frame, FrameRecord)
    gap = gap or GapRecord(
        source=frame.source, id=frame.id, status="failed", reason=reason, time_s=frame.time_s
    )
    gap.end_s = frame.time_s
    return gap
