"""Table 3's CIFAR rows at a quarter of the width, with and without the dustbin."""

from upr.studies.grid import Sweep, data_of


def get_sweep() -> Sweep:
    return Sweep(config="cifar10_quarter", rows={"CIFAR-10": data_of("cifar10"), "CIFAR-100 fine": data_of("cifar100")})
