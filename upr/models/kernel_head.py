"""The kernel head as a layer. `upr.kernel` solves for its parameters, and docs/photos.md describes the method."""

import dataclasses
from collections.abc import Callable
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp

SHARPNESS = 2.0
NEAREST_WEIGHT = 0.5  # Of the cosine to the nearest labeled image, which keeps the score low far from all data.


def kernel(cosines: Any, sharpness: float, exp: Callable[[Any], Any]) -> Any:
    """1 − exp(−sharpness) for equal directions, and 0 for orthogonal ones."""
    return exp(sharpness * (cosines - 1)) - exp(-sharpness)


def apply(params: Any, x: Any, xp: Any) -> tuple[Any, Any]:
    """The logits [N, k] and the score [N] of unit features, in NumPy or in JAX."""
    cosines = x @ params["landmarks"].T
    similarities = kernel(cosines, SHARPNESS, xp.exp)
    logits = similarities @ params["to_logits"]
    nearest = (cosines * params["is_labeled"]).max(axis=-1)
    score = (similarities @ params["to_known"]).max(axis=-1) + NEAREST_WEIGHT * nearest
    is_best = logits.argmax(axis=-1)[:, None] == xp.arange(logits.shape[-1])
    return logits, score + (is_best * params["allowance"]).sum(axis=-1)


class KernelHead(nn.Module):
    """The k logits, and then the score."""

    num_classes: int
    num_landmarks: int

    @nn.compact
    def __call__(self, features: jax.Array) -> jax.Array:
        count, k = self.num_landmarks, self.num_classes
        shapes = {
            "landmarks": (count, features.shape[-1]),
            "is_labeled": (count,),
            "to_logits": (count, k),
            "to_known": (count, k),
            "allowance": (k,),
        }
        params = {name: self.param(name, nn.initializers.zeros, shape) for name, shape in shapes.items()}
        lengths = jnp.sqrt(jnp.sum(features * features, axis=-1, keepdims=True))
        logits, score = apply(params, features / jnp.maximum(lengths, 1e-12), jnp)
        return jnp.concatenate([logits, score[:, None]], axis=-1)


@dataclasses.dataclass(frozen=True)
class Head:
    """As `Network` takes it."""

    num_landmarks: int

    def __call__(self, features: jax.Array, outputs: int) -> jax.Array:
        return KernelHead(outputs - 1, self.num_landmarks, name="head")(features)


def score(outputs: jax.Array) -> jax.Array:
    return outputs[..., -1]
