"""A whole run, from a config to `results.json`."""

import contextlib
import dataclasses
import os
import statistics
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh

from upr import console, distributed, files, recipe, runtime
from upr.audit import pilots
from upr.config import Config, override
from upr.data import identity
from upr.data.datasets import Datasets
from upr.data.feeds import TrainingSet
from upr.errors import InputError
from upr.inference import evaluation
from upr.inference.threshold import Threshold
from upr.inference.trained import TrainedRun
from upr.pool import cleaning
from upr.runs import folder as run_folder
from upr.runs.describe import describe, load_data
from upr.runs.folder import Run
from upr.training import loop, plots
from upr.training.log import Log
from upr.training.trainer import Trainer

BASELINE = "baseline"
Results = dict[str, Any]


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
    unknown = [data.unknown] if data.unknown else []
    report = evaluation.evaluate(trained, data.test, unknown, test_views=trained.config.test_views)
    results = {
        name: report[name] for name in ("test_error", "test_top5_error", "test_images", "test_views", "known_kept")
    }
    for entry in report["unknown"]:
        results |= {"auroc": entry["auroc"], "unknown_rejected": entry["rejected"]}
    return {name: value for name, value in results.items() if value is not None}


def _measure(trained: TrainedRun, data: Datasets, *, calibrate: bool) -> Results:
    results = {"train_error": trained.forward.predictions(data.train).error(data.train)}
    if data.validation:
        validation = trained.forward.predictions(data.validation)
        results["validation_error"] = validation.error(data.validation)
        if calibrate:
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
        f"{run.config.prescription.method}{mixing}.{resuming}"
    )


def _fit(run: Run, data: Datasets, mesh: Mesh, folder: Path) -> Results:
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
    before = asked.adjustable_settings()
    used = {name: value for name, value in start.recipe.adjustable_settings().items() if value != before[name]}
    run = dataclasses.replace(run, used=used)

    with Trainer(start.recipe, start.data, mesh, folder, initial=start.initial) as trainer:
        if distributed.is_leader():
            run_folder.write(folder, run)
            with files.replacing(folder / run_folder.TRAINED) as temporary:
                np.save(temporary, np.concatenate([identity.marks(each, data.frame) for each in start.data.sources]))
            plots.draw_batch(folder / run_folder.BATCH, trainer, run.class_names)
        _announce(run, trainer, data)
        with Log(folder, trainer.step) as log:
            watched = {"validation_error": data.validation} if data.validation else {"test_error": data.test}
            loop.fit(trainer, folder, log, watched=watched)
            trained = TrainedRun(folder, run, override(config, used), trainer.forward(), trainer.step, None)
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
        "method": config.prescription.method,
        "p": start.recipe.p,
        "universum": config.data.universum if config.prescription.probability else None,
        **(start.summary or {}),
    }


def _train_one(config: Config, data: Datasets, mesh: Mesh, folder: Path, began: float) -> Results:
    run = describe(config, data)
    with files.locked(folder) if distributed.is_leader() else contextlib.nullcontext():
        if earlier := run_folder.find_resumable(folder, config):
            run_folder.check_same_data(folder, earlier, run)
            run = dataclasses.replace(run, normalization=earlier.normalization)
            if results := run_folder.finished(folder, config.train.steps):
                console.say(f"{folder} is finished already.")
                return results
        results = _fit(run, data, mesh, folder) | {"seconds": time.perf_counter() - began}
        if distributed.is_leader():
            files.write_json(folder / run_folder.RESULTS, results)
    return results


def train(config: Config, workdir: str | os.PathLike[str], *, devices: Sequence[jax.Device] | None = None) -> Results:
    """Trains in `workdir`, or goes on with the run that is there, and returns the contents of `results.json`.

    With `config.compare`, the same run without a pool is trained in `workdir/baseline` and returned as `"baseline"`.
    """
    began = time.perf_counter()
    runtime.configure()
    folder, mesh = Path(workdir).expanduser(), distributed.make_mesh(devices)
    config = recipe.checked(config, mesh.size)
    compared = config.compare and config.prescription.probability > 0
    baseline = override(config, {"prescription.method": "none", "compare": False})
    run_folder.find_resumable(folder, config)  # Refuses a different run before the data is read.
    if compared:
        run_folder.find_resumable(folder / BASELINE, baseline)
    data = load_data(config)
    if config.note:
        console.say(config.note)
    results = _train_one(config, data, mesh, folder, began)
    if compared:
        without_pool = dataclasses.replace(data, universum=None)
        results |= {BASELINE: _train_one(baseline, without_pool, mesh, folder / BASELINE, time.perf_counter())}
    return results
