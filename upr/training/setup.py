"""What comes before training: the checks of a config, the run's description, and a frozen backbone's features."""

import dataclasses
import hashlib
from collections.abc import Callable

import numpy as np
from jax.sharding import Mesh

from upr import config as configs
from upr import mesh as meshes
from upr import models
from upr.config import Config
from upr.data import feeds, views
from upr.data.datasets import Datasets
from upr.data.source import Source
from upr.errors import InputError
from upr.models import resnet
from upr.training import state
from upr.training.run import Run
from upr.training.scoring import Scorer


def checked(config: Config, mesh: Mesh | None = None) -> Config:
    """Everything that can be refused without the data."""
    config = configs.validated(config)
    models.check(config)
    configs.choose("test_views", config.test_views, views.TEST_VIEWS)
    size = config.train.batch_size
    if mesh and size % mesh.size:
        raise InputError(
            f"train.batch_size is {size}, which {mesh.size} devices cannot share evenly; "
            f"give a multiple of {mesh.size}, such as {size + -size % mesh.size}."
        )
    return config


def describe(config: Config, data: Datasets) -> Run:
    fingerprints = data.fingerprints()
    if place := state.weights_place(config):
        moments = views.Moments(resnet.IMAGENET_MEAN, resnet.IMAGENET_DEVIATION)
        with resnet.weights_file(place).open("rb") as file:
            fingerprints["weights"] = hashlib.file_digest(file, "sha256").hexdigest()
    else:
        moments = feeds.measure_moments(data)
    pool_classes = data.universum.class_names if data.universum else ()
    return Run(config, data.train.class_names, moments, fingerprints, pool_classes)


def backbone(run: Run, data: Datasets) -> Callable[[Source], np.ndarray]:
    """The features [N, D] of a pretrained run before it trains. Those that a source holds are not computed again."""
    scorer, variables = Scorer(run), None

    def features(source: Source) -> np.ndarray:
        nonlocal variables
        if source.features is not None:
            return source.features
        variables = variables or meshes.replicate(
            state.initial_variables(run.config, scorer.network, data, run.moments), scorer.mesh
        )
        return scorer.features(variables, source)

    return features


def with_features(run: Run, data: Datasets) -> Datasets:
    """`data` as a frozen backbone trains on it. Other runs get it back as it is."""
    if not run.config.model.frozen:
        return data
    features, parts = backbone(run, data), data.parts("train", "validation", "test", "universum", "unknown")
    known = {part: dataclasses.replace(part, features=features(part)) for part in dict.fromkeys(parts.values())}
    return dataclasses.replace(data, **{name: known[part] for name, part in parts.items()})  # type: ignore[arg-type]
