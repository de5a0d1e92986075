"""People, not boxes: sightings make observations, and observations of one thing make a find."""

from __future__ import annotations

from collections import Counter
from typing import Tuple, Union, get_args

from sar_detect.geo.projection import Position
from sar_detect.mission.evidence import agreed, combined, raised, sized
from sar_detect.mission.reviews import Opinion, Review, note_of, opinions_of, verdict_of
from sar_detect.store.records import (
    CUT_CLEARANCE,
    Finder,
    FrameRecord,
    Label,
    PictureRecord,
    Sensor,
    Sighting,
)

Seen = Tuple[PictureRecord, Sighting]
FindKey = Union[int, str]  # a find's number; a weak candidate has none, and goes by a sighting's id

# Clutter flickers, and frames that follow closely say much the same. So a run of frames counts fully only
# when it lasts this long, and the briefest counts for half.
CONVINCING_S, BRIEFEST_WEIGHT = 1.0, 0.5


def next_number(highest: int, for_reviewer: bool = False) -> int:
    """Reviewers' finds end in 900 to 999, and the search's never do, so that neither waits for the other."""
    thousands, rest = divmod(highest + 1, 1000)
    if for_reviewer:
        return 1000 * thousands + max(rest, 901)
    return highest + 1 if rest < 900 else 1000 * (thousands + 1)


def is_reviewers(number: int) -> bool:
    return number % 1000 >= 900


_UNREVIEWED = Review()


class Observation:
    """One independent view of a thing: a sighting in a photo, a reviewer's mark, or a whole track."""

    __slots__ = (
        "also",
        "group",
        "is_alerted",
        "is_weak",
        "match",
        "review",
        "score",
        "seen",
        "stored_evidence",
    )

    def __init__(self, seen: Seen) -> None:
        self.seen, self.score = [seen], seen[1].score
        self.group: FindKey = seen[1].find or seen[1].id  # the find in which the search put it
        self.also: tuple[int, ...] = ()
        self.review = _UNREVIEWED
        self.is_weak, self.is_alerted = True, False
        self.stored_evidence: float | None = None
        self.match = 0.0  # of a person, to a wanted colour

    @property
    def key(self) -> FindKey:
        return self.review.moved_to or self.group

    @property
    def is_judged(self) -> bool:
        return self.review.verdict is not None and self.review.judged >= len(self.seen)

    @property
    def is_clue(self) -> bool:
        return self.seen[0][1].is_clue

    @property
    def evidence(self) -> float:
        return raised(self._own_evidence, self.match) if self.match else self._own_evidence

    @property
    def _own_evidence(self) -> float:
        """A photo's score, weighed by any second look, or a track's mean score over its best second."""
        if self.stored_evidence is not None:
            return self.stored_evidence
        (first, sighting), (last, _) = self.seen[0], self.seen[-1]
        if sighting.track is None or not (isinstance(first, FrameRecord) and isinstance(last, FrameRecord)):
            return self.score if sighting.evidence is None else sighting.evidence
        # Release 0.1.0 stored none, nor the frames in which a track was missed.
        weight = BRIEFEST_WEIGHT + (1 - BRIEFEST_WEIGHT) * min((last.time_s - first.time_s) / CONVINCING_S, 1)
        return round(weight * sum(each.score for _, each in self.seen) / max(len(self.seen), 2), 2)

    @property
    def shown(self) -> Seen:
        """The best placed of the sightings that show it clearly.

        Positions are not averaged: their errors are mostly shared, so a smaller radius would be untrue.
        """
        if len(self.seen) == 1:
            return self.seen[0]
        clear = self.score / 2

        def faults(seen: Seen) -> tuple:
            record, each = seen
            is_cut = record.clearance(each) < CUT_CLEARANCE
            return each.error_m is None, each.score < clear, is_cut, each.error_m or -each.score

        return min(self.seen, key=faults)


class Find:
    """One supposed person or clue. docs/api.md describes each attribute."""

    __slots__ = ("key", "members")

    def __init__(self, key: FindKey, members: list[Observation]) -> None:
        self.key, self.members = key, members

    def __repr__(self) -> str:
        return f"Find(number={self.number}, score={self.score}, verdict={self.verdict!r})"

    @property
    def number(self) -> int | None:
        return self.key if isinstance(self.key, int) else None

    @property
    def also(self) -> list[int]:
        return sorted({n for each in self.members for n in each.also + each.review.also} - {self.number})

    @property
    def observations(self) -> list[Observation]:
        """First the one that it shows, and takes its position from."""
        return self.members if len(self.members) == 1 else sorted(self.members, key=_prominence)

    @property
    def shown(self) -> Seen:
        return self.observations[0].shown

    @property
    def sightings(self) -> list[Seen]:
        return [seen for each in self.observations for seen in each.seen]

    @property
    def position(self) -> Position | None:
        at = self.shown[1]
        if at.lat is None or at.lon is None or at.error_m is None:
            return None
        return Position(at.lat, at.lon, at.error_m, at.spread_m or (0, 0, 0), at.on_terrain)

    @property
    def score(self) -> float:
        return max(each.score for each in self.members)

    @property
    def evidence(self) -> float:
        """Its size counts here, and not for an observation, so that a wrong scale cannot silence an alert."""
        return sized(self._evidence_by_looks, self.size_m)

    @property
    def size_m(self) -> float | None:
        """The median, since a picture's edge cuts some boxes."""
        middles = (each.seen[len(each.seen) // 2][1] for each in self.members)
        sizes_m = sorted(sighting.size_m for sighting in middles if sighting.size_m)
        return sizes_m[(len(sizes_m) - 1) // 2] if sizes_m else None

    @property
    def _evidence_by_looks(self) -> float:
        if len(self.members) == 1:
            return round(self.members[0].evidence, 4)
        if all(sighting.finder == "hotspot" for each in self.members for _, sighting in each.seen):
            return max(each.evidence for each in self.members)  # a warm rock is warm in every picture
        colour, thermal = (
            _together([each for each in self.members if each.seen[0][0].sensor == sensor])
            for sensor in get_args(Sensor)
        )
        return round(agreed(colour, thermal), 4)

    @property
    def looks(self) -> int:
        """How many photos showed its spot clearly, if it had a second look."""
        return max(each.seen[0][1].looks + 1 if each.seen[0][1].looks else 0 for each in self.members)

    @property
    def is_clue(self) -> bool:
        """Only the colour finder has seen it."""
        return all(each.is_clue for each in self.members)

    @property
    def finders(self) -> list[Finder]:
        found = {sighting.finder or "person" for each in self.members for _, sighting in each.seen}
        return [finder for finder in get_args(Finder) if finder in found]

    @property
    def sensors(self) -> list[Sensor]:
        return sorted({each.seen[0][0].sensor for each in self.members})

    @property
    def colours(self) -> list[str]:
        """The wanted colours that it has, the most often seen first."""
        counts = Counter(sighting.colour for each in self.members for _, sighting in each.seen)
        return [name for name, _ in counts.most_common() if name]

    @property
    def title(self) -> str:
        """What it is supposed to be, and on what grounds: "possible person, thermal", say."""
        if self.finders == ["hotspot"]:
            return "hot spot"
        sensors = " and ".join(self.sensors[::-1])
        colours = [f"{name} colour" if name == "unusual" else name for name in self.colours]
        grounds = [sensors] * (sensors != "colour") + colours
        return ", ".join(["possible clue" if self.is_clue else "possible person", *grounds])

    @property
    def is_weak(self) -> bool:
        return all(each.is_weak for each in self.members)

    @property
    def verdict(self) -> Label | None:
        return verdict_of(self.members)

    @property
    def note(self) -> str:
        return note_of(self.members)

    @property
    def opinions(self) -> list[Opinion]:
        return opinions_of(self.members)

    @property
    def is_disputed(self) -> bool:
        return any(each.review.is_disputed for each in self.members)


def _together(members: list[Observation]) -> float:
    """The boxes of one picture count once. So do all that had a second look: each holds the others' word."""
    best: dict[str | None, float] = {}
    for each in members:
        record, sighting = each.seen[0]
        view = None if sighting.looks else record.key
        best[view] = max(best.get(view, 0), each.evidence)
    return combined(list(best.values()))


def _prominence(each: Observation) -> tuple:
    """What has been told to the ground, or kept by a reviewer, is not displaced by a newcomer."""
    error_m = each.shown[1].error_m
    is_kept = each.review.verdict not in (None, "not")
    return error_m is None, not is_kept, not each.is_alerted, -each.evidence, -each.score, error_m or 0
