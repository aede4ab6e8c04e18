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
from jax.sharding import Mesh

from upr import config as configs
from upr import console, files, metrics, runtime
from upr import mesh as meshes
from upr.audit import cleaning, judges
from upr.config import Config
from upr.data import datasets
from upr.data.datasets import Datasets
from upr.errors import InputError
from upr.inference import threshold as thresholds
from upr.training import loop, pictures, setup
from upr.training import run as runs
from upr.training.log import Log
from upr.training.run import Run
from upr.training.trainer import Trainer

BASELINE = "baseline"
Results = dict[str, Any]


def _can_calibrate(config: Config, data: Datasets) -> bool:
    if not config.prescription.keep:
        return False
    try:
        thresholds.check(config.prescription.keep, len(data.validation or ()), "this run")
    except InputError as error:
        console.say(f"This model will have no threshold until `upr calibrate` sets one. {error}")
        return False
    return True


def _measure(trainer: Trainer, folder: Path, *, calibrate: bool) -> Results:
    config, data, scorer, variables = trainer.run.config, trainer.data, trainer.scorer, trainer.variables
    test = scorer.outputs(variables, data.test, test_views=config.test_views)
    train_error, test_error = scorer.outputs(variables, data.train).error(data.train), test.error(data.test)
    results: Results = {"train_error": train_error, "test_error": test_error, "gap": test_error - train_error}
    results |= {
        "test_top5_error": test.error(data.test, top=5),
        "test_images": len(data.test),
        "test_views": config.test_views,
    }
    threshold = None
    if data.validation:
        validation = scorer.outputs(variables, data.validation)
        results["validation_error"] = validation.error(data.validation)
        if calibrate:
            threshold = thresholds.fit(validation.scores[:, 0], config.prescription.keep, trainer.step)
            if meshes.is_leader():
                thresholds.write(folder, threshold)
    if config.test_views > 1 and (threshold or data.unknown):  # Rejection is decided on one view.
        test = scorer.outputs(variables, data.test)
    if threshold:
        results["known_kept"] = threshold.share_kept(test.scores[:, 0])
    if data.unknown:
        unknown = scorer.outputs(variables, data.unknown).scores[:, 0]
        results["auroc"] = metrics.rejection(test.scores[:, 0], test.correct(data.test), unknown)["auroc"]
        if threshold:
            results["unknown_rejected"] = 100 - threshold.share_kept(unknown)
    return results


def _train(run: Run, data: Datasets, mesh: Mesh, folder: Path, began: float) -> Results:
    config, calibrate = run.config, _can_calibrate(run.config, data)
    meshes.gather(0)  # Every host has looked at the folder before one writes to it.
    if meshes.is_leader():
        runs.write(folder, run)
    run, data, first, cleaned = cleaning.start(run, data, mesh, folder)
    with Trainer(run, data, mesh, folder, first=first) as trainer, contextlib.ExitStack() as stack:
        if meshes.is_leader():
            runs.write_marks(folder, data.marks())
            pictures.draw_batch(folder / runs.BATCH, trainer.composer, trainer.host_pools, data)
        pool = f", p = {data.p(config):.3g} from {len(data.universum):,} pool images" if data.universum else ""
        console.say(
            f"{config.model.name}, {trainer.parameters:,} parameters, on {mesh.size} × {mesh.devices[0].device_kind}; "
            f"{len(data.train):,} labeled images in {len(run.class_names)} classes; {config.prescription.method}{pool}."
            + f" Resuming from step {trainer.step}."
            * bool(trainer.step)
        )
        log = stack.enter_context(Log(folder, trainer.step))
        loop.fit(trainer, folder, log)
        rates = [record["images_per_second"] for record in log.records if "images_per_second" in record]
        results = {
            "step": trainer.step,
            **_measure(trainer, folder, calibrate=calibrate),
            "labeled_seen": trainer.step * config.train.batch_size - trainer.universum_seen,
            "universum_seen": trainer.universum_seen,
            "images_per_second": statistics.median(rates) if rates else None,
            "seconds": time.perf_counter() - began,
            "parameters": trainer.parameters,
            "resumed_from": trainer.resumed_from,
            "method": config.prescription.method,
            "p": data.p(config),
            "universum": config.data.universum if config.prescription.share else None,
            **cleaned,
        }
        log.write({name: value for name, value in results.items() if name == "step" or name.endswith("_error")})
    if meshes.is_leader():
        judges.discard(folder)
        pictures.draw_curves(folder / runs.CURVES, log.records)
        files.write_json(folder / runs.RESULTS, results)
    return results


def train(config: Config, workdir: str | os.PathLike[str], *, devices: Sequence[jax.Device] | None = None) -> Results:
    """Trains in `workdir`, or goes on with the run that is there, and returns the contents of `results.json`.

    With `config.compare`, the same run without a pool is trained in `workdir/baseline` and returned as `"baseline"`.
    """
    began = time.perf_counter()
    runtime.configure()
    folder, mesh = Path(workdir).expanduser(), meshes.make(devices)
    config = setup.checked(config, mesh)
    plain = configs.override(config, {"prescription.method": "none", "compare": False})
    compared = config.compare and config.prescription.share > 0
    jobs = {folder: config} | ({folder / BASELINE: plain} if compared else {})
    for place, settings in jobs.items():  # Refuses a different run before the data is read.
        runs.earlier(place, settings)
    data = datasets.load(config)
    if config.note:
        console.say(config.note)
    found = []
    for place, settings in jobs.items():
        data = data if settings is config else dataclasses.replace(data, universum=None)
        run = setup.describe(settings, data)
        with files.locked(place) if meshes.is_leader() else contextlib.nullcontext():
            if earlier := runs.earlier(place, settings):
                runs.check_same_data(place, earlier, run)
                run = dataclasses.replace(run, moments=earlier.moments)
            if earlier and (results := runs.finished(place, settings.train.steps)):
                console.say(f"{place} is finished already.")
            else:
                data = setup.with_features(run, data)
                results = _train(run, data, mesh, place, began)
        found.append(results)
        began = time.perf_counter()
    return found[0] | ({BASELINE: found[1]} if compared else {})
