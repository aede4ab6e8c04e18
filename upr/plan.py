"""The first half of the batch composer: which image each slot of a step gets. No pixels move here.

`step` and `universum_seen` are the whole state. A pool advances only when it is drawn, so that each of its epochs
shows every image once, and nothing depends on the number of devices or hosts.
"""

import enum
from typing import NamedTuple

import jax
import jax.numpy as jnp

_ROUNDS = 32


class Stream(enum.IntEnum):
    """The independent random streams of a run. The numbers are part of what a seed means."""

    WEIGHTS = 0
    COINS = 1
    ORDER = 2
    AUGMENTATION = 3
    FLIPS = 4
    DROPOUT = 5
    CUTOUT = 6
    OPS = 7


def key_for(seed: jax.Array | int, stream: Stream, step: jax.Array | int = 0) -> jax.Array:
    return jax.random.fold_in(jax.random.fold_in(jax.random.key(seed), int(stream)), step)


class Plan(NamedTuple):
    """For each slot [B]: whether it is from the universum, the row in its pool, and that pool's epoch."""

    universum: jax.Array
    row: jax.Array
    epoch: jax.Array


def scramble(x: jax.Array) -> jax.Array:
    """MurmurHash3's finaliser: a bijection of uint32 in which every bit affects every other."""
    x = (x ^ (x >> 16)) * jnp.uint32(0x85EBCA6B)
    x = (x ^ (x >> 13)) * jnp.uint32(0xC2B2AE35)
    return x ^ (x >> 16)


def permuted(key: jax.Array, tweak: jax.Array, index: jax.Array, size: jax.Array) -> jax.Array:
    """Where `index` goes under a permutation of 0..size-1 that `key` and `tweak` choose; elementwise.

    This is the swap-or-not shuffle (Hoang, Morris and Rogaway, 2012), which needs no table for a pool of any size.
    """
    size, tweak = jnp.asarray(size, jnp.uint32), scramble(jnp.asarray(tweak, jnp.uint32))

    def swap_or_not(x: jax.Array, bits: jax.Array) -> tuple[jax.Array, None]:
        salt = scramble(bits ^ tweak)
        partner = (salt % size + size - x) % size
        return jnp.where(scramble(jnp.maximum(x, partner) ^ scramble(salt)) & 1, partner, x), None

    rounds = jax.random.bits(key, (_ROUNDS,), jnp.uint32)
    return jax.lax.scan(swap_or_not, index.astype(jnp.uint32), rounds, unroll=4)[0].astype(jnp.int32)


def plan(
    seed: jax.Array, p: jax.Array, sizes: jax.Array, step: jax.Array, universum_seen: jax.Array, *, batch_size: int
) -> Plan:
    """One step's rows, by an independent Bernoulli(p) coin for each slot. `sizes` is (labeled, universum)."""
    universum = jax.random.uniform(key_for(seed, Stream.COINS, step), (batch_size,)) < p
    drawn = universum_seen + jnp.cumsum(universum) - universum
    position = jnp.where(universum, drawn, step * batch_size + jnp.arange(batch_size) - drawn)
    size = jnp.where(universum, sizes[1], sizes[0])
    epoch = position // size
    return Plan(universum, permuted(key_for(seed, Stream.ORDER), 2 * epoch + universum, position % size, size), epoch)
