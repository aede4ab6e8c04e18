"""Each family of networks has the optimiser that suits it. All follow one schedule."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import optax
from flax import traverse_util

from upr.config import Config, Train


def schedule(train: Train, rate: float) -> optax.Schedule:
    """The paper's halving every `halve_every` steps, or else a straight line down to zero."""
    rate *= train.pace
    if train.halve_every:
        return optax.exponential_decay(rate, train.halve_every, 0.5, staircase=True)
    return optax.linear_schedule(rate, 0.0, train.steps)


def _by_layer(group: Callable[[str], str], **optimizers: optax.GradientTransformation) -> optax.GradientTransformation:
    return optax.partition(
        optimizers, lambda params: traverse_util.path_aware_map(lambda path, _: group(str(path[0])), params)
    )


def sgd(config: Config) -> optax.GradientTransformation:
    """Section 4: heavy-ball momentum, no weight decay."""
    return optax.sgd(schedule(config.train, config.train.learning_rate or 0.005), momentum=0.9)


def muon(config: Config) -> optax.GradientTransformation:
    """airbench's recipe: Muon on filters held at unit norm, and Nesterov momentum on the summed loss for the rest."""
    train = config.train

    def nesterov(rate: float) -> optax.GradientTransformation:
        step = optax.sgd(schedule(train, rate * train.batch_size), momentum=0.85, nesterov=True)
        return optax.chain(optax.add_decayed_weights(2e-6 / rate), step)

    def renormalise(update: jax.Array, kernel: Any) -> jax.Array:
        return update + kernel * (jnp.sqrt(kernel.shape[-1] / jnp.sum(kernel**2)) - 1)

    axes = optax.contrib.MuonDimensionNumbers(reduction_axis=(0, 1, 2), output_axis=3)
    filters = optax.chain(
        optax.contrib.scale_by_muon(
            ns_steps=3, beta=0.6, weight_dimension_numbers=lambda p: jax.tree.map(lambda _: axes, p)
        ),
        optax.scale_by_learning_rate(schedule(train, train.learning_rate or 0.2)),
        optax.stateless_with_tree_map(renormalise),
    )
    return _by_layer(
        lambda layer: layer.partition("_")[0],
        whiten=optax.set_to_zero(),
        Conv=filters,
        BatchNorm=nesterov(0.053),
        head=nesterov(0.67),
    )


def adam(config: Config) -> optax.GradientTransformation:
    """For a pretrained network: its backbone moves thirty times slower than the new head, or not at all."""
    rate = config.train.learning_rate or 0.003
    return _by_layer(
        lambda layer: "head" if layer == "head" else "backbone",
        head=optax.adam(schedule(config.train, rate)),
        backbone=optax.set_to_zero() if config.model.frozen else optax.adam(schedule(config.train, rate / 30)),
    )


OPTIMIZERS = {"sgd": sgd, "muon": muon, "adam": adam}
