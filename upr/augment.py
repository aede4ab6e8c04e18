"""Augmentations, each a function of one image: random ones to train on, and fixed crops for test time.

An image is float32 [size, size, 3] in 0..1. Callers map these functions over a batch, and normalise last.
"""

import dataclasses
import itertools
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from upr.pixels import Pixels

type Op = Callable[[jax.Array, jax.Array], jax.Array]  # (key, image) -> image


def color_jitter(key: jax.Array, image: jax.Array) -> jax.Array:
    import dm_pix

    brightness, contrast, saturation = jax.random.split(key, 3)
    image = dm_pix.random_brightness(brightness, image, max_delta=0.2)
    image = jnp.clip(dm_pix.random_contrast(contrast, image, 0.6, 1.4), 0, 1)
    return dm_pix.random_saturation(saturation, image, 0.6, 1.4)


def random_grayscale(key: jax.Array, image: jax.Array) -> jax.Array:
    import dm_pix

    return jnp.where(jax.random.bernoulli(key, 0.2), dm_pix.rgb_to_grayscale(image, keep_dims=True), image)


def _blurred(image: jax.Array, sigma: jax.Array) -> jax.Array:
    place = jnp.arange(image.shape[0])
    weights = jax.nn.softmax(-0.5 * ((place[:, None] - place) / sigma) ** 2)
    return jnp.einsum("yh,xw,hwc->yxc", weights, weights, image)


def _compressed(image: jax.Array, step: jax.Array) -> jax.Array:
    """As JPEG does it: the cosine transform of each 8×8 block is rounded, high frequencies and colour most."""
    size, frequency = image.shape[0], np.arange(8)
    cosines = np.cos(np.pi * frequency[:, None] * (frequency + 0.5) / 8) / np.where(frequency, 2, 8**0.5)[:, None]
    to_luma_chroma = np.array([[0.299, 0.587, 0.114], [-0.169, -0.331, 0.5], [0.5, -0.419, -0.081]])
    blocks = jnp.pad(image, ((0, -size % 8), (0, -size % 8), (0, 0)), "edge").reshape(-(-size // 8), 8, -1, 8, 3)
    spectra = jnp.einsum("uh,vw,lc,yhxwc->yxuvl", cosines, cosines, to_luma_chroma, blocks)
    steps = step * (1 + (frequency[:, None] + frequency)[..., None] * np.array([0.4, 1.2, 1.2]))
    rounded = jnp.round(spectra / steps) * steps
    blocks = jnp.einsum("uh,vw,cl,yxuvl->yhxwc", cosines, cosines, np.linalg.inv(to_luma_chroma), rounded)
    return jax.lax.collapse(jax.lax.collapse(blocks, 2, 4), 0, 2)[:size, :size]


def other_camera(key: jax.Array, image: jax.Array) -> jax.Array:
    """Blur, colour, exposure, noise and compression, each at random and of a random strength."""
    keys = iter(jax.random.split(key, 16))

    def uniform(low: float, high: float, shape: tuple[int, ...] = ()) -> jax.Array:
        return jax.random.uniform(next(keys), shape, minval=low, maxval=high)

    def sometimes(probability: float, changed: jax.Array) -> jax.Array:
        return jnp.where(uniform(0, 1) < probability, jnp.clip(changed, 0, 1), image)

    image = sometimes(0.4, _blurred(image, uniform(0.4, 1.8)))
    grey = image.mean(axis=-1, keepdims=True)
    image = sometimes(0.6, (grey + (image - grey) * uniform(0.2, 1.5)) * uniform(0.7, 1.3, (3,)))
    image = sometimes(0.6, (image - 0.5) * uniform(0.4, 1.3) + 0.5 + uniform(-0.25, 0.25))
    image = sometimes(0.2, image + uniform(0, 0.05) * jax.random.normal(next(keys), image.shape))
    return sometimes(0.4, _compressed(image, uniform(0.02, 0.25)))


OPS: dict[str, Op] = {"color_jitter": color_jitter, "random_grayscale": random_grayscale, "other_camera": other_camera}


@dataclasses.dataclass(frozen=True)
class View:
    """One way to augment: a flip, a scaled and shifted crop, then `ops`, then a cutout. Lengths are in pixels."""

    flip: str = "none"  # Or random, or alternate: each image in every other epoch.
    scale: float = 1.0  # Log-uniform between its inverse and itself.
    shift: int = 0
    cutout: int = 0
    ops: tuple[Op, ...] = ()


class Crop(NamedTuple):
    """Resize to `extents`, move by `shift` (mirroring the edge), and cut at `corner`; each [2], on the canvas."""

    extents: jax.Array
    corner: jax.Array
    shift: jax.Array
    flip: jax.Array


def _extents(image: Pixels) -> jax.Array:
    return jnp.array([image.canvas.shape[0], image.length])


def crop_and_resize(image: Pixels, crop: Crop, *, size: int, fill: ArrayLike) -> jax.Array:
    """Samples one row of `Pixels` bilinearly, by two matrix products. Outside the image it is the colour `fill`."""

    def weights(axis: int) -> jax.Array:
        """[size, the canvas's extent]"""
        original, resized = _extents(image)[axis], crop.extents[axis]
        mirrored = crop.flip & (image.tall == (axis == 0))
        place = crop.corner[axis] + jnp.where(mirrored, jnp.arange(size)[::-1], jnp.arange(size))
        reflected = resized - 1 - jnp.abs(resized - 1 - jnp.abs(place + crop.shift[axis]))
        centre = jnp.clip((reflected + 0.5) * original / resized - 0.5, 0, original - 1)
        tent = jnp.maximum(0, 1 - jnp.abs(centre[:, None] - jnp.arange(image.canvas.shape[axis])))
        inside = (place >= 0) & (place < resized)
        return tent * inside[:, None]

    x = image.canvas.swapaxes(1, 2) / 255 - jnp.asarray(fill)[:, None]
    x = jnp.einsum("yh,hcw->ycw", weights(0), x, precision="highest")
    x = jnp.einsum("ycw,xw->ycx", x, weights(1), precision="highest").swapaxes(1, 2) + fill
    square = image.canvas.shape[0] == image.canvas.shape[1]
    return x if square else jnp.where(image.tall, x.swapaxes(0, 1), x)


def random_crop(image: Pixels, noise: jax.Array, flip: jax.Array, view: View, *, size: int) -> Crop:
    """Section 4's log-uniform scale and random crop, from uniform noise [5]. A small image lands anywhere."""
    extents = jnp.round(_extents(image) * view.scale ** (2 * noise[0] - 1))
    slack = extents - size
    corner = jnp.minimum(slack, 0) + jnp.floor(noise[1:3] * (jnp.abs(slack) + 1))
    shift = jnp.floor(noise[3:5] * (2 * view.shift + 1)) - view.shift
    return Crop(extents, corner, shift, flip)


def cutout(image: jax.Array, noise: jax.Array, *, size: int, fill: ArrayLike) -> jax.Array:
    """Fills a square about a centre that uniform noise [2] picks (DeVries and Taylor, 2017)."""
    side = image.shape[0]
    rows, columns = jnp.abs(jnp.arange(side) + 0.5 - side * noise[:, None]) < size / 2
    return jnp.where(rows[:, None, None] & columns[None, :, None], fill, image)


class FixedView(NamedTuple):
    """A square `along` the long side (0 to 1); then all of it, or a crop `down` and `across` it (0 to 1)."""

    along: float = 0.5
    down: float = 0.5
    across: float = 0.5
    whole: bool = False
    shift: float = 0.0
    flip: bool = False


def fixed_crop(image: Pixels, view: FixedView, *, size: int) -> Crop:
    extents = jnp.round(_extents(image) * jnp.where(view.whole, size / image.canvas.shape[0], 1.0))
    short, long = extents
    top = jnp.floor(view.down * (short - size))
    left = jnp.floor(view.along * (long - short)) + jnp.floor(view.across * (short - size))
    return Crop(extents, jnp.array([top, left]), jnp.full(2, view.shift), jnp.asarray(view.flip))


def _mirrored(*views: FixedView) -> list[FixedView]:
    return [view._replace(flip=flip) for view in views for flip in (False, True)]


def _of_square(along: float) -> list[FixedView]:
    corners = (FixedView(along, down, across) for down, across in itertools.product((0.0, 1.0), repeat=2))
    return _mirrored(*corners, FixedView(along), FixedView(along, whole=True))


# Test-time augmentation. For each number of views: the views at each zoom of the short side.
TEST_VIEWS: dict[int, dict[float, list[FixedView]]] = {
    1: {1.0: [FixedView()]},
    2: {1.0: _mirrored(FixedView())},
    6: {1.0: _mirrored(FixedView(), FixedView(shift=-1.0), FixedView(shift=1.0))},
    144: {zoom: [*_of_square(0.0), *_of_square(0.5), *_of_square(1.0)] for zoom in (1.0, 1.125, 1.25, 1.375)},
}
