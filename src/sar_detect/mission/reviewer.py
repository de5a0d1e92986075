"""What a reviewer does."""

from __future__ import annotations

from contextlib import suppress
from typing import TYPE_CHECKING, Any, Iterable, Sequence, get_args

from sar_detect.errors import SarError, UsageError
from sar_detect.mission.finds import Observation
from sar_detect.mission.locating import locate_mark
from sar_detect.mission.reviews import HOST
from sar_detect.store.actions import Action, append_action, reviewers_lock
from sar_detect.store.pictures import save_pictures, whole_rgb
from sar_detect.store.records import Box, Label, PictureRecord, Sighting

if TYPE_CHECKING:
    from sar_detect.mission.mission import Mission


class Reviewer:
    """Each action is on the disk when it returns, and covers the whole of a sighting's track."""

    def __init__(self, mission: Mission, name: str = HOST) -> None:
        self._mission, self.name = mission, name

    def judge(self, sighting_ids: Sequence[str], verdict: Label | None, note: str = "") -> None:
        """The sightings are those of one find."""
        if verdict not in (None, *get_args(Label)) or not isinstance(note, str):
            raise UsageError(f"A verdict is one of {', '.join(get_args(Label))} or None, and a note is text.")
        with reviewers_lock(self._mission.folder):
            self._mission.refresh()
            every = self._observed(sighting_ids)
            number = (
                self._mission.verdicts.free_number if any(isinstance(e.key, str) for e in every) else None
            )
            self._act(every, verdict=verdict, note=note, find=number)

    def split(self, sighting_id: str) -> None:
        """It is not what the rest of its find is. The number stays with the part that the find showed."""
        with reviewers_lock(self._mission.folder):
            self._mission.refresh()
            (each,) = self._observed([sighting_id])
            shown, *others = self._mission.catalogue.finds[each.key].observations
            if others:
                self._act(
                    others if each is shown else [each], apart=True, find=self._mission.verdicts.free_number
                )

    def join(self, sighting_id: str, number: int) -> None:
        """Its whole find is the same thing as find `number`."""
        with reviewers_lock(self._mission.folder):
            self._mission.refresh()
            (each,) = self._observed([sighting_id])
            if number not in self._mission.catalogue.finds or number == each.key:
                raise UsageError(f"There is no other find #{number}.")
            members, target = (self._mission.catalogue.finds[key].members for key in (each.key, number))
            if len({e.review.verdict == "not" for e in members + target if e.review.verdict}) > 1:
                raise UsageError("A rejected find cannot join one that is kept. Change its verdict first.")
            self._act(members, join=True, find=number)

    def mark(self, record_key: str, box: Box) -> str:
        """Add a person whom the detector missed, as a find of their own. Returns the sighting's id."""
        record = self._mission.records.get(record_key)
        if not (isinstance(record, PictureRecord) and record.width and record.height):
            raise UsageError("This file has no picture to mark.")
        ends = (record.width, record.height) * 2
        left, top, right, bottom = (round(float(min(max(at, 0), end)), 1) for at, end in zip(box, ends))
        if not (right - left >= 1 and bottom - top >= 1):
            raise UsageError("The box must lie on the photo.")
        box = left, top, right, bottom
        mark = Sighting(box, 1.0, marked=True, id=f"{record.sighting_id(box)}-marked")
        locate_mark(record, mark)
        with suppress(SarError):  # so that reports show it once the card has gone
            save_pictures(self._mission.folder, record, whole_rgb(self._mission.folder, record), [mark])
        with reviewers_lock(self._mission.folder):
            self._mission.refresh()
            action = Action(sightings=[mark.id], verdict="person", by=self.name)
            if mark.id not in self._mission.catalogue.observations:
                action.record, action.mark, action.find = record_key, mark, self._mission.verdicts.free_number
            append_action(self._mission.folder, action)
            self._mission.refresh()
        return mark.id

    def undo(self) -> list[str]:
        """Take back the last action, and give the sightings that it was about."""
        with reviewers_lock(self._mission.folder):
            self._mission.refresh()
            if last := self._mission.verdicts.last:
                self._act([], undo=True)
            return last.sightings if last else []

    def _act(self, every: Iterable[Observation], **fields: Any) -> None:
        ids = [sighting.id for each in every for _, sighting in each.seen]
        append_action(self._mission.folder, Action(sightings=ids, by=self.name, **fields))
        self._mission.refresh()

    def _observed(self, sighting_ids: Sequence[str]) -> list[Observation]:
        every = [self._mission.observation(id_) for id_ in sighting_ids]
        if not all(every):
            raise UsageError("This mission has no such sighting.")
        return list(dict.fromkeys(filter(None, every)))
