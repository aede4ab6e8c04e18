"""The convolution layer. Maps are [H, W, N, C] and kernels [taps, taps, in, out] on every back end."""

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax.typing import DTypeLike

from upr.models import cpu_convolution
from upr.models.cpu_convolution import Padding


def correlate(
    x: jax.Array, kernel: jax.Array, *, stride: int = 1, padding: Padding = (0, 0), dtype: DTypeLike = jnp.float32
) -> jax.Array:
    """Correlates x [H, W, N, in] with a kernel [taps, taps, in, out], by XLA's own convolution."""
    layout = ("HWNC", "HWIO", "HWNC")
    return jax.lax.conv_general_dilated(
        x.astype(dtype), kernel.astype(dtype), (stride, stride), (padding, padding), dimension_numbers=layout
    )


HE_NORMAL = nn.initializers.variance_scaling(2.0, "fan_in", "normal")


class Conv(nn.Module):
    """A square convolution on [H, W, N, C] maps. The parameters do not depend on `native` or `dtype`."""

    features: int
    taps: int = 3
    stride: int = 1
    padding: Padding = (0, 0)
    use_bias: bool = False
    kernel_init: nn.initializers.Initializer = HE_NORMAL
    native: bool = False
    dtype: DTypeLike = jnp.float32

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        kernel = self.param("kernel", self.kernel_init, (self.taps, self.taps, x.shape[-1], self.features), jnp.float32)
        function = correlate if self.native else cpu_convolution.correlate
        y = function(x, kernel, stride=self.stride, padding=self.padding, dtype=self.dtype)
        if self.use_bias:
            y += self.param("bias", nn.initializers.zeros, (self.features,), jnp.float32).astype(y.dtype)
        return y
