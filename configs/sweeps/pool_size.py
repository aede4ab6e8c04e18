"""The paper's claim that a larger pool steadies training: the spread over seeds, against the pool's size."""

from upr.studies.grid import Sweep, load


def get_sweep() -> Sweep:
    table = load("table3_small")
    grid = {"data.universum_limit": [50, 500, 50_000]}
    return Sweep(config=table.config, settings=table.settings, grid=grid)
