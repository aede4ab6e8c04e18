"""Making a run's scores ready for use: looked up by name, fitted, and stored if one is to be the model's own."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np

from upr import files, user_code
from upr.data import labels
from upr.data.source import Source
from upr.errors import InputError
from upr.forward import FittedScore, FittedScores, Forward
from upr.objectives import Output
from upr.runs.folder import FITTED_SCORES
from upr.scores import SCORES, Score

_FIT_IMAGES = 50_000


def named(names: Sequence[str]) -> dict[str, Score]:
    """One that is given as FILE.py:NAME is called NAME."""
    scores = {name: user_code.lookup("The score", name, SCORES) for name in names}
    for name, score in scores.items():
        if not isinstance(score, Score):
            raise InputError(f"{name} is a {type(score).__name__}; give a upr.scores.Score.")
    return {name.rpartition(":")[2]: score for name, score in scores.items()}


def fitted_to(scores: Mapping[str, Score], forward: Forward, train: Output | None, truth: Any) -> FittedScores:
    def fit(score: Score) -> Any:
        options = {"head": forward.predictor.head(forward.variables)} if score.uses_head else {}
        with jax.default_matmul_precision("highest"):
            return score.fit and jax.device_put(score.fit(*jax.device_put((train, truth)), **options))

    return {name: FittedScore(score, fit(score)) for name, score in scores.items()}


def fitted(scores: Mapping[str, Score], forward: Forward, training_set: Callable[[], Source]) -> FittedScores:
    """The training images go through the network once, and only if a score has a `fit`."""
    if not any(score.fit for score in scores.values()):
        return fitted_to(scores, forward, None, None)
    images = training_set().sample(_FIT_IMAGES)
    return fitted_to(scores, forward, forward.outputs(images), labels.of(images))


def write(folder: Path, name: str, score: FittedScore) -> None:
    """Of a shipped score, whose `fit` gives a dict of arrays."""
    if score.fitted:
        with files.replacing(folder / FITTED_SCORES / f"{name}.npz") as temporary:
            np.savez(temporary, **score.fitted)


def read(folder: Path, name: str) -> FittedScore:
    path, score = folder / FITTED_SCORES / f"{name}.npz", SCORES[name]
    if not score.fit:
        return FittedScore(score, None)
    if not path.exists():
        raise InputError(f"{path} is missing; restore it from a copy, or run `upr calibrate --score={name}` again.")
    with files.stored(path), np.load(path) as arrays:
        return FittedScore(score, jax.device_put(dict(arrays)))
