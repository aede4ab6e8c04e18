"""The one evaluation: errors on known images, and how well each score rejects out-of-distribution ones."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np

from upr import console, metrics, outputs, plots
from upr.data import labels, specs
from upr.data.source import Source
from upr.errors import InputError
from upr.forward import METHOD, OWN, FittedScore, FittedScores, Predictions
from upr.inference import scoring
from upr.inference.trained import TrainedRun
from upr.scores import SHIPPED, Score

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
        right.set(title="The model's score", xlabel="higher is more like a known class", yticks=[])
        right.legend()


def _all_scores(trained: TrainedRun, *, has_test: bool) -> FittedScores:
    """Every shipped score that this run can still give."""
    scores = scoring.named(SHIPPED)
    if not has_test:
        console.say("Scores of features need test images, so they are left out; give some with --data.")
        scores = {name: score for name, score in scores.items() if score.needs_only_logits}
    try:
        return scoring.fitted(scores, trained.forward, trained.training_set)
    except InputError as error:
        console.say(f"Scores that are fitted to the training images are left out. {error}")
        return {name: FittedScore(score) for name, score in scores.items() if not score.fit}


def _means_by_group(entries: Sequence[dict[str, Any]]) -> dict[str, Any]:
    """Each source counts the same, as in OpenOOD."""
    groups = {name: [entry["by_score"] for entry in entries if entry["group"] == name] for name in ("near", "far")}
    return {name: jax.tree.map(lambda *values: float(np.mean(values)), *of) for name, of in groups.items() if of}


def evaluate(
    trained: TrainedRun,
    test: Source | None,
    unknown: Sequence[tuple[str, Source]],
    *,
    test_views: int,
    scores: Mapping[str, Score] | None,
    score_views: int = 1,
    plot: Path | None = None,
) -> dict[str, Any]:
    """docs/runs.md describes the result. Without `test`, cross-validation stands in for it.

    `unknown` has each source's group: near, far or unknown. `scores` are all shipped ones if None, and share each pass
    of the network. They are averaged over `score_views`, but the threshold and the plot have one view.
    """
    forward, threshold = trained.forward, trained.threshold
    if not unknown:
        compared: FittedScores = {}
    elif scores is None:
        compared = _all_scores(trained, has_test=bool(test))
    else:
        compared = scoring.fitted(scores, forward, trained.training_set)
    fitted = {**compared, **trained.own_score}

    def predictions(source: Source) -> dict[int, Predictions]:
        return {views: forward.predictions(source, fitted, test_views=views) for views in sorted({1, score_views})}

    if test:
        by_views, truth = predictions(test), labels.of(test)
        if test_views not in by_views:
            by_views[test_views] = forward.predictions(test, test_views=test_views)
    elif score_views > 1:
        raise InputError("Cross-validation has one view of each image; give known images with --data.")
    else:
        (known, truth), test_views = trained.cross_validated(fitted), 1
        by_views = {1: known}
    known, scored = by_views[1], by_views[score_views]
    errors = {
        str(views): {"test_error": each.error(truth), "test_top5_error": each.error(truth, top=5)}
        for views, each in by_views.items()
    }
    kept = threshold.keeps(known.score) if threshold else None
    own = threshold.score if threshold else METHOD
    others = {source.spec: predictions(source) for _, source in unknown}

    def rejection(group: str, source: Source) -> dict[str, Any]:
        theirs = others[source.spec]
        by_score = {
            name: metrics.rejection(scored.scores[name], scored.best == truth, theirs[score_views].scores[name])
            for name in (METHOD, *fitted)
        }
        if OWN in by_score:
            by_score[own] = by_score.pop(OWN)
        return {
            "source": source.spec,
            "group": group,
            "images": len(source),
            "images_left_out": source.left_out,
            "pools_kind": is_pools_kind(trained, source),
            **by_score[own],
            "rejected": threshold and 100 - threshold.percent_kept(theirs[1].score),
            "by_score": by_score,
        }

    entries = [rejection(*each) for each in unknown]
    if plot:
        _draw(plot, trained, truth, known, {spec: theirs[1] for spec, theirs in others.items()})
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
        "calibration_error": metrics.calibration_error(known.confidence, known.best == truth),
        "known_kept": threshold and threshold.percent_kept(known.score),
        "score": own,
        "score_views": score_views,
        "unknown": entries,
        "groups": _means_by_group(entries),
    }
