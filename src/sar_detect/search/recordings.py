"""The search of a recorded video."""

from __future__ import annotations

import math
from itertools import islice
from pathlib import Path
from typing import Iterable, Iterator, cast

from sar_detect.registration.features import take_features
from sar_detect.registration.following import Leaders
from sar_detect.search.captures import Capture, frame_capture, frame_tags, gap_record
from sar_detect.search.ledger import Ledger
from sar_detect.search.parts import Parts, search_in_parts
from sar_detect.store.records import FrameRecord, Record

_LEADER_SHIFT = 0.22
_LEAST_BLIND_S = 1.0


def search_recording(ledger: Ledger, path: Path) -> Iterator[Record]:
    return search_in_parts(ledger, path, "video", _search_frames)


def _search_frames(parts: Parts) -> Iterator[Record]:
    from sar_detect.sources.embedded import telemetry_of
    from sar_detect.sources.freeze import FreezeWatch  # a card without video need not load the decoder
    from sar_detect.sources.telemetry import Telemetry
    from sar_detect.sources.video import Video, sample_frames

    ledger, path, video = parts.ledger, parts.path, parts.file
    done = {record.frame: record for record in parts.done if isinstance(record, FrameRecord)}
    subtitles = telemetry_of(path)
    tags_at = (subtitles or Telemetry("pressure")).tags_at
    if done and subtitles:  # they may have come late
        with Video(path) as file:
            for first in islice(file.read(), 1):
                ledger.named.update({r.key: frame_tags(r, first, tags_at) for r in done.values()})
    registrar = ledger.registrar if ledger.detector and subtitles else None
    # The subtitles came late, or an earlier release searched it.
    lacks_ties = (
        registrar is not None and registrar.is_wanted and not any(r.key in registrar for r in done.values())
    )
    has_fix = any(tags and tags.pose.fix for tags in (ledger.named.get(r.key) for r in done.values()))
    if parts.is_finished and not (lacks_ties and has_fix):
        yield parts.pass_over()
        return
    pipeline = ledger.pipeline()
    pipeline.tracker.next_number += max((s.track or 0 for r in done.values() for s in r.sightings), default=0)

    def load(capture: Capture) -> None:
        frame, record = capture.origin, capture.record
        if isinstance(record, FrameRecord) and ledger.plan(capture, done.get(frame.number)):
            pipeline.prepare(capture, frame.rgb, path, ledger.sizer(capture))
        if registrar and capture.leader and capture.leader[0] == record.key and registrar.wants(capture):
            capture.features = take_features(frame.rgb).pack()

    def tagged(captures: Iterable[Capture]) -> Iterator[Capture]:
        leaders, leader, led_s = Leaders(_LEADER_SHIFT), "", -math.inf
        for capture in captures:
            frame, record = capture.origin, cast(FrameRecord, capture.record)
            capture.tags, capture.likes = frame_tags(record, frame, tags_at), ledger.registrar.likes
            leads, since = leaders.advance(capture.motion, frame.size_wh)
            # Where no motion can be measured, every frame would lead.
            if not capture.tags.pose.fix or (since is None and record.time_s - led_s < _LEAST_BLIND_S):
                leaders.motion = None
            elif leaders.motion is not None:
                leader, led_s = (record.key, record.time_s) if leads else (leader, led_s)
                capture.leader = leader, leaders.motion
            yield capture

    def records(file: Video) -> Iterator[Record]:
        freeze = FreezeWatch(lambda time_s: tags_at(time_s, (1, 1)).pose)
        captures = (frame_capture(video, *each) for each in sample_frames(map(freeze.mark, file.read())))
        last: Record | None = None  # each waits for the next, since the last takes the tracks' conclusion
        for capture, result in pipeline.search_every(tagged(captures), load, ledger.mission.folder):
            ledger.tally.within = f"video at {capture.origin.time_s:.0f} s"
            if registrar:
                registrar.keep_up()
                known = result.record if result else capture.earlier or capture.record
                registrar.note(capture, known, bool(result))
            if result and (result.record.was_searched or not capture.earlier):
                yield from [last] if last else []
                last = result.record
        if isinstance(last, FrameRecord):
            pipeline.conclude(last)
            yield last
        yield from (gap_record(video, gap) for gap in file.gaps + freeze.take_gaps(has_ended=True))

    with Video(path) as file:
        yield from parts.write(records(file))
