"""The ImageNet row of the paper's Table 3, with one seed as there."""

from upr.studies.grid import Sweep, methods


def get_sweep() -> Sweep:
    columns = methods("none", "uniform", "dustbin", "background")
    return Sweep(config="imagenet", rows={"ImageNet": {}}, columns=columns, seeds=[0])
