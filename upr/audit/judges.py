"""Models that score a pool. None scores an image that it trained on: it would be sure of its own training set."""

import dataclasses
import shutil
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np
import scipy.special
from jax.sharding import Mesh

from upr import config as configs
from upr import mesh as meshes
from upr import models
from upr.audit.share import Scores
from upr.data import identity, labels
from upr.data.datasets import Datasets
from upr.data.source import Source, spans
from upr.training import checkpoints, loop, setup, state
from upr.training.log import Log
from upr.training.run import Run, saved_steps
from upr.training.scoring import summarise
from upr.training.trainer import Trainer

SCRATCH = ".judges"  # Their checkpoints, in the run's folder.
_SAMPLE, _FOLDS, _MOST_HELD_OUT = 4000, 5, 2000
_LENGTH = 10**0.5  # Weakens the head's penalty tenfold. scikit-learn's option for that has two names, by version.


class _Kind(NamedTuple):
    title: str
    steps: float  # As a share of the run's.
    p: float


_PROBE = _Kind("Probing", steps=0.2, p=0.2)
_TEACHER = _Kind("Training a teacher", steps=0.7, p=0.02)


class Evidence(NamedTuple):
    """Scores of held-out labeled images, which of those got their own class, and scores of some pool rows."""

    known: Scores
    correct: np.ndarray
    rows: np.ndarray
    pool: Scores


def _join(parts: list[Scores]) -> Scores:
    return Scores(*map(np.concatenate, zip(*parts, strict=True)))


def _folds(data: Datasets, source: Source, count: int) -> np.ndarray:
    """A fold for each image, evenly within each class. Exact copies share one."""
    digests = identity.of_pixels(source, data.frame) if source.loaded else np.arange(len(source))
    _, first, group = np.unique(digests, return_index=True, return_inverse=True)
    order = np.random.RandomState(0).permutation(len(first))
    if source.labels is not None:
        order = order[np.argsort(source.labels[first][order], kind="stable")]
    return (np.argsort(order) % count)[group]


def _shuffled(pool: Source) -> np.ndarray:
    return np.random.RandomState(0).permutation(len(pool))


def pretrained(run: Run, data: Datasets, pool: Source, *, whole: bool) -> Evidence:
    """Logistic heads with a dustbin on the backbone's features, cross-fitted on a sample; `whole` scores the rest."""
    from sklearn.linear_model import LogisticRegression
    from sklearn.preprocessing import StandardScaler

    k, features = len(run.class_names), setup.backbone(run, data)
    train = data.train.sample(max(_SAMPLE, 10 * k))
    sampled, rest = map(np.sort, np.split(_shuffled(pool), [_SAMPLE]))
    parts = (train, pool.select(sampled))
    x, y = np.concatenate([features(part) for part in parts]), np.append(labels.of(train), np.full(len(sampled), k))
    fold = np.concatenate([_folds(data, part, _FOLDS) for part in parts])
    scaler = StandardScaler(with_std=False).fit(x)

    def normalised(x: np.ndarray) -> np.ndarray:
        x = scaler.transform(x)
        return _LENGTH * x / np.maximum(np.linalg.norm(x, axis=1, keepdims=True), 1e-12)

    def fit(kept: np.ndarray) -> Callable[[np.ndarray], Scores]:
        learnable = len(np.unique(y[kept])) > 1
        head = LogisticRegression(max_iter=1000).fit(normalised(x[kept]), y[kept]) if learnable else None

        def score(x: np.ndarray) -> Scores:
            odds = np.full((len(x), k + 1), 1e-300)  # A class may be missing from a fold.
            if head:
                odds[:, head.classes_] += head.predict_proba(normalised(x).astype(np.float64))
            return Scores(*summarise(odds[:, :k] / odds[:, :k].sum(axis=1, keepdims=True), odds[:, :k].max(axis=1)))

        return score

    heads = {index: fit(fold != index) for index in np.unique(fold)}
    by_fold = _join([score(x[fold == index]) for index, score in heads.items()])
    scores = by_fold.take(np.argsort(np.argsort(fold, kind="stable")))
    known, rest = scores.take(y < k), rest if whole else rest[:0]
    others = [heads[0](features(pool.select(rest[index]))) for index in spans(len(rest), 8192)]
    scored = _join([scores.take(y == k), *others])
    return Evidence(known, known.best == labels.of(train), np.append(sampled, rest), scored)


def _trained(run: Run, data: Datasets, mesh: Mesh, folder: Path, kind: _Kind) -> tuple[Callable[[Source], Scores], str]:
    """The run's own network, with a dustbin, for a share of its steps: its scores, and the name of its checkpoints."""
    steps = run.config.train.steps
    changes = {
        "prescription.method": "dustbin",
        "prescription.p": kind.p,
        "prescription.clean": "off",
        "train.steps": max(round(kind.steps * steps), min(steps, 100)),
        "train.halve_every": 0,
        "train.evaluate_every": 0,
    }
    judge = dataclasses.replace(run, config=configs.override(run.config, changes), fingerprints=data.fingerprints())
    place = folder / SCRATCH / judge.stamp
    place.mkdir(parents=True, exist_ok=True)
    with Trainer(judge, data, mesh, place) as trainer, Log(place, trainer.step) as log:
        loop.fit(trainer, place, log, title=kind.title)
        scorer, variables = trainer.scorer, trainer.variables

    def score(source: Source) -> Scores:
        outputs = scorer.outputs(variables, source, test_views=1 if run.config.augmentation.flip == "none" else 2)
        # The log-odds of a known class, and of the best among them, give the log-probability of the best.
        best = scipy.special.log_expit(outputs.scores[:, :2].astype(float)).sum(axis=1)
        return Scores(outputs.ranking, outputs.probabilities, best)

    return score, judge.stamp


def probe(run: Run, data: Datasets, pool: Source, mesh: Mesh, folder: Path) -> Evidence:
    """A short run on some labeled images, against one part of the pool. It scores a sample of the rest.

    Up to half of the labeled images are held out: their number sets the estimate's error, and the run needs few.
    """
    draws = run.config.train.steps * run.config.train.batch_size // 20 + 100  # It could hardly see more.
    order, count = _shuffled(pool), min(_SAMPLE, -(-len(pool) // 2))
    rows, against = np.sort(order[:count]), pool.select(np.sort(order[count : count + draws]))
    held = _folds(data, data.train, max(2, len(data.train) // _MOST_HELD_OUT)) == 0
    train, held_out = (data.train.select(np.flatnonzero(side)) for side in (~held, held))
    score, _ = _trained(run, Datasets(data.frame, train, held_out, universum=against or None), mesh, folder, _PROBE)
    known = score(held_out)
    return Evidence(known, known.best == labels.of(held_out), rows, score(pool.select(rows)))


def teacher(
    run: Run, data: Datasets, pool: Source, mesh: Mesh, folder: Path, *, seen: np.ndarray
) -> tuple[Scores, str]:
    """A longer run on all labeled images, against the few rows `seen`. Its scores of the pool, and its name."""
    own = Datasets(data.frame, data.train, data.train, universum=pool.select(seen) or None)
    score, name = _trained(run, own, mesh, folder, _TEACHER)
    return score(pool), name


def is_kept(folder: Path, name: str) -> bool:
    return bool(saved_steps(folder / SCRATCH / name))


def weights(run: Run, mesh: Mesh, folder: Path, name: str) -> Any:
    """A judge's variables for the run's own network, whose head may lack the dustbin or have several."""

    def shapes(config: configs.Config) -> Any:
        return state.variable_shapes(models.build(config, len(run.class_names)), config.data.size)

    theirs = shapes(configs.override(run.config, {"prescription.method": "dustbin"}))
    found = jax.device_get(meshes.local(checkpoints.restore_variables(folder / SCRATCH / name, theirs, mesh)[1]))
    return jax.tree.map(lambda x, ours: x.take(range(ours.shape[-1]), axis=-1, mode="clip"), found, shapes(run.config))


def discard(folder: Path) -> None:
    shutil.rmtree(folder / SCRATCH, ignore_errors=True)
