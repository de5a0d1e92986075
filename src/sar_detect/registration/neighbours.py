"""Which of the pictures so far a new one is tied to. It is compared with a few, however many there are."""

from __future__ import annotations

from typing import Callable, Iterator, Sequence

import numpy as np

from sar_detect.registration.features import COARSE_BYTES, Features, likeness, match
from sar_detect.registration.ties import Tie, tie_from_matches

FARTHEST_M = 1000.0
_HOVER_M = 3.0
# By their order of nearness. The far ones reach the next strip, however closely photos follow each other.
_RANKS = np.concatenate([np.arange(14), np.geomspace(14, 120, 10).astype(int)])
_ENOUGH_TIES, _USUAL_TRIES, _MOST_TRIES = 4, 5, 9


def find_ties(
    features: Features,
    distances_m: np.ndarray,
    read: Callable[[int, int | None], bytes],
    tied: Sequence[Sequence[int]],
) -> Iterator[tuple[int, Tie]]:
    """Earlier photos, by their index in `distances_m`, each with its tie to the new one.

    `read` gives a photo's packed features, or so many bytes of them. `tied` has each one's ties so far.
    """
    count = min(len(distances_m), _RANKS[-1] + 1)
    nearest = np.argpartition(distances_m, count - 1)[:count] if count else np.empty(0, int)
    nearest = nearest[np.argsort(distances_m[nearest], kind="stable")][_RANKS[count > _RANKS]]
    latest = np.flatnonzero(distances_m[-4:] < FARTHEST_M)[-1:] + max(len(distances_m) - 4, 0)
    promise = {
        other: likeness(features, Features.unpack(read(other, COARSE_BYTES))) + 8 / (1 + rank / 2)
        for rank, other in enumerate(dict.fromkeys([*latest.tolist(), *nearest.tolist()]))
        if distances_m[other] < FARTHEST_M
    }
    found = 0
    for tries in range(min(len(promise), _MOST_TRIES)):
        if found == _ENOUGH_TIES or (tries >= _USUAL_TRIES and found > 1):
            return
        other = max(promise, key=promise.__getitem__)
        del promise[other]
        matches = match(Features.unpack(read(other, None)), features)
        if tie := tie_from_matches(matches, has_moved=distances_m[other] > _HOVER_M):
            found += 1
            yield other, tie
            for beside in promise.keys() & tied[other]:  # a tie to other ground adds more
                promise[beside] /= 2.5
