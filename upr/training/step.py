"""The train step: compose a batch, take one gradient, update. One program serves any number of devices and hosts."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax.sharding import Mesh, PartitionSpec

from upr import losses, runtime
from upr.data import feeds
from upr.data.composer import Composer, Pools
from upr.data.images import Pixels
from upr.data.plan import Stream, key_for
from upr.mesh import AXIS
from upr.models.base import Network
from upr.training.state import State


class Sums(NamedTuple):
    """Over the slots of some steps."""

    loss: Any
    labeled: Any
    mistakes: Any  # Among the labeled slots.


def make_step(
    network: Network,
    prescription: losses.Prescription,
    optimizer: optax.GradientTransformation,
    composer: Composer,
    mesh: Mesh,
    *,
    label_smoothing: float = 0.0,
    capacity: int = 1,
) -> Callable[[State, Pools, Pixels | None, Any], tuple[State, Sums]]:
    """`step(state, pools, streamed, count)` takes `count` ≤ `capacity` steps in one dispatch, and consumes `state`."""
    k, per_device = composer.classes, composer.batch_size // mesh.size

    def loss_of(logits: jax.Array, labels: jax.Array) -> jax.Array:
        loss = prescription.loss(logits, labels)
        return loss + label_smoothing * losses.smoothing(logits[:, :k], labels) if label_smoothing else loss

    def one_step(state: State, pools: Pools, streamed: Pixels | None) -> tuple[State, Sums]:
        slots = jax.lax.axis_index(AXIS) * per_device + jnp.arange(per_device)
        inputs, labels = composer.compose(pools, state.step, state.universum_seen, slots, streamed)

        def mean_loss(params: Any) -> tuple[jax.Array, tuple[Any, Sums]]:
            # Both pools share one forward pass, or batch norm could tell them apart.
            rngs = {"dropout": key_for(pools.seed, Stream.DROPOUT, state.step)}
            variables = {**state.variables, "params": params}
            logits, changed = network.apply(variables, inputs, train=True, rngs=rngs, mutable=["batch_stats"])
            if pools.soft is None:
                loss = loss_of(logits, labels)
            else:
                classes, weights = composer.soft_labels(pools, state.step, state.universum_seen, slots)
                loss = jnp.sum(weights * jax.vmap(loss_of, (None, 1), 1)(logits, classes), axis=1)
            mistakes = (labels < k) & (logits[:, :k].argmax(axis=-1) != labels)
            return loss.mean(), (changed, Sums(loss.sum(), jnp.sum(labels < k), mistakes.sum()))

        params = state.variables["params"]
        gradients, (changed, sums) = jax.grad(mean_loss, has_aux=True)(params)
        updates, optimizer_state = optimizer.update(jax.lax.pmean(gradients, AXIS), state.optimizer, params)
        variables = {**state.variables, **changed, "params": optax.apply_updates(params, updates)}
        sums = jax.lax.psum(sums, AXIS)
        universum_seen = state.universum_seen + composer.batch_size - sums.labeled
        return State(state.step + 1, universum_seen, variables, optimizer_state), sums

    def steps(state: State, pools: Pools, streamed: Pixels | None, count: jax.Array) -> tuple[State, Sums]:
        def advance(index: Any, carry: tuple[State, Sums]) -> tuple[State, Sums]:
            state, sums = one_step(carry[0], pools, streamed and streamed.take(index))
            return state, jax.tree.map(jnp.add, carry[1], sums)

        carry = (state, Sums(jnp.float32(0), jnp.int32(0), jnp.int32(0)))
        return advance(0, carry) if capacity == 1 else jax.lax.fori_loop(0, count, advance, carry)

    whole = PartitionSpec()
    # With check_vma on, JAX would sum the gradients itself, and the pmean above would leave them too large.
    mapped = jax.shard_map(
        steps, mesh=mesh, in_specs=(whole, whole, feeds.STREAMED, whole), out_specs=whole, check_vma=False
    )
    return runtime.jit(mapped, donate_argnums=0)
