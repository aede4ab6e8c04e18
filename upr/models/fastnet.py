"""A small batch-norm network that learns in few steps, after Keller Jordan's airbench (arXiv:2404.00498)."""

from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import DTypeLike

from upr.models.layers import ConvNet

_PATCH = 2


def whitening_kernel(images: np.ndarray) -> np.ndarray:
    """The kernel [2, 2, 3, 24] that whitens the 2×2 patches of normalised images [N, H, W, 3], with both signs."""

    def second_moments(image: np.ndarray) -> np.ndarray:
        """Of one image at a time, so that the patches stay in the processor's cache."""
        shifted = [image[i : len(image) + i - 1, j : image.shape[1] + j - 1] for i, j in np.ndindex(_PATCH, _PATCH)]
        patches = np.concatenate(shifted, axis=-1, dtype=np.float64).reshape(-1, 3 * _PATCH**2)
        return patches.T @ patches / len(patches)

    variances, directions = np.linalg.eigh(np.mean([second_moments(image) for image in images], axis=0))
    # Grey images do not vary in colour. A constant channel would get a huge gradient through batch norm, so the
    # directions that do vary are repeated in place of those that do not.
    chosen = np.resize(np.argsort(-variances)[: max(1, np.sum(variances > 2e-5))], len(variances))
    kernel = (directions / np.sqrt(variances + 5e-4))[:, chosen].reshape(_PATCH, _PATCH, 3, -1)
    return np.concatenate([kernel, -kernel], axis=-1).astype(np.float32)


def _near_identity(key: jax.Array, shape: tuple[int, ...], dtype: DTypeLike) -> jax.Array:
    """The first filters copy their input; the rest are small and random."""
    kernel_size, _, inputs, outputs = shape
    identity = jnp.zeros(shape, dtype).at[kernel_size // 2, kernel_size // 2].set(jnp.eye(inputs, outputs))
    random = nn.initializers.variance_scaling(1 / 3, "fan_in", "uniform")(key, shape, dtype)
    return jnp.where(jnp.arange(outputs) < inputs, identity, random)


def whiten(params: Any, images: np.ndarray) -> None:
    params["whiten"]["kernel"] = whitening_kernel(images)


def head(features: jax.Array, outputs: int) -> jax.Array:
    layer = nn.Dense(outputs, use_bias=False, kernel_init=nn.initializers.normal(1.0), name="head")
    return layer(features) / features.shape[-1]


class FastNet(ConvNet):
    """A fixed whitening layer, three blocks of two convolutions, and a global max-pool."""

    @nn.compact
    def __call__(self, x: jax.Array, *, train: bool) -> jax.Array:
        def activate(x: jax.Array) -> jax.Array:
            norm = nn.BatchNorm(not train, momentum=0.6, use_scale=False, dtype=x.dtype)
            return self.over_channels(lambda x: nn.gelu(norm(x)), x)

        x = self.conv(6 * _PATCH**2, _PATCH, name="whiten")(x)
        x = self.over_channels(nn.gelu, jax.lax.stop_gradient(x))
        for channels in map(self.channels, (64, 256, 256)):
            # On an odd map, pooling drops the last row and column, so they are not computed.
            x = self.conv(channels, padding=(1, 1 - x.shape[1] % 2), kernel_init=_near_identity)(x)
            x = activate(self.max_pool(x))
            x = activate(self.conv(channels, padding=(1, 1), kernel_init=_near_identity)(x))
        return x.max(axis=(1, 2))
