"""Getting pixels to the composer: one table on the device if both pools fit, or else a stream that follows the plan."""

import functools
import itertools
from collections.abc import Callable, Generator, Iterable
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from upr import mesh as meshes
from upr.config import Config
from upr.data import labels
from upr.data.composer import Composer, Pools
from upr.data.datasets import Datasets, SoftLabels
from upr.data.images import Pixels
from upr.data.plan import Plan
from upr.data.source import prefetched
from upr.data.views import Moments

STREAMED = PartitionSpec(None, meshes.AXIS)  # [steps of a call, slots, ...]
_SEGMENT = 512


def measure_moments(data: Datasets) -> Moments:
    """Of the labeled training images, or of 50,000 of them."""
    counts = np.zeros((3, 256))
    for batch in data.train.sample(50_000).batches(data.frame):
        for channel in range(3):
            counts[channel] += np.bincount(batch.canvas[..., channel].ravel(), minlength=256)
        counts[:, 0] -= data.frame.side * np.sum(data.frame.length - batch.length)  # The blank part of the canvases.
    share, values = counts / counts.sum(axis=1, keepdims=True), np.arange(256)
    mean = share @ values
    deviation = np.sqrt(np.sum(share * (values - mean[:, None]) ** 2, axis=1))
    return Moments(tuple(mean.tolist()), tuple(np.maximum(deviation, 1.0).tolist()))


def make_pools(config: Config, data: Datasets) -> Pools:
    """Host arrays. A frozen backbone's features stand in for the images."""
    parts = data.parts("labeled", "universum").values()
    table: Any = None
    if config.model.frozen:
        table = np.concatenate([part.features for part in parts if part.features is not None])
    elif sum(map(len, parts)) * data.frame.bytes <= config.data.resident_gib * 2**30:
        table = Pixels(*map(np.concatenate, zip(*(part.pixels(data.frame) for part in parts), strict=True)))
    sizes = np.array([len(data.labeled), len(data.universum) if data.universum else 1], np.int32)
    known, soft = labels.of(data.labeled), data.soft_labels
    if soft:
        real = known[: -len(soft.classes), None].repeat(soft.classes.shape[1], axis=1)
        certain = np.broadcast_to(np.eye(1, real.shape[1], dtype=np.float32), real.shape)
        soft = SoftLabels(np.concatenate([real, soft.classes]), np.concatenate([certain, soft.weights]))
    return Pools(np.uint32(config.seed), np.float32(data.p(config)), sizes, known, table, soft)


def read_slots(data: Datasets, universum: np.ndarray, row: np.ndarray) -> Pixels:
    """The images that a plan names, each read from its own pool and no others."""
    pixels = data.frame.blank(len(row))
    for source, chosen in ((data.labeled, ~universum), (data.universum, universum)):
        if source and chosen.any():
            pixels.put(chosen, source.read(row[chosen], data.frame))
    return pixels


def _planner(composer: Composer, pools: Pools) -> Callable[[int, int], Plan]:
    """The plans [steps, B] of a segment of steps."""

    @jax.jit
    def segment(pools: Pools, first: jax.Array, universum_seen: jax.Array) -> Plan:
        def advance(seen: jax.Array, step: jax.Array) -> tuple[jax.Array, Plan]:
            plan = composer.plan(pools, step, seen)
            return seen + plan.universum.sum(), plan

        return jax.lax.scan(advance, universum_seen, first + np.arange(_SEGMENT))[1]

    return functools.partial(segment, pools._replace(labels=None, soft=None))


def host_batches(
    composer: Composer, pools: Pools, data: Datasets, steps: range, universum_seen: int, slots: slice
) -> Generator[Pixels, None, None]:
    """For each of `steps`, the images of some slots. grain reads ahead, but never past the last step."""
    planner = _planner(composer, pools)
    for first in steps[::_SEGMENT]:
        universum, row, _ = (np.asarray(field)[: steps.stop - first] for field in planner(first, universum_seen))
        universum_seen += int(universum.sum())
        wanted = list(zip(universum[:, slots], row[:, slots], strict=True))
        yield from prefetched(lambda step: read_slots(data, *step), wanted, ahead=8)


def to_devices(batches: Iterable[Pixels], count: int, capacity: int, mesh: Mesh) -> Pixels:
    """This host's next `count` batches, as its part of a global [capacity, B, ...] whose other steps are unused."""
    taken = list(itertools.islice(batches, count))
    sharding = NamedSharding(mesh, STREAMED)
    fields = zip(*taken, *[taken[0]] * (capacity - count), strict=True)
    return Pixels(*(jax.make_array_from_process_local_data(sharding, np.stack(field)) for field in fields))
