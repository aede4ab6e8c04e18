"""What `evaluate` reports: errors on known images, and how well each score rejects unknown ones."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from upr import config, figures, metrics
from upr.data import datasets, identity, labels, sources, specs, views
from upr.data.source import Source
from upr.inference.model import Model
from upr.training.scoring import SCORES, Outputs

_SPLIT_WORDS = re.compile(r"(?<![a-z])(train|training|test|val|valid|validation|unlabeled|images)(?![a-z])|[\W_]")
_MOST_NAMES = 30


def is_pools_kind(model: Model, unknown: Source) -> bool:
    """Whether an unknown set is another part of the pool's data set. Rejecting it then says little about novelty."""
    settings = model.run.config
    if not settings.prescription.share:
        return False
    places = (specs.anchored(specs.unsliced(spec)) for spec in (settings.data.universum, unknown.spec))
    names = {name for name in unknown.class_names if not name.isdecimal()}
    return bool(
        len({_SPLIT_WORDS.sub("", place.lower()) for place in places}) == 1
        or 2 * len(names & set(model.run.universum_classes)) > len(names)
        or np.isin(identity.of_pixels(unknown.sample(1000), model.scorer.frame), model.trained()).mean() > 0.05
    )


def _draw(path: Path, model: Model, test: Source, known: Outputs, unknown: dict[str, Outputs]) -> None:
    names = model.run.class_names
    counts = np.zeros((len(names), len(names)))
    np.add.at(counts, (labels.of(test), known.ranking[:, 0]), 1)
    with figures.drawing(path, 1, 2, panel=(5.6, 4.8)) as ((left, right),):
        shown = left.imshow(
            100 * counts / np.maximum(counts.sum(axis=1, keepdims=True), 1), cmap="Blues", vmin=0, vmax=100
        )
        left.figure.colorbar(shown, label="% of the true class", shrink=0.7)
        left.set(title="Confusion", xlabel="predicted", ylabel="true")
        if len(names) <= _MOST_NAMES:
            left.set_xticks(range(len(names)), [name[:20] for name in names], rotation=90)
            left.set_yticks(range(len(names)), [name[:20] for name in names])
        series = {"known": known.scores[:, 0]} | {spec[-40:]: outputs.scores[:, 0] for spec, outputs in unknown.items()}
        edges = np.histogram_bin_edges(np.concatenate(list(series.values())), 40)
        for label, scores in series.items():
            right.hist(scores, edges, density=True, alpha=0.5, label=label)
        if model.threshold:
            right.axvline(model.threshold.value, color="k", linestyle="--", label="threshold")
        right.set(title="The method's score", xlabel="higher is more like a known class", yticks=[])
        right.legend()


def evaluate(
    model: Model, data: str | None, unknown: Sequence[str], test_views: int | None, picture: Path | None
) -> dict[str, Any]:
    run, threshold = model.run, model.threshold
    test_views = run.config.test_views if test_views is None else test_views
    config.choose("The number of views", test_views, views.TEST_VIEWS)
    others = [datasets.ready(sources.open_source(spec), run.config.data) for spec in unknown]
    test = model.test_set(data)

    by_views = {count: model.outputs(test, test_views=count) for count in sorted({1, test_views})}
    errors = {n: {"test_error": o.error(test), "test_top5_error": o.error(test, top=5)} for n, o in by_views.items()}
    known, correct = by_views[1], by_views[1].correct(test)  # Rejection is decided on one view, as `predict` does.
    report: dict[str, Any] = {
        "step": model.step,
        "source": test.spec,
        "test_images": len(test),
        "test_views": test_views,
        **errors[test_views],
        "by_views": {str(count): values for count, values in errors.items()},
        "calibration_error": metrics.calibration_error(known.confidence, correct),
        "known_kept": threshold and threshold.share_kept(known.scores[:, 0]),
        "unknown": [],
    }
    outputs = {source.spec: model.outputs(source) for source in others}
    for source in others:
        scores = outputs[source.spec].scores
        measures = {name: metrics.rejection(known.scores[:, i], correct, scores[:, i]) for i, name in enumerate(SCORES)}
        entry = {"source": source.spec, "images": len(source), "pools_kind": bool(is_pools_kind(model, source))}
        rejected = threshold and 100 - threshold.share_kept(scores[:, 0])
        report["unknown"].append({**entry, **measures["method"], "rejected": rejected, "by_score": measures})
    if picture:
        _draw(picture, model, test, known, outputs)
    return report
