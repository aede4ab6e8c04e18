"""The layers of the shipped networks. Maps are [N, H, W, C] and kernels [H, W, in, out], as in Flax."""

from collections.abc import Callable
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax.typing import DTypeLike

from upr import runtime
from upr.models import gpu, pooling
from upr.models.cpu import convolution as cpu_convolution
from upr.models.cpu.convolution import Padding
from upr.models.cpu.layout import pixels_first

HE_NORMAL = nn.initializers.variance_scaling(2.0, "fan_in", "normal")
SHARED_KEY = "shared"  # In training this random stream is the same on all devices, and `dropout` differs on each.


def native_correlate(
    x: jax.Array, kernel: jax.Array, *, stride: int = 1, padding: Padding = (0, 0), dtype: DTypeLike = jnp.float32
) -> jax.Array:
    layout = ("NHWC", "HWIO", "NHWC")
    return jax.lax.conv_general_dilated(
        x.astype(dtype), kernel.astype(dtype), (stride, stride), (padding, padding), dimension_numbers=layout
    )


def _correlation(*, native: bool) -> Callable[..., jax.Array]:
    if runtime.on_cpu() and not native:
        return cpu_convolution.correlate
    return gpu.correlate if runtime.on_gpu() and not native else native_correlate


class Conv(nn.Module):
    """A square `nn.Conv` that is tuned to the CPU and the GPU. `native` asks for XLA's own, as it is."""

    features: int
    kernel_size: int = 3
    stride: int = 1
    padding: Padding = (0, 0)
    use_bias: bool = False
    kernel_init: nn.initializers.Initializer = HE_NORMAL
    native: bool = False
    dtype: DTypeLike = jnp.float32

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        shape = (self.kernel_size, self.kernel_size, x.shape[-1], self.features)
        kernel = self.param("kernel", self.kernel_init, shape, jnp.float32)
        y = _correlation(native=self.native)(x, kernel, stride=self.stride, padding=self.padding, dtype=self.dtype)
        if self.use_bias:
            y += self.param("bias", nn.initializers.zeros, (self.features,), jnp.float32).astype(y.dtype)
        return y


def dropout(parent: nn.Module, x: jax.Array, name: str) -> jax.Array:
    """Of one half. The key is the parent's, as the masks of stored runs were."""
    stream = SHARED_KEY if parent.has_rng(SHARED_KEY) else "dropout"
    return nn.Dropout(0.5, deterministic=False, name=name)(x, rng=parent.make_rng(stream))


class ConvNet(nn.Module):
    """What the shipped convolutional backbones share. Their parameters are float32 whatever `dtype` is."""

    width: float = 1.0
    dtype: DTypeLike = jnp.float32
    native: bool = False

    @nn.nowrap
    def channels(self, full: int) -> int:
        return max(1, round(full * self.width))

    @nn.nowrap
    def conv(self, features: int, kernel_size: int = 3, **options: Any) -> Conv:
        return Conv(features, kernel_size, native=self.native, dtype=self.dtype, **options)

    @nn.nowrap
    def over_channels(self, function: Callable[[jax.Array], jax.Array], x: jax.Array) -> jax.Array:
        """`function(x)`, for one that treats all axes but the last alike. On a CPU it is quicker this way."""
        return pixels_first(function, x) if runtime.on_cpu() and not self.native else function(x)

    @nn.nowrap
    def max_pool(self, x: jax.Array) -> jax.Array:
        """2×2; an odd last row or column is dropped."""
        if runtime.on_cpu() and not self.native:
            return pixels_first(pooling.max_pool, x)
        if runtime.on_gpu() and not self.native:
            return pooling.max_pool_batch_first(x)
        return nn.max_pool(x, window_shape=(2, 2), strides=(2, 2))
