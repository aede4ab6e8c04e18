"""One run's parts, put together: network, optimiser, composer, feed and the compiled step."""

import contextlib
import functools
import json
from collections.abc import Generator
from pathlib import Path
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh

from upr import config as configs
from upr import console, models, runtime
from upr import mesh as meshes
from upr.config import Config
from upr.data import feeds
from upr.data.composer import Composer
from upr.data.datasets import Datasets
from upr.data.views import Moments
from upr.training import checkpoints, optimizers, setup
from upr.training import state as states
from upr.training.run import Run
from upr.training.scoring import Scorer
from upr.training.step import Sums, make_step


@functools.lru_cache(maxsize=4)
def _compiled(
    shape: str, class_names: tuple[str, ...], moments: Moments, mesh: Mesh, _definitions: object
) -> tuple[Composer, Any, Scorer]:
    """Kept for the next run, which in a sweep often differs only in what `_shape` leaves out.

    The last argument is only a key: a notebook may define a name anew between runs.
    """
    config, classes = configs.override(Config(), json.loads(shape)), len(class_names)
    network = models.build(config, classes)
    composer = Composer(config.train.batch_size, classes, config.data.size, moments, config.augmentation)
    options: dict[str, Any] = {"label_smoothing": config.train.label_smoothing, "capacity": _capacity(config)}
    optimizer = optimizers.OPTIMIZERS[network.optimizer](config)
    step = make_step(network, models.prescription_of(config), optimizer, composer, mesh, **options)
    return composer, step, Scorer(Run(config, class_names, moments, {}))


def _shape(config: Config) -> str:
    """The settings that the compiled programs may depend on."""
    free = ("seed", "note", *configs.POOL_FIELDS, *configs.SOURCES)
    return json.dumps({name: value for name, value in configs.flatten(config).items() if name not in free})


def _capacity(config: Config) -> int:
    """A dispatch costs an accelerator as much as a small step does."""
    return config.train.steps_per_call or (1 if runtime.on_cpu() else 10)


class Trainer(contextlib.AbstractContextManager):
    """Starts from the checkpoint in `folder`, or else from the variables `first`, or else anew. `advance` trains."""

    def __init__(self, run: Run, data: Datasets, mesh: Mesh, folder: Path | None = None, *, first: Any = None) -> None:
        config, classes = run.config, len(run.class_names)
        data = setup.with_features(run, data)
        self.run, self.data, self.mesh, self.capacity = run, data, mesh, _capacity(config)
        self.composer, self._step, self.scorer = _compiled(
            _shape(config), run.class_names, run.moments, mesh, models.definitions(config)
        )
        network = models.build(config, classes)
        optimizer = optimizers.OPTIMIZERS[network.optimizer](config)
        shapes = states.shapes(network, config.data.size, optimizer)
        states.check_fits(shapes, mesh)
        resumed = folder and checkpoints.resume(folder, shapes, mesh)
        self.state = resumed or states.start(
            first or states.initial_variables(config, network, data, run.moments), optimizer, mesh
        )
        self.step = self.resumed_from = int(meshes.local(self.state.step))

        pools = feeds.make_pools(config, data)
        self.host_pools, self.pools = pools._replace(table=None), meshes.replicate(pools, mesh)
        self._stream: Generator | None = None
        if pools.table is None:
            console.say("The images do not fit in data.resident_gib on a device, so they are streamed.")
            steps, slots = range(self.step, config.train.steps), meshes.own_slots(mesh, config.train.batch_size)
            self._stream = feeds.host_batches(self.composer, self.host_pools, data, steps, self.universum_seen, slots)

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

    def __exit__(self, *_: object) -> None:
        if self._stream:
            self._stream.close()
