"""Scores of a pool beside those of labeled images. No model scores an image that it trained on."""

import dataclasses
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from upr import augment, console, metrics, trees
from upr.audit import share
from upr.audit.pilots import Pilots
from upr.data import identity, labels
from upr.data.datasets import Datasets
from upr.data.feeds import TrainingSet, measure_normalization
from upr.data.images import Frame
from upr.data.source import Source, spans
from upr.forward import METHOD, Forward, Predictions
from upr.training import state

_SAMPLE, _FOLDS, _MOST_HELD_OUT = 4000, 5, 2000
_PILOT_P, _NEIGHBOURS = 0.2, 5
_LENGTH = 10**0.5  # Weakens the probe's penalty tenfold. scikit-learn's option for that has two names, by version.


class Evidence(NamedTuple):
    """Of held-out labeled images, with which of them got their own class; and of some `rows` of the pool."""

    known: Predictions
    correct: np.ndarray
    rows: np.ndarray
    pool: Predictions
    blind: tuple[Predictions, Predictions]  # Both again, by a model that never saw the pool.

    def estimates(self, num_classes: int) -> tuple[share.ShareEstimate, share.ShareEstimate]:
        """The sharp one and the blind one."""
        return share.estimate(self.known, self.pool, num_classes), share.estimate(*self.blind, num_classes)


def _folds(source: Source, frame: Frame, count: int) -> np.ndarray:
    """A fold for each image, evenly within each class. Exact copies share one."""
    _, first, group = np.unique(identity.image_hashes(source, frame)[:, 0], return_index=True, return_inverse=True)
    order = np.random.RandomState(0).permutation(len(first))
    if source.labels is not None:
        order = order[np.argsort(source.labels[first][order], kind="stable")]
    return (np.argsort(order) % count)[group]


def _shuffled(pool: Source) -> np.ndarray:
    return np.random.RandomState(0).permutation(len(pool))


def _by_neighbours(features: np.ndarray, bank: np.ndarray, labeled_as: Predictions) -> Predictions:
    """Scores by the cosine to the nearest labeled images, which unlike a confidence falls far from all data."""
    mean = bank.mean(axis=0)
    cosines = metrics.unit(features - mean) @ metrics.unit(bank - mean).T
    count = int(np.clip(len(bank) // 100, 1, _NEIGHBOURS))
    return labeled_as._replace(scores={METHOD: np.partition(cosines, -count, axis=1)[:, -count:].mean(axis=1)})


def _linear_probe(x: np.ndarray, y: np.ndarray, k: int) -> Callable[[np.ndarray], Predictions]:
    """Logistic regression on features, in which label k is a dustbin."""
    from sklearn.linear_model import LogisticRegression

    mean = x.mean(axis=0)

    def normalised(x: np.ndarray) -> np.ndarray:
        return _LENGTH * metrics.unit(x - mean)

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

    def cross_fitted(name: str, predict: Callable[[np.ndarray, np.ndarray], Predictions]) -> Predictions:
        indices = console.progress(np.unique(fold), desc=f"Fitting {name}", unit=" folds", leave=False)
        by_fold = trees.concatenate(predict(fold != index, x[fold == index]) for index in indices)
        return trees.take(by_fold, np.argsort(np.argsort(fold, kind="stable")))

    def without_pool(kept: np.ndarray, features: np.ndarray) -> Predictions:
        kept = kept & (y < k)
        return _by_neighbours(features, x[kept], _linear_probe(x[kept], y[kept], k)(features))

    scored = cross_fitted("probes", lambda kept, features: _linear_probe(x[kept], y[kept], k)(features))
    blind = cross_fitted("blind probes", without_pool)
    of_pool, rest = [trees.take(scored, y == k)], rest if whole else rest[:0]
    if len(rest):
        probe = _linear_probe(x[fold != 0], y[fold != 0], k)
        of_pool += [probe(backbone.outputs(pool.select(rest[rows])).features) for rows in spans(len(rest), 8192)]
    known, both = trees.take(scored, y < k), (trees.take(blind, y < k), trees.take(blind, y == k))
    return Evidence(known, known.best == labels.of(train), np.append(sampled, rest), trees.concatenate(of_pool), both)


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
    known, sample = pilots.predictions(pilot, held_out), pool.select(rows)

    alone = TrainingSet.of(data.frame, train)
    blind = pilots.train("blind pilot", alone, fraction=fraction, p=0.0, ops=(augment.other_camera,))
    bank = blind.outputs(train.sample(max(_SAMPLE, 10 * len(train.class_names)))).features
    # Normalised by its own statistics, a pool loses a change of exposure or colour, however strong.
    own = dataclasses.replace(blind.predictor, normalization=measure_normalization(sample, data.frame))
    scoring = [(blind, held_out), (blind, sample), (Forward(own, blind.variables, pilots.mesh), sample)]
    outputs = (forward.outputs(images) for forward, images in scoring)
    ours, *theirs = (_by_neighbours(each.features, bank, Predictions.of(each.logits, {})) for each in outputs)
    likelier = max(theirs, key=lambda each: share.estimate(ours, each, len(train.class_names)).share)
    return Evidence(known, known.best == labels.of(held_out), rows, pilots.predictions(pilot, sample), (ours, likelier))


def gather(pilots: Pilots, data: Datasets, pool: Source, *, pilot_steps: float, whole: bool = False) -> Evidence:
    """With `whole`, linear probes score every image of the pool. A pilot scores only a sample."""
    if pilots.recipe.architecture.pretrained:
        return _from_features(pilots, data, pool, whole=whole)
    return _from_pilot(pilots, data, pool, pilot_steps)
