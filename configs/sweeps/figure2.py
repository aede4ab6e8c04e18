"""Section 5 of the paper at full size, with one seed as there. Its text does not give the values of p."""

from upr.studies.grid import Sweep, load


def get_sweep() -> Sweep:
    sweep = load("table3")
    sweep.settings = {**sweep.settings, "model.name": "convnet9"}
    sweep.rows = {row: data for row, data in sweep.rows.items() if row != "STL-10 Tiny"}
    sweep.grid = {"prescription.p": [tenths / 10 for tenths in range(10)], "model.dropout": [False, True]}
    sweep.seeds = [0]
    return sweep
