"""Everything that training changes, and how it starts."""

import os
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from upr import mesh as meshes
from upr import models
from upr.config import Config
from upr.data.datasets import Datasets
from upr.data.images import Frame
from upr.data.plan import Stream, key_for
from upr.data.views import Moments
from upr.errors import InputError
from upr.models import fastnet, resnet
from upr.models.base import Network


class State(NamedTuple):
    step: jax.Array
    universum_seen: jax.Array
    variables: Any  # Flax collections: params, and batch_stats if the network has any.
    optimizer: Any


def _draw(network: Network, side: int, seed: jax.Array | int) -> Any:
    # The parameters do not depend on the kind of convolution, and the native one is quickest to trace.
    return network.clone(native=True).init(key_for(seed, Stream.WEIGHTS), jnp.zeros((1, side, side, 3)))


def variable_shapes(network: Network, side: int) -> Any:
    return jax.eval_shape(lambda: _draw(network, side, 0))


def weights_place(config: Config) -> str:
    """Where the pretrained weights are; empty if the network starts from scratch."""
    return config.model.weights or getattr(models.NETWORKS[config.model.name], "hub_name", "")


def initial_variables(config: Config, network: Network, data: Datasets, moments: Moments) -> Any:
    """The same on every host."""
    side = config.data.size
    if place := weights_place(config):
        return resnet.pretrained(variable_shapes(network, side), place)
    variables = jax.jit(lambda seed: _draw(network, side, seed))(np.uint32(config.seed))
    if isinstance(network, fastnet.FastNet):
        images = data.train.sample(max(16, 2**20 // side**2)).pixels(Frame(side)).canvas
        variables["params"]["whiten"]["kernel"] = fastnet.whitening_kernel((images - moments.mean) / moments.deviation)
    return variables


def _start(variables: Any, optimizer: optax.GradientTransformation) -> State:
    zero = jnp.zeros((), jnp.int32)
    return State(zero, zero, variables, optimizer.init(variables["params"]))


def start(variables: Any, optimizer: optax.GradientTransformation, mesh: Mesh) -> State:
    """Consumes `variables`."""
    replicated = NamedSharding(mesh, PartitionSpec())
    begin = jax.jit(lambda variables: _start(variables, optimizer), out_shardings=replicated, donate_argnums=0)
    return begin(meshes.replicate(variables, mesh))


def shapes(network: Network, side: int, optimizer: optax.GradientTransformation) -> State:
    return jax.eval_shape(lambda: _start(_draw(network, side, 0), optimizer))


def check_fits(state: State, mesh: Mesh) -> None:
    """Linux grants each layer's memory in turn and then kills the process, so the sum is checked first."""
    needed = sum(leaf.size * leaf.dtype.itemsize for leaf in jax.tree.leaves((state, state.variables["params"])))
    shared = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") // len(mesh.local_devices)
    if needed > (memory := (mesh.local_devices[0].memory_stats() or {}).get("bytes_limit", shared)):
        raise InputError(
            f"The weights, their gradients and the optimiser need {needed / 2**30:,.1f} GiB, and a device has "
            f"{memory / 2**30:,.1f}; lower model.width."
        )
