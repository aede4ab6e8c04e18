"""Figure 2 on 1,000 CIFAR-10 labels."""

from upr.studies.grid import Sweep, load


def get_sweep() -> Sweep:
    table = load("table3_small")
    return Sweep(
        config=table.config,
        settings=table.settings,
        columns=table.columns,
        grid={"prescription.p": [0, 0.2, 0.5, 0.8, 0.95], "model.dropout": [False, True]},
        seeds=[0],
    )
