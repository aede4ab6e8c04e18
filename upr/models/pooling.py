"""2×2 max-pooling whose gradient is elementwise. XLA's scatters, which is slow on a CPU and on a deterministic GPU."""

import jax
import jax.numpy as jnp


def _corners(x: jax.Array) -> list[jax.Array]:
    return [x[:, i, :, j] for i in range(2) for j in range(2)]


@jax.custom_vjp
def _max_of_four(x: jax.Array) -> jax.Array:
    a, b, c, d = _corners(x)
    return jnp.maximum(jnp.maximum(a, b), jnp.maximum(c, d))


def _max_forward(x: jax.Array) -> tuple[jax.Array, jax.Array]:
    y = _max_of_four(x)
    a, b, c, _ = _corners(x)
    return y, jnp.where(a == y, 0, jnp.where(b == y, 1, jnp.where(c == y, 2, 3))).astype(jnp.int8)


def _max_backward(winner: jax.Array, dy: jax.Array) -> tuple[jax.Array]:
    place = jnp.arange(4, dtype=jnp.int8).reshape(2, 1, 2, 1, 1)
    return (jnp.where(winner[:, None, :, None] == place, dy[:, None, :, None], 0),)


_max_of_four.defvjp(_max_forward, _max_backward)


def max_pool(x: jax.Array) -> jax.Array:
    """Of [H, W, N, C]; an odd last row or column is dropped. The gradient needs one byte an output, not the input."""
    height, width = x.shape[0] // 2, x.shape[1] // 2
    return _max_of_four(x[: 2 * height, : 2 * width].reshape(height, 2, width, 2, *x.shape[2:]))


def max_pool_batch_first(x: jax.Array) -> jax.Array:
    """Of [N, H, W, C], as one tall image."""
    count, height, width, channels = x.shape
    pooled = max_pool(x[:, : height - height % 2].reshape(-1, width, 1, channels))
    return pooled.reshape(count, height // 2, width // 2, channels)
