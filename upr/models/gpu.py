"""Convolution on a GPU, where moving a large kernel costs as much as using it.

cuDNN reads kernels as [out, H, W, in]. The train state keeps them so, and nothing here asks for another order.
"""

import jax
import jax.numpy as jnp
from jax.typing import DTypeLike

from upr.models.cpu.convolution import Padding

TO_CUDNN, FROM_CUDNN = (3, 0, 1, 2), (1, 2, 3, 0)


def _by_patches(x: jax.Array, kernel: jax.Array, stride: int, padding: Padding) -> jax.Array:
    outputs, kernel_size, _, _ = kernel.shape
    x = jnp.pad(x, ((0, 0), padding, padding, (0, 0)))
    rows, columns = (extent - kernel_size + 1 for extent in x.shape[1:3])
    shifted = [
        x[:, i : i + rows : stride, j : j + columns : stride] for i in range(kernel_size) for j in range(kernel_size)
    ]
    return jnp.concatenate(shifted, axis=-1) @ kernel.reshape(outputs, -1).T


def correlate(
    x: jax.Array, kernel: jax.Array, *, stride: int = 1, padding: Padding = (0, 0), dtype: DTypeLike = jnp.float32
) -> jax.Array:
    """Of x [N, H, W, in] and a kernel [H, W, in, out]."""
    x, kernel = x.astype(dtype), kernel.transpose(TO_CUDNN).astype(dtype)
    # The rounded copy is made once, and its gradient is left in cuDNN's order too.
    kernel = jax.lax.optimization_barrier(kernel)
    if min(x.shape[1:3]) < kernel.shape[1]:  # XLA would swap the operands, and so transpose and reverse the kernel.
        return _by_patches(x, kernel, stride, padding)
    layout = ("NHWC", "OHWI", "NHWC")
    return jax.lax.conv_general_dilated(x, kernel, (stride, stride), (padding, padding), dimension_numbers=layout)
