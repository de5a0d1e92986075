"""Searching a labelled set."""

from __future__ import annotations

from functools import partial
from pathlib import Path
from typing import Sequence

from tqdm import tqdm

from sar_detect.detector import Detector, Picture
from sar_detect.evaluation.labels import LabelledPhoto
from sar_detect.evaluation.metrics import Scores, evaluate
from sar_detect.mission.locating import Locator
from sar_detect.models.spec import Sensor
from sar_detect.sources.photos import decode_photo, read_photo_bytes
from sar_detect.sources.radiometric import sense_photo
from sar_detect.sources.tags import read_tags


def load_picture(path: Path, sensor: Sensor | None = None) -> Picture:
    """The photo as `run` searches it: with the further sizes of person that its tags ask for."""
    data = read_photo_bytes(path)
    rgb, tags = decode_photo(data, path), read_tags(data)
    searched, heat = sense_photo(data, rgb, path, tags.is_thermal, sensor)
    return Picture(
        rgb, Locator().extra_person_px(tags, (rgb.shape[1], rgb.shape[0])), sensor=searched, heat=heat
    )


def score_detector(detector: Detector, photos: Sequence[LabelledPhoto]) -> Scores:
    """A photo that cannot be read is an error, since leaving it out would change the set."""
    searches = detector.search_many(
        (photo.path for photo in photos), partial(load_picture, sensor=detector.sensor)
    )
    progress = tqdm(searches, total=len(photos), unit="photo", leave=False, disable=None)
    return evaluate(photos, [search.detections for _, search in progress])
