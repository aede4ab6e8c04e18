"""A trained run, restored and ready to use."""

import dataclasses
import os
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from upr import files, runtime
from upr.data import datasets, identity
from upr.data.labels import NONE_OF_THE_ABOVE
from upr.errors import InputError
from upr.inference import evaluation, export, inputs
from upr.inference import threshold as thresholds
from upr.inference.model import Model, restore

PathLike = str | os.PathLike[str]


@dataclasses.dataclass(frozen=True)
class Prediction:
    """One input. If it could not be read, `error` says why and the other fields are empty."""

    path: str
    label: str = ""  # A class name, or none_of_the_above.
    best_class: str = ""
    confidence: float | None = None  # The probability of `best_class` among the known classes.
    error: str = ""


@dataclasses.dataclass
class Classifier:
    model: Model

    @property
    def class_names(self) -> tuple[str, ...]:
        return self.model.run.class_names

    @property
    def threshold(self) -> thresholds.Threshold | None:
        """Without one, `label` is always the best class."""
        return self.model.threshold

    def predict(self, images: inputs.Input | Iterable[inputs.Input]) -> list[Prediction]:
        """One row for each image in uint8 arrays ([H, W, 3] or [N, H, W, 3]), files, folders or other sources."""
        return list(self.stream(images))

    def stream(self, images: inputs.Input | Iterable[inputs.Input]) -> Iterator[Prediction]:
        """`predict`, row by row."""
        model = self.model
        for source in inputs.gather(images):
            if isinstance(source, inputs.Failed):
                yield Prediction(source.name, error=source.why)
                continue
            position = 0
            for outputs, errors in model.scorer.stream(model.variables, source, strict=False):
                for ranking, probabilities, scores in zip(*outputs, strict=True):
                    name, best = source.name(position), self.class_names[ranking[0]]
                    known = self.threshold is None or self.threshold.keeps(scores[0])
                    label = best if known else NONE_OF_THE_ABOVE
                    yield (
                        Prediction(name, error=errors[position])
                        if position in errors
                        else Prediction(name, label, best, float(probabilities[0]))
                    )
                    position += 1

    def evaluate(
        self,
        data: PathLike | None = None,
        unknown: Sequence[PathLike] | PathLike = (),
        *,
        views: int | None = None,
        figures: PathLike | None = None,
    ) -> dict[str, Any]:
        """Errors on `data` (the run's test set by default), and rejection of each `unknown` source; in percent.

        `figures` is a picture file for the confusion matrix and the histograms of scores.
        """
        specs = [os.fspath(spec) for spec in ([unknown] if isinstance(unknown, str | os.PathLike) else unknown)]
        picture = Path(figures) if figures else None
        return evaluation.evaluate(self.model, os.fspath(data) if data else None, specs, views, picture)

    def calibrate(self, data: inputs.Input | Iterable[inputs.Input], *, keep: float = 0.95) -> thresholds.Threshold:
        """Sets and stores the threshold, from images of the known classes that the run never trained on."""
        model = self.model
        settings, scores = model.run.config.data, []
        for source in inputs.gather(data):
            if isinstance(source, inputs.Failed):
                raise InputError(source.why)
            source = identity.held_out(datasets.ready(source, settings), model.scorer.frame, model.trained())
            scores.append(model.outputs(source).scores[:, 0])
        thresholds.check(keep, sum(map(len, scores)), "the data")
        threshold = thresholds.fit(np.concatenate(scores), keep, model.step)
        with files.locked(model.folder):
            thresholds.write(model.folder, threshold)
        self.model = dataclasses.replace(model, threshold=threshold)
        return threshold

    def export(self, path: PathLike) -> None:
        """Writes one file that `jax.export.deserialize` runs without upr."""
        with files.replacing(Path(path)) as temporary:
            temporary.write_bytes(export.serialize(self.model))


def load(workdir: PathLike) -> Classifier:
    """The newest checkpoint of a run."""
    runtime.configure()
    return Classifier(restore(Path(workdir).expanduser()))
