"""Cleaning on a second data set: five classes of Fashion-MNIST, with a pool that is half those and half the other five.

`first_*.npz` hold classes 0 to 4 with their labels, in the published order, and `last_*.npz` the other images.
"""

from upr.studies.grid import Sweep, load


def get_sweep() -> Sweep:
    settings = {
        "data.train": "data/fashion/first_train.npz[:1000]",
        "data.test": "data/fashion/first_test.npz",
        "data.universum": "data/fashion/first_train.npz[1000:9000] + data/fashion/last_train.npz[:8000]",
        "data.unknown": "data/fashion/last_test.npz[:2000]",
        "train.steps": 400,
    }
    sweep = load("cleaning")
    sweep.settings, sweep.rows = {**sweep.settings, **settings}, {"share 0.5": {}}
    longer = {**sweep.columns["none, as long"], "train.steps": 920}
    sweep.columns = {**sweep.columns, "none, as long": longer}
    return sweep
