"""The two pictures of a run: its learning curves, and a batch as the network sees it."""

from collections.abc import Sequence
from pathlib import Path

import jax
import numpy as np

from upr import figures
from upr.data import feeds
from upr.data.composer import Composer, Pools
from upr.data.datasets import Datasets
from upr.training.log import Record

_COLUMNS, _MOST = 8, 32


def draw_curves(path: Path, records: Sequence[Record]) -> None:
    errors = {"batch_error": "training batches (augmented)", "validation_error": "validation", "test_error": "test"}
    with figures.drawing(path, 1, 2) as ((left, right),):
        for axes, title, series in ((left, "Loss", {"loss": "training batches"}), (right, "Error, %", errors)):
            for name, label in series.items():
                if points := [(record["step"], record[name]) for record in records if name in record]:
                    axes.plot(*zip(*points, strict=True), label=label, marker="." if len(points) < 40 else None)
            axes.set(title=title, xlabel="step", ylim=(0, None))
            axes.grid(alpha=0.3)
            axes.legend()


def draw_batch(path: Path, composer: Composer, pools: Pools, data: Datasets) -> None:
    """The first step's first slots."""
    slots, pools = np.arange(min(composer.batch_size, _MOST)), pools._replace(table=None)
    universum, row, _ = (np.asarray(field)[slots] for field in jax.jit(composer.plan)(pools, 0, 0))
    inputs, labels = jax.device_get(
        jax.jit(composer.compose)(pools, 0, 0, slots, feeds.read_slots(data, universum, row))
    )
    images = np.clip((inputs * composer.moments.deviation + composer.moments.mean) / 255, 0, 1)
    names, rows = (*data.train.class_names, "none of the above"), -(-len(slots) // _COLUMNS)
    with figures.drawing(path, panel=(1.2 * _COLUMNS, 1.4 * rows)) as ((axes,),):
        for slot, (image, label) in enumerate(zip(images, labels, strict=True)):
            x, y = 1.1 * (slot % _COLUMNS), -1.3 * (slot // _COLUMNS)
            axes.imshow(image, extent=(x, x + 1, y - 1, y), interpolation="nearest")
            axes.text(x + 0.5, y + 0.05, names[label][:18], size=8, ha="center", color="C3" if universum[slot] else "k")
        axes.set(xlim=(0, 1.1 * _COLUMNS - 0.1), ylim=(0.25 - 1.3 * rows, 0.25))
        axes.axis("off")
