"""The paper's Table 3 at full size, without ImageNet. Each config says which pool stands in for the paper's."""

from upr.studies.grid import Sweep, data_of, methods


def get_sweep() -> Sweep:
    configs = {
        "CIFAR-10": "cifar10",
        "CIFAR-100 fine": "cifar100",
        "CIFAR-100 coarse": "cifar100_coarse",
        "STL-10": "stl10",
        "STL-10 Tiny": "stl10_tiny",
    }
    return Sweep(
        config="cifar10",
        settings={"note": "As in the paper, no pool is cleaned. Other sets stand in for the withdrawn Tiny Images."},
        rows={row: data_of(config) for row, config in configs.items()},
        columns=methods("none", "uniform", "dustbin", "background"),
    )
