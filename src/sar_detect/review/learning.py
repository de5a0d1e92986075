"""The order in which to show the finds that are left, given the verdicts so far.

A ridge regression from the judge's embeddings to the verdicts moves each find's evidence up or down. It
learns little from rejections alone, so a find also drops by its likeness to the likest rejected one. Nothing
of this is stored, and no score, report or threshold depends on it.
"""

from __future__ import annotations

import math
from typing import Iterable, Sequence

import numpy as np

from sar_detect.mission.finds import Find, FindKey, Observation

# Chosen with benchmarks/learning.py, on people that its reported trials do not use.
_GAIN = 8.0  # in logits, for a find that is certainly like those kept or those rejected
_RIDGE = 1.0
_BASE_RATE = 0.7  # a constant feature, so that a run of rejections is not all blamed on their looks
_UNLIKE, _LIKENESS_GAIN = 0.35, 15.0  # a cosine, and the logits lost for each 1 above it
_LOOK_ALIKE = 0.5  # a cosine
_COMPARED_AT_ONCE = 64
_SUREST = 0.998
_LABELS = {"person": 1, "not": -1}
_TIER = 1000.0  # in logits: learning takes no find out of its place before or after clues and weak candidates
_FACTS = np.dtype(
    [
        *[("logit", "f4"), ("score", "f4"), ("label", "i1"), ("is_waiting", "?"), ("is_known", "?")],
        *[("likeness", "f4"), ("likest", "i4")],  # to the likest rejected find, and its row
    ]
)


def _learnt_shifts(embeddings: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """What to add to each logit. Rows are of unit length, and a label is 1, -1 or 0 for none."""
    taught = np.flatnonzero(labels)
    features = np.pad(embeddings[taught], ((0, 0), (0, 1)), constant_values=_BASE_RATE)
    spread = features.T @ features + _RIDGE * np.eye(features.shape[1], dtype=np.float32)
    return embeddings @ np.linalg.solve(spread, _GAIN * (labels[taught] @ features))[:-1].astype(np.float32)


class Learner:
    """Holds a row for each find, so that a verdict costs one pass over an array."""

    def __init__(self) -> None:
        self._rows: dict[FindKey, int] = {}
        self._keys: list[FindKey] = []
        self._facts = np.zeros(0, _FACTS)
        self._embeddings = np.zeros((0, 0), np.float32)

    def take(self, finds: Sequence[Find], gone: Iterable[FindKey] = (), min_score: float = 0) -> None:
        """Finds that are new or have changed, and the keys of those that are no more.

        One that is not weak passes the search's `min_score`, whatever its own score.
        """
        emptied = np.array([self._rows[key] for key in gone if key in self._rows], int)
        for find in finds:
            if self._rows.setdefault(find.key, len(self._keys)) == len(self._keys):
                self._keys.append(find.key)
        looks = [[data for data in map(_embedding, find.members) if data] for find in finds]
        size = self._embeddings.shape[1] or next((len(own[0]) for own in looks if own), 0)
        looks = [[data for data in own if len(data) == size] for own in looks]  # not another judge's
        self._make_room(size)
        rows = np.array([self._rows[find.key] for find in finds], int)
        were_rejected = self._rejected(np.append(rows, emptied))
        self._facts[emptied] = 0
        self._facts[rows] = np.array(
            [_facts(find, bool(own), min_score) for find, own in zip(finds, looks)], _FACTS
        )
        counts = np.array([len(own) for own in looks], int)
        if counts.any():
            every = np.frombuffer(b"".join(data for own in looks for data in own), np.int8).reshape(-1, size)
            starts = (counts.cumsum() - counts)[counts > 0]
            self._embeddings[rows[counts > 0]] = _unit(np.add.reduceat(_unit(every), starts))
        self._renew_likeness(rows, were_rejected)

    def order(self, min_score: float, most: int) -> list[FindKey]:
        """The first of the finds to review. None until there is a verdict to learn from."""
        facts = self._facts[: len(self._keys)]
        labels = facts["label"] * facts["is_known"]
        rows = self._waiting(min_score)
        is_known = facts["is_known"][rows]
        if not (labels.any() and is_known.any()):
            return []
        shifts = _learnt_shifts(self._embeddings[: len(facts)], labels)[rows]
        shifts -= _LIKENESS_GAIN * np.maximum(facts["likeness"][rows] - _UNLIKE, 0)
        # Those without an embedding keep their place among the rest.
        shifts[~is_known] = np.median(shifts[is_known])
        return self._best(rows, facts["logit"][rows] + shifts, most)

    def look_alikes(self, key: FindKey, min_score: float, most: int) -> list[FindKey]:
        """Of the finds to review, the likest first."""
        row = self._rows.get(key)
        if row is None or not self._facts["is_known"][row]:
            return []
        likeness = self._embeddings[: len(self._keys)] @ self._embeddings[row]
        rows = self._waiting(min_score)
        rows = rows[self._facts["is_known"][rows] & (likeness[rows] >= _LOOK_ALIKE) & (rows != row)]
        return self._best(rows, likeness[rows], most)

    def _renew_likeness(self, changed: np.ndarray, were_rejected: np.ndarray) -> None:
        every = np.arange(len(self._keys))
        stale = np.union1d(changed, every[np.isin(self._facts["likest"][: len(every)], were_rejected)])
        self._facts["likeness"][stale] = 0
        self._compare(stale, self._embeddings[stale], self._rejected(every))
        self._compare(every, self._embeddings[: len(every)], self._rejected(changed))

    def _compare(self, rows: np.ndarray, embeddings: np.ndarray, rejected: np.ndarray) -> None:
        for start in range(0, len(rejected), _COMPARED_AT_ONCE):
            others = rejected[start : start + _COMPARED_AT_ONCE]
            cosines = embeddings @ self._embeddings[others].T
            liker = np.flatnonzero(cosines.max(1) > self._facts["likeness"][rows])
            self._facts["likeness"][rows[liker]] = cosines[liker].max(1)
            self._facts["likest"][rows[liker]] = others[cosines[liker].argmax(1)]

    def _rejected(self, rows: np.ndarray) -> np.ndarray:
        return rows[(self._facts["label"][rows] < 0) & self._facts["is_known"][rows]]

    def _waiting(self, min_score: float) -> np.ndarray:
        return np.flatnonzero(self._facts["is_waiting"] & (self._facts["score"] >= np.float32(min_score)))

    def _best(self, rows: np.ndarray, worths: np.ndarray, most: int) -> list[FindKey]:
        best = np.sort(np.argpartition(-worths, most)[:most]) if len(rows) > most else np.arange(len(rows))
        return [self._keys[row] for row in rows[best[np.argsort(-worths[best], kind="stable")]].tolist()]

    def _make_room(self, size: int) -> None:
        held, width = self._embeddings.shape
        if len(self._keys) > held or size > width:
            more = max(len(self._keys) * 5 // 4 - held, 0)
            self._facts = np.append(self._facts, np.zeros(more, _FACTS))
            self._embeddings = np.pad(self._embeddings, ((0, more), (0, size - width)))


def _facts(find: Find, is_known: bool, min_score: float) -> tuple:
    evidence = min(max(find.evidence, 1 - _SUREST), _SUREST)
    logit = math.log(evidence / (1 - evidence)) - _TIER * (2 * find.is_weak + find.is_clue)
    score = find.score if find.is_weak else max(find.score, min_score)
    if not any(each.review.opinions for each in find.members):  # nearly all, and this is much quicker
        return logit, score, 0, True, is_known, 0, 0
    is_waiting = not all(each.is_judged for each in find.members)
    label = 0 if find.is_disputed else _LABELS.get(find.verdict or "", 0)
    return logit, score, label, is_waiting, is_known, 0, 0


def _embedding(each: Observation) -> bytes | None:
    """The judge is not asked about a crowd, nor about weak boxes. A track keeps few of its embeddings."""
    return next((sighting.embedding for _, sighting in reversed(each.seen) if sighting.embedding), None)


def _unit(rows: np.ndarray) -> np.ndarray:
    rows = rows.astype(np.float32)
    return rows / np.maximum(np.linalg.norm(rows, axis=1, keepdims=True), 1e-9)
