"""The one evaluation: errors on known images, and how well each score rejects out-of-distribution ones."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from upr import console, metrics, outputs, plots
from upr.data import labels, specs
from upr.data.source import Source
from upr.forward import METHOD, Predictions
from upr.inference.trained import TrainedRun

_SPLIT_WORDS = re.compile(r"(?<![a-z])(train|training|test|val|valid|validation|unlabeled|images)(?![a-z])|[\W_]")
_MOST_NAMES = 30


def is_pools_kind(trained: TrainedRun, unknown: Source) -> bool:
    """Whether an unknown set is another part of the pool's data set. Rejecting it then says little about novelty."""
    if not trained.config.prescription.probability:
        return False
    places = (specs.anchored(specs.place(spec)) for spec in (trained.data.universum, unknown.spec))
    same_place = len({_SPLIT_WORDS.sub("", place.lower()) for place in places}) == 1
    names = {name for name in unknown.class_names if not name.isdecimal()}
    return same_place or 2 * len(names & set(trained.run.universum_classes)) > len(names)


def _draw(
    path: Path, trained: TrainedRun, truth: np.ndarray, known: Predictions, unknown: dict[str, Predictions]
) -> None:
    names, threshold = [name[:20] for name in trained.run.class_names], trained.threshold
    answers = np.where(threshold.keeps(known.score), known.best, len(names)) if threshold else known.best
    columns = [*names, "none"] if threshold else names
    counts = np.zeros((len(names), len(columns)), int)
    np.add.at(counts, (truth, answers), 1)
    percent = 100 * counts / np.maximum(counts.sum(axis=1, keepdims=True), 1)
    with plots.drawing(path, 1, 2, panel=(5.6, 4.8), title=outputs.EVALUATION_PLOT) as ((left, right),):
        shown = left.imshow(percent, cmap="Blues", vmin=0, vmax=100)
        left.figure.colorbar(shown, label="% of the true class", shrink=0.7)
        left.set(title="Confusion", xlabel="predicted", ylabel="true")
        if len(names) <= _MOST_NAMES:
            left.set_xticks(range(len(columns)), columns, rotation=90)
            left.set_yticks(range(len(names)), names)
            for row, column in np.argwhere(counts):
                colour = "white" if percent[row, column] > 50 else "black"
                left.text(
                    column,
                    row,
                    counts[row, column],
                    ha="center",
                    va="center",
                    color=colour,
                    size=min(10, 90 / len(columns)),
                )
        series = {"known": known.score} | {console.printable(spec[-40:]): each.score for spec, each in unknown.items()}
        edges = np.histogram_bin_edges(np.concatenate(list(series.values())), 40)
        for label, scores in series.items():
            right.hist(scores, edges, density=True, alpha=0.5, label=label)
        if trained.threshold:
            right.axvline(trained.threshold.value, color="k", linestyle="--", label="threshold")
        right.set(title="The method's score", xlabel="higher is more like a known class", yticks=[])
        right.legend()


def evaluate(
    trained: TrainedRun,
    test: Source | None,
    unknown: Sequence[Source],
    *,
    test_views: int,
    scores: Sequence[str] = (),
    plot: Path | None = None,
) -> dict[str, Any]:
    """docs/runs.md describes the result. Without `test`, cross-validation stands in for it.

    Rejection is decided on one view, as `predict` does.
    """
    forward, threshold = trained.forward, trained.threshold
    fitted = trained.fitted_scores(scores) if unknown else {}
    if test:
        known, truth = forward.predictions(test, fitted), labels.of(test)
    else:
        (known, truth), test_views = trained.cross_validated(fitted), 1
    correct, by_views = known.best == truth, {1: known}
    if test and test_views > 1:
        by_views[test_views] = forward.predictions(test, test_views=test_views)
    errors = {
        str(views): {"test_error": each.error(truth), "test_top5_error": each.error(truth, top=5)}
        for views, each in by_views.items()
    }
    kept = threshold.keeps(known.score) if threshold else None
    others = {source.spec: forward.predictions(source, fitted) for source in unknown}

    def rejection(source: Source) -> dict[str, Any]:
        theirs = others[source.spec]
        by_score = {
            name: metrics.rejection(known.scores[name], correct, theirs.scores[name]) for name in (METHOD, *fitted)
        }
        return {
            "source": source.spec,
            "images": len(source),
            "images_left_out": source.left_out,
            "pools_kind": is_pools_kind(trained, source),
            **by_score[METHOD],
            "rejected": threshold and 100 - threshold.percent_kept(theirs.score),
            "by_score": by_score,
        }

    if plot:
        _draw(plot, trained, truth, known, others)
    return {
        "step": trained.step,
        "source": test.spec if test else trained.data.train,
        "cross_validated": not test,
        "test_images": len(truth),
        "test_images_left_out": test.left_out if test else 0,
        "test_views": test_views,
        **errors[str(test_views)],
        **metrics.errors(truth, by_views[test_views].best, kept, trained.run.class_names),
        "by_views": errors,
        "calibration_error": metrics.calibration_error(known.confidence, correct),
        "known_kept": threshold and threshold.percent_kept(known.score),
        "unknown": [rejection(source) for source in unknown],
    }
