"""What a train step minimises. The paper's prescriptions are one kind; docs/extending.md writes another."""

import dataclasses
import functools
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from upr import losses
from upr.augment import View
from upr.composer import Batch


class Output(NamedTuple):
    """What a network makes of a batch, in float32."""

    logits: Any  # [N, outputs]
    features: Any  # [N, D]: the input of the last layer.


class Task(NamedTuple):
    """What a config says to an objective."""

    num_classes: int
    steps: int = 1
    tau: float = 0.0
    label_smoothing: float = 0.0


# (each view's output, the batch, the step) -> (losses [n], metrics). The mean of each metric is logged.
type LossFn = Callable[[dict[str, Output], Batch, jax.Array], tuple[jax.Array, dict[str, jax.Array]]]


@dataclasses.dataclass(frozen=True, eq=False)
class Objective:
    """A loss, and what it needs of the network and the batch.

    Attributes:
        loss_fn: one loss for each slot; the step takes their mean over all devices.
        extra_outputs: the network's logits beyond the k classes.
        score: from all logits to a number that is higher for in-distribution images. The threshold is set on it.
        views: further views by name, each made from the config's own, which is named main.
    """

    loss_fn: LossFn
    extra_outputs: int = 0
    score: Callable[[jax.Array], jax.Array] = losses.max_probability
    views: Mapping[str, Callable[[View], View]] = dataclasses.field(default_factory=dict)


def prescribed(prescription: losses.Prescription, task: Task) -> Objective:
    """A prescription's loss on the main view, with label smoothing, weighted over each slot's target classes."""

    def of_labels(logits: jax.Array, labels: jax.Array) -> jax.Array:
        loss = prescription.loss(logits, labels)
        if task.label_smoothing:
            loss += task.label_smoothing * losses.smoothing(logits[:, : task.num_classes], labels)
        return loss

    def loss_fn(outputs: dict[str, Output], batch: Batch, step: jax.Array) -> tuple[jax.Array, dict[str, jax.Array]]:
        by_class = jax.vmap(of_labels, in_axes=(None, 1), out_axes=1)(outputs["main"].logits, batch.targets.classes)
        return jnp.sum(batch.targets.weights * by_class, axis=1), {}

    return Objective(loss_fn, prescription.extra_outputs, prescription.score)


@functools.cache  # One object for equal arguments, so that runs can share a compiled step.
def _shipped(make: Callable[[float], losses.Prescription], task: Task) -> Objective:
    return prescribed(make(task.tau), task)


def named(method: str, task: Task) -> Objective:
    """The objective of a name in `losses.PRESCRIPTIONS`."""
    make = losses.PRESCRIPTIONS[method]
    if make.__module__ == losses.__name__:
        return _shipped(make, task._replace(steps=1))
    return prescribed(make(task.tau), task)


def _by_kind(loss: jax.Array, batch: Batch) -> jax.Array:
    """Rescaled so that their mean is the labeled images' mean loss plus the universum's, whatever p is."""
    return loss / jnp.where(batch.universum, batch.universum_fraction, 1 - batch.universum_fraction)


def outlier_exposure(task: Task, *, weight: float = 0.5) -> Objective:
    """Hendrycks, Mazeika and Dietterich (2019): `uniform`, in which `weight` and not p is the universum's weight."""
    uniform = named("uniform", task)

    def loss_fn(outputs: dict[str, Output], batch: Batch, step: jax.Array) -> tuple[jax.Array, dict[str, jax.Array]]:
        loss, metrics = uniform.loss_fn(outputs, batch, step)
        return _by_kind(jnp.where(batch.universum, weight * loss, loss), batch), metrics

    return Objective(loss_fn)


def energy_margin(task: Task, *, weight: float = 0.1, m_in: float = -25.0, m_out: float = -7.0) -> Objective:
    """Liu et al. (2020): the labeled images' usual loss, and `weight` times `losses.energy_margin` for both kinds."""
    labeled = outlier_exposure(task, weight=0.0)

    def loss_fn(outputs: dict[str, Output], batch: Batch, step: jax.Array) -> tuple[jax.Array, dict[str, jax.Array]]:
        loss, metrics = labeled.loss_fn(outputs, batch, step)
        margin = losses.energy_margin(outputs["main"].logits, batch.labels, m_in=m_in, m_out=m_out)
        return loss + weight * _by_kind(margin, batch), metrics

    return Objective(loss_fn, score=losses.energy)


# By name, and open to users' own. Each takes a `Task`, and `prescription.options` as keywords.
OBJECTIVES: dict[str, Callable[..., Objective]] = {"outlier_exposure": outlier_exposure, "energy_margin": energy_margin}
