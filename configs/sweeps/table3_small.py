"""Table 3 on 1,000 labels. Rejection is measured on Fashion-MNIST, which is unlike any of the pools."""

from upr.studies.grid import Sweep, data_of, methods


def get_sweep() -> Sweep:
    configs = {"CIFAR-10": "cifar10", "CIFAR-100 fine": "cifar100", "CIFAR-100 coarse": "cifar100_coarse"}
    rows = {row: data_of(config) for row, config in configs.items()}
    for row in ("CIFAR-100 fine", "CIFAR-100 coarse"):
        rows[row]["data.universum"] = "tfds:cifar10:train"  # So that TFDS has all of the data.
    return Sweep(
        config="cifar10_tiny",
        settings={"prescription.clean": "off", "data.unknown": "tfds:fashion_mnist:test[:2000]"},
        rows={row: data | {"data.train": data["data.train"] + "[:1000]"} for row, data in rows.items()},
        columns=methods("none", "uniform", "dustbin", "background"),
    )
