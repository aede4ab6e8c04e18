"""Deciding what becomes of each pool image: a class, or one of three verdicts."""

import enum

import numpy as np

from upr.audit import share as shares
from upr.audit.judges import Evidence
from upr.audit.share import Scores

_CUTS = np.linspace(0, 1, 51)
_LEAST_ACCURACY = 0.7
# What a wrong decision costs, where a right one gains 1. A soft label does a foreign image little harm.
_COST_OF_ADOPTING, _COST_OF_REJECTING = 0.75, 3


class Decision(enum.IntEnum):
    """A decision of 0 or more is a class. These numbers are stored."""

    FOREIGN = -1
    DOUBTFUL = -2
    DUPLICATE = -3


def decide(evidence: Evidence, share: float) -> np.ndarray:
    """A class for the ranks at which many images are in-class, and `FOREIGN` for those at which few are.

    In-class images have uniform ranks, so those above rank q are `share` × q of the pool, and the rest are foreign.
    """
    rank, own = shares.ranks(evidence.known, evidence.pool), shares.ranks(evidence.known, evidence.known)
    inside = share * _CUTS
    foreign = np.searchsorted(np.sort(rank), _CUTS) / len(rank) - inside
    known_above = own[:, None] < _CUTS
    accuracy = (known_above & evidence.correct[:, None]).sum(axis=0) / (known_above.sum(axis=0) + 1)
    adopt = _CUTS[
        np.argmax(np.where((accuracy >= _LEAST_ACCURACY) & (_CUTS <= 0.9), inside - _COST_OF_ADOPTING * foreign, 0))
    ]
    reject = _CUTS[np.argmin(np.where(max(0.5, adopt) <= _CUTS, foreign - _COST_OF_REJECTING * inside, np.inf))]
    return np.select([rank < adopt, rank > reject], [evidence.pool.best, Decision.FOREIGN], Decision.DOUBTFUL)


def in_proportion(sample: np.ndarray, scores: Scores) -> np.ndarray:
    """The decisions on a sample, in the same proportions, for all images, in the order of a better judge's scores."""
    decisions, order = np.full(len(scores.score), Decision.DOUBTFUL, np.int32), np.argsort(scores.score, kind="stable")
    for decision, count in zip(*np.unique(sample[sample != Decision.DOUBTFUL], return_counts=True), strict=True):
        candidates = order if decision == Decision.FOREIGN else order[scores.best[order] == decision][::-1]
        free = candidates[decisions[candidates] == Decision.DOUBTFUL]
        decisions[free[: round(count * len(order) / len(sample))]] = decision
    return decisions
