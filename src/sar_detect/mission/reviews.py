"""What reviewers have said of an observation, and what that makes a find's verdict and note."""

from __future__ import annotations

from typing import TYPE_CHECKING, Iterable, NamedTuple, Sequence

from sar_detect.store.records import Label

if TYPE_CHECKING:
    from sar_detect.mission.finds import Observation

HOST = "Host"  # the reviewer at the computer that holds the folder, until they give a name
_MOST_HOPEFUL_FIRST = ("person", "clue", "unsure", None, "not")


class Opinion(NamedTuple):
    """One reviewer's. No other reviewer can change it."""

    by: str
    verdict: Label | None = None
    note: str = ""
    judged: int = 0  # how many of the observation's sightings the verdict was given on


class Review(NamedTuple):
    """What reviewers have said of an observation."""

    opinions: tuple[Opinion, ...] = ()
    moved_to: int | None = None  # the find in which they put it
    also: tuple[int, ...] = ()  # the number of a find that they joined to another

    @property
    def verdict(self) -> Label | None:
        """The most hopeful. A note that is all that stands against a rejection counts as "unsure"."""
        if not self.opinions:
            return None
        verdict = _most_hopeful(each.verdict for each in self.opinions if each.verdict)
        return "unsure" if verdict == "not" and self.is_disputed else verdict

    @property
    def is_disputed(self) -> bool:
        """One reviewer has rejected what another has kept, or has left a note on."""
        return len({each.verdict == "not" for each in self.opinions}) > 1

    @property
    def judged(self) -> int:
        return max((each.judged for each in self.opinions if each.verdict), default=0)

    def opinion(self, by: str) -> Opinion:
        return next((each for each in self.opinions if each.by == by), Opinion(by))

    def with_opinion(self, opinion: Opinion) -> Review:
        others = tuple(each for each in self.opinions if each.by != opinion.by)
        return self._replace(opinions=(*others, opinion) if opinion.verdict or opinion.note else others)

    def renamed(self, old: str, new: str) -> Review:
        opinions = (each._replace(by=new) if each.by == old else each for each in self.opinions)
        return self._replace(opinions=tuple(opinions))


def verdict_of(members: Sequence[Observation]) -> Label | None:
    """The most hopeful counts, so a rejected find reopens when it is seen again."""
    labels = {each.review.verdict for each in members}
    if not all(each.is_judged for each in members):
        labels.add(None)
    return _most_hopeful(labels)


def opinions_of(members: Sequence[Observation]) -> list[Opinion]:
    """One for each reviewer: their most hopeful verdict, and all their notes."""
    every: dict[str, list[Opinion]] = {}
    for each in members:
        for opinion in each.review.opinions:
            every.setdefault(opinion.by, []).append(opinion)
    return [
        Opinion(by, _most_hopeful(each.verdict for each in own if each.verdict), _joined(own))
        for by, own in every.items()
    ]


def note_of(members: Sequence[Observation]) -> str:
    return _joined(opinion for each in members for opinion in each.review.opinions)


def _joined(opinions: Iterable[Opinion]) -> str:
    return "; ".join(dict.fromkeys(each.note for each in opinions if each.note))


def _most_hopeful(labels: Iterable[Label | None]) -> Label | None:
    return min(labels, key=_MOST_HOPEFUL_FIRST.index, default=None)
