"""Measuring a trained network's Rademacher complexity. docs/theory.md says what the figures do and do not show."""

import copy
import dataclasses
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from upr import console, plots, recipe, theory
from upr.augment import View
from upr.data import datasets, labels, opening
from upr.data.feeds import TrainingSet
from upr.data.source import Source
from upr.errors import InputError
from upr.inference.trained import TrainedRun
from upr.pool import decisions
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


def last_layer(trained: TrainedRun, train: Source, held_out: Source) -> dict[str, Any]:
    """On as many held-out images as training images, so that the bound speaks of a sample of that size."""
    forward, count = trained.forward, min(len(train), len(held_out), 10_000)
    parts = (train.sample(count), held_out.sample(count))
    outputs = [forward.outputs(part) for part in parts]
    seen, unseen = (margins(each.logits, labels.of(part)) for each, part in zip(outputs, parts, strict=True))
    features = np.asarray(outputs[1].features)
    basis = np.eye(features.shape[1] + 1, features.shape[1], dtype=np.float32)  # The last row is the origin.
    head = np.asarray(forward.predictor.known_classes(forward.predictor.head_output(forward.variables, basis)).logits)
    weights = head[:-1] - head[-1]
    raw, median = head_complexity(features, weights), float(np.median(unseen))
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


def _prescribed_pool(trained: TrainedRun) -> Source | None:
    prescription = trained.config.prescription
    if not prescription.probability:
        return None
    pool = datasets.universum(opening.open_source(trained.data.universum), trained.data, trained.run.class_names)
    pool = pool.select(decisions.read(trained.folder)[1].foreign) if prescription.cleans else pool
    return datasets.with_rotated_copies(pool, trained.training_set(), trained.data)


def fit_signs(trained: TrainedRun, held_out: Source, *, steps: int, images: int) -> list[tuple[int, float]]:
    """A lower estimate for the whole network, against steps: mean ε·f(x) with f = P(+) - P(-), on one draw of signs.

    A new network of the run's kind learns the signs as two classes, under the prescription, p and pool that it used.
    """
    config = copy.deepcopy(trained.config)
    config.train.steps, config.train.label_smoothing = steps, 0.0
    config.optimizer.lr_scale = trained.run.config.optimizer.lr_scale  # A student's is for weights that are trained.
    plain = dataclasses.replace(recipe.build(config, 2, trained.run.normalization), view=View())
    points = held_out.sample(images)
    signs = np.random.default_rng(0).integers(0, 2, len(points))
    points = dataclasses.replace(points, labels=signs, class_names=("-", "+"))
    data, curve = TrainingSet.of(plain.predictor.frame, points, _prescribed_pool(trained)), []
    ends = np.unique(np.linspace(0, steps, _CURVE_POINTS + 1, dtype=int)).tolist()
    with Trainer(plain, data, trained.forward.mesh) as trainer:
        for end in console.progress(ends, desc="Fitting signs"):
            trainer.advance_to(end)
            found = trainer.forward().predictions(points)
            agreement = np.where(found.best == signs, 1, -1) * (2 * found.confidence - 1)
            curve.append((end, float(agreement.mean())))
    return curve


def measure(trained: TrainedRun, data: str | None, *, sign_steps: int, sign_images: int) -> dict[str, Any]:
    held_out, prescription = trained.test_set(data), trained.config.prescription
    if trained.config.model.has_kernel_head or not held_out:
        raise InputError(f"{trained.folder} has a kernel head, and this measures a linear one; set model.head=linear.")
    train = trained.training_set()
    report = {
        "run": str(trained.folder),
        "method": trained.run.used.get("prescription.method", trained.run.config.prescription.method),
        "p": prescription.probability,
    }
    curve = fit_signs(trained, held_out, steps=sign_steps, images=sign_images) if sign_steps else []
    return {**report, **last_layer(trained, train, held_out), "sign_fit": curve}


def draw(path: Path, reports: Sequence[dict[str, Any]]) -> None:
    names, curves = [Path(report["run"]).name for report in reports], any(report["sign_fit"] for report in reports)
    titles = {"raw": "Last layer, raw", "over_margin": "Last layer, over the median margin", "gap": "Measured gap, %"}
    with plots.drawing(path, 1, len(titles) + curves, panel=(3.5, 3.2)) as (row,):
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
