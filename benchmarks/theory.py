"""Monte Carlo complexity at scale: a 5,000-point kernel, and a linear class on 100,000 points."""

import statistics
from typing import Any

import numpy as np

from benchmarks import harness
from benchmarks.sides import Machine
from upr import theory

DRAWS = 10_000


class Kernel:
    def __init__(self) -> None:
        self.gram = theory.gaussian_kernel(np.random.default_rng(0).normal(size=(5000, 20)), bandwidth=4.0)

    def run(self) -> tuple[float, float, float]:
        seconds = harness.timed(lambda: theory.kernel_rademacher(self.gram, draws=DRAWS))
        return seconds, 2 * DRAWS * self.gram.size, harness.peak_gib()


class Linear:
    def __init__(self) -> None:
        self.points = np.random.default_rng(0).normal(size=(100_000, 128))

    def run(self) -> tuple[float, float, float]:
        seconds = harness.timed(lambda: theory.linear_rademacher(self.points, draws=DRAWS))
        return seconds, 2 * DRAWS * self.points.size, harness.peak_gib()


def run(flags: Any) -> None:
    with harness.Worker(Machine) as machine:
        rate, rows = machine.call("rate", "float32"), []
    for name, subject in (("Gaussian kernel, 5,000 points", Kernel), ("linear, 100,000 × 128", Linear)):
        with harness.Worker(subject) as worker:
            seconds, operations, peak = map(
                statistics.median, zip(*(worker.call("run") for _ in range(flags.rounds)), strict=True)
            )
        rows.append([name, f"{seconds:.2f}", f"{100 * operations / seconds / rate:.0f}%", f"{peak:.2f}"])
    harness.show([f"{DRAWS:,} sign draws", "seconds", f"share of {rate / 1e9:,.0f} GFLOP/s", "peak GiB"], rows)
