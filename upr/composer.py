"""The second half of the batch composer: from a step's plan to its batch, on the device. It works in any JAX loop."""

import dataclasses
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from upr import augment, trees
from upr.augment import View
from upr.pixels import Normalization, Pixels
from upr.plan import Plan, Stream, key_for, plan, scramble


class Targets(NamedTuple):
    """Each image's likeliest classes int32 [N, C], and their weights float32 [N, C], which add up to 1."""

    classes: Any
    weights: Any

    @classmethod
    def hard(cls, labels: np.ndarray, width: int = 1) -> Targets:
        """All weight on one class, in `width` columns."""
        weights = np.zeros((len(labels), width), np.float32)
        weights[:, 0] = 1
        return cls(np.asarray(labels, np.int32)[:, None].repeat(width, axis=1), weights)


class Pools(NamedTuple):
    """What every device holds. These are arguments of the step, so a new seed or p needs no new compilation."""

    seed: Any  # uint32
    p: Any  # float32
    universum_size: Any  # int32
    targets: Targets  # Of the labeled images.
    epoch: Any  # int32: the labeled images of one epoch. One that is listed twice is drawn twice as often.
    table: Any  # `Pixels` of the labeled images and then the universum, or their features. None if streamed.

    @classmethod
    def from_arrays(
        cls, images: np.ndarray, labels: np.ndarray, universum: np.ndarray, *, p: float, seed: int = 0
    ) -> Pools:
        """From uint8 images [N, H, W, 3], their labels [N] in 0..k-1, and unlabeled images [M, H, W, 3]."""
        if images.dtype != np.uint8 or universum.dtype != np.uint8 or len(images) != len(labels):
            raise ValueError("Give uint8 images, and one label for each labeled image.")
        table = trees.concatenate([Pixels.of(images), Pixels.of(universum)])
        epoch = np.arange(len(images), dtype=np.int32)
        size = np.int32(len(universum))
        return jax.device_put(cls(np.uint32(seed), np.float32(p), size, Targets.hard(labels), epoch, table))


class Position(NamedTuple):
    """The whole state of the data order."""

    step: Any = 0
    universum_seen: Any = 0


class Batch(NamedTuple):
    """Some slots [n] of a step: all of them, or one device's."""

    inputs: dict[str, jax.Array]  # For each view, normalised images [n, size, size, 3] or features [n, D].
    targets: Targets  # A universum slot has the class k.
    universum: jax.Array  # bool [n]
    row: jax.Array  # int32 [n]: the image's place among the labeled images, or in the universum.
    universum_fraction: jax.Array  # Of the whole step, on all devices.

    @property
    def labels(self) -> jax.Array:
        """int32 [n], in 0..k."""
        return self.targets.classes[:, 0]


@dataclasses.dataclass(frozen=True)
class Composer:
    """Hashable, so it can be a static argument. Each slot's image is augmented once for each of the named `views`."""

    batch_size: int
    num_classes: int
    size: int
    normalization: Normalization
    views: tuple[tuple[str, View], ...] = (("main", View()),)

    def plan(self, pools: Pools, position: Position) -> tuple[Plan, Position]:
        """A step's plan, and the position after it. A labeled slot's row is a place in `pools.epoch`."""
        sizes = jnp.array([len(pools.epoch), pools.universum_size])
        planned = plan(pools.seed, pools.p, sizes, *position, batch_size=self.batch_size)
        return planned, Position(position.step + 1, position.universum_seen + planned.universum.sum())

    def next_batch(
        self, pools: Pools, position: Position, slots: Any = slice(None), streamed: Pixels | None = None
    ) -> tuple[Batch, Position]:
        """The batch at `position`, and the position after it. `streamed` has the images of `slots`."""
        whole, after = self.plan(pools, position)
        planned = trees.take(whole, slots)
        universum = planned.universum
        labeled_row = pools.epoch[jnp.where(universum, 0, planned.row)]
        classes, weights = trees.take(pools.targets, labeled_row)
        targets = Targets(jnp.where(universum[:, None], self.num_classes, classes), weights)
        row = jnp.where(universum, planned.row, labeled_row)

        table_row = row + universum * len(pools.targets.classes)
        content = trees.take(pools.table, table_row) if streamed is None else streamed
        if isinstance(content, Pixels):
            inputs = {
                name: self._augmented(content, index, pools, position.step, planned, slots)
                for index, (name, _) in enumerate(self.views)
            }
        else:
            inputs = {"main": content}
        return Batch(inputs, targets, universum, row, whole.universum.mean()), after

    def _augmented(
        self, images: Pixels, view_index: int, pools: Pools, step: jax.Array, planned: Plan, slots: Any
    ) -> jax.Array:
        _, view = self.views[view_index]
        fill = self.normalization.mean_colour

        def key(stream: Stream, step: jax.Array | int) -> jax.Array:
            first = key_for(pools.seed, stream, step)
            return jax.random.fold_in(first, view_index) if view_index else first

        # Randomness is drawn for the whole batch, so that a slot gets the same on any number of devices.
        crop_noise = jax.random.uniform(key(Stream.AUGMENTATION, step), (self.batch_size, 6))[slots]
        cutout_noise = jax.random.uniform(key(Stream.CUTOUT, step), (self.batch_size, 2))[slots]
        op_keys = jax.random.split(key(Stream.OPS, step), self.batch_size)[slots]
        if view.flip == "alternate":
            identity = (planned.row + planned.universum * len(pools.epoch)).astype(jnp.uint32)
            in_first_epoch = scramble(identity ^ jax.random.bits(key(Stream.FLIPS, 0)))
            flips = (in_first_epoch + planned.epoch.astype(jnp.uint32)) % 2 == 1
        else:
            flips = crop_noise[:, 5] < (0.5 if view.flip == "random" else 0.0)

        def one(pixels: Pixels, flip: jax.Array, crop_noise: Any, cutout_noise: Any, op_key: jax.Array) -> jax.Array:
            crop = augment.random_crop(pixels, crop_noise, flip, view, size=self.size)
            image = augment.crop_and_resize(pixels, crop, size=self.size, fill=fill)
            for index, op in enumerate(view.ops):
                image = op(jax.random.fold_in(op_key, index), image)
            return augment.cutout(image, cutout_noise, size=view.cutout, fill=fill) if view.cutout else image

        return self.normalization.apply(jax.vmap(one)(images, flips, crop_noise, cutout_noise, op_keys))
