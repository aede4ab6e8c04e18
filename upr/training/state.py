"""Everything that training changes, and how it starts."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from upr import mesh as meshes
from upr.config import Config
from upr.data.datasets import Datasets
from upr.data.images import Frame
from upr.data.plan import Stream, key_for
from upr.data.views import Moments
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


def initial_variables(config: Config, network: Network, data: Datasets, moments: Moments) -> Any:
    """The same on every host."""
    side = config.data.size
    if isinstance(network, resnet.ResNet):
        return resnet.pretrained(variable_shapes(network, side), config.model.weights or network.hub_name)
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
