"""The second half of the batch composer: from a step's plan to its inputs and labels, on the device."""

import dataclasses
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from upr.config import Augmentation
from upr.data import views
from upr.data.datasets import SoftLabels
from upr.data.images import Pixels
from upr.data.plan import Plan, Stream, key_for, plan, scramble


class Pools(NamedTuple):
    """What every device holds. These are arguments of the step, so a new seed or p needs no new compilation."""

    seed: Any  # uint32
    p: Any  # float32
    sizes: Any  # int32 [2]: the labeled set's and the universum's.
    labels: Any  # int32 [labeled]
    table: Pixels | jax.Array | None  # Labeled rows, then the universum's: images or features. None if streamed.
    soft: SoftLabels | None = None  # Of every labeled row, if a model labelled some.


@dataclasses.dataclass(frozen=True)
class Composer:
    batch_size: int
    classes: int
    side: int
    moments: views.Moments
    augmentation: Augmentation

    def plan(self, pools: Pools, step: jax.Array, universum_seen: jax.Array) -> Plan:
        return plan(pools.seed, pools.p, pools.sizes, step, universum_seen, batch_size=self.batch_size)

    def soft_labels(self, pools: Pools, step: jax.Array, universum_seen: jax.Array, slots: jax.Array) -> SoftLabels:
        """Of some slots [n], from `pools.soft`. A universum slot has label k throughout."""
        universum, row, _ = (field[slots] for field in self.plan(pools, step, universum_seen))
        classes, weights = jax.tree.map(lambda field: field[jnp.where(universum, 0, row)], pools.soft)
        return SoftLabels(jnp.where(universum[:, None], self.classes, classes), weights)

    def compose(
        self, pools: Pools, step: jax.Array, universum_seen: jax.Array, slots: jax.Array, streamed: Pixels | None = None
    ) -> tuple[jax.Array, jax.Array]:
        """Inputs [n, side, side, 3] and labels [n] of some slots [n]. `streamed` has these slots' images."""
        universum, row, epoch = (field[slots] for field in self.plan(pools, step, universum_seen))
        labels = jnp.where(universum, self.classes, pools.labels[jnp.where(universum, 0, row)])
        row += universum * pools.sizes[0]
        pixels = jax.tree.map(lambda field: field[row], pools.table) if streamed is None else streamed
        if not isinstance(pixels, Pixels):
            return pixels, labels

        noise = jax.random.uniform(key_for(pools.seed, Stream.AUGMENTATION, step), (self.batch_size, 6))[slots]
        if self.augmentation.flip == "alternate":  # An image that is mirrored in one epoch is not in the next.
            first = scramble(row.astype(jnp.uint32) ^ jax.random.bits(key_for(pools.seed, Stream.FLIPS)))
            flip = (first + epoch.astype(jnp.uint32)) % 2 == 1
        else:
            flip = noise[:, 5] < (0.5 if self.augmentation.flip == "random" else 0.0)
        crop = views.random_crop(pixels, noise, flip, self.augmentation, self.side)
        images = views.cut(pixels, crop, self.moments, self.side)
        if self.augmentation.cutout:
            centres = jax.random.uniform(key_for(pools.seed, Stream.CUTOUT, step), (self.batch_size, 2))[slots]
            images = views.cut_out(images, centres, self.augmentation.cutout)
        return images, labels
