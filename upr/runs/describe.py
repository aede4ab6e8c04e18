"""From a config to its data, and to the description of its run."""

import dataclasses
import hashlib
import os
from pathlib import Path

from upr import recipe
from upr.config import Config
from upr.data import answers, datasets, feeds
from upr.data.datasets import Datasets
from upr.errors import InputError
from upr.runs import checkpoints, origin
from upr.runs import folder as run_folder
from upr.runs.folder import Run


def load_data(config: Config, *, labeled_only: bool = False) -> Datasets:
    prescription, model = config.prescription, config.model
    first_run = None if labeled_only else origin.named_by(model.weights)
    if model.weights and not (labeled_only or first_run or recipe.architecture_of(config).pretrained):
        raise InputError(
            f"{model.name} has no pretrained weights, and {model.weights} holds no run; empty model.weights, or set it "
            "to the folder of a finished run."
        )
    data = dataclasses.replace(config.data, unknown="") if labeled_only else config.data
    found = datasets.load(
        data,
        with_pool=prescription.probability > 0 and not labeled_only,
        cleaned=prescription.cleans,
        keep=prescription.keep,
        hold_out=not config.model.has_kernel_head,
        note=config.note,
    )
    if (
        len(found.train.class_names) == 1
        and prescription.method in ("uniform", "none")
        and not config.model.has_kernel_head
    ):
        raise InputError(f"{config.data.train} has only one class; give more, or set prescription.method=dustbin.")
    return origin.joined(first_run, config, found) if first_run else found


def describe(config: Config, data: Datasets) -> Run:
    fingerprints = dict(data.fingerprints)
    if config.data.answers and (given := answers.read(Path(config.data.answers).expanduser(), data.train.class_names)):
        by_file_name = sorted((os.path.basename(name), label) for name, label in given.items())
        fingerprints["answers"] = hashlib.sha256(repr(by_file_name).encode()).hexdigest()
    if folder := origin.named_by(config.model.weights):
        first = run_folder.read(folder)
        normalization = first.normalization
        fingerprints["weights"] = checkpoints.fingerprint(folder, first.config.train.steps)
    elif pretrained := recipe.architecture_of(config).pretrained:
        normalization = pretrained.normalization
        with pretrained.file(config.model.weights).open("rb") as file:
            fingerprints["weights"] = hashlib.file_digest(file, "sha256").hexdigest()
    else:
        normalization = feeds.measure_normalization(data.train, data.frame)
    pool_classes = data.universum.class_names if data.universum else ()
    return Run(config, data.train.class_names, normalization, fingerprints, pool_classes)
