"""The two plots of a run: its learning curves, and a batch as the network sees it."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path

import jax
import numpy as np

from upr import plots, trees
from upr.augment import View
from upr.composer import Batch, Pools, Position
from upr.pixels import Pixels
from upr.plan import Plan
from upr.training.log import Record
from upr.training.trainer import Trainer

_COLUMNS, _MOST = 8, 32


def draw_curves(path: Path, records: Sequence[Record]) -> None:
    errors = {"batch_error": "training batches (augmented)", "validation_error": "validation", "test_error": "test"}
    with plots.drawing(path, 1, 2) as ((left, right),):
        for axes, title, series in ((left, "Loss", {"loss": "training batches"}), (right, "Error, %", errors)):
            for name, label in series.items():
                if points := [(record["step"], record[name]) for record in records if name in record]:
                    axes.plot(*zip(*points, strict=True), label=label, marker="." if len(points) < 40 else None)
            axes.set(title=title, xlabel="step", ylim=(0, None))
            axes.grid(alpha=0.3)
            axes.legend()


def first_batch(trainer: Trainer) -> tuple[np.ndarray, np.ndarray]:
    """The images in 0..1 and the labels of the first step's first slots. A frozen backbone sees no augmentation."""
    composer, pools = trainer.composer, trainer.host_pools
    if trainer.recipe.predictor.frozen:
        composer = dataclasses.replace(composer, views=(("main", View()),))
    slots = np.arange(min(composer.batch_size, _MOST))

    @jax.jit
    def compose(pools: Pools, images: Pixels) -> tuple[Plan, Batch]:
        return composer.plan(pools, Position())[0], composer.next_batch(pools, Position(), slots, images)[0]

    # One program for both calls: compiling it costs far more than running it.
    planned, _ = jax.device_get(compose(pools, trainer.data.frame.blank(len(slots))))
    _, batch = jax.device_get(compose(pools, trainer.data.read(trees.take(planned, slots))))
    return np.clip(composer.normalization.undo(batch.inputs["main"]), 0, 1), batch.labels


def draw_batch(path: Path, trainer: Trainer, class_names: Sequence[str]) -> None:
    images, labels = first_batch(trainer)
    names, rows = (*class_names, "none of the above"), -(-len(images) // _COLUMNS)
    universum = labels == len(class_names)
    with plots.drawing(path, panel=(1.2 * _COLUMNS, 1.4 * rows)) as ((axes,),):
        for slot, (image, label) in enumerate(zip(images, labels, strict=True)):
            x, y = 1.1 * (slot % _COLUMNS), -1.3 * (slot // _COLUMNS)
            axes.imshow(image, extent=(x, x + 1, y - 1, y), interpolation="nearest")
            axes.text(x + 0.5, y + 0.05, names[label][:18], size=8, ha="center", color="C3" if universum[slot] else "k")
        axes.set(xlim=(0, 1.1 * _COLUMNS - 0.1), ylim=(0.25 - 1.3 * rows, 0.25))
        axes.axis("off")
