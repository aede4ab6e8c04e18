"""One run's parts, put together: network, optimiser, composer, feed and the compiled step."""

import contextlib
from collections.abc import Generator
from pathlib import Path
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh

from upr import console, models, runtime
from upr import mesh as meshes
from upr.config import Config
from upr.data import feeds
from upr.data.composer import Composer
from upr.data.datasets import Datasets
from upr.data.views import Moments
from upr.errors import InputError
from upr.models import resnet
from upr.training import checkpoints, optimizers
from upr.training import state as states
from upr.training.run import Run
from upr.training.scoring import Outputs, Scorer
from upr.training.step import Sums, make_step


def check_batch(config: Config, mesh: Mesh) -> None:
    size = config.train.batch_size
    if size % mesh.size:
        raise InputError(
            f"train.batch_size is {size}, which {mesh.size} devices cannot share evenly; "
            f"give a multiple of {mesh.size}, such as {size + -size % mesh.size}."
        )


def moments_for(config: Config, data: Datasets) -> Moments:
    if issubclass(models.NETWORKS[config.model.name], resnet.ResNet):
        return Moments(resnet.IMAGENET_MEAN, resnet.IMAGENET_DEVIATION)
    return feeds.measure_moments(data)


class Trainer(contextlib.AbstractContextManager):
    """Starts anew, or from the checkpoint in `folder`. `advance` trains."""

    def __init__(self, run: Run, data: Datasets, mesh: Mesh, folder: Path | None = None) -> None:
        config, classes = run.config, len(run.class_names)
        self.run, self.data, self.mesh, self.scorer = run, data, mesh, Scorer(run)
        network = models.build(config, classes)
        optimizer = optimizers.OPTIMIZERS[network.optimizer](config)
        resumed = folder and checkpoints.resume(folder, states.shapes(network, config.data.size, optimizer), mesh)
        self.state = resumed or states.start(
            states.initial_variables(config, network, data, run.moments), optimizer, mesh
        )
        self.step = self.resumed_from = int(meshes.local(self.state.step))

        self._features = None
        if config.model.frozen:
            parts = (self.scorer.features(self.variables, part) for part in (data.train, data.universum) if part)
            self._features = np.concatenate(list(parts))
        self.composer = Composer(config.train.batch_size, classes, config.data.size, run.moments, config.augmentation)
        pools = feeds.make_pools(config, data, self._features)
        self.host_pools, self.pools = pools._replace(table=None), meshes.replicate(pools, mesh)
        self._stream: Generator | None = None
        if pools.table is None:
            console.say("The images do not fit in data.resident_gib on a device, so they are streamed.")
            steps, slots = range(self.step, config.train.steps), meshes.own_slots(mesh, config.train.batch_size)
            self._stream = feeds.host_batches(self.composer, self.host_pools, data, steps, self.universum_seen, slots)

        # A dispatch costs an accelerator as much as a small step does.
        self.capacity = config.train.steps_per_call or (1 if runtime.on_cpu() else 10)
        options: dict[str, Any] = {"label_smoothing": config.train.label_smoothing, "capacity": self.capacity}
        self._step = make_step(network, models.prescription_of(config), optimizer, self.composer, mesh, **options)

    @property
    def variables(self) -> Any:
        """As `scorer` takes them; valid until the next `advance`."""
        return self.scorer.place(self.state.variables)

    @property
    def universum_seen(self) -> int:
        return int(meshes.local(self.state.universum_seen))

    @property
    def parameters(self) -> int:
        return sum(leaf.size for leaf in jax.tree.leaves(self.state.variables["params"]))

    def advance(self, count: int) -> Sums:
        """Dispatches `count` ≤ `capacity` steps, and does not wait for them."""
        streamed = feeds.to_devices(self._stream, count, self.capacity, self.mesh) if self._stream else None
        self.state, sums = self._step(self.state, self.pools, streamed, np.int32(count))
        self.step += count
        return sums

    def advance_to(self, step: int) -> None:
        """Trains without logs or checkpoints."""
        while self.step < step:
            jax.block_until_ready(self.advance(min(self.capacity, step - self.step)))

    def training_outputs(self) -> Outputs:
        """On the labeled training images: one plain view, no dropout."""
        if self._features is None:
            return self.scorer.outputs(self.variables, self.data.train)
        return self.scorer.outputs_of_features(self.variables, self._features[: len(self.data.train)])

    def __exit__(self, *_: object) -> None:
        if self._stream:
            self._stream.close()
