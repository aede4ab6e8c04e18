"""What composing and augmenting a batch costs, and what a universum adds to a step."""

import functools
from typing import Any

import numpy as np

from benchmarks import harness
from benchmarks.sides import Case, Upr


class Composing(Upr):
    def __init__(self, case: Case) -> None:
        super().__init__(case, {})
        from upr import runtime

        self._compose = runtime.jit(self.trainer.composer.next_batch)

    def compose(self, calls: int) -> float:
        import jax

        from upr.composer import Position

        pools = self.trainer.pools
        return harness.timed(lambda: [jax.block_until_ready(self._compose(pools, Position(i))) for i in range(calls)])

    def train_at(self, p: float, steps: int) -> float:
        """p is an argument of the compiled step, so both values run the same program in the same memory."""
        from upr import distributed

        self.trainer.pools = self.trainer.pools._replace(p=distributed.replicate(np.float32(p), self.trainer.mesh))
        return self.train(steps)


def run(flags: Any) -> None:
    rows = []
    for case in (Case("fastnet", 0.5, batch=128), Case("convnet21", 1 / 8)):
        with harness.scratch(), harness.Worker(Composing, case) as worker:
            sides = {"compose": ("compose",), "mixed": ("train_at", 0.2), "plain": ("train_at", 0.0)}
            calls = {name: functools.partial(worker.call, *call) for name, call in sides.items()}
            compose, mixed, plain = (median for _, median in harness.take_turns(calls, 5 * flags.rounds).values())
        times = (f"{1000 * seconds:.2f}" for seconds in (compose, plain, mixed))
        rows.append([str(case), *times, f"{100 * compose / mixed:.1f}%", f"{100 * (mixed / plain - 1):+.1f}%"])
    harness.show(
        ["case", "composing, ms", "step at p = 0", "step at p = 0.2", "composing's share", "cost of p = 0.2"], rows
    )
