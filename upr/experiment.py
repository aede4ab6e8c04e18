"""A whole run, from a config to `results.json`."""

import contextlib
import dataclasses
import functools
import os
import statistics
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh

from upr import console, distributed, files, recipe, runtime
from upr.audit import pilots
from upr.config import Config, override
from upr.data import datasets, labeled, labels
from upr.data.datasets import Datasets
from upr.data.feeds import TrainingSet
from upr.errors import InputError
from upr.inference import evaluation
from upr.inference.threshold import Threshold
from upr.inference.trained import TrainedRun, restore
from upr.pool import cleaning
from upr.runs import checkpoints, origin
from upr.runs import folder as run_folder
from upr.runs.describe import describe, load_data
from upr.runs.folder import Run
from upr.training import loop, plots
from upr.training.log import Log
from upr.training.trainer import Trainer

BASELINE = "baseline"
_OF_TEST = (
    "test_error", "test_errors", "test_error_interval", "balanced_error", "by_class", "test_top5_error", "test_images",
    "test_images_left_out", "test_views", "cross_validated", "known_kept",
)  # fmt: skip
_OF_UNKNOWN = ("auroc", "unknown_rejected", "unknown_images_left_out")
type Results = dict[str, Any]


def _can_calibrate(keep: float, data: Datasets) -> bool:
    if not keep:
        return False
    try:
        Threshold.check(keep, len(data.validation or ()), "this run")
    except InputError as error:
        console.say(f"This model will have no threshold until `upr calibrate` sets one. {error}")
        return False
    return True


def _test_results(trained: TrainedRun, data: Datasets) -> Results:
    unknown = [("unknown", data.unknown)] if data.unknown else []
    report = evaluation.evaluate(trained, data.test, unknown, test_views=trained.config.test_views, scores={})
    results = {name: report[name] for name in _OF_TEST}
    for entry in report["unknown"]:
        results |= {
            "auroc": entry["auroc"],
            "unknown_rejected": entry["rejected"],
            "unknown_images_left_out": entry["images_left_out"],
        }
    return {name: value for name, value in results.items() if value is not None}


def _measure(trained: TrainedRun, data: Datasets, *, calibrate: bool) -> Results:
    train, truth = trained.forward.predictions(data.train), labels.of(data.train)
    results = {"train_error": train.error(truth), "train_top5_error": train.error(truth, top=5)}
    if data.validation:
        validation = trained.forward.predictions(data.validation)
        results["validation_error"] = validation.error(labels.of(data.validation))
        if calibrate and not trained.threshold:
            threshold = Threshold.fit(validation.score, trained.config.prescription.keep, trained.step)
            trained = dataclasses.replace(trained, threshold=threshold)
            if distributed.is_leader():
                threshold.write(trained.folder)
    results |= _test_results(trained, data)
    return results | {"gap": results["test_error"] - results["train_error"]}


def _announce(run: Run, trainer: Trainer, data: Datasets) -> None:
    pool, mesh = trainer.data.universum, trainer.mesh
    mixing = f", p = {trainer.recipe.p:.3g} from {len(pool):,} pool images" if pool else ""
    resuming = f" Resuming from step {trainer.step}." if trainer.step else ""
    console.say(
        f"{run.config.model.name}, {trainer.parameters:,} parameters, on {mesh.size} × {mesh.devices[0].device_kind}; "
        f"{len(data.train):,} labeled images in {len(run.class_names)} classes; "
        f"{trainer.recipe.method}{mixing}.{resuming}"
    )


@contextlib.contextmanager
def _drawing_batch(folder: Path, trainer: Trainer, class_names: Sequence[str]) -> Iterator[None]:
    """On a thread, while the host would otherwise wait for the compiler or the device."""
    with ThreadPoolExecutor(1) as thread:
        draw = functools.partial(plots.draw_batch, folder / run_folder.BATCH, trainer, class_names)
        drawn = thread.submit(draw) if distributed.is_leader() else None
        yield
    if drawn:
        drawn.result()


def _fit_kernel_head(run: Run, data: Datasets, mesh: Mesh, folder: Path) -> Results:
    from upr.kernel import run as kernel_run  # With SciPy's parts, it takes as long to import as Flax and Optax.

    trained, results = kernel_run.fit(run, data, mesh, folder)
    return results | _measure(trained, data, calibrate=False)


def _fit_by_gradient(run: Run, data: Datasets, mesh: Mesh, folder: Path) -> Results:
    config = run.config
    calibrate = _can_calibrate(config.prescription.keep, data)
    asked = recipe.build(config, len(run.class_names), run.normalization)
    distributed.barrier()  # Every host has looked at the folder before one writes to it.
    if distributed.is_leader():
        run_folder.write(folder, run)
    if config.prescription.cleans and data.universum:
        start = cleaning.clean(pilots.Pilots(asked, mesh, folder, run.key), config.cleaning, data, data.universum)
    else:
        start = cleaning.Cleaned(asked, TrainingSet.of(data.frame, data.train, data.universum))
    if data.answered:
        start = start._replace(data=start.data.with_answers(data.answered))
    pool = datasets.with_rotated_copies(start.data.universum, data.train, config.data)
    start = start._replace(data=dataclasses.replace(start.data, universum=pool))
    before = asked.adjustable_settings()
    used = {name: value for name, value in start.recipe.adjustable_settings().items() if value != before[name]}
    run = dataclasses.replace(run, used=used)

    with Trainer(start.recipe, start.data, mesh, folder, initial=start.initial) as trainer:
        if distributed.is_leader():
            run_folder.write(folder, run)
            pseudo_labeled = start.data.labeled.select(slice(len(data.train), None))
            others = [source for source in (pseudo_labeled, start.data.universum) if source]
            seen = data.seen.with_hashes_of(others)
            if data.seen_before is not None:
                seen = seen._replace(hashes=np.union1d(seen.hashes, data.seen_before))
            run_folder.write_seen(folder, seen)
            if (folder / run_folder.THRESHOLD).exists() and trainer.step < start.recipe.steps:
                (folder / run_folder.THRESHOLD).replace(folder / run_folder.OLD_THRESHOLD)
        _announce(run, trainer, data)
        with Log(folder, trainer.step) as log, _drawing_batch(folder, trainer, run.class_names):
            watched = {f"{name}_error": part for name, part in list(data.parts("validation", "test").items())[:1]}
            loop.fit(trainer, folder, log, watched=watched)
            # A threshold that `calibrate` set on these very weights stays.
            threshold = Threshold.read(folder, trainer.step)
            trained = TrainedRun(folder, run, override(config, used), trainer.forward(), trainer.step, threshold)
            measured = _measure(trained, data, calibrate=calibrate)
            log.write({"step": trainer.step} | {name: measured[name] for name in measured if name.endswith("_error")})
    if distributed.is_leader():
        pilots.discard(folder)
        plots.draw_curves(folder / run_folder.CURVES, log.records)
    rates = [record["images_per_second"] for record in log.records if "images_per_second" in record]
    return {
        "step": trainer.step,
        **measured,
        "labeled_seen": trainer.step * config.train.batch_size - trainer.universum_seen,
        "universum_seen": trainer.universum_seen,
        "images_per_second": statistics.median(rates) if rates else None,
        "parameters": trainer.parameters,
        "resumed_from": trainer.resumed_from,
        "method": start.recipe.method,
        "p": start.recipe.p,
        "universum": config.data.universum
        if config.prescription.probability and start.recipe.method != "none"
        else None,
        **(start.summary or {}),
    }


def _finished(
    folder: Path, run: Run, earlier: Run, data: Datasets, mesh: Mesh, *, needs_weights: bool
) -> Results | None:
    """The results of a run that has nothing left to train. Other unknown images or a new threshold are measured."""
    steps = run.config.train.steps
    if not (results := run_folder.finished(folder, steps)):
        return None
    has_threshold = Threshold.read(folder, steps) is not None
    unknown = earlier.fingerprints.get("unknown")
    added_or_removed = ("auroc" in results) != bool(data.unknown)
    is_stale = unknown != run.fingerprints.get("unknown") or added_or_removed
    is_stale |= has_threshold and "known_kept" not in results
    if is_stale or needs_weights:
        last, _ = checkpoints.newest(folder, ["variables"]) or (0, None)
        if last < steps and not (needs_weights or unknown):  # A sweep of release 0.2 that kept only its results.
            return results
        if last < steps:
            console.say(f"The last checkpoint of {folder} is lost or damaged, so the run trains again to make it.")
            return None
    if is_stale:
        measured = _test_results(restore(folder, mesh, trust_code=True), data)
        # Release 0.2 had no fingerprint of the unknown images: if they give the same figures, nothing is written.
        if unknown or added_or_removed or _differ(results, measured):
            results = {name: value for name, value in results.items() if name not in _OF_UNKNOWN} | measured
            results["gap"] = results["test_error"] - results["train_error"]
            with _locked(folder):
                if distributed.is_leader():
                    files.write_json(folder / run_folder.RESULTS, results)
                    run_folder.write(folder, dataclasses.replace(run, used=earlier.used))
    console.say(f"{folder} is finished already.")
    return results


def _differ(stored: Results, measured: Results) -> bool:
    return any(
        abs(stored.get(name, -1) - measured[name]) > 0.005 for name in ("auroc", "known_kept") if name in measured
    )


@contextlib.contextmanager
def _locked(folder: Path) -> Iterator[None]:
    with contextlib.ExitStack() as stack:
        with distributed.failing_together():
            if distributed.is_leader():
                stack.enter_context(files.locked(folder))
        yield


def _train_one(
    config: Config, data: Datasets, mesh: Mesh, folder: Path, began: float, *, needs_weights: bool
) -> Results:
    run = describe(config, data)
    has_kernel_head = config.model.has_kernel_head

    def continued() -> Run | None:
        earlier = run_folder.find_resumable(folder, config)
        if not earlier or run_folder.is_refit(earlier, run):
            return None
        run_folder.check_same_data(folder, earlier, run)
        return earlier

    if earlier := continued():
        run = dataclasses.replace(run, normalization=earlier.normalization, used=earlier.used)
        if results := _finished(folder, run, earlier, data, mesh, needs_weights=needs_weights):
            return results
    with _locked(folder):
        for name, part in data.parts("train", "validation", "test").items():
            console.say(f"data.{name}: {' '.join(labeled.reading(part))}")
        is_new = not continued()  # Another process may have come and gone.
        distributed.barrier()
        if is_new and distributed.is_leader() and not has_kernel_head:  # That one waits until its new model is ready.
            run_folder.set_aside(folder)
        results = (_fit_kernel_head if has_kernel_head else _fit_by_gradient)(run, data, mesh, folder)
        results["seconds"] = time.perf_counter() - began
        if distributed.is_leader():
            files.write_json(folder / run_folder.RESULTS, results)
    return results


def train(
    config: Config,
    workdir: str | os.PathLike[str],
    *,
    devices: Sequence[jax.Device] | None = None,
    needs_weights: bool = True,
) -> Results:
    """Trains in `workdir`, or goes on with the run that is there, and returns the contents of `results.json`.

    With `config.compare`, the same run without a pool is trained in `workdir/baseline` and returned as `"baseline"`.
    Unless it `needs_weights`, a run with results counts as finished even if its checkpoints are gone.
    """
    began = time.perf_counter()
    runtime.configure()
    folder, mesh = files.local_path(workdir), distributed.make_mesh(devices)
    config = recipe.checked(config, mesh.size)
    if (first_run := origin.named_by(config.model.weights)) and first_run.resolve() == folder.resolve():
        raise InputError(f"model.weights is this run's own folder, {folder}; give the new run another --workdir.")
    if earlier := run_folder.find_resumable(folder, config):  # Refuses a different run before the data is read.
        config.data.rules = earlier.config.data.rules
    config.data = datasets.settled(config.data)
    config = run_folder.with_own_answers(folder, config)
    compared = config.compare and config.prescription.probability > 0
    baseline = override(config, {"prescription.method": "none", "compare": False})
    if compared:
        run_folder.find_resumable(folder / BASELINE, baseline)
    data = load_data(config)
    if config.note:
        console.say(config.note)
    one = functools.partial(_train_one, needs_weights=needs_weights)
    results = one(config, data, mesh, folder, began)
    if compared:
        results |= {BASELINE: one(baseline, data.without_pool(), mesh, folder / BASELINE, time.perf_counter())}
    return results
