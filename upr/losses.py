"""The prescriptions of Zhang and LeCun, section 2.

The paper's h is an energy; here logits are z = -h. With k classes, label k means "none of the above". Every loss takes
logits [..., outputs] and integer labels [...] in 0..k, and returns one float32 value per example.
"""

import dataclasses
import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp


def _log_softmax(logits: jax.Array) -> jax.Array:
    logits = jnp.asarray(logits)
    return jax.nn.log_softmax(logits.astype(jnp.promote_types(logits.dtype, jnp.float32)))


def _pick(values: jax.Array, labels: jax.Array) -> jax.Array:
    """`values[..., label]`; NaN for a label out of range, where plain indexing would wrap or clamp."""
    index = jnp.asarray(labels)[..., None]
    return jnp.take_along_axis(values, index, axis=-1, mode="fill", wrap_negative_indices=False)[..., 0]


def none(logits: jax.Array, labels: jax.Array) -> jax.Array:
    """Eq. (1): negative log-likelihood, for labels in 0..k-1."""
    return -_pick(_log_softmax(logits), labels)


def uniform(logits: jax.Array, labels: jax.Array) -> jax.Array:
    """Eq. (4): label k is prescribed the uniform distribution over the k outputs."""
    log_p = _log_softmax(logits)
    return -_pick(jnp.concatenate([log_p, log_p.mean(axis=-1, keepdims=True)], axis=-1), labels)


def dustbin(logits: jax.Array, labels: jax.Array) -> jax.Array:
    """Eq. (5): label k is an ordinary class, the last of k + 1 outputs."""
    return none(logits, labels)


def background(logits: jax.Array, labels: jax.Array, *, tau: float = 0.0) -> jax.Array:
    """Eqs. (8)-(9): label k is a class whose logit is a constant."""
    logits = jnp.asarray(logits)
    # tau is an energy, hence the sign.
    constant = jnp.full_like(logits[..., :1], -tau, jnp.promote_types(logits.dtype, jnp.float32))
    return dustbin(jnp.concatenate([logits, constant], axis=-1), labels)


def smoothing(class_logits: jax.Array, labels: jax.Array) -> jax.Array:
    """What each loss gains per unit of a label's mass spread over the k classes; 0 for label k."""
    k = class_logits.shape[-1]
    return jnp.where(labels < k, _pick(class_logits, jnp.minimum(labels, k - 1)) - class_logits.mean(axis=-1), 0.0)


def best_log_odds(logits: jax.Array, *, num_classes: int) -> jax.Array:
    """Of the best among the first `num_classes` outputs, against all other outputs."""
    classes = logits[..., :num_classes]
    others = jnp.arange(logits.shape[-1]) != classes.argmax(axis=-1)[..., None]
    return classes.max(axis=-1) - jax.nn.logsumexp(logits, axis=-1, where=others)


def max_probability(logits: jax.Array) -> jax.Array:
    """The log-odds of the best class, which ranks like its probability but does not round to 1."""
    return best_log_odds(logits, num_classes=logits.shape[-1])


def energy(logits: jax.Array) -> jax.Array:
    """Minus the free energy: the log of the partition function."""
    return jax.nn.logsumexp(logits, axis=-1)


def energy_margin(logits: jax.Array, labels: jax.Array, *, m_in: float, m_out: float) -> jax.Array:
    """Liu et al. (2020): a squared hinge that holds the free energy below `m_in`, and for label k above `m_out`."""
    free_energy = -energy(logits)
    return jax.nn.relu(jnp.where(labels < logits.shape[-1], free_energy - m_in, m_out - free_energy)) ** 2


@dataclasses.dataclass(frozen=True)
class Prescription:
    """A method: its outputs beyond the k classes, its loss, and a score that is higher for known classes."""

    extra_outputs: int
    loss: Callable[[jax.Array, jax.Array], jax.Array]
    score: Callable[[jax.Array], jax.Array]


# Each entry takes tau. The dustbin and background scores are the log-odds of "one of the k classes".
PRESCRIPTIONS: dict[str, Callable[[float], Prescription]] = {
    "none": lambda tau: Prescription(0, none, max_probability),
    "uniform": lambda tau: Prescription(0, uniform, max_probability),
    "dustbin": lambda tau: Prescription(1, dustbin, lambda z: energy(z[..., :-1]) - z[..., -1]),
    "background": lambda tau: Prescription(0, functools.partial(background, tau=tau), lambda z: energy(z) + tau),
}
