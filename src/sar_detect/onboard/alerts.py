"""What the ground is told: one numbered alert for each person, and the state of the search."""

from __future__ import annotations

import os
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Collection, Mapping

import numpy as np
from msgspec.structs import replace

from sar_detect.detector import Detector
from sar_detect.geo.plane import Plane
from sar_detect.mission.finds import Observation
from sar_detect.mission.mission import Mission
from sar_detect.models.bundle import BUNDLED
from sar_detect.models.spec import METADATA_KEY
from sar_detect.onboard import BUNDLED_ALERT_SCORE
from sar_detect.runtime.presets import PRESETS
from sar_detect.store.records import Alert, FrameRecord, Sighting

_RESEND_AFTER_RESTART_S = 1800
_GATHERING_S = 1.0
_BETTER_SCORE, _BETTER_ERROR = 0.1, 0.7
_MOST_OTHER_METADATA_BYTES = 2**14


@dataclass(frozen=True)
class Health:
    trouble: str | None  # why nothing is being searched
    warnings: tuple[str, ...] = ()
    fps: float = 0.0
    frame_age_ms: float | None = None
    dropped: int = 0
    alerts: int = 0  # how many people have been told, by which the ground can tell that it lacks one
    weaker_finds: int = 0  # too doubtful for an alert, and kept for review
    aircraft_lat: float | None = None
    aircraft_lon: float | None = None

    @property
    def searching(self) -> bool:
        return self.trouble is None

    @property
    def state(self) -> str:
        return "searching" if self.searching else "NOT SEARCHING"


def default_alert_score(detector: Detector) -> float:
    """The bundled models' threshold could silence another model. The minimum score can only raise either."""
    judges = [model for model in detector.models if model.role != "scout"] or detector.models
    is_bundled = all(_is_bundled(model.backend.metadata) for model in judges)
    default = BUNDLED_ALERT_SCORE if is_bundled else PRESETS[detector.settings["preset"]].min_score
    return max(default, detector.min_score)


def _is_bundled(metadata: Mapping[str, str]) -> bool:
    """By its description, which its copies, its int8 form and its engines all keep word for word."""
    description = metadata.get(METADATA_KEY, "").encode()
    size = len(description) + _MOST_OTHER_METADATA_BYTES
    return bool(description) and any(description in _tail(path, size) for path in BUNDLED.glob("*.onnx"))


def _tail(path: Path, size: int) -> bytes:
    """Protobuf writes fields in the order of their numbers, which puts the metadata after the weights."""
    with path.open("rb") as file:
        file.seek(max(file.seek(0, os.SEEK_END) - size, 0))
        return file.read()


@dataclass
class _Followed:
    observation: Observation
    record: FrameRecord  # with `sighting`, the latest clear view of it
    sighting: Sighting
    quiet_until_s: float = 0.0
    colour: str | None = None  # the latest that it has shown
    picture: str | None = None  # its best so far


class AlertBook:
    """Tells of each track in the mission whose evidence reaches `min_evidence`, under its find's number.

    Tracks from `min_score` up that never do are only counted.
    """

    def __init__(self, mission: Mission, min_evidence: float, min_score: float = 1.0) -> None:
        self._mission, self._min_evidence, self._min_score = mission, min_evidence, min_score
        self.weaker_finds = self._ended_weaker_finds = 0
        self._followed: dict[int, _Followed] = {}  # by track

    def recent(self) -> list[Alert]:
        """A restart in flight must not lose alerts, and last week's flight must not be announced again."""
        alerts = self._mission.alerts.values()
        return [alert for alert in alerts if 0 <= time.time() - alert.unix_s < _RESEND_AFTER_RESTART_S]

    def note(self, record: FrameRecord) -> None:
        """Call it once the mission has the record."""
        for sighting in record.sightings:
            each = self._mission.catalogue.observations[sighting.id]
            followed = self._followed.setdefault(sighting.track or 0, _Followed(each, record, sighting))
            followed.observation, followed.colour = each, sighting.colour or followed.colour
            followed.picture = sighting.picture or followed.picture
            if sighting.score >= min(self._min_evidence, followed.sighting.score):
                followed.record, followed.sighting = record, sighting

    def news(self, alive: Collection[int], time_s: float | None) -> list[Alert]:
        """The alerts that are new or have improved, given the tracks that are alive at `time_s`.

        Evidence grows with every frame at first, so improvements wait a moment, unless `time_s` is None.
        """
        news, weaker = [], set()
        for track, followed in self._followed.items():
            evidence = followed.observation.evidence
            if evidence < self._min_evidence:
                weaker.update([track] * (evidence >= self._min_score))
            elif time_s is None or track not in alive or time_s >= followed.quiet_until_s:
                followed.quiet_until_s = (time_s or 0) + _GATHERING_S
                number = self._mission.catalogue.claim(followed.observation)
                alert = _alert(number, evidence, followed)
                if known := self._mission.alerts.get(number):
                    if not _improves(alert, known):
                        if alert.picture in (None, known.picture) or alert.track != known.track:
                            continue
                        alert = replace(known, picture=alert.picture)
                    alert = replace(alert, revision=known.revision + 1, score=max(alert.score, known.score))
                self._mission.add(alert)
                news.append(alert)
        self.weaker_finds = self._ended_weaker_finds + len(weaker)
        self._ended_weaker_finds += len(weaker.difference(alive))
        self._followed = {track: followed for track, followed in self._followed.items() if track in alive}
        return news


def _alert(number: int, evidence: float, followed: _Followed) -> Alert:
    record, sighting = followed.record, followed.sighting
    return Alert(
        number=number,
        revision=1,
        unix_s=round(time.time(), 3),
        score=evidence,
        lat=sighting.lat,
        lon=sighting.lon,
        error_m=sighting.error_m,
        ground=None if sighting.error_m is None else "terrain" if sighting.on_terrain else "level",
        no_position=sighting.no_position,
        aircraft_lat=record.aircraft.lat if record.aircraft else None,
        aircraft_lon=record.aircraft.lon if record.aircraft else None,
        id=record.id,
        track=sighting.track or 0,
        frame=record.frame,
        time_s=record.time_s,
        box=sighting.box,
        picture=followed.picture,
        finder=sighting.finder,
        colour=followed.colour,
    )


def _improves(alert: Alert, known: Alert) -> bool:
    if alert.colour and not known.colour:
        return True
    if alert.error_m is None or known.error_m is None:
        return known.error_m is None and (
            alert.error_m is not None or alert.score >= known.score + _BETTER_SCORE
        )
    return (
        alert.error_m < _BETTER_ERROR * known.error_m
        or (alert.score >= known.score + _BETTER_SCORE and alert.error_m * _BETTER_ERROR < known.error_m)
        or _distance_m(alert, known) > max(alert.error_m, known.error_m)  # the person is walking
    )


def _distance_m(a: Alert, b: Alert) -> float:
    assert a.lat is not None and a.lon is not None
    return float(np.linalg.norm(Plane(a.lat, a.lon).to_metres(np.array([[b.lon, b.lat]]))))
