"""Fitting the kernel head to features, with its threshold and its figures from cross-validation."""

import dataclasses
import math
from typing import Any, NamedTuple

import numpy as np
import scipy.optimize
import scipy.special
import scipy.stats

from upr import metrics
from upr.kernel import graph
from upr.kernel.ridge import Ridge
from upr.models import kernel_head
from upr.models.kernel_head import SHARPNESS

# Chosen on other draws than those of the benchmark.
_LABELED_WEIGHT, _POOL_WEIGHT = 10.0, 1.0
_NEIGHBOURS, _ALPHA = 7, 0.8
# As a pool image's rank rises to the first, its target goes from zero to a guess; and up to the second, on to a label.
FOREIGN_RANK, SURE_RANK = 0.1, 0.4
_NEAR_COPY = 0.17  # As a fraction of the usual distance within a class.
_CHANCE = 0.1  # A class gets a threshold of its own if it loses more images than chance would explain this often.
_FOLDS = 5
UNLABELED = -1


class Images(NamedTuple):
    """Features [N, D] and labels [N]: a class, k for none of the above, or `UNLABELED`.

    Only the `sampled` ones [N] are cross-validated. Labels that the model asked for are no fair sample of new images.
    """

    features: np.ndarray
    labels: np.ndarray
    sampled: np.ndarray


@dataclasses.dataclass(frozen=True)
class Fit:
    """All arrays have a row for each of the `Images`.

    Attributes:
        params: of `KernelHead`.
        keep: what `threshold` guarantees, which with few images is less than was asked for.
        original: the image that stands for this one and its other near-copies.
        held_out: whether it was cross-validated. Then its `logits` and `score` are from a fit without it.
        rank: for a pool image, the fraction of held-out labeled images that less of a label spreads to.
    """

    params: dict[str, np.ndarray]
    threshold: float
    keep: float
    original: np.ndarray
    held_out: np.ndarray
    logits: np.ndarray
    score: np.ndarray
    rank: np.ndarray


def _interleaved(labels: np.ndarray) -> np.ndarray:
    """A fixed random order in which the classes take turns."""
    order = np.random.RandomState(0).permutation(len(labels))
    order = order[np.argsort(labels[order], kind="stable")]
    turn = np.arange(len(order)) - np.searchsorted(labels[order], labels[order])
    return order[np.argsort(turn, kind="stable")]


def _folds(labels: np.ndarray, sampled: np.ndarray) -> np.ndarray:
    """Even within each class, and −1 for an image that is always trained on. So is the only one of its class."""
    rows = np.random.RandomState(0).permutation(np.flatnonzero(sampled))
    rows = rows[np.bincount(labels[rows])[labels[rows]] > 1]
    folds = np.full(len(labels), -1)
    folds[rows[np.argsort(labels[rows], kind="stable")]] = np.arange(len(rows)) % _FOLDS
    return folds


def _sureness(rank: np.ndarray) -> np.ndarray:
    return np.clip((rank - FOREIGN_RANK) / (SURE_RANK - FOREIGN_RANK), 0, 1)


class _Problem:
    """Distinct images, and what all folds share."""

    def __init__(self, x: np.ndarray, labels: np.ndarray, k: int, most_landmarks: int) -> None:
        self.x, self.labels, self.k = x, labels, k
        self.in_pool, self.is_known = labels == UNLABELED, (labels >= 0) & (labels < k)
        self.one_hot = (labels[:, None] == np.arange(k)).astype(np.float32)
        counts = np.maximum(self.one_hot.sum(axis=0), 1)
        self.balance = np.where(self.is_known, self.one_hot @ (scipy.stats.hmean(counts) / counts), 1.0)
        self.weights = np.where(self.in_pool, _POOL_WEIGHT, _LABELED_WEIGHT * self.balance)

        labeled, pool = np.flatnonzero(~self.in_pool), np.flatnonzero(self.in_pool)
        labeled = labeled[_interleaved(labels[labeled])][: max(most_landmarks - len(pool), most_landmarks * 3 // 4)]
        self.landmarks = np.append(labeled, pool[_interleaved(labels[pool])])[:most_landmarks]
        self.ridge = Ridge(x[self.landmarks], SHARPNESS)
        self.gram = self.ridge.gram(x, self.weights)
        if len(pool):
            self.diffusion = graph.Diffusion(x, neighbours=_NEIGHBOURS, sharpness=SHARPNESS, alpha=_ALPHA)
            self.small_ridge = Ridge(x[labeled], SHARPNESS)
            self.small_gram = self.small_ridge.gram(x[~self.in_pool], self.weights[~self.in_pool])

    def spread(self, held: np.ndarray) -> np.ndarray:
        """[N, k + 1]: what reaches each image from the labels that are not `held` out."""
        sources = (self.labels[:, None] == np.arange(self.k + 1)) * (self.balance * ~held)[:, None]
        return self.diffusion.spread(sources.astype(np.float32))

    def _solved(self, ridge: Ridge, gram: np.ndarray, used: np.ndarray, held: np.ndarray, targets: Any) -> np.ndarray:
        gram = gram - ridge.gram(self.x[held], self.weights[held])
        return ridge.solve(gram, self.x[used & ~held], (self.weights[:, None] * targets)[used & ~held])

    def params(self, held: np.ndarray, mass: np.ndarray | None, rank: np.ndarray) -> dict[str, np.ndarray]:
        """Of the head without the `held` images. The universum's target is zero, which is also f's value far away."""
        to_classes, to_known, pool = self.one_hot.copy(), self.one_hot.copy(), self.in_pool
        if mass is not None:  # The guesses are from the labeled images alone.
            alone = self._solved(self.small_ridge, self.small_gram, ~pool, held, self.one_hot)
            guess = self.small_ridge.predict(alone, self.x[pool])
            not_foreign, sure = np.minimum(rank[pool, None] / FOREIGN_RANK, 1), _sureness(rank[pool, None])
            best = guess.argmax(axis=1)[:, None] == np.arange(self.k)
            classes = mass[pool, : self.k]
            to_classes[pool] = guess + not_foreign * classes / np.maximum(classes.sum(axis=1, keepdims=True), 1e-30)
            to_known[pool] = not_foreign * (guess + sure * (best - guess))
        both = self._solved(self.ridge, self.gram, np.ones_like(pool), held, np.hstack([to_classes, to_known]))
        return {
            "landmarks": self.ridge.landmarks,
            "is_labeled": (self.is_known & ~held)[self.landmarks].astype(np.float32),
            "to_logits": both[:, : self.k].astype(np.float32),
            "to_known": both[:, self.k :].astype(np.float32),
            "allowance": np.zeros(self.k, np.float32),
        }


def _apply(params: dict[str, np.ndarray], x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    parts = [kernel_head.apply(params, rows, np) for rows in np.array_split(x, len(x) // 4096 + 1)]
    return np.concatenate([logits for logits, _ in parts]), np.concatenate([score for _, score in parts])


def _known_mass(mass: np.ndarray) -> np.ndarray:
    return mass[:, :-1].max(axis=1) - mass[:, -1]


def _inverse_temperature(logits: np.ndarray, labels: np.ndarray) -> float:
    """The one with the least log-loss. Targets are smoothed as Platt's are, since few labels may have no error."""
    smoothing = 1 / (len(labels) + 2)
    targets = (1 - smoothing) * (labels[:, None] == np.arange(logits.shape[1])) + smoothing / logits.shape[1]

    def loss(factor: float) -> float:
        return -float(np.sum(targets * scipy.special.log_softmax(factor * logits, axis=1)))

    return float(scipy.optimize.minimize_scalar(loss, bounds=(0.1, 50), method="bounded").x)


def _gains(logits: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """A rare class's output is weaker on new images. These factors make up for that, as far as the class is rare."""
    counts = np.bincount(labels, minlength=logits.shape[1])
    own = np.bincount(labels, logits[np.arange(len(labels)), labels], len(counts)) / np.maximum(counts, 1)
    ratios = np.clip(np.average(own, weights=counts) / np.maximum(own, 1e-6), 1, 2)
    return np.where(counts > 0, ratios ** (1 - counts / counts.max()), 1).astype(np.float32)


def _lower_bound(scores: np.ndarray, keep: float) -> float:
    """The conformal threshold, or the lowest score if they are too few for one."""
    return metrics.conformal_threshold(scores, keep) if len(scores) >= metrics.images_needed(keep) else scores.min()


def fit(
    images: Images, num_classes: int, *, keep: float, sort_pool: bool = True, most_landmarks: int = 4096
) -> Fit | None:
    """Unless `sort_pool`, the whole pool is taught as none of the above. None if no class has two distinct images."""
    x, k = metrics.unit(images.features), num_classes
    is_known = (images.labels >= 0) & (images.labels < k)
    # A labeled image comes first, so that it stands for its copies in the pool.
    order = np.argsort(~images.sampled + 2 * (images.labels == UNLABELED), kind="stable")
    near = _NEAR_COPY * graph.usual_distance(x[is_known], images.labels[is_known])
    original = order[graph.copy_groups(x[order], near)][np.argsort(order)]
    disputed = (images.labels != UNLABELED) & (images.labels != images.labels[original])
    original[disputed] = np.flatnonzero(disputed)
    distinct, position = np.unique(original, return_inverse=True)
    labels = images.labels[distinct]
    problem, folds = (
        _Problem(x[distinct], labels, k, most_landmarks),
        _folds(labels, (images.sampled & is_known)[distinct]),
    )
    held_out = folds >= 0
    if not held_out.any():
        return None
    splits = [folds == fold for fold in np.unique(folds[held_out])]

    ranks = [np.zeros(len(labels))] * (len(splits) + 1)
    masses: list[Any] = [None] * (len(splits) + 1)
    if problem.in_pool.any():
        masses = [problem.spread(held) for held in (*splits, np.zeros_like(held_out))]
    if problem.in_pool.any() and sort_pool:
        reference = np.sort(np.concatenate([_known_mass(m[held]) for m, held in zip(masses, splits, strict=False)]))
        scales = [1.0] * len(splits) + [1 - 1 / len(splits)]  # The reference had one fold's labels fewer.
        ranks = [
            np.searchsorted(reference, s * _known_mass(m)) / len(reference) for m, s in zip(masses, scales, strict=True)
        ]

    *by_fold, params = map(problem.params, (*splits, np.zeros_like(held_out)), masses, ranks, strict=True)

    def cross_validated() -> tuple[np.ndarray, np.ndarray]:
        logits, score = _apply(params, problem.x)
        for held, without in zip(splits, by_fold, strict=True):
            logits[held], score[held] = _apply(without, problem.x[held])
        return logits, score

    gains = _gains(cross_validated()[0][held_out], labels[held_out])
    for each in (params, *by_fold):
        each["to_logits"] *= gains
        each["to_known"] *= gains
    logits, score = cross_validated()

    factor = _inverse_temperature(logits[held_out], labels[held_out])
    threshold = _lower_bound(score[held_out], keep)
    for label in np.unique(labels[held_out]):  # A rare or varied class scores lower, and must be kept as often.
        own = score[held_out & (labels == label)]
        if scipy.stats.binom.sf(np.sum(own < threshold) - 1, len(own), 1 - keep) < _CHANCE:
            params["allowance"][label] = max(0, threshold - _lower_bound(own, keep))
    params["to_logits"] *= factor
    score += params["allowance"][logits.argmax(axis=1)]
    count = int(held_out.sum())
    return Fit(
        params,
        float(threshold),
        min(keep, math.floor(100 * count / (count + 1)) / 100),
        original,
        held_out[position] & (original == np.arange(len(original))),
        factor * logits[position],
        score[position],
        ranks[-1][position],
    )
