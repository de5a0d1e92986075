"""Which sightings make which find, and its number. Numbers are given once, by the search, and then stored."""

from __future__ import annotations

from collections import defaultdict
from typing import Iterable

from sar_detect.mission.association import WEAK_GATE, Anchors, group
from sar_detect.mission.finds import Find, FindKey, Observation, Seen, is_reviewers, next_number
from sar_detect.mission.repeats import join_repeats
from sar_detect.mission.reviews import Review
from sar_detect.store.records import Alert, FrameRecord, PictureRecord, Sighting, WindowRecord

MOST_WEAK_MERGED = 32  # a picture's other weak candidates stay single: in such clutter a fit means nothing
_SETTLING_FRAMES = 300  # after so many, a track stays in its find: finding its best place takes too long


class Catalogue:
    def __init__(self) -> None:
        self.finds: dict[FindKey, Find] = {}
        self.observations: dict[str, Observation] = {}  # by the id of each sighting
        self.changed: dict[FindKey, None] = {}  # finds, also those that are gone
        self.unsaved: dict[str, None] = {}  # the keys of records whose lines lack their finds' numbers
        self.highest = 0  # of the search's numbers
        self.taken: set[int] = set()  # the numbers in records, alerts and damaged lines
        self._tracks: dict[tuple[str, int], Observation] = {}
        self._alerted: dict[tuple[str, int], int] = {}
        self._alerted_numbers: set[int] = set()
        self._unnumbered: dict[Observation, None] = {}
        self._anchors: Anchors | None = None  # only a search needs them
        # A weak candidate never joins a detection: a faint person must not vanish with a rejected rock.
        self._weak_anchors = Anchors(WEAK_GATE)

    def take(self, record: PictureRecord) -> None:
        """A stored record, new or rewritten. Its sightings go where it says."""
        file, new_weak = record.id or record.source, []
        for is_weak, sightings in ((False, record.detections), (True, record.weak)):
            for sighting in sightings:
                each = self.observations.get(sighting.id)
                if each is None:
                    each = self._observe((record, sighting), file)
                    new_weak += [each] * (is_weak and sighting.track is None)
                each.score, each.is_weak = max(each.score, sighting.score), each.is_weak and is_weak
                if sighting.matches and not sighting.is_clue:
                    each.match = max(each.match, *sighting.matches.values())
                if sighting.find and not each.is_alerted:
                    self.move(each, sighting.find)
                each.also = sighting.also
                for number in sighting.also:
                    self.reserve(number)
                if not (each.is_weak or _has_number(each)):
                    self._unnumbered[each] = None
                self.changed[each.key] = None
        for track, evidence in record.evidence.items() if isinstance(record, FrameRecord) else ():
            if each := self._tracks.get((file, track)):
                each.stored_evidence = max(each.stored_evidence or 0, evidence)
                self.changed[each.key] = None
        if new_weak:
            self._merge_weak(new_weak[:MOST_WEAK_MERGED])

    def take_alert(self, alert: Alert) -> None:
        """What the radio has called a track is its number for good."""
        self._alerted[alert.id, alert.track] = alert.number
        self._alerted_numbers.add(alert.number)
        self.reserve(alert.number)
        if each := self._tracks.get((alert.id, alert.track)):
            each.is_alerted = True
            self.move(each, alert.number)

    def number_new(self, record: PictureRecord) -> None:
        """Give each detection of a record just taken the number of the find that it joins, or a new one."""
        anchors = self._anchors or self._build_anchors()
        seen = [(self.observations[sighting.id], sighting) for sighting in record.sightings]
        present: set[FindKey] = set()
        # Two tracks in one frame are two things, whatever it seemed when the second began.
        for each, _ in sorted(seen, key=lambda pair: (not pair[0].is_alerted, -len(pair[0].seen))):
            if each.group in present and _has_number(each) and not each.is_alerted and len(each.seen) > 1:
                self.move(each, next_number(self.highest))
            present.add(each.group)
        for each, _ in seen:
            twin = each in self._unnumbered and self._twin(each)
            if twin and _has_number(twin) and twin.group not in present:
                self.move(each, twin.group)
                present.add(twin.group)
        new = [(each, sighting) for each, sighting in seen if each in self._unnumbered]
        matches = anchors.match(
            [sighting for _, sighting in new],
            lambda _, key: key not in present and self._may_join(record, key),
        )
        for (each, _), key in zip(new, matches):
            # What best fits a part that was split off starts a find, for the reviewer to place.
            is_ours = key and any(member.group == key for member in self.finds[key].members)
            self.move(each, key if key and is_ours else next_number(self.highest))
        for each, sighting in seen:
            if sighting.track and each.seen[-1][1] is sighting and len(each.seen) <= _SETTLING_FRAMES:
                self._leave_if_apart(each, sighting, anchors)
        anchors.note([self.observations[s.id].group for s in record.detections], record.detections)
        self.stamp(record)

    def number_the_rest(self) -> None:
        """Release 0.1.0 stored no numbers. Every reader works out the same ones, until a run stores them."""
        if not self._unnumbered:
            return
        told = [each for each in self._tracks.values() if each.is_alerted and not each.seen[0][0].run]
        fixed, number = _by_group(told), 0
        groups = group(list(self._unnumbered), fixed.values())
        for key, members in zip(fixed, groups):
            self._renumber(members, key)
        for members in sorted(groups[len(fixed) :], key=lambda members: -Find(0, members).evidence):
            while not number or number in self.taken:
                number = next_number(number)
            self._renumber(members, number)

    def regroup(self) -> None:
        """After positions have changed. A number stays with the observation that its find showed.

        Finds that were reviewed or alerted stay whole, and never merge with each other.
        """
        every = dict.fromkeys(self.observations.values())
        every = {each: None for each in every if not each.is_weak and not each.review.moved_to}
        fixed, numbers = {}, {}
        for key, members in _by_group(each for each in every if _has_number(each)).items():
            if any(each.is_alerted or each.review != Review() for each in self.finds[key].members):
                fixed[key] = members
            else:
                numbers[Find(key, members).observations[0]] = int(key)
        free = [each for each in every if each.group not in fixed and not each.seen[0][1].marked]
        keys, followers = list(fixed), defaultdict(list)  # twins stay together, whatever their positions
        for each in free:
            if (twin := self._twin(each)) in every:
                followers[twin].append(each)
        following = {each for some in followers.values() for each in some}
        # As in `number_new`, what best fits a part that was split off starts a find.
        split = [
            find.members
            for key, find in self.finds.items()
            if key not in fixed and all(each.review.moved_to for each in find.members)
        ]
        groups = group(
            [e for e in free if e not in following], [*fixed.values(), *map(list, split)], followers
        )
        join_repeats(groups, len(fixed) + len(split))
        for index, members in enumerate(groups):
            if not (members := [each for each in members if each in every]):
                continue
            for each in members:  # it grows, since a follower may have its own
                members.extend(followers.pop(each, ()))
            held = {each: {*each.also, numbers.get(each, 0)} - {0} for each in members}
            lowest = min((number for own in held.values() for number in own), default=0)
            key = keys[index] if index < len(keys) else lowest or next_number(self.highest)
            for each, own in held.items():
                if (also := tuple(sorted(own - {key}))) != each.also:
                    each.also = also
                    self.unsaved.update(dict.fromkeys(record.key for record, _ in each.seen))
            self._renumber(members, key)
        self._anchors = None

    def claim(self, each: Observation) -> int:
        """The number under which to alert a track.

        A place is no proof of who stands there, and a second alert is the safer mistake. So a track leaves
        a find that began with another, or for which another has been alerted.
        """
        is_shared = each.group in self._alerted_numbers or each is not self.finds[each.key].members[0]
        if not each.is_alerted and (is_shared or not _has_number(each)):
            self.move(each, next_number(self.highest))
        each.is_alerted = True
        self._alerted_numbers.add(int(each.group))
        return int(each.group)

    def stamp(self, record: PictureRecord) -> None:
        """Write into a record's sightings where they are now."""
        for sighting in record.sightings:
            if (each := self.observations.get(sighting.id)) and _has_number(each):
                sighting.find, sighting.also = int(each.group), each.also

    def add(self, seen: Seen) -> Observation:
        each = self.observations[seen[1].id] = Observation(seen)
        self._enter(each)
        return each

    def remove(self, seen: Seen) -> None:
        record, sighting = seen
        each = self.observations.pop(sighting.id, None)
        if each and len(each.seen) > 1:
            each.seen.remove(seen)
            self.changed[each.key] = None
        elif each:
            self._leave(each)
            self._unnumbered.pop(each, None)
            self._tracks.pop((record.id or record.source, sighting.track or 0), None)
            if self._anchors and each.group not in self.finds:
                self._anchors.drop(each.group)

    def move(self, each: Observation, key: FindKey, review: Review | None = None) -> None:
        """Put it in the search's find `key`, unless its review says otherwise."""
        review = review or each.review
        if (
            isinstance(each.group, int)
            and is_reviewers(each.group)
            and key != each.group
            and not each.is_weak
        ):
            review = review._replace(also=(*review.also, each.group))  # a live search knows no verdicts
        if is_leaving := each.key != (review.moved_to or key):
            self._leave(each)
        each.group, each.review = key, review
        if is_leaving:
            self._enter(each)
        self.changed[each.key] = None
        if _has_number(each):
            self.reserve(int(key))
            self._unnumbered.pop(each, None)

    def reserve(self, number: int) -> None:
        self.taken.add(number)
        self.highest = self.highest if is_reviewers(number) else max(self.highest, number)

    def _leave_if_apart(self, each: Observation, sighting: Sighting, anchors: Anchors) -> None:
        """A track joins a find from the frame's edge, where it is placed worst. It may have to leave."""
        key, members = each.key, self.finds[each.key].members
        is_free = _has_number(each) and not each.is_alerted and each.review == Review()
        if not is_free or each is members[0] or each.shown[1] is not sighting:
            return
        before = members[members.index(each) - 1].shown[1]
        if anchors.are_apart(sighting, before):
            self.move(each, next_number(self.highest))
            anchors.drop(key)
            anchors.note([key], [before])

    def _observe(self, seen: Seen, file: str) -> Observation:
        track = seen[1].track
        if track is not None and (each := self._tracks.get((file, track))):
            each.seen.append(seen)
            self.observations[seen[1].id] = each
            return each
        each = self.add(seen)
        if track is not None:
            self._tracks[file, track] = each
            if (file, track) in self._alerted:
                each.is_alerted = True
                self.move(each, self._alerted[file, track])
        return each

    def _merge_weak(self, new: list[Observation]) -> None:
        sightings = [each.seen[0][1] for each in new]
        matches = self._weak_anchors.match(sightings, lambda at, key: self._may_join(new[at].seen[0][0], key))
        for each, key in zip(new, matches):
            self.move(each, key or each.group)
        self._weak_anchors.note([each.group for each in new], sightings)

    def _twin(self, each: Observation) -> Observation | None:
        return self.observations.get(each.seen[0][1].twin or "")

    def _may_join(self, record: PictureRecord, key: FindKey) -> bool:
        """The windows of one mosaic are one view, in which each thing is seen once."""
        if key not in self.finds or not isinstance(record, WindowRecord):
            return key in self.finds
        return all(each.seen[0][0].view != record.view for each in self.finds[key].members)

    def _build_anchors(self) -> Anchors:
        self._anchors = Anchors()
        every = [each for find in self.finds.values() for each in find.members if _has_number(each)]
        self._anchors.note([each.key for each in every], [each.shown[1] for each in every])
        return self._anchors

    def _renumber(self, members: list[Observation], key: FindKey) -> None:
        for each in members:
            if each.group != key:
                self.unsaved.update(dict.fromkeys(record.key for record, _ in each.seen))
                self.move(each, key)

    def _enter(self, each: Observation) -> None:
        if each.key not in self.finds:
            self.finds[each.key] = Find(each.key, [])
        self.finds[each.key].members.append(each)
        self.changed[each.key] = None

    def _leave(self, each: Observation) -> None:
        members = self.finds[each.key].members
        members.remove(each)
        self.changed[each.key] = None
        if not members:
            del self.finds[each.key]


def _has_number(each: Observation) -> bool:
    """One that is matched and stored, unlike that of a mark, or of a candidate that is still weak."""
    if not isinstance(each.group, int):
        return False
    return not (is_reviewers(each.group) and (each.is_weak or each.seen[0][1].marked))


def _by_group(every: Iterable[Observation]) -> dict[FindKey, list[Observation]]:
    groups = defaultdict(list)
    for each in every:
        groups[each.group].append(each)
    return groups
