"""Whether the CPU's fast convolutions change the test error: short runs beside the plain sum of products."""

import concurrent.futures
import statistics
from pathlib import Path
from typing import Any

import upr
from benchmarks import harness

PATHS = {
    "im2col, float32": ("float32", True),
    "chosen by shape, float32": ("float32", False),
    "chosen by shape, bfloat16": ("bfloat16", False),
}


class Runs:
    def errors(self, overrides: dict[str, Any], plain: bool, seeds: int, folder: Path) -> list[float]:
        from upr.models.cpu import convolution as cpu_convolution

        if plain:
            cpu_convolution._cheapest = lambda *_, **__: cpu_convolution.Algorithm(cpu_convolution.IM2COL)
        configs = (upr.load_config("cifar10_small", overrides | {"seed": seed}) for seed in range(seeds))
        return [upr.train(config, folder / str(config.seed))["test_error"] for config in configs]


def run(flags: Any) -> None:
    with harness.scratch() as folder:

        def row(name: str) -> list[str]:
            precision, plain = PATHS[name]
            changes = {"train.steps": 200, "train.precision": precision, "prescription.clean": "off"}
            overrides = harness.sources(flags) | changes
            with harness.Worker(Runs) as worker:
                errors = worker.call("errors", overrides, plain, flags.rounds, folder / name)
            return [name, ", ".join(f"{error:.2f}" for error in errors), f"{statistics.mean(errors):.2f}"]

        with concurrent.futures.ThreadPoolExecutor() as threads:  # Nothing here is timed.
            harness.show(["convolution", "test error by seed, %", "mean"], list(threads.map(row, PATHS)))
