"""Restoring a run's weights and threshold from its folder."""

import dataclasses
from pathlib import Path
from typing import Any

import numpy as np

from upr import console, files
from upr.data import datasets
from upr.data.source import Source
from upr.inference import threshold as thresholds
from upr.training import checkpoints, state
from upr.training import run as runs
from upr.training.scoring import Outputs, Scorer


@dataclasses.dataclass(frozen=True)
class Model:
    folder: Path
    run: runs.Run
    scorer: Scorer
    step: int
    variables: Any
    threshold: thresholds.Threshold | None

    def outputs(self, source: Source, *, test_views: int = 1) -> Outputs:
        return self.scorer.outputs(self.variables, source, test_views=test_views)

    def test_set(self, spec: str | None = None) -> Source:
        """Labeled images to measure on; the run's own by default."""
        run = self.run
        if spec:
            return datasets.labeled(spec, run.config.data, run.class_names)
        return datasets.test_set(run.config, run.class_names, run.fingerprints["test"])

    def trained(self) -> np.ndarray:
        """The marks of the images that it trained on."""
        with files.stored(self.folder / runs.TRAINED):
            return np.load(self.folder / runs.TRAINED)


def restore(folder: Path) -> Model:
    run = runs.read(folder)
    scorer = Scorer(run)
    shapes = state.variable_shapes(scorer.network, run.config.data.size)
    step, variables = checkpoints.restore_variables(folder, shapes, scorer.mesh)
    if step < run.config.train.steps:
        console.say(f"This run is unfinished; using its checkpoint of step {step} of {run.config.train.steps}.")
    return Model(folder, run, scorer, step, variables, thresholds.read(folder, step))
