"""Square, normalised views of images, cut on the device: random ones to train on, fixed ones to test on."""

import itertools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from upr.config import Augmentation
from upr.data.images import Pixels


class Moments(NamedTuple):
    """Each channel's mean and deviation, on the scale of 0 to 255."""

    mean: tuple[float, ...]
    deviation: tuple[float, ...]


class Crop(NamedTuple):
    """Scale to `size`, move by `shift` (mirroring the edge), and cut at `corner`; all [N, 2] on the canvas."""

    size: jax.Array
    corner: jax.Array
    shift: jax.Array
    flip: jax.Array  # bool [N]


def _extents(pixels: Pixels) -> jax.Array:
    return jnp.stack([jnp.full_like(pixels.length, pixels.canvas.shape[1]), pixels.length], axis=-1)


def cut(pixels: Pixels, crop: Crop, moments: Moments, side: int) -> jax.Array:
    """float32 [N, side, side, 3], sampled bilinearly by two matrix products. Outside the image it is zero."""
    extents = _extents(pixels)

    def weights(axis: int) -> jax.Array:
        extent, size, corner, shift = (x[:, axis, None] for x in (extents, crop.size, crop.corner, crop.shift))
        mirrored = crop.flip & (pixels.tall == (axis == 0))
        place = corner + jnp.where(mirrored[:, None], jnp.arange(side)[::-1], jnp.arange(side))
        moved = size - 1 - jnp.abs(size - 1 - jnp.abs(place + shift))
        centre = jnp.clip((moved + 0.5) * extent / size - 0.5, 0, extent - 1)
        tent = jnp.maximum(0, 1 - jnp.abs(centre[..., None] - jnp.arange(pixels.canvas.shape[1 + axis])))
        return tent * ((place >= 0) & (place < size))[..., None]

    mean, deviation = (np.array(x, np.float32)[:, None] for x in moments)
    x = (pixels.canvas.swapaxes(2, 3) - mean) / deviation
    x = jnp.einsum("nyh,nhcw->nycw", weights(0), x, precision="highest")
    x = jnp.einsum("nycw,nxw->nycx", x, weights(1), precision="highest").swapaxes(2, 3)
    square = pixels.canvas.shape[1] == pixels.canvas.shape[2]
    return x if square else jnp.where(pixels.tall[:, None, None, None], x.swapaxes(1, 2), x)


def random_crop(pixels: Pixels, noise: jax.Array, flip: jax.Array, augmentation: Augmentation, side: int) -> Crop:
    """Section 4's log-uniform scale and random crop, from uniform noise [N, 5]. A small image lands on zeros."""
    size = jnp.round(_extents(pixels) * augmentation.scale ** (2 * noise[:, :1] - 1))
    slack = size - side
    corner = jnp.minimum(slack, 0) + jnp.floor(noise[:, 1:3] * (jnp.abs(slack) + 1))
    shift = jnp.floor(noise[:, 3:5] * (2 * augmentation.shift + 1)) - augmentation.shift
    return Crop(size, corner, shift, flip)


def cut_out(images: jax.Array, noise: jax.Array, size: int) -> jax.Array:
    """Blanks a square of each image [N, side, side, 3], about a centre that uniform noise [N, 2] picks."""
    side = images.shape[1]
    inside = jnp.abs(jnp.arange(side) + 0.5 - side * noise[..., None]) < size / 2
    return jnp.where(inside[:, 0, :, None, None] & inside[:, 1, None, :, None], 0, images)


class View(NamedTuple):
    """A square `along` the long side (0 to 1); then all of it, or a crop `down` and `across` it (0 to 1)."""

    along: float = 0.5
    down: float = 0.5
    across: float = 0.5
    whole: bool = False
    shift: float = 0.0
    flip: bool = False


def fixed_crop(pixels: Pixels, view: View, side: int) -> Crop:
    size = jnp.round(_extents(pixels) * jnp.where(view.whole, side / pixels.canvas.shape[1], 1.0))
    square = size[:, 0]
    left = jnp.floor(view.along * (size[:, 1] - square)) + jnp.floor(view.across * (square - side))
    corner = jnp.stack([jnp.floor(view.down * (square - side)), left], axis=-1)
    return Crop(size, corner, jnp.full_like(size, view.shift), jnp.full(size.shape[0], view.flip))


def _mirrored(*views: View) -> list[View]:
    return [view._replace(flip=flip) for view in views for flip in (False, True)]


def _of_square(along: float) -> list[View]:
    corners = (View(along, down, across) for down, across in itertools.product((0.0, 1.0), repeat=2))
    return _mirrored(*corners, View(along), View(along, whole=True))


# For each number of test views: the views at each zoom of the short side.
TEST_VIEWS: dict[int, dict[float, list[View]]] = {
    1: {1.0: [View()]},
    2: {1.0: _mirrored(View())},
    6: {1.0: _mirrored(View(), View(shift=-1.0), View(shift=1.0))},
    144: {zoom: [*_of_square(0.0), *_of_square(0.5), *_of_square(1.0)] for zoom in (1.0, 1.125, 1.25, 1.375)},
}
