"""What reviewers decided. A verdict belongs to sightings, so no regrouping can move it to another person."""

from __future__ import annotations

from collections import Counter
from typing import Callable, NamedTuple

from sar_detect.mission.catalogue import Catalogue
from sar_detect.mission.finds import Observation, Seen, is_reviewers, next_number
from sar_detect.mission.reviews import HOST, Opinion, Review
from sar_detect.store.actions import Action


class _Done(NamedTuple):
    action: Action
    changes: dict[Observation, tuple[Review, Review]]  # before and after
    mark: Observation | None


class Verdicts:
    """Applies actions to a catalogue in the order of their lines, which gives every reader the same finds."""

    def __init__(self, catalogue: Catalogue) -> None:
        self.marks: dict[Observation, None] = {}
        self.host = HOST  # the name of the reviewer at this computer
        self.names: dict[str, None] = {}  # of all who have done anything
        self.ids: set[str] = set()  # of every action, undone or not
        self.looked: dict[str, list[str]] = {}  # who has looked through a picture, by its key
        self.changed_looks: dict[str, None] = {}
        self._catalogue = catalogue
        self._done: list[_Done] = []
        self._highest = 0

    @property
    def actions(self) -> list[Action]:
        """Those that have not been undone."""
        return [done.action for done in self._done]

    def last_of(self, by: str, id_: str = "") -> list[Action]:
        """The lines of a reviewer's latest action that still stands, or of the one with this id."""
        return [self._done[index].action for index in self._last_of(by, id_)]

    @property
    def free_number(self) -> int:
        number = next_number(self._highest, for_reviewer=True)
        while number in self._catalogue.taken:  # by a damaged line, say
            number = next_number(number, for_reviewer=True)
        return number

    def apply(
        self, action: Action | None, mark: Seen | None, observe: Callable[[str], Observation | None]
    ) -> None:
        action = action or Action()  # an undo after a damaged line must not take back the one before
        action.by = action.by or self.host
        self.names[action.by] = None
        self.ids.add(action.id)
        if action.host:
            self._name_host(action.by)
        elif action.looked is not None:
            if action.looked != (action.by in self.looked.get(action.record or "", ())):
                self._look(action.record or "", action.by, action.looked)
                self._done.append(_Done(action, {}, None))
        elif action.undo:
            for index in self._last_of(action.by, action.of):
                self._undo(self._done.pop(index))
        else:
            self._do(action, mark, observe)

    def _do(self, action: Action, mark: Seen | None, observe: Callable[[str], Observation | None]) -> None:
        catalogue, marked = self._catalogue, None
        if action.find and is_reviewers(action.find):
            self._highest = max(self._highest, action.find)
        if mark and mark[1].id not in catalogue.observations:
            marked = catalogue.add(mark)
            marked.is_weak, self.marks[marked] = False, None
        counts = Counter(filter(None, map(observe, action.sightings)) if marked is None else [marked])
        before = {each: each.review for each in counts}
        # Release 0.1.0 stored no numbers.
        is_new = action.apart or any(isinstance(each.key, str) for each in counts)
        number = action.find or (self._take_number() if is_new else None)
        for each, count in counts.items():
            review, key = each.review, each.group
            if action.join:
                also = (each.key,) if isinstance(each.key, int) else ()
                review = review._replace(moved_to=number, also=review.also + also)
            elif action.apart:
                review = review._replace(moved_to=number) if action.find else Review(moved_to=number)
            else:
                review = review.with_opinion(_changed(review.opinion(action.by), action, count))
                if number and isinstance(each.key, str):
                    key = number
                elif action.find and action.find != each.key:  # a weak track that the search then numbered
                    review = review._replace(also=(*review.also, action.find))
            catalogue.move(each, key, review)
        before = {**self._part(list(counts)), **before}
        self._done.append(_Done(action, {each: (old, each.review) for each, old in before.items()}, marked))

    def _part(self, changed: list[Observation]) -> dict[Observation, Review]:
        """Rejected observations never share a find with kept ones, which keep its number.

        Gives the earlier reviews of those that it moves.
        """
        before = {}
        for key in dict.fromkeys(each.key for each in changed):
            members = self._catalogue.finds[key].members
            rejected = [each for each in members if each.review.verdict == "not"]
            if rejected and any(each.review.verdict not in (None, "not") for each in members):
                number = self._take_number()
                for each in rejected:
                    before[each] = each.review
                    self._catalogue.move(each, each.group, each.review._replace(moved_to=number))
        return before

    def _last_of(self, by: str, id_: str) -> list[int]:
        """Places in `_done`, the latest first."""
        places: list[int] = []
        for index in reversed(range(len(self._done))):
            action = self._done[index].action
            if action.by != by:
                continue
            if places and not (id_ and action.id == id_):
                break
            if not id_ or action.id == id_:
                id_ = action.id
                places.append(index)
        return places

    def _undo(self, done: _Done) -> None:
        """What other reviewers have done since stays."""
        catalogue, by = self._catalogue, done.action.by
        if done.action.looked is not None:
            return self._look(done.action.record or "", by, not done.action.looked)
        held = [each for each in done.changes if catalogue.observations.get(each.seen[0][1].id) is each]
        for each in held:
            (before, after), review = done.changes[each], each.review
            if before.opinion(by) != after.opinion(by):
                review = review.with_opinion(before.opinion(by))
            if before.moved_to != after.moved_to == review.moved_to:
                review = review._replace(moved_to=before.moved_to)
            also = tuple(
                number for number in review.also if number in before.also or number not in after.also
            )
            if review.moved_to != each.review.moved_to and each.review.opinions != after.opinions:
                also += (int(each.key),)  # someone has judged it under that number, and may have passed it on
            catalogue.move(each, each.group, review._replace(also=also))
        self._part(held)
        if done.mark in held and not done.mark.review.opinions:
            del self.marks[done.mark]
            catalogue.remove(done.mark.seen[0])

    def _look(self, key: str, by: str, has_looked: bool) -> None:
        names = [name for name in self.looked.pop(key, ()) if name != by] + [by] * has_looked
        if names:
            self.looked[key] = names
        self.changed_looks[key] = None

    def _name_host(self, name: str) -> None:
        """The first to give a name takes over what was done without one."""
        was_nameless, self.host = self.host == HOST, name
        if not was_nameless:
            return
        for action, changes, _ in self._done:
            action.by = name if action.by == HOST else action.by
            for each, (before, after) in changes.items():
                changes[each] = before.renamed(HOST, name), after.renamed(HOST, name)
                each.review = each.review.renamed(HOST, name)
                self._catalogue.changed[each.key] = None
        for key in [key for key, names in self.looked.items() if HOST in names]:
            self._look(key, name, True)
            self._look(key, HOST, False)

    def _take_number(self) -> int:
        self._highest = self.free_number
        return self._highest


def _changed(opinion: Opinion, action: Action, count: int) -> Opinion:
    if action.only != "note":
        opinion = opinion._replace(verdict=action.verdict, judged=count)
    return opinion if action.only == "verdict" else opinion._replace(note=action.note)
