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
    before: dict[Observation, Review]
    mark: Observation | None


class Verdicts:
    """Applies actions to a catalogue in the order of their lines, which gives every reader the same finds."""

    def __init__(self, catalogue: Catalogue) -> None:
        self.marks: dict[Observation, None] = {}
        self.host = HOST  # the name of the reviewer at this computer
        self.looked: dict[str, list[str]] = {}  # who has looked through a picture, by its key
        self._catalogue = catalogue
        self._done: list[_Done] = []
        self._highest = 0

    @property
    def actions(self) -> list[Action]:
        """Those that have not been undone."""
        return [done.action for done in self._done]

    @property
    def last(self) -> Action | None:
        return self._done[-1].action if self._done else None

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
        if action.undo:
            return self._undo()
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
                review = review.with_opinion(
                    Opinion(action.by or self.host, action.verdict, action.note, count)
                )
                if number and isinstance(each.key, str):
                    key = number
                elif action.find and action.find != each.key:  # a weak track that the search then numbered
                    review = review._replace(also=(*review.also, action.find))
            catalogue.move(each, key, review)
        for key in dict.fromkeys(each.key for each in counts):
            self._part(catalogue.finds[key].members, before)
        self._done.append(_Done(action, before, marked))

    def _part(self, members: list[Observation], before: dict[Observation, Review]) -> None:
        """Rejected observations never share a find with kept ones, which keep its number."""
        rejected = [each for each in members if each.review.verdict == "not"]
        if rejected and any(each.review.verdict not in (None, "not") for each in members):
            number = self._take_number()
            for each in rejected:
                before.setdefault(each, each.review)
                self._catalogue.move(each, each.group, each.review._replace(moved_to=number))

    def _undo(self) -> None:
        if not self._done:
            return
        _, before, mark = self._done.pop()
        for each, review in before.items():
            if each.seen[0][1].id in self._catalogue.observations:
                self._catalogue.move(each, each.group, review)
        if mark:
            del self.marks[mark]
            self._catalogue.remove(mark.seen[0])

    def _take_number(self) -> int:
        self._highest = self.free_number
        return self._highest
