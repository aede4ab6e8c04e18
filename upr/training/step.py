"""The train step: compose a batch, take one gradient, update. One program serves any number of devices and hosts."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import optax
from jax.sharding import Mesh, PartitionSpec

from upr import runtime, trees
from upr.composer import Composer, Pools
from upr.data import feeds
from upr.distributed import AXIS
from upr.models.layers import SHARED_KEY
from upr.models.network import Network, over_whole_batch
from upr.objectives import Objective, Output
from upr.optim import Optimizer
from upr.pixels import Pixels
from upr.plan import Stream, key_for
from upr.training.state import TrainState, to_device_order, to_flax_order

type Metrics = dict[str, jax.Array]  # Means over a step's slots: loss, labeled, mistakes, and the objective's own.


def _apply(network: Network, variables: Any, inputs: dict[str, jax.Array], key: jax.Array) -> tuple[dict, Any]:
    """Each view's output, and the changed collections. All share one pass, or batch norm could tell them apart."""
    stacked = jnp.stack(list(inputs.values()), axis=1)
    rngs = {SHARED_KEY: key, "dropout": jax.random.fold_in(key, jax.lax.axis_index(AXIS))}
    mutable = [name for name in variables if name != "params"]
    with over_whole_batch(AXIS):
        output, changed = network.apply(
            variables, jax.lax.collapse(stacked, 0, 2), train=True, rngs=rngs, mutable=mutable
        )
    return {name: trees.take(output, slice(index, None, len(inputs))) for index, name in enumerate(inputs)}, changed


def _agreed(value: jax.Array) -> jax.Array:
    """Whatever a module keeps must be the same on every device, or a checkpoint would mix their copies."""
    return jax.lax.pmean(value, AXIS) if jnp.issubdtype(value.dtype, jnp.floating) else jax.lax.pmax(value, AXIS)


def _averaged(ema: Any, variables: Any, step: jax.Array, decay: float) -> Any:
    weight = (1 - decay) / (1 - decay ** (step + 1))  # Debiased: the initial weights have no part in it.
    return jax.tree.map(lambda old, new: (old + weight * (new - old)).astype(old.dtype), ema, variables)


def make_train_step(
    network: Network,
    objective: Objective,
    optimizer: Optimizer,
    composer: Composer,
    mesh: Mesh,
    *,
    ema_decay: float = 0.0,
    steps_per_call: int = 1,
    deterministic: bool = True,
) -> Callable[[TrainState, Pools, Pixels | None, Any], tuple[TrainState, Metrics]]:
    """`(state, pools, streamed, count)` takes up to `steps_per_call` steps, consumes `state`, and sums the metrics."""
    tx, per_device = optimizer.build(), composer.batch_size // mesh.size

    def train_step(state: TrainState, pools: Pools, streamed: Pixels | None) -> tuple[TrainState, Metrics]:
        state = to_flax_order(state)
        step, slots = state.position.step, jax.lax.axis_index(AXIS) * per_device + jnp.arange(per_device)
        batch, position = composer.next_batch(pools, state.position, slots, streamed)

        def loss_fn(params: Any) -> tuple[jax.Array, tuple[Any, Metrics]]:
            variables = {**state.variables, "params": params}
            outputs, changed = _apply(network, variables, batch.inputs, key_for(pools.seed, Stream.DROPOUT, step))
            loss, metrics = objective.loss_fn(outputs, batch, step)
            main: Output = outputs["main"]
            wrong = main.logits[:, : composer.num_classes].argmax(axis=-1) != batch.labels
            metrics = {**metrics, "loss": loss, "labeled": ~batch.universum, "mistakes": wrong & ~batch.universum}
            means = {name: jnp.mean(value, dtype=jnp.float32) for name, value in metrics.items()}
            return means["loss"], (changed, means)

        params = state.variables["params"]
        gradients, (changed, metrics) = jax.grad(loss_fn, has_aux=True)(params)
        updates, opt_state = tx.update(jax.lax.pmean(gradients, AXIS), state.opt_state, params)
        variables = {**jax.tree.map(_agreed, changed), "params": optax.apply_updates(params, updates)}
        ema = _averaged(state.ema, variables, step, ema_decay) if ema_decay else None
        return to_device_order(TrainState(position, variables, opt_state, ema)), jax.lax.pmean(metrics, AXIS)

    def train_steps(
        state: TrainState, pools: Pools, streamed: Pixels | None, count: jax.Array
    ) -> tuple[TrainState, Any]:
        traced_once = jax.jit(train_step)

        def advance(index: Any, carry: tuple[TrainState, Metrics]) -> tuple[TrainState, Metrics]:
            state, metrics = traced_once(carry[0], pools, streamed and streamed.take(index))
            return state, jax.tree.map(jnp.add, carry[1], metrics)

        first = streamed and streamed.take(0)
        if steps_per_call == 1:
            return train_step(state, pools, first)
        _, shapes = jax.eval_shape(traced_once, state, pools, first)
        return jax.lax.fori_loop(0, count, advance, (state, jax.tree.map(jnp.zeros_like, shapes)))

    whole = PartitionSpec()
    # With check_vma on, JAX would sum the gradients itself, and the pmean above would leave them too large.
    mapped = jax.shard_map(
        train_steps, mesh=mesh, in_specs=(whole, whole, feeds.STREAMED, whole), out_specs=whole, check_vma=False
    )
    return runtime.jit(mapped, deterministic=deterministic, donate_argnums=0)
