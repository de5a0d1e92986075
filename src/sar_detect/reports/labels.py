"""Verdicts as COCO labels, so that a team's own flights can train its models."""

from __future__ import annotations

import json
import math
from collections import Counter, defaultdict
from pathlib import Path
from typing import Any, Iterator

import numpy as np

from sar_detect.boxes import areas, intersections
from sar_detect.errors import SarError, UsageError
from sar_detect.evaluation.coco import to_coco
from sar_detect.evaluation.judged import REVIEW, Judged, add_judged
from sar_detect.evaluation.labels import LabelledPhoto
from sar_detect.files import write_atomically
from sar_detect.mission.appearance import look_different, unpack
from sar_detect.mission.finds import Find
from sar_detect.mission.mission import Mission
from sar_detect.reports.contents import Document, Report, counted
from sar_detect.reports.draping import Drape
from sar_detect.reports.mercator import to_world, world_m
from sar_detect.store.identity import content_id, has_content, stored_path
from sar_detect.store.pictures import encode_jpeg, whole_rgb
from sar_detect.store.records import PhotoRecord, PictureRecord, Sighting, WindowRecord, boxes_of

_LEAST_LIKENESS = 0.25  # of the judge's embeddings: one person's are about 0.5, and a person's and a bush's 0
_SURE_SCORE = 0.5
_SAME_THING = 0.5  # the share of the smaller of two boxes that the other covers
_CLEARANCE = 0.25  # of a rejected box's size: the ground round it that is taught with it
_GROUPS = 8


def write_coco(report: Report) -> Document:
    """Only pictures with a verdict count. What nobody judged in them is neither a person nor background."""
    mission = report.mission
    finds = [entry.find for entry in report.all_entries]
    judged: dict[str, list[Judged]] = defaultdict(list)
    reviewed, muddled = set(), []
    for find in finds:
        verdicts = list(_verdicts(find))
        for record, sighting, is_person in verdicts:
            reviewed.add(record.key)
            if is_person is not None:
                judged[record.key].append(Judged(sighting.box, is_person, find.members[0].seen[0][1].id))
        if any(is_person is None and s.score >= _SURE_SCORE for _, s, is_person in verdicts):
            muddled += [f"#{find.number}"] * (not any(is_person for *_, is_person in verdicts))
    kept = [find for find in finds if find.verdict in ("person", "unsure") and find.position]
    records = [r for r in mission.pictures if r.key in reviewed and r.width and r.height]
    photos, boxes = [], []
    left_out: Counter[str] = Counter()
    for record, group in zip(records, _groups(records)):
        if record.sensor != "colour":
            left_out["thermal, which would mislead the models for colour"] += 1
        elif record.status == "failed":
            left_out["damaged, or never searched"] += 1
        elif path := _picture(mission.folder, record):
            photo, own = _labelled(mission, record, path, judged[record.key], kept, f"{report.name} {group}")
            photos.append(photo)
            boxes.append(own)
        else:
            left_out["moved or changed, or video frames that were not kept"] += 1
    notes = [f"Left out {counted(count, 'reviewed picture')}: {why}." for why, count in left_out.items()]
    if not photos:
        advice = notes or ["Give verdicts with `sar-detect review` first."]
        raise UsageError(" ".join([f"{mission.folder} has nothing to make labels from.", *advice]))
    if muddled:
        notes.append(
            f"No person label for {', '.join(muddled)}: the sightings look like different things, or show "
            "only a patch of colour. Split off those that are not the person, or mark the person."
        )
    people = sum(len(photo.xyxy) for photo in photos)
    counts = f"{counted(people, 'person label')} and {counted(sum(map(len, boxes)) - people, 'rejection')}"
    coco = add_judged(to_coco(photos, [photo.path.as_posix() for photo in photos]), boxes)
    content = json.dumps(coco).encode()  # msgspec refuses a path that is not UTF-8
    return Document(content, [f"Labels: {counts} in {counted(len(photos), 'picture')}.", *notes])


def _verdicts(find: Find) -> Iterator[tuple[PictureRecord, Sighting, bool | None]]:
    """For each sighting that was confirmed or rejected, whether it is a person. None where that is in doubt.

    A find is confirmed if any of its pictures shows a person, though it may have taken in a bush as well.
    """
    confirmed = [each.shown for each in find.members if each.review.verdict == "person"]
    for each in find.members:
        review, (record, shown) = each.review, each.shown
        if review.verdict not in ("person", "not"):
            continue
        peers = [s for r, s in confirmed if s is not shown and r.sensor == record.sensor and not s.is_clue]
        is_sure = not review.is_disputed and not shown.is_clue and _agrees(shown, peers, find.shown[1])
        for record, sighting in each.seen[: review.judged]:
            is_clear = sighting is shown or sighting.score >= _SURE_SCORE  # nobody saw a track's other frames
            if review.verdict == "not":
                yield record, sighting, False
            elif is_clear:
                yield record, sighting, True if is_sure else None


def _agrees(sighting: Sighting, peers: list[Sighting], first: Sighting) -> bool:
    """It looks like at least half of the others."""
    if sighting.marked or not peers:
        return True
    own = sighting.embedding or b""
    others = [peer.embedding for peer in peers if peer.embedding and len(peer.embedding) == len(own)]
    if not others:  # the judge was not asked
        return sighting is first or (sighting.score >= _SURE_SCORE and not look_different(sighting, first))
    return 2 * sum(unpack(own) @ unpack(other) >= _LEAST_LIKENESS for other in others) >= len(others)


def _labelled(
    mission: Mission, record: PictureRecord, path: Path, judged: list[Judged], kept: list[Find], group: str
) -> tuple[LabelledPhoto, list[Judged]]:
    size_wh = record.width or 1, record.height or 1
    marks = [each.seen[0][1] for each in mission.verdicts.marks if each.seen[0][0] is record]
    boxes = {each.xyxy for each in judged}
    rest = [sighting for sighting in mission.whole(record).sightings + marks if sighting.box not in boxes]
    is_kept = np.array([_is_kept(mission, sighting) for sighting in rest], bool)
    persons, doubtful = _array([each.xyxy for each in judged if each.is_person]), boxes_of(rest)
    # A second box on somebody is rightly rejected, but is no picture of ground.
    somebody = np.vstack([persons, doubtful[is_kept]])
    judged = [e for e in judged if e.is_person or not _is_on(_array([e.xyxy]), somebody, _CLEARANCE)[0]]
    rejected = _array([each.xyxy for each in judged if not each.is_person])
    doubtful = doubtful[is_kept | ~_is_on(doubtful, np.vstack([persons, rejected]), _SAME_THING)]
    ignored = _array([*doubtful, *_unboxed(record, kept), *_neighbours_ground(record)])
    clear = rejected + _CLEARANCE * np.sqrt(areas(rejected))[:, None] * (-1, -1, 1, 1)
    ignored = _without(ignored.clip(0, size_wh * 2), clear)
    return LabelledPhoto(path, size_wh, persons, ignored, REVIEW, group), judged


def _is_kept(mission: Mission, sighting: Sighting) -> bool:
    held = mission.catalogue.observations.get(sighting.id)
    return bool(held and held.review.verdict not in (None, "not"))


def _is_on(xyxy: np.ndarray, others: np.ndarray, share: float) -> np.ndarray:
    smaller = np.minimum(areas(xyxy)[:, None], areas(others))
    return (intersections(xyxy, others) > share * smaller).any(1)


def _unboxed(record: PictureRecord, finds: list[Find]) -> Iterator[np.ndarray]:
    """Round the place of each person who was found in other pictures, and so was probably missed in this."""
    drape = Drape.of(record) if finds else None
    for find in finds:
        if drape and find.position and all(seen_in is not record for seen_in, _ in find.sightings):
            x, y = to_world(np.array([find.position[1::-1]]))[0]
            # Both pictures' positions have their errors.
            steps = np.linspace(-1, 1, 5) * math.sqrt(2) * find.position.error_m / world_m(y)
            shares = drape.shares(x + steps, y + steps).reshape(-1, 2)
            if np.abs(shares[len(shares) // 2] - 0.5).max() < 1:
                yield np.concatenate([shares.min(0), shares.max(0)]) * ((record.width, record.height) * 2)


def _neighbours_ground(record: PictureRecord) -> np.ndarray:
    """People in the margin of a mosaic's window have their boxes in the next one."""
    if not isinstance(record, WindowRecord):
        return _array([])
    return _without(_array([(0, 0, record.width, record.height)]), _array([record.own]))


def _without(xyxy: np.ndarray, holes: np.ndarray) -> np.ndarray:
    """Boxes that cover the same ground, but for the holes."""
    for left, top, right, bottom in holes.tolist():
        is_cut = intersections(xyxy, _array([(left, top, right, bottom)]))[:, 0] > 0
        pieces = [
            piece
            for x1, y1, x2, y2 in xyxy[is_cut].tolist()
            for piece in (
                (x1, y1, x2, top),
                (x1, bottom, x2, y2),
                (x1, max(y1, top), left, min(y2, bottom)),
                (right, max(y1, top), x2, min(y2, bottom)),
            )
        ]
        xyxy = np.vstack([xyxy[~is_cut], _array(pieces)])
    return xyxy[(xyxy[:, 2:] - xyxy[:, :2] >= 1).all(1)]


def _groups(records: list[PictureRecord]) -> list[int]:
    """Stretches of the flight, so that `fit` can hold some out."""
    return [1 + place * min(_GROUPS, len(records)) // len(records) for place in range(len(records))]


def _picture(folder: Path, record: PictureRecord) -> Path | None:
    """The file that the boxes belong to. Another card's photo may since have taken its name."""
    if isinstance(record, PhotoRecord):
        path = stored_path(record.path or record.source).absolute()
        return path if (has_content(path, record.id) if record.id else path.is_file()) else None
    if not isinstance(record, WindowRecord):
        path = (folder / (record.picture or "")).resolve()
        return path if path.is_file() else None
    path = (folder / "reports" / "windows" / f"{content_id(record.key.encode())}.jpg").resolve()
    try:
        if not path.is_file():
            write_atomically(path, encode_jpeg(whole_rgb(folder, record)))
    except SarError:
        return None
    return path


def _array(boxes: Any) -> np.ndarray:
    return np.array(boxes, np.float32).reshape(-1, 4)
