"""A trained run, restored and ready to use."""

import dataclasses
import os
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
import scipy.special

from upr import augment, config, distributed, files, plots, runtime, trees
from upr.data import labels, opening
from upr.data.images import Frame
from upr.data.labels import NONE_OF_THE_ABOVE
from upr.data.source import Source
from upr.forward import METHOD, OWN
from upr.inference import evaluation, export, inputs, scoring
from upr.inference.threshold import Threshold
from upr.inference.trained import TrainedRun, restore
from upr.objectives import Output
from upr.runs import folder as run_folder
from upr.scores import SHIPPED

EVALUATION_PLOT = "evaluation.png"  # The command's default, in the run's folder.
type PathLike = str | os.PathLike[str]


@dataclasses.dataclass(frozen=True)
class Prediction:
    """One input. If it could not be read, `error` says why and the other fields are empty."""

    path: str
    label: str = ""  # A class name, or none_of_the_above.
    best_class: str = ""
    confidence: float | None = None  # The probability of `best_class` among the known classes.
    error: str = ""
    score: float | None = None  # Higher means more like the known classes. The threshold is on this.


def _listed(given: Sequence[PathLike] | PathLike) -> Sequence[PathLike]:
    return [given] if isinstance(given, str | os.PathLike) else given


class Located(NamedTuple):
    prediction: Prediction
    source: Source
    position: int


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

    @property
    def _frame(self) -> Frame:
        return self.trained.forward.predictor.frame

    def predict(self, images: inputs.Input | Iterable[inputs.Input]) -> list[Prediction]:
        """A row for each image of Pillow images, uint8 arrays ([H, W, 3] or [N, H, W, 3]), files or other sources."""
        return list(self.stream(images))

    def stream(self, images: inputs.Input | Iterable[inputs.Input]) -> Iterator[Prediction]:
        """`predict`, row by row."""
        return (row.prediction if isinstance(row, Located) else row for row in self.locate(images))

    def locate(self, images: inputs.Input | Iterable[inputs.Input]) -> Iterator[Located | Prediction]:
        """`stream`, in which each image that could be read comes with its place."""
        for source in inputs.gather(images, self._frame):
            if isinstance(source, inputs.Failed):
                yield Prediction(source.name, error=source.why)
                continue
            positions = iter(range(len(source)))
            for found, errors in self.trained.forward.stream(source, self.trained.own_score, strict=False):
                for best, confidence, score, position in zip(
                    found.best, found.confidence, found.score, positions, strict=False
                ):
                    name, best_class = source.name(position), self.class_names[best]
                    if position in errors:
                        yield Prediction(name, error=errors[position])
                        continue
                    label = NONE_OF_THE_ABOVE if self.threshold and not self.threshold.keeps(score) else best_class
                    prediction = Prediction(name, label, best_class, float(confidence), score=float(score))
                    yield Located(prediction, source, position)

    def _outputs(self, images: inputs.Input | Iterable[inputs.Input]) -> Output:
        return trees.concatenate(map(self.trained.forward.outputs, inputs.readable(images, self._frame)))

    def features(self, images: inputs.Input | Iterable[inputs.Input]) -> np.ndarray:
        """[N, D]: what the head gets from the backbone. An image that cannot be read is refused."""
        return self._outputs(images).features

    def probabilities(self, images: inputs.Input | Iterable[inputs.Input]) -> np.ndarray:
        """[N, k]: of `class_names`, if the image is of one of them. An image that cannot be read is refused."""
        return scipy.special.softmax(self._outputs(images).logits, axis=1)

    def evaluate(
        self,
        data: PathLike | None = None,
        unknown: Sequence[PathLike] | PathLike = (),
        *,
        near: Sequence[PathLike] | PathLike = (),
        far: Sequence[PathLike] | PathLike = (),
        views: int | None = None,
        scores: Sequence[str] = (),
        score_views: int = 1,
        figures: PathLike | None = None,
        overwrite: bool = False,
    ) -> dict[str, Any]:
        """Errors on `data` (the run's test set by default), and rejection of each `unknown` source; in percent.

        `near` and `far` are unknown sources too, whose figures are also averaged by group, as in OpenOOD.
        Every shipped score is measured; or, if `scores` names some, those beside method, max_probability and energy.
        Scores are averaged over `score_views` views. `figures` is a file for the confusion matrix and the histograms.
        """
        trained = self.trained
        views = trained.config.test_views if views is None else views
        for count in (views, score_views):
            config.choose("The number of views", count, augment.TEST_VIEWS)
        groups = {"unknown": _listed(unknown), "near": _listed(near), "far": _listed(far)}
        specs = [spec for group in groups.values() for spec in group]
        plot = files.local_path(figures) if figures else None
        if plot:
            plots.check_format(plot)
            is_default = plot == trained.folder / EVALUATION_PLOT
            given = [os.fspath(spec) for spec in (data, *specs) if spec]
            trained.guard(plot, "evaluation plot", overwrite=overwrite or is_default, inputs=given)
        chosen = scoring.named(["max_probability", "energy", *scores]) if scores else None
        others = [(name, trained.unseen(opening.open_source(spec))) for name, group in groups.items() for spec in group]
        test = trained.test_set(os.fspath(data) if data else None)
        return evaluation.evaluate(
            trained, test, others, test_views=views, scores=chosen, score_views=score_views, plot=plot
        )

    def calibrate(
        self, data: inputs.Input | Iterable[inputs.Input], *, keep: float = 0.95, score: str | None = None
    ) -> Threshold:
        """Sets and stores the threshold, from images of the known classes that the run never trained on.

        `score` is a shipped score, or method, to predict and export with from now on. By default it stays as it is.
        """
        trained, sources = self.trained, []
        name = score or (trained.threshold.score if trained.threshold else METHOD)
        config.choose("The score", name, (METHOD, *SHIPPED))
        for source in inputs.readable(data, self._frame):
            labels.check_known(source, self.class_names)
            sources.append(trained.unseen(source))
        Threshold.check(keep, sum(map(len, sources)), "the data")
        own = trained.own_score if not score else {}
        if score and score != METHOD:
            own = {OWN: scoring.fitted(scoring.named([name]), trained.forward, trained.training_set)[name]}
        values = np.concatenate([trained.forward.predictions(source, own).score for source in sources])
        threshold = Threshold.fit(values, keep, trained.step, name)
        with files.locked(trained.folder):
            if own:
                scoring.write(trained.folder, name, own[OWN])
            threshold.write(trained.folder)
            if results := run_folder.finished(trained.folder, trained.step):  # These two were of the old threshold.
                kept = {key: results[key] for key in results if key not in ("known_kept", "unknown_rejected")}
                files.write_json(trained.folder / run_folder.RESULTS, kept)
        self.trained = dataclasses.replace(trained, threshold=threshold)
        return threshold

    def export(self, path: PathLike, *, overwrite: bool = False) -> None:
        """Writes one file that runs without upr: ONNX if its name ends in .onnx, and otherwise for `jax.export`."""
        self.trained.guard(file := files.local_path(path), "export", overwrite=overwrite)
        serialize = export.as_onnx if file.suffix.lower() == ".onnx" else export.as_jax
        with files.replacing(file) as temporary:
            temporary.write_bytes(serialize(self.trained))


def load(workdir: PathLike, *, trust_code: bool = False, devices: Sequence[jax.Device] | None = None) -> Classifier:
    """The newest checkpoint of a run. One that was trained with `FILE.py:NAME` needs `trust_code` to run that file."""
    runtime.configure()
    return Classifier(restore(files.local_path(workdir), distributed.make_mesh(devices), trust_code=trust_code))
