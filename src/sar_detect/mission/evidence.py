"""How scores add up to the evidence by which finds are ranked. Evidence, like a score, is from 0 to 1."""

from __future__ import annotations

import math
from typing import Sequence

NOTHING_SEEN = 0.04  # the score of a clear view with no box at the spot
_NEUTRAL = 0.07  # another view's score that speaks neither for nor against
_VIEW_LOGITS = (-1.5, 3.0)  # what one other view may say
# And all of them: a rock looks like a person from every side, while people move and trees hide them.
_ALL_LOGITS = (-2.0, 3.0)
# The square root of a box's area, from a child seen from above to someone who lies askew.
_PERSON_M = (0.36, 1.7)
_SIZE_SIGMA, _LEAST_SIZE_ODDS = 0.25, 0.005


def weighed(score: float, others: Sequence[float]) -> float:
    """A thing's best score, with what each other picture that shows its spot scored there."""
    logits = [_clipped(_logit(other) - _logit(_NEUTRAL), _VIEW_LOGITS) for other in others]
    return _with_odds(score, math.exp(_clipped(sum(logits) / math.sqrt(len(logits) or 1), _ALL_LOGITS)))


def sized(evidence: float, size_m: float | None) -> float:
    """Lower for a box far from any person's size, where the scale is known."""
    if not size_m or _PERSON_M[0] <= size_m <= _PERSON_M[1]:
        return evidence
    sigmas = math.log(size_m / _clipped(size_m, _PERSON_M)) / _SIZE_SIGMA
    gain = max(math.exp(-(sigmas**2) / 2), _LEAST_SIZE_ODDS)
    return _with_odds(evidence * (0.95 + 0.05 * gain), gain)  # so that even a certainty can sink


def raised(evidence: float, match: float) -> float:
    """For a person who is of a wanted colour. A sure match makes the odds five times as good."""
    return _with_odds(evidence, 1 + 5 * match**2)


def agreed(a: float, b: float) -> float:
    """For what both sensors show. Few things but people look like one and are also warm."""
    return 1 - max(1 - max(a, b), 0) ** (1 + 2 * min(a, b))


def combined(evidences: Sequence[float]) -> float:
    """For views that were not weighed together. All the others count as one more at most."""
    *others, best = sorted(evidences) or [0]
    return 1 - max(1 - best, 0) ** (2 - math.prod(1 - other for other in others))


def _with_odds(evidence: float, gain: float) -> float:
    return round(gain * evidence / (1 + (gain - 1) * evidence), 4)


def _logit(score: float) -> float:
    score = _clipped(score, (1e-4, 1 - 1e-4))
    return math.log(score / (1 - score))


def _clipped(value: float, limits: tuple[float, float]) -> float:
    return min(max(value, limits[0]), limits[1])
