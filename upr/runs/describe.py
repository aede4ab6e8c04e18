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
from upr.runs.folder import Run


def load_data(config: Config, *, labeled_only: bool = False) -> Datasets:
    prescription = config.prescription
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
    return found


def describe(config: Config, data: Datasets) -> Run:
    fingerprints = dict(data.fingerprints)
    if config.data.answers and (given := answers.read(Path(config.data.answers).expanduser(), data.train.class_names)):
        by_file_name = sorted((os.path.basename(name), label) for name, label in given.items())
        fingerprints["answers"] = hashlib.sha256(repr(by_file_name).encode()).hexdigest()
    if pretrained := recipe.architecture_of(config).pretrained:
        normalization = pretrained.normalization
        with pretrained.file(config.model.weights).open("rb") as file:
            fingerprints["weights"] = hashlib.file_digest(file, "sha256").hexdigest()
    else:
        normalization = feeds.measure_normalization(data.train, data.frame)
    pool_classes = data.universum.class_names if data.universum else ()
    return Run(config, data.train.class_names, normalization, fingerprints, pool_classes)
