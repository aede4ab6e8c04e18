"""A trained run: its weights and threshold, and its data."""

import dataclasses
import functools
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from jax.sharding import Mesh

from upr import cache, console, files, outputs, recipe
from upr.config import Config, Data
from upr.data import datasets, specs
from upr.data.identity import Seen
from upr.data.source import Source
from upr.errors import InputError
from upr.forward import METHOD, OWN, FittedScores, Forward, Predictions
from upr.inference import scoring
from upr.inference.threshold import Threshold
from upr.objectives import Output
from upr.runs import checkpoints
from upr.runs import folder as run_folder
from upr.runs.describe import load_data
from upr.training import state


@dataclasses.dataclass(frozen=True)
class TrainedRun:
    """`config` has the settings that were used, and `run.config` those that were asked for."""

    folder: Path
    run: run_folder.Run
    config: Config
    forward: Forward
    step: int
    threshold: Threshold | None

    @property
    def data(self) -> Data:
        return self.config.data

    @functools.cached_property
    def seen(self) -> Seen:
        return run_folder.read_seen(self.folder, self.forward.predictor.frame)

    def test_set(self, spec: str | None = None) -> Source | None:
        """Labeled images that it never trained on; the run's own by default. None if it was only cross-validated."""
        if spec:
            return self.seen.unseen(datasets.known(spec, self.data, self.run.class_names))
        if "test" not in self.run.fingerprints:
            return None
        own = datasets.test_set(self.data, self.run.class_names, self.run.fingerprints["test"])
        return self.seen.unseen(own, own_split=not self.data.test)

    def unseen(self, source: Source) -> Source:
        return self.seen.unseen(datasets.ready(source, self.data))

    def training_set(self) -> Source:
        found = load_data(self.config, labeled_only=True)
        if found.fingerprints["train"] != self.run.fingerprints["train"]:
            raise InputError(f"{self.data.train} has changed since the run trained on it; put it back as it was.")
        return found.train

    def cross_validated(self, scores: FittedScores) -> tuple[Predictions, np.ndarray]:
        """What the kernel head made of each labeled image when it was fitted without it, and their labels."""
        if not all(each.score.needs_only_logits for each in scores.values()):
            raise InputError("A score of features needs test images, and this run has none; give some with --data.")
        with files.stored(self.folder / run_folder.HELD_OUT):
            logits, given = np.split(np.load(self.folder / run_folder.HELD_OUT), [-1], axis=1)
        return Predictions.of(*self.forward.scored(Output(logits, None), scores)), given[:, 0].astype(int)

    def guard(self, path: Path, kind: str, *, overwrite: bool, inputs: Sequence[str] = (), **options: Any) -> None:
        """`outputs.guard`, which also keeps the run's own files and data, and the sources `inputs`."""
        own = [self.folder / name for name in (*run_folder.FILES, run_folder.ANSWERS, run_folder.PREVIOUS)]
        in_run = any(part.resolve() in (path.resolve(), *path.resolve().parents) for part in own)
        data = [] if overwrite else specs.fields(self.data, with_pool=True).values()
        inputs = [*inputs, self.data.answers]
        if in_run or outputs.is_among(path, specs.paths(*inputs, *data)):
            raise InputError(f"Writing {path} would replace an input or a part of the run; give another name.")
        outputs.guard(path, kind, overwrite=overwrite, **options)

    @functools.cached_property
    def own_score(self) -> FittedScores:
        """The score that the threshold is on, as `Forward` takes it. It is empty for the method's."""
        name = self.threshold.score if self.threshold else METHOD
        return {} if name == METHOD else {OWN: scoring.read(self.folder, name)}


def restore(folder: Path, mesh: Mesh, *, trust_code: bool) -> TrainedRun:
    run = run_folder.read(folder)
    config = run_folder.config_used(folder, run, trust_code=trust_code)
    predictor = recipe.predictor(config, len(run.class_names), run.normalization)
    if predictor.frozen:  # Predicting adds to the cache.
        cache.trim(cache.DATA, config.data.cache_gib)
    step, variables = checkpoints.restore_variables(folder, state.variable_shapes(predictor)) or (0, None)
    if step < config.train.steps and run_folder.finished(folder, config.train.steps):
        raise InputError(
            f"The last checkpoint of {folder} is lost or damaged; restore it from a copy, or run the training command "
            "again, which makes it anew."
        )
    if not variables:
        raise InputError(f"{folder} has no intact checkpoint; run the training command until it saves one.")
    if step < config.train.steps:
        console.say(f"This run is unfinished; using its checkpoint of step {step} of {config.train.steps}.")
    return TrainedRun(folder, run, config, Forward(predictor, variables, mesh), step, Threshold.read(folder, step))
