"""What every network has in common."""

from typing import Any, ClassVar

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax.typing import DTypeLike

from upr.models.convolution import HE_NORMAL, Conv


class Network(nn.Module):
    """`features`, then the linear layer `head`. Subclasses write `features` and may rescale the head.

    Attributes:
        outputs: the number of logits.
        width: a multiplier on every layer's channels.
        dropout: whether the dropout layers are active in training.
        dtype: the precision of convolutions. Parameters and logits are float32.
        native: whether convolutions are XLA's own.
        axis_name: the mesh axis that batch norm averages over.
    """

    optimizer: ClassVar[str] = "sgd"  # A name in upr.training.optimizers.
    smallest_side: ClassVar[int] = 32

    outputs: int
    width: float = 1.0
    dropout: bool = False
    dtype: DTypeLike = jnp.float32
    native: bool = False
    axis_name: str | None = None

    def channels(self, full: int) -> int:
        return max(1, round(full * self.width))

    @nn.nowrap
    def conv(self, features: int, taps: int = 3, **options: Any) -> Conv:
        return Conv(features, taps, native=self.native, dtype=self.dtype, **options)

    def features(self, x: jax.Array, *, train: bool) -> jax.Array:
        """Maps [H, W, N, 3] to [N, D]."""
        raise NotImplementedError

    def output_layer(self, x: jax.Array) -> jax.Array:
        return nn.Dense(self.outputs, kernel_init=HE_NORMAL, name="head")(x)

    def drop(self, x: jax.Array, *, train: bool) -> jax.Array:
        """Dropout of one half. The mask is drawn for the global batch, so it does not depend on the device count."""
        if not (self.dropout and train):
            return x
        axis = self.axis_name
        shards, shard = (jax.lax.axis_size(axis), jax.lax.axis_index(axis)) if axis else (1, 0)
        return jnp.where(jax.random.bernoulli(self.make_rng("dropout"), 0.5, (shards, *x.shape))[shard], 2 * x, 0)

    @nn.compact
    def __call__(self, x: jax.Array, *, train: bool = False, head: bool = True) -> jax.Array:
        """Logits [N, outputs] of normalised images [N, H, W, 3], or of features [N, D] that `head=False` gave."""
        if x.ndim == 4:
            x = self.features(x.transpose(1, 2, 0, 3), train=train).astype(jnp.float32)
        return self.output_layer(self.drop(x, train=train)) if head else x
