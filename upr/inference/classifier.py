"""A trained run, restored and ready to use."""

import dataclasses
import os
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np

from upr import augment, config, distributed, files, runtime
from upr.data import datasets, identity, opening
from upr.data.labels import NONE_OF_THE_ABOVE
from upr.errors import InputError
from upr.inference import evaluation, export, inputs
from upr.inference.threshold import Threshold
from upr.inference.trained import TrainedRun, restore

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
    trained: TrainedRun

    @property
    def class_names(self) -> tuple[str, ...]:
        return self.trained.run.class_names

    @property
    def threshold(self) -> Threshold | None:
        """Without one, `label` is always the best class."""
        return self.trained.threshold

    def predict(self, images: inputs.Input | Iterable[inputs.Input]) -> list[Prediction]:
        """One row for each image in uint8 arrays ([H, W, 3] or [N, H, W, 3]), files, folders or other sources."""
        return list(self.stream(images))

    def stream(self, images: inputs.Input | Iterable[inputs.Input]) -> Iterator[Prediction]:
        """`predict`, row by row."""
        for source in inputs.gather(images):
            if isinstance(source, inputs.Failed):
                yield Prediction(source.name, error=source.why)
                continue
            positions = iter(range(len(source)))
            for found, errors in self.trained.forward.stream(source, strict=False):
                for best, confidence, score, position in zip(
                    found.best, found.confidence, found.score, positions, strict=False
                ):
                    name, best_class = source.name(position), self.class_names[best]
                    if position in errors:
                        yield Prediction(name, error=errors[position])
                    elif self.threshold and not self.threshold.keeps(score):
                        yield Prediction(name, NONE_OF_THE_ABOVE, best_class, float(confidence))
                    else:
                        yield Prediction(name, best_class, best_class, float(confidence))

    def evaluate(
        self,
        data: PathLike | None = None,
        unknown: Sequence[PathLike] | PathLike = (),
        *,
        views: int | None = None,
        scores: Sequence[str] = (),
        figures: PathLike | None = None,
    ) -> dict[str, Any]:
        """Errors on `data` (the run's test set by default), and rejection of each `unknown` source; in percent.

        `scores` are measured beside the usual three. `figures` is a file for the confusion matrix and the histograms.
        """
        trained = self.trained
        views = trained.config.test_views if views is None else views
        config.choose("The number of views", views, augment.TEST_VIEWS)
        specs = [unknown] if isinstance(unknown, str | os.PathLike) else unknown
        others = [datasets.ready(opening.open_source(spec), trained.data) for spec in specs]
        test = trained.test_set(os.fspath(data) if data else None)
        scores, plot = ("max_probability", "energy", *scores), Path(figures) if figures else None
        return evaluation.evaluate(trained, test, others, test_views=views, scores=scores, plot=plot)

    def calibrate(self, data: inputs.Input | Iterable[inputs.Input], *, keep: float = 0.95) -> Threshold:
        """Sets and stores the threshold, from images of the known classes that the run never trained on."""
        trained, scores = self.trained, []
        for source in inputs.gather(data):
            if isinstance(source, inputs.Failed):
                raise InputError(source.why)
            source = datasets.ready(source, trained.data)
            source = identity.held_out(source, trained.forward.predictor.frame, trained.image_hashes())
            scores.append(trained.forward.predictions(source).score)
        Threshold.check(keep, sum(map(len, scores)), "the data")
        threshold = Threshold.fit(np.concatenate(scores), keep, trained.step)
        with files.locked(trained.folder):
            threshold.write(trained.folder)
        self.trained = dataclasses.replace(trained, threshold=threshold)
        return threshold

    def export(self, path: PathLike) -> None:
        """Writes one file that `jax.export.deserialize` runs without upr."""
        with files.replacing(Path(path)) as temporary:
            temporary.write_bytes(export.serialize(self.trained))


def load(workdir: PathLike, *, trust_code: bool = False, devices: Sequence[jax.Device] | None = None) -> Classifier:
    """The newest checkpoint of a run. One that was trained with `FILE.py:NAME` needs `trust_code` to run that file."""
    runtime.configure()
    return Classifier(restore(Path(workdir).expanduser(), distributed.make_mesh(devices), trust_code=trust_code))
