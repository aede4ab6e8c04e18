"""Deciding what becomes of each pool image: a class, or one of three verdicts."""

import enum

import numpy as np

from upr.audit import share as shares
from upr.audit.judges import Evidence
from upr.audit.share import Scores

_CUTS = np.linspace(0, 1, 51)
_LEAST_ACCURACY = 0.7
# What a wrong decision costs, where a right one gains 1. A soft label does a foreign image little harm.
_COST_OF_ADOPTING, _COST_OF_REJECTING = 0.6, 3


class Decision(enum.IntEnum):
    """A decision of 0 or more is a class. These numbers are stored."""

    FOREIGN = -1
    DOUBTFUL = -2
    DUPLICATE = -3


def decide(evidence: Evidence, share: float) -> np.ndarray:
    """A class for the ranks at which many images are in-class, and `FOREIGN` for those at which few are.

    In-class images have uniform ranks, so those above rank q are `share` × q of the pool, and the rest are foreign.
    No more than `share` of the pool gets a class.
    """
    rank, own = shares.ranks(evidence.known, evidence.pool), shares.ranks(evidence.known, evidence.known)
    inside = share * _CUTS
    foreign = np.searchsorted(np.sort(rank), _CUTS) / len(rank) - inside
    known_above = own[:, None] < _CUTS
    accuracy = (known_above & evidence.correct[:, None]).sum(axis=0) / (known_above.sum(axis=0) + 1)
    allowed = (accuracy >= _LEAST_ACCURACY) & (_CUTS <= 0.9) & (inside + foreign <= share)
    adopt = _CUTS[np.argmax(np.where(allowed, inside - _COST_OF_ADOPTING * foreign, 0))]
    reject = _CUTS[np.argmin(np.where(max(0.5, adopt) <= _CUTS, foreign - _COST_OF_REJECTING * inside, np.inf))]
    return np.select([rank < adopt, rank > reject], [evidence.pool.best, Decision.FOREIGN], Decision.DOUBTFUL)


def in_proportion(sample: np.ndarray, scores: Scores, priors: np.ndarray) -> np.ndarray:
    """Decisions for all images, in the order of a better judge's scores, and in about the proportions of a sample's.

    Look-alikes crowd into a few classes, and would tilt a student towards them. So the classes get the shares `priors`
    of the labeled set, unless the sample has less than half of that.
    """
    decisions, order = np.full(len(scores.score), Decision.DOUBTFUL, np.int32), np.argsort(scores.score, kind="stable")
    scale, counts = len(order) / len(sample), np.bincount(sample[sample >= 0], minlength=len(priors))
    quotas = np.minimum(priors * counts.sum(), 2 * counts)
    for label, quota in enumerate(np.round(scale * quotas).astype(int)):
        decisions[order[scores.best[order] == label][::-1][:quota]] = label
    decisions[order[: round(scale * np.sum(sample == Decision.FOREIGN))]] = Decision.FOREIGN
    return decisions
