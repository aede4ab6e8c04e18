"""From a config to its data, and to the description of its run."""

import hashlib

from upr import recipe
from upr.config import Config
from upr.data import datasets, feeds
from upr.data.datasets import Datasets
from upr.runs.folder import Run


def load_data(config: Config) -> Datasets:
    prescription = config.prescription
    with_pool = prescription.probability > 0
    return datasets.load(
        config.data, with_pool=with_pool, cleaned=prescription.cleans, keep=prescription.keep, note=config.note
    )


def describe(config: Config, data: Datasets) -> Run:
    fingerprints = dict(data.fingerprints)
    if pretrained := recipe.architecture_of(config).pretrained:
        normalization = pretrained.normalization
        with pretrained.file(config.model.weights).open("rb") as file:
            fingerprints["weights"] = hashlib.file_digest(file, "sha256").hexdigest()
    else:
        normalization = feeds.measure_normalization(data.train, data.frame)
    pool_classes = data.universum.class_names if data.universum else ()
    return Run(config, data.train.class_names, normalization, fingerprints, pool_classes)
