"""A whole run, from a config to `results.json`."""

import contextlib
import dataclasses
import os
import statistics
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jax
from jax.sharding import Mesh

from upr import config as configs
from upr import console, files, metrics, models, runtime
from upr import mesh as meshes
from upr.config import Config
from upr.data import datasets, views
from upr.data.datasets import Datasets
from upr.errors import InputError
from upr.inference import threshold as thresholds
from upr.training import loop, pictures
from upr.training import run as runs
from upr.training import trainer as trainers
from upr.training.log import Log
from upr.training.trainer import Trainer

BASELINE = "baseline"
Results = dict[str, Any]


def checked(config: Config) -> Config:
    """Everything that can be refused without the data."""
    config = configs.validated(config)
    models.check(config)
    configs.choose("test_views", config.test_views, views.TEST_VIEWS)
    return config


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
    train_error, test_error = trainer.training_outputs().error(data.train), test.error(data.test)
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


def _train(config: Config, data: Datasets, mesh: Mesh, folder: Path, earlier: runs.Run | None) -> Results:
    names, fingerprints = data.train.class_names, data.fingerprints()
    if earlier:
        runs.check_same_data(folder, earlier, names, fingerprints)
        if results := runs.finished(folder, config):
            console.say(f"{folder} is finished already.")
            return results
    calibrate = _can_calibrate(config, data)
    moments = earlier.moments if earlier else trainers.moments_for(config, data)
    run = runs.Run(config, names, moments, fingerprints, data.universum.class_names if data.universum else ())
    with Trainer(run, data, mesh, folder) as trainer, contextlib.ExitStack() as stack:
        meshes.gather(0)  # Every host has looked at the folder before one writes to it.
        if meshes.is_leader():
            runs.write(folder, run, data.marks())
            pictures.draw_batch(folder / runs.BATCH, trainer.composer, trainer.host_pools, data)
        pool = f", p = {config.prescription.p} from {len(data.universum):,} pool images" if data.universum else ""
        console.say(
            f"{config.model.name}, {trainer.parameters:,} parameters, on {mesh.size} × {mesh.devices[0].device_kind}; "
            f"{len(data.train):,} labeled images in {len(names)} classes; {config.prescription.method}{pool}."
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
            "parameters": trainer.parameters,
            "resumed_from": trainer.resumed_from,
            "method": config.prescription.method,
            "p": config.prescription.share,
            "universum": data.universum and data.universum.spec,
        }
        log.write({name: value for name, value in results.items() if name == "step" or name.endswith("_error")})
    if meshes.is_leader():
        pictures.draw_curves(folder / runs.CURVES, log.records)
        files.write_json(folder / runs.RESULTS, results)
    return results


def train(config: Config, workdir: str | os.PathLike[str], *, devices: Sequence[jax.Device] | None = None) -> Results:
    """Trains in `workdir`, or goes on with the run that is there, and returns the contents of `results.json`.

    With `config.compare`, the same run without a pool is trained in `workdir/baseline` and returned as `"baseline"`.
    """
    runtime.configure()
    config, folder, mesh = checked(config), Path(workdir).expanduser(), meshes.make(devices)
    trainers.check_batch(config, mesh)
    plain = configs.override(config, {"prescription.method": "none", "compare": False})
    compared = config.compare and config.prescription.share > 0
    jobs = {folder: config} | ({folder / BASELINE: plain} if compared else {})
    for place, settings in jobs.items():  # Refuses a different run before the data is read.
        runs.earlier(place, settings)
    data = datasets.load(config)
    if config.note:
        console.say(config.note)
    results = []
    for place, settings in jobs.items():
        with files.locked(place) if meshes.is_leader() else contextlib.nullcontext():
            used = data if settings is config else dataclasses.replace(data, universum=None)
            results.append(_train(settings, used, mesh, place, runs.earlier(place, settings)))
    return results[0] | ({BASELINE: results[1]} if compared else {})
