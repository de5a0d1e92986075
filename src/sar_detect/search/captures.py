"""A photo or frame on its way through the pipeline, and the records that frames and gaps start as."""

from __future__ import annotations

from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, Callable, Mapping, Tuple

import numpy as np
from msgspec.structs import replace

from sar_detect.colour.finder import Scan
from sar_detect.geo.camera import Lens
from sar_detect.geo.measurement import Measurement
from sar_detect.runtime.outcome import Searched
from sar_detect.sources.tags import Tags
from sar_detect.store.pictures import save_frame, save_pictures
from sar_detect.store.records import FrameRecord, GapRecord, PictureRecord, Record, Sighting
from sar_detect.store.thumbnails import save_thumbnail

if TYPE_CHECKING:  # a card without video need not load the decoder
    from sar_detect.sources.frames import Frame
    from sar_detect.sources.video import Gap

TagsAt = Callable[[float, Tuple[int, int]], Tags]  # from a time, and the size of the picture as stored

_ORIENTATIONS = (1, 8, 3, 6)  # EXIF's, by the quarter turns anticlockwise that stand a picture upright


@dataclass
class Capture:
    """One photo or frame on its way to a record. Only those with `rgb` are searched for people."""

    record: PictureRecord  # at first it only says what the picture is
    origin: Any = None  # its path, or its frame
    rgb: np.ndarray | None = None
    tags: Tags = Tags()  # noqa: RUF009  (it is immutable)
    extra_person_px: tuple[float, float] | None = None
    sizes_are_known: bool = False  # so `extra_person_px` replaces the default sizes
    keeps: Callable[[Sighting], bool] | None = None  # for a picture that leaves some things to its neighbours
    fault: str | None = None  # why it scans no ground, whatever the detector makes of it
    motion: np.ndarray | None = None  # the ground's, since the frame before
    earlier: PictureRecord | None = None  # what an earlier run made of it
    needs_people: bool = True  # or else only colours are added to `earlier`
    shown: np.ndarray | None = None  # its pixels, even where the detector is not to have them
    sensor: Searched | None = None
    heat: np.ndarray | None = None  # see `Picture`
    scan: Scan | None = None
    likes: Mapping[Lens | None, Measurement] = field(default_factory=dict)  # see `Registrar`
    features: bytes | None = None
    leader: tuple[str, np.ndarray] | None = None  # the key of the frame that it follows, and the motion since


@dataclass
class Result:
    record: PictureRecord
    blindness: str | None = None  # why the picture would probably not show a person
    to_picture: list[Sighting] = field(default_factory=list)
    wants_thumbnail: bool = False

    def save_pictures(self, folder: Path, rgb: np.ndarray, whole_frame: bool = True) -> None:
        save_pictures(folder, self.record, rgb, self.to_picture)
        has_find = any(sighting in self.record.detections for sighting in self.to_picture)
        if whole_frame and has_find and isinstance(self.record, FrameRecord):
            save_frame(folder, self.record, rgb)
        if whole_frame and self.wants_thumbnail:
            save_thumbnail(folder, self.record, rgb)


def failed(capture: Capture, reason: str) -> Result:
    return Result(replace(capture.record, status="failed", reason=reason), reason)


def frame_capture(video: Record, frame: Frame, motion: np.ndarray | None = None) -> Capture:
    """`video` gives the fields that all of its frames share."""
    still_s = None if frame.still_since_s is None else round(frame.still_since_s, 3)
    record = FrameRecord(
        **_shared(video),
        status="searched",
        frame=frame.number,
        time_s=round(frame.time_s, 3),
        still_since_s=still_s,
    )
    return Capture(record, fault=frame.fault, motion=motion, origin=frame)


def gap_record(video: Record, gap: Gap, has_ended: bool = True) -> GapRecord:
    start_s, end_s = round(gap.start_s, 3), round(gap.end_s, 3) if has_ended else None
    return GapRecord(**_shared(video), status="failed", reason=gap.reason, time_s=start_s, end_s=end_s)


def frame_tags(record: FrameRecord, frame: Frame, tags_at: TagsAt) -> Tags:
    """`frame` is any of the same video. One that stands still shows the ground at which it stopped."""
    from sar_detect.sources.frames import FROZEN

    tags = tags_at(record.time_s, frame.stored_wh)
    if record.still_since_s is not None:
        first = tags_at(record.still_since_s, frame.stored_wh)
        if first.pose.fix or frame.frozen or FROZEN in (record.reason or ""):
            tags = tags._replace(pose=first.pose, lens=first.lens)
    if not frame.quarter_turns:
        return tags
    # A gimbal's angles are the sensor's. Without them, the tag may have turned a level picture, or have
    # levelled that of a camera on its side, and a guess would put people in the wrong place.
    orientation = _ORIENTATIONS[frame.quarter_turns]
    pose = replace(
        tags.pose, orientation=orientation, altered="tilted" if tags.pose.pitch_deg is None else None
    )
    return tags._replace(pose=pose, lens=tags.lens and replace(tags.lens, orientation=orientation))


def _shared(video: Record) -> dict[str, Any]:
    return {"source": video.source, "path": video.path, "id": video.id, "run": video.run}
