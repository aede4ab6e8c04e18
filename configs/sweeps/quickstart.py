"""The quickstart's digits under three seeds and two values of p. It downloads nothing."""

from upr.studies.grid import Sweep


def get_sweep() -> Sweep:
    return Sweep(config="quickstart", grid={"prescription.p": [0.1, 0.4]})
