"""What a warm `cifar10_fast` spends outside its steps and scoring, on made-up images of CIFAR-10's number and size."""

import statistics
import sys
import time
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks import harness

# Neither changes the work that is measured, and they shorten the work that is subtracted.
BRIEF = ["--config.model.width=0.0625", "--config.train.steps=20", "--config.train.checkpoint_every=10"]


def flags_for_made_images(folder: Path) -> list[str]:
    random, given = np.random.default_rng(0), ["--config=cifar10_fast"]
    for name, count in (("train", 50_000), ("test", 10_000)):
        images = random.integers(0, 256, (count, 32, 32, 3), np.uint8)
        np.savez(folder / f"{name}.npz", images=images, labels=np.arange(count) % 10)
        given.append(f"--config.data.{name}={folder}/{name}.npz")
    return given


def _seconds_of_arithmetic(folder: Path) -> float:
    """The run's steps at the rate that it logged, and its scoring once that has compiled."""
    import upr
    from upr import files

    trained, results = upr.load(folder).trained, files.read_json(folder / "results.json")
    images, config = trained.training_set(), trained.config
    trained.forward.predictions(images.sample(1000))
    began = time.perf_counter()
    trained.forward.predictions(images)
    scored = len(images) + results["test_images"] * (1 + config.test_views)
    scoring = (time.perf_counter() - began) * scored / len(images)
    return scoring + config.train.steps * config.train.batch_size / results["images_per_second"]


def run(flags: Any) -> None:
    with harness.scratch() as folder:
        command, rows = ["-m", "upr.main", *flags_for_made_images(folder), *BRIEF], []
        for turn in range(1 + flags.rounds):
            whole, _, _ = harness.python(*command, f"--workdir={folder}/{turn}")
            _, _, printed = harness.python("-m", __name__, folder / str(turn))
            rows.append((whole, whole - float(printed.split()[-1])))
    warm = [statistics.median(column) for column in zip(*rows[1:], strict=True)]
    cells = [[name, *(f"{seconds:.1f}" for seconds in row)] for name, row in (("cold", rows[0]), ("warm", warm))]
    harness.show(["cache", "the command, s", "outside steps and scoring, s"], cells)


if __name__ == "__main__":
    print(_seconds_of_arithmetic(Path(sys.argv[1])))
