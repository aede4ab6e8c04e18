"""Deciding what becomes of each pool image: a class, or one of three verdicts."""

import numpy as np

from upr.audit.evidence import Evidence
from upr.audit.share import ranks
from upr.forward import Predictions
from upr.pool.decisions import Decision

_CUTS = np.linspace(0, 1, 51)
_LEAST_ACCURACY = 0.7
# What a wrong decision costs, where a right one gains 1. A soft label does a foreign image little harm.
_COST_OF_LABELING, _COST_OF_REJECTING = 0.6, 3


def decide(evidence: Evidence, share: float) -> np.ndarray:
    """A class for the ranks at which many images are in-class, and `FOREIGN` for those at which few are.

    In-class images have uniform ranks, so those above rank q are `share` × q of the pool, and the rest are foreign.
    No more than `share` of the pool gets a class.
    """
    rank, own = ranks(evidence.known, evidence.pool), ranks(evidence.known, evidence.known)
    inside = share * _CUTS
    foreign = np.searchsorted(np.sort(rank), _CUTS) / len(rank) - inside
    known_above = own[:, None] < _CUTS
    accuracy = (known_above & evidence.correct[:, None]).sum(axis=0) / (known_above.sum(axis=0) + 1)
    allowed = (accuracy >= _LEAST_ACCURACY) & (_CUTS <= 0.9) & (inside + foreign <= share)
    label_above = _CUTS[np.argmax(np.where(allowed, inside - _COST_OF_LABELING * foreign, 0))]
    reject_below = _CUTS[
        np.argmin(np.where(max(0.5, label_above) <= _CUTS, foreign - _COST_OF_REJECTING * inside, np.inf))
    ]
    return np.select(
        [rank < label_above, rank > reject_below], [evidence.pool.best, Decision.FOREIGN], Decision.DOUBTFUL
    )


def in_proportion(sample: np.ndarray, scores: Predictions, priors: np.ndarray) -> np.ndarray:
    """Decisions for all images, in the order of a teacher's scores, and in about the proportions of a sample's.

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
