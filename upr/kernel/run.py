"""A run with the kernel head: from data to features, and from a fit to a run's folder."""

import dataclasses
from pathlib import Path
from typing import Any

import numpy as np
from jax.sharding import Mesh

from upr import console, distributed, files, recipe, trees
from upr.audit import duplicates
from upr.config import override
from upr.data import labels
from upr.data.datasets import Datasets
from upr.data.source import Source
from upr.errors import InputError
from upr.forward import Forward
from upr.inference.threshold import Threshold
from upr.inference.trained import TrainedRun
from upr.kernel import fit as kernel_fit
from upr.kernel.fit import UNLABELED, Fit, Images
from upr.pool.decisions import Decision, Decisions
from upr.runs import checkpoints
from upr.runs import folder as run_folder
from upr.runs.folder import Run
from upr.training import state

_USUAL_KEEP = 0.95


@dataclasses.dataclass(frozen=True)
class Table:
    """The features of the labeled images, then of the answered ones, then of the `pool_rows` of the pool."""

    sources: list[Source]
    pool_rows: np.ndarray
    images: Images


def backbone(run: Run, data: Datasets, mesh: Mesh) -> Forward:
    """With a head that is not fitted."""
    built = recipe.build(override(run.config, {"model.landmarks": 1}), len(run.class_names), run.normalization)
    return Forward(built.predictor, state.initial_variables(built, data.train), mesh)


def table_of(forward: Forward, data: Datasets, *, cleans: bool) -> Table:
    sources, rows = list(data.parts("train", "answered").values()), np.zeros(0, int)
    given = [labels.of(source) for source in sources]
    if pool := data.universum:
        rows = duplicates.of_labeled(pool, data)[1] if cleans else np.arange(len(pool))
        sources += [pool.select(rows)] if len(rows) else []
    features = np.concatenate([forward.outputs(source).features for source in sources])
    all_labels = np.concatenate([*given, np.full(len(rows), UNLABELED)])
    return Table(sources, rows, Images(features, all_labels, np.arange(len(features)) < len(data.train)))


def solve(run: Run, images: Images) -> Fit:
    prescription, k = run.config.prescription, len(run.class_names)
    keep, sort_pool = prescription.keep or _USUAL_KEEP, prescription.clean == "auto"
    found = kernel_fit.fit(images, k, keep=keep, sort_pool=sort_pool, most_landmarks=run.config.model.landmarks)
    if found is None:
        raise InputError(f"No class in {run.config.data.train} has two different pictures; give more of each.")
    return found


def _decisions(table: Table, fit: Fit, pool_size: int) -> Decisions:
    rows = np.flatnonzero(table.images.labels == UNLABELED)
    rank, best = fit.rank[rows], fit.logits[rows].argmax(axis=1)
    kinds = [fit.original[rows] != rows, rank < kernel_fit.FOREIGN_RANK / 2, rank < kernel_fit.SURE_RANK]
    decisions = np.full(pool_size, Decision.DUPLICATE, np.int32)
    decisions[table.pool_rows] = np.select(kinds, [Decision.DUPLICATE, Decision.FOREIGN, Decision.DOUBTFUL], best)
    classes = decisions[decisions >= 0, None]
    # In-class images have uniform ranks, so those above a rank tell how many there are in all.
    distinct = max(1, int(np.sum(decisions != Decision.DUPLICATE)))
    share = min(1.0, len(classes) / (1 - kernel_fit.SURE_RANK) / distinct)
    return Decisions(
        np.arange(pool_size), decisions, share, classes=classes, weights=np.ones(classes.shape, np.float32)
    )


def fit(run: Run, data: Datasets, mesh: Mesh, folder: Path) -> tuple[TrainedRun, dict[str, Any]]:
    """Fits and stores the model. Also returns its part of `results.json`."""
    prescription, step = run.config.prescription, run.config.train.steps
    forward = backbone(run, data, mesh)
    table = table_of(forward, data, cleans=prescription.cleans)
    found = solve(run, table.images)
    run = dataclasses.replace(run, used={"model.landmarks": len(found.params["landmarks"])})
    config = override(run.config, run.used)
    variables = distributed.local(forward.variables)
    variables["params"]["head"] = found.params
    threshold = Threshold(found.threshold, found.keep, int(found.held_out.sum()), step) if prescription.keep else None
    if threshold and threshold.keep < prescription.keep:
        console.say(f"{threshold.images} different labeled images can promise to keep only {threshold.keep:.0%}.")
    decisions = _decisions(table, found, len(data.universum)) if data.universum and prescription.cleans else None

    distributed.barrier()
    if distributed.is_leader():
        run_folder.set_aside(folder)
        run_folder.write(folder, run)
        run_folder.write_seen(folder, data.seen.with_hashes_of(table.sources[1:]))
        outputs = np.column_stack([found.logits, found.score, table.images.labels])
        files.write_array(folder / run_folder.HELD_OUT, trees.take(outputs, found.held_out).astype(np.float32))
        if decisions and data.universum:
            decisions.write(folder, run.key, data.universum, run.class_names)
            console.say(decisions.described(folder))
        if threshold:
            threshold.write(folder)
    with checkpoints.Writer(folder) as writer:
        writer.save(step, {"variables": distributed.replicate(variables, mesh)})
    fitted = Forward(recipe.predictor(config, len(run.class_names), run.normalization), variables, mesh)
    results = {
        "step": step,
        "labeled_seen": int(np.sum(table.images.labels != UNLABELED)),
        "universum_seen": len(table.pool_rows),
        "method": "kernel" if data.universum else "none",
        "p": None,
        "universum": config.data.universum if data.universum else None,
        **(decisions.summary() if decisions else {}),
    }
    return TrainedRun(folder, run, config, fitted, step, threshold), results
