"""What a reviewer does."""

from __future__ import annotations

import secrets
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING, Any, Iterable, Iterator, Sequence, get_args

from sar_detect.errors import SarError, UsageError
from sar_detect.mission.finds import Observation
from sar_detect.mission.locating import locate_mark
from sar_detect.store.actions import Action, append_action, reviewers_lock
from sar_detect.store.pictures import save_pictures, whole_rgb
from sar_detect.store.records import Box, Label, PictureRecord, Sighting

if TYPE_CHECKING:
    from sar_detect.mission.mission import Mission


class Reviewer:
    """Each action is on the disk when it returns, and covers the whole of a sighting's track.

    Give an `action_id` for one action only: by it, a page that sends the action twice is found out.
    """

    def __init__(self, mission: Mission, name: str, action_id: str = "") -> None:
        self._mission, self._verdicts, self._finds = mission, mission.verdicts, mission.catalogue.finds
        self.name, self._given_id, self._id = name, action_id, action_id

    def judge(self, sighting_ids: Sequence[str], verdict: Label | None, note: str = "") -> None:
        """The sightings are those of one find."""
        if verdict not in (None, *get_args(Label)) or not isinstance(note, str):
            raise UsageError(f"A verdict is one of {', '.join(get_args(Label))} or None, and a note is text.")
        with self._turn():
            self._say(self._observed(sighting_ids), verdict=verdict, note=note)

    def decide(self, finds: Sequence[Sequence[str]], verdict: Label | None) -> None:
        """One verdict on finds, each given by its sightings. Notes stay, and one undo takes it all back."""
        with self._turn():
            groups = [self._observed(sighting_ids) for sighting_ids in finds]
            for every in groups:
                self._say(every, durable=every is groups[-1], verdict=verdict, only="verdict")

    def note(self, sighting_ids: Sequence[str], note: str) -> None:
        """It goes with the sightings that the reviewer has judged, if they kept any, and else with all.

        So a note on a rejected find that has been seen again still stands against the next rejection.
        """
        with self._turn():
            every = self._observed(sighting_ids)
            said = {each: each.review.opinion(self.name) for each in every}
            has_kept = any(own.verdict not in (None, "not") for own in said.values())
            own = [each for each in every if said[each].verdict or said[each].note]
            self._say(own if has_kept else every, note=note, only="note")

    def split(self, sighting_id: str) -> None:
        """It is not what the rest of its find is. The number stays with the part that the find showed."""
        with self._turn():
            (each,) = self._observed([sighting_id])
            shown, *others = self._finds[each.key].observations
            if others:
                self._act(others if each is shown else [each], apart=True, find=self._verdicts.free_number)

    def join(self, sighting_id: str, number: int) -> None:
        """Its whole find is the same thing as find `number`."""
        with self._turn():
            (each,) = self._observed([sighting_id])
            if number not in self._finds or number == each.key:
                raise UsageError(f"There is no other find #{number}.")
            members, target = (self._finds[key].members for key in (each.key, number))
            if len({e.review.verdict == "not" for e in members + target if e.review.verdict}) > 1:
                raise UsageError("A rejected find cannot join one that is kept. Change its verdict first.")
            self._act(members, join=True, find=number)

    def mark(self, record_key: str, box: Box) -> str:
        """Add a person whom the detector missed, as a find of their own. Returns the sighting's id."""
        mission, record = self._mission, self._mission.records.get(record_key)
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
            save_pictures(mission.folder, record, whole_rgb(mission.folder, record), [mark])
        with self._turn():
            action = Action(sightings=[mark.id], verdict="person", only="verdict")
            if mark.id not in mission.catalogue.observations:
                action.record, action.mark, action.find = record_key, mark, self._verdicts.free_number
            self._append(action)
        return mark.id

    def look(self, record_key: str, has_looked: bool = True) -> None:
        """Record that the reviewer has looked through a picture, or take that back."""
        with self._turn():
            if record_key not in self._mission.records:
                raise UsageError("This mission has no such photo.")
            self._act([], record=record_key, looked=has_looked)

    def undo(self, action_id: str = "") -> list[str]:
        """Take back the reviewer's own last action, or this one. Gives the sightings that it was about."""
        with self._turn():
            if lines := self._verdicts.last_of(self.name, action_id):
                self._act([], undo=True, of=lines[0].id)
            return [id_ for line in reversed(lines) for id_ in line.sightings]

    def become_host(self) -> None:
        with self._turn():
            self._act([], host=True)

    @contextmanager
    def _turn(self) -> Iterator[None]:
        with reviewers_lock(self._mission.folder):
            self._mission.refresh()
            self._id = self._given_id or secrets.token_hex(8)
            yield

    def _say(self, every: list[Observation], **fields: Any) -> None:
        is_unnumbered = any(isinstance(each.key, str) for each in every)
        self._act(every, find=self._verdicts.free_number if is_unnumbered else None, **fields)

    def _act(self, every: Iterable[Observation], durable: bool = True, **fields: Any) -> None:
        ids = [sighting.id for each in every for _, sighting in each.seen]
        self._append(Action(sightings=ids, **fields), durable)

    def _append(self, action: Action, durable: bool = True) -> None:
        action.by, action.id = self.name, self._id
        append_action(self._mission.folder, action, durable)
        self._mission.refresh()

    def _observed(self, sighting_ids: Sequence[str]) -> list[Observation]:
        every = [self._mission.observation(id_) for id_ in sighting_ids]
        if not all(every):
            raise UsageError("This mission has no such sighting.")
        return list(dict.fromkeys(filter(None, every)))
