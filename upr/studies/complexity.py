"""Measuring a trained network's Rademacher complexity. docs/theory.md says what the figures do and do not show."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from upr import config, console, figures, theory
from upr import mesh as meshes
from upr.data import datasets, labels, sources
from upr.data.source import Source
from upr.inference.model import Model
from upr.training.trainer import Trainer

DELTA = 0.05
_CURVE_POINTS = 10


def margins(logits: np.ndarray, classes: np.ndarray) -> np.ndarray:
    """The true class's logit less the best other's."""
    own = classes[:, None] == np.arange(logits.shape[1])
    return logits[own] - np.where(own, -np.inf, logits).max(axis=1)


def head_complexity(features: np.ndarray, weights: np.ndarray) -> theory.Estimate:
    """Of linear heads [D, k] whose columns are no longer than these, on fixed features [n, D], summed over the outputs.

    The features' mean acts as a bias and the columns' mean cancels in the softmax, so both are taken out.
    """
    radius = np.linalg.norm(weights - weights.mean(axis=1, keepdims=True), axis=0).sum()
    return theory.linear_rademacher(features - features.mean(axis=0), radius=float(radius))


def last_layer(model: Model, train: Source, held_out: Source) -> dict[str, Any]:
    """On as many held-out images as training images, so that the bound speaks of a sample of that size."""
    scorer, k, count = model.scorer, len(model.run.class_names), min(len(train), len(held_out), 10_000)
    parts = (train.sample(count), held_out.sample(count))
    features = [scorer.features(model.variables, part) for part in parts]
    probe = np.eye(features[0].shape[1] + 1, features[0].shape[1], dtype=np.float32)  # The last row is the origin.
    head = np.asarray(scorer.network.apply(model.variables, probe))[:, :k]
    weights, bias = head[:-1] - head[-1], head[-1]
    seen, unseen = (margins(x @ weights + bias, labels.of(part)) for x, part in zip(features, parts, strict=True))
    raw, median = head_complexity(features[1], weights), float(np.median(unseen))
    # A margin is one output less the best of the rest, so its class has at most twice the outputs' complexity.
    bound = (
        theory.margin_bound(seen, 2 * raw.value, DELTA, complexity="empirical", gamma=median) if median > 0 else None
    )
    errors = [100 * float(np.mean(part <= 0)) for part in (seen, unseen)]
    return {
        "images": count,
        "raw": raw.value,
        "raw_standard_error": raw.standard_error,
        "median_margin": median,
        "over_margin": raw.value / median if bound else None,
        "margin_bound": bound and 100 * bound.value,
        "vacuous": bound is None or bound.vacuous,
        "held_out_error": errors[1],
        "gap": errors[1] - errors[0],
    }


def fit_signs(model: Model, held_out: Source, *, steps: int, images: int) -> list[tuple[int, float]]:
    """A lower estimate for the whole network, against steps: mean ε·f(x) with f = P(+) - P(-), on one draw of signs.

    A new network of the run's kind learns the signs as two classes, under the run's prescription and pool.
    """
    plain = {"augmentation.flip": "none", "augmentation.scale": 1, "augmentation.shift": 0, "train.label_smoothing": 0}
    settings = config.override(model.run.config, plain | {"augmentation.cutout": 0, "train.steps": steps})
    points = held_out.sample(images)
    points = dataclasses.replace(
        points, labels=np.random.default_rng(0).integers(0, 2, len(points)), class_names=("-", "+")
    )
    pool = None
    if settings.prescription.share:
        pool = datasets.universum(sources.open_source(settings.data.universum), settings.data, model.run.class_names)
    data = datasets.Datasets(model.scorer.frame, points, points, universum=pool)
    run, curve = dataclasses.replace(model.run, config=settings, class_names=points.class_names), []
    with Trainer(run, data, meshes.make()) as trainer:
        for end in console.progress(
            np.unique(np.linspace(0, steps, _CURVE_POINTS + 1, dtype=int)), desc="Fitting signs"
        ):
            trainer.advance_to(int(end))
            outputs = trainer.scorer.outputs(trainer.variables, trainer.data.train)
            curve.append(
                (trainer.step, float(np.mean(np.where(outputs.correct(points), 1, -1) * (2 * outputs.confidence - 1))))
            )
    return curve


def measure(model: Model, data: str | None, *, sign_steps: int, sign_images: int) -> dict[str, Any]:
    run = model.run
    train, held_out = datasets.training_set(run.config, run.fingerprints["train"]), model.test_set(data)
    report = {"run": str(model.folder), "method": run.config.prescription.method, "p": run.config.prescription.share}
    curve = fit_signs(model, held_out, steps=sign_steps, images=sign_images) if sign_steps else []
    return {**report, **last_layer(model, train, held_out), "sign_fit": curve}


def draw(path: Path, reports: Sequence[dict[str, Any]]) -> None:
    names, curves = [Path(report["run"]).name for report in reports], any(report["sign_fit"] for report in reports)
    titles = {"raw": "Last layer, raw", "over_margin": "Last layer, over the median margin", "gap": "Measured gap, %"}
    with figures.drawing(path, 1, len(titles) + curves, panel=(3.5, 3.2)) as (row,):
        for axes, (field, title) in zip(row, titles.items(), strict=False):
            colours = [f"C{index}" for index in range(len(names))]
            axes.bar(range(len(names)), [report[field] or 0 for report in reports], color=colours)
            axes.set_xticks(range(len(names)), names, rotation=20)
            axes.set_title(title, size=10)
        if curves:
            for name, report in zip(names, reports, strict=True):
                row[-1].plot(*zip(*report["sign_fit"], strict=True), marker=".", label=name)
            row[-1].set_title("Whole network: fit to random signs", size=10)
            row[-1].set_xlabel("step")
            row[-1].legend()
