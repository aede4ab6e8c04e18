"""Scores of a pool beside those of labeled images. No model scores an image that it trained on."""

import dataclasses
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from upr import trees
from upr.audit.pilots import Pilots
from upr.data import identity, labels
from upr.data.datasets import Datasets
from upr.data.feeds import TrainingSet
from upr.data.images import Frame
from upr.data.source import Source, spans
from upr.forward import METHOD, Forward, Predictions
from upr.training import state

_SAMPLE, _FOLDS, _MOST_HELD_OUT = 4000, 5, 2000
_PILOT_P = 0.2
_LENGTH = 10**0.5  # Weakens the probe's penalty tenfold. scikit-learn's option for that has two names, by version.


class Evidence(NamedTuple):
    """Of held-out labeled images, with which of them got their own class; and of some `rows` of the pool."""

    known: Predictions
    correct: np.ndarray
    rows: np.ndarray
    pool: Predictions


def _folds(source: Source, frame: Frame, count: int) -> np.ndarray:
    """A fold for each image, evenly within each class. Exact copies share one."""
    _, first, group = np.unique(identity.of_pixels(source, frame), return_index=True, return_inverse=True)
    order = np.random.RandomState(0).permutation(len(first))
    if source.labels is not None:
        order = order[np.argsort(source.labels[first][order], kind="stable")]
    return (np.argsort(order) % count)[group]


def _shuffled(pool: Source) -> np.ndarray:
    return np.random.RandomState(0).permutation(len(pool))


def _linear_probe(x: np.ndarray, y: np.ndarray, k: int) -> Callable[[np.ndarray], Predictions]:
    """Logistic regression on features, in which label k is a dustbin."""
    from sklearn.linear_model import LogisticRegression

    mean = x.mean(axis=0)

    def normalised(x: np.ndarray) -> np.ndarray:
        return _LENGTH * (x - mean) / np.maximum(np.linalg.norm(x - mean, axis=1, keepdims=True), 1e-12)

    probe = LogisticRegression(max_iter=1000).fit(normalised(x), y) if len(np.unique(y)) > 1 else None

    def predict(x: np.ndarray) -> Predictions:
        odds = np.full((len(x), k + 1), 1e-300)  # A class may be missing from a fold.
        if probe:
            odds[:, probe.classes_] += probe.predict_proba(normalised(x).astype(np.float64))
        return Predictions.of(odds[:, :k] / odds[:, :k].sum(axis=1, keepdims=True), {METHOD: odds[:, :k].max(axis=1)})

    return predict


def _from_features(pilots: Pilots, data: Datasets, pool: Source, *, whole: bool) -> Evidence:
    """Linear probes on a pretrained backbone, cross-fitted on a sample."""
    recipe, k = pilots.recipe, len(data.train.class_names)
    frozen = dataclasses.replace(recipe.predictor, frozen=True)
    backbone = Forward(frozen, state.initial_variables(recipe, data.train), pilots.mesh)
    train = data.train.sample(max(_SAMPLE, 10 * k))
    sampled, rest = map(np.sort, np.split(_shuffled(pool), [_SAMPLE]))
    parts = (train, pool.select(sampled))
    x = np.concatenate([backbone.outputs(part).features for part in parts])
    y = np.append(labels.of(train), np.full(len(sampled), k))
    fold = np.concatenate([_folds(part, data.frame, _FOLDS) for part in parts])

    probes = {index: _linear_probe(x[fold != index], y[fold != index], k) for index in np.unique(fold)}
    by_fold = trees.concatenate(predict(x[fold == index]) for index, predict in probes.items())
    scored = trees.take(by_fold, np.argsort(np.argsort(fold, kind="stable")))
    rest = rest if whole else rest[:0]
    others = [probes[0](backbone.outputs(pool.select(rest[rows])).features) for rows in spans(len(rest), 8192)]
    known, of_pool = trees.take(scored, y < k), trees.concatenate([trees.take(scored, y == k), *others])
    return Evidence(known, known.correct(train), np.append(sampled, rest), of_pool)


def _from_pilot(pilots: Pilots, data: Datasets, pool: Source, fraction: float) -> Evidence:
    """A pilot on some labeled images, against one part of the pool. It scores a sample of the rest.

    Up to half of the labeled images are held out: their number sets the estimate's error, and the pilot needs few.
    """
    draws = pilots.recipe.steps * pilots.recipe.batch_size // 20 + 100  # It could hardly see more.
    order, count = _shuffled(pool), min(_SAMPLE, -(-len(pool) // 2))
    rows, against = np.sort(order[:count]), pool.select(np.sort(order[count : count + draws]))
    held = _folds(data.train, data.frame, max(2, len(data.train) // _MOST_HELD_OUT)) == 0
    train, held_out = (data.train.select(np.flatnonzero(side)) for side in (~held, held))
    pilot = pilots.train("pilot", TrainingSet.of(data.frame, train, against or None), fraction=fraction, p=_PILOT_P)
    known = pilots.predictions(pilot, held_out)
    return Evidence(known, known.correct(held_out), rows, pilots.predictions(pilot, pool.select(rows)))


def gather(pilots: Pilots, data: Datasets, pool: Source, *, pilot_steps: float, whole: bool = False) -> Evidence:
    """With `whole`, linear probes score every image of the pool. A pilot scores only a sample."""
    if pilots.recipe.architecture.pretrained:
        return _from_features(pilots, data, pool, whole=whole)
    return _from_pilot(pilots, data, pool, pilot_steps)
