"""A recipe and its data, put together: the state, the feed and the compiled step."""

import contextlib
import functools
from collections.abc import Generator
from pathlib import Path
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh

from upr import console, distributed, runtime, trees
from upr.composer import Position
from upr.data import feeds
from upr.data.feeds import TrainingSet
from upr.forward import Forward
from upr.recipe import Recipe
from upr.runs import checkpoints
from upr.training import state as train_state
from upr.training.state import TrainState
from upr.training.step import Metrics, make_train_step

# In a sweep, the next run often differs only in its seed, p or pool, which are arguments of the step.
_make_train_step_once = functools.lru_cache(maxsize=4)(make_train_step)
_to_flax_order = jax.jit(train_state.to_flax_order)  # One program, and not one for each kernel.


class Trainer(contextlib.AbstractContextManager):
    """Starts from the checkpoint in `folder`, or else from `initial` variables, or else anew. `advance` trains."""

    def __init__(
        self, recipe: Recipe, data: TrainingSet, mesh: Mesh, folder: Path | None = None, *, initial: Any = None
    ) -> None:
        self.recipe, self.data, self.mesh, self.composer = recipe, data, mesh, recipe.composer
        self._shapes = train_state.variable_shapes(recipe.predictor)
        self._fixed: Any = {}  # Variables that are saved with the state, but are no part of it.
        self._stream: Generator | None = None

        def first_variables() -> Any:
            return initial or train_state.initial_variables(recipe, data.labeled)

        network, optimizer = recipe.predictor.network, recipe.optimizer.build()
        has_ema = recipe.ema_decay > 0
        shapes = jax.eval_shape(
            lambda v: train_state.first_state(self._trained(v), optimizer, ema=has_ema), self._shapes
        )
        train_state.check_fits(shapes, mesh)
        saved = folder and checkpoints.resume(folder, self._stored_form(shapes, self._shapes))
        variables = saved["variables"] if saved else first_variables()
        if recipe.predictor.frozen:  # The head alone trains, on a table of features.
            self._fixed, network = variables, network.clone(backbone=None)
            forward = Forward(recipe.predictor, variables, mesh)
            table = np.concatenate([forward.outputs(source).features for source in data.sources])
        else:
            table = self._resident_images()
        if saved:
            self.state = distributed.replicate(train_state.to_device_order(self._from_stored_form(saved, shapes)), mesh)
        else:
            self.state = train_state.start(self._trained(variables), optimizer, mesh, ema=has_ema)
        self.step = self.resumed_from = int(distributed.local(self.state.position.step))

        self._train_step = (_make_train_step_once if recipe.reusable else make_train_step)(
            network.with_backbone(dtype=recipe.dtype),
            recipe.objective,
            recipe.optimizer,
            self.composer,
            mesh,
            ema_decay=recipe.ema_decay,
            steps_per_call=recipe.steps_per_call,
            deterministic=recipe.deterministic,
        )
        self.host_pools = data.pools(seed=recipe.seed, p=recipe.p)
        self.pools = distributed.replicate(self.host_pools._replace(table=table), mesh)
        if table is None:
            console.say("The images do not fit in data.resident_gib on a device, so they are streamed.")
            slots, position = distributed.own_slots(mesh, recipe.batch_size), Position(self.step, self.universum_seen)
            self._stream = feeds.host_batches(self.composer, self.host_pools, data, position, recipe.steps, slots)

    def _resident_images(self) -> Any:
        sources, frame = self.data.sources, self.data.frame
        if sum(map(len, sources)) * frame.bytes > self.recipe.resident_gib * 2**30:
            return None
        tables = [source.pixels(frame) for source in sources]
        return trees.concatenate(tables) if len(tables) > 1 else tables[0]

    def _trained(self, variables: Any) -> Any:
        return {"params": {"head": variables["params"]["head"]}} if self.recipe.predictor.frozen else variables

    def _stored_form(self, state: TrainState, fixed: Any) -> dict[str, Any]:
        """`variables` are those to predict with. Optax's classes stay out, so that their names may change."""
        newest = state.ema or state.variables
        variables = {**fixed, **newest, "params": fixed.get("params", {}) | newest["params"]}
        progress = {**state.position._asdict(), "optimizer": jax.tree.leaves(state.opt_state)}
        if state.ema:
            progress["before_averaging"] = state.variables
        return {"variables": variables, "progress": progress}

    def _from_stored_form(self, saved: dict[str, Any], shapes: TrainState) -> TrainState:
        progress, variables = saved["progress"], self._trained(saved["variables"])
        position = Position(progress["step"], progress["universum_seen"])
        opt_state = jax.tree.unflatten(jax.tree.structure(shapes.opt_state), progress["optimizer"])
        if shapes.ema:
            return TrainState(position, progress["before_averaging"], opt_state, ema=variables)
        return TrainState(position, variables, opt_state)

    def checkpoint(self) -> dict[str, Any]:
        """Valid until the next `advance`."""
        state = _to_flax_order(self.state) if runtime.on_gpu() else self.state
        return self._stored_form(state, distributed.replicate(self._fixed, self.mesh))

    def forward(self) -> Forward:
        """The network as it is now. Valid until the next `advance`."""
        return Forward(self.recipe.predictor, self.checkpoint()["variables"], self.mesh)

    @property
    def universum_seen(self) -> int:
        return int(distributed.local(self.state.position.universum_seen))

    @property
    def parameters(self) -> int:
        return sum(leaf.size for leaf in jax.tree.leaves(self._shapes["params"]))

    def advance(self, count: int) -> Metrics:
        """Dispatches `count` ≤ `steps_per_call` steps, and does not wait for them."""
        streamed = (
            feeds.to_devices(self._stream, count, self.recipe.steps_per_call, self.mesh) if self._stream else None
        )
        self.state, metrics = self._train_step(self.state, self.pools, streamed, np.int32(count))
        self.step += count
        return metrics

    def advance_to(self, step: int) -> None:
        """Trains without logs or checkpoints."""
        while self.step < step:
            jax.block_until_ready(self.advance(min(self.recipe.steps_per_call, step - self.step)))

    def __exit__(self, *_: object) -> None:
        if self._stream:
            self._stream.close()
