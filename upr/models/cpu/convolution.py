"""Convolution on the CPU: Winograd, im2col or direct, whichever is cheapest for the shape.

Within, maps are [height, width, batch, channels]. A pixel is then one long contiguous row, so cutting a map into tiles
is a gather of whole rows and a Winograd transform is a matrix product for each axis.
"""

import dataclasses
import functools
import math
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental.layout import Layout, with_layout_constraint
from jax.typing import ArrayLike, DTypeLike

from upr.models.cpu import winograd
from upr.models.cpu.layout import pixels_first

type Padding = tuple[int, int]  # Zeros before and after, the same on both axes.


def _linear(forward: Callable[[jax.Array], jax.Array], transpose: Callable[[jax.Array], jax.Array]) -> Callable:
    """A linear map with a hand-written gradient."""
    function = jax.custom_vjp(forward)
    function.defvjp(lambda x: (forward(x), None), lambda _, cotangent: (transpose(cotangent),))
    return function


def _rows(x: jax.Array, index: np.ndarray) -> jax.Array:
    """`x[index]`, with zeros where the index is -1."""
    rows = x.at[np.maximum(index, 0)].get(mode="promise_in_bounds")
    return rows if index.min() >= 0 else jnp.where(index[:, None] >= 0, rows, 0)


def _gather(x: jax.Array, index: np.ndarray) -> jax.Array:
    """`_rows`, whose gradient is a sum of gathers too: XLA scatters on one thread."""

    def transpose(cotangent: jax.Array) -> jax.Array:
        readers = np.argsort(index, kind="stable")[np.sum(index < 0) :]
        read = index[readers]
        turn = np.arange(len(read)) - np.searchsorted(read, read)
        table = np.full((turn.max() + 1, len(x)), -1)
        table[turn, read] = readers
        return functools.reduce(jnp.add, (_rows(cotangent, row) for row in table))

    return _linear(lambda x: _rows(x, index), transpose)(x)


def _matmul(a: ArrayLike, b: ArrayLike, dtype: DTypeLike = jnp.float32) -> jax.Array:
    """`a @ b` with operands rounded to `dtype`, summed in float32."""
    return jnp.matmul(jnp.asarray(a, dtype), jnp.asarray(b, dtype), preferred_element_type=jnp.float32)


def _along_two_axes(matrix: np.ndarray, x: jax.Array) -> jax.Array:
    """From x [inputs², M] to [outputs², M]. One axis at a time is less arithmetic, but twice the memory traffic."""
    outputs, inputs = matrix.shape
    if min(outputs, inputs) < 4:  # XLA has no fast product of such a matrix.
        return _matmul(np.kron(matrix, matrix), x)
    x = _matmul(matrix, x.reshape(inputs, -1)).reshape(outputs, inputs, -1)
    return _matmul(np.broadcast_to(matrix, (outputs, outputs, inputs)), x).reshape(outputs**2, -1)


def _transform(matrix: np.ndarray, x: jax.Array) -> jax.Array:
    """Of square tiles, which lead x's axes. The gradient's matrix is transposed ahead of time, which XLA prefers."""
    function = _linear(functools.partial(_along_two_axes, matrix), functools.partial(_along_two_axes, matrix.T))
    return function(x.reshape(matrix.shape[1] ** 2, -1))


def _product(x: jax.Array, w: jax.Array, dtype: DTypeLike) -> jax.Array:
    """`_matmul` of [..., pixels, in] and [..., in, out], whose gradients are `_matmul`s too."""

    def forward(x: jax.Array, w: jax.Array) -> tuple[jax.Array, tuple[jax.Array, jax.Array]]:
        x, w = x.astype(dtype), w.astype(dtype)
        return _matmul(x, w, dtype), (x, w)

    def backward(saved: tuple[jax.Array, jax.Array], dy: jax.Array) -> tuple[jax.Array, jax.Array]:
        x_transposed, w_transposed = (operand.mT for operand in saved)
        if dtype != jnp.float32:
            # XLA would fold this transpose into the product, and has only float32 kernels for that form.
            x_transposed = with_layout_constraint(x_transposed, Layout(tuple(range(dy.ndim))))
        return _matmul(dy, w_transposed, dtype), _matmul(x_transposed, dy, dtype)

    product = jax.custom_vjp(lambda x, w: forward(x, w)[0])
    product.defvjp(forward, backward)
    return product(x, w)


@dataclasses.dataclass(frozen=True)
class _Geometry:
    shape: tuple[int, int]
    kernel_size: int
    stride: int
    padding: Padding

    @property
    def output(self) -> tuple[int, ...]:
        return tuple((size + sum(self.padding) - self.kernel_size) // self.stride + 1 for size in self.shape)

    def tiles(self, tile: int) -> tuple[int, ...]:
        return tuple(-(-size // tile) for size in self.output)

    def windows(self, tile: int) -> np.ndarray:
        """The pixel at [place in the window, tile], or -1 in the padding."""
        span = np.arange((tile - 1) * self.stride + self.kernel_size)[:, None] - self.padding[0]
        y, x = (span + tile * self.stride * np.arange(count) for count in self.tiles(tile))
        y, x = y[:, None, :, None], x[None, :, None, :]
        inside = (y >= 0) & (y < self.shape[0]) & (x >= 0) & (x < self.shape[1])
        return np.where(inside, y * self.shape[1] + x, -1).reshape(len(span) ** 2, -1)

    def places(self, tile: int) -> np.ndarray:
        """For each output pixel, its row among the tiles' outputs [place in the tile, tile]."""
        rows, columns = self.tiles(tile)
        places = np.arange(tile * tile * rows * columns).reshape(tile, tile, rows, columns).transpose(2, 0, 3, 1)
        return places.reshape(rows * tile, columns * tile)[: self.output[0], : self.output[1]].ravel()

    def transforms(self, tile: int) -> winograd.Transforms:
        if self == _Geometry((2, 2), 3, 1, (1, 1)) and tile == 2:
            return winograd.PADDED_PAIR
        return winograd.strided(tile, self.kernel_size, self.stride)


def _im2col(pixels: jax.Array, kernel: jax.Array, geometry: _Geometry, dtype: DTypeLike) -> jax.Array:
    kernel_size, _, inputs, outputs = kernel.shape
    index = geometry.windows(1).ravel()
    windows = pixels if np.array_equal(index, np.arange(len(pixels))) else _gather(pixels, index)
    patches = windows.reshape(kernel_size**2, -1, inputs).swapaxes(0, 1).reshape(-1, kernel_size**2 * inputs)
    return _product(patches, kernel.reshape(-1, outputs), dtype)


def _in_parts(function: Callable[[jax.Array], jax.Array], pixels: jax.Array, parts: int) -> jax.Array:
    """A function of [pixels, N × C] that treats each image alone, on one part of the batch after another."""
    if parts == 1:
        return function(pixels)
    split, function = pixels.reshape(len(pixels), parts, -1), jax.jit(function)
    rows, columns = function.eval_shape(split[:, 0]).shape

    def add_part(index: jax.Array, y: jax.Array) -> jax.Array:
        part = function(jax.lax.dynamic_index_in_dim(split, index, axis=1, keepdims=False))
        return jax.lax.dynamic_update_index_in_dim(y, part, index, axis=1)

    return jax.lax.fori_loop(0, parts, add_part, jax.lax.empty((rows, parts, columns), jnp.float32))


def _winograd(pixels: jax.Array, kernel: jax.Array, geometry: _Geometry, algorithm: Algorithm) -> jax.Array:
    _, _, inputs, outputs = kernel.shape
    tile, dtype, parts = algorithm
    transforms = geometry.transforms(tile)
    w = _transform(transforms.kernel, kernel).reshape(-1, inputs, outputs)

    def of_part(pixels: jax.Array) -> jax.Array:
        x = _transform(transforms.inputs, _gather(pixels, geometry.windows(tile).ravel()))
        y = _transform(transforms.outputs, _product(x.reshape(len(w), -1, inputs), w, dtype))
        return _gather(y.reshape(-1, pixels.shape[1] // inputs * outputs), geometry.places(tile))

    return _in_parts(of_part, pixels, parts)


def _direct(x: jax.Array, kernel: jax.Array, stride: int, padding: Padding) -> jax.Array:
    """XLA's convolution, which is near the machine's peak on large maps once it has enough output channels.

    A narrow layer gets them by computing neighbouring columns together, from shifted copies of its kernel.
    """
    kernel_size, _, inputs, outputs = kernel.shape
    fold, width = _fold(inputs, outputs), (x.shape[1] + sum(padding) - kernel_size) // stride + 1
    shifts = (((0, 0), (i * stride, (fold - 1 - i) * stride), (0, 0), (0, 0)) for i in range(fold))
    folded = jnp.concatenate([jnp.pad(kernel, shift) for shift in shifts], axis=-1)
    sides = (padding, (padding[0], padding[1] + -width % fold * stride))
    y = jax.lax.conv_general_dilated(
        x, folded, (stride, fold * stride), sides, dimension_numbers=("HWNC", "HWIO", "NHWC")
    )
    return y.reshape(*y.shape[:2], -1, outputs)[:, :, :width].transpose(1, 2, 0, 3)


def _fold(inputs: int, outputs: int) -> int:
    return 4 if inputs <= 4 and outputs <= 32 else 2 if outputs <= 16 else 1


DIRECT, IM2COL = 0, 1
_NUMBERS_IN_CACHE = 2**20
_FEWEST_ROWS = 128  # A shorter product spends its time reading the kernel.


class Algorithm(NamedTuple):
    """How to compute a convolution.

    Attributes:
        tile: DIRECT, IM2COL, or the side of Winograd's output tile.
        dtype: the precision of the matrix products.
        parts: Winograd takes the batch in this many parts.
    """

    tile: int
    dtype: DTypeLike = jnp.float32
    parts: int = 1


def _parts(geometry: _Geometry, tile: int, batch: int, channels: int) -> int:
    """Halves the batch until its transforms fit in the processor's cache, or its products would get too short."""
    products = len(geometry.transforms(tile).kernel) ** 2
    parts, rows = 1, batch * math.prod(geometry.tiles(tile))
    while products * rows * channels > _NUMBERS_IN_CACHE and rows >= 2 * _FEWEST_ROWS and batch % (2 * parts) == 0:
        parts, rows = 2 * parts, rows // 2
    return parts


def _cheapest(
    geometry: _Geometry, batch: int, inputs: int, outputs: int, dtype: DTypeLike, *, training: bool
) -> Algorithm:
    """Prices a pass in float32 operations. On narrow layers, rounding to bfloat16 costs more than it saves."""
    kernel_size, stride = geometry.kernel_size, geometry.stride

    def cost(algorithm: Algorithm) -> float:
        # The prices of a multiply-add and of moving a number, and the factors below, were fitted to timings on Zen 5.
        multiply, move = (2, 100) if algorithm.dtype == jnp.float32 else (1, 150)
        rows = batch * math.prod(geometry.tiles(max(algorithm.tile, 1)))
        if algorithm.tile == DIRECT:
            columns = kernel_size + (_fold(inputs, outputs) - 1) * stride
            return 2.3 * kernel_size * columns * rows * inputs * outputs
        if algorithm.tile == IM2COL:
            return kernel_size**2 * inputs * (multiply * rows * outputs + move * (1.3 * rows + outputs / 2))
        products = len(geometry.transforms(algorithm.tile).kernel) ** 2
        maps = move * rows * (inputs + outputs)
        return products * (multiply * rows * inputs * outputs + maps + move * inputs * outputs)

    choices = [Algorithm(IM2COL), Algorithm(IM2COL, dtype)]
    if kernel_size >= 3 and min(geometry.output) >= 8 and not training:  # Its gradients are slow, as are small maps.
        choices.append(Algorithm(DIRECT))
    for precision in (jnp.float32, dtype) if kernel_size > stride else ():
        longest = 9 if precision == jnp.float32 else 6  # Rounding error grows quickly with the window's side.
        choices += [Algorithm(tile, precision) for tile in range(2, longest - math.ceil(kernel_size / stride) + 2)]
    cheapest = min(choices, key=cost)
    if training or cheapest.tile <= IM2COL:
        return cheapest
    return cheapest._replace(parts=_parts(geometry, cheapest.tile, batch, inputs + outputs))


def correlate(
    x: jax.Array,
    kernel: jax.Array,
    *,
    stride: int = 1,
    padding: Padding = (0, 0),
    dtype: DTypeLike = jnp.float32,
    algorithm: Algorithm | None = None,
) -> jax.Array:
    """Of x [N, H, W, C], by the given algorithm or the cheapest for whether a gradient is taken. Maps stay float32."""
    batch, height, width, inputs = x.shape
    geometry = _Geometry((height, width), kernel.shape[0], stride, padding)
    inference, training = (
        algorithm or _cheapest(geometry, batch, inputs, kernel.shape[-1], dtype, training=flag)
        for flag in (False, True)
    )

    def by(algorithm: Algorithm, x: jax.Array, kernel: jax.Array) -> jax.Array:
        if algorithm.tile == DIRECT:
            return _direct(x, kernel, stride, padding)
        # Fused with a neighbouring layer, a gather repeats that layer's work and is no longer vectorised.
        pixels = jax.lax.optimization_barrier(x).reshape(height * width, -1)
        if algorithm.tile == IM2COL:
            y = _im2col(pixels, kernel, geometry, algorithm.dtype)
        else:
            y = _winograd(pixels, kernel, geometry, algorithm)
        return jax.lax.optimization_barrier(y.reshape(*geometry.output, batch, -1))

    function = jax.custom_vjp(functools.partial(by, inference))
    function.defvjp(functools.partial(jax.vjp, functools.partial(by, training)), lambda pull, dy: pull(dy))
    return pixels_first(lambda x: function(x, kernel), x.astype(jnp.float32))
