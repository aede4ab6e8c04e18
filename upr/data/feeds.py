"""Getting pixels to the composer: one table on the device if both pools fit, or else a stream that follows the plan."""

import dataclasses
import functools
import itertools
from collections.abc import Generator, Iterable

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from PIL import Image

from upr import distributed, trees
from upr.composer import Composer, Pools, Position, Targets
from upr.data import joined, labels
from upr.data.images import Frame
from upr.data.source import Source, prefetched
from upr.pixels import Normalization, Pixels
from upr.plan import Plan

STREAMED = PartitionSpec(None, distributed.AXIS)  # [steps of a call, slots, ...]
_SEGMENT = 512  # Steps that are planned at once.


@dataclasses.dataclass(frozen=True)
class TrainingSet:
    """What a run draws from. `targets` and `epoch` are as in `Pools`."""

    frame: Frame
    labeled: Source
    targets: Targets
    epoch: np.ndarray
    universum: Source | None

    @classmethod
    def of(cls, frame: Frame, labeled: Source, universum: Source | None = None) -> TrainingSet:
        return cls(frame, labeled, Targets.hard(labels.of(labeled)), np.arange(len(labeled), dtype=np.int32), universum)

    def with_pseudo_labeled(self, images: Source, targets: Targets) -> TrainingSet:
        """The real labels are repeated, to keep about a third of the labeled slots."""
        repeats = max(1, round(len(images) / len(self.labeled) / 2))
        real = Targets.hard(labels.of(self.labeled), width=targets.classes.shape[1])
        epoch = np.concatenate(
            [np.tile(self.epoch, repeats), len(self.labeled) + np.arange(len(images), dtype=np.int32)]
        )
        both = joined.join(self.labeled, images)
        return TrainingSet(self.frame, both, trees.concatenate([real, targets]), epoch, self.universum)

    def with_answers(self, answered: Source) -> TrainingSet:
        """Those of a class become labeled images, and the rest join the universum."""
        given, k = labels.of(answered), len(answered.class_names) - 1
        known, others = (answered.select(np.flatnonzero(side)) for side in (given < k, given == k))
        targets = trees.concatenate([self.targets, Targets.hard(given[given < k], self.targets.classes.shape[1])])
        epoch = np.append(self.epoch, len(self.labeled) + np.arange(len(known), dtype=np.int32))
        pools = [source for source in (self.universum, others) if source]
        universum = joined.join(*pools) if self.universum else None
        return TrainingSet(self.frame, joined.join(self.labeled, known), targets, epoch, universum)

    @property
    def sources(self) -> list[Source]:
        return [self.labeled, self.universum] if self.universum else [self.labeled]

    def pools(self, *, seed: int, p: float) -> Pools:
        """On the host, and without a table."""
        p, size = (p, len(self.universum)) if self.universum else (0.0, 1)
        return Pools(np.uint32(seed), np.float32(p), np.int32(size), self.targets, self.epoch, None)

    def read(self, planned: Plan) -> Pixels:
        """The images that a plan names, each read from its own source and no others."""
        universum, row, _ = map(np.asarray, planned)
        pixels = self.frame.blank(len(row))
        if not universum.all():
            pixels.put(~universum, self.labeled.read(self.epoch[row[~universum]], self.frame))
        if self.universum and universum.any():
            pixels.put(universum, self.universum.read(row[universum], self.frame))
        return pixels


def measure_normalization(source: Source, frame: Frame) -> Normalization:
    """Of 50,000 images at most."""
    counts = np.zeros((3, 256))
    for batch in source.sample(50_000).batches(frame):
        counts += np.reshape(Image.fromarray(batch.canvas.reshape(-1, frame.length, 3)).histogram(), (3, 256))
        counts[:, 0] -= frame.side * np.sum(frame.length - batch.length)  # The blank part of the canvases.
    frequencies, values = counts / counts.sum(axis=1, keepdims=True), np.arange(256)
    mean = frequencies @ values
    std = np.sqrt(np.sum(frequencies * (values - mean[:, None]) ** 2, axis=1))
    return Normalization(tuple(mean.tolist()), tuple(np.maximum(std, 1.0).tolist()))


@functools.partial(jax.jit, static_argnums=(0, 3))
def _plans(composer: Composer, pools: Pools, position: Position, steps: int) -> tuple[Position, Plan]:
    return jax.lax.scan(lambda position, _: composer.plan(pools, position)[::-1], position, length=steps)


def host_batches(
    composer: Composer, pools: Pools, data: TrainingSet, position: Position, last_step: int, slots: slice
) -> Generator[Pixels]:
    """From `position` on, each step's images of some slots. grain reads ahead, but never past the last step."""
    while (remaining := last_step - int(position.step)) > 0:
        position, plans = jax.device_get(_plans(composer, pools, position, _SEGMENT))
        wanted = [Plan(*(field[index, slots] for field in plans)) for index in range(min(remaining, _SEGMENT))]
        yield from prefetched(data.read, wanted, ahead=8)


def to_devices(batches: Iterable[Pixels], count: int, steps_per_call: int, mesh: Mesh) -> Pixels:
    """This host's next `count` batches, as its part of a global [steps_per_call, B, ...]. The rest is unused."""
    taken = list(itertools.islice(batches, count))
    sharding = NamedSharding(mesh, STREAMED)
    fields = zip(*taken, *[taken[0]] * (steps_per_call - count), strict=True)
    return Pixels(*(jax.make_array_from_process_local_data(sharding, np.stack(field)) for field in fields))
