"""How much of a pool is of the task's own classes, from how a model scores it beside held-out labeled images."""

import dataclasses

import numpy as np

from upr.forward import Predictions

_BINS = np.array([0.1, 0.15, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7])  # In smaller ones, chance can hide a share of 0.1.
_FEW = 20
# On CIFAR pools from one camera, the blind estimate's lower end stays below this line over the sharp estimate.
_BLIND_OFFSET, _BLIND_SLOPE = 0.12, 1.15
_ERRORS = 2.4  # More than 1.96 standard errors, since the lowest of several bins is taken.


@dataclasses.dataclass(frozen=True)
class ShareEstimate:
    """The interval is of sampling error, at 95%. `by_class` adds up to `share`."""

    share: float
    interval: tuple[float, float]
    by_class: np.ndarray


def ranks(known: Predictions, scores: Predictions) -> np.ndarray:
    """The share of known images of the same best class that score higher: uniform on (0, 1) for in-class images.

    Ranking within a class keeps a pool of nothing but the hardest class from passing as foreign. Classes with few
    known images are ranked together.
    """
    classes, counts = np.unique(known.best, return_counts=True)
    alone, result = classes[counts >= _FEW], np.empty(len(scores.best))
    ours, theirs = (np.where(np.isin(side.best, alone), side.best, -1) for side in (known, scores))
    jitter = np.random.RandomState(0).random_sample(len(result))
    for group in np.unique(theirs):
        members, peers = theirs == group, known.score[ours == group]
        peers = np.sort(peers if len(peers) >= _FEW else known.score)
        below, not_above = (np.searchsorted(peers, scores.score[members], side) for side in ("left", "right"))
        result[members] = (len(peers) - not_above + jitter[members] * (not_above - below + 1)) / (len(peers) + 1)
    return result


def estimate(known: Predictions, pool: Predictions, classes: int) -> ShareEstimate:
    """After Garg et al. (2021): a top bin with q of the known images has share × q of the pool.

    Foreign look-alikes in the bin count too, so it errs upward. The bin is the one with the lowest upper bound.
    """
    n, m, rank = len(known.best), len(pool.best), ranks(known, pool)
    q = _BINS[min(10 / n, 0.5) <= _BINS]  # Those that hold ten known images or more.
    inside = (rank[:, None] < q).sum(axis=0)
    smoothed = (inside + 2) / (m + 4)  # Agresti and Coull's, so that an empty bin has an error too.
    ratio = smoothed / q

    def margin(share: np.ndarray) -> np.ndarray:
        return _ERRORS * np.sqrt(smoothed * (1 - smoothed) / ((m + 4) * q**2) + share**2 * (1 - q) / (q * n))

    # Judged by its own ratio, a small bin that reads low by chance would also seem precise. So all margins are taken at
    # one share: the lowest upper bound, which is held to twice its ratio at most.
    upper_bound = np.min(ratio / (1 - np.minimum(0.5, margin(ratio) / ratio)))
    best = np.argmin(ratio + margin(upper_bound))
    share = min(1.0, float(inside[best] / (m * q[best])))
    low, high = np.clip(ratio[best] + np.array([-1, 1]) * margin(ratio)[best], 0, 1).tolist()
    counts = np.bincount(pool.best[rank < q[best]], minlength=classes)
    return ShareEstimate(share, (min(low, share), max(high, share)), share * counts / max(1, int(counts.sum())))


def is_contradicted(sharp: ShareEstimate, blind: ShareEstimate) -> bool:
    """Whether a model that never saw the pool finds more in it than look-alikes would explain.

    One that was trained against the pool gives the sharper estimate. But if the pool is from another camera, it
    learns the camera, and finds nothing.
    """
    return blind.interval[0] > _BLIND_OFFSET + _BLIND_SLOPE * sharp.share
