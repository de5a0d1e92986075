"""The search of a recorded video, for `run`."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path
from typing import Iterator

import numpy as np
from msgspec.structs import replace

from sar_detect.detector import Detector
from sar_detect.mission.frames import FrameLog
from sar_detect.mission.locating import Locator
from sar_detect.mission.records import Record
from sar_detect.mission.results import ResultsWriter, read_records
from sar_detect.sources.frames import Frame
from sar_detect.sources.subtitles import telemetry_beside
from sar_detect.sources.tags import Tags
from sar_detect.sources.video import Video, sample_frames


@dataclass
class _Sample:
    frame: Frame
    motion: np.ndarray | None
    tags: Tags = Tags()  # noqa: RUF009  (it is immutable)
    rgb: np.ndarray | None = None
    extra_person_px: tuple[float, float] | None = None


def search_video(
    path: Path, file: Record, detector: Detector, locator: Locator, results: ResultsWriter
) -> Iterator[Record]:
    """Append and yield a record for each frame searched, and a failed one for each stretch that is lost.

    `file` gives their source, path and id. Until the last of them is written, a failed line stands for the
    whole video, so one that was interrupted never looks searched. What `results` already holds is not
    searched again. Raises VideoError if the file cannot be opened.
    """
    earlier = {key: status for key, status in results.statuses.items() if key.startswith(file.id)}
    failed = {key for key, status in earlier.items() if status == "failed"}
    if earlier and not failed and not file.replaces:
        return
    done = (
        {r.frame or 0: r for r in read_records(results.folder) if r.id == file.id and r.was_searched}
        if earlier
        else {}
    )
    log = FrameLog(file, locator, detector.min_score)
    log.tracker.next_number += max((s.track or 0 for r in done.values() for s in r.sightings), default=0)
    telemetry = telemetry_beside(path)

    def load(chosen: tuple[Frame, np.ndarray | None]) -> _Sample:
        frame, motion = chosen
        if frame.number in done:
            return _Sample(frame, motion)
        tags = telemetry.tags_at(frame.time_s, frame.size_wh) if telemetry else Tags()
        return _Sample(frame, motion, tags, frame.rgb, locator.extra_person_px(tags, frame.size_wh))

    def records(video: Video) -> Iterator[Record]:
        for sample, search in detector.search_many(sample_frames(video.read()), load):
            if search is None:
                log.add_earlier(sample.frame, sample.motion, done[sample.frame.number])
                continue
            searched = log.add(sample.frame, sample.motion, search, sample.tags)
            searched.save_pictures(results.folder, sample.frame.rgb)
            yield searched.record
        yield from map(log.gap_record, video.gaps)

    # Each waits for the next, since the last of all must withdraw the failed line.
    waiting: Record | None = None
    with Video(path) as video:
        results.append(
            replace(file, status="failed", reason="the search of this video has not reached its end")
        )
        for record in records(video):
            if waiting:
                results.append(waiting)
                yield waiting
            waiting = record
            failed.discard(record.key)
    # Any gap that is left was not found again: it was a fault of the card's reader, say.
    last = replace(waiting or done[max(done)], replaces=sorted({file.key, *failed}))
    results.append(last)
    yield last
