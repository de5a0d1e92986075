"""The search of a run's photos, and what becomes of their RAW files."""

from __future__ import annotations

from contextlib import suppress
from pathlib import Path
from typing import Iterator, Sequence, cast

import numpy as np
from msgspec.structs import replace

from sar_detect.errors import SarError
from sar_detect.registration.features import take_features
from sar_detect.search.captures import Capture
from sar_detect.search.ledger import Ledger
from sar_detect.search.twins import Shots, pair
from sar_detect.sources.photos import decode_photo, read_photo, read_photo_bytes
from sar_detect.sources.radiometric import sense_photo
from sar_detect.sources.tags import read_tags
from sar_detect.sources.thermal import recognise_sensor
from sar_detect.store.identity import content_id, printable
from sar_detect.store.pictures import save_pictures, whole_rgb
from sar_detect.store.records import PhotoRecord, Record

_ONE_SAMPLE_IN, _MOST_SAMPLES = 12, 12  # of the photos, read beforehand for the flight's colours


def search_photos(ledger: Ledger, paths: Sequence[Path], raws: Sequence[Path]) -> Iterator[Record]:
    mission, registrar, pipeline = ledger.mission, ledger.registrar, ledger.pipeline(_samples(paths))
    searched, shots = {}, Shots(mission.records.values())

    def load(capture: Capture) -> None:
        data, path = read_photo_bytes(capture.origin), capture.origin
        capture.record.id, capture.tags = content_id(data), read_tags(data)
        earlier = mission.records.get(capture.record.id)
        is_left = ledger.plan(capture, earlier if isinstance(earlier, PhotoRecord) else None)
        lacks_ties = ledger.detector is not None and registrar.wants(capture)
        if not (is_left or lacks_ties):
            return
        rgb = decode_photo(data, path)
        if lacks_ties:
            capture.features = take_features(rgb).pack()
        if not is_left:
            return
        if capture.needs_people:
            capture.sensor, capture.heat = sense_photo(
                data, rgb, path, capture.tags.is_thermal, ledger.sensor
            )
        pipeline.prepare(capture, rgb, path, ledger.sizer(capture))

    records = ((PhotoRecord(**ledger.about(path), status="searched"), path) for path in paths)
    captures = (Capture(record, path, likes=registrar.likes) for record, path in records)
    for done, (capture, result) in enumerate(pipeline.search_every(captures, load, mission.folder)):
        registrar.keep_up(left=len(paths) - done)
        path, id_ = capture.origin, capture.record.id
        has_failed = result and not result.record.was_searched
        if ledger.detector is None and (has_failed or id_ not in mission.records):
            ledger.miss(path)
        elif result and has_failed:
            yield ledger.leave(path, "failed", str(result.record.reason), capture)
        else:
            searched[_stem(path)] = path
            if id_ in ledger.originals:
                yield ledger.leave_copy(path, id_)
            elif result and isinstance(record := result.record, PhotoRecord):
                ledger.originals[id_], ledger.named[id_] = path, capture.tags
                ledger.note_move(path, [capture.earlier] if capture.earlier else [])
                for key in shots.add(record) if capture.needs_people else ():
                    _pair(ledger, record, key)
                registrar.note(capture, record, capture.needs_people)
                yield ledger.close(path, record)
            else:
                ledger.named[id_] = capture.tags
                registrar.note(capture, cast(PhotoRecord, mission.records[id_]), False)
                yield ledger.pass_over(path, mission.records[id_])
    for path in raws:
        if jpeg := searched.get(_stem(path)):
            yield ledger.leave(path, "skipped", f"the RAW file of {printable(jpeg.name)}")
        else:
            yield ledger.leave(
                path, "failed", "a RAW file with no searched JPEG beside it; convert it to JPEG"
            )


def _pair(ledger: Ledger, record: PhotoRecord, twins_key: str) -> None:
    """The twin's line is written first, so that the record's sightings can take its numbers."""
    mission = ledger.mission
    mission.refresh()  # only its line has all of the twin's weak candidates
    held = mission.records.get(twins_key)
    if not isinstance(held, PhotoRecord) or held.sensor == record.sensor:
        return
    twin = replace(mission.whole(held), replaces=[])
    pair(record, twin, ledger.min_score)
    for each in record, twin:
        if promoted := [sighting for sighting in each.detections if not sighting.picture]:
            with suppress(SarError):
                save_pictures(mission.folder, each, whole_rgb(mission.folder, each), promoted)
    mission.add(twin)
    ledger.writer.append(twin, durable=False)


def _samples(paths: Sequence[Path]) -> Iterator[np.ndarray]:
    """Colour photos from all over the flight. One that cannot be read fails in its own turn."""
    count = min(round(len(paths) / _ONE_SAMPLE_IN), _MOST_SAMPLES)
    for path in (paths[(2 * index + 1) * len(paths) // (2 * count)] for index in range(count)):
        with suppress(SarError):
            if recognise_sensor(rgb := read_photo(path), path) == "colour":
                yield rgb


def _stem(path: Path) -> Path:
    return path.with_name(path.stem.lower())
