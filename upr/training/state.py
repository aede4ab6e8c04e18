"""Everything that training changes, and how it starts."""

import dataclasses
import os
from pathlib import Path
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from upr import distributed, runtime
from upr.composer import Position
from upr.data.source import Source
from upr.errors import InputError
from upr.forward import Predictor
from upr.models import gpu
from upr.plan import Stream, key_for
from upr.recipe import Recipe
from upr.runs import origin

_CGROUP_LIMIT = Path("/sys/fs/cgroup/memory.max")


class TrainState(NamedTuple):
    position: Position
    variables: Any  # Flax collections: params, and batch_stats if the network has any.
    opt_state: Any
    ema: Any = None  # The moving average of `variables`, if the recipe has one.


def _reordered(state: Any, axes: tuple[int, ...]) -> Any:
    return jax.tree.map(lambda x: x.transpose(axes) if x.ndim == len(axes) else x, state) if runtime.on_gpu() else state


def to_device_order(state: TrainState) -> TrainState:
    """As it is kept between steps. On a GPU, kernels and their momenta are in cuDNN's order, and not in Flax's."""
    return _reordered(state, gpu.TO_CUDNN)


def to_flax_order(state: Any) -> Any:
    """Undoes `to_device_order`, for a state or a part of one. Within the step, XLA moves nothing for it."""
    return _reordered(state, gpu.FROM_CUDNN)


def _init(predictor: Predictor, seed: jax.Array | int) -> Any:
    # The parameters do not depend on the kind of convolution, and the native one is quickest to trace.
    network, size = predictor.network.with_backbone(native=True), predictor.frame.side
    return network.init(key_for(seed, Stream.WEIGHTS), jnp.zeros((1, size, size, 3)))


def variable_shapes(predictor: Predictor) -> Any:
    return jax.eval_shape(lambda: _init(predictor, 0))


def initial_variables(recipe: Recipe, labeled: Source) -> Any:
    """The same on every host."""
    predictor, architecture = recipe.predictor, recipe.architecture
    first_run = origin.named_by(recipe.weights)
    if architecture.pretrained and not first_run:
        return architecture.pretrained.load(recipe.weights, variable_shapes(predictor))
    variables = jax.jit(lambda seed: _init(predictor, seed))(np.uint32(recipe.seed))
    if first_run:
        return origin.variables(first_run, variables, predictor.num_classes)
    if architecture.init_from_data:
        size = predictor.frame.side
        images = (
            labeled.sample(max(16, 2**20 // size**2)).pixels(dataclasses.replace(predictor.frame, max_aspect=1)).canvas
        )
        architecture.init_from_data(variables["params"], predictor.normalization.apply(images / 255))
    return variables


def first_state(variables: Any, optimizer: optax.GradientTransformation, *, ema: bool) -> TrainState:
    zero = jnp.zeros((), jnp.int32)
    return TrainState(Position(zero, zero), variables, optimizer.init(variables["params"]), variables if ema else None)


def start(variables: Any, optimizer: optax.GradientTransformation, mesh: Mesh, *, ema: bool) -> TrainState:
    """In the device's order. Consumes `variables`."""

    def begin(variables: Any) -> TrainState:
        return to_device_order(first_state(variables, optimizer, ema=ema))

    replicated = NamedSharding(mesh, PartitionSpec())
    return jax.jit(begin, out_shardings=replicated, donate_argnums=0)(distributed.replicate(variables, mesh))


def _host_memory() -> int:
    """A container or a scheduler may grant less than the machine has."""
    whole = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    limit = _CGROUP_LIMIT.read_text().strip() if _CGROUP_LIMIT.exists() else ""
    return min(whole, int(limit)) if limit.isdecimal() else whole


def check_fits(state: TrainState, mesh: Mesh) -> None:
    """Linux grants each layer's memory in turn and then kills the process, so the sum is checked first."""
    gradients = state.variables["params"]
    needed = sum(leaf.size * leaf.dtype.itemsize for leaf in jax.tree.leaves((state, gradients)))
    statistics = mesh.local_devices[0].memory_stats() or {}
    memory = statistics.get("bytes_limit", _host_memory() // len(mesh.local_devices))
    if needed > memory:
        raise InputError(
            f"The weights, their gradients and the optimiser need {needed / 2**30:,.1f} GiB, and a device has "
            f"{memory / 2**30:,.1f}; lower model.width."
        )
