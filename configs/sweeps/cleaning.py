"""Pools in which a share of the images are unused CIFAR-10 training images, with and without cleaning."""

from upr.config import Cleaning
from upr.studies.grid import Sweep, load

SIZE = 40_000
HARDER_VIEWS = {  # As a student gets them, at 32 pixels.
    "augmentation.shift": int(32 * Cleaning().student_shift),
    "augmentation.cutout": int(32 * Cleaning().student_cutout),
}


def _pool(share: float) -> str:
    inside = round(share * SIZE)
    return f"tfds:cifar10:train[4000:{4000 + inside}] + tfds:cifar100:train[:{SIZE - inside}]"


def get_sweep() -> Sweep:
    pools = {0: "tfds:cifar100:train"} | {share: _pool(share) for share in (0.1, 0.5, 0.9)}
    return Sweep(
        config="cifar10_small",
        settings=load("gain").settings,
        rows={f"share {share}": {"data.universum": pool} for share, pool in pools.items()},
        columns={
            "none": {"prescription.method": "none"},
            "none, as long": {"prescription.method": "none", "train.steps": 2300, **HARDER_VIEWS},
            "off": {},
            "auto": {"prescription.clean": "auto"},
        },
        seeds=range(104, 107),
    )
