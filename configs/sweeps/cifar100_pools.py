"""Which pool suits CIFAR-100: ten other classes, or 200. Errors are on training images that the runs do not use."""

from upr.studies.grid import Sweep, methods


def get_sweep() -> Sweep:
    return Sweep(
        config="cifar10_small",
        settings={
            "data.test": "tfds:cifar100:train[45000:]",
            "data.unknown": "tfds:fashion_mnist:test[:2000]",
            "prescription.clean": "off",
            "train.label_smoothing": 0,
            "train.evaluate_every": 0,
        },
        rows={
            "short": {"data.train": "tfds:cifar100:train[:4000]", "train.steps": 400},
            "long": {"data.train": "tfds:cifar100:train[:2000]", "train.steps": 1200},
        },
        columns={
            **methods("none"),
            "dustbin on CIFAR-10": {"data.universum": "tfds:cifar10:train"},
            "dustbin on Tiny ImageNet": {"data.universum": "data/tiny-imagenet-200::split=train"},
        },
    )
