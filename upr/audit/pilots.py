"""Pilot runs: the run's own network, trained for a fraction of its steps, to score a pool with."""

import dataclasses
import shutil
from pathlib import Path
from typing import Any

import numpy as np
from jax.sharding import Mesh

from upr.augment import Op
from upr.data.feeds import TrainingSet
from upr.data.source import Source
from upr.forward import METHOD, FittedScore, Forward, Predictions
from upr.recipe import Recipe
from upr.runs import checkpoints
from upr.scores import SCORES
from upr.training import loop, state
from upr.training.log import Log
from upr.training.trainer import Trainer

SCRATCH = ".pilots"  # Their checkpoints, in the run's folder.
_LEAST_STEPS = 100


@dataclasses.dataclass(frozen=True)
class Pilots:
    """Of one run, which `key` names. A pilot resumes from its own checkpoints."""

    recipe: Recipe
    mesh: Mesh
    folder: Path
    key: str

    def _place(self, name: str) -> Path:
        return self.folder / SCRATCH / f"{name}-{self.key}"

    def train(self, name: str, data: TrainingSet, *, fraction: float, p: float, ops: tuple[Op, ...] = ()) -> Forward:
        """With a dustbin for the universum of `data`, if it has one, and with further augmentations."""
        whole, place = self.recipe.steps, self._place(name)
        steps = max(round(fraction * whole), min(whole, _LEAST_STEPS))
        warmup_steps = self.recipe.optimizer.warmup_steps * steps // whole
        recipe = self.recipe.with_prescription("dustbin", p)
        recipe = recipe.with_optimizer(steps=steps, schedule="linear", warmup_steps=warmup_steps)
        recipe = dataclasses.replace(recipe, view=dataclasses.replace(recipe.view, ops=recipe.view.ops + ops))
        place.mkdir(parents=True, exist_ok=True)
        with Trainer(recipe, data, self.mesh, place) as trainer, Log(place, trainer.step) as log:
            loop.fit(trainer, place, log, watched={}, title=f"Training the {name}")
        return trainer.forward()

    def predictions(self, pilot: Forward, source: Source) -> Predictions:
        """The score is the log-probability of the best class among all outputs, the dustbin included."""
        scores = {"among_classes": FittedScore(SCORES["max_probability"])}
        found = pilot.predictions(source, scores, test_views=1 if self.recipe.view.flip == "none" else 2)
        log_odds = np.array([found.score, found.scores["among_classes"]], float)
        return found._replace(scores={METHOD: -np.logaddexp(0, -log_odds).sum(axis=0)})

    def has(self, name: str) -> bool:
        return checkpoints.newest(self._place(name), ["variables"]) is not None

    def variables(self, name: str) -> Any:
        """A pilot's, for the run's own network, whose head may lack the dustbin or have several. None if lost."""
        theirs = state.variable_shapes(self.recipe.with_prescription("dustbin", 0).predictor)
        _, found = checkpoints.restore_variables(self._place(name), theirs) or (0, None)
        if found:
            columns = range(self.recipe.predictor.network.outputs)
            head = found["params"]["head"]
            found["params"]["head"] = {key: value.take(columns, axis=-1, mode="clip") for key, value in head.items()}
        return found


def discard(folder: Path) -> None:
    shutil.rmtree(folder / SCRATCH, ignore_errors=True)
