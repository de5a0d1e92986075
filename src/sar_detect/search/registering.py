"""A run's part in registration: it feeds the survey, and places pictures anew by what that measures."""

from __future__ import annotations

from typing import Collection, Iterable

from sar_detect.geo.camera import Lens
from sar_detect.geo.measurement import Hint, Measurement
from sar_detect.mission.locating import Locator, view_of
from sar_detect.mission.mission import Mission
from sar_detect.registration.hints import hints
from sar_detect.registration.survey import Survey
from sar_detect.search.captures import Capture
from sar_detect.search.placing import place_again, rewrite, save_numbers
from sar_detect.store.folder import SURVEY_FILE, Writer
from sar_detect.store.records import PictureRecord

# While the run goes on, the latest pictures are measured after so many: at first, then if their tags fall
# short, and otherwise. The last few are left to the end, when everything is measured together.
_FIRST, _OFTEN, _SELDOM, _LAST = 12, 48, 120, 12
_REGROUP_GROWTH = 1.3  # regrouping takes the whole mission, so it is done ever more seldom


class Registrar:
    def __init__(self, mission: Mission, writer: Writer, locator: Locator) -> None:
        self._mission, self._writer = mission, writer
        self.is_wanted = not locator.placement.trust_tags
        self._survey = Survey(writer.folder / SURVEY_FILE)
        self._latest: list[str] = []
        self._due, self._regrouped = _FIRST, 0
        # By lens, the latest measurement, for the sizes to search.
        self.likes: dict[Lens | None, Measurement] = {}

    def __contains__(self, key: str) -> bool:
        return key in self._survey

    def close(self) -> None:
        self._survey.close()

    def wants(self, capture: Capture) -> bool:
        """Its features. Any thread may ask."""
        return self.is_wanted and capture.tags.pose.can_be_measured and capture.record.key not in self._survey

    def note(self, capture: Capture, record: PictureRecord, is_searched: bool) -> None:
        """Call it before the record's line is written, so that no picture with a line lacks its ties."""
        if capture.features is not None and (fix := capture.tags.pose.fix):
            self._survey.add(record.key, fix, record.sensor, capture.features)
            self._latest.append(record.key)
        elif capture.leader and record.key not in self._survey:
            self._survey.add_follower(record.key, *capture.leader)
        elif is_searched:
            self.unsettle([record.key])

    def unsettle(self, keys: Iterable[str]) -> None:
        self._survey.unsettle(keys)

    def settle(self) -> None:
        self._survey.settle()

    def keep_up(self, left: int = _LAST) -> None:
        """Now and then, measure the latest pictures, so that their finds are placed while the run goes on."""
        if len(self._latest) < self._due or left < _LAST:
            return
        records = self._mission.records
        latest = [record for key in self._latest if isinstance(record := records.get(key), PictureRecord)]
        are_placed = all(record.ground for record in latest)
        # While the tags are right, a sample shows that they still are.
        self.measure(self._latest[-2 * _FIRST :] if are_placed and self._due == _SELDOM else self._latest)
        measured = [(record.lens, record.measured) for record in latest if record.measured]
        are_right = are_placed and not any(each.overruled for _, each in measured)
        self._latest, self._due, self.likes = [], _SELDOM if are_right else _OFTEN, dict(measured)
        if len(records) >= _REGROUP_GROWTH * self._regrouped:
            self._regrouped = len(records)
            self._mission.catalogue.regroup()
            save_numbers(self._mission, self._writer)

    def measure(self, only: Collection[str] | None = None) -> list[str]:
        """Gives the keys of the pictures that were measured, no longer can be, or have new hints."""
        mission, keys = self._mission, []
        mission.refresh()
        for key, measurement in self._survey.measure(lambda key: view_of(mission.records.get(key)), only):
            if not isinstance(record := mission.records.get(key), PictureRecord):
                continue
            keys += [key] * bool(measurement or record.measured)
            if measurement != record.measured and (measurement or only is None):
                self._place(record, measurement, None)
        mission.refresh()
        return keys + self._hint() if only is None else keys

    def _hint(self) -> list[str]:
        """Gives the keys of the pictures whose hints have changed."""
        pictures = self._mission.pictures
        rest = [record for record in pictures if not record.measured]
        measured = {record.key: record.measured for record in pictures if record.measured}
        views = {r.key: view for r in pictures if rest and measured and (view := view_of(r))}
        given = hints(views, measured)
        changed = [record for record in rest if record.hint != given.get(record.key)]
        for record in changed:
            self._place(record, None, given.get(record.key))
        self._mission.refresh()
        return [record.key for record in changed]

    def _place(self, record: PictureRecord, measurement: Measurement | None, hint: Hint | None) -> None:
        whole = self._mission.whole(record)
        whole.measured, whole.hint = measurement, hint
        place_again(whole)
        rewrite(self._writer, whole)
