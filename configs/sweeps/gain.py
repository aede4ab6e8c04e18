"""What the pool is worth to `cifar10_small`, on seeds that played no part in choosing its settings."""

from upr.studies.grid import Sweep


def get_sweep() -> Sweep:
    settings = {"prescription.clean": "off", "data.unknown": "tfds:cifar100:test[:2000]", "train.evaluate_every": 0}
    return Sweep(config="cifar10_small", settings=settings, seeds=range(101, 107))
