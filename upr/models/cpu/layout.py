"""The order of axes that the CPU's convolution works in. XLA cancels the transposes between neighbouring layers."""

from collections.abc import Callable

import jax


def pixels_first(function: Callable[[jax.Array], jax.Array], x: jax.Array) -> jax.Array:
    """Applies a function of [H, W, N, C] maps to x [N, H, W, C]."""
    return function(x.transpose(1, 2, 0, 3)).transpose(2, 0, 1, 3)
